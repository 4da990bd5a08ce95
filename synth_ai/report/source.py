"""What the parts of one summary share, so that the store is asked for it once."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from synth_ai.engine.matchups import Side, match_seeds, own_sides, score_named
from synth_ai.report.cache import Keeper
from synth_ai.report.criteria import Criteria
from synth_ai.report.labels import MAX_GROUPS, Labels, read_labels
from synth_ai.stats.arrays import np
from synth_ai.stats.results import Results
from synth_ai.store import figures
from synth_ai.store.calls import CallTotal, call_totals, models_of_role
from synth_ai.store.failures import count_unreported
from synth_ai.store.figures import ArmCounts, ScoreCounts, Spent
from synth_ai.store.labels import Label, current_labels, draws_of
from synth_ai.store.lookups import ScoreName
from synth_ai.store.record import Run
from synth_ai.store.results import ArmResults, Judged, RunScores
from synth_ai.store.search import metric_names

T = TypeVar("T")

_MOST_METRICS = 50
_METRICS_LOOKED_AT = 1000


class Source:
    def __init__(self, keeper: Keeper, criteria: Criteria, *, compares: bool = False) -> None:
        self.keeper, self.connection, self.criteria = keeper, keeper.connection, criteria
        self._compares = compares
        self._answers: dict[Hashable, Any] = {}
        self._twins: dict[str, str] = {}  # For a run's id, that of one with the very same tasks.

    def clusters(self, run: Run) -> Labels | None:
        return self._ask(read_labels, run.id, "cluster_by", self.criteria.cluster_by)

    def groups(self, run: Run) -> Labels | None:
        """None also where there are too many."""
        labels = self._ask(
            read_labels, self._twins.get(run.id, run.id), "group_by", self.criteria.group_by
        )
        return labels if labels and len(labels.names) <= MAX_GROUPS else None

    def counts(self, side: Side) -> ArmCounts:
        return self.columns(side).counts

    def score_counts(self, side: Side, score: ScoreName) -> ScoreCounts:
        return self.once((side.reference, score), lambda: self.columns(side).score_counts(score))

    def metrics(self, side: Side) -> list[ScoreName]:
        has = partial(figures.has_score, self.connection, side.run.id, side.arm)
        return list(islice(filter(has, self._metrics(side.run)), _MOST_METRICS))

    def calls(self, side: Side) -> list[CallTotal]:
        return [total for total in self._ask(call_totals, side.run.id) if total.arm == side.arm]

    def models_of(self, side: Side, role: str) -> set[str | None]:
        return self._ask(models_of_role, side.run.id, side.arm, role)

    def spent_without_calls(self, side: Side) -> Spent:
        return self._ask(figures.spent_without_calls, side.run.id, side.arm)

    def unreported(self, side: Side, has_own_client: bool) -> int:
        return self._ask(count_unreported, side.run.id, side.arm, has_own_client)

    def labels(self, run: Run) -> dict[int, Label]:
        return self._ask(current_labels, run.id)

    def draws(self, run: Run) -> dict[int, int]:
        return self._ask(draws_of, run.id)

    def latency_range(self, run: Run) -> tuple[float, float]:
        """Of the scored slots of every arm, of which there must be one."""
        times = np.concatenate([self.columns(side).latencies for side in own_sides(run)])
        return float(times.min()), float(times.max())

    def columns(self, side: Side) -> ArmResults:
        scores = self._ask(RunScores, side.run.id)
        return self._ask(ArmResults, side.run.id, side.arm, scores, self._compares)

    def expect_scores(self, run: Run) -> None:
        """Every one is about to be asked for."""
        every = [*map(ScoreName, run.judges), *self._metrics(run)]
        self._ask(RunScores, run.id).expect(every)

    def judged(self, side: Side, score: ScoreName) -> Judged:
        """Only the score that the criteria name is held on to, since there may be fifty."""
        if score != score_named(side.run, self.criteria.score):
            return self.columns(side).judged(score)
        return self.once(side.reference, lambda: self.columns(side).judged(score))

    def results(self, side: Side) -> Results:
        """Of the score that the criteria name."""
        if (score := score_named(side.run, self.criteria.score)) == ScoreName():
            return self.columns(side).official
        return self.judged(side, score).results

    def renumbering(self, baseline: Run, run: Run) -> Mapping[int, int] | None:
        """The `matches`, or None where each seed is known to be the same task in both."""
        is_exact = baseline.app_info.hashes_tasks and run.app_info.hashes_tasks
        if is_exact and self._ask(figures.have_same_tasks, baseline.id, run.id):
            self._twins[baseline.id] = run.id
            return None
        return self.matches(baseline, run)

    def matches(self, baseline: Run, run: Run) -> Mapping[int, int]:
        key = (match_seeds, baseline.id, run.id)
        return self.once(key, lambda: match_seeds(self.connection, baseline, run))

    def _metrics(self, run: Run) -> list[ScoreName]:
        names = self._ask(metric_names, run.id, _METRICS_LOOKED_AT)
        return [ScoreName(name, is_metric=True) for name in names]

    def _ask(self, query: Callable[..., T], *arguments: Hashable) -> T:
        return self.once((query, *arguments), lambda: query(self.connection, *arguments))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._answers:
            self._answers[key] = make()
        answer: T = self._answers[key]
        return answer
