"""Tells from their names which of rocprofv3's files one process wrote."""

import re
from pathlib import Path

_DOMAINS = (
    "kernel|memory_copy|memory_allocation|scratch_memory|domain"
    "|(?:hip|hsa|marker|rccl|rocdecode|rocjpeg)_api"
)
_NAME = re.compile(
    rf"(.*?)_?(?:(?:{_DOMAINS})_(?:trace|stats)|agent_info)\.csv(?:\.gz)?", re.IGNORECASE
)


def process_of(path: Path) -> tuple[Path, str] | None:
    """The folder and the prefix that a process's files share."""
    named = _NAME.fullmatch(path.name)
    return (path.absolute().parent, named[1]) if named else None
