"""Times the whole of `overlace analyze` on an Nsight Systems export of 2.4 million rows."""

import argparse
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.published import DATA
from benchmarks.speed.measure import measure

_ORIGINAL = DATA / "traces/nsys/t4_power_iteration.sqlite"
_ANALYZE = (sys.executable, "-m", "overlace", "analyze")
_CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
_EVENT_TABLES = """
SELECT name FROM sqlite_master
WHERE type = 'table' AND (name LIKE 'CUPTI_ACTIVITY_KIND_%' OR name = 'NVTX_EVENTS')
"""
_PAUSE_NS = 1_000_000


def write_repeated(original: Path, times: int, output: Path) -> int:
    """Write the export's events `times` over, each copy after the last. Return their number."""
    shutil.copyfile(original, output)
    rows = 0
    with closing(sqlite3.connect(output)) as database, database:
        span_ns, last_id = database.execute(
            f"SELECT max(end) - min(start), max(correlationId) FROM {_CALLS}"
        ).fetchone()
        strides = dict.fromkeys(("start", "end"), span_ns + _PAUSE_NS) | {"correlationId": last_id}
        for (table,) in database.execute(_EVENT_TABLES).fetchall():
            (count,) = database.execute(f"SELECT count(*) FROM {table}").fetchone()
            columns = database.execute("SELECT name FROM pragma_table_info(?)", (table,))
            moved = ", ".join(
                f'"{name}" + ?1 * {strides[name]}' if name in strides else f'"{name}"'
                for (name,) in columns
            )
            database.executemany(
                f"INSERT INTO {table} SELECT {moved} FROM {table} WHERE ?1 LIMIT {count}",
                [(copy,) for copy in range(1, times)],
            )
            rows += times * count
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenth", action="store_true", help="also run at a tenth of the size")
    options = parser.parse_args()

    measure(*_ANALYZE, _ORIGINAL)  # Compiles the simulator.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "large.sqlite"
        for times in (20, 200) if options.tenth else (200,):
            rows = write_repeated(_ORIGINAL, times, path)
            run = measure(*_ANALYZE, path)
            print(
                f"{rows:>9,} rows {run.seconds:6.2f} s, {run.cpu_seconds:6.2f} s of CPU, "
                f"{run.peak_mib:5.0f} MiB"
            )


if __name__ == "__main__":
    main()
