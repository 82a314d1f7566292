"""What the keys in results are called on screens and pages."""

from overlace.advice.calibration import Replay
from overlace.units import format_share

IDLE_CAUSES = {
    "host_late": "the host launches late",
    "blocking_call": "blocking calls",
    "other_stream": "waits for another stream",
    "queued_gap": "gaps between queued work",
    "unexplained": "unexplained stalls",
}
NO_OVERLAP_CAUSES = {
    "host_late": "late launches",
    "synchronisation": "synchronisations",
    "default_stream": "the default stream",
    "pageable_memory": "pageable memory",
    "event_wait": "event waits",
    "copy_engine": "a busy copy engine",
    "no_room": "no room on the SMs",
}
NO_ADVICE = "No change that overlace can simulate gains more than its error."
PARTS = {"compute": "kernels", "copy": "copies"}


def gain_words(before_ns: int, after_ns: int) -> str:
    """From the times, as `predict` has it: a result's `speedup` is rounded already."""
    return f"{max(before_ns, 1) / max(after_ns, 1):.2f}x"


def unexplained_words(replay: Replay) -> str:
    """Stalls are replayed as they were recorded, so a small error alone proves little."""
    share = format_share(replay.unexplained_ns, replay.recorded_ns)
    return f"{share} unexplained" if replay.unexplained_ns else ""


def replay_words(replay: Replay) -> str:
    parts = f"Replay error {format_share(replay.error, 1)}", unexplained_words(replay)
    return ", with ".join(filter(None, parts))
