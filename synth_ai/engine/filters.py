"""Narrowing tasks by their metadata: `--metadata` and `--metadata-sql`."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any

from synth_ai import jsontext
from synth_ai.errors import ConfigError
from synth_ai.store.runs import Task
from synth_ai.targets.target import FIXED_COLUMNS
from synth_ai.textfiles import MIB
from synth_ai.tomlfiles import nearest

SQL_SECONDS = 10
MAX_COLUMNS = 1000
_MAX_VALUE_BYTES = 16 * MIB
_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}


def column_names(tasks: Iterable[Task]) -> list[str]:
    """The fixed columns, then every metadata key. SQL tells no two apart by case alone."""
    names = {name: name for name in FIXED_COLUMNS}
    for task in tasks:
        for name in task.metadata or ():
            names.setdefault(name.lower(), name)
    return list(names.values())


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.dumps(value)


def matches(task: Task, wanted: Mapping[str, str]) -> bool:
    columns = task.columns
    return all(
        columns.get(key) is not None and as_text(columns[key]).casefold() == value.casefold()
        for key, value in wanted.items()
    )


def require_column(setting: str, key: str, columns: list[str], problem: str | None) -> None:
    if key not in columns:
        cause = f" ({problem})" if problem else ""
        raise ConfigError(
            f"`{setting}`: no task has the key `{key}`{cause}.{nearest(key, columns)} "
            f"The keys are: {', '.join(columns[:40])}."
        )


def select_seeds(query: str, tasks: Iterable[Task], columns: list[str]) -> set[int]:
    """The seeds that a query on the table `tasks` gives. It can only read, and is timed."""
    if len(columns) > MAX_COLUMNS:
        raise ConfigError(f"`metadata_sql`: the tasks have over {MAX_COLUMNS:,} metadata keys.")
    with closing(sqlite3.connect(":memory:")) as database:
        known = _fill(database, tasks, columns)
        database.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
        )
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
        database.set_progress_handler(_after(SQL_SECONDS), 1000)
        try:
            cursor = database.execute(query)
            names = [column[0].lower() for column in cursor.description or ()]
            place = names.index("seed") if "seed" in names else 0
            return {seed for row in cursor if (seed := _seed(row[place])) in known}
        except (sqlite3.Error, ValueError) as error:
            raise ConfigError(f"`metadata_sql`: {_explain(error, columns)}") from None


def _fill(database: sqlite3.Connection, tasks: Iterable[Task], columns: list[str]) -> set[int]:
    # The fixed columns compare as text, as they always did. The others keep their own types.
    types = {**dict.fromkeys(FIXED_COLUMNS, "TEXT"), "seed": "INTEGER"}
    declared = (
        f'"{_storable(name).replace(chr(34), chr(34) * 2)}" {types.get(name, "")}'
        for name in columns
    )
    database.execute(f"CREATE TABLE tasks ({', '.join(declared)})")
    lowered = [name.lower() for name in columns]
    rows = ({key.lower(): value for key, value in task.columns.items()} for task in tasks)
    database.executemany(
        f"INSERT INTO tasks VALUES ({', '.join('?' * len(columns))})",
        ([_sql_value(row.get(name)) for name in lowered] for row in rows),
    )
    return {seed for (seed,) in database.execute("SELECT seed FROM tasks")}


def _sql_value(value: Any) -> Any:
    if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return _storable(as_text(value))


def _storable(text: str) -> str:
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


def _seed(value: Any) -> int:
    if type(value) is not int:
        raise ConfigError(
            f"`metadata_sql` gave {str(value)[:40]!r} where a seed belongs. "
            "Select the column `seed`, as in SELECT seed FROM tasks WHERE ..."
        )
    return value


def _after(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() > deadline


def _explain(error: Exception, columns: list[str]) -> str:
    code = getattr(error, "sqlite_errorcode", None)
    if code == sqlite3.SQLITE_INTERRUPT:
        return f"the query was stopped after {SQL_SECONDS} s."
    if code == sqlite3.SQLITE_AUTH or "not authorized" in str(error):
        return "the query may only read, as in SELECT seed FROM tasks WHERE ..."
    return (
        f"{str(error).rstrip('.')}. Write SELECT seed FROM tasks WHERE ..., "
        f"with the columns {', '.join(columns[:40])}."
    )
