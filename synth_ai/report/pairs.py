"""The per-seed results of two arms, side by side."""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import sub
from typing import Any, TypeVar

from synth_ai.engine.pairing import Side, match_seeds, score_named
from synth_ai.errors import DataError
from synth_ai.report.estimates import NO_LABEL, Labels
from synth_ai.report.reading import Reading
from synth_ai.store import figures
from synth_ai.store.figures import SeedResult
from synth_ai.store.results import Results

Row = TypeVar("Row", bound=Sequence[Any])  # Its seed comes first.


@dataclass
class Pairs:
    """Seeds are the arm's. A lost pair holds None on the side that failed."""

    seeds: "array[int]" = field(default_factory=lambda: array("q"))
    baseline: "array[float]" = field(default_factory=lambda: array("d"))
    arm: "array[float]" = field(default_factory=lambda: array("d"))
    lost: list[tuple[float | None, float | None]] = field(default_factory=list)
    is_pass_fail: bool = True  # One result per seed and side, and each is 0 or 1.
    lowest: float = math.inf
    highest: float = -math.inf

    def add(self, baseline: SeedResult, arm: SeedResult, *, whole_only: bool) -> None:
        """With `whole_only`, one failed repeat loses the pair."""
        before, after = (_mean(side, whole_only) for side in (baseline, arm))
        if before is None or after is None:
            if baseline.failed or arm.failed:
                self.lost.append((before, after))
            return
        self.seeds.append(arm.seed)
        self.baseline.append(before)
        self.arm.append(after)
        self.lowest = min(self.lowest, baseline.lowest or 0, arm.lowest or 0)
        self.highest = max(self.highest, baseline.highest or 0, arm.highest or 0)
        if baseline.fractional or arm.fractional or baseline.results + arm.results > 2:
            self.is_pass_fail = False

    def describe_single_results(self) -> None:
        """What `add` would have found, for columns that were filled with one result a seed."""
        if self.seeds:
            self.lowest = min(min(self.baseline), min(self.arm))
            self.highest = max(max(self.baseline), max(self.arm))
            self.is_pass_fail = all(map({0.0, 1.0}.issuperset, (self.baseline, self.arm)))

    @property
    def differences(self) -> "array[float]":
        return array("d", map(sub, self.arm, self.baseline))


class Pairing:
    """Reads two sides from the store. Raises DataError if their seeds mean different tasks."""

    def __init__(
        self, reading: Reading, baseline: Side, arm: Side, only: Collection[int] | None = None
    ) -> None:
        self._reading, self._connection = reading, reading.connection
        self._baseline, self._arm = baseline, arm
        self._only = only
        self._matches: Mapping[int, int] | None = None
        if baseline.run.id != arm.run.id:
            self._matches = match_seeds(self._connection, baseline.run, arm.run)

    def pairs(self, groups: Labels | None) -> tuple[Pairs, dict[str, Pairs]]:
        """All of them, and those of each group."""
        whole, grouped = Pairs(), defaultdict[str, Pairs](Pairs)

        def holders(seed: int) -> tuple[Pairs, ...]:
            return (whole,) if groups is None else (whole, grouped[groups.get(seed, NO_LABEL)])

        if self._is_unrepeated:
            before, after = map(self._reading.results, (self._baseline, self._arm))
            self._add_unrepeated(before, after, holders)
            for pairs in (whole, *grouped.values()):
                pairs.describe_single_results()
            return whole, grouped
        for one, other in self._join(self._seed_results):
            for pairs in holders(other.seed):
                pairs.add(one, other, whole_only=self._only is not None)
        return whole, grouped

    def cost_differences(self) -> list[float | None]:
        """Of tokens, cost and latency per rollout. Unknown unless every pair has it."""
        if self._matches is None and self._is_unrepeated:
            arms = (self._baseline.arm, self._arm.arm)
            return figures.cost_differences(self._connection, self._arm.run.id, *arms)
        totals: list[float | None] = [0.0, 0.0, 0.0]
        count = 0
        # Where the app does not hash its tasks, the ids in its replies are a last check.
        checks_ids = self._matches is not None and not self._arm.run.app_info.get("hashes_tasks")
        joined = self._join(
            lambda side: figures.seed_costs(self._connection, side.run.id, side.arm)
        )
        while page := list(islice(joined, 2000)):
            (_, their_ids, *before), (seeds, ids, *after) = (
                zip(*rows, strict=True) for rows in zip(*page, strict=True)
            )
            for seed, theirs, own in zip(seeds, their_ids, ids, strict=True) if checks_ids else ():
                if theirs and own and theirs != own:
                    raise DataError(
                        f"Runs {self._baseline.run.id} and {self._arm.run.id} cannot be compared: "
                        f"seed {seed} is `{theirs}` in one and `{own}` in the other."
                    )
            count += len(page)
            totals = [
                None if total is None or None in one + other else total + sum(map(sub, other, one))
                for total, one, other in zip(totals, before, after, strict=True)
            ]
        return [None if total is None or not count else total / count for total in totals]

    @property
    def _is_unrepeated(self) -> bool:
        sides = map(self._reading.results, (self._baseline, self._arm))
        return self._only is None and not any(results.has_repeats for results in sides)

    def _seed_results(self, side: Side) -> Iterator[SeedResult]:
        score = score_named(side.run, self._reading.criteria.score)
        return figures.seed_results(self._connection, side.run.id, side.arm, score)

    def _add_unrepeated(
        self, before: Results, after: Results, holders: Callable[[int], tuple[Pairs, ...]]
    ) -> None:
        """From the columns, which is several times quicker than seed by seed from the store."""
        theirs: dict[int, float | None] = dict(zip(before.seeds, before.values, strict=True))
        theirs |= dict.fromkeys(before.failed_seeds)
        if (matches := self._matches) is not None:
            theirs = {seed: theirs[match] for seed, match in matches.items() if match in theirs}
        for seed, value in zip(after.seeds, after.values, strict=True):
            if seed in theirs:
                other = theirs.pop(seed)
                for pairs in holders(seed):
                    if other is None:
                        pairs.lost.append((None, value))
                    else:
                        pairs.seeds.append(seed)
                        pairs.baseline.append(other)
                        pairs.arm.append(value)
        failed = {seed for seed in after.failed_seeds if matches is None or seed in matches}
        for seed in sorted(failed | {seed for seed, value in theirs.items() if value is None}):
            for pairs in holders(seed):
                pairs.lost.append((theirs.get(seed), None))

    def _join(self, read: Callable[[Side], Iterable[Row]]) -> Iterator[tuple[Row, Row]]:
        pairs = self._by_seed(read) if self._matches is None else self._by_task(read, self._matches)
        return (pair for pair in pairs if self._only is None or pair[1][0] in self._only)

    def _by_seed(self, read: Callable[[Side], Iterable[Row]]) -> Iterator[tuple[Row, Row]]:
        """Both come in the order of their seeds, so neither is held in memory."""
        theirs = iter(read(self._baseline))
        before = next(theirs, None)
        for after in read(self._arm):
            while before is not None and before[0] < after[0]:
                before = next(theirs, None)
            if before is not None and before[0] == after[0]:
                yield before, after
        for _ in theirs:  # Reading to the end closes the cursor.
            pass

    def _by_task(
        self, read: Callable[[Side], Iterable[Row]], matches: Mapping[int, int]
    ) -> Iterator[tuple[Row, Row]]:
        theirs = {row[0]: row for row in read(self._baseline)}
        for after in read(self._arm):
            if after[0] in matches and matches[after[0]] in theirs:
                yield theirs[matches[after[0]]], after


def _mean(seed: SeedResult, whole_only: bool) -> float | None:
    if seed.total is None or (whole_only and seed.failed):
        return None
    return seed.total / seed.results
