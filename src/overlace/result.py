"""What all results have in common."""

import io
import os
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from overlace.program.timeline import Timeline
    from overlace.report.html.page import Page

_NOTEBOOK_COLUMNS = 100
_IN_A_NOTEBOOK = '<pre style="line-height: 1.3; white-space: pre; overflow-x: auto">{code}</pre>'


def _plain(value: Any) -> Any:
    if isinstance(value, str):  # A Note is its sentence.
        return str(value)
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


def _report(name: str) -> Any:
    """report/ imports the results and takes long to load, so a result reaches it by name."""
    return pkgutil.resolve_name(f"overlace.report.{name}")


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return dict(_plain(self))

    def show(self, *, full: bool = False) -> None:
        """Print what the command prints."""
        _report("terminal:draw")(_report("terminal:make_console")(), self._document(), full=full)

    def _document(self) -> Any:
        return _report("documents:document_of")(self)

    def _recorded_screen(self) -> Any:
        from rich.console import Console

        console = Console(
            file=io.StringIO(), record=True, width=_NOTEBOOK_COLUMNS, force_jupyter=False
        )
        _report("terminal:draw")(console, self._document())
        return console

    def _repr_html_(self) -> str:
        return self._recorded_screen().export_html(code_format=_IN_A_NOTEBOOK, inline_styles=True)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        # IPython would pass over `_repr_pretty_` for a subclass's generated `__repr__`.
        return {"text/plain": self._recorded_screen().export_text()}


@dataclass(frozen=True, slots=True, kw_only=True)
class Shown:
    """A timeline for a page."""

    key: str
    label: str
    timeline: "Timeline"
    rank: int | None = None  # Of several, the one to show.
    by_step: bool = True
    first_step: int = 0  # The number of the timeline's first step, if it was cut from a trace.


@dataclass(frozen=True, kw_only=True, eq=False)
class PagedResult(Result):
    """A result that has a report to look at."""

    _timelines: Callable[[], list[Shown]] = field(default=list, repr=False)

    def timelines(self) -> list[Shown]:
        """The recorded timeline and the predicted ones, which are simulated when asked for."""
        return self._timelines()

    def page(self) -> "Page":
        """Return what `--html` writes. A notebook shows it, and its `save` writes it."""
        return _report("html.page:Page")(self._document())

    def with_page(
        self, timelines: Callable[[], list[Shown]], html: str | os.PathLike[str] | None
    ) -> Self:
        result = replace(self, _timelines=timelines)
        if html is not None:
            result.page().save(html)
        return result
