"""The gate on synthetic call trees and suites, whose true changes are known."""

import dataclasses
import pickle
import shutil

import numpy as np
import pytest
from scipy.stats import ttest_ind

import perfgrove as pg
from gate_support import SUITE, TREE, get_paths_with_verdict, get_row, make_runs, make_suite, scale_times
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.model.metrics import Metric
from support import CASES, SAMPLES, write_cali

SAME_BUILD = SAMPLES / "rajaperf" / "same-build"


def test_equal_sides_pass():
    result = pg.check(make_runs(TREE, 1), make_runs(TREE, 2))
    assert (result.verdict, result.exit_code, get_paths_with_verdict(result, "unchanged")) == (
        "passed",
        0,
        set(TREE),
    )
    result.assert_ok()


def test_regression_is_attributed_to_the_region_not_its_ancestors():
    for metric in (None, "time (inc)"):
        result = pg.check(make_runs(TREE, 1), make_runs(TREE | {"main/solve/dot": 4.5}, 2), metric=metric)
        assert get_paths_with_verdict(result, "regressed") == {"main/solve/dot"}
        assert result.table["path"][0] == "main/solve/dot"
        assert result.table["low"][0] < 1.5 < result.table["high"][0]
        assert result.overall["ratio"].item() == pytest.approx(8 / 6.5, rel=0.02)
    assert not result
    with pytest.raises(AssertionError, match="main/solve/dot"):
        result.assert_ok(allow_undecided=True)


def test_nonadditive_inclusive_metric_reports_the_deepest_region():
    baseline, candidate = (
        {"a": 10, "a/b": 8, "a/b/c": 6, "a/d": 1},
        {"a": 16, "a/b": 14, "a/b/c": 12, "a/d": 2},
    )
    sides = [make_runs(times, seed, metric="elapsed") for seed, times in enumerate((baseline, candidate))]
    assert get_paths_with_verdict(pg.check(*sides, metric="elapsed"), "regressed") == {"a/b/c", "a/d"}


def test_slowdown_within_margin_passes():
    sides = (
        make_runs(TREE, 1, noise=0.002),
        make_runs({path: 1.03 * time for path, time in TREE.items()}, 2, noise=0.002),
    )
    assert pg.check(*sides).verdict == "passed"
    assert get_paths_with_verdict(pg.check(*sides, margin="1%"), "regressed") == set(TREE)


@pytest.mark.parametrize("path", ["main/solve/log", "checkpoint"])
def test_new_region_regresses_only_above_the_floor(path):
    result = pg.check(make_runs(TREE, 1), make_runs(TREE | {path: 0.3}, 2))
    assert get_paths_with_verdict(result, "regressed") == {path}
    assert np.isnan(get_row(result, path)["ratio"])
    assert get_row(result, path)["candidate"] == pytest.approx(0.3, rel=0.02)
    negligible_result = pg.check(make_runs(TREE, 1), make_runs(TREE | {path: 0.003}, 2))
    assert (negligible_result.verdict, get_paths_with_verdict(negligible_result, "new")) == ("passed", {path})


def test_new_annotation_without_added_time_passes():
    result = pg.check(
        make_runs(TREE, 1), make_runs(TREE | {"main/io": 0.1, "main/io/a": 0.9, "main/io/b": 1.0}, 2)
    )
    assert (result.verdict, get_paths_with_verdict(result, "new")) == ("passed", {"main/io/a", "main/io/b"})
    assert not get_paths_with_verdict(result, "improved")


def test_new_regions_that_add_net_time_regress():
    result = pg.check(
        make_runs(TREE, 1), make_runs(TREE | {"main/io": 0.0, "main/io/a": 1.5, "main/io/b": 1.5}, 2)
    )
    assert get_paths_with_verdict(result, "regressed") == {"main/io/a", "main/io/b"}


def test_parent_regression_is_not_attributed_to_small_new_child():
    result = pg.check(make_runs(TREE, 1), make_runs(TREE | {"main/io": 4.0, "main/io/log": 0.001}, 2))
    assert get_paths_with_verdict(result, "regressed") == {"main/io"}


def test_removed_region_is_missing_and_its_parent_does_not_regress():
    result = pg.check(make_runs(TREE, 1), make_runs({"main": 0.5, "main/solve": 4.0, "main/io": 2.0}, 2))
    assert (result.verdict, get_paths_with_verdict(result, "missing")) == ("failed", {"main/solve/dot"})
    assert not get_paths_with_verdict(result, "regressed")


def test_intermittent_sampled_regions_cause_no_false_positive():
    def make_sampled_run(seed):
        rng = np.random.default_rng(seed)
        counts = {f"main/f{number}": rng.poisson(1.2) for number in range(400)} | {
            "main/hot": rng.poisson(9000)
        }
        return make_runs({path: count / 1000 for path, count in counts.items() if count}, seed, 1, noise=0)

    frames = [make_sampled_run(seed) for seed in range(20)]
    for first in (0, 10):
        assert pg.check(pg.concat(frames[first : first + 5]), pg.concat(frames[first + 5 : first + 10]))


def test_region_below_noise_floor_does_not_regress():
    sides = make_runs(TREE | {"main/tick": 2e-6}, 1), make_runs(TREE | {"main/tick": 6e-6}, 2)
    assert pg.check(*sides).verdict == "passed"
    assert get_paths_with_verdict(pg.check(*sides, noise_floor=0), "regressed") == {"main/tick"}


def test_regions_below_noise_floor_fail_the_aggregate_test():
    tree = {f"main/f{number}": 1e-3 for number in range(12_000)}
    result = pg.check(make_runs(tree, 1), make_runs(dict.fromkeys(tree, 1.2e-3), 2))
    assert (result.verdict, result.overall["verdict"].item()) == ("failed", "regressed")


def test_noisy_regions_do_not_mask_a_stable_region():
    def make_side(seed, solve_time):
        steady, noisy = make_runs({"solve": solve_time}, seed, noise=0.003), make_runs(SUITE, seed, noise=0.3)
        paths = PathInterner()
        node = [paths.add_path([name]) for gf in (steady, noisy) for name in gf.paths[gf.data["node"]]]
        columns = {name: np.append(steady.data[name], noisy.data[name]) for name in ("run", "time")}
        return build_frame(paths, {"node": node, **columns}, steady.runs)

    assert get_paths_with_verdict(pg.check(make_side(1, 100), make_side(2, 112)), "regressed") == {"solve"}


def test_gpu_time_regresses_independently_of_host_time():
    baseline, candidate = (
        make_runs(TREE, seed, extra_columns={"gpu time": {"main/solve/dot": gpu}})
        for seed, gpu in ((1, 2), (2, 3))
    )
    regressed = pg.check(baseline, candidate).table.query("verdict == 'regressed'")
    assert regressed[["path", "metric"]].to_numpy().tolist() == [["main/solve/dot", "gpu time"]]
    assert "Not tested: the candidate has no gpu time." in pg.check(baseline, make_runs(TREE, 3)).notes


def test_regression_is_detected_at_depth_10000():
    def make_chain(seed, last):
        paths = PathInterner()
        paths.add_path(["f"] * 10_000)
        times = np.random.default_rng(seed).lognormal(0, 0.01, (5, 10_000)) * np.append(np.ones(9_999), last)
        rows = {"node": np.tile(range(10_000), 5), "run": np.repeat(range(5), 10_000), "time": times.ravel()}
        return build_frame(paths, rows, [{"source": "synthetic"}] * 5)

    assert [
        path.count("f")
        for path in get_paths_with_verdict(pg.check(make_chain(1, 5), make_chain(2, 10)), "regressed")
    ] == [10_000]


def test_higher_is_better_inverts_the_direction():
    def make_side(seed, value, name, unit):
        return make_runs(
            {"a": value, "b": 5}, seed, metric=name, definitions=[Metric(name, unit, merge="none")]
        )

    decrease = pg.check(make_side(1, 10, "rate", "B/s"), make_side(2, 8, "rate", "B/s"), metric="rate")
    assert get_paths_with_verdict(decrease, "regressed") == {"a"}
    assert get_row(decrease, "a")["low"] < 0.8 < get_row(decrease, "a")["high"]
    sides = make_side(1, 10, "score", ""), make_side(2, 12, "score", "")
    assert get_paths_with_verdict(pg.check(*sides, metric="score"), "regressed") == {"a"}
    assert get_paths_with_verdict(pg.check(*sides, metric="score", higher_is_better=True), "improved") == {
        "a"
    }


def test_derived_metric_regression_is_detected():
    def make_side(times, seed):
        gf = make_suite(times, seed, extra_columns={"bytes": 8e9}, threads=2)
        return gf.derive(bandwidth="bytes / time", per_thread="bytes / time / threads")

    sides = make_side(SUITE, 1), make_side(SUITE | {"k03": 8.0}, 2)
    result = pg.check(*sides, metric="bandwidth")
    assert get_paths_with_verdict(result, "regressed") == {"k03"}
    assert get_row(result, "k03")[["baseline", "candidate"]].tolist() == pytest.approx([2e9, 1e9], rel=0.02)
    assert get_paths_with_verdict(
        pg.check(*sides, metric="per_thread", higher_is_better=True), "regressed"
    ) == {"k03"}


def test_unknown_config_key_error_suggests_a_valid_key():
    with pytest.raises(pg.PerfgroveError, match="Did you mean 'compiler'"):
        pg.check(make_runs(TREE, 1, compiler="gcc"), make_runs(TREE, 2, compiler="gcc"), config="compilr")


def test_negative_values_are_undecided():
    sides = [
        make_runs({"a": -seed}, seed, metric="x", definitions=[Metric("x", merge="none")]) for seed in (1, 2)
    ]
    assert pg.check(*sides, metric="x").verdict == "undecided"


def test_deterministic_counts_need_one_run():
    baseline, candidate = (
        make_runs(TREE, seed, 1, extra_columns={"calls": {"main": 1, "main/io": io}})
        for seed, io in ((1, 10), (2, 12))
    )
    result = pg.check(baseline, candidate, metric="calls")
    assert (get_paths_with_verdict(result, "regressed"), get_row(result, "main/io")["ratio"]) == (
        {"main/io"},
        1.2,
    )
    assert pg.check(
        baseline, make_runs(TREE, 3, 1, extra_columns={"calls": {"main": 1, "main/io": 10}}), metric="calls"
    )


def test_kernels_are_normalized_per_rep():
    doubled_reps = make_suite({name: 2 * time for name, time in SUITE.items()}, 2, {"reps": 20})
    result = pg.check(make_suite(SUITE, 1), doubled_reps)
    assert result.verdict == "passed"
    assert result.table["ratio"].between(0.97, 1.03).all()


def test_removed_or_zero_rep_kernel_is_missing_and_new_kernel_passes():
    others = {name: time for name, time in SUITE.items() if name != "k00"} | {"extra": 50}
    result = pg.check(
        make_suite(SUITE, 1), make_suite(others, 2, {"reps": dict.fromkeys(others, 10) | {"k01": 0}})
    )
    assert (get_paths_with_verdict(result, "missing"), get_paths_with_verdict(result, "new")) == (
        {"k00", "k01"},
        {"extra"},
    )
    assert pg.check(make_suite(SUITE, 1), make_suite(SUITE | {"extra": 50}, 2)).verdict == "passed"


def test_wrong_checksum_fails_with_one_run():
    wrong = make_suite(SUITE, 2, {"checksum failed": {"k03": 1}}, count=1)
    result = pg.check(make_suite(SUITE, 1, count=1), wrong)
    assert (result.verdict, get_paths_with_verdict(result, "wrong checksum")) == ("failed", {"k03"})
    assert pg.check(make_suite(SUITE, 1, count=1), wrong, ignore="k03").verdict == "undecided"


def test_changed_checksum_adds_a_note():
    baseline, candidate = (
        make_suite(SUITE, seed, {"checksum": {"k01": 7, "k02": value}}) for seed, value in ((1, 5), (2, 6))
    )
    assert (
        "The checksum is not the baseline's, so the results changed: k02."
        in pg.check(baseline, candidate).notes
    )


def test_kernel_with_different_problem_size_is_undecided():
    baseline, candidate = (
        make_suite(
            SUITE, seed, {"ProblemSize": {"k02": size}}, definitions=[Metric("ProblemSize", merge="constant")]
        )
        for seed, size in ((1, 100), (2, 50))
    )
    result = pg.check(baseline, candidate)
    assert result.verdict == "undecided"
    assert np.isnan(get_row(result, "k02")["ratio"])


def test_reported_ratios_are_not_adjusted_for_the_run_effect():
    factors = dict.fromkeys(SUITE, 4.0) | {"k00": 1.5, "k01": 1.0}
    result = pg.check(
        make_suite(SUITE, 1), make_suite({name: SUITE[name] * factors[name] for name in SUITE}, 2)
    )
    assert get_paths_with_verdict(result, "regressed") == set(SUITE) - {"k01"}
    assert get_paths_with_verdict(result, "unchanged") == {"k01"}
    assert dict(zip(result.table["path"], result.table["ratio"], strict=True)) == pytest.approx(
        factors, rel=0.03
    )


def test_improved_run_effect_causes_no_false_regression():
    faster = {name: time / 2 for name, time in SUITE.items()} | {
        name: SUITE[name] for name in list(SUITE)[:8]
    }
    for seed in range(5):
        assert (
            pg.check(make_suite(SUITE, seed, noise=0.1), make_suite(faster, 10 + seed, noise=0.1)).verdict
            == "passed"
        )


def test_aggregate_test_detects_slowdown_below_kernel_noise():
    many = {f"k{number}": 1.0 for number in range(200)}
    result = pg.check(make_suite(many, 1, noise=0.2), make_suite(dict.fromkeys(many, 1.15), 2, noise=0.2))
    assert result.overall[["of", "verdict"]].to_numpy().tolist() == [["typical kernel", "regressed"]]
    assert result.verdict == "failed"


@pytest.mark.parametrize("side_index", [0, 1])
def test_outliers_neither_mask_nor_cause_a_regression(side_index):
    for slower, expected in ((1.12, {"k00"}), (1, set())):
        for is_whole_run in (True, False):
            sides = [make_suite(SUITE, 1, noise=0.005), make_suite(SUITE | {"k00": slower}, 2, noise=0.005)]
            data = sides[side_index].data
            sides[side_index] = scale_times(
                sides[side_index], (data["run"] == 2) & (is_whole_run | (data["node"] == 0)), 1.8
            )
            result = pg.check(*sides)
            assert (get_paths_with_verdict(result, "regressed"), bool(result)) == (expected, not expected)
            assert get_row(result, "k00")["ratio"] == pytest.approx(slower, rel=0.015)
            assert any(note.startswith("Set aside") for note in result.notes)


def test_bimodal_kernel_does_not_regress():
    baseline = make_suite(SUITE, 1, noise=0.001)
    baseline = scale_times(baseline, (baseline.data["run"] < 3) & (baseline.data["node"] < 3), 0.85)
    assert pg.check(baseline, make_suite(SUITE, 2, noise=0.001)).verdict == "passed"


@pytest.mark.parametrize(
    ("cell_count", "factor", "verdict"), [(1, 1.2, "undecided"), (1, 3, "failed"), (3, 1.2, "failed")]
)
def test_three_runs_need_more_than_one_gap_of_the_size_of_the_noise(cell_count, factor, verdict):
    def make_side(seed, slower):
        gf = make_suite(SUITE, seed, count=3, noise=0.003)
        # A third of the kernels have a second mode, in one run of each side.
        gf = scale_times(gf, (gf.data["node"] >= 20) & (gf.data["run"] == gf.data["node"] % 3), 1.2)
        return scale_times(gf, gf.data["node"] < cell_count, slower)

    assert pg.check(make_side(1, 1), make_side(2, factor)).verdict == verdict


def test_wrong_checksum_in_new_variant_fails():
    candidate = [
        make_suite(SUITE, 2, variant="A"),
        make_suite(SUITE, 3, {"checksum failed": {"k03": 1}}, variant="B"),
    ]
    first_row = pg.check(make_suite(SUITE, 1, variant="A"), pg.concat(candidate)).table.iloc[0]
    assert first_row[["variant", "path", "verdict"]].tolist() == ["B", "k03", "wrong checksum"]


def test_false_positive_rate_is_low_in_a_small_noisy_tree():
    rng = np.random.default_rng(0)
    pool = make_runs(TREE, 0, 40, noise=0.2)
    verdicts = []
    for _ in range(30):
        sources = pool.runs["source"].take(rng.permutation(40)).tolist()
        verdicts.append(pg.check(pool.where(source=sources[:5]), pool.where(source=sources[5:10])).verdict)
    # At rates of 1% and 4%, 30 checks exceed each of these bounds with a probability of about 4%.
    assert verdicts.count("failed") <= 1
    assert verdicts.count("undecided") <= 3


@pytest.mark.parametrize(("baseline_count", "candidate_count"), [(3, 3), (4, 4), (3, 7), (12, 12)])
def test_regression_is_detected_with_three_or_more_runs(baseline_count, candidate_count):
    result = pg.check(
        make_runs(TREE, 1, baseline_count), make_runs(TREE | {"main/io": 3}, 2, candidate_count)
    )
    assert get_paths_with_verdict(result, "regressed") == {"main/io"}
    assert (
        pg.check(make_runs(TREE, 1, baseline_count), make_runs(TREE, 2, candidate_count)).verdict == "passed"
    )


def test_configurations_with_different_run_counts_are_tested():
    def make_side(seed, io):
        return pg.concat(
            [make_runs(TREE, seed, 3, case="a"), make_runs(TREE | {"main/io": io}, seed + 5, 6, case="b")]
        )

    regressed = pg.check(make_side(1, 2), make_side(2, 3)).table.query("verdict == 'regressed'")
    assert regressed[["case", "path"]].to_numpy().tolist() == [["b", "main/io"]]


@pytest.mark.parametrize("count", [1, 2])
def test_too_few_runs_are_undecided(count):
    unchanged_result = pg.check(make_runs(TREE, 1), make_runs(TREE, 2, count))
    assert (
        unchanged_result.verdict,
        unchanged_result.exit_code,
        get_paths_with_verdict(unchanged_result, "unchanged"),
    ) == ("undecided", 3, set())
    unchanged_result.assert_ok(allow_undecided=True)
    with pytest.raises(AssertionError, match="too few runs"):
        unchanged_result.assert_ok()
    slower_result = pg.check(make_runs(TREE, 1), make_runs(TREE | {"main/io": 3}, 2, count))
    assert (slower_result.verdict, get_paths_with_verdict(slower_result, "suspect")) == (
        "undecided",
        {"main/io"},
    )


def test_six_runs_against_two_are_not_significant():
    directory = CASES / "ttest-unequal-n"
    result = pg.check(str(directory / "a*.cali"), str(directory / "b*.cali"))
    (main,) = result.table.itertuples()
    assert (result.verdict, main.verdict, main.n_baseline, main.n_candidate) == ("undecided", "suspect", 6, 2)
    interval = ttest_ind(np.log([10.5, 12.5]), np.log([9, 10, 11] * 2), equal_var=False).confidence_interval()
    assert (main.low, main.high) == pytest.approx(np.exp(interval))
    assert main.low < 1 < main.high


def test_detectable_slowdown_matches_empirical_power():
    unchanged = [
        pg.check(make_suite(SUITE, s, noise=0.1), make_suite(SUITE, 50 + s, noise=0.1)) for s in range(5)
    ]
    assert unchanged[0].runs_needed > 5
    detectable = np.median([result.detectable for result in unchanged])
    detection_counts = {}
    for fraction in (0.3, 1.2):
        slower = SUITE | {"k00": 1 + fraction * detectable}
        results = [
            pg.check(make_suite(SUITE, s, noise=0.1), make_suite(slower, 50 + s, noise=0.1))
            for s in range(12)
        ]
        detection_counts[fraction] = sum(
            "k00" in get_paths_with_verdict(result, "regressed") for result in results
        )
    assert detection_counts[0.3] <= 3
    assert detection_counts[1.2] >= 9


@pytest.mark.parametrize("key", ["problem_size", "ranks", "threads", "tuning"])
def test_different_workload_raises_error(key):
    for config in (None, "case"):
        with pytest.raises(pg.PerfgroveError, match=rf"different work.*{key} 2 → 4"):
            pg.check(
                make_runs(TREE, 1, case="a", **{key: 2}),
                make_runs(TREE, 2, case="a", **{key: 4}),
                config=config,
            )


def test_different_compiler_and_host_add_notes():
    result = pg.check(
        make_runs(TREE, 1, compiler="gcc", hostname="a1"), make_runs(TREE, 2, compiler="clang", hostname="b1")
    )
    assert result.verdict == "passed"
    assert result.notes[0] == "The sides differ in compiler gcc → clang."
    assert "different hosts" in result.notes[1]


def test_disjoint_call_paths_raise_error():
    with pytest.raises(pg.PerfgroveError, match="share no call path"):
        pg.check(make_runs({"a": 1}, 1), make_runs({"b": 1}, 2))


def test_identical_runs_are_detected_in_copies_and_snapshots(tmp_path):
    originals = [SAME_BUILD / f"0{number}" for number in range(1, 6)]
    for directory in originals:
        shutil.copytree(directory, tmp_path / "copy" / directory.name)
    gf = pg.read(originals)
    pg.write(gf, tmp_path / "old.grove")
    for baseline in (gf, tmp_path / "copy", tmp_path / "old.grove"):
        result = pg.check(baseline, gf)
        assert (result.verdict, result.reason) == (
            "undecided",
            "the candidate's runs are the same as the baseline's",
        )


def test_shared_runs_count_for_the_baseline_only():
    baseline = make_runs(TREE, 1)
    result = pg.check(baseline, pg.concat([baseline, make_runs(TREE | {"main/io": 3}, 2)]))
    assert (get_paths_with_verdict(result, "regressed"), set(result.table["n_candidate"])) == (
        {"main/io"},
        {5},
    )


def test_copies_of_one_run_are_not_repeats(tmp_path):
    for side, time in (("old", 1.0), ("new", 1.01)):
        for copy in range(5):
            write_cali(tmp_path / side / f"{copy}.cali", [("main", time)])
    result = pg.check(tmp_path / "old", tmp_path / "new")
    assert (result.verdict, result.table["n_baseline"].item()) == ("undecided", 1)


def test_copies_are_detected_without_time_metrics():
    options = {"metric": "samples", "definitions": [Metric("samples", "count")]}
    baseline = make_runs(TREE, 1, **options)
    assert (
        pg.check(baseline, dataclasses.replace(baseline, runs=baseline.runs.assign(source="copy"))).verdict
        == "undecided"
    )
    assert pg.check(*(make_runs(TREE, seed, noise=0, **options) for seed in (1, 2))).verdict == "passed"


def test_result_survives_pickling():
    result = pg.check(
        make_runs(TREE, 1, compiler="gcc"), make_runs(TREE | {"main/io": 3}, 2, compiler="clang")
    )
    restored = pickle.loads(pickle.dumps(result))
    assert (restored.verdict, [note.code for note in restored.notes]) == ("failed", ["sides-differ"])
    assert restored.formatted("json") == result.formatted("json")
    assert restored.plot(top=2).to_json() == result.plot(top=2).to_json()
    with pytest.raises(pg.PerfgroveError, match="options are: top"):
        restored.plot(rows=2)


def test_metric_list_tests_each_metric():
    baseline, candidate = (
        make_runs(TREE, seed, extra_columns={"calls": {"main/io": calls}})
        for seed, calls in ((1, 10), (2, 12))
    )
    result = pg.check(baseline, candidate, metric=["time", "time (inc)", "calls"])
    assert result.table["metric"].value_counts()["time"] == len(TREE)
    regressed = result.table.query("verdict == 'regressed'")
    assert regressed[["path", "metric", "ratio"]].to_numpy().tolist() == [["main/io", "calls", 1.2]]


@pytest.mark.parametrize("key", ["passes", "repfact", "checkrun", "rep_scale"])
def test_different_repetition_flag_without_reps_raises_error(key):
    sides = [make_runs(SUITE, value, extra_columns={"passes": 1}, **{key: value}) for value in (1, 2)]
    with pytest.raises(pg.PerfgroveError, match=f"different work.*{key} 1 → 2"):
        pg.check(*sides)
