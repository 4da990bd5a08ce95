"""Small versions of `python -m benchmarks.simulations`."""

import itertools
import random
from statistics import fmean, median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import simulations
from synth_ai.stats.paired import paired_test, pairs_needed
from synth_ai.stats.sequential import BettingSequence, extended_test


@pytest.mark.slow
def test_intervals_hold_their_coverage():
    grid = itertools.product((10, 60), (0.05, 0.5, 0.95), (1, 2, 8), (0, 0.7))
    cells = [*grid, (500, 0.05, 8, 0.7)]
    coverages = [simulations.coverage(*cell, trials=500) for cell in cells]
    assert 0.94 <= fmean(coverages) <= 0.97
    assert min(coverages) >= 0.88


@pytest.mark.parametrize("correlation", [0, 0.7])
def test_clustered_intervals_hold_their_coverage(correlation):
    assert 0.92 <= simulations.clustered_coverage(range(1, 16), 0.5, correlation, 500) <= 0.99


@pytest.mark.parametrize("setting", [(10, 0.1, 0), (10, 0.5, 0.1), (100, 0.15, 0.05)])
def test_paired_intervals_hold_their_coverage(setting):
    assert simulations.paired_coverage(*setting, trials=400) >= 0.94


@pytest.mark.slow
def test_equal_arms_seldom_get_a_winner():
    runs = simulations.stopped_runs(0.25, 0.25, planned=500, trials=500)
    assert fmean(bool(run.decided) for run in runs) <= 0.05


def test_a_clear_winner_is_found_early():
    runs = simulations.stopped_runs(0.15, 0.05, planned=2000, trials=100)
    assert median(run.count for run in runs) <= 250
    assert all(run.decided == 1 for run in runs)
    assert simulations.covered((run.interval() for run in runs), 0.1) >= 0.95


def test_the_sequence_closes_in_on_a_continuous_mean():
    rng, sequence = random.Random(0), BettingSequence()
    for _ in range(5000):
        sequence.update(rng.uniform(-0.8, 0.4))
    low, high = sequence.interval()
    assert -0.23 < low < -0.2 < high < -0.17


def test_the_pairs_needed_give_about_80_percent_power():
    rng = random.Random(0)
    pairs = pairs_needed([1] * 3 + [-1] + [0] * 16)
    samples = (simulations.differences(rng, 0.15, 0.05, pairs) for _ in range(500))
    assert 0.75 <= fmean(paired_test(d, binary=True).p_value < 0.05 for d in samples) <= 0.86


@pytest.mark.slow
def test_extending_until_it_is_settled_names_few_false_winners():
    def equal_arms(rng, pairs):
        return simulations.differences(rng, 0.25, 0.25, pairs)

    plain, allowing = (
        simulations.extended_until_settled(equal_arms, 50, 400, allows=allows)[1]
        for allows in (False, True)
    )
    assert allowing <= 0.05 < plain


@given(st.lists(st.sampled_from([-1.0, -0.5, 0.0, 1.0, 1.0]), min_size=1, max_size=60))
def test_an_extended_interval_leaves_out_zero_just_when_its_test_says_so(differences):
    how = {"binary": -0.5 not in differences, "span": 1}
    fixed, test = paired_test(differences, **how), extended_test(differences, **how)
    if test.ci:
        assert (
            test.p_value >= fixed.p_value and test.ci[0] <= fixed.ci[0] <= fixed.ci[1] <= test.ci[1]
        )
        assert (test.p_value < 0.05) == (test.ci[0] > 0 or test.ci[1] < 0)
