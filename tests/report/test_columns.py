"""Figures from whole columns agree with those worked out seed by seed, in the plainest way."""

import asyncio
from math import comb
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai import evaluate
from synth_ai.report.arms import estimate, estimate_groups
from synth_ai.report.comparison import Pairs
from synth_ai.report.labels import Labels
from synth_ai.report.summary import matchups_named, summarise_comparison
from synth_ai.stats.intervals import mean_interval
from synth_ai.stats.results import Results, seed_column
from synth_ai.store.database import open_database
from tests.app_server import AppServer, costing
from tests.model_server import refusal

SEEDS = st.integers(-2, 9)
# For each seed, the score of each repeat, or None where it failed.
ARMS = st.one_of(
    st.dictionaries(SEEDS, st.lists(st.none() | values, min_size=1, max_size=most))
    for values in (st.sampled_from([0.0, 1.0]), st.floats(0, 1), st.floats(-9, 9))
    for most in (1, 4)
)


def columns(arm):
    slots = [(seed, value) for seed in sorted(arm) for value in arm[seed]]
    return Results(
        seed_column([seed for seed, value in slots if value is not None]),
        np.array([value for _, value in slots if value is not None], float),
        seed_column([seed for seed, value in slots if value is None]),
    )


def as_lists(results):
    return [each.tolist() for each in (results.seeds, results.values, results.failed_seeds)]


def scores(arm):
    known = {seed: [value for value in arm[seed] if value is not None] for seed in sorted(arm)}
    return {seed: values for seed, values in known.items() if values}


def means(arm):
    return {seed: sum(values) / len(values) for seed, values in scores(arm).items()}


@given(ARMS, st.sampled_from([(0, 1), (0, 10), (-9, 9)]), st.booleans())
def test_an_estimate_is_over_the_means_of_the_seeds(arm, bounds, is_clustered):
    clusters = {seed: str(seed % 3) for seed in range(7)} if is_clustered else None
    found = estimate(columns(arm), bounds, clusters and Labels(clusters))
    values = [value for repeats in scores(arm).values() for value in repeats]
    assert (found.n, found.rollouts) == (len(means(arm)), len(values))
    if not values:
        assert (found.mean, found.ci, found.mean_failed_as_zero) == (None, None, None)
        return
    is_pass_fail = bounds == (0, 1) and set(values) <= {0, 1}
    assert found.mean == pytest.approx(fmean(means(arm).values()))
    assert found.ci == mean_interval(
        list(means(arm).values()),
        binary=is_pass_fail,
        bounds=bounds if all(bounds[0] <= value <= bounds[1] for value in values) else None,
        clusters=clusters and [clusters.get(seed, seed) for seed in means(arm)],
    )
    as_zero = fmean(fmean(value or 0 for value in repeats) for repeats in arm.values())
    is_defined = min(bounds[0], *values) >= 0
    assert found.mean_failed_as_zero == (pytest.approx(as_zero) if is_defined else None)
    all_pass = None
    if is_pass_fail and len(values) > found.n:
        tallies = [(len(repeats), repeats.count(1)) for repeats in scores(arm).values()]
        ks = range(1, min(tallies)[0] + 1)
        all_pass = {str(k): fmean(comb(c, k) / comb(n, k) for n, c in tallies) for k in ks}
    assert found.pass_hat_k == (all_pass and pytest.approx(all_pass))


@given(ARMS)
def test_a_group_is_estimated_as_a_run_of_its_seeds_would_be(arm):
    labels = {seed: str(seed % 3) for seed in range(10)}
    expected = {
        label: {seed: arm[seed] for seed in arm if labels.get(seed, "(none)") == label}
        for label in {*labels.values(), *(labels.get(seed, "(none)") for seed in arm)}
    }
    assert estimate_groups(columns(arm), (0, 1), None, Labels(labels)) == {
        label: estimate(columns(part), (0, 1), None) for label, part in expected.items()
    }


@pytest.mark.slow
@given(ARMS, ARMS)
def test_a_seed_is_paired_or_lost_or_waiting(baseline, arm):
    pairs, before, after = Pairs(columns(baseline), columns(arm)), means(baseline), means(arm)
    paired = [seed for seed in after if seed in before]
    assert list(zip(pairs.seeds, pairs.baseline, pairs.arm, pairs.differences, strict=True)) == [
        (seed, before[seed], after[seed], after[seed] - before[seed]) for seed in paired
    ]
    assert pairs.lost.tolist() == [
        seed
        for seed in sorted(baseline | arm)
        if seed not in paired and None in baseline.get(seed, []) + arm.get(seed, [])
    ]
    tries = [side[seed] for side in (baseline, arm) for seed in paired]
    assert pairs.lost_repeats == sum(each.count(None) for each in tries)

    def filled(side, seed, fill):
        return np.mean([fill if each is None else each for each in side.get(seed) or [None]])

    failed = {seed for side in (baseline, arm) for seed in side if None in side[seed]}
    assert list(pairs.differences_if(0, 1)) == pytest.approx(
        [
            filled(arm, seed, 1) - filled(baseline, seed, 0)
            for seed in (*paired, *sorted(failed.difference(paired)))
        ]
    )
    values = [value for side in (baseline, arm) for seed in paired for value in scores(side)[seed]]
    assert pairs.is_pass_fail == (set(values) <= {0, 1})
    for end in (min, max):
        assert end(pairs.extremes, default=None) == end(values, default=None)


@given(ARMS, st.dictionaries(SEEDS, SEEDS) | st.sets(SEEDS).map(lambda s: {n: n for n in s}))
def test_results_follow_their_tasks_to_other_seeds(arm, matches):
    matches = dict(sorted(matches.items()))
    moved = {seed: arm[own] for seed, own in matches.items() if own in arm}
    assert as_lists(columns(arm).renumbered(matches)) == as_lists(columns(moved))


@pytest.mark.slow
@given(ARMS)
def test_a_whole_seed_has_no_failed_repeat(arm):
    whole = {seed: repeats for seed, repeats in arm.items() if None not in repeats}
    found = columns(arm).whole()
    assert dict(zip(found.by_seed.seeds, found.by_seed.means, strict=True)) == means(whole)
    assert found.failed_seeds.tolist() == columns(arm).failed_seeds.tolist()


@given(ARMS, st.sets(SEEDS))
def test_only_some_seeds_keep_their_values_and_failures(arm, seeds):
    some = {seed: arm[seed] for seed in arm if seed in seeds}
    assert as_lists(columns(arm).only(seeds)) == as_lists(columns(some))


@pytest.mark.parametrize("repeats", [1, 2])
@pytest.mark.parametrize("second", [None, "other:b"])
def test_a_stored_comparison_counts_the_seeds_that_both_sides_scored(trace_db, repeats, second):
    def answer(seed, _):
        is_b = app.bodies[-1]["policy"]["config"]["model"] == "b"
        if seed in ((5, 8) if is_b else (5, 6)):
            return refusal(400)
        cost = None if seed == 1 else seed / 100
        return costing(is_b * seed / 100, seed * is_b, 1, cost)

    async def comparison():
        async with open_database(trace_db) as database:
            matchups = await matchups_named(database, "first:a" if second else "first", second)
            summary = await summarise_comparison(database, matchups, {"group_by": "third"})
            return summary.comparisons[0]

    with AppServer(answer, metadata=lambda seed: {"third": seed % 3}) as app:
        usual = {"url": app.origin, "arms": {"a": {"model": "a"}, "b": {"model": "b"}}}
        for name, seeds in (("first", "0-11"), ("other", "4-15")):
            evaluate(name=name, seeds=seeds, repeats=repeats, trace_db=trace_db, **usual)
    found = asyncio.run(comparison())
    paired = [seed for seed in range(4 if second else 0, 12) if seed not in (5, 6, 8)]
    assert (found.pairs, found.lost_pairs) == (len(paired), 3)
    assert (found.delta, found.tokens_delta) == pytest.approx((fmean(paired) / 100, fmean(paired)))
    assert found.cost_usd_delta == (0 if second else None)  # Seed 1 reported no cost.
    assert {label: (each.pairs, each.lost_pairs) for label, each in found.groups.items()} == {
        str(third): (sum(seed % 3 == third for seed in paired), lost)
        for third, lost in enumerate((1, 0, 2))
    }
