import numpy as np
import pytest
from scipy import stats

from causal_assets.methods.estimators import DIFFERENCE, MEAN, RATE


def evidence(values, groups=None):
    groups = range(len(values)) if groups is None else groups
    return {"value": np.asarray(values, dtype=float), "group_id": np.array([str(g) for g in groups], dtype=object)}


@pytest.mark.parametrize("size", [60, 3000])
def test_the_interval_is_scipys_bootstrap(size):
    values = np.random.default_rng(0).exponential(size=size)
    (found,) = MEAN.estimate([evidence(values)], 0)
    wanted = stats.bootstrap((values,), np.mean, method="percentile", n_resamples=3000, rng=0).confidence_interval
    assert (found.low, found.high) == pytest.approx(wanted, abs=0.05 * (wanted.high - wanted.low))


def test_copies_of_a_prompt_add_no_certainty_and_nulls_do_not_count():
    values = np.random.default_rng(1).normal(size=20)
    once, copied = MEAN.estimate(
        [evidence(values), evidence([*np.repeat(values, 9), np.nan], [*np.repeat(range(20), 9), 3])], 0
    )
    assert (copied.low, copied.high, copied.n, copied.n_groups) == pytest.approx((once.low, once.high, 180, 20))


def test_a_unanimous_rate_has_the_exact_binomial_bound():
    (found,) = RATE.estimate([evidence([1] * 12)], 0)
    assert (found.low, found.high) == pytest.approx(stats.binomtest(12, 12).proportion_ci())


def test_differences_are_students_with_bonferronis_correction():
    family = np.random.default_rng(2).normal(0.4, size=(5, 30))
    for values, found in zip(family, DIFFERENCE.estimate([evidence(v) for v in family], 0), strict=True):
        assert (found.low, found.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(0.99))
    assert DIFFERENCE.estimate([evidence([0.9, 1, 0.95])], 0)[0].low == 0
    assert 0.6 < DIFFERENCE.estimate([evidence([1] * 20)], 0)[0].low < 0.7
