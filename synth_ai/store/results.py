"""An arm's results as columns of numbers: read once, at eight bytes a value, for every figure."""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, groupby, islice
from operator import eq, itemgetter
from typing import Any

from sqlalchemy import Connection, Select, select

from synth_ai.store import run_tables as tables
from synth_ai.store.figures import ScoreName, SeedResult, pages

_slots, _scores = tables.slots.c, tables.scores.c


@dataclass
class Results:
    """One score of one arm. `seeds` and `values` go together, in the order of the seeds."""

    seeds: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    failed_seeds: list[int] = field(default_factory=list)  # Failed slots, and errors of the judge.

    @cached_property
    def has_repeats(self) -> bool:
        failed = set(self.failed_seeds)
        return (
            len(failed) < len(self.failed_seeds)
            or any(map(eq, self.seeds, islice(self.seeds, 1, None)))
            or (bool(failed) and not failed.isdisjoint(self.seeds))
        )

    def by_seed(self) -> Iterator[SeedResult]:
        failed = Counter(self.failed_seeds)
        for seed, repeats in groupby(zip(self.seeds, self.values, strict=True), itemgetter(0)):
            values = [value for _, value in repeats]
            count = len(values)
            fractional = count - values.count(0) - values.count(1)
            yield SeedResult(
                seed, count, sum(values), min(values), max(values), fractional, failed.pop(seed, 0)
            )
        for seed, count in failed.items():
            yield SeedResult(seed, 0, None, None, None, 0, count)


@dataclass
class Judged:
    """A judge's or metric's results, and the two scores of each slot that has an official one."""

    results: Results
    official: Sequence[float]
    own: Sequence[float]


class ArmResults:
    def __init__(self, connection: Connection, run_id: str, arm: str) -> None:
        self._connection, self._run_id = connection, run_id
        self._positions, self._seeds = array("q"), array("q")
        self._has_official = bytearray()
        mine = (_slots.run_id == run_id, _slots.arm == arm)
        values, latencies = array("d"), array("d")
        scored = select(_slots.position, _slots.seed, _slots.score, _slots.latency_s)
        scored = scored.where(*mine, _slots.status == "scored").order_by(_slots.seed)
        for positions, seeds, scores, times in _columns(connection, scored):
            self._positions.extend(positions)
            self._seeds.extend(seeds)
            self._has_official.extend([score is not None for score in scores])
            values.fromlist([score for score in scores if score is not None])
            latencies.fromlist([time for time in times if time is not None])
        failed = connection.scalars(select(_slots.seed).where(*mine, _slots.status == "failed"))
        self.official = Results(_where(self._seeds, self._has_official), values, list(failed))
        self._latencies = latencies

    @cached_property
    def latencies(self) -> Sequence[float]:
        """Of the scored slots, in rising order."""
        return array("d", sorted(self._latencies))

    def of(self, score: ScoreName) -> Results:
        return self.official if score == ScoreName() else self.judged(score).results

    def judged(self, score: ScoreName) -> Judged:
        size = max(self._positions, default=-1) + 1
        value_at, has_value = array("d", bytes(8 * size)), bytearray(size)
        named = select(_scores.position).where(
            _scores.run_id == self._run_id,
            _scores.name == score.name,
            _scores.is_metric == score.is_metric,
            _scores.position < size,
        )
        without_value = 0
        for page in pages(self._connection, named.add_columns(_scores.value)):
            for position, value in page:
                if value is None:
                    without_value += 1
                else:
                    value_at[position], has_value[position] = value, 1
        erring = named.where(_scores.error.is_not(None))
        erred = set(self._connection.scalars(erring)) if without_value else set()
        values = array("d", [value_at[position] for position in self._positions])
        is_judged = bytes([has_value[position] for position in self._positions])
        errors = compress(self._seeds, map(erred.__contains__, self._positions)) if erred else ()
        failed = [*self.official.failed_seeds, *errors]
        results = Results(_where(self._seeds, is_judged), _where(values, is_judged), failed)
        has_both = bytes(compress(is_judged, self._has_official))
        own = _where(_where(values, self._has_official), has_both)
        return Judged(results, _where(self.official.values, has_both), own)


def _columns(connection: Connection, query: Select[Any]) -> Iterator[Iterator[tuple[Any, ...]]]:
    return (zip(*page, strict=True) for page in pages(connection, query))


def _where(column: "array[Any]", mask: bytes | bytearray) -> "array[Any]":
    return array(column.typecode, compress(column, mask)) if 0 in mask else column
