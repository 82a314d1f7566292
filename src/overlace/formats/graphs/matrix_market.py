"""Reads Matrix Market files with SciPy, which is given only text that it reads correctly.

SciPy takes "1,5" for 1 and "1.5D2" for 1.5, pads a short symmetric array with zeros, and ends the
process on a NUL, on a last line that ends in a space and on an array of no rows. So the header is
checked first, entries are counted, and a block of lines that is not plain is written out again.
"""

import io
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from overlace.errors import OverlaceError
from overlace.formats.base import Source
from overlace.formats.limits import check_graph_size
from overlace.formats.text.number_lines import Numbers, field_blocks, fields_of, text_blocks
from overlace.formats.text.numbers import bad_line, shown
from overlace.notes import Note

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BANNER = re.compile(r"[^%#]*%+\s*matrixmarket\s+((?:matrix|vector)\b.*)", re.IGNORECASE)
_VALUE_COUNTS = {"real": 1, "double": 1, "integer": 1, "unsigned-integer": 1, "complex": 2}
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")
_PLAIN_INDEX = "[0-9]+"
_PLAIN_VALUE = r"-?(?:[0-9]{1,20}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?"  # Always finite.


@dataclass(frozen=True)
class _Header:
    text: str  # Its two lines, as SciPy is given them.
    symmetry: str
    shape: tuple[int, int]
    entries: int  # In the file, which holds one triangle of a symmetric matrix.
    index_count: int  # Of each entry.
    value_count: int
    last_line: int


def is_matrix_market(source: Source) -> bool:
    return _banner(source) is not None


def is_symmetric(source: Source) -> bool:
    return _read_header(source).symmetry != "general"


def _banner(source: Source) -> tuple[int, list[str]] | None:
    """The banner's line, and its words after "%%MatrixMarket"."""
    matches = enumerate(map(_BANNER.match, re.split(r"\r\n?|\n", source.head_text)[:20]), 1)
    return next(((line, match[1].lower().split()) for line, match in matches if match), None)


def read_matrix_market(
    source: Source, *, finite: bool = True, mirror: bool = True
) -> "tuple[csr_array, list[str]]":
    """Return the matrix, and notes. Duplicates are summed; zeros stay.

    A symmetric file gives both triangles, or without `mirror` only the entries that it lists.
    """
    from scipy.io import mmread
    from scipy.sparse import coo_array, csr_array, tril

    header = _read_header(source)
    text, (rows, columns) = _plain_text(source, header, finite), header.shape
    if 0 in header.shape and not header.entries:
        return csr_array(header.shape, dtype=complex if header.value_count == 2 else float), []
    try:
        read = mmread(text)
    except (ValueError, OverflowError) as error:
        raise _refusal(source, header, error) from error
    if isinstance(read, np.ndarray):  # Every cell is stored, so its zeros stay too.
        indices = np.tile(np.arange(columns, dtype=np.int32), rows)
        offsets = np.arange(rows + 1, dtype=np.int32) * columns
        matrix = csr_array((read.ravel(), indices, offsets), shape=header.shape)
        return matrix if mirror or header.symmetry == "general" else tril(matrix, format="csr"), []
    notes: list[str] = []
    row, column = read.row[: header.entries], read.col[: header.entries]  # Mirror images follow.
    if not mirror:
        read = coo_array((read.data[: header.entries], (row, column)), shape=header.shape)
    elif header.symmetry != "general" and (row > column).any() and (row < column).any():
        template = "The {symmetry} file has entries in both triangles; each was mirrored."
        notes.append(Note("both_triangles", template, symmetry=header.symmetry))
    matrix = csr_array(read)
    if summed := read.nnz - matrix.nnz:
        template = "Entries that repeat a position were added to it: {count:,}."
        notes.append(Note("repeated_entries", template, count=summed))
    return matrix, notes


def _read_header(source: Source) -> _Header:
    line, words = _banner(source) or (1, [])
    kind, layout, values, symmetry = [*words, "", "", "", ""][:4]
    is_sparse = layout == "coordinate"
    for word, known in (
        (kind, ["matrix"]),
        (layout, ["coordinate", "array"]),
        (values, [*_VALUE_COUNTS, "pattern"] if is_sparse else _VALUE_COUNTS),
        (symmetry, _SYMMETRIES),
    ):
        if word not in known:
            problem = f"the banner has {shown(word)}. Write one of: {', '.join(known)}."
            raise bad_line(source.path, line, problem)
    line, sizes = _read_sizes(source, line + 1, 3 if is_sparse else 2)
    rows, columns, entries = sizes if is_sparse else (*sizes, sizes[0] * sizes[1])
    is_triangle = symmetry != "general"
    if is_triangle and rows != columns:
        problem = f"a {symmetry} matrix is square, and this is {rows} by {columns}."
        raise bad_line(source.path, line, f"{problem} Correct the header.")
    mirrored = entries if is_sparse and is_triangle else 0
    check_graph_size(source.path, max(rows, columns), entries + mirrored)
    if is_triangle and not is_sparse:
        entries = (entries + (-rows if symmetry == "skew-symmetric" else rows)) // 2
    value_count = _VALUE_COUNTS.get(values, 0)
    banner = f"{kind} {layout} {('pattern', 'real', 'complex')[value_count]} {symmetry}"
    text = f"%%MatrixMarket {banner}\n{' '.join(map(str, sizes))}\n"
    return _Header(
        text, symmetry, (rows, columns), entries, 2 if is_sparse else 0, value_count, line
    )


def _read_sizes(source: Source, start: int, count: int) -> tuple[int, list[int]]:
    block = next((block for block in field_blocks(source, start, " ", count) if len(block)), None)
    if block is None:
        raise OverlaceError(f"{source.path} ends before its line of sizes. Copy it again.")
    line, *fields = (field for field in block.row(0) if field is not None)
    if len(fields) != count or not all(re.fullmatch(r"\+?[0-9]{1,30}", field) for field in fields):
        wanted = "rows, columns and entries" if count == 3 else "rows and columns"
        problem = f"{shown(' '.join(fields))} should be the numbers of {wanted}."
        raise bad_line(source.path, line, problem)
    return line, [int(field) for field in fields]


def _plain_text(source: Source, header: _Header, finite: bool) -> io.BytesIO:
    plain = io.BytesIO()
    plain.write(header.text.encode())
    fields = [_PLAIN_INDEX] * header.index_count + [_PLAIN_VALUE] * header.value_count
    numbers, width, count = Numbers(source.path), len(fields), 0
    for first_line, text in text_blocks(source, header.last_line + 1):
        if pl.Series([text]).str.contains(rf"^(?: *{' +'.join(fields)}\n)*$").item():
            plain.write(text.encode())
            count += text.count("\n")
        else:
            block = fields_of(text, first_line, " ", width)
            indices = [numbers.whole(block, at) for at in range(header.index_count)]
            values = [numbers.real(block, at, finite=finite) for at in range(len(indices), width)]
            numbers.refuse_column(block, width, "is one value more than the banner allows.")
            pl.DataFrame(indices + values).write_csv(plain, separator=" ", include_header=False)
            count += block.height
        if count > header.entries:
            break
    if count != header.entries:
        held = "more" if count > header.entries else f"only {count:,}"
        problem = f"the header's count of entries is {header.entries:,}, and the file has {held}."
        raise bad_line(source.path, header.last_line, f"{problem} Copy it again, or correct that.")
    numbers.check_decimal_mark()
    plain.seek(0)
    return plain


def _refusal(source: Source, header: _Header, error: Exception) -> OverlaceError:
    """All that is left for SciPy to refuse is an index. Find its line in the file itself."""
    numbers = Numbers(source.path)
    for block in field_blocks(source, header.last_line + 1, " ", header.index_count):
        for at, noun in enumerate(("rows", "columns")[: header.index_count]):
            is_outside = ~numbers.whole(block, at).is_between(1, most := header.shape[at])
            numbers.refuse(
                block, at, is_outside, f"is out of range: {noun} run from 1 to {most:,}."
            )
    return OverlaceError(f"{source.path} is not a valid Matrix Market file: {error}")
