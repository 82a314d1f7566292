"""Published traces and measurements, which lie beside the checkout and are never copied into it."""

import csv
import os
from functools import cache
from pathlib import Path

import pytest

import overlace
from benchmarks.published import DATA


def shared(relative: str) -> Path:
    """Return a published file's path. Without the data, skip the test; in CI, fail it."""
    path = DATA / relative
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{path} is absent")
    return path


def expected_totals(relative: str) -> dict[str, int]:
    """Return the independently computed totals of a file under traces/."""
    with shared("traces/expected.csv").open() as file:
        row = next(row for row in csv.DictReader(file) if row["file"] == relative)
    return {key: int(value) for key, value in row.items() if key != "file"}


@cache
def analysis_of(relative: str) -> overlace.Analysis:
    return overlace.analyze(shared(relative))


@cache
def trace_of(relative: str) -> overlace.Trace:
    return overlace.load(shared(relative))


def gain(relative: str, *changes: str) -> float:
    prediction = overlace.predict(trace_of(relative), changes=changes)
    return prediction.baseline_ns / prediction.predicted_ns


def timelines() -> list[str]:
    """The published traces in formats that overlace reads, as paths under traces/."""
    if not (listing := DATA / "traces/expected.csv").exists():
        return ["expected.csv"]  # Lets `shared` say that the data is absent.
    with listing.open() as file:
        names = [row["file"] for row in csv.DictReader(file)]
    return [n for n in names if not n.startswith("otf2/")]
