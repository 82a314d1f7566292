"""What a recording lacks, in sentences for its user. This needs no polars."""

import os
import signal
from collections.abc import Sequence
from typing import Any

from overlace.formats.recording_layout import EventFile, Type
from overlace.units import counted


def losses(files: Sequence[EventFile]) -> list[str]:
    notes = [problem for file in files for problem in file.texts_of(Type.PROBLEM)]
    for error in sorted({file.header["stopped_by"] for file in files} - {0}):
        notes.append(f"The recording stopped early, and the program went on: {os.strerror(error)}.")
    if dropped := sum(file.header["dropped"] for file in files):
        notes.append(f"{counted(dropped, 'record was', 'records were')} dropped.")
    if pending := sum(file.unfinished_count for file in files):
        what = counted(pending, "operation was", "operations were")
        notes.append(f"{what} not over when the recording ended: left out.")
    return list(dict.fromkeys(notes))


def ending(end: dict[str, Any]) -> list[str]:
    """Say how the program ended, unless it ended well."""
    status = end.get("status")
    if not isinstance(status, int):
        return [
            "The recording has no end: the program still runs, or was killed with its recorder."
        ]
    if -signal.NSIG < status < 0:
        return [f"The program was ended by signal {-status} ({signal.strsignal(-status)})."]
    return [f"The program exited with status {status}."] if status else []
