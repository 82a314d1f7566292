"""What a format's module provides, and what it is given to recognise a file by."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import BufferedIOBase
from pathlib import Path

from overlace.errors import OverlaceError, suggestion
from overlace.trace.tables import Trace

HEAD_BYTES = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True)
class Source:
    """An input file. It is only ever opened for reading."""

    path: Path

    @cached_property
    def is_gzipped(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(2) == GZIP_MAGIC

    def open(self) -> BufferedIOBase:
        """Open the content, decompressed."""
        return gzip.open(self.path, "rb") if self.is_gzipped else self.path.open("rb")

    @cached_property
    def head(self) -> bytes:
        with self.open() as file:
            return file.read(HEAD_BYTES)

    @cached_property
    def encoding(self) -> str:
        return json.detect_encoding(self.head)

    @cached_property
    def head_text(self) -> str:
        return self.head.decode(self.encoding, errors="replace")


@dataclass(frozen=True, slots=True, kw_only=True)
class Format:
    """A module in this package that sets `FORMAT` to one of these is found by `read_trace`."""

    description: str  # As it reads in the list of supported files.
    recognises: Callable[[Source], bool]
    read: Callable[[Source], Trace]
    # Where the profiler spreads one process over several files.
    read_together: Callable[[list[Source]], Trace] | None = None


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
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise OverlaceError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error
    except OSError as error:
        raise OverlaceError(f"Cannot read {path}: {error.strerror or error}.") from error
