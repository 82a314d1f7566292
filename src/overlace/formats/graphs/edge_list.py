"""Reads edge lists: a source id, a target id and perhaps a weight on each line."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from overlace.formats.base import Source
from overlace.formats.graphs.direction import header_of, is_bipartite, matrix_of_edges
from overlace.formats.limits import check_graph_size
from overlace.formats.text import number_lines
from overlace.formats.text.number_lines import NUMBER, Numbers, field_blocks, split_fields
from overlace.formats.text.numbers import bad_line, shown
from overlace.notes import Note

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SAMPLED_LINES = 200
_MOST_TITLE_LINES = 10
_FEWEST_COUNTED_EDGES = 3  # Fewer match a first edge by chance.
_WHOLE = re.compile(r"\+?[0-9]{1,18}(\.0*|(\.[0-9]*)?[eE]\+?[0-9]{1,2})?")
_SOURCE = re.compile(r"(source|src|from|start|origin|u)(node|vertex)?(id)?")
_TARGET = re.compile(r"(target|dst|dest|destination|to|end|v)(node|vertex)?(id)?")
_WEIGHT = re.compile(r"(edge)?(weight|w|value|cost|length|distance)s?")


@dataclass(frozen=True)
class _Layout:
    start_line: int
    separator: str
    source: int
    target: int
    weight: int | None
    width: int
    notes: list[str]


def read_edge_list(source: Source) -> "tuple[csr_array, NDArray[np.int64], list[str]]":
    """Return the matrix, the id of each row, and notes. Parallel edges stay separate entries."""
    from scipy.sparse import csr_array

    lines = number_lines.first_lines(source, _SAMPLED_LINES)
    edges, notes = _edges_under_counts(source, lines) or _read_edges(source, lines)
    if edges.is_empty():
        return csr_array((0, 0), dtype=np.float64), np.empty(0, np.int64), notes
    if is_bipartite(header_of(source.head_text)):  # Each side counts its own ids from 1.
        edges = edges.with_columns(target=pl.col("target") + pl.col("source").max())
        notes.append("The graph is bipartite: the second column's vertices follow the first's.")
    ids = _ids_of(edges)
    check_graph_size(source.path, len(ids), len(edges))
    sources, targets = _rows_of(edges, ids)
    matrix = matrix_of_edges(sources, targets, edges["weight"].to_numpy(), len(ids))
    return matrix, ids.to_numpy(writable=True), notes


def _edges_under_counts(
    source: Source, lines: list[tuple[int, str]]
) -> tuple[pl.DataFrame, list[str]] | None:
    """Some lists begin with their numbers of vertices and of edges, which may look like an edge."""
    rows = [re.split(r"[\s,;|]+", text.replace('"', "").strip(" \t,;")) for _, text in lines]
    at = next((n for n, row in enumerate(rows) if NUMBER.fullmatch(row[0])), len(rows))
    titles, lines, rows = lines[:at], lines[at:], rows[at:]
    taken = 2 if [len(row) for row in rows[:2]] == [1, 1] else 1
    head, rows = [field for row in rows[:taken] for field in row], rows[taken:]
    ends = [field for row in rows for field in row[:2]]
    is_whole = all(_WHOLE.fullmatch(field) for field in head + ends)
    if len(rows) < _FEWEST_COUNTED_EDGES or len(head) > 3 or not is_whole:
        return None
    (line, text), vertices, count = lines[0], float(head[0]), float(head[-1])
    has_other_tabs = all(("\t" in text) != ("\t" in other) for _, other in lines[1:])
    stands_out = taken == 2 or has_other_tabs or all(len(row) != len(head) for row in rows)
    if not stands_out and (vertices < max(map(float, ends)) or 2 * count < len(rows)):
        return None
    edges, notes = _read_edges(source, titles + lines[taken:])
    ids = _ids_of(edges)
    has_count = len(edges) in (count, 2 * count) and vertices >= len(ids)
    if not has_count and not (stands_out and vertices in (len(ids), ids[-1], ids[-1] + 1)):
        return None
    if not stands_out and count <= ids[-1] and int(count) in ids:
        if count != len(edges) or len(head) == 3:
            return None
        problem = "may be an edge, or the counts of vertices and edges."
        fix = "Put # before counts, or move an edge down."
        raise bad_line(source.path, line, f"{shown(text)} {problem} {fix}")
    template = "Line {line} was taken as counts, and not as an edge: {text}."
    return edges, [Note("counts", template, line=line, text=shown(text)), *notes]


def _read_edges(source: Source, lines: list[tuple[int, str]]) -> tuple[pl.DataFrame, list[str]]:
    layout = _find_layout(source, lines)
    numbers = Numbers(source.path)
    edges = pl.DataFrame(schema={"source": pl.Int64, "target": pl.Int64, "weight": pl.Float64})
    used = {layout.source, layout.target, layout.weight}
    has_extra = False
    for block in field_blocks(source, layout.start_line, layout.separator, layout.width):
        ends = {
            "source": numbers.whole(block, layout.source),
            "target": numbers.whole(block, layout.target),
        }
        weights = pl.lit(1.0) if layout.weight is None else numbers.real(block, layout.weight)
        if layout.width == 2:
            numbers.refuse_column(block, 2, "is a third value, and the first edge has only two.")
        unused = (block[f"field_{n}"] for n in range(layout.width + 1) if n not in used)
        has_extra |= any(column.count() for column in unused)
        edges = edges.vstack(pl.DataFrame(ends).with_columns(weight=weights))
        check_graph_size(source.path, 0, len(edges))
    numbers.check_decimal_mark()
    notes = list(layout.notes)
    if has_extra:
        weight = "no weight" if layout.weight is None else f"{layout.weight + 1} (weight)"
        template = (
            "Extra columns were ignored. Read: {source} (source), {target} (target), {weight}."
        )
        columns = {"source": layout.source + 1, "target": layout.target + 1, "weight": weight}
        notes.append(Note("extra_columns", template, **columns))
    return edges, notes


def _ids_of(edges: pl.DataFrame) -> pl.Series:
    return pl.concat([edges["source"].unique(), edges["target"].unique()]).unique().sort()


def _rows_of(edges: pl.DataFrame, ids: pl.Series) -> NDArray[np.int32]:
    """The row of each source, and the row of each target."""
    ends = pl.concat([edges["source"], edges["target"]], rechunk=True)
    rows = np.arange(len(ids), dtype=np.int32)
    if (id_range := ids[-1] - ids[0] + 1) > 2 * len(ends):
        return ends.replace_strict(ids, pl.Series(rows)).to_numpy().reshape(2, -1)
    table = np.empty(id_range, np.int32)  # Several times faster than hashing.
    table[ids.to_numpy() - ids[0]] = rows
    return table[ends.to_numpy() - ids[0]].reshape(2, -1)


def _find_layout(source: Source, lines: list[tuple[int, str]]) -> _Layout:
    for position, (line, text) in enumerate(lines[: _MOST_TITLE_LINES + 1]):
        for separator in number_lines.possible_separators(text):
            fields = split_fields(text, separator)
            has_two_numbers = len(fields) >= 2 and all(map(NUMBER.fullmatch, fields[:2]))
            if has_two_numbers and not fields[0].endswith(","):
                return _layout_at(lines, position, separator)
            if _named(fields, _SOURCE) is not None and _named(fields, _TARGET) is not None:
                lines.append((line + 1, ""))  # A header may be all that there is.
                return _layout_at(lines, position + 1, separator)
    if not lines:
        return _Layout(1, " ", 0, 1, None, 2, [])
    line, text = lines[0]
    problem = "is neither a Matrix Market banner nor an edge. Write two whole-number ids a line."
    raise bad_line(source.path, line, f"{shown(text)} {problem}")


def _named(names: list[str], pattern: re.Pattern[str]) -> int | None:
    plain = (re.sub(r"\(.*\)|[\W_]", "", name.lower()) for name in names)
    return next((n for n, name in enumerate(plain) if pattern.fullmatch(name)), None)


def _layout_at(lines: list[tuple[int, str]], position: int, separator: str) -> _Layout:
    """The layout of a list whose edges begin at `lines[position]`."""
    rows = [split_fields(text, separator) for _, text in lines[position:]]
    names = split_fields(lines[position - 1][1], separator) if position else []
    if any(NUMBER.fullmatch(name) for name in names[:2]) and len(names) <= len(rows[0]):
        position -= 1  # A damaged first edge, and no title: reading it says what is wrong.
    template = "Line {line} was taken as a title or header: {text}."
    notes: list[str] = [Note("title", template, line=n, text=shown(t)) for n, t in lines[:position]]
    source, target, weight = (_named(names, name) for name in (_SOURCE, _TARGET, _WEIGHT))
    if source is None or target is None:
        source, target, weight = 0, 1, None
    else:
        notes = notes[:-1]
    if weight is None and max(source, target) == 1 and len(rows[0]) > 2:
        weight = 2 if any(NUMBER.fullmatch(field) for row in rows for field in row[2:3]) else None
    width = max(source + 1, target + 1, (weight or 0) + 1, min(len(rows[0]), 3))
    return _Layout(lines[position][0], separator, source, target, weight, width, notes)
