"""Scaling against a chosen baseline, Amdahl's law, grids, and models in two parameters."""

import itertools

import numpy as np
import pytest

import perfgrove as pg
from perfgrove.errors import NotApplicableError
from perfgrove.statistics.size_models import fit_size_model
from support import SAMPLES, write_cali

RANKS, SIZES = [2, 4, 8, 16, 32], [1000, 2000, 4000, 8000, 16000]


def write_grid(directory, compute_time, size_key="InputSize", sizes=SIZES):
    for ranks, size in itertools.product(RANKS, sizes):
        records = [("main", {"avg#inclusive#sum#time.duration": compute_time(ranks, size)})]
        write_cali(directory / f"{ranks}-{size}.cali", records, jobsize=ranks, **{size_key: size})
    return pg.read(directory)


def test_serial_fraction_of_an_amdahl_program_with_a_chosen_baseline(tmp_path):
    gf = write_grid(tmp_path, lambda ranks, size: 10 * (0.2 + 0.8 / ranks), sizes=[1000])
    result = pg.scaling(gf, baseline=8)
    assert result.table["speedup"].tolist() == pytest.approx([3 / 6, 3 / 4, 1, 3 / 2.5, 3 / 2.25])
    assert result.table["efficiency"].iloc[-1] == pytest.approx(3 / 2.25 / 4)
    assert result.table["serial_fraction"].dropna().tolist() == pytest.approx([0.2] * 4)
    assert result.amdahl[["serial_fraction", "max_speedup"]].iloc[0].tolist() == pytest.approx([0.2, 5])
    assert (
        result.findings[0].startswith("From 8 to 32 ranks") and "20.0% of it is serial" in result.findings[0]
    )
    for chart, expected in (("time", [12, 6, 3, 1.5, 0.75]), ("speedup", [0.25, 0.5, 1, 2, 4])):
        (ideal,) = [trace for trace in result.plot(chart).data if trace.name == "ideal" and len(trace.y) > 1]
        assert list(ideal.y) == pytest.approx(expected)
    with pytest.raises(pg.PerfgroveError, match=r"2, 4, 8, 16, 32\), not 3"):
        pg.scaling(gf, baseline=3)
    with pytest.raises(NotApplicableError, match="Run such a grid"):
        pg.scaling(gf, show="size_models")


def test_headline_of_exclusive_time_is_that_of_main():
    inclusive, exclusive = (
        pg.scaling(SAMPLES / "heat" / "strong", metric=name) for name in ("time (inc)", "time")
    )
    assert exclusive.findings[0] == inclusive.findings[0].replace("main", "main with its children")


@pytest.mark.parametrize("kind", ["strong", "weak"])
def test_size_model_predicts_beyond_the_grid(tmp_path, kind):
    result = pg.scaling(write_grid(tmp_path, lambda p, n: 0.5 + 0.01 * n / p + 0.25 * np.log2(p)), kind=kind)
    assert result.size_models["model"].tolist() == ["0.5 + 0.01 n / p + 0.25 log2(p)"]
    assert result.predict([1024], sizes=[1_024_000])["time"].tolist() == pytest.approx([0.5 + 10 + 2.5])


@pytest.mark.parametrize(
    "compute_time",
    [
        lambda p, n: 3 + 0 * p,
        lambda p, n: 1e-4 * n * np.log2(n) / p,
        lambda p, n: 1e-7 * n**2 + 0.5 * p,
        lambda p, n: 1 + 0.01 * n**0.5 * np.log2(p),
    ],
)
def test_size_model_extrapolates_from_noisy_data(compute_time):
    p, n = np.array(list(itertools.product(RANKS, SIZES)), float).T
    model = fit_size_model(p, n, compute_time(p, n) * np.random.default_rng(0).normal(1, 0.01, len(p)))
    assert model.evaluate(128, 64_000) == pytest.approx(compute_time(128, 64_000), rel=0.1)


def test_weak_series_are_found_where_only_the_times_show_a_total_size(tmp_path):
    result = pg.scaling(write_grid(tmp_path, lambda ranks, size: size / ranks, "cells"), kind="weak")
    assert result.table["efficiency"].tolist() == pytest.approx([1] * 23)


def test_strong_series_are_found_in_a_grid_of_sizes_per_rank(tmp_path):
    result = pg.scaling(write_grid(tmp_path, lambda ranks, size: float(size), "size_per_rank"), kind="strong")
    assert result.table["efficiency"].tolist() == pytest.approx([1] * 23)
