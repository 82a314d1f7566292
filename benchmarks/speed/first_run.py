"""Times `analyze` on a small trace: right after installing, when it compiles, and from then on."""

import compileall
import os
import shutil
import sys
import tempfile
from pathlib import Path

import overlace
from benchmarks.published import DATA
from benchmarks.speed.measure import measure, median_run

_TRACE = DATA / "traces/kineto/h100_bert_small.json.gz"


def main() -> None:
    command = sys.executable, "-P", "-m", "overlace", "analyze", _TRACE
    with tempfile.TemporaryDirectory() as folder:
        # As pip leaves it: with bytecode, and without machine code.
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(overlace.__path__[0], Path(folder, "overlace"), ignore=caches)
        compileall.compile_dir(folder, quiet=1)
        os.environ.update(PYTHONPATH=folder, XDG_CACHE_HOME=folder, NUMBA_CACHE_DIR=folder)
        runs = {"first run": measure(*command), "later runs": median_run(*command, repeats=5)}
    for label, run in runs.items():
        print(
            f"{label:12}{run.seconds:6.2f} s, {run.cpu_seconds:5.2f} s of CPU, {run.peak_mib:.0f} MiB"
        )


if __name__ == "__main__":
    main()
