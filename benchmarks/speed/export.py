"""Times `overlace.export` of a million events that are in memory, and opening each export."""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import polars as pl

import overlace
from benchmarks.published import DATA

_ORIGINAL = DATA / "traces/kineto/a100_negative_queue.json.gz"
_TIMELINE = ("activities", "calls", "ranges")
_EVENTS = 1_000_000


def repeated(trace: overlace.Trace) -> overlace.Trace:
    events = pl.concat(getattr(trace, name)["start_ns", "end_ns"] for name in _TIMELINE)
    period_ns = events.select(pl.max("end_ns") - pl.min("start_ns")).item() + 1000
    tables = {
        name: pl.concat(
            getattr(trace, name).with_columns(
                pl.col("start_ns", "end_ns") + copy * period_ns,
                pl.col("^correlation$") + (copy << 32),
            )
            for copy in range(-(-_EVENTS // events.height))
        )
        for name in _TIMELINE
    }
    return replace(trace, **tables)


def main() -> None:
    trace = repeated(overlace.load(_ORIGINAL))
    print(f"{sum(getattr(trace, name).height for name in _TIMELINE):,} events")
    for to in sys.argv[1:] or ("parquet", "tau", "perfetto", "otf2"):
        with tempfile.TemporaryDirectory() as folder:
            began_s = time.perf_counter()
            result = overlace.export(trace, to=to, output=Path(folder, "out"))
            written_s = time.perf_counter()
            print(
                f"{to}: {written_s - began_s:.1f} s, {result.size_bytes / 1e6:.1f} MB", flush=True
            )
            if to != "tau":
                overlace.load(result)
                print(f"  opened in {time.perf_counter() - written_s:.1f} s", flush=True)


if __name__ == "__main__":
    main()
