"""Reads the tables of a SQLite trace into frames, leaving the file and its folder untouched."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import polars as pl

from overlace import progress
from overlace.errors import OverlaceError
from overlace.formats.base import Source

MAGIC = b"SQLite format 3\x00"
BATCH_ROWS = 20_000

_LAST_ROWID = 2**63 - 1
_MOST_THREADS = 4
_TYPES = (("INTEGER", pl.Int64()), ("TEXT", pl.String()), ("BLOB", pl.Binary()))


class Database:
    """A trace's tables. One that is missing reads as empty, and a missing column as null."""

    def __init__(self, connection: sqlite3.Connection, uri: str, file_name: str) -> None:
        self._connection, self._uri = connection, uri
        self._task = f"Reading {file_name}"
        listing = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
        self.tables = frozenset(name for (name,) in connection.execute(listing))
        self._rows_expected = 0
        self._rows_read = 0

    def expect(self, tables: Iterable[str]) -> None:
        """Name the large tables that will be read, so that progress can be shown as a fraction."""
        self._rows_expected = sum(self.row_count(table) for table in tables)

    def row_count(self, table: str) -> int:
        if table not in self.tables:
            return 0
        return int(self._connection.execute(f'SELECT count(*) FROM "{table}"').fetchone()[0])

    def read(
        self,
        table: str,
        integers: Mapping[str, str],
        texts: Mapping[str, str] | None = None,
        blobs: Mapping[str, str] | None = None,
    ) -> pl.DataFrame:
        """Read columns, each given as a name in the result and its name in the table."""
        described = self._connection.execute("SELECT name FROM pragma_table_info(?)", (table,))
        present = {name for (name,) in described}
        schema = pl.Schema()
        selected = {}
        for (sql_type, dtype), columns in zip(_TYPES, (integers, texts, blobs), strict=True):
            for name, column in (columns or {}).items():
                schema[name] = dtype
                if column in present:
                    # SQLite lets any cell hold any type, hence the cast.
                    selected[name] = f'CAST("{column}" AS {sql_type})'
        if not selected or not self._connection.execute(f'SELECT 1 FROM "{table}"').fetchone():
            return schema.to_frame()
        present_schema = pl.Schema({name: schema[name] for name in selected})
        batches = [present_schema.to_frame()]
        for batch in self._batches(table, selected, present_schema):
            batches.append(batch)
            self._advance(batch.height)
        return pl.concat(batches, rechunk=True).select(
            pl.col(name) if name in selected else pl.lit(None, dtype).alias(name)
            for name, dtype in schema.items()
        )

    def _batches(
        self, table: str, selected: Mapping[str, str], schema: pl.Schema
    ) -> Iterator[pl.DataFrame]:
        def read_from(rowid: int, until: int | None) -> pl.DataFrame:
            last = _LAST_ROWID if until is None else until - 1
            with closing(_connect(self._uri)) as own:
                rows = f'FROM "{table}" NOT INDEXED WHERE rowid BETWEEN {rowid} AND {last}'
                return _by_column(own, rows, selected, schema)

        if len(firsts := self._first_rowids(table)) > 1:
            with ThreadPoolExecutor(min(pl.thread_pool_size(), _MOST_THREADS)) as pool:
                yield from pool.map(read_from, firsts, [*firsts[1:], None])
            return
        cursor = self._connection.execute(f'SELECT {", ".join(selected.values())} FROM "{table}"')
        while rows := cursor.fetchmany(BATCH_ROWS):
            yield pl.DataFrame(rows, schema=schema, orient="row")

    def _first_rowids(self, table: str) -> list[int]:
        """Where each batch begins. A view has no rowids, and a table may lack them too."""
        query = f'SELECT rowid FROM "{table}" WHERE rowid >= ? ORDER BY rowid LIMIT 1 OFFSET ?'
        firsts = [-_LAST_ROWID - 1]
        with suppress(sqlite3.OperationalError):
            while row := self._connection.execute(query, (firsts[-1], BATCH_ROWS)).fetchone():
                if not isinstance(row[0], int) or row[0] <= firsts[-1]:
                    return []  # A column of that name hides them.
                firsts += row
        return firsts

    def _advance(self, rows: int) -> None:
        self._rows_read += rows
        if self._rows_expected:
            progress.report(self._task, min(self._rows_read / self._rows_expected, 1.0))


def _by_column(
    connection: sqlite3.Connection, rows: str, selected: Mapping[str, str], schema: pl.Schema
) -> pl.DataFrame:
    """Integers come as one text a column. That is quicker than objects, and leaves the GIL free."""
    integers = [name for name, dtype in schema.items() if dtype == pl.Int64]
    columns = {}
    if integers:
        lists = (f"group_concat(ifnull({selected[name]}, '-'))" for name in integers)
        text = ",".join(connection.execute(f"SELECT {', '.join(lists)} {rows}").fetchone())
        values = pl.read_csv(
            text.encode(),
            has_header=False,
            separator=" ",
            eol_char=",",
            null_values="-",
            schema={"value": pl.Int64},
        ).to_series()
        count = len(values) // len(integers)
        columns = {name: values.slice(k * count, count) for k, name in enumerate(integers)}
    for name in schema.keys() - integers:
        cells = [cell for (cell,) in connection.execute(f"SELECT {selected[name]} {rows}")]
        columns[name] = pl.Series(cells, dtype=schema[name])
    return pl.DataFrame({name: columns[name] for name in schema})


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True)
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    return connection


@contextmanager
def open_database(source: Source, shown_name: str | None = None) -> Iterator[Database]:
    # With mode=ro alone, SQLite still creates -wal and -shm files beside a database in WAL mode.
    uri = f"{source.plain_path.resolve().as_uri()}?mode=ro&immutable=1"
    try:
        with closing(_connect(uri)) as connection:
            _require_every_page(connection, source)
            yield Database(connection, uri, shown_name or source.path.name)
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        raise OverlaceError(
            f"{source.path} is a damaged or incomplete SQLite file ({error}). "
            "Copy or export it again."
        ) from error


def _require_every_page(connection: sqlite3.Connection, source: Source) -> None:
    """SQLite itself fills a cut last page with zeros, and reads them as rows."""
    (pages,) = connection.execute("PRAGMA page_count").fetchone()
    (page_bytes,) = connection.execute("PRAGMA page_size").fetchone()
    if source.plain_path.stat().st_size < pages * page_bytes:
        raise sqlite3.DatabaseError("its end is missing")


def has_table(source: Source, table: str) -> bool:
    """Say whether the file is a SQLite database with this table."""
    if not source.head.startswith(MAGIC):
        return False
    with open_database(source) as database:
        return table in database.tables


def looked_up(key: str, strings: pl.DataFrame, value: str = "value") -> pl.Expr:
    """Turn a column of keys into the texts that a table of `id` and `value` has for them."""
    known = strings.drop_nulls("id").unique("id")
    return pl.col(key).replace_strict(
        known["id"], known[value], default=None, return_dtype=known.schema[value]
    )
