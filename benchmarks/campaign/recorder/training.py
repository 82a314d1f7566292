"""A PyTorch program for `overlace record`.

Given a folder and loops.cu as a library, it traces itself and that with PyTorch's profiler instead.
"""

import ctypes
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

_STEPS = 20


def train() -> None:
    """Uses no convolution, since cuDNN may choose other kernels in each run."""
    device, width = ("cuda", 2048) if torch.cuda.is_available() else ("cpu", 16)
    torch.manual_seed(0)
    layers = (torch.nn.Linear(width, width), torch.nn.GELU(), torch.nn.Linear(width, width))
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(width, width)
    for _ in range(_STEPS):
        optimizer.zero_grad()
        loss = model(batch.to(device)).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()


def _trace(program: Callable[[], object], file: Path) -> None:
    on_gpu = [ProfilerActivity.CUDA] if torch.cuda.is_available() else []
    with profile(activities=[ProfilerActivity.CPU, *on_gpu]) as profiler:
        program()
    profiler.export_chrome_trace(str(file))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        train()
    else:
        _trace(train, Path(sys.argv[1], "training.json"))
        _trace(ctypes.CDLL(sys.argv[2]).run_steps, Path(sys.argv[1], "steps.json"))
