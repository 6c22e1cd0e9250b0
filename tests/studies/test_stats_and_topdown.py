import numpy as np
import pytest
from scipy import stats

import perfgrove as pg
from support import CASES, SAMPLES, get_public_path, write_cali

TOP_LEVEL_CATEGORIES = ["retiring", "bad_speculation", "frontend_bound", "backend_bound"]


def write_repeats(directory, times, **metadata):
    for time in times:
        write_cali(directory / f"{len(list(directory.iterdir())):02}.cali", [("main", time)], **metadata)
    return pg.read(directory)


def test_small_sample_interval_uses_student_t():
    row = pg.stats(pg.read(CASES / "ci-small-sample")).table.iloc[0]
    assert [row["low"], row["high"]] == pytest.approx([7.516, 12.484], abs=5e-4)


def test_mean_skips_absent_values():
    result = pg.stats(pg.read(CASES / "mean-skips-absent"))
    table = result.table.set_index("path")
    assert table.loc["main/ckpt", ["mean", "n"]].tolist() == [9, 1]
    assert table.loc["main", "mean"] == 7.5
    assert any("absent" in note for note in result.notes)


def test_statistics_agree_with_numpy(tmp_path):
    times = [3.0, 1, 4, 1.5, 9, 2.6]
    row = pg.stats(write_repeats(tmp_path, times), percentiles=[10, 99.5]).table.iloc[0]
    expected = [np.median(times), np.std(times, ddof=1), 1, 9, *np.percentile(times, [10, 99.5])]
    assert row[["median", "std", "min", "max", "p10", "p99.5"]].tolist() == pytest.approx(expected)


def test_by_splits_repeats_without_pooling_configurations(tmp_path):
    write_repeats(tmp_path, [1, 3], hostname="a", size=1)
    write_repeats(tmp_path, [5], hostname="b", size=1)
    gf = write_repeats(tmp_path, [100], hostname="a", size=2)
    assert pg.stats(gf).table["mean"].tolist() == [3, 100]
    assert pg.stats(gf, by="hostname").table["mean"].tolist() == [2, 100, 5]
    assert pg.stats(gf, by="hostname", config=[]).table["n"].tolist() == [3, 1]


@pytest.mark.parametrize(
    ("times", "runs"), [([10, 10.2, 9.9, 20, 10.1], [3]), ([10, 10, 10, 10.1, 10], []), ([10, 10.1, 20], [])]
)
def test_outlier_requires_distance_and_five_repeats(tmp_path, times, runs):
    assert pg.stats(write_repeats(tmp_path, times)).outliers["run"].tolist() == runs


def test_correlation_agrees_with_scipy(tmp_path):
    times, misses = [1.0, 2, 3, 4, 5], [1.0, 9, 4, 16, 99]
    for time, count in zip(times, misses, strict=True):
        write_cali(tmp_path / f"{time}.cali", [("main", {"sum#time.duration": time, "sum#misses": count})])
    row = pg.stats(pg.read(tmp_path), correlate="sum#misses").table.iloc[0]
    expected = [*stats.pearsonr(times, misses), stats.spearmanr(times, misses)[0]]
    assert row[["pearson", "p", "spearman"]].tolist() == pytest.approx(expected)


def test_editing_table_does_not_modify_frame(tmp_path):
    gf = write_repeats(tmp_path, [2])
    table = pg.stats(gf).table
    table.loc[0, "mean"] = 7
    assert gf.data["time (inc)"].tolist() == [2]


def write_counter_profile(path, regions, prefix="any#topdown.", **metadata):
    records = [
        (region, {"sum#time.duration": time, **{prefix + name: value for name, value in values.items()}})
        for region, (time, values) in regions.items()
    ]
    return pg.read(write_cali(path, records, **metadata))


def build_fractions(*fractions, **subcategories):
    return dict(zip(TOP_LEVEL_CATEGORIES, fractions, strict=True)) | subcategories


def test_group_fractions_are_computed_from_leaves():
    table = pg.topdown(pg.read(CASES / "group-rows-not-totals")).table
    assert table["backend_bound"].tolist() == pytest.approx([0.8, 0.9, 0.7])


def test_quartz_is_backend_bound_and_every_level_adds_up():
    result = pg.topdown(pg.read(get_public_path("thicket/quartz-gcc-O3")))
    assert result.table.loc[0, ["backend_bound", "bottleneck"]].tolist() == [
        pytest.approx(0.85, abs=0.01),
        "backend_bound",
    ]
    for level in (1, 2, 3):
        assert sum(np.array(bar.x) for bar in result.plot(level, top=99).data) == pytest.approx(1, abs=0.02)


def test_leaves_are_time_weighted_and_coverage_is_reported(tmp_path):
    regions = {
        "main": (4, build_fractions(0, 0, 1, 0)),
        "main/a": (3, build_fractions(1, 0, 0, 0)),
        "main/b": (1, build_fractions(0.2, 0, 0, 0.8)),
    }
    table = pg.topdown(write_counter_profile(tmp_path / "a.cali", regions)).table
    assert table.loc[0, [*TOP_LEVEL_CATEGORIES, "coverage"]].tolist() == pytest.approx([0.8, 0, 0, 0.2, 0.5])
    assert table["bottleneck"].tolist() == ["retiring", "retiring", "backend_bound"]


def test_lower_levels_of_every_caliper_become_fractions_of_slots(tmp_path):
    expected = {"branch_mispredict": 0.08, "frontend_latency": 0.05, "memory_bound": 0.45, "core_bound": 0.15}
    haswell = build_fractions(
        0.1, 0.1, 0.2, 0.6, branch_mispredict=0.8, frontend_latency=0.25, memory_bound=0.6, core_bound=0.2
    )
    haswell |= {"l1_bound": 0.1, "l2_bound": 0.1, "l3_bound": 0.05, "ext_mem_bound": 0.05}
    sapphire = build_fractions(0.1, 0.1, 0.2, 0.6, heavy_ops=0.01, **expected)
    percent = {"retiring": 10, "bad_spec": 10, "fe_bound": 20, "be_bound": 60}
    percent |= {"br_mispred": 8, "fetch_lat": 5, "mem_bound": 45, "core_bound": 15}
    frames = [
        write_counter_profile(tmp_path / "a.cali", {"main": (1, haswell)}, cluster="a"),
        write_counter_profile(tmp_path / "b.cali", {"main": (1, sapphire)}, cluster="b"),
        write_counter_profile(tmp_path / "c.cali", {"main": (1, percent)}, "avg#topdown.", cluster="c"),
    ]
    table = pg.topdown(pg.concat(frames)).table
    assert (
        table[[*TOP_LEVEL_CATEGORIES, *expected]].to_numpy().tolist()
        == [pytest.approx([0.1, 0.1, 0.2, 0.6, *expected.values()])] * 3
    )
    assert table["ext_mem_bound"][0] == pytest.approx(0.35 * 0.75)
    assert table["detail"].tolist() == ["ext_mem_bound", "memory_bound", "memory_bound"]


def test_negative_values_and_bad_sums_are_flagged_and_kept(tmp_path):
    regions = {
        "a": (1, build_fractions(0.5, -0.1, 0.1, 0.5)),
        "b": (1, build_fractions(0.5, 0.1, 0.1, 0.5)),
        "c": (1, build_fractions(1, 0, 0, 0)),
    }
    result = pg.topdown(write_counter_profile(tmp_path / "a.cali", regions))
    assert result.table["flag"].tolist() == ["negative", "sum is not 1", ""]
    assert min(result.plot().data[1].x) == pytest.approx(-0.1)
    assert result.table["sum"].tolist() == pytest.approx([1, 1.2, 1])


def test_without_counters_topdown_names_the_option(cli):
    result = cli("topdown", SAMPLES / "heat/strong")
    assert (result.code, "topdown.toplevel" in result.err) == (2, True)
