"""The tests behind drift, beside scipy's."""

import numpy as np
import pytest
from scipy import stats

from feedmill.report import significance

SIZES = [(15, 15), (40, 60), (20, 3_000), (500, 700)]


@pytest.mark.filterwarnings("ignore:ks_2samp")
@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("digits", [0, 9])
def test_the_gap_is_that_of_kolmogorov_and_smirnov_and_its_chance_no_less(sizes, digits):
    random = np.random.default_rng(digits)
    for shift in (0, 0.3, 1, 3):
        a, b = (
            random.normal(m, 1, n).round(digits) for m, n in zip((0, shift), sizes, strict=True)
        )
        values = np.union1d(a, b)
        counts = [np.bincount(values.searchsorted(each), minlength=len(values)) for each in (a, b)]
        found, expected = significance.of_ordered(*counts, sizes), stats.ks_2samp(a, b)
        assert found.size == pytest.approx(expected.statistic)
        assert found.chance >= expected.pvalue * 0.999
        if expected.pvalue > 1e-4:
            assert found.chance < 20 * expected.pvalue


@pytest.mark.parametrize("sizes", SIZES)
def test_the_chance_of_two_shares_bounds_fishers_closely(sizes):
    m, n = sizes
    for a in np.linspace(0, m, 7).astype(int):
        for b in np.linspace(0, n, 9).astype(int):
            found = significance.of_shares(a / m, b / n, sizes).chance
            table = [[a, m - a], [b, n - b]]
            exact = min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
            if exact > 1e-8:
                assert exact * 0.2 <= found <= exact * 100


@pytest.mark.parametrize("classes", [2, 5, 40])
def test_the_chance_of_classes_bounds_the_g_tests(classes):
    random = np.random.default_rng(classes)
    for skew in (0, 0.1, 0.3, 0.6):
        weights = 1 + skew * np.linspace(-1, 1, classes)
        a, b = random.multinomial(900, weights / classes), random.poisson(2_000 / classes, classes)
        found = significance.of_classes(a, b, (a.sum(), b.sum())).chance
        expected = stats.chi2_contingency([a, b], correction=False, lambda_="log-likelihood").pvalue
        assert expected <= found
        assert expected > 1e-12 or found < 1e-8


def test_the_size_for_two_classes_is_that_for_a_share():
    draws = 1e9, 1e9
    found = significance.of_classes(np.array([3, 97]), np.array([10, 90]), draws)
    assert found.size == pytest.approx(significance.of_shares(0.03, 0.1, draws).size)
    assert found.size == pytest.approx(0.2953, abs=1e-4)
