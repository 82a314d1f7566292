"""Writes synthetic_training.json.gz: a made-up training loop with two common faults.

synthetic_regression.json.gz is the same loop after a bad commit, for `compare`.
No GPU ran this. Run `python -m examples.synthetic_training` to write the files again.
"""

import random
from pathlib import Path

from examples.pretend_gpu import PretendGpu

PATH = Path(__file__).with_suffix(".json.gz")
REGRESSION_PATH = PATH.with_name("synthetic_regression.json.gz")
_PRODUCT = {"Input Dims": [[1024, 2048], [2048, 2048]], "Input type": ["c10::BFloat16"] * 2}


def training_run(*, regressed: bool = False) -> PretendGpu:
    gpu, noise = PretendGpu(), random.Random(int(regressed))

    def operator(name: str, kernel: str, duration: float, **inputs: object) -> None:
        gpu.think(noise.uniform(10, 20))
        with gpu.range(name, "cpu_op", **inputs):
            gpu.think(noise.uniform(15, 25))
            gpu.launch(kernel, duration * noise.uniform(0.98, 1.02))
            gpu.think(2)

    for step in range(9 if regressed else 12):
        with gpu.range(f"ProfilerStep#{step}"):
            with gpu.range("load_batch"):
                gpu.think(noise.uniform(2300, 2500))
            gpu.copy("h2d", 1 << 20, pinned=False)
            for phase, products in (("forward", 1), ("backward", 2)):
                with gpu.range(phase):
                    if step == 0:
                        gpu.call("cudaMalloc", 4000)
                    for _ in range(12):
                        for _ in range(products):
                            operator("aten::mm", "gemm_bf16_128x128", 42, **_PRODUCT)
                        operator("aten::add_", "bias_add_kernel", 5)
                        operator("aten::gelu", "gelu_kernel", 7)
            with gpu.range("optimizer"):
                if regressed:
                    operator("aten::_foreach_norm", "norm_kernel", 180)
                operator("aten::_fused_adam_", "adam_kernel", 930 if regressed else 310)
            gpu.copy("d2h", 4, pinned=True)
            gpu.synchronize(7)
    return gpu


if __name__ == "__main__":
    training_run().save(PATH)
    training_run(regressed=True).save(REGRESSION_PATH)
