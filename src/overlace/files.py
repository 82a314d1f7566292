"""Where files are written, and how a failed run leaves the old ones whole."""

import hashlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from overlace.errors import OverlaceError


def cache_folder() -> Path:
    """It may be impossible to write, which must fail no run."""
    try:
        base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    except (
        RuntimeError
    ):  # A user without a home, as in a container, gets a folder that cannot exist.
        base = os.devnull
    return Path(base, "overlace").absolute()


def private_folder() -> Path:
    """A stand-in for the cache until this process ends. Code is loaded from it, so it is ours alone."""
    return Path(_temporary_folder().name)


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="overlace-")


def remove_private_folder() -> None:
    """Python does this when it exits, but not when a signal ends it."""
    if _temporary_folder.cache_info().currsize:
        _temporary_folder().cleanup()
        _temporary_folder.cache_clear()


def cannot_write(path: Path, error: OSError) -> OverlaceError:
    return OverlaceError(f"Cannot write {path}: {error.strerror or error}.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which becomes `path` if the block succeeds.

    A symbolic link stays, and its target is replaced.
    """
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".overlace-{secrets.token_hex(8)}.tmp"
    try:
        yield temporary
        temporary.replace(target)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def mark(path: Path) -> None:
    """Claim a file whose content cannot say who wrote it, by keeping its digest in the cache."""
    with suppress(OSError):
        _mark_of(path).parent.mkdir(parents=True, exist_ok=True)
        _mark_of(path).write_bytes(_digest(path))


def is_marked(path: Path) -> bool:
    """Whether `mark` claimed the file, and nobody has changed it since."""
    with suppress(OSError):
        return _mark_of(path).read_bytes() == _digest(path)
    return False


def _mark_of(path: Path) -> Path:
    return cache_folder() / "written" / hashlib.sha256(bytes(path.resolve())).hexdigest()


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
