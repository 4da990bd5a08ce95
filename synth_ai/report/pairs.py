"""The per-seed results of two arms, side by side."""

import math
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from sqlalchemy import Connection

from synth_ai.engine.pairing import Side, match_seeds, score_named
from synth_ai.errors import DataError
from synth_ai.store import figures
from synth_ai.store.figures import SeedCosts, SeedResult

Row = TypeVar("Row", SeedResult, SeedCosts)
Costs = tuple[float | None, float | None, float | None]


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

    @property
    def differences(self) -> "array[float]":
        return array("d", map(float.__sub__, self.arm, self.baseline))


class Pairing:
    """Reads two sides from the store. Raises DataError if their seeds mean different tasks."""

    def __init__(
        self, connection: Connection, baseline: Side, arm: Side, only: Collection[int] | None = None
    ) -> None:
        self._connection = connection
        self._baseline, self._arm = baseline, arm
        self._only = only
        self._matches: Mapping[int, int] | None = None
        if baseline.run.id != arm.run.id:
            self._matches = match_seeds(connection, baseline.run, arm.run)

    def results(self, score: str) -> Iterator[tuple[SeedResult, SeedResult]]:
        return self._join(
            lambda side: figures.seed_results(
                self._connection, side.run.id, side.arm, score_named(side.run, score)
            )
        )

    def cost_differences(self) -> Costs:
        """Of tokens, cost and latency per rollout. Unknown unless every pair has it."""
        totals: list[float | None] = [0.0, 0.0, 0.0]
        pairs = 0
        # Where the app does not hash its tasks, the ids in its replies are a last check.
        checks_ids = self._matches is not None and not self._arm.run.app_info.get("hashes_tasks")
        for before, after in self._join(
            lambda side: figures.seed_costs(self._connection, side.run.id, side.arm)
        ):
            if checks_ids and before.task_id and after.task_id and before.task_id != after.task_id:
                raise DataError(
                    f"Runs {self._baseline.run.id} and {self._arm.run.id} cannot be compared: seed "
                    f"{after.seed} is `{before.task_id}` in one and `{after.task_id}` in the other."
                )
            pairs += 1
            totals = [
                None if total is None or one is None or other is None else total + other - one
                for total, one, other in zip(totals, before[2:], after[2:], strict=True)
            ]
        tokens, cost, latency = (None if t is None or not pairs else t / pairs for t in totals)
        return tokens, cost, latency

    def _join(self, read: Callable[[Side], Iterable[Row]]) -> Iterator[tuple[Row, Row]]:
        pairs = self._by_seed(read) if self._matches is None else self._by_task(read, self._matches)
        return (pair for pair in pairs if self._only is None or pair[1].seed in self._only)

    def _by_seed(self, read: Callable[[Side], Iterable[Row]]) -> Iterator[tuple[Row, Row]]:
        """Both come in the order of their seeds, so neither is held in memory."""
        theirs = iter(read(self._baseline))
        before = next(theirs, None)
        for after in read(self._arm):
            while before is not None and before.seed < after.seed:
                before = next(theirs, None)
            if before is not None and before.seed == after.seed:
                yield before, after
        for _ in theirs:  # Reading to the end closes the cursor.
            pass

    def _by_task(
        self, read: Callable[[Side], Iterable[Row]], matches: Mapping[int, int]
    ) -> Iterator[tuple[Row, Row]]:
        theirs = {row.seed: row for row in read(self._baseline)}
        for after in read(self._arm):
            if after.seed in matches and matches[after.seed] in theirs:
                yield theirs[matches[after.seed]], after


def _mean(seed: SeedResult, whole_only: bool) -> float | None:
    if seed.total is None or (whole_only and seed.failed):
        return None
    return seed.total / seed.results
