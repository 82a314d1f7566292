"""Measures the report of the 200 MB trace: its size, and how soon Chromium can use it."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.published import DATA
from benchmarks.speed.large_trace import write_repeated
from benchmarks.speed.measure import median_run


def waits_s(report: Path) -> tuple[float, float]:
    """From opening to a zoomed timeline, and then from scrolling to a chart's tooltip."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began_s = time.perf_counter()
        page.goto(report.as_uri())
        page.get_by_role("button", name="Zoom in").click()
        zoomed_s = time.perf_counter()
        page.locator(".chart").last.hover()
        page.locator("#tip:not(:empty)").wait_for()
        return zoomed_s - began_s, time.perf_counter() - zoomed_s


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        trace, report = Path(folder, "large.json"), Path(folder, "report.html")
        write_repeated(DATA / "traces/kineto/a100_negative_queue.json.gz", 9, trace)
        command = sys.executable, "-m", "overlace", "analyze", trace, "--html", report
        run = median_run(*command)
        size_mib = report.stat().st_size / 2**20
        print(f"{size_mib:.1f} MiB, written in {run.seconds:.1f} s, {run.peak_mib:.0f} MiB")
        runs_s = np.array([waits_s(report) for _ in range(9)])
        for name, times_s in zip(("loaded and zoomed", "a chart read"), runs_s.T, strict=True):
            least, median, most = np.percentile(times_s, (0, 50, 100))
            print(f"{name} in {median:.2f} s ({least:.2f} to {most:.2f})")


if __name__ == "__main__":
    main()
