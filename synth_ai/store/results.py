"""Reading an arm's results as columns of numbers, once for every figure."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from operator import is_not
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, select

from synth_ai.stats.results import Results, masked
from synth_ai.store import tables
from synth_ai.store.figures import pages
from synth_ai.store.lookups import ScoreName, has_error, value_of

_slots = tables.slots.c


@dataclass
class Judged:
    """A judge's or metric's results, and the two scores of each slot that has an official one."""

    results: Results
    official: Sequence[float]
    own: Sequence[float]


class _Column:
    """Numbers that may be NULL: those that are not, and a byte for each row to say which."""

    def __init__(self) -> None:
        self.values, self.is_known = array("d"), bytearray()

    def extend(self, page: Sequence[Any]) -> None:
        try:
            self.values.fromlist(list(page))
            self.is_known += b"\1" * len(page)
        except TypeError:
            known = bytes(map(is_not, page, repeat(None)))
            self.values.extend(compress(page, known))
            self.is_known += known


class ArmResults:
    """Every query gives a row for each scored slot, in one order, so that the columns line up."""

    def __init__(self, connection: Connection, run_id: str, arm: str) -> None:
        self._connection = connection
        self._of_arm = (_slots.run_id == run_id, _slots.arm == arm)
        self._seeds, self._official, self._latencies = array("q"), _Column(), _Column()
        for page in pages(connection, self._scored(_slots.seed, _slots.score, _slots.latency_s)):
            seeds, scores, latencies = zip(*page, strict=True)
            self._seeds.fromlist(list(seeds))
            self._official.extend(scores)
            self._latencies.extend(latencies)
        failed = select(_slots.seed).where(*self._of_arm, _slots.status == "failed")
        self.official = self._results(self._official, list(connection.scalars(failed)))

    @property
    def latencies(self) -> Sequence[float]:
        """Of the scored slots."""
        return self._latencies.values

    @property
    def scored(self) -> Results:
        """A 0 for each scored slot, whether or not it has an official score."""
        return Results(self._seeds, array("d", bytes(8 * len(self._seeds))))

    def costs(self, is_timed: bool) -> list[Results]:
        """Tokens, dollars and seconds."""
        columns = _Column(), _Column(), _Column()
        used = _slots.input_tokens + _slots.output_tokens
        # Up to 1.1.0, a timed run's latency included its grading.
        seconds = value_of(ScoreName("e2el_ms", True)) / 1000 if is_timed else _slots.latency_s
        for page in pages(self._connection, self._scored(used, _slots.cost_usd, seconds)):
            for column, values in zip(columns, zip(*page, strict=True), strict=True):
                column.extend(values)
        return [self._results(column, []) for column in columns]

    def of(self, score: ScoreName) -> Results:
        return self.official if score == ScoreName() else self.judged(score).results

    def judged(self, score: ScoreName) -> Judged:
        own = _Column()
        for page in pages(self._connection, self._scored(value_of(score))):
            own.extend([row[0] for row in page])
        failed = self.official.failed_seeds
        if 0 in own.is_known:
            erring = self._scored(_slots.seed).where(has_error(score))
            failed = [*failed, *self._connection.scalars(erring)]
        return Judged(
            self._results(own, failed), _beside(self._official, own), _beside(own, self._official)
        )

    def _scored(self, *columns: ColumnElement[Any]) -> Select[Any]:
        query = select(*columns).select_from(tables.slots).where(*self._of_arm)
        return query.where(_slots.status == "scored").order_by(_slots.seed, _slots.repeat)

    def _results(self, column: _Column, failed_seeds: list[int]) -> Results:
        return Results(masked(self._seeds, column.is_known), column.values, failed_seeds)


def _beside(column: _Column, other: _Column) -> Sequence[float]:
    """Its values in the rows where the other has one too."""
    return masked(column.values, bytes(compress(other.is_known, column.is_known)))
