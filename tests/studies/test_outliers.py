"""The outlier rule that compare and check share, confidence intervals, and robustness of findings."""

import json

import numpy as np
import pytest
from scipy.stats import ttest_ind

import perfgrove as pg
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.statistics.outliers import find_outliers
from support import SAMPLES

TREE = {"main": 0.5, "main/solve": 3.0, "main/solve/dot": 2.0, "main/io": 1.0}


def make_runs(seed, count=5, factors=None, times=TREE, **metadata):
    """Return synthetic repeats with 1% noise. `factors` multiplies the exclusive time of a (path, run)."""
    paths, rng = PathInterner(), np.random.default_rng(seed)
    nodes = [paths.add_path(path.split("/")) for path in times]
    values = [
        seconds * rng.lognormal(0, 0.01) * (factors or {}).get((path, run), 1)
        for run in range(count)
        for path, seconds in times.items()
    ]
    rows = {"node": nodes * count, "run": np.repeat(range(count), len(nodes)), "time": values}
    return build_frame(
        paths, rows, [{"source": f"synthetic-{seed}-{run}", **metadata} for run in range(count)]
    )


def get_rows(result):
    return result.table.set_index("path")


def find_outlier_columns(values, split):
    logs = np.log(np.array(values, float))
    sides = (slice(split), slice(split, None))
    is_outlier = find_outliers(logs, sides, np.zeros(len(logs), int), np.ones(len(logs), bool))
    return np.flatnonzero(is_outlier[0]).tolist()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 1.01, 1.02, 1, 1.01, 1, 9, 1.02], [6]),
        ([9, 1.01, 1.02, 1, 1.01, 1, 1, 1.02], [0]),
        ([1, 1.01, 1.02, 1, 1.01, 9, 9.1, 1.02], []),
        ([1, 1.01, 1.02, 1, 2, 2.01, 2, 2.02], []),
        ([1, 1, 1, 1, 1, 1, 1.04, 1], []),
        ([1, 1.01, 1.02, 1, 1.01, 1, 9], []),
    ],
    ids=["candidate", "baseline", "intermittent", "real change", "small", "three runs"],
)
def test_only_an_isolated_spike_is_an_outlier(values, expected):
    assert find_outlier_columns([values], 4) == expected


@pytest.mark.parametrize(("slow_runs", "expected"), [([8], [8]), ([7, 8], []), ([1, 8], [1, 8])])
def test_recurring_slow_candidate_runs_are_kept(slow_runs, expected):
    values = np.random.default_rng(0).lognormal(0, 0.01, (8, 12))
    values[:, slow_runs] *= 2
    assert find_outlier_columns(values, 6) == expected


def test_spike_is_excluded_from_ancestors():
    baseline, candidate = make_runs(1), make_runs(2, factors={("main/solve/dot", 3): 50})
    result = pg.compare(baseline, candidate)
    rows = get_rows(result)
    exclusive = candidate.table("time")
    dot = exclusive.loc["main/solve/dot"].drop(3).mean()
    assert rows.loc["main/solve/dot", ["candidate", "outliers", "n_candidate"]].tolist() == pytest.approx(
        [dot, 1, 5]
    )
    assert rows.loc["main", "candidate"] == pytest.approx(dot + exclusive.drop("main/solve/dot").sum().mean())
    assert ((rows["low"] > 0.95) & (rows["high"] < 1.05)).all()
    assert "Set aside as spikes or disturbed runs: 1 value, of dot." in result.notes
    assert "Set aside as spikes or disturbed runs: 1 value, of dot." in pg.check(baseline, candidate).notes


@pytest.mark.parametrize("options", [{"keep_outliers": True}, {"reduce": "max"}])
def test_keep_outliers_and_max_reduction_include_spikes(options):
    candidate = make_runs(2, factors={("main/io", 3): 50})
    row = get_rows(pg.compare(make_runs(1), candidate, **options)).loc["main/io"]
    assert row["candidate"] == pytest.approx(
        candidate.table().loc["main/io"].agg(options.get("reduce", "mean"))
    )


@pytest.mark.parametrize("confidence", [0.95, 0.8])
def test_interval_matches_welch_test_on_logarithms(confidence):
    baseline, candidate = make_runs(1), make_runs(2, count=7, times=TREE | {"main/io": 1.5})
    row = get_rows(pg.compare(baseline, candidate, confidence=confidence)).loc["main/io"]
    logs = [np.log(side.table().loc["main/io"]) for side in (candidate, baseline)]
    expected = np.exp(ttest_ind(*logs, equal_var=False).confidence_interval(confidence))
    assert [row["low"], row["high"]] == pytest.approx(expected, rel=1e-4)


def test_single_runs_have_no_interval():
    result = pg.compare(make_runs(1, count=1), make_runs(2, count=1, times=TREE | {"main/io": 2}))
    assert all(row["low"] is None for row in json.loads(result.formatted("json"))["rows"])
    assert "low" not in result.formatted() and "The largest rise is" in result.findings[1]


@pytest.mark.parametrize(("baseline_count", "candidate_count"), [(2, 2), (3, 3), (1, 3), (1, 5), (5, 5)])
def test_findings_tree_and_flame_graph_ignore_a_spike(baseline_count, candidate_count):
    baseline = make_runs(1, baseline_count)
    candidate = make_runs(2, candidate_count, {("main/io", 1): 50}, TREE | {"main/solve/dot": 3.0})
    result = pg.compare(baseline, candidate)
    assert "1 rose" in result.findings[0] and "main/solve/dot" in result.findings[1]
    tree = result.tree()
    colours = dict(zip(tree.outline["name"], tree.outline["colour"], strict=True))
    assert (colours["io"], colours["dot"]) == ("same", "much slower")
    assert result.tree(hot_path=True).outline["name"].tolist()[-1] == "dot"
    (trace,) = candidate.plot("diff", baseline=baseline).data
    assert dict(zip(trace.customdata, trace.marker.colors, strict=True))["main/io"] == pytest.approx(
        0, abs=0.03
    )


def test_intermittent_slowdown_is_included_in_the_mean():
    candidate = make_runs(2, count=6, factors={("main/io", run): 4 for run in (1, 4)})
    row = get_rows(pg.compare(make_runs(1, count=6), candidate)).loc["main/io"]
    assert (row["ratio"], row["outliers"]) == (pytest.approx(2, rel=0.03), 0)


@pytest.mark.parametrize("count", [3, 6])
def test_hotspots_and_tunings_findings_ignore_a_spike(count):
    runs_with_spike = make_runs(1, count, {("main/io", 1): 50}, tuning="a")
    result = pg.hotspots(runs_with_spike)
    assert result.findings[0].startswith("main/solve takes the most time")
    assert get_rows(result).loc["main/io", "time"] == pytest.approx(
        runs_with_spike.table("time").loc["main/io"].mean()
    )
    assert "most of all in io" in result.notes[0]
    slower = make_runs(2, count, times={path: 1.5 * seconds for path, seconds in TREE.items()}, tuning="b")
    assert (
        "Best overall is a: in 2 comparisons it is always the fastest"
        in pg.tunings(pg.concat([runs_with_spike, slower])).findings[1]
    )


def test_overhead_findings_ignore_a_spike():
    base, raja = (
        make_runs(1, variant="Base_Seq"),
        make_runs(2, factors={("main/io", 1): 50}, variant="RAJA_Seq"),
    )
    findings = pg.overhead(pg.concat([base, raja])).findings
    assert len(findings) == 1 and "slower in 0 of 2 kernels" in findings[0]


def test_compare_and_check_exclude_the_same_outliers():
    sides = [pg.read(SAMPLES / "rajaperf" / name) for name in ("same-build", "changed-build")]
    comparison, gate = pg.compare(*sides), pg.check(*sides)
    row = comparison.table.query("variant == 'RAJA_OpenMP' and path == 'RAJAPerf/Basic/Basic_INIT3'").iloc[0]
    times = [np.sort(side.where(variant="RAJA_OpenMP").table().loc[row["path"]]) for side in sides]
    assert times[1].mean() / times[0].mean() == pytest.approx(18.66, abs=0.01)
    assert row["ratio"] == pytest.approx(times[1][:-1].mean() / times[0].mean())
    assert row["low"] < 1 < row["high"]
    assert "Basic_DAXPY (Base_Seq)" in comparison.findings[1]
    counts = [
        [note.partition(",")[0] for note in result.notes if note.startswith("Set aside")]
        for result in (comparison, gate)
    ]
    assert counts[0] == counts[1] != []
