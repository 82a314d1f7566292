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

_NOTABLE_STEP_ERROR = 0.005  # Enough to show in three digits.


def gain_words(before_ns: int, after_ns: int) -> str:
    """From the times, as `predict` has it: a result's `speedup` is rounded already."""
    return f"{max(before_ns, 1) / max(after_ns, 1):.2f}x"


def replay_caveats(replay: Replay) -> str:
    """A small error over the span proves little: stalls are replayed as they were recorded."""
    step = f"{format_share(replay.step_error, 1)} in the step"
    stalls = f"{format_share(replay.unexplained_ns, replay.recorded_ns)} unexplained"
    is_step_off = replay.step_error > replay.error + _NOTABLE_STEP_ERROR
    return " and ".join([step] * is_step_off + [stalls] * bool(replay.unexplained_ns))


def replay_words(replay: Replay) -> str:
    parts = f"Replay error {format_share(replay.error, 1)}", replay_caveats(replay)
    return ", with ".join(filter(None, parts))
