"""Comparisons on a judge's mean as labels correct it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from synth_ai.engine.matchups import Matchup, score_range
from synth_ai.errors import DataError
from synth_ai.report.comparison import Pairing, Pairs, could_be_overturned, verdict_of
from synth_ai.report.labelled import labelled_of
from synth_ai.report.model import CORRECTED, Comparison, Extreme
from synth_ai.report.source import Source
from synth_ai.report.verdicts import sentence
from synth_ai.stats.arrays import np
from synth_ai.stats.corrected import Correction, Difference, correct, difference, difference_within
from synth_ai.stats.paired import holm, holm_among
from synth_ai.stats.results import seed_column
from synth_ai.stats.sequential import widening_after_looks
from synth_ai.store.record import Run


def corrected(
    source: Source, matchups: Sequence[Matchup], plain: Sequence[Comparison]
) -> list[Comparison]:
    """`plain` are the comparisons on the judge's own scores. Groups have too few labels."""
    if any(side.run.terms.stop_when_decided for each in matchups for side in each[:2]):
        raise DataError(
            "A run that stops when decided chose its seeds by the judge's own scores, so no "
            "corrected comparison can be made on it."
        )
    pairs = [_corrections(source, each) for each in matchups]
    tests = [
        _test(*both, each.is_extended) if both else None
        for both, each in zip(pairs, plain, strict=True)
    ]
    results = []
    p_values = holm([test.p_value if test else None for test in tests])
    for matchup, each, both, test, p_value in zip(
        matchups, plain, pairs, tests, p_values, strict=True
    ):
        unknown: dict[str, Any] = dict.fromkeys(
            ("baseline_mean", "arm_mean", "delta", "ci", "p_value_raw")
        )
        result = replace(
            each,
            **unknown,
            p_value=p_value,
            method=CORRECTED,
            verdict=verdict_of(test.delta if test else None, p_value, source.criteria),
            pairs_needed=None,
            pairs_needed_by_extending=None,
            lost_could_overturn=False,
            extremes=[],
            groups={},
        )
        if both and test:
            result.baseline_mean, result.arm_mean = (side.mean for side in both)
            result.delta, result.ci, result.p_value_raw = test
            result.pairs, result.labels = len(both[1].predicted), sum(s.labels for s in both)
            # A reply that the judge failed on has its labels' stratum, and is not lost.
            replies = Pairing(source, *matchup[:2]).replies()
            result.lost_pairs, result.lost_repeats = len(replies.lost), replies.lost_repeats
            if result.has_losses and math.isinf(span := both[1].bounds[1] - both[1].bounds[0]):
                result.lost_could_overturn = True
            elif result.has_losses:
                result.extremes = list(_extremes(result, replies, span))
                others = [other.p_value for other in tests if other and other is not test]
                result.lost_could_overturn = could_be_overturned(
                    result, result.verdict, partial(holm_among, others), source.criteria
                )
        result.sentence = sentence(result)
        results.append(result)
    return results


def doubts_from_labels(
    source: Source, matchups: Sequence[Matchup], results: Sequence[Comparison]
) -> Iterator[str]:
    """What a reader of a judge's own figures must know, where there are corrected ones."""
    criteria, runs = source.criteria, [side.run for each in matchups[:1] for side in each[:2]]
    if criteria.corrected and criteria.group_by:
        yield "A group has too few labels to be corrected. Its mean is the judge's own."
    if criteria.corrected or not runs or not all(_can_correct(source, run) for run in runs):
        return
    for own, other in zip(results, corrected(source, matchups, results), strict=True):
        if other.delta is not None and other.verdict != own.verdict:
            yield f"Warning: With --corrected, the labels give another verdict. {other.sentence}"


def _can_correct(source: Source, run: Run) -> bool:
    is_judge = source.criteria.score in run.judges.keys() - run.rivals.keys()
    return is_judge and not run.terms.stop_when_decided and bool(source.labels(run))


def _corrections(source: Source, matchup: Matchup) -> tuple[Correction, Correction] | None:
    """Of the baseline and the arm, on the seeds that both have. None without labels alike."""
    baseline, arm, judge = matchup.baseline, matchup.arm, source.criteria.score
    before, after = (labelled_of(source, side).rollouts(judge) for side in (baseline, arm))
    if baseline.run.id != arm.run.id:
        own = {theirs: seed for seed, theirs in source.matches(baseline.run, arm.run).items()}
        before = before.of(seed_column(own))
        seeds = seed_column([own[seed] for seed in before.seeds.tolist()])
        labels = source.clusters(arm.run)
        clusters = None if labels is None else labels.clusters_of(seeds)
        before = before._replace(seeds=seeds, clusters=clusters)
    shared, bounds = np.intersect1d(before.seeds, after.seeds), score_range(arm.run, judge)
    if (
        before.is_graded != after.is_graded
        and (before.labels > 1).any() != (after.labels > 1).any()
    ):
        return None
    one, other = (correct(side.of(shared), bounds) for side in (before, after))
    return (one, other) if one and other else None


def _test(baseline: Correction, arm: Correction, is_extended: bool) -> Difference:
    delta, (low, high), _ = difference(baseline, arm)
    wider = widening_after_looks(len(arm.predicted)) if is_extended else 1
    return difference_within(delta, (delta - (delta - low) * wider, delta + (high - delta) * wider))


def _extremes(result: Comparison, replies: Pairs, span: float) -> Iterator[Extreme]:
    assert result.ci and result.delta is not None
    share = result.lost_pairs / result.pairs
    # Replies count as 0, so this is the share of the pairs' repeats that failed, on either side.
    unseen = float(replies.differences_if(-1, 1)[: len(replies)].sum()) / result.pairs
    for extreme in (-span, span):
        shift = (share + unseen) * extreme
        delta, low, high = ((x + shift) / (1 + share) for x in (result.delta, *result.ci))
        yield Extreme(delta, difference_within(delta, (low, high)).p_value)
