import json
import pickle

import numpy as np
import pandas as pd
import pytest

import perfgrove as pg
from perfgrove.errors import NotApplicableError
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from support import SAMPLES

SAME_BUILD, CHANGED_BUILD = SAMPLES / "rajaperf" / "same-build", SAMPLES / "rajaperf" / "changed-build"


def make_run_sequence(levels, noise=0.01, **metadata):
    """Return synthetic runs, one day apart, with the exclusive times `levels` by path."""
    paths, times = PathInterner(), np.array(list(levels.values()), float).T
    node = [paths.add_path(path.split("/")) for path in levels]
    times = times * np.random.default_rng(0).lognormal(0, noise, times.shape)
    rows = {
        "node": np.tile(node, len(times)),
        "run": np.repeat(range(len(times)), len(node)),
        "time": times.ravel(),
    }
    rows = {name: values[~np.isnan(times.ravel())] for name, values in rows.items()}
    dates = pd.date_range("2025-01-01", periods=len(times))
    return build_frame(paths, rows, pd.DataFrame({"source": "synthetic", "date": dates, **metadata}))


def get_steps(result):
    return sorted(zip(result.table["path"], result.table["run"], result.table["ratio"].round(1), strict=True))


def test_change_points_have_correct_run_region_and_ratio():
    levels = {
        "main": [1] * 60,
        "main/a": np.repeat([2, 3, 2], [25, 5, 30]),
        "main/b": np.repeat([4, 2], [57, 3]),
    }
    result = pg.history(make_run_sequence(levels))
    assert get_steps(result) == [("main/a", 25, 1.5), ("main/a", 30, 0.7), ("main/b", 57, 0.5)]
    largest = result.table.iloc[0]
    assert largest["at"] == pd.Timestamp("2025-02-27")
    assert (largest["before"], largest["after"]) == pytest.approx((4, 2), rel=0.02)
    assert get_steps(pg.history(make_run_sequence(levels), margin="70%")) == [("main/b", 57, 0.5)]


def test_noise_spikes_and_subthreshold_shifts_are_not_reported():
    levels = {f"f{number}": np.ones(200) for number in range(50)}
    levels["f0"][[0, 70, 120, 121, 199]] = 5
    levels["f1"][100:] = 1.03
    result = pg.history(make_run_sequence(levels))
    assert result.table.empty
    assert {"path", "at", "before", "after", "ratio"} <= set(result.table.columns)
    assert len(result.plot().data) > 0


def test_spike_affects_neither_ratio_nor_axis_range():
    times = np.repeat([1, 0.8], 10)
    times[15] = 100
    result = pg.history(make_run_sequence({"main": times}))
    assert result.table["ratio"].tolist() == pytest.approx([0.8], rel=0.02)
    traces = result.plot().data
    assert max(np.nanmax(trace.y) for trace in traces) < 3
    assert any("off the scale" in text for trace in traces for text in trace.hovertext or ())


def test_shift_in_all_regions_is_not_removed_as_run_effect():
    levels = {f"f{number:02d}": np.repeat([1, 1.3], 10) for number in range(25)}
    assert get_steps(pg.history(make_run_sequence(levels))) == [(path, 10, 1.3) for path in levels]


def test_step_is_detected_with_missing_values_and_zero_noise():
    levels = {"main": [1] * 12, "main/a": [2, 2, np.nan, 2, 2, np.nan, 4, 4, 4, np.nan, 4, 4]}
    assert get_steps(pg.history(make_run_sequence(levels, noise=0))) == [("main/a", 6, 2.0)]


def test_covarying_commit_key_is_reported():
    commits = np.repeat(["f00d123", "0ddba11", "cafe456", "ace0fba"], 3)
    gf = make_run_sequence({"main": np.repeat([1, 2], 6)}, commit=commits)
    assert pg.history(gf).table["changed"].tolist() == ["commit=cafe456"]
    assert pg.history(gf, order="commit").table["at"].tolist() == ["cafe456"]


def test_order_accepts_any_metadata_key():
    gf = make_run_sequence(
        {"main": np.repeat([2, 1], [4, 8])}, version=[f"v{number}" for number in range(12, 0, -1)]
    )
    (step,) = pg.history(gf, order="version").table.itertuples()
    assert (step.at, round(step.ratio, 1)) == ("v9", 2.0)


def test_different_configurations_form_separate_series():
    assert pg.history(
        make_run_sequence({"main": np.repeat([1, 2], 8)}, problem_size=np.repeat([10, 20], 8))
    ).table.empty
    assert pg.history(make_run_sequence({"main": [1, 2] * 8}, solver=["cg", "mg"] * 8)).findings == [
        "No significant change over time in any of 2 tested timings."
    ]


def test_insufficient_runs_or_unknown_order_key_raise_error():
    with pytest.raises(NotApplicableError, match="at least 6 runs"):
        pg.history(make_run_sequence({"main": [1] * 5}))
    with pytest.raises(NotApplicableError, match="differ in problem_size"):
        pg.history(make_run_sequence({"main": [1] * 8}, problem_size=range(8)))
    with pytest.raises(pg.PerfgroveError, match="no metadata key 'comit'"):
        pg.history(make_run_sequence({"main": [1] * 8}), order="comit")


def test_unchanged_build_has_at_most_two_steps(cli):
    result = cli("history", SAME_BUILD, "--format", "json")
    assert len(json.loads(result.out)["rows"]) <= 2


def test_changed_build_steps_at_its_first_run():
    result = pg.history([SAME_BUILD, CHANGED_BUILD], order="run")
    daxpy = result.table[result.table["path"] == "RAJAPerf/Basic/Basic_DAXPY"]
    assert sorted(zip(daxpy["variant"], daxpy["n_before"], strict=True)) == [
        ("Base_Seq", 20),
        ("RAJA_Seq", 20),
    ]
    assert (daxpy["ratio"] > 1.5).all()
    points, levels, *_ = result.plot("Basic_DAXPY", top=1).data
    assert len(points.y) == 30
    assert list(levels.x) == [-0.5, 19.5, 29.5]


def test_result_survives_pickling():
    result = pg.history(make_run_sequence({"main": np.repeat([1, 2], 6)}), metric=["time"])
    restored = pickle.loads(pickle.dumps(result))
    assert get_steps(restored) == [("main", 6, 2.0)]
    assert restored.plot("main").to_json() == result.plot("main").to_json()
