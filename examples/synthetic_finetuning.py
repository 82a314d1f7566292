"""Writes synthetic_finetuning.json.gz: a made-up fp32 encoder that kernels and the host both bound.

It has DistilBERT's sizes, a loader in the main process, and a loss that is read in every step.
No GPU ran this: a kernel takes its FLOPs or its bytes at a fixed rate.
Run `python -m examples.synthetic_finetuning` to write the file, and the demo's copy, again.
"""

import random
from pathlib import Path

from examples.pretend_gpu import PretendGpu
from examples.synthetic_transformer import ADAM, Layer, PretendTorch, weight_bytes

PATH = Path(__file__).with_suffix(".json.gz")
DEMO_PATH = PATH.parents[1] / "src/overlace/api/synthetic_demo.json.gz"
BATCH, LENGTH, WIDTH, HEADS, BLOCKS = 8, 128, 768, 12, 6
_STATE, _WIDE = (BATCH * LENGTH, WIDTH), (BATCH * LENGTH, 4 * WIDTH)
_SCORES, _HEAD_DIM = (BATCH * HEADS, LENGTH, LENGTH), WIDTH // HEADS
_BLOCK: list[Layer] = [
    *[("mm", (*_STATE, WIDTH))] * 3,
    ("bmm", (BATCH * HEADS, LENGTH, _HEAD_DIM, LENGTH)),
    *[(name, _SCORES) for name in ("mul", "masked_fill", "_softmax")],
    ("bmm", (*_SCORES, _HEAD_DIM)),
    *(("mm", (*_STATE, WIDTH)), ("add", _STATE), ("native_layer_norm", _STATE)),
    *(("mm", (*_STATE, 4 * WIDTH)), ("gelu", _WIDE), ("mm", (*_WIDE, WIDTH))),
    *(("add", _STATE), ("native_layer_norm", _STATE)),
]
_MODEL = [*_BLOCK * BLOCKS, ("mm", (BATCH, WIDTH, 8)), ("_log_softmax", (BATCH, 8))]


def finetuning_run() -> PretendGpu:
    gpu, noise = PretendGpu(), random.Random(0)
    torch = PretendTorch(gpu, 3 * weight_bytes(_MODEL), records_shapes=True, dispatch_us=45)
    adam = [(name, f"void at::native::multi_tensor_apply_kernel<{name}functor>") for name in ADAM]
    chunks = weight_bytes(_MODEL) // (4 * 65536)  # Adam's kernels take a block for each.
    for step in range(5):
        with gpu.range(f"ProfilerStep#{step}"):
            with gpu.range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
                gpu.think(noise.uniform(1700, 2100))
            with torch.operator("copy_", (BATCH, LENGTH)):
                gpu.copy("h2d", 8 * BATCH * LENGTH, pinned=False)
            torch.train(_MODEL, adam, grid=[chunks, 1, 1], block=[512, 1, 1])
            with torch.operator("item"):
                gpu.copy("d2h", 4, pinned=True)
                gpu.synchronize(7)
    return gpu


if __name__ == "__main__":
    DEMO_PATH.write_bytes(finetuning_run().save(PATH).read_bytes())
