"""Slowing any subset of the candidate's values never turns `failed` into `passed`."""

import numpy as np
import pytest

import perfgrove as pg
from gate_support import SUITE, TREE, draw_cells, draw_sides, make_runs, make_suite, scale_times
from perfgrove.studies.check.permutation_test import HypothesisFamily
from perfgrove.studies.check.screening import screen_cells


def slow_random_subset(gf, rng):
    """Slow some values: whole runs, whole nodes or single rows, by factors from barely above 1 to 1,000."""
    ids = [gf.data["run"].to_numpy(), gf.data["node"].to_numpy(), np.arange(len(gf.data))][rng.integers(3)]
    is_slowed = (rng.random(ids.max() + 1) < rng.choice([0.05, 0.3, 0.7]))[ids]
    return scale_times(gf, is_slowed, np.exp(rng.uniform(0, rng.choice([0.1, 1, 7]), len(ids))))


def assert_monotone_at_boundary(baseline, candidate, is_slowed, max_factor, rng, **options):
    """Bisect for the smallest slowdown of the rows `is_slowed` that fails, and then slow further."""

    def get_verdict(gf):
        return pg.check(baseline, gf, policy={}, **options).verdict

    low, high = 1, max_factor
    for _ in range(4):
        factor = (low * high) ** 0.5
        is_failed = get_verdict(scale_times(candidate, is_slowed, factor)) == "failed"
        low, high = (low, factor) if is_failed else (factor, high)
    assert high < max_factor, "no slowdown failed the check"
    failing = scale_times(candidate, is_slowed, high)

    # These slowdowns reach the control variates: the kernels' other variants, and all other cells.
    node, run = failing.data["node"], failing.data["run"]
    slower_candidates = [
        scale_times(failing, ~is_slowed & node.isin(node[is_slowed]), high**0.5),
        scale_times(failing, ~is_slowed, high**0.25),
        # This one raises the variance of the failing cells.
        scale_times(failing, is_slowed & (run == run[is_slowed].max()), 1.4),
        slow_random_subset(failing, rng),
    ]
    assert [index for index, gf in enumerate(slower_candidates) if get_verdict(gf) == "passed"] == []


@pytest.mark.parametrize("seed", range(6))
def test_synthetic_failure_never_passes_when_slowed(seed):
    make_side, times = [(make_runs, TREE), (make_suite, SUITE)][seed % 2]
    baseline_count, candidate_count = [(3, 3), (5, 5), (9, 1)][seed % 3]
    candidate = make_side(times, 50 + seed, count=candidate_count, noise=0.04)
    assert_monotone_at_boundary(
        make_side(times, seed, count=baseline_count, noise=0.04),
        candidate,
        candidate.data["node"] == 1,
        2.5,
        np.random.default_rng(seed),
    )


@pytest.mark.parametrize(
    ("seed", "cell_count", "run_count"), [(1, 1, 5), (3, 1, 5), (5, 1, 5), (7, 5, 5), (0, 5, 3)]
)
def test_real_failure_never_passes_when_slowed(seed, cell_count, run_count, same_build):
    rng = np.random.default_rng(seed)
    baseline, candidate = draw_sides(same_build, rng, run_count)
    assert_monotone_at_boundary(baseline, candidate, draw_cells(candidate, cell_count, rng), 4, rng)


@pytest.mark.parametrize(("seed", "candidate_count"), [(0, 1), (1, 3)])
def test_real_failure_against_a_history_never_passes_when_slowed(seed, candidate_count, same_build):
    rng = np.random.default_rng(seed)
    history, candidate = draw_sides(same_build, rng, 10)
    candidate = candidate.where(source=candidate.runs["source"][: 4 * candidate_count].tolist())
    # Without the higher bound, the noise alone would rule out `passed`.
    options = {"history": True, "max_detectable": "5000%"}
    assert_monotone_at_boundary(history, candidate, draw_cells(candidate, 2, rng), 30, rng, **options)


def test_extreme_value_does_not_hide_the_other_runs():
    candidate = make_suite(SUITE | {"k00": 1.5}, 2)
    candidate = scale_times(candidate, (candidate.data["node"] == 0) & (candidate.data["run"] == 0), 1e9)
    assert pg.check(make_suite(SUITE, 1), candidate).verdict == "failed"


def test_screen_flags_persist_under_any_slowdown():
    rng, flag_count = np.random.default_rng(0), 0
    for run_count in rng.integers(3, 8, 200):
        logs = rng.normal(size=(40, 2 * run_count)) * rng.lognormal(-3, 1, (40, 1))
        logs[:10, run_count:] += rng.uniform(0, 1, (10, 1))
        family = HypothesisFamily(
            logs,
            run_count,
            np.zeros(40, int),
            np.arange(40),
            np.full(40, 0.05),
            np.zeros(40),
            np.ones(40, bool),
        )
        slowdowns = rng.exponential(rng.choice([0.02, 0.3, 5]), logs.shape) * (rng.random(logs.shape) < 0.3)
        slowdowns[:, :run_count] = 0
        is_flagged = screen_cells(family, 40).is_flagged
        assert screen_cells(family._replace(logs=logs + slowdowns), 40).is_flagged[is_flagged].all()
        flag_count += is_flagged.sum()
    assert flag_count > 500
