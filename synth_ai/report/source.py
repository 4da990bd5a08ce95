"""What the parts of one summary share, so that the store is asked for it once."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from synth_ai.engine.matchups import Side, match_seeds, score_named
from synth_ai.report.cache import Keeper
from synth_ai.report.criteria import Criteria
from synth_ai.report.labels import MAX_GROUPS, Labels, read_labels
from synth_ai.stats.results import Results
from synth_ai.store import figures
from synth_ai.store.calls import CallTotal, call_totals
from synth_ai.store.figures import ArmCounts, ScoreCounts
from synth_ai.store.labels import Label, current_labels, draws_of
from synth_ai.store.lookups import ScoreName
from synth_ai.store.record import Run
from synth_ai.store.results import ArmResults, Judged

T = TypeVar("T")


class Source:
    def __init__(self, keeper: Keeper, criteria: Criteria) -> None:
        self.keeper, self.connection, self.criteria = keeper, keeper.connection, criteria
        self._answers: dict[Hashable, Any] = {}

    def clusters(self, run: Run) -> Labels | None:
        return self._ask(read_labels, run.id, "cluster_by", self.criteria.cluster_by)

    def groups(self, run: Run) -> Labels | None:
        """None also where there are too many."""
        labels = self._ask(read_labels, run.id, "group_by", self.criteria.group_by)
        return labels if labels and len(labels.names) <= MAX_GROUPS else None

    def counts(self, side: Side) -> ArmCounts:
        return self._ask(figures.arm_counts, side.run.id)[side.arm]

    def scores(self, side: Side) -> dict[ScoreName, ScoreCounts]:
        only_arm = side.arm if len(side.run.arms) > 1 else None
        return {each.score: each for each in self._ask(figures.score_counts, side.run.id, only_arm)}

    def calls(self, side: Side) -> list[CallTotal]:
        return [total for total in self._ask(call_totals, side.run.id) if total.arm == side.arm]

    def labels(self, run: Run) -> dict[int, Label]:
        return self._ask(current_labels, run.id)

    def draws(self, run: Run) -> dict[int, int]:
        return self._ask(draws_of, run.id)

    def latency_range(self, run: Run) -> tuple[float, float]:
        return self._ask(figures.latency_range, run.id)

    def columns(self, side: Side) -> ArmResults:
        return self._ask(ArmResults, side.run.id, side.arm)

    def judged(self, side: Side, score: ScoreName) -> Judged:
        """Only the score that the criteria name is held on to, since there may be fifty."""
        if score != score_named(side.run, self.criteria.score):
            return self.columns(side).judged(score)
        return self._once(side.reference, lambda: self.columns(side).judged(score))

    def results(self, side: Side) -> Results:
        """Of the score that the criteria name."""
        if (score := score_named(side.run, self.criteria.score)) == ScoreName():
            return self.columns(side).official
        return self.judged(side, score).results

    def matches(self, baseline: Run, run: Run) -> Mapping[int, int]:
        key = (match_seeds, baseline.id, run.id)
        return self._once(key, lambda: match_seeds(self.connection, baseline, run))

    def _ask(self, query: Callable[..., T], *arguments: Hashable) -> T:
        return self._once((query, *arguments), lambda: query(self.connection, *arguments))

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._answers:
            self._answers[key] = make()
        answer: T = self._answers[key]
        return answer
