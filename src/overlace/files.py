"""Where files are written, and how a failed run leaves the old ones whole."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from overlace.errors import OverlaceError


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "overlace").absolute()


def check_is_no_input(output: Path, inputs: Iterable[object]) -> None:
    """Inputs that are no paths, such as arrays, are passed over."""
    paths = (Path(given) for given in inputs if isinstance(given, str | os.PathLike))
    if output.exists() and any(path.exists() and output.samefile(path) for path in paths):
        raise OverlaceError(f"{output} is an input, and would be overwritten. Choose another name.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which becomes `path` if the block succeeds."""
    temporary = path.parent / f".{path.name}.{os.getpid()}.tmp"
    try:
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise OverlaceError(f"Cannot write {path}: {error.strerror or error}.") from error
