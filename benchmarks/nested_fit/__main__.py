"""Refits the default GPU model. With --cpu, measures the default CPU model on this machine."""

import sys

import msgspec

from benchmarks.nested_fit.published import fitted_model, matrices
from overlace.backends.executors import open_executor
from overlace.irregular.model import MODELS, write_model
from overlace.irregular.tuning import tune

if "--cpu" in sys.argv:
    executor = open_executor("opencl")
    if not executor.is_cpu:
        raise SystemExit(f"{executor.device} is no CPU.")
    model = tune(executor)
    origin = f"measured with PoCL on {model.compute_units} cores of a server CPU"
    write_model(msgspec.structs.replace(model, origin=origin), MODELS / "cpu.json")
else:
    write_model(fitted_model(matrices()), MODELS / "gpu.json")
