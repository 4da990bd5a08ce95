"""Reading an arm's results as columns of numbers, once for every figure."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import Connection, Select, select

from synth_ai.stats.arrays import Floats, Ints, np
from synth_ai.stats.results import Results, seed_column
from synth_ai.store import tables
from synth_ai.store.figures import plain_rows
from synth_ai.store.kept import slot_count
from synth_ai.store.lookups import ScoreName

_slots, _scores = tables.slots.c, tables.scores.c


@dataclass
class Judged:
    """A judge's or metric's results, and the two scores of each slot that has an official one."""

    results: Results
    official: Floats
    own: Floats


class ArmResults:
    """Columns with a row for each scored slot. NULL is read as NaN, which the store never holds.

    `values_of` stands in for `score_values`, so that a run's arms can share what it reads.
    """

    def __init__(
        self,
        connection: Connection,
        run_id: str,
        arm: str,
        values_of: Callable[[ScoreName], Floats] | None = None,
    ) -> None:
        self._connection, self._run_id = connection, run_id
        self._values_of = values_of or partial(score_values, connection, run_id)
        self._of_arm = (_slots.run_id == run_id, _slots.arm == arm)
        used = _slots.input_tokens + _slots.output_tokens
        query = self._scored(
            *_slots["position", "seed", "score", "latency_s"], used, _slots.cost_usd
        )
        self._positions, self._seeds, self._official, self._latencies, *self._spent = _columns(
            connection, query, "i4,i8,f8,f8,f8,f8"
        )
        self.official = self._results(self._official, self.seeds_with("failed"))

    def seeds_with(self, status: str) -> Ints:
        """One for each slot."""
        query = select(_slots.seed).where(*self._of_arm, _slots.status == status)
        return seed_column(self._connection.scalars(query).all())

    @property
    def latencies(self) -> Floats:
        """Of the scored slots."""
        return np.compress(~np.isnan(self._latencies), self._latencies)

    @property
    def scored(self) -> Results:
        """A 0 for each scored slot, whether or not it has an official score."""
        return Results(self._seeds, np.zeros(len(self._seeds)), self.official.failed_seeds)

    def costs(self, is_timed: bool) -> list[Results]:
        """Tokens, dollars and seconds."""
        seconds = self._latencies
        if is_timed:  # Up to 1.1.0, a timed run's latency included its grading.
            seconds = self.values(ScoreName("e2el_ms", True)) / 1000
        return [self._results(column, seed_column()) for column in (*self._spent, seconds)]

    def of(self, score: ScoreName) -> Results:
        return self.official if score == ScoreName() else self.judged(score).results

    def identities(self) -> tuple[Ints, Ints, Ints]:
        """The position, seed and repeat of each scored slot."""
        query = self._scored(_slots.position, _slots.repeat)
        positions, repeats = _columns(self._connection, query, "i8,i8")
        return positions, self._seeds, repeats

    def values(self, score: ScoreName) -> Floats:
        """One for each scored slot."""
        column: Floats = (
            self._official if score == ScoreName() else self._values_of(score)[self._positions]
        )
        return column

    def judged(self, score: ScoreName) -> Judged:
        own = self.values(score)
        failed = self.official.failed_seeds
        if np.isnan(own).any():
            query = select(_scores.position).filter_by(run_id=self._run_id, **score._asdict())
            erring = self._connection.scalars(query.where(_scores.error.is_not(None))).all()
            failed = np.append(failed, self._seeds[np.isin(self._positions, erring)])
        has_both = ~(np.isnan(own) | np.isnan(self._official))
        return Judged(self._results(own, failed), self._official[has_both], own[has_both])

    def _scored(self, *columns: Any) -> Select[Any]:
        query = select(*columns).select_from(tables.slots).where(*self._of_arm)
        return query.where(_slots.status == "scored").order_by(_slots.seed, _slots.repeat)

    def _results(self, column: Floats, failed_seeds: Ints) -> Results:
        is_known = ~np.isnan(column)
        if is_known.all():
            return Results(self._seeds, column, failed_seeds)
        return Results(self._seeds[is_known], column[is_known], failed_seeds)


def score_values(connection: Connection, run_id: str, score: ScoreName) -> Floats:
    """A judge's or metric's value at each position of the run."""
    query = select(_scores.position, _scores.value).filter_by(run_id=run_id, **score._asdict())
    positions, known = _columns(connection, query, "i4,f8")
    values = np.full(slot_count(connection, run_id), np.nan)
    values[positions] = known
    return values


def _columns(connection: Connection, query: Select[Any], types: str) -> list[Any]:
    """An array for each of the query's columns, of these NumPy types."""
    rows = np.fromiter(plain_rows(connection, query), np.dtype(types))
    return [rows[name].copy() for name in rows.dtype.names or ()]
