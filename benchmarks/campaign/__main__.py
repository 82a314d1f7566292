"""Measures this machine's GPU, and writes the results into one archive."""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.campaign.campaign import run_campaign
from benchmarks.campaign.catalog import budget_problems, chosen_parts, find_parts
from benchmarks.campaign.machine import describe_machine
from benchmarks.campaign.unpack import UnpackError, unpack


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.campaign", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="try everything without a GPU")
    parser.add_argument("--parts", default="", metavar="A,B", help="default: see --list")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: $OUT, or build/campaign")
    parser.add_argument("--list", action="store_true", help="show the parts and their time limits")
    arguments = parser.parse_args()

    found = find_parts()
    try:
        parts = chosen_parts(found, arguments.parts.replace(",", " ").split())
    except ValueError as error:
        parser.error(str(error))
    if arguments.list:
        for part in (parts if arguments.parts else found).values():
            note = " (only when named)" * part.is_on_request
            print(f"{part.name:20}{part.budget_s:4.0f} s  {part.description}{note}")
        return 0
    machine = describe_machine()
    if not arguments.rehearse and "name" not in machine["gpu"]:
        parser.error("nvidia-smi shows no GPU. Without one, pass --rehearse (make: REHEARSE=1).")

    # Leave through the runner's clean-up, which ends the running part.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    out = arguments.out or Path(os.environ.get("OUT") or "build/campaign")
    archive, problems = run_campaign(parts, machine, out, is_rehearsal=arguments.rehearse)
    if arguments.rehearse:
        problems += budget_problems(found) + _unpacking_problems(archive)
    print(*problems, f"Wrote {archive} ({archive.stat().st_size:,} bytes).", sep="\n")
    return 1 if problems else 0


def _unpacking_problems(archive: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            unpack(archive, Path(folder))
        except UnpackError as error:
            return [str(error)]
    return []


if __name__ == "__main__":
    sys.exit(main())
