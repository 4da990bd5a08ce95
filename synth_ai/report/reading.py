"""What the parts of one summary share, so that the store is asked for it once."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from sqlalchemy import Connection

from synth_ai.engine.pairing import Side, score_named
from synth_ai.report.criteria import Criteria
from synth_ai.report.estimates import Labels, read_labels
from synth_ai.store import figures
from synth_ai.store.database import Database, wait_for
from synth_ai.store.results import ArmResults, Results
from synth_ai.store.runs import Run

T = TypeVar("T")
# By a query and its arguments after the connection.
Asked = dict[tuple[Any, ...], asyncio.Future[Any]]


class Reading:
    def __init__(
        self, connection: Connection, criteria: Criteria, ahead: Asked | None = None
    ) -> None:
        self.connection, self.criteria = connection, criteria
        self._ahead = ahead or {}
        self._answers: dict[tuple[Any, ...], Any] = {}
        self._results: dict[str, Results] = {}

    def ask(self, query: Callable[..., T], *arguments: Any) -> T:
        if (key := (query, *arguments)) in self._ahead:
            self._answers[key] = wait_for(self.connection, self._ahead[key])
        elif key not in self._answers:
            self._answers[key] = query(self.connection, *arguments)
        answer: T = self._answers[key]
        return answer

    def clusters(self, run: Run) -> Labels | None:
        return self.ask(read_labels, run.id, "cluster_by", self.criteria.cluster_by)

    def groups(self, run: Run) -> Labels | None:
        return self.ask(read_labels, run.id, "group_by", self.criteria.group_by)

    def results(self, side: Side) -> Results:
        """Of the score that the criteria name."""
        if side.reference not in self._results:
            results = ArmResults(self.connection, side.run.id, side.arm)
            self.keep(side, results.of(score_named(side.run, self.criteria.score)))
        return self._results[side.reference]

    def keep(self, side: Side, results: Results) -> None:
        self._results[side.reference] = results


@contextlib.asynccontextmanager
async def read_ahead(database: Database, run: Run, criteria: Criteria) -> AsyncIterator[Asked]:
    """Has the database add up what it can on other connections, while Python does the rest.

    Each connection has its own view, so this is only for a run that is not changing.
    """
    keys: list[tuple[Any, ...]] = [
        *[(figures.score_counts, run.id, None)] * (len(run.arms) == 1),
        (read_labels, run.id, "group_by", criteria.group_by),
        (figures.arm_counts, run.id),
        (figures.spent_by_arm, run.id),
    ]
    asked: Asked = {key: asyncio.ensure_future(database.read(*key)) for key in keys}
    try:
        yield asked
    finally:
        await asyncio.gather(*asked.values(), return_exceptions=True)
