"""What all results have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any


def _plain(value: Any) -> Any:
    if hasattr(value, "to_dicts"):  # A polars table. A GPU node may lack polars itself.
        return value.to_dicts()
    if is_dataclass(value):
        shown = (f.name for f in fields(value) if not f.name.startswith("_"))
        return {name: _plain(getattr(value, name)) for name in shown}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return dict(_plain(self))
