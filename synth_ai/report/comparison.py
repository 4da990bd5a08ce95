"""Is the arm better than the baseline? Paired by seed, and corrected for the number of tests."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from synth_ai.defaults import EVEN
from synth_ai.engine.early_stop import Lane, Race
from synth_ai.engine.matchups import Matchup, Side, check_task_ids, match_up, own_sides, score_range
from synth_ai.errors import DataError
from synth_ai.jsontext import finite
from synth_ai.report.criteria import Criteria
from synth_ai.report.labels import Labels, label_order
from synth_ai.report.model import Comparison, Extreme, Flips
from synth_ai.report.sides import labels_of, setting_changes
from synth_ai.report.source import Source
from synth_ai.report.verdicts import sentence
from synth_ai.stats.arrays import Floats, Ints, np
from synth_ai.stats.intervals import Interval
from synth_ai.stats.moments import mean
from synth_ai.stats.paired import ALPHA, PairedTest, holm, holm_among, paired_test, pairs_needed
from synth_ai.stats.results import Results, seed_column
from synth_ai.stats.sequential import extended_test, pairs_needed_by_extending
from synth_ai.store.record import Run

MOST_FLIPS_LISTED = 100
ANYTIME_VALID = "anytime-valid"


class Pairs:
    """The seeds that have a result on both sides, and those that a failure kept from it."""

    def __init__(self, baseline: Results, arm: Results) -> None:
        failed = seed_column(sorted({*baseline.failed_seeds.tolist(), *arm.failed_seeds.tolist()}))
        self._failed, self._unpaired = failed, (baseline, arm)
        baseline, arm = baseline.paired_with(arm), arm.paired_with(baseline)
        self._sides, self.seeds = (baseline, arm), arm.by_seed.seeds
        self.lost = np.setdiff1d(failed, self.seeds, True) if len(failed) else failed
        self.baseline, self.arm = baseline.by_seed.means, arm.by_seed.means
        with np.errstate(all="ignore"):  # Scores may be as large as a float.
            self.differences = self.arm - self.baseline

    def __len__(self) -> int:
        return len(self.seeds)

    @property
    def lost_repeats(self) -> int:
        """The failures of seeds that are paired all the same, on their other repeats."""
        paired = np.intersect1d(self._failed, self.seeds, assume_unique=True)
        return sum(int(side.failures_of(paired).sum()) for side in self._sides)

    def differences_if(self, baseline_fill: float, arm_fill: float) -> Floats:
        """Had each side's failures scored so. The lost pairs come after the others."""
        seeds, (baseline, arm) = np.append(self.seeds, self.lost), self._unpaired
        with np.errstate(all="ignore"):
            return arm.means_if(seeds, arm_fill) - baseline.means_if(seeds, baseline_fill)

    @property
    def is_pass_fail(self) -> bool:
        return all(side.is_pass_fail for side in self._sides)

    @property
    def extremes(self) -> list[float]:
        return [value for side in self._sides if side for value in side.extremes]


class Pairing:
    """Two sides under the arm's seeds. Raises DataError if their seeds mean different tasks.

    `raced` are the only seeds that count, and one failed repeat loses such a pair.
    """

    def __init__(
        self, source: Source, baseline: Side, arm: Side, raced: Collection[int] | None = None
    ) -> None:
        self._is_timed = baseline.run.is_timed and arm.run.is_timed
        self._columns, self._raced = (source.columns(baseline), source.columns(arm)), raced
        self._matches: Mapping[int, int] | None = None
        if baseline.run.id != arm.run.id:
            self._matches = source.renumbering(baseline.run, arm.run)
            if self._matches is not None and not arm.run.app_info.hashes_tasks:
                check_task_ids(source.connection, baseline, arm, self._matches)
        scores = self._shared(source.results(baseline), source.results(arm))
        if is_held_against(baseline, arm, source.criteria.score):
            seeds = np.union1d(scores[1].seeds, scores[1].failed_seeds)
            scores[0] = Results(seeds, np.full(len(seeds), EVEN))
        self._scores = scores if raced is None else [side.whole() for side in scores]

    def pairs(self) -> Pairs:
        return Pairs(*self._scores)

    def replies(self) -> Pairs:
        """Whatever their scores."""
        return Pairs(*self._shared(*(side.scored for side in self._columns)))

    def by_group(self, groups: Labels) -> dict[str, Pairs]:
        """Each group that has a pair, or has lost one."""
        before, after = map(groups.split, self._scores)
        found = {
            label: Pairs(before.get(label, Results()), after.get(label, Results()))
            for label in before | after
        }
        return {label: pairs for label, pairs in found.items() if pairs or len(pairs.lost)}

    def cost_differences(self) -> list[float | None]:
        """Of tokens, cost and latency per rollout. Unknown unless every scored pair has it."""
        scored = self.replies()
        each = zip(*(side.costs(self._is_timed) for side in self._columns), strict=True)
        return [
            mean(pairs.differences) if 0 < len(pairs) == len(scored) else None
            for pairs in (Pairs(*self._shared(*sides)) for sides in each)
        ]

    def _shared(self, before: Results, after: Results) -> list[Results]:
        sides = [before, after]
        if self._matches is not None:
            sides = [before.renumbered(self._matches), after.only(self._matches)]
        return sides if self._raced is None else [s.only(self._raced) for s in sides]


@dataclass(frozen=True)
class _Test:
    """A comparison, with what is needed to test it again under other assumptions."""

    result: Comparison
    pairs: Pairs
    score_range: Interval
    clusters: Labels | None

    @property
    def bounds(self) -> Interval:
        """The stated range, widened to hold every score seen."""
        ends = [*self.score_range, *self.pairs.extremes]
        return min(ends), max(ends)

    def run(self, differences: Floats) -> PairedTest:
        """One for each pair, and then any for the lost ones."""
        clusters = None
        if self.clusters is not None:
            apart = -1 - np.arange(len(differences) - len(self.pairs))
            clusters = np.append(self.clusters.clusters_of(self.pairs.seeds), apart)
        binary = self.pairs.is_pass_fail and self.score_range == (0, 1)
        low, high = self.bounds
        test = extended_test if self.result.is_extended else paired_test
        return test(differences, binary=binary, clusters=clusters, span=high - low)


def compare(source: Source, matchups: Sequence[Matchup]) -> list[Comparison]:
    """Of one run's arms with one run's. Raises DataError if their seeds are not the same tasks."""
    criteria, (baseline, arm, _) = source.criteria, matchups[0]
    question = [
        *("comparison", [(each.baseline.arm, each.arm.arm) for each in matchups], criteria.score),
        *(criteria.lower_is_better, criteria.group_by, criteria.cluster_by),
    ]
    work_out = partial(_work_out, source, matchups)
    return source.keeper.get([baseline.run, arm.run], question, list[Comparison], work_out)


def flipped_seeds(source: Source, matchup: Matchup, most: int) -> list[list[int]]:
    """Those on which the arm fell and those on which it rose, the largest changes first."""
    pairs = Pairing(source, matchup.baseline, matchup.arm).pairs()
    return [_gaining(pairs, sense)[:most].tolist() for sense in (-1, 1)]


def is_held_against(baseline: Side, arm: Side, score: str) -> bool:
    """Whether the score is a pairwise judge's, of these very two. Raises if they share no rival."""
    if score not in arm.run.rivals:
        return False
    theirs, own = (
        side.run.rivals.get(score, {}).get(side.arm, side.reference) for side in (baseline, arm)
    )
    if own not in (baseline.reference, theirs):
        raise DataError(
            f"`{score}` held {arm.reference} against {own}, and says nothing of "
            f"{baseline.reference}. `synth-ai rescore {arm.run.id} --baseline RUN` asks it anew."
        )
    return own == baseline.reference


def name_of(side: Side, *, across_runs: bool) -> str:
    """For JSON. A command takes it as a reference."""
    if not across_runs:
        return side.arm
    name = side.run.name or side.run.id
    return f"{name}:{side.arm}" if len(side.run.arms) > 1 else name


def _work_out(source: Source, matchups: Sequence[Matchup]) -> list[Comparison]:
    criteria, earlier, run = source.criteria, matchups[0].baseline.run, matchups[0].arm.run
    clusters, groups = source.clusters(run), source.groups(run)
    race, is_extended = _race(source, matchups), _was_extended(earlier, run)
    bounds = score_range(run, criteria.score)
    overall, by_group = [], []
    labels = labels_of([side for matchup in matchups for side in matchup[:2]])
    for baseline, arm, _ in matchups:
        lane = race.lanes.get(arm.arm) if race else None
        pairing = Pairing(source, baseline, arm, set(lane.seeds) if lane else None)
        pairs, grouped = pairing.pairs(), {} if groups is None else pairing.by_group(groups)
        names = [name_of(side, across_runs=earlier.id != run.id) for side in (baseline, arm)]
        names += [labels[side.reference] for side in (baseline, arm)]
        test = _test(names, pairs, bounds, clusters, criteria, is_extended and not lane)
        result = test.result
        result.settings = setting_changes(baseline, arm)
        result.tokens_delta, result.cost_usd_delta, result.latency_s_delta = (
            pairing.cost_differences()
        )
        if race and lane:
            _use_sequence(result, lane, race)
        overall.append(test)
        for label in sorted(grouped, key=label_order):
            by_group.append(_test(names, grouped[label], bounds, clusters, criteria, is_extended))
            result.groups[label] = by_group[-1].result
    for family in (overall, by_group):
        _decide(family, criteria)
    return [test.result for test in overall]


def _race(source: Source, matchups: Sequence[Matchup]) -> Race | None:
    """The run's race, if these are the very comparisons on which it could stop."""
    earlier, run = matchups[0].baseline.run, matchups[0].arm.run
    terms = run.terms
    if not terms.stop_when_decided or source.criteria.score != terms.score:
        return None
    stored = terms.baseline or run.id
    baselines = [side for side in own_sides(earlier) if stored in (earlier.id, side.reference)]
    raced = match_up(baselines, own_sides(run)) if baselines else []
    if not all(any(each[:2] == other[:2] for other in raced) for each in matchups):
        return None
    race = Race(source.connection, run, raced)
    race.catch_up(source.connection)
    return race


def _was_extended(one: Run, other: Run) -> bool:
    """Whether either got more slots when both were there to be compared."""
    moments = [*one.extended_at, *other.extended_at]
    return any(moment > max(one.created_at, other.created_at) for moment in moments)


def _test(
    names: Sequence[str],
    pairs: Pairs,
    bounds: Interval,
    clusters: Labels | None,
    criteria: Criteria,
    is_extended: bool,
) -> _Test:
    result = Comparison(
        baseline=names[0],
        arm=names[1],
        baseline_label=names[2],
        arm_label=names[3],
        score=criteria.score,
        pairs=len(pairs),
        baseline_mean=mean(pairs.baseline) if pairs else None,
        arm_mean=mean(pairs.arm) if pairs else None,
        flips=_flips(pairs, criteria.sense),
        lost_pairs=len(pairs.lost),
        lost_repeats=pairs.lost_repeats,
        is_extended=is_extended,
    )
    test = _Test(result, pairs, bounds, clusters)
    fixed = test.run(pairs.differences)
    result.delta, result.ci, result.method = fixed.delta, fixed.ci, fixed.method
    result.p_value_raw = fixed.p_value
    if is_extended:
        result.method = f"{ANYTIME_VALID} {fixed.method}"
    return test


def _use_sequence(result: Comparison, lane: Lane, race: Race) -> None:
    """A fixed-size test is not valid on a run that could stop when it looked good."""
    result.method = ANYTIME_VALID
    if lane.sequence.count:
        low, high = lane.sequence.interval()
        result.ci, result.p_value_raw = (low * race.span, high * race.span), lane.sequence.p_value
        result.p_value = min(lane.sequence.p_value * len(race.lanes), 1.0)


def _decide(family: Sequence[_Test], criteria: Criteria) -> None:
    for test, corrected in zip(family, holm([t.result.p_value_raw for t in family]), strict=True):
        result = test.result
        if result.method != ANYTIME_VALID:
            result.p_value = corrected
        result.verdict = verdict_of(result.delta, result.p_value, criteria)
        if result.verdict == "inconclusive":
            result.pairs_needed = pairs_needed(test.pairs.differences)
            if result.method != ANYTIME_VALID:
                result.pairs_needed_by_extending = pairs_needed_by_extending(test.pairs.differences)
        if result.has_losses:
            others = [other.result.p_value_raw for other in family if other is not test]
            result.lost_could_overturn = _weigh_losses(test) or could_be_overturned(
                result, result.verdict, partial(holm_among, others), criteria
            )
        result.sentence = sentence(result)


def verdict_of(delta: float | None, p_value: float | None, criteria: Criteria) -> str:
    if not delta or p_value is None or p_value >= ALPHA:
        return "inconclusive"
    return "better" if delta * criteria.sense > 0 else "worse"


def could_be_overturned(
    result: Comparison,
    verdict: str,
    correct: Callable[[float | None], float | None],
    criteria: Criteria,
) -> bool:
    """Whether an extreme has another verdict, under the correction by which this one was made."""
    return any(
        verdict_of(each.delta, correct(each.p_value_raw), criteria) != verdict
        for each in result.extremes
    )


def _weigh_losses(test: _Test) -> bool:
    """Fill in its extremes. True for a race that one lost pair could have undone."""
    result, (low, high), is_undone = test.result, test.bounds, False
    for fills in ((low, high), (high, low)):
        differences = test.pairs.differences_if(*fills)
        extreme = test.run(differences)
        result.extremes.append(Extreme(finite(extreme.delta), finite(extreme.p_value)))
        invented = differences[len(test.pairs) :].tolist()
        is_undone |= any(each * (result.delta or 0) < 0 for each in invented)
    # A race ends on the very pair that decides it, so it has nothing to spare.
    return is_undone and result.method == ANYTIME_VALID and result.verdict != "inconclusive"


def _flips(pairs: Pairs, sense: int) -> Flips:
    better, worse = _gaining(pairs, sense), _gaining(pairs, -sense)
    listed = (seeds[:MOST_FLIPS_LISTED].tolist() for seeds in (better, worse))
    return Flips(len(better), len(worse), *listed)


def _gaining(pairs: Pairs, sense: int) -> Ints:
    gains = sense * pairs.differences
    has_gained = gains > 0
    seeds: Ints = pairs.seeds[has_gained][(-gains[has_gained]).argsort(kind="stable")]
    return seeds
