"""Times a command in a process of its own."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

import psutil

_SAMPLE_EVERY_S = 0.1


@dataclass(frozen=True, slots=True)
class Run:
    seconds: float
    cpu_seconds: float
    peak_mib: float  # Of the command and its workers together.
    output: str


def measure(*command: object) -> Run:
    began = time.perf_counter()
    process = subprocess.Popen(
        [str(part) for part in command],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    assert process.stdout
    ended = Event()
    with ThreadPoolExecutor(1) as sampler:
        sampled = sampler.submit(_peak_together_bytes, psutil.Process(process.pid), ended)
        try:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            ended.set()
    if status:
        raise SystemExit(f"Failed: {' '.join(map(str, command))}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    # The kernel knows the largest process's peak exactly, which samples may miss.
    peak_mib = max(usage.ru_maxrss / 1024, sampled.result() / 2**20)
    return Run(time.perf_counter() - began, cpu_seconds, peak_mib, output)


def _peak_together_bytes(command: psutil.Process, ended: Event) -> int:
    """Pages that the processes share count once for each."""
    peak_bytes = 0
    while not ended.wait(_SAMPLE_EVERY_S):
        with suppress(psutil.Error):  # One has just ended.
            family = (command, *command.children(recursive=True))
            peak_bytes = max(peak_bytes, sum(one.memory_info().rss for one in family))
    return peak_bytes


def median_run(*command: object, repeats: int = 3) -> Run:
    return sorted((measure(*command) for _ in range(repeats)), key=lambda r: r.seconds)[
        repeats // 2
    ]
