"""Writing many rows in few statements."""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

from sqlalchemy import Connection, Dialect, Table, bindparam, func, insert, select, update

T = TypeVar("T")

# Below SQLite's and asyncpg's limits on the parameters of one statement.
MAX_PARAMETERS = 30_000
_MAX_ROWS = 1024
_LIGHT_CHARACTERS = 200_000


def insert_rows(
    connection: Connection, table: Table, columns: Sequence[str], rows: Sequence[tuple[Any, ...]]
) -> None:
    """Insert the rows in order. A column that is left out gets only its server-side default."""
    if not rows:
        return
    if connection.dialect.name != "sqlite":
        connection.execute(insert(table), [dict(zip(columns, row, strict=True)) for row in rows])
        return
    names = '","'.join(columns)
    for source, values in _selected(connection, table, columns, rows):
        connection.exec_driver_sql(f'INSERT INTO {table.name} ("{names}") {source}', values)


def update_rows(
    connection: Connection, table: Table, columns: Sequence[str], rows: Sequence[tuple[Any, ...]]
) -> None:
    """Each row holds a primary key, then values for `columns`. The last row of a key counts."""
    if not rows:
        return
    keys = table.primary_key.columns.keys()
    rows = list({row[: len(keys)]: row for row in rows}.values())
    if connection.dialect.name != "sqlite":
        found = update(table).where(*(table.c[key] == bindparam(f"_{key}") for key in keys))
        names = [*(f"_{key}" for key in keys), *columns]
        connection.execute(found, [dict(zip(names, row, strict=True)) for row in rows])
        return
    names = [*keys, *columns]
    pairs = [f'"{name}" = given.column{number}' for number, name in enumerate(names, 1)]
    changes, match = ",".join(pairs[len(keys) :]), " AND ".join(pairs[: len(keys)])
    for source, values in _selected(connection, table, names, rows):
        connection.exec_driver_sql(
            f"UPDATE {table.name} SET {changes} FROM ({source}) AS given WHERE {match}",
            values,
        )


def _selected(
    connection: Connection, table: Table, columns: Sequence[str], rows: Sequence[tuple[Any, ...]]
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Queries for SQLite that give the rows between them, each with its parameters."""
    dialect, width = connection.dialect, len(columns)
    if set(map(len, rows)) != {width}:
        raise ValueError(f"every row for {table.name} must have {width} values")
    processors = _processors(dialect, table, tuple(columns))
    bound: list[Sequence[Any]] = []
    cells = []
    # Each pattern of NULLs makes a statement of its own, which is kept with its values.
    is_light = len(rows) * sum(len(v) for v in rows[0] if type(v) is str) <= _LIGHT_CHARACTERS
    for place, column in enumerate(zip(*rows, strict=True)):
        # sqlite3 is slow to bind None, for which it first looks for an adapter.
        is_empty = is_light and place > 0 and column.count(None) == len(rows)
        cells.append("NULL" if is_empty else "?")
        if not is_empty:
            process = processors[place]
            bound.append([v if v is None else process(v) for v in column] if process else column)
    values, width = list(chain.from_iterable(zip(*bound, strict=True))), len(bound)
    marks = f"({','.join(cells)})"
    # `executemany` gives up the GIL for every row, so one statement takes them all. Its size is
    # padded to a power of two, because sqlite3 keeps each distinct statement with its last values:
    # 200 inserts of up to 128 rows of 10 kB peaked at 80 MB unpadded, and 12 MB padded.
    most = min(_MAX_ROWS, 1 << (MAX_PARAMETERS // width).bit_length() - 1)
    for chunk in chunks(values, most * width):
        count = len(chunk) // width
        size = 1 << (count - 1).bit_length()
        yield (
            f"SELECT * FROM (VALUES {','.join([marks] * size)}) LIMIT ?",
            (*chunk, *[0] * ((size - count) * width), count),
        )


@functools.lru_cache(maxsize=64)
def _processors(
    dialect: Dialect, table: Table, columns: tuple[str, ...]
) -> list[Callable[[Any], Any] | None]:
    return [table.c[name].type.dialect_impl(dialect).bind_processor(dialect) for name in columns]


def insert_numbered(
    connection: Connection, table: Table, columns: Sequence[str], rows: Sequence[tuple[Any, ...]]
) -> Sequence[int]:
    """Insert the rows into a table with an AUTOINCREMENT `id`, and give the id of each."""
    if not rows:
        return ()
    ids = _unused_ids(connection, table, len(rows))
    numbered = [(number, *row) for number, row in zip(ids, rows, strict=True)]
    insert_rows(connection, table, ("id", *columns), numbered)
    return ids


def _unused_ids(connection: Connection, table: Table, count: int) -> Sequence[int]:
    if connection.dialect.name == "sqlite":
        last = connection.exec_driver_sql(
            "SELECT seq FROM sqlite_sequence WHERE name = ?", (table.name,)
        ).scalar()
        first = (last or 0) + 1
        return range(first, first + count)
    next_id = func.nextval(func.pg_get_serial_sequence(table.name, "id"))
    return connection.scalars(select(next_id).select_from(func.generate_series(1, count))).all()


def chunks(items: Sequence[T], size: int = 1000) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), size):
        yield items[start : start + size]
