"""Is the arm better than the baseline? Paired by seed, and corrected for the number of tests."""

import heapq
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from synth_ai.engine.pairing import Side, score_range
from synth_ai.engine.race import Lane, Race
from synth_ai.report.criteria import Criteria
from synth_ai.report.labels import Labels, label_order
from synth_ai.report.model import Comparison, Flips
from synth_ai.report.pairs import Pairing, Pairs
from synth_ai.report.reading import Reading
from synth_ai.report.verdicts import sentence
from synth_ai.stats.intervals import Interval
from synth_ai.stats.moments import mean
from synth_ai.stats.paired import ALPHA, PairedTest, holm, paired_test, pairs_needed

MOST_FLIPS_LISTED = 100
ANYTIME_VALID = "anytime-valid"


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

    def run(self, invented: Sequence[float] = ()) -> PairedTest:
        """With the `invented` differences added to the real ones."""
        differences = self.pairs.differences + array("d", invented)
        clusters: list[object] | None = None
        if self.clusters is not None:
            clusters = [*self.clusters.clusters_of(self.pairs.seeds), *(object() for _ in invented)]
        binary = self.pairs.is_pass_fail and self.score_range == (0, 1)
        low, high = self.bounds
        return paired_test(differences, binary=binary, clusters=clusters, span=high - low)


def compare(reading: Reading, baseline: Side, arms: Sequence[Side]) -> list[Comparison]:
    """The `arms` are of one run. Raises DataError if its seeds are not the baseline's tasks."""
    criteria = reading.criteria
    question = [
        *("comparison", baseline.arm, [arm.arm for arm in arms], criteria.score),
        *(criteria.lower_is_better, criteria.group_by, criteria.cluster_by),
    ]
    work_out = partial(_work_out, reading, baseline, arms)
    return reading.keeper.get([baseline.run, arms[0].run], question, list[Comparison], work_out)


def _work_out(reading: Reading, baseline: Side, arms: Sequence[Side]) -> list[Comparison]:
    connection, criteria, run = reading.connection, reading.criteria, arms[0].run
    clusters, groups = reading.clusters(run), reading.groups(run)
    race = _race(connection, baseline, arms, criteria)
    bounds = score_range(run, criteria.score)
    overall, by_group = [], []
    for arm in arms:
        lane = race.lanes[arm.arm] if race else None
        pairing = Pairing(reading, baseline, arm, set(lane.seeds) if lane else None)
        pairs, grouped = pairing.pairs(), {} if groups is None else pairing.by_group(groups)
        names = (
            (baseline.arm, arm.arm) if baseline.run.id == run.id else map(_name, (baseline, arm))
        )
        labels = tuple(names)
        test = _test(labels, pairs, bounds, clusters, criteria)
        result = test.result
        result.tokens_delta, result.cost_usd_delta, result.latency_s_delta = (
            pairing.cost_differences()
        )
        if race and lane:
            _use_sequence(result, lane, race)
        overall.append(test)
        for label in sorted(grouped, key=label_order):
            by_group.append(_test(labels, grouped[label], bounds, clusters, criteria))
            result.groups[label] = by_group[-1].result
    for family in (overall, by_group):
        _decide(family, criteria)
    return [test.result for test in overall]


def _race(
    connection: Connection, baseline: Side, arms: Sequence[Side], criteria: Criteria
) -> Race | None:
    """The run's race, if this is the very comparison on which it could stop."""
    run = arms[0].run
    if not run.settings.get("stop_when_decided") or criteria.score != run.settings["score"]:
        return None
    stored = run.settings["baseline"]
    if baseline.reference != (stored or Side(run, run.arms[0]["name"]).reference):
        return None
    race = Race(connection, run, baseline if stored else None)
    race.catch_up(connection)
    return race


def _name(side: Side) -> str:
    name = side.run.name or side.run.id
    return f"{name}:{side.arm}" if len(side.run.arms) > 1 else name


def _test(
    names: Sequence[str],
    pairs: Pairs,
    bounds: Interval,
    clusters: Labels | None,
    criteria: Criteria,
) -> _Test:
    result = Comparison(
        baseline=names[0],
        arm=names[1],
        score=criteria.score,
        pairs=len(pairs.seeds),
        baseline_mean=mean(pairs.baseline) if pairs.seeds else None,
        arm_mean=mean(pairs.arm) if pairs.seeds else None,
        flips=_flips(pairs, criteria.sense),
        lost_pairs=len(pairs.lost),
    )
    test = _Test(result, pairs, bounds, clusters)
    fixed = test.run()
    result.delta, result.ci, result.method = fixed.delta, fixed.ci, fixed.method
    result.p_value_raw = fixed.p_value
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
        result.verdict = _verdict(result.delta, result.p_value, criteria)
        if result.verdict == "inconclusive":
            result.pairs_needed = pairs_needed(test.pairs.differences)
        result.lost_could_overturn = _could_be_overturned(test, family, criteria)
        result.sentence = sentence(result)


def _verdict(delta: float | None, p_value: float | None, criteria: Criteria) -> str:
    if not delta or p_value is None or p_value >= ALPHA:
        return "inconclusive"
    return "better" if delta * criteria.sense > 0 else "worse"


def _could_be_overturned(test: _Test, family: Sequence[_Test], criteria: Criteria) -> bool:
    """Whether the verdict changes if all that failed had gone wholly one way, or the other."""
    if not test.pairs.lost:
        return False
    result, (low, high) = test.result, test.bounds
    is_decided_race = result.method == ANYTIME_VALID and result.verdict != "inconclusive"
    others = [other.result.p_value_raw for other in family if other is not test]
    for baseline_fill, arm_fill in ((low, high), (high, low)):
        invented = [
            (arm_fill if after is None else after) - (baseline_fill if before is None else before)
            for before, after in test.pairs.lost
        ]
        # A race ends on the very pair that decides it, so it has nothing to spare.
        if is_decided_race and any(each * (result.delta or 0) < 0 for each in invented):
            return True
        extreme = test.run(invented)
        corrected = holm([extreme.p_value, *others])[0]
        if _verdict(extreme.delta, corrected, criteria) != result.verdict:
            return True
    return False


def _flips(pairs: Pairs, sense: int) -> Flips:
    differences = pairs.differences
    counts, listed = [], []
    for sign in (sense, -sense):
        moved = [
            (-sign * difference, seed)
            for seed, difference in zip(pairs.seeds, differences, strict=True)
            if sign * difference > 0
        ]
        counts.append(len(moved))
        listed.append([seed for _, seed in heapq.nsmallest(MOST_FLIPS_LISTED, moved)])
    return Flips(counts[0], counts[1], listed[0], listed[1])
