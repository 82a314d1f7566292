"""Writes the traces of a data-parallel job that no GPU ran: python -m examples.synthetic_job DIR RANKS

Each step computes, reduces its gradients over all ranks, and updates. This shares no code with the
simulator, so tests can predict a change from one job and make it in another.
"""

import json
import random
import sys
from collections.abc import Mapping
from pathlib import Path

GRADIENT_BYTES = 100_000_000
TRANSFER_US = 1000.0
LAUNCH_US, LATENCY_US, GAP_US = 5.0, 4.0, 1.0
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


class Rank:
    def __init__(self, rank: int, slowness: float, clock_us: float, drift: float) -> None:
        self.rank, self.slowness, self.clock_us, self.drift = rank, slowness, clock_us, drift
        self.host_us = self.free_us = 0.0
        self.events: list[dict] = []

    def add(self, category: str, name: str, start_us: float, end_us: float, **args: object) -> None:
        lane = {"pid": 0, "tid": 7} if category == "kernel" else {"pid": 4242, "tid": 4242}
        start, end = (1e9 + self.clock_us + us * (1 + self.drift) for us in (start_us, end_us))
        times = {"ts": round(start, 3), "dur": round(end - start, 3)}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, **lane, **times, "args": args}
        )

    def launch(self) -> tuple[int, float]:
        """Return the launch's correlation, and when its kernel starts."""
        correlation, self.host_us = len(self.events), self.host_us + LAUNCH_US + 2
        self.add(
            "cuda_runtime",
            "cudaLaunchKernel",
            self.host_us - LAUNCH_US,
            self.host_us,
            correlation=correlation,
        )
        return correlation, max(self.host_us + LATENCY_US, self.free_us + GAP_US)

    def compute(self, name: str, time_us: float) -> None:
        correlation, start_us = self.launch()
        self.free_us = start_us + time_us * self.slowness
        self.add(
            "kernel", name, start_us, self.free_us, correlation=correlation, device=0, stream=7
        )


def write_job(
    folder: Path,
    ranks: int,
    *,
    steps: int = 8,
    layers: int = 20,
    slowness: Mapping[int, float] = {},
    clocks_us: Mapping[int, float] = {},
    drifts: Mapping[int, float] = {},
) -> Path:
    job = [
        Rank(r, slowness.get(r, 1.0), clocks_us.get(r, 0.0), drifts.get(r, 0.0))
        for r in range(ranks)
    ]
    noise = random.Random(0)
    group = {"Collective name": "allreduce", "Process Group Name": "0", "Group size": ranks}
    size = {"In msg nelems": GRADIENT_BYTES // 4, "dtype": "Float"}
    for step in range(steps):
        began_us = [rank.host_us for rank in job]
        for rank in job:
            for layer in range(layers):
                rank.compute(f"gemm_{layer % 4}", 200 * noise.uniform(0.98, 1.02))
        launches = [rank.launch() for rank in job]
        end_us = max(start_us for _, start_us in launches) + TRANSFER_US
        for rank, (correlation, start_us), first_us in zip(job, launches, began_us, strict=True):
            rank.add(
                "kernel",
                ALL_REDUCE,
                start_us,
                end_us,
                correlation=correlation,
                device=0,
                stream=7,
                **group,
                **size,
            )
            rank.free_us = end_us
            rank.compute("adam", 300)
            rank.add("cuda_runtime", "cudaDeviceSynchronize", rank.host_us + 2, rank.free_us + 3)
            rank.host_us = rank.free_us + 10
            rank.add("user_annotation", f"ProfilerStep#{step}", first_us, rank.host_us)
    folder.mkdir(parents=True, exist_ok=True)
    for rank in job:
        document = {
            "schemaVersion": 1,
            "deviceProperties": [{"id": 0, "name": "NVIDIA A100-SXM4-40GB"}],
            "distributedInfo": {"rank": rank.rank, "world_size": ranks},
            "traceEvents": rank.events,
        }
        (folder / f"rank{rank.rank}.json").write_text(json.dumps(document))
    return folder


if __name__ == "__main__":
    write_job(Path(sys.argv[1]), int(sys.argv[2]), slowness={2: 1.3}, clocks_us={1: 25_000})
