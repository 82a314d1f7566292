"""Measures the report of the 200 MB trace: its size, and how soon Chromium can use it."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.published import DATA
from benchmarks.speed.large_trace import write_repeated
from benchmarks.speed.measure import measure


def open_and_use(report: Path) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began_s = time.perf_counter()
        page.goto(report.as_uri())
        page.get_by_role("button", name="Zoom in").click()
        usable_s = time.perf_counter() - began_s
        frame_ms = page.evaluate(
            "() => { const began = performance.now(); timeline.reset(); return performance.now() - began; }"
        )
        print(f"  loaded and zoomed in {usable_s:.1f} s; a frame takes {frame_ms:.0f} ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        trace, report = Path(folder, "large.json"), Path(folder, "report.html")
        write_repeated(DATA / "traces/kineto/a100_negative_queue.json.gz", 9, trace)
        command = sys.executable, "-m", "overlace", "analyze", trace, "--html", report
        run = measure(*command)
        print(f"{report.stat().st_size / 2**20:.1f} MiB, written in {run.seconds:.1f} s")
        open_and_use(report)


if __name__ == "__main__":
    main()
