"""Writes synthetic_transformer.json.gz: a made-up fp32 transformer that kernels bound.

No GPU ran this: a kernel takes its FLOPs or its bytes at a fixed rate.
Run `python -m examples.synthetic_transformer` to write the file again.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import ceil, prod
from pathlib import Path
from typing import Any

from examples.pretend_gpu import PretendGpu

PATH = Path(__file__).with_suffix(".json.gz")
BATCH, LENGTH, WIDTH, HEADS, WORDS = 8, 1024, 768, 12, 8191
_FLOPS_PER_US, _BYTES_PER_US = 17e6, 1.3e6
_TOKENS, _HEAD_DIM = BATCH * LENGTH, WIDTH // HEADS
_STATE, _WIDE, _SCORES = (_TOKENS, WIDTH), (_TOKENS, 4 * WIDTH), (BATCH * HEADS, LENGTH, LENGTH)

_ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, at::native::{}<float>>"
_SOFTMAX = "void softmax_warp_{}<float, float, float, 10, false, false>"
_LOG_SOFTMAX = "void at::native::cunn_SoftMax{0}<4, float, at::native::LogSoftMax{0}Epilogue>"
_KERNELS = {
    "add": _ELEMENTWISE.format("CUDAFunctor_add"),
    "mul": _ELEMENTWISE.format("MulFunctor"),
    "masked_fill": _ELEMENTWISE.format("masked_fill_kernel"),
    "gelu": _ELEMENTWISE.format("GeluCUDAKernelImpl"),
    "gelu_backward": _ELEMENTWISE.format("GeluBackwardCUDAKernelImpl"),
    "native_layer_norm": "void at::native::vectorized_layer_norm_kernel<float, float>",
    "native_layer_norm_backward": "void at::native::layer_norm_grad_input_kernel<float, float>",
    "_softmax": _SOFTMAX.format("forward"),
    "_softmax_backward_data": _SOFTMAX.format("backward"),
    "_log_softmax": _LOG_SOFTMAX.format("Forward"),
    "_log_softmax_backward_data": _LOG_SOFTMAX.format("Backward"),
}
_GRADIENTS = {
    "gelu": "gelu_backward",
    "native_layer_norm": "native_layer_norm_backward",
    "_softmax": "_softmax_backward_data",
    "_log_softmax": "_log_softmax_backward_data",
}
ADAM = ("lerp_", "mul_", "addcmul_", "sqrt", "div_", "add_", "addcdiv_")
# An operator and its output's shape. A product's shape is ([batch,] m, k, n).
Layer = tuple[str, tuple[int, ...]]
ATTENTION: list[Layer] = [
    ("bmm", (BATCH * HEADS, LENGTH, _HEAD_DIM, LENGTH)),
    *[(name, _SCORES) for name in ("mul", "masked_fill", "_softmax")],
    ("bmm", (*_SCORES, _HEAD_DIM)),
]
BLOCK: list[Layer] = [
    *(("native_layer_norm", _STATE), ("mm", (*_STATE, 3 * WIDTH))),
    *ATTENTION,
    *(("mm", (*_STATE, WIDTH)), ("add", _STATE), ("native_layer_norm", _STATE)),
    *(("mm", (*_STATE, 4 * WIDTH)), ("gelu", _WIDE), ("mm", (*_WIDE, WIDTH)), ("add", _STATE)),
]
MODEL = [*BLOCK, *BLOCK, ("mm", (*_STATE, WORDS)), ("_log_softmax", (_TOKENS, WORDS))]


@dataclass
class PretendTorch:
    gpu: PretendGpu
    allocated_bytes: int
    records_shapes: bool
    dispatch_us: float = 12
    sizes: dict[int, int] = field(default_factory=dict)  # By address.

    def operator(self, name: str, *shapes: Sequence[int]) -> AbstractContextManager[None]:
        self.gpu.think(self.dispatch_us)
        inputs = {"Input Dims": shapes, "Input type": ["float"] * len(shapes)}
        return self.gpu.range(f"aten::{name}", "cpu_op", **(inputs if self.records_shapes else {}))

    def run(self, name: str, shape: tuple[int, ...]) -> int:
        """Return the address of its output."""
        if name in _KERNELS:
            kernel, inputs, output = _KERNELS[name], [shape], prod(shape)
            blocks = prod(shape[:-1]) // 4 if "_warp_" in kernel else ceil(output / 512)
            duration, grid = 8 * output / _BYTES_PER_US, [blocks, 1, 1]
        else:
            *batch, m, k, n = shape
            kernel, inputs = "ampere_sgemm_128x128_nn", [(*batch, m, k), (*batch, k, n)]
            output, duration = prod(shape) // k, 2 * prod(shape) / _FLOPS_PER_US
            grid = [ceil(n / 128), ceil(m / 128), prod(batch)]
        with self.operator(name, *inputs):
            address = min(set(range(512, 512 * (len(self.sizes) + 2), 512)) - set(self.sizes))
            self.sizes[address] = 4 * output
            self._memory_event(address, 4 * output)
            self.gpu.launch(kernel, round(3 + duration), grid=grid, block=[128, 1, 1])
        return address

    def train(self, layers: list[Layer], adam: list[tuple[str, str]], **launch: Any) -> None:
        """`adam` has each operator's name and kernel."""
        gradients = _backward(self, layers, [self.run(*layer) for layer in layers])
        duration = round(3 + 3 * weight_bytes(layers) / _BYTES_PER_US)
        self.gpu.think(5)
        with self.gpu.range("Optimizer.step#Adam.step"):
            for name, kernel in adam:
                with self.operator(f"_foreach_{name}"):
                    self.gpu.launch(kernel, duration, **launch)
        for address in gradients:
            self.free(address)

    def free(self, address: int) -> None:
        self._memory_event(address, -self.sizes.pop(address))

    def _memory_event(self, address: int, size: int) -> None:
        self.gpu.think(1)
        self.allocated_bytes += size
        args = {"Bytes": size, "Addr": address, "Total Allocated": self.allocated_bytes}
        self.gpu.events.append(
            {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "ts": self.gpu.now}
            | dict.fromkeys(("pid", "tid"), self.gpu.thread)
            | {"args": args | {"Device Type": 1, "Device Id": 0}}
        )
        self.gpu.think(1)


def _backward(torch: PretendTorch, layers: list[Layer], saved: list[int]) -> list[int]:
    """Return the addresses of the weights' gradients."""
    flowing: list[int] = []
    kept: list[int] = []
    for (name, shape), output in zip(reversed(layers), reversed(saved), strict=True):
        torch.gpu.think(5)
        with torch.gpu.range(f"autograd::engine::evaluate_function: {name}Backward0", "cpu_op"):
            spent, flowing = [output, *flowing], []
            if name in _KERNELS:
                flowing.append(torch.run(_GRADIENTS.get(name, name), shape))
            else:
                *batch, m, k, n = shape
                (flowing if batch else kept).append(torch.run(name, (*batch, k, m, n)))
                flowing.append(torch.run(name, (*batch, m, n, k)))
            for address in spent + flowing * (output == saved[0]):
                torch.free(address)
    return kept


def weight_bytes(layers: list[Layer]) -> int:
    return 4 * sum(prod(shape[1:]) for name, shape in layers if name == "mm")


def training_run(layers: list[Layer] = MODEL, *, records_shapes: bool = True) -> PretendGpu:
    gpu = PretendGpu()
    torch = PretendTorch(gpu, 3 * weight_bytes(layers), records_shapes)  # With Adam's two moments.
    adam = [(name, "void at::native::multi_tensor_apply_kernel<float>") for name in ADAM]
    for step in range(4):
        with gpu.range(f"ProfilerStep#{step}"):
            torch.train(layers, adam)
            gpu.synchronize()
    return gpu


if __name__ == "__main__":
    training_run().save(PATH)
