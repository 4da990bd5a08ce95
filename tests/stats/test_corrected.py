"""Corrected means and the draws that they rest on."""

import itertools
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import corrections
from benchmarks.corrections import KINDS, Setting
from synth_ai.stats.corrected import Rollouts, correct
from synth_ai.stats.draws import draw, in_queue_order, places, random_sample


@pytest.mark.parametrize("kind", KINDS)
def test_intervals_hold_the_truth_where_the_judges_own_do_not(kind):
    settings = [Setting(kind, "lenient", rate, 30, (200, 2)) for rate in (0.05, 0.5)]
    corrected, own, _ = zip(*(corrections.coverage(each, 100) for each in settings), strict=True)
    assert fmean(corrected) >= 0.9 and fmean(own) < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_judge_that_favours_one_of_two_equal_arms_seldom_names_it(kind):
    settings = itertools.product([kind], ["harsh"], (0.2, 0.95), (30, 300))
    rates = [corrections.false_winners(Setting(*each), 300) for each in settings]
    corrected, own = zip(*rates, strict=True)
    assert fmean(corrected) <= 0.06 and min(own) > 0.9


def test_the_labels_that_are_said_to_halve_an_interval_do():
    def corrected(labels):
        setting = Setting("pass/fail", "lenient", 0.5, labels, (50_000, 1))
        rng = setting.rng
        rollouts = corrections.arm(setting, rng, corrections.difficulties(setting, rng))
        return correct(rollouts, (0, 1))

    few = corrected(300)
    many = corrected(300 + few.labels_to_halve)
    assert np.ptp(many.interval) / np.ptp(few.interval) == pytest.approx(0.5, abs=0.06)


scores = st.sampled_from([0, 1, 0.25, np.nan])


@given(st.lists(st.tuples(st.integers(0, 12), scores, scores), min_size=1, max_size=40))
def test_any_labels_give_a_mean_inside_its_interval_or_nothing(rows):
    seeds, judged, labels = map(np.array, zip(*rows, strict=True))
    found = correct(Rollouts(seeds, judged.astype(float), labels.astype(float)), (0, 1))
    assert (found is None) == (len(set(seeds[~np.isnan(labels)])) < 5)
    if found:
        low, high = found.interval
        assert 0 <= low <= found.mean <= high <= 1 and low < high


def test_every_rollout_is_as_likely_to_be_drawn():
    firsts = [in_queue_order(f"run{n}", range(40))[:5] for n in range(2000)]
    assert stats.chisquare(np.bincount(np.ravel(firsts))).pvalue > 0.001


@given(st.lists(st.integers(1, 12), min_size=1, max_size=4), st.data())
def test_only_whole_draws_are_a_random_sample(counts, data):
    queue, draws = in_queue_order("run", range(50)), np.zeros(50, np.int64)
    for number, count in enumerate(counts, 1):
        draws[draw({"a": [at for at in queue if not draws[at]]}, {"a": 0}, count)] = number
    is_labelled = np.ones(50, bool)
    is_labelled[data.draw(st.lists(st.integers(0, 49), max_size=3))] = False
    sample = random_sample(places("run", np.arange(50)), draws, is_labelled)
    assert (sample.is_random == ~np.isin(draws, [0, *draws[~is_labelled]])).all()
