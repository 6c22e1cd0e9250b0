"""The interface that the single-frame studies share: paths, metric lists, errors, pickling and plots."""

import inspect
import pickle
import typing

import pytest

import perfgrove as pg
from perfgrove.errors import NotApplicableError
from perfgrove.model.result import Result
from support import CASES, SAMPLES, write_cali

HEAT = SAMPLES / "heat" / "strong"
SUITE = SAMPLES / "rajaperf" / "suite"
STUDY_INPUTS = {
    "clusters": HEAT,
    "design": HEAT,
    "hotspots": HEAT,
    "imbalance": HEAT,
    "overhead": CASES / "variant-in-root",
    "rates": CASES / "group-rows-not-totals",
    "roofline": SUITE / "Base_Seq-default.cali",
    "saturation": SAMPLES / "rajaperf" / "sizes",
    "scaling": HEAT,
    "stats": CASES / "ci-small-sample",
    "topdown": CASES / "group-rows-not-totals",
    "tunings": sorted(SUITE.glob("RAJA_Seq-*.cali")),
}


@pytest.mark.parametrize(("name", "source"), STUDY_INPUTS.items())
def test_study_reads_paths_and_returns_picklable_result_with_typed_plot(name, source):
    study = getattr(pg, name)
    result = study(source)
    assert type(result) is typing.get_type_hints(study)["return"] is not Result
    assert result.table.equals(study(pg.read(source)).table)

    restored = pickle.loads(pickle.dumps(result))
    assert repr(restored) == repr(result)
    assert restored.plot().to_json() == result.plot().to_json()
    for view_name in set(getattr(result, "view_names", ())) - {"predictions", "size_models"}:
        assert getattr(restored, view_name).equals(study(source, show=view_name).table)

    options = inspect.signature(result.plot).parameters
    assert all(option.annotation is not option.empty for option in options.values())
    with pytest.raises(pg.PerfgroveError, match=f"options are: {', '.join(options) or 'none'}"):
        result.plot(colour="red")


@pytest.mark.parametrize(
    "name",
    [
        "clusters",
        "imbalance",
        "overhead",
        "portability",
        "rates",
        "roofline",
        "saturation",
        "scaling",
        "topdown",
        "tunings",
    ],
)
def test_study_raises_not_applicable_error_for_serial_time_profile(tmp_path, name):
    with pytest.raises(NotApplicableError):
        getattr(pg, name)(write_cali(tmp_path / "run.cali", [("main", 1.0)]))


@pytest.mark.parametrize(("name", "column"), [("hotspots", "value"), ("stats", "mean")])
def test_metrics_of_different_units_are_reported_without_unit(tmp_path, name, column):
    path = write_cali(tmp_path / "run.cali", [("main", {"sum#time.duration": 2.0, "sum#misses": 7.0})])
    result = getattr(pg, name)(path, metric=["time", "sum#misses"])
    assert result.table.set_index("metric")[column].to_dict() == {"time": 2, "sum#misses": 7}
    assert result.units[column] == ""


def test_imbalance_accepts_only_metrics_of_one_unit():
    gf = pg.read(HEAT / "ranks-4.cali")
    assert set(pg.imbalance(gf, metric=["time", "time (inc)"]).table["metric"]) == {"time", "time (inc)"}
    with pytest.raises(pg.PerfgroveError, match="different units"):
        pg.imbalance(gf, metric=["time", "calls"])


@pytest.mark.parametrize("name", ["overhead", "scaling", "tunings"])
def test_single_metric_study_accepts_list_of_one_and_rejects_longer_list(name):
    study, gf = getattr(pg, name), pg.read(STUDY_INPUTS[name])
    assert study(gf, metric=["time"]).table.equals(study(gf, metric="time").table)
    with pytest.raises(pg.PerfgroveError, match="takes one metric"):
        study(gf, metric=["time", "time (inc)"])
