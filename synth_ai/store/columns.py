"""Reading whole columns of numbers into NumPy, in the same pass as their totals."""

import math
from collections.abc import Sequence
from functools import partial
from struct import Struct
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Double, Select, func

from synth_ai.stats.arrays import np
from synth_ai.store.figures import plain_rows

ABSENT = -1
_ROWS_AT_ONCE = 2**14
_NULL = -math.inf  # A struct takes no None, and SQLite no NaN. The store holds neither number.

Columns = Sequence[ColumnElement[Any]]


def read_columns(
    connection: Connection,
    totals: Select[*tuple[Any, ...]],
    place: ColumnElement[int],
    size: int,
    floats: Columns,
    integers: Columns = (),
) -> tuple[Sequence[Any], list[Any]]:
    """The one row of `totals`, and each column as `size` numbers, with every row at its `place`.

    Where there is no row, a float is NaN and an integer ABSENT. Only floats may be NULL: NaN too.
    """
    widths = "".join("q" if isinstance(each.type, BigInteger) else "i" for each in integers)
    form = Struct("=" + "d" * len(floats) + widths)
    layout = np.dtype([("", kind) for kind in form.format[1:]])
    blank = form.pack(*[_NULL] * len(floats), *[ABSENT] * len(integers))
    values = [*(func.coalesce(each, _NULL, type_=Double) for each in floats), *integers]
    if connection.dialect.name == "sqlite":
        pack, packed = _packer(connection, form)
        packed += blank
        packed *= size
        try:
            query = totals.add_columns(func.count(pack(place * form.size, *values)))
            found, columns = connection.execute(query).one()[:-1], _unpacked(packed, layout)
        finally:
            packed.clear()
    else:
        found, packed = connection.execute(totals).one(), bytearray(blank) * size
        for at, *row in plain_rows(connection, totals.with_only_columns(place, *values)):
            form.pack_into(packed, at * form.size, *row)
        columns = _unpacked(packed, layout)
    for column in columns[: len(floats)]:
        column[column == _NULL] = np.nan
    return found, columns


def _unpacked(packed: bytearray, layout: Any) -> list[Any]:
    """The rows are taken off its end, so that not all are held twice."""
    columns = [np.empty(len(packed) // layout.itemsize, layout[name]) for name in layout.names]
    for start in reversed(range(0, len(columns[0]), _ROWS_AT_ONCE)):
        rows = np.frombuffer(packed[start * layout.itemsize :], layout)
        del packed[start * layout.itemsize :]
        for column, name in zip(columns, layout.names, strict=True):
            column[start : start + len(rows)] = rows[name]
    return columns


def _packer(connection: Connection, form: Struct) -> tuple[Any, bytearray]:
    """A SQL function that writes its arguments into a buffer, a third quicker than fetching them.

    A connection keeps both, since SQLite cannot replace a function while any cursor is open.
    """
    name = f"pack_{form.format[1:]}"
    if name not in connection.info:
        connection.info[name] = packed = bytearray()
        driver: Any = connection.connection.driver_connection
        driver.create_function(name, -1, partial(form.pack_into, packed))
    return getattr(func, name), connection.info[name]
