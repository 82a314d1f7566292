"""Streams the event array of a Chrome-style JSON trace in batches, so memory stays flat."""

import codecs
import re
from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from overlace.errors import OverlaceError
from overlace.formats import limits
from overlace.formats.base import Source
from overlace.formats.json_trace.damage import Damage, Walk

Event = TypeVar("Event")

CHUNK_BYTES = 1 << 18  # Small enough for its decoded events to stay in the processor's cache.

_BARE_ARRAY = re.compile(rb"\s*+\[")
_ARRAY_START = re.compile(rb'"traceEvents"\s*+:\s*+\[')
_BETWEEN_OBJECTS = re.compile(rb"\}\s*+,\s*+\{")
_BRACES_TRIED = 100
_BORDERS_TRIED = 3


class EventStream(Generic[Event]):
    """Iterate over `batches()`; afterwards `header` holds the document's other keys."""

    def __init__(self, source: Source, event_type: type[Event]) -> None:
        self.header: dict[str, msgspec.Raw] = {}
        self.damage = Damage(source.path)
        self._source = source
        self._event = msgspec.json.Decoder(event_type)
        self._events = msgspec.json.Decoder(list[event_type])  # type: ignore[valid-type]
        self._chunks = self._utf8_chunks()
        self._pending = b""
        # Where `_pending` begins in the file.
        self._offset = len(codecs.BOM_UTF8) if source.encoding == "utf-8-sig" else 0
        self._is_stream_cut = False

    def batches(self) -> Iterator[list[Event]]:
        try:
            is_bare_array = self._read_up_to_events()
            while self._read_more():
                yield self._whole_events() or self._walk(is_last=False).events
            yield self._whole_events()
            last = self._walk(is_last=True)
            yield last.events
            self._read_end(last.is_at_array_end, is_bare_array)
        except RecursionError as error:
            raise limits.too_deep(self._source.path) from error

    def _utf8_chunks(self) -> Iterator[bytes]:
        chunks, encoding = self._source.chunks(CHUNK_BYTES), self._source.encoding
        try:
            if encoding.startswith("utf-8"):
                yield next(chunks, b"").removeprefix(codecs.BOM_UTF8)
                yield from chunks
            else:
                yield from map(str.encode, codecs.iterdecode(chunks, encoding, "replace"))
        except EOFError:
            self._is_stream_cut = True

    def _read_more(self) -> bool:
        """At least double the pending text, so that a long event is scanned only a few times."""
        held_bytes = len(self._pending)
        limits.check_event_size(self._source.path, held_bytes, self._offset)
        parts, missing = [self._pending], min(held_bytes, limits.MOST_EVENT_BYTES - held_bytes)
        for chunk in self._chunks:
            parts.append(chunk)
            if (missing := missing - len(chunk)) < 0:
                break
        self._pending = b"".join(parts)
        return len(parts) > 1

    def _drop(self, size_bytes: int) -> None:
        self._offset += size_bytes
        self._pending = self._pending[size_bytes:]

    def _read_up_to_events(self) -> bool:
        """Return whether the document is a bare array."""
        while self._read_more():
            if start := _BARE_ARRAY.match(self._pending):
                self._drop(start.end())
                return True
            if start := _ARRAY_START.search(self._pending):
                self.header = self.damage.header(self._pending[: start.end()] + b"]}", self._offset)
                self._drop(start.end())
                return False
        raise OverlaceError(
            f'{self._source.path} has no "traceEvents" list. If it is cut short, record it again, '
            "and let the profiler finish writing."
        )

    def _whole_events(self) -> list[Event]:
        """Decode at once all that lies before the last border between events, if it is clean."""
        text, end, tries = self._pending, len(self._pending), _BORDERS_TRIED
        for _ in range(_BRACES_TRIED):
            if not tries or (end := text.rfind(b"}", 0, end)) < 0:
                break
            if not (between := _BETWEEN_OBJECTS.match(text, end)):
                continue
            try:
                events = self._events.decode(b"".join((b"[", memoryview(text)[: end + 1], b"]")))
            except (msgspec.DecodeError, UnicodeError) as error:
                # Truncated: the border lies inside an event.
                tries = tries - 1 if "truncated" in str(error) else 0
                continue
            self.damage.whole_events += len(events)
            self._drop(between.end() - 1)
            return events
        return []

    def _walk(self, *, is_last: bool) -> Walk[Event]:
        walk = Walk(self._pending, self._offset, self._event, self.damage, is_last=is_last)
        self._drop(walk.used)
        return walk

    def _read_end(self, has_array_end: bool, is_bare_array: bool) -> None:
        rest = self._pending[1:].rstrip(b"\0")
        is_cut = not has_array_end or not (is_bare_array or rest.rstrip().endswith(b"}"))
        if has_array_end and (rest.strip() or not is_bare_array):
            document = b'{"traceEvents":[]' + rest
            self.header |= self.damage.header(document, self._offset + 1, is_cut=is_cut)
        if is_cut or self._is_stream_cut:
            self.damage.cut_at = self._offset + (len(self._pending) if has_array_end else 0)
