"""A stored run as Python sees it: its summary, and its rows."""

import asyncio
import contextlib
import html
import os
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from sqlalchemy import Connection

from synth_ai.engine.matchups import find_sides
from synth_ai.errors import StoreError, SynthError
from synth_ai.report.codes import exit_code
from synth_ai.report.model import Summary
from synth_ai.report.plain import printable
from synth_ai.report.rollouts import reply_of, rollout_record
from synth_ai.report.summary import summarise
from synth_ai.report.text.ranking import arms_table
from synth_ai.report.text.terminal import summary_lines
from synth_ai.report.transcript import NumberedCall
from synth_ai.runtime.host import run_hosted
from synth_ai.store.calls import logs_at
from synth_ai.store.database import Database, open_database
from synth_ai.store.record import Run
from synth_ai.store.runs import LATEST, find_run
from synth_ai.store.slots import REPLY_PAGE, StoredSlot, slots_at
from synth_ai.tomlfiles import trace_db_location

Row = dict[str, Any]
RowsOf = Callable[[Connection, Run, list[StoredSlot]], list[Row]]


class EvalFailed(SynthError, AssertionError):
    """A run is incomplete, or has not passed a gate."""


class Evaluation(Summary):
    """A run's summary, which prints as `synth-ai eval` does."""

    _location: str | None = None

    @classmethod
    def of(cls, summary: Summary, database: Database, location: str) -> Self:
        evaluation = cls(**vars(summary))
        if not database.is_throwaway:
            evaluation._location = str(database.path.absolute() if database.path else location)
        return evaluation

    @property
    def summary(self) -> Self:
        return self

    def rollouts(self) -> Iterator[Row]:
        """A dict for each planned rollout, as in the JSONL export. They are read as needed."""
        return self._rows(_rollouts)

    def calls(self) -> Iterator[Row]:
        """A dict for each stored model call, those of failed attempts and of judges included."""
        return self._rows(_calls)

    def raise_for_status(self) -> Self:
        """Raises an AssertionError, with the summary, unless `synth-ai eval` would exit with 0."""
        __tracebackhide__ = True  # For pytest.
        if not exit_code(self):
            return self
        reasons = [gate.message for gate in self.gates if not gate.passed]
        if not self.is_finished:
            reasons = [f"The run is {self.status}. {self.stop_reason or ''}".strip()]
        reason = " ".join(reasons) or f"Too many replies lack the score `{self.score}`."
        raise EvalFailed(f"{printable(reason)}\n\n{self}")

    def __str__(self) -> str:
        return "\n".join(summary_lines(self))

    def _repr_html_(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(printable(cell))}</{tag}>" for cell in cells)

        header, rows = arms_table(self)
        body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
        said = [
            *(result.sentence for result in self.comparisons if not self.ranking),
            *(f"Gate {gate.outcome}: {gate.message}" for gate in self.gates),
            *self.notes,
            f"Run {self.run_id}: {self.status}. {self.stop_reason or ''}",
        ]
        return f"<table><tr>{line('th', header)}</tr>{body}</table>{line('p', said)}"

    def _rows(self, rows_of: RowsOf) -> Iterator[Row]:
        if self._location is None:
            raise StoreError('This run was not stored, since it had trace_db="none".')
        return _on_a_thread(self._pages(self._location, rows_of))

    async def _pages(self, location: str, rows_of: RowsOf) -> AsyncGenerator[list[Row], None]:
        arms, start = {arm.name for arm in self.arms}, 0

        def read(connection: Connection) -> list[Row] | None:
            if not (slots := slots_at(connection, run.id, range(start, start + REPLY_PAGE))):
                return None
            return rows_of(connection, run, [slot for slot in slots if slot.arm in arms])

        async with open_database(location, create=False) as database:
            run = await find_run(database, self.run_id)
            while (page := await database.read(read)) is not None:
                yield page
                start += REPLY_PAGE


def load(run: str = LATEST, *, trace_db: str | os.PathLike[str] | None = None) -> Evaluation:
    """A stored run, by its id, the start of one, its name, or `latest`. `RUN:ARM` keeps one arm."""
    location = trace_db_location(None if trace_db is None else os.fspath(trace_db))

    async def read(_: object) -> Evaluation:
        async with open_database(location, create=False) as database:
            side, *others = await find_sides(database, run)
            summary = await summarise(database, side.run)
            if len(side.run.arms) > 1 and not others:
                summary = summary.of_arm(side.arm)
            return Evaluation.of(summary, database, location)

    return run_hosted(read)


def _rollouts(_: object, run: Run, slots: list[StoredSlot]) -> list[Row]:
    return [rollout_record(run, slot, reply_of(slot)) for slot in slots]


def _calls(connection: Connection, run: Run, slots: list[StoredSlot]) -> list[Row]:
    logs, rows = logs_at(connection, run.id, [slot.position for slot in slots]), []
    for slot in slots:
        of_slot = {"run_id": run.id, "arm": slot.arm, "seed": slot.seed, "repeat": slot.repeat}
        for log in logs[slot.position]:
            for number, call in enumerate(log.calls, 1):
                each = NumberedCall(number, log.judge, call)
                said = {"request": call.request, "answer": each.answer}
                rows.append({**of_slot, "attempt": log.attempt, **each.record(), **said})
    return rows


def _on_a_thread(pages: AsyncGenerator[list[Row], None]) -> Iterator[Row]:
    """The caller's thread may be running a loop of its own, as a notebook's is."""

    async def next_page() -> list[Row] | None:
        return await anext(pages, None)

    async def close() -> None:
        await pages.aclose()

    runner = asyncio.Runner()
    with ThreadPoolExecutor(1) as thread:
        try:
            while (page := thread.submit(runner.run, next_page()).result()) is not None:
                yield from page
        finally:
            with contextlib.suppress(RuntimeError):  # The interpreter is ending.
                thread.submit(lambda: runner.run(close())).result()
                thread.submit(runner.close).result()
