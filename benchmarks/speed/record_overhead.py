"""Measures what each method of `record` costs an OpenCL program, and its memory over a long run."""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import overlace
from overlace.recording.session import METHODS

ROUNDS = 15
SYNC_SHARE = 10  # The sync method is so slow that it gets fewer launches.


def run(program: Path, launches: int, rounds: int, method: str | None) -> tuple[float, float]:
    """A launch's time in nanoseconds, and the program's peak memory in MiB."""
    recorder = [sys.executable, "-m", "overlace", "record", "-o", program.with_name("recording")]
    command = [*recorder, "--force", "--method", method] if method else []
    launches //= SYNC_SHARE if method == "sync" else 1
    printed = subprocess.run(
        [*command, program, str(launches), str(rounds)], capture_output=True, check=True
    ).stdout.split()
    return float(printed[0]), float(printed[1]) / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "kernel_loop")
        source = Path(__file__).with_name("kernel_loop.c")
        subprocess.run(["cc", "-O2", source, "-o", program, "-lOpenCL"], check=True)
        round_ns = run(program, 100, 10**6, None)[0] / 1e6
        for label, launches, kernel_ns in (
            ("empty", 30_000, 0),
            ("10 µs", 10_000, 10_000),
            ("100 µs", 1500, 100_000),
        ):
            rounds = round(kernel_ns / round_ns)
            # The methods take turns, and each is set against the plain run of its own round.
            times_ns = [
                {method: run(program, launches, rounds, method)[0] for method in (None, *METHODS)}
                for _ in range(ROUNDS)
            ]
            print(f"{label} kernels: {median(t[None] for t in times_ns):,.0f} ns each unrecorded")
            for method in METHODS:
                shares = sorted(t[method] / t[None] - 1 for t in times_ns)
                low, high = shares[ROUNDS // 4], shares[-1 - ROUNDS // 4]
                print(f"  {method:9}{median(shares):+7.1%}  (quartiles {low:+.1%}, {high:+.1%})")
        for method in METHODS:
            peaks_mib = [run(program, launches, 0, method)[1] for launches in (10**4, 10**6)]
            trace = overlace.load(program.with_name("recording"))
            print(
                f"{method}: {peaks_mib[0]:.1f} MiB after a short run, {peaks_mib[1]:.1f} after "
                f"{trace.activities.height:,}; states {trace.overhead_per_call_ns} ns a call"
            )


if __name__ == "__main__":
    main()
