"""What a format's module provides, and what it is given to recognise a file by."""

import errno
import json
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, Any

from overlace import progress
from overlace.errors import OverlaceError, suggestion
from overlace.formats import limits
from overlace.formats.packed.compression import (
    Compression,
    DamagedStreamError,
    Decompressed,
    compression_of,
    open_decompressed,
)
from overlace.notes import Note

if TYPE_CHECKING:  # The worker that reads ahead does without polars.
    from overlace.trace.tables import Trace

HEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class Source:
    """An input file. It is only ever opened for reading."""

    path: Path
    # Says so if `text` met a cut. A reader adds these to its trace's notes.
    notes: list[str] = field(default_factory=list, compare=False)
    _temporary: ExitStack = field(default_factory=ExitStack, compare=False, repr=False)

    @cached_property
    def compression(self) -> Compression | None:
        return compression_of(self.path)

    @cached_property
    def plain_path(self) -> Path:
        """The file or a decompressed copy, for a library or a tool that opens it by its path."""
        if self.compression is None:
            return self.path
        try:
            folder = Path(tempfile.mkdtemp(prefix="overlace-"))
            self._temporary.callback(
                weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            )
            with (folder / self.path.stem).open("wb") as file:
                file.writelines(self.chunks(HEAD_BYTES))
        except OSError as error:
            self.close()
            if isinstance(error, DamagedStreamError):
                raise
            raise unpacking_failure(self.path, error) from error
        return folder / self.path.stem

    def close(self) -> None:
        """Remove the decompressed copy now, without waiting for garbage collection."""
        self._temporary.close()

    def open(self) -> "BufferedReader[Any]":
        """Open the content, decompressed."""
        limits.check_size(self.path, self.path.stat().st_size)
        if self.compression is None:
            return self.path.open("rb")
        return open_decompressed(self.path, self.compression)

    def chunks(self, size_bytes: int) -> Iterator[bytes]:
        """Yield the content, and report progress. A cut compressed file ends in an EOFError."""
        size_on_disk = max(self.path.stat().st_size, 1)
        with self.open() as file:
            on_disk = file.raw.packed if isinstance(file.raw, Decompressed) else file
            for chunk in _chunks(file, size_bytes):
                progress.report(f"Reading {self.path.name}", on_disk.tell() / size_on_disk)
                yield chunk

    def text(self) -> str:
        """The whole content. Of a compressed file that is cut short, the lines before the cut."""
        limits.check_size(self.path, self.path.stat().st_size, limits.MOST_TEXT_BYTES)
        content = bytearray()
        try:
            with self.open() as file:
                for chunk in _chunks(file, HEAD_BYTES):
                    content += chunk
                    limits.check_size(self.path, len(content), limits.MOST_TEXT_BYTES)
        except EOFError:
            lines, end, _ = content.decode(self.encoding, errors="replace").rpartition("\n")
            last = lines.count(end) + 1 if end else 0
            template = "{file} is cut short, and is read up to line {line:,}."
            self.notes[:] = [Note("cut_text", template, file=self.path.name, line=last)]
            return lines + end
        return content.decode(self.encoding, errors="replace")

    @cached_property
    def head(self) -> bytes:
        with self.open() as file:
            return next(_chunks(file, HEAD_BYTES), b"")

    @cached_property
    def encoding(self) -> str:
        return json.detect_encoding(self.head)

    @cached_property
    def head_text(self) -> str:
        return self.head.decode(self.encoding, errors="replace")


def _chunks(file: BufferedIOBase, size_bytes: int) -> Iterator[bytes]:
    """Where a compressed file is cut, `read` would drop what it had unpacked so far."""
    while True:
        parts, missing = [], size_bytes
        try:
            while missing and (part := file.read1(missing)):
                parts.append(part)
                missing -= len(part)
        except EOFError:
            if parts:
                yield b"".join(parts)
            raise
        if not parts:
            return
        yield b"".join(parts)


class Clue(IntEnum):
    """What a format is recognised by. The surest is tried first, since names can hold any text."""

    SIGNATURE = 0  # Magic bytes, a database's tables, or how the JSON begins.
    HEADER = 1  # A table's titles, anywhere in the first megabyte.
    BANNER = 2  # Only the profiler's name, whatever it printed.


@dataclass(frozen=True, slots=True, kw_only=True)
class Format:
    """A module in this package that sets `FORMAT` to one of these is found by `read_trace`."""

    description: str  # As it reads in the list of supported files.
    clue: Clue = Clue.SIGNATURE
    recognises: Callable[[Source], bool]
    read: Callable[[Source], "Trace"]
    # Where the profiler spreads one process over several files.
    read_together: Callable[[list[Source]], "Trace"] | None = None


@contextmanager
def reading(path: Path) -> Iterator[Source]:
    """Yield a file that is not empty, and turn a failure to read it into an error for the user."""
    source = Source(path)
    try:
        if not source.head.strip():
            raise OverlaceError(f"{path} is empty. Record it again, and let the run finish.")
        yield source
    except FileNotFoundError as error:
        siblings = (entry.name for entry in path.parent.glob("*"))
        raise OverlaceError(f"{path} does not exist.{suggestion(path.name, siblings)}") from error
    except (DamagedStreamError, EOFError) as error:
        kind = source.compression.name if source.compression else "or incomplete"
        raise OverlaceError(f"{path} is a damaged {kind} file ({error}). Copy it again.") from error
    except OSError as error:
        raise OverlaceError(f"Cannot read {path}: {error.strerror or error}.") from error
    finally:
        source.close()


def unpacking_failure(path: Path, error: OSError) -> OverlaceError:
    is_about_room = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOENT)
    remedy = "Set TMPDIR to a folder with room, or unpack" if is_about_room else "Unpack"
    return OverlaceError(
        f"Cannot unpack {path} into a temporary folder: {error.strerror or error}. {remedy} it first."
    )
