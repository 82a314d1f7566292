"""Runs every probe on a backend's device."""

from dataclasses import dataclass

from overlace.backends.base import Backend
from overlace.hardware.device import Device
from overlace.recording.calibration.arithmetic import measure_arithmetic
from overlace.recording.calibration.bench import Bench
from overlace.recording.calibration.copies import CopyTime, measure_copies, measure_duplex_share
from overlace.recording.calibration.launches import measure_launches
from overlace.recording.calibration.layout import Layout
from overlace.recording.calibration.memory import measure_bandwidths, measure_latencies


@dataclass(frozen=True, slots=True, kw_only=True)
class Measurements:
    reached: dict[str, float]  # Of the whole device, in seconds and nanoseconds.
    copy_times: list[CopyTime]
    unsteady: list[str]  # What varied much from sample to sample.


def measure(backend: Backend, known: Device, seconds: float) -> Measurements:
    bench = Bench(backend, Layout.of(backend.facts(), known, backend.name), seconds)
    reached = measure_arithmetic(bench) | measure_bandwidths(bench)
    reached |= measure_latencies(bench) | measure_launches(bench)
    copy_times = measure_copies(bench)
    reached["duplex_share"] = measure_duplex_share(bench, copy_times)
    return Measurements(
        reached=reached, copy_times=copy_times, unsteady=list(dict.fromkeys(bench.unsteady))
    )
