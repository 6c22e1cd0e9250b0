import numpy as np
import pytest

import perfgrove as pg
from support import CASES, get_first_column, write_cali


def build_record_values(seconds, count, **attributes):
    return {"sum#time.duration": seconds, "sum#items": count, **attributes}


RATE = "`sum#items` / time"


@pytest.fixture
def gf(tmp_path):
    records = [
        ("main", build_record_values(1, 0)),
        ("main/a", build_record_values(1, 0)),
        ("main/a/k", build_record_values(1, 10)),
        ("main/k", build_record_values(4, 10)),
    ]
    return pg.read(write_cali(tmp_path / "a.cali", records, cells=100)).derive(rate=RATE)


def test_ratio_is_recomputed_after_merge(gf):
    assert get_first_column(gf, "rate") == {"main": 0, "main/a": 0, "main/a/k": 10, "main/k": 2.5}
    assert get_first_column(gf.flat(), "rate")["k"] == 20 / 5
    assert get_first_column(gf.callers(), "rate (inc)")["k"] == 20 / 5


def test_ratio_of_totals_has_inclusive_form(gf):
    assert get_first_column(gf, "rate (inc)") == {"main": 20 / 7, "main/a": 5, "main/a/k": 10, "main/k": 2.5}
    assert get_first_column(gf.flat(), "rate (inc)") == {"main": 20 / 7, "a": 5, "k": 4}


def test_select_recomputes_ratio_only_for_unselected_ancestors(gf):
    assert get_first_column(gf.select("main/a"), "rate (inc)") == {"main": 5, "main/a": 5}
    assert get_first_column(gf.select("**/k"), "rate (inc)")["main"] == 4


def test_suite_group_bandwidth_uses_kernel_totals():
    gf = pg.read(CASES / "group-rows-not-totals").derive(rate="bytes / time")
    assert get_first_column(gf, "rate (inc)") == pytest.approx(dict.fromkeys(gf.paths, 1000))
    assert gf.metric("rate").unit == "B/s"


def test_mean_over_ranks_and_repeats_is_ratio_of_means(tmp_path):
    for name, seconds in (("a", (1, 3)), ("b", (2, 10))):
        records = [
            ("k", build_record_values(time, 8, **{"mpi.rank": rank})) for rank, time in enumerate(seconds)
        ]
        write_cali(tmp_path / f"{name}.cali", records, build="same")
    gf = pg.read(tmp_path).derive(rate=RATE)
    assert gf.table("rate").loc["k"].tolist() == [16 / 4, 16 / 12]
    assert gf.table("rate", rank="max").loc["k"].tolist() == [8, 4]
    assert gf.table("rate", rank=1).loc["k"].tolist() == [8 / 3, 0.8]
    assert get_first_column(gf, "rate", by="build") == {"k": 32 / 16}
    assert get_first_column(gf.groupby("build").mean(), "rate") == {"k": 32 / 16}
    assert get_first_column(gf, "rate", by="build", reduce="max") == {"k": 4}


def test_mean_excludes_run_without_numerator(tmp_path):
    write_cali(tmp_path / "a.cali", [("k", build_record_values(2, 8))], build="same")
    write_cali(tmp_path / "b.cali", [("k", 100)], build="same")
    assert get_first_column(pg.read(tmp_path).derive(rate=RATE), "rate", by="build") == {"k": 4}


def test_select_and_flat_preserve_comparison_ratios():
    a, b = (pg.read(CASES / "ratio-then-filter" / name) for name in ("a.cali", "b.cali"))
    leaf = a.paths[-1]
    for sides in ((b, a), (b.select(leaf), a.select(leaf)), (b.flat(), a.flat())):
        assert set(pg.compare(*sides).table["ratio"]) == {2}


def test_formula_references_metadata_and_other_formulas(gf):
    derived = gf.derive({"per cell": "rate / cells", "milli": "1000 * `per cell`"}, unit={"milli": "m"})
    assert get_first_column(derived.flat(), "milli")["k"] == 40
    assert derived.metric("milli").unit == "m"
    assert get_first_column(pg.add_metadata(derived, {"cells": 10}), "per cell")["main/a/k"] == 1


def test_concat_evaluates_formula_for_all_runs(gf, tmp_path):
    other = pg.read(write_cali(tmp_path / "b.cali", [("main", build_record_values(2, 6))]))
    assert pg.concat([gf, other]).data["rate"].iloc[-1] == 3


def test_division_by_zero_returns_nan(gf):
    assert np.isnan(get_first_column(gf.derive(cost="time / `sum#items`"), "cost")["main"])


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        ({"x": "tiem * 2"}, "Did you mean 'time'"),
        ({"x": "items * 2"}, "`sum#items`"),
        ({"time": "time * 2"}, "is already in use"),
        ({"x": "origin * 2"}, "has no numeric value"),
        ({"x": "__import__('os').getpid()"}, "not part of the expression language"),
        ({"x": "'text'"}, "does not evaluate to a number"),
        ({"x": len}, "must be a string"),
        ({}, "a name and a formula"),
    ],
)
def test_invalid_formula_raises_error(gf, formulas, message):
    with pytest.raises(pg.PerfgroveError, match=message):
        gf.derive(formulas)


def test_inclusive_name_parses_without_backticks(tmp_path):
    gf = pg.read(write_cali(tmp_path / "a.cali", [("main", 1.0), ("main/a", 3.0)]))
    assert get_first_column(gf.derive(share="time / time (inc)"), "share") == {"main": 0.25, "main/a": 1}
    assert gf.select("time (inc) > 3.5").nodes["name"].tolist() == ["main"]


def test_callable_condition_raises_error(gf):
    for call in (gf.where, lambda condition: gf.select(where=condition)):
        with pytest.raises(pg.PerfgroveError, match="an expression must be a string"):
            call(lambda row: True)
