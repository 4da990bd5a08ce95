"""The per-seed results of two arms, side by side."""

from array import array
from collections.abc import Collection, Mapping
from operator import sub

from synth_ai.engine.pairing import Side, check_task_ids
from synth_ai.report.labels import Labels
from synth_ai.report.reading import Reading
from synth_ai.stats.moments import mean
from synth_ai.stats.results import Results


class Pairs:
    """The seeds that have a result on both sides, and those that a failure kept from it."""

    def __init__(self, baseline: Results, arm: Results) -> None:
        failed = sorted({*baseline.failed_seeds, *arm.failed_seeds})
        means = ((baseline.mean_of(seed), arm.mean_of(seed)) for seed in failed)
        self.lost = [pair for pair in means if None in pair]
        if baseline.by_seed.seeds != arm.by_seed.seeds:
            unpaired = set(baseline.by_seed.seeds).symmetric_difference(arm.by_seed.seeds)
            baseline, arm = baseline.without(unpaired), arm.without(unpaired)
        self._sides, self.seeds = (baseline, arm), arm.by_seed.seeds
        self.baseline, self.arm = baseline.by_seed.means, arm.by_seed.means
        self.differences = array("d", map(sub, self.arm, self.baseline))

    @property
    def is_pass_fail(self) -> bool:
        """Whether each seed has one result on each side, and each is 0 or 1."""
        return all(side.is_pass_fail and not side.has_repeats for side in self._sides)

    @property
    def extremes(self) -> list[float]:
        return [value for side in self._sides if side.values for value in side.extremes]


class Pairing:
    """Two sides under the arm's seeds. Raises DataError if their seeds mean different tasks.

    `raced` are the only seeds that count, and one failed repeat loses such a pair.
    """

    def __init__(
        self, reading: Reading, baseline: Side, arm: Side, raced: Collection[int] | None = None
    ) -> None:
        self._is_timed = baseline.run.is_timed and arm.run.is_timed
        self._columns, self._raced = (reading.columns(baseline), reading.columns(arm)), raced
        self._matches: Mapping[int, int] | None = None
        if baseline.run.id != arm.run.id:
            self._matches = reading.matches(baseline.run, arm.run)
            if not arm.run.app_info.get("hashes_tasks"):
                check_task_ids(reading.connection, baseline, arm, self._matches)
        scores = self._shared(reading.results(baseline), reading.results(arm))
        self._scores = scores if raced is None else [side.whole() for side in scores]

    def pairs(self) -> Pairs:
        return Pairs(*self._scores)

    def by_group(self, groups: Labels) -> dict[str, Pairs]:
        """Each group that has a pair, or has lost one."""
        before, after = (side.split(groups.groups_of) for side in self._scores)
        found = {
            label: Pairs(before.get(label, Results()), after.get(label, Results()))
            for label in before | after
        }
        return {label: pairs for label, pairs in found.items() if pairs.seeds or pairs.lost}

    def cost_differences(self) -> list[float | None]:
        """Of tokens, cost and latency per rollout. Unknown unless every scored pair has it."""
        scored = Pairs(*self._shared(*(side.scored for side in self._columns)))
        each = zip(*(side.costs(self._is_timed) for side in self._columns), strict=True)
        return [
            mean(pairs.differences) if 0 < len(pairs.seeds) == len(scored.seeds) else None
            for pairs in (Pairs(*self._shared(*sides)) for sides in each)
        ]

    def _shared(self, before: Results, after: Results) -> list[Results]:
        sides = [before, after]
        if self._matches is not None:
            sides = [before.renumbered(self._matches), after.only(self._matches)]
        return sides if self._raced is None else [s.only(self._raced) for s in sides]
