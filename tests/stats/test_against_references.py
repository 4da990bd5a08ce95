import itertools
import math
import random
from array import array

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.power import TTestPower
from statsmodels.stats.proportion import proportion_confint

from synth_ai.stats.agreement import cohen_kappa, pearson, spearman
from synth_ai.stats.distributions import beta_cdf, beta_quantile, t_975, t_two_sided
from synth_ai.stats.intervals import mean_interval, wilson
from synth_ai.stats.moments import percentile
from synth_ai.stats.paired import holm, mcnemar, paired_test, pairs_needed
from synth_ai.stats.repeats import pass_at_k, pass_hat_k

SHAPES = [0.5, 1, 2.5, 30, 1000, 100_000]


def normal(n, seed=0, mean=0.3):
    rng = random.Random(seed)
    return array("d", (rng.gauss(mean, 1) for _ in range(n)))


def test_known_values():
    assert wilson(10, 10) == (approx(0.7225, abs=5e-5), 1)
    assert wilson(0, 20) == (0, approx(0.1611, abs=5e-5))
    assert pass_at_k(10, 3, 5) == approx(0.9167, abs=5e-5)
    assert pass_hat_k(10, 8, 3) == approx(0.4667, abs=5e-5)
    assert mcnemar(10, 2) == approx(0.0386, abs=5e-5)


def test_the_beta_function_and_its_inverse():
    for a, b, q in itertools.product(SHAPES, SHAPES, [1e-4, 0.025, 0.5, 0.95]):
        x = special.betaincinv(a, b, q)
        assert beta_quantile(q, a, b) == approx(x, rel=1e-7, abs=0)
        assert beta_cdf(x, a, b) == approx(special.betainc(a, b, x), rel=1e-7)


@pytest.mark.parametrize("df", [1, 1.5, 4, 29, 1000, 1_000_000])
def test_the_t_distribution(df):
    assert t_975(df) == approx(stats.t.ppf(0.975, df))
    for t in (0, 0.1, -2, 12):
        assert t_two_sided(t, df) == approx(2 * stats.t.sf(abs(t), df), rel=1e-6, abs=0)


@given(st.integers(0, 300), st.integers(1, 300))
def test_wilson_and_mcnemar(a, b):
    expected = approx(proportion_confint(a, a + b, method="wilson"), abs=1e-12)
    assert wilson(a, a + b) == expected
    assert mean_interval([1.0] * a + [0.0] * b, binary=True) == expected
    assert mcnemar(a, b) == approx(stats.binomtest(a, a + b).pvalue, rel=1e-9, abs=0)


@pytest.mark.parametrize("n", [2, 10, 5000])
def test_t(n):
    values = normal(n, mean=0.03)
    reference, result = stats.ttest_1samp(values, 0), paired_test(values, binary=False)
    assert (result.pairs, result.method, result.p_value) == (n, "t", approx(reference.pvalue))
    assert result.ci == approx(tuple(reference.confidence_interval()))
    assert mean_interval(values, binary=False) == result.ci


def test_clustered_t():
    values, clusters = normal(60), [index % 12 for index in range(60)]
    options = {"cov_type": "cluster", "cov_kwds": {"groups": np.array(clusters)}, "use_t": True}
    reference = OLS(np.array(values), np.ones(60)).fit(**options)
    result = paired_test(values, binary=False, clusters=clusters)
    assert result.p_value == approx(reference.pvalues[0])
    assert result.ci == approx(tuple(reference.conf_int()[0]))
    assert mean_interval(values, binary=False, clusters=clusters) == result.ci


def test_holm():
    p_values = [0.01, 0.04, 0.03, 0.005, 0.7, 0.7]
    adjusted = holm([None, *p_values])
    assert adjusted[0] is None
    assert adjusted[1:] == approx(multipletests(p_values, method="holm")[1])


def test_pairs_needed_for_t():
    values = normal(20, seed=3, mean=0.1)
    effect = abs(np.mean(values)) / np.std(values, ddof=1)
    assert pairs_needed(values) == approx(
        TTestPower().solve_power(effect, alpha=0.05, power=0.8), abs=1.5
    )


def test_pass_k_is_the_mean_over_all_subsets():
    for n, c, k in itertools.product([6], range(7), range(1, 7)):
        subsets = list(itertools.combinations([1] * c + [0] * (n - c), k))
        assert pass_at_k(n, c, k) == approx(np.mean([any(subset) for subset in subsets]))
        assert pass_hat_k(n, c, k) == approx(np.mean([all(subset) for subset in subsets]))
    assert pass_at_k(2, 1, 3) is None and pass_hat_k(2, 1, 3) is None


def test_agreement():
    xs = [round(x) for x in normal(200)]
    ys = [round(x + noise, 1) for x, noise in zip(xs, normal(200, seed=1), strict=True)]
    assert pearson(xs, ys) == approx(stats.pearsonr(xs, ys).statistic)
    assert spearman(xs, ys) == approx(stats.spearmanr(xs, ys).statistic)
    assert cohen_kappa(xs, ys) is None
    xs, ys = [float(x > 0) for x in xs], [float(y > 0) for y in ys]
    assert cohen_kappa(xs, ys) == approx(
        cohens_kappa(stats.contingency.crosstab(xs, ys).count).kappa
    )


@given(st.lists(st.floats(-1e6, 1e6), min_size=1), st.floats(0, 100))
def test_percentile(values, q):
    assert math.isclose(percentile(sorted(values), q), np.percentile(values, q), abs_tol=1e-6)
