"""Writes a synthetic trace of a model with three heads, made on a pretend GPU.

python -m examples.synthetic_branches examples/synthetic_branches.json.gz
"""

import sys
from pathlib import Path

from examples.pretend_gpu import PretendGpu


def run(*, head_streams: tuple[int, ...] = (7, 7, 7), python_us: float = 15) -> PretendGpu:
    gpu = PretendGpu()

    def operator(name: str, kernel: str, duration: float, blocks: int, stream: int = 7) -> None:
        gpu.think(python_us)
        with gpu.range(name, "cpu_op"):
            gpu.launch(kernel, duration, stream, grid=[blocks, 1, 1], block=[256, 1, 1])

    for step in range(5):
        with gpu.range(f"ProfilerStep#{step}"):
            operator("aten::conv2d", "implicit_convolve_sgemm", 900, 8192)
            for stream in set(head_streams) - {7}:
                gpu.wait(stream, for_stream=7)
            for stream in head_streams:
                with gpu.range("head"):
                    operator("aten::linear", "ampere_sgemm_64x32_tn", 300, 24, stream)
                    operator("aten::softmax", "softmax_warp_forward", 60, 8, stream)
            for stream in set(head_streams) - {7}:
                gpu.wait(7, for_stream=stream)
            operator("aten::cat", "CatArrayBatchedCopy", 40, 2048)
            gpu.synchronize()
    return gpu


if __name__ == "__main__":
    run().save(Path(sys.argv[1]))
