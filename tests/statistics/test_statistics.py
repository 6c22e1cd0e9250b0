import numpy as np
import pandas as pd
import pytest
from scipy import stats

import perfgrove as pg
from perfgrove.statistics import inference
from perfgrove.utils.arrays import Groups
from support import CASES


def summarize_sample(values):
    return inference.summarize_samples(np.array(values, float), Groups(np.zeros(len(values), int)))


def test_welch_test_matches_scipy():
    baseline, candidate = [1.0, 1.2, 0.9, 1.1, 1.05], [1.3, 1.6, 1.2]
    actual, expected = (
        inference.run_welch_test(summarize_sample(baseline), summarize_sample(candidate)),
        stats.ttest_ind(candidate, baseline, equal_var=False),
    )
    assert (actual.t[0], actual.p[0], actual.degrees_of_freedom[0]) == pytest.approx((*expected, expected.df))
    assert np.ravel(actual.compute_interval(0.9)) == pytest.approx(expected.confidence_interval(0.9))


def test_welch_test_with_unequal_sample_sizes_is_not_significant():
    files = sorted((CASES / "ttest-unequal-n").iterdir())
    sides = [
        [file for file in files if file.name[0] == letter] for letter in sorted({f.name[0] for f in files})
    ]
    test = inference.run_welch_test(*(summarize_sample(pg.read(side).table().iloc[0]) for side in sides))
    assert abs(test.t[0]) == pytest.approx(1.409, abs=1e-3)
    assert test.p[0] > 0.05


def test_zero_variance_and_single_value_samples_have_defined_results():
    assert inference.run_welch_test(summarize_sample([1, 1]), summarize_sample([1, 1])).p[0] == 1
    assert inference.run_welch_test(summarize_sample([1, 1]), summarize_sample([2, 2])).p[0] == 0
    assert np.isnan(inference.run_welch_test(summarize_sample([1]), summarize_sample([2, 3])).p[0])
    assert np.isnan(inference.compute_mean_interval(summarize_sample([1]))).all()


def test_fieller_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    groups = Groups(np.repeat(np.arange(4000), 5))
    baseline, candidate = (
        inference.summarize_samples(mean * rng.normal(1, 0.1, 20000), groups) for mean in (2, 3)
    )
    low, high = inference.compute_fieller_interval(baseline, candidate)
    assert ((low < 1.5) & (high > 1.5)).mean() == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("keys", ["narrow", "wide", "sorted", "negative", "many"])
def test_grouped_statistics_match_pandas(keys):
    rng = np.random.default_rng(1)
    key = rng.integers(0, 90_000, 200_000) if keys == "many" else rng.integers(0, 150, 400)
    key = {"wide": key * 10**9, "sorted": np.sort(key), "negative": key - 9}.get(keys, key)
    values = np.where(rng.random(len(key)) < 0.2, np.nan, rng.normal(size=len(key)))
    groups, expected = Groups(key), pd.Series(values).groupby(key)
    assert_close = np.testing.assert_allclose
    for reduction in ("mean", "min", "max"):
        assert_close(groups.combine(values, reduction), expected.agg(reduction))
    assert_close(groups.order, np.argsort(key, kind="stable"))
    assert_close(groups.first_rows, np.unique(key, return_index=True)[1])
    assert_close(np.append(values, np.nan)[groups.find_extreme(values, "max")[1]], expected.max())
    assert_close(inference.summarize_samples(values, groups).variance, expected.var())
    assert_close(inference.compute_quantiles(values, groups, [0.3])[0], expected.quantile(0.3))


def test_correlation_matches_scipy():
    x, y = np.array([1, 2, 3, 5, 8.0, 9]), np.array([2, 1, 4, 4, 9.0, np.nan])
    single_group = Groups(np.zeros(6, int))
    assert np.ravel(inference.compute_correlation(x, y, single_group)) == pytest.approx(
        tuple(stats.pearsonr(x[:5], y[:5]))
    )
    assert np.isnan(inference.compute_correlation(x, np.full(6, 0.1), single_group)).all()


def test_fieller_interval_is_unbounded_with_a_spike():
    steady = 1 + np.arange(10) / 100
    spiked = np.append(steady[:-1], 150)
    steady_sample, spiked_sample = (
        inference.summarize_samples(values, Groups(np.zeros(10, int))) for values in (steady, spiked)
    )
    assert inference.compute_fieller_interval(steady_sample, spiked_sample)[0] == 0
    assert inference.compute_fieller_interval(spiked_sample, steady_sample)[1] == np.inf
