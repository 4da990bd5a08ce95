import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from synth_ai.stats.agreement import cohen_kappa, pearson, spearman
from synth_ai.stats.intervals import mean_interval, wilson
from synth_ai.stats.moments import exact_sum, percentile
from synth_ai.stats.paired import paired_test, pairs_needed
from synth_ai.stats.sequential import BettingSequence

finite = st.floats(allow_nan=False, allow_infinity=False)


@given(st.integers(0, 2**32), st.integers(-320, 290), st.integers(0, 60), st.booleans())
def test_a_long_sum_is_rounded_only_once(seed, power, spread, cancels):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(900, 5000))
    values = rng.uniform(-cancels, 1, size) * 10.0 ** (power - rng.integers(0, spread + 1, size))
    if cancels:
        values = np.append(values, -values[3:])
    assert exact_sum(values) == math.fsum(values)


def test_a_sum_of_several_pieces_is_rounded_only_once():
    rng = np.random.default_rng(0)
    values = rng.uniform(-1, 1, 100_000) * 10.0 ** rng.integers(-20, 20, 100_000)
    values = np.append(values, -values[3:])
    assert exact_sum(values) == math.fsum(values[:3])


def test_what_cannot_be_known_is_none():
    assert wilson(0, 0) is None and percentile([], 50) is None
    assert mean_interval([], binary=True) is None
    assert mean_interval([0.5], binary=True) is None
    assert mean_interval([0.1] * 3, binary=False) is None
    assert mean_interval([0, 1], binary=True, clusters="aa") is None
    assert paired_test([], binary=True).p_value is None
    assert paired_test([0.5], binary=False).p_value is None
    assert paired_test([0.0] * 9, binary=False).ci is None
    assert pairs_needed([1, -1, 0]) is None and pairs_needed([0, 0]) is None
    for measure in (pearson, spearman, cohen_kappa):
        assert measure([], []) is None and measure([1, 1], [1, 1]) is None


@pytest.mark.parametrize("value", [0, 0.5, 7, 10])
def test_a_few_identical_scores_leave_room(value):
    low, high = mean_interval([value] * 5, binary=False, bounds=(0, 10))
    assert 0 <= low <= value <= high <= 10 and high - low > 3


def test_bounds_that_a_score_breaks_are_ignored():
    values = [0.2, 3, 5]
    assert mean_interval(values, binary=False, bounds=(0, 1)) == mean_interval(values, binary=False)


def test_copies_within_a_cluster_add_nothing():
    values = [1.0] * 7 + [0.0] * 3
    assert mean_interval(values * 20, binary=True, clusters=[*range(10)] * 20) == approx(
        wilson(7, 10)
    )


@pytest.mark.parametrize("n", [2, 5, 6, 30])
def test_identical_differences_get_the_sign_test(n):
    result = paired_test([0.3 - 0.2, 0.2 - 0.1] + [0.1] * (n - 2), binary=False)
    assert (result.method, result.p_value) == ("sign", approx(2 * 0.5**n))
    assert (result.ci[0] > 0) == (n >= 6)


def test_an_overwhelming_result_has_a_p_value_above_zero():
    assert 0 < paired_test([1.0] * 5000, binary=True).p_value < 1e-300


def test_rounding_is_not_a_difference():
    result = paired_test([0.1 + 0.2 - 0.3] * 20, binary=False, span=1)
    assert (result.delta, result.p_value) == (0, 1)
    assert (
        result.ci == paired_test([0.0] * 20, binary=True).ci == approx((-0.1611, 0.1611), abs=1e-4)
    )


def test_the_pass_fail_interval_always_agrees_with_the_exact_test():
    for ties in (0, 3, 200):
        for wins in range(25):
            for losses in range(1 if wins + ties == 0 else 0, 25):
                result = paired_test([1] * wins + [-1] * losses + [0] * ties, binary=True)
                low, high = result.ci
                assert -1 <= low <= result.delta <= high <= 1 and low < high
                assert (low > 0 or high < 0) == (result.p_value < 0.05)


@given(
    st.lists(finite, min_size=1, max_size=8), st.booleans(), st.none() | st.tuples(finite, finite)
)
def test_any_finite_values_give_finite_figures(values, clustered, bounds):
    clusters = [index % 3 for index in range(len(values))] if clustered else None
    result = paired_test(values, binary=False, clusters=clusters)
    interval = mean_interval(values, binary=False, bounds=bounds, clusters=clusters)
    figures = [result.delta, result.p_value, *(result.ci or ()), *(interval or ())]
    figures += [pearson(values, values[::-1]), percentile(sorted(values), 30), pairs_needed(values)]
    assert all(figure is None or math.isfinite(figure) for figure in figures)


def test_huge_values_scale():
    low, high = mean_interval([1, 2, 4], binary=False)
    assert mean_interval([1e300, 2e300, 4e300], binary=False) == approx((low * 1e300, high * 1e300))
    assert pearson([1e308, -1e308, 0], [1e-308, -1e-308, 0]) == approx(1)


@given(st.lists(st.tuples(st.floats(-1, 1), st.integers(1, 40)), max_size=4))
def test_the_sequence_agrees_with_itself_whatever_the_drift(stretches):
    sequence = BettingSequence(0.025)
    for difference, length in stretches:
        decided, p_value = sequence.decided, sequence.p_value
        for _ in range(length):
            sequence.update(difference)
        assert sequence.p_value <= p_value and decided in (0, sequence.decided)
    low, high = sequence.interval()
    assert -1 <= low <= high <= 1
    assert sequence.decided == (low > 0) - (high < 0)
    assert bool(sequence.decided) == (sequence.p_value < 0.025)
    assert sequence.count == sum(length for _, length in stretches)


@pytest.mark.parametrize("difference", [1.01, -2, math.nan])
def test_the_sequence_refuses_a_difference_out_of_range(difference):
    with pytest.raises(ValueError, match=r"\[-1, 1\]"):
        BettingSequence().update(difference)


def test_no_heavy_library_is_imported():
    code = (
        "import sys; from synth_ai.stats import agreement, moments, repeats, sequential;"
        "assert not {'numpy', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
