"""What the commands share to read the store, print a result and exit with its code."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TextIO, TypeVar

import click

from synth_ai import jsontext
from synth_ai.engine.matchups import find_sides
from synth_ai.report.text.screen import Window
from synth_ai.store.database import Database, open_database
from synth_ai.store.record import Run
from synth_ai.store.runs import find_run
from synth_ai.tomlfiles import trace_db_location

T = TypeVar("T")


def with_store(trace_db: str | None, action: Callable[[Database], Awaitable[T]]) -> T:
    async def main() -> T:
        async with open_database(trace_db_location(trace_db), create=False) as database:
            return await action(database)

    return asyncio.run(main())


def window_of(stream: TextIO, *, scrolls: bool) -> Window | None:
    """None unless the stream is a terminal."""
    if not stream.isatty():
        return None
    columns, lines = os.get_terminal_size(stream.fileno())
    return Window(columns or 80, None if scrolls else lines or 24)


def print_result(as_json: bool, document: Any, lines: Iterable[str]) -> None:
    click.echo(jsontext.dumps(document, indent=2) if as_json else "\n".join(lines))


async def run_and_arm(database: Database, reference: str) -> tuple[Run, str | None]:
    """The arm is None unless `RUN:ARM` picks one of several."""
    sides = await find_sides(database, reference)
    run = sides[0].run
    return run, sides[0].arm if len(sides) < len(run.arms) else None


def stored_run(trace_db: str | None, reference: str) -> tuple[Run, str]:
    """The run, and the database's location in a form that holds from any folder."""

    async def find(database: Database) -> tuple[Run, str]:
        return await find_run(database, reference), str(
            database.path or trace_db_location(trace_db)
        )

    return with_store(trace_db, find)
