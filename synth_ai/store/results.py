"""Reading an arm's results as columns of numbers, once for every figure."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, select

from synth_ai.stats.arrays import Floats, Ints, np
from synth_ai.stats.results import Results, seed_column
from synth_ai.store import tables
from synth_ai.store.figures import pages
from synth_ai.store.lookups import ScoreName, has_error, value_of

_slots = tables.slots.c


@dataclass
class Judged:
    """A judge's or metric's results, and the two scores of each slot that has an official one."""

    results: Results
    official: Floats
    own: Floats


class ArmResults:
    """Every query gives a row for each scored slot, in one order, so that the columns line up.

    NULL is read as NaN, which the store never holds.
    """

    def __init__(self, connection: Connection, run_id: str, arm: str) -> None:
        self._connection = connection
        self._of_arm = (_slots.run_id == run_id, _slots.arm == arm)
        self._seeds, self._official, self._latencies = self._read(
            (_slots.seed, np.int64), (_slots.score, float), (_slots.latency_s, float)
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
        used = _slots.input_tokens + _slots.output_tokens
        # Up to 1.1.0, a timed run's latency included its grading.
        seconds = value_of(ScoreName("e2el_ms", True)) / 1000 if is_timed else _slots.latency_s
        columns = self._read((used, float), (_slots.cost_usd, float), (seconds, float))
        return [self._results(column, seed_column()) for column in columns]

    def of(self, score: ScoreName) -> Results:
        return self.official if score == ScoreName() else self.judged(score).results

    def identities(self) -> tuple[Ints, Ints, Ints]:
        """The position, seed and repeat of each scored slot."""
        positions, repeats = self._read((_slots.position, np.int64), (_slots.repeat, np.int64))
        return positions, self._seeds, repeats

    def values(self, score: ScoreName) -> Floats:
        """One for each scored slot."""
        column: Floats = self._read((value_of(score), float))[0]
        return column

    def judged(self, score: ScoreName) -> Judged:
        own = self.values(score)
        failed = self.official.failed_seeds
        if np.isnan(own).any():
            erring = self._scored(_slots.seed).where(has_error(score))
            failed = np.append(failed, seed_column(self._connection.scalars(erring).all()))
        has_both = ~(np.isnan(own) | np.isnan(self._official))
        return Judged(self._results(own, failed), self._official[has_both], own[has_both])

    def _read(self, *columns: tuple[ColumnElement[Any], type]) -> list[Any]:
        """An array of the given type for each."""
        expressions, types = zip(*columns, strict=True)
        parts = [[np.empty(0, kind)] for kind in types]
        for page in pages(self._connection, self._scored(*expressions)):
            for part, values in zip(parts, zip(*page, strict=True), strict=True):
                part.append(np.array(values, part[0].dtype))
        return list(map(np.concatenate, parts))

    def _scored(self, *columns: ColumnElement[Any]) -> Select[Any]:
        query = select(*columns).select_from(tables.slots).where(*self._of_arm)
        return query.where(_slots.status == "scored").order_by(_slots.seed, _slots.repeat)

    def _results(self, column: Floats, failed_seeds: Ints) -> Results:
        is_known = ~np.isnan(column)
        if is_known.all():
            return Results(self._seeds, column, failed_seeds)
        return Results(self._seeds[is_known], column[is_known], failed_seeds)
