"""What a type checker must see in an installed wheel. `make package` checks it; nothing runs it."""

from typing import assert_type

import polars as pl

import overlace

assert_type(overlace.analyze("trace.json"), overlace.Analysis)
assert_type(overlace.analyze("trace.json").devices, pl.DataFrame)
assert_type(overlace.calibrate(), overlace.Calibration)
assert_type(overlace.compare("before.json", "after.json"), overlace.Comparison)
assert_type(overlace.devices("a100").devices[0].sm_count, int | None)
assert_type(overlace.export("trace.json", to="tau", output="out"), overlace.Export)
assert_type(overlace.kernel("counts.csv"), overlace.KernelReport)
assert_type(overlace.load(overlace.record(["program"])), overlace.Trace)
assert_type(overlace.load("trace.json").activities, pl.DataFrame)
assert_type(overlace.nested(overlace.NestedLoop(offsets=[0], body="")), overlace.Nested)
assert_type(overlace.predict("trace.json", changes=["graph"]), overlace.Prediction)
assert_type(overlace.record(["program"]), overlace.Recording)
assert_type(overlace.schedule("workload.toml"), overlace.Schedule)


@overlace.range("step")
def step(batch: int) -> float:
    return batch / 2


assert_type(step(1), float)

# Strict mypy refuses an ignore that hides no error.
overlace.analyse("trace.json")  # type: ignore[attr-defined]
overlace.analyze(3)  # type: ignore[arg-type]
