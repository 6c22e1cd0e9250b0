"""The gate never passes what it lost, could not judge, or had no power to judge. All runs are synthetic."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import perfgrove as pg
from gate_support import (
    SUITE,
    TREE,
    get_paths_with_verdict,
    get_row,
    make_runs,
    make_suite,
    scale_times,
)
from perfgrove.model.design.roles import RoleAssignment
from perfgrove.model.metrics import Metric
from support import CASES, write_cali

GATE_CASES = CASES / "gate"


def check_case(name, **options):
    return pg.check(GATE_CASES / name / "old", GATE_CASES / name / "new", **options)


def write_rank_runs(directory, seed, get_records, **metadata):
    """Write 5 runs. `get_records(run)` returns their `(path, rank, seconds)`."""
    rng = np.random.default_rng(seed)
    for run in range(5):
        records = [
            (path, {"sum#time.duration": seconds * float(rng.lognormal(0, 0.01)), "mpi.rank": rank})
            for path, rank, seconds in get_records(run)
        ]
        write_cali(directory / f"{run}.cali", records, **metadata)
    return directory


@pytest.mark.parametrize(
    ("name", "verdict", "text"),
    [
        ("outside-regions", "failed", "(outside regions)"),
        ("every-run-slower", "failed", "4 regressed"),
        ("three-of-five-10x", "failed", "far slower in 3 of 5 runs"),
        ("slow-rank", "failed", "only rank 7 of 64"),
        ("aborted-runs", "failed", "absent from 4 of 5 runs"),
        ("sweep-timeouts", "failed", "6 of 12 runs failed or timed out"),
        ("gpu-time-lost", "failed", "the candidate has no gpu time"),
        ("measured-key", "undecided", "5 runs of the candidate (iterations=300)"),
        ("cmdline-differs", "undecided", "--under-test 'cmdline -n'"),
    ],
)
def test_plain_regression_does_not_pass(name, verdict, text):
    result = check_case(name)
    assert result.verdict == verdict
    assert text in result.formatted()


def test_declared_arguments_are_the_change_under_test(cli):
    assert check_case("cmdline-differs", under_test="cmdline").verdict == "passed"
    directory = GATE_CASES / "cmdline-differs"
    assert cli("check", directory / "old", directory / "new", "--under-test", "cmdline -n").code == 0
    assert cli("check", directory / "new", directory / "old", "--under-test", "cmdline -n").code == 1


def test_smaller_iteration_count_is_undecided():
    assert (
        pg.check(make_runs(TREE, 1, iterations=300), make_runs(TREE, 2, iterations=100)).verdict
        == "undecided"
    )


def test_time_outside_regions_is_part_of_the_total():
    result = check_case("outside-regions")
    assert result.overall["ratio"].item() == pytest.approx(16.1 / 8.2, rel=0.02)
    assert check_case("outside-regions", ignore="(outside regions)").verdict == "passed"


def test_annotating_time_outside_regions_passes():
    def make_side(times, seed, seconds):
        return make_runs(times, seed, **{"time outside regions": seconds})

    result = pg.check(make_side(TREE, 1, 2.0), make_side(TREE | {"setup": 1.9}, 2, 0.1))
    assert (result.verdict, get_paths_with_verdict(result, "new")) == ("passed", {"setup"})
    assert pg.check(make_side(TREE, 1, 0.001), make_side(TREE, 2, 0.01)).verdict == "passed"


def test_explicit_rank_reduction_is_the_only_one_tested():
    assert check_case("slow-rank", rank="mean").verdict == "passed"
    row = check_case("slow-rank").table.iloc[0]
    assert (row["over_ranks"], row["ratio"]) == ("max", pytest.approx(4, rel=0.03))


def test_slowest_rank_is_tested_in_summaries(tmp_path):
    rng = np.random.default_rng(0)
    for side, slowest in (("old", 1.02), ("new", 3)):
        for run in range(5):
            noise = float(rng.lognormal(0, 0.005))
            statistics = {"min": 0.98, "avg": (127 + slowest) / 128, "max": slowest}
            records = [
                (
                    path,
                    {
                        f"{name}#inclusive#sum#time.duration": seconds * noise + extra
                        for name, seconds in statistics.items()
                    },
                )
                for path, extra in (("main", 0.5), ("main/solve", 0.0))
            ]
            write_cali(tmp_path / side / f"{run}.cali", records, **{"mpi.world.size": 128})
    result = pg.check(tmp_path / "old", tmp_path / "new")
    assert get_paths_with_verdict(result, "regressed") == {"main/solve"}
    assert get_row(result, "main/solve")["evidence"].startswith("some ranks only")
    assert pg.check(tmp_path / "old", tmp_path / "new", ignore="solve").verdict != "failed"


@pytest.mark.parametrize("metadata", [{}, {"mpi.world.size": 8}])
@pytest.mark.parametrize("lost_paths", [("main", "main/solve"), ("main/solve",)])
def test_rank_lost_in_one_run_fails(lost_paths, metadata, tmp_path):
    records = [(path, rank, 1.0) for rank in range(8) for path in ("main", "main/solve")]
    remaining = [record for record in records if record[0] not in lost_paths or record[1] != 7]
    baseline = write_rank_runs(tmp_path / "old", 1, lambda run: records, **metadata)
    candidate = write_rank_runs(
        tmp_path / "new", 2, lambda run: remaining if run == 3 else records, **metadata
    )
    result = pg.check(baseline, candidate)
    assert result.verdict == "failed"
    assert "ranks" in result.reason + "".join(result.table["evidence"])


@pytest.mark.parametrize(
    ("make_side", "times", "path"), [(make_runs, TREE, "main/io"), (make_suite, SUITE, "k07")]
)
def test_cell_lost_in_one_run_fails(make_side, times, path):
    remaining = {name: seconds for name, seconds in times.items() if name != path}
    candidate = pg.concat([make_side(times, 2, count=4), make_side(remaining, 3, count=1)])
    result = pg.check(make_side(times, 1), candidate)
    assert (result.verdict, get_paths_with_verdict(result, "missing")) == ("failed", {path})


def test_metric_lost_in_one_run_fails():
    options = {"extra_columns": {"gpu time": {"main/solve/dot": 2}}}
    candidate = pg.concat([make_runs(TREE, 2, 4, **options), make_runs(TREE, 3, 1)])
    missing = pg.check(make_runs(TREE, 1, **options), candidate).table.query("verdict == 'missing'")
    assert missing[["path", "metric"]].to_numpy().tolist() == [["main/solve/dot", "gpu time"]]


def test_failed_sweep_runs_reach_the_gate_through_a_snapshot(tmp_path):
    directory = GATE_CASES / "sweep-timeouts"
    candidate = pg.read(directory / "new")
    assert candidate.runs["failed repeats"].tolist() == [3] * 6
    pg.write(candidate, tmp_path / "new.grove")
    assert pg.check(directory / "old", tmp_path / "new.grove").verdict == "failed"


def test_sweep_failures_that_the_baseline_shares_are_undecided(tmp_path):
    shutil.copytree(GATE_CASES / "sweep-timeouts", tmp_path, dirs_exist_ok=True)
    for path in (tmp_path / "old").glob("*/repeat-[45]/perfgrove-run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"status": "failed"}))
    for path in (tmp_path / "new").glob("*/repeat-6"):
        shutil.rmtree(path)
    result = pg.check(tmp_path / "old", tmp_path / "new")
    assert (result.verdict, result.reason) == (
        "undecided",
        "some runs of the candidate did not finish, or could not be read",
    )


def test_sweep_without_a_successful_run_fails(cli, tmp_path):
    shutil.copytree(GATE_CASES / "sweep-timeouts", tmp_path, dirs_exist_ok=True)
    baseline, candidate = tmp_path / "old", tmp_path / "new"
    for path in candidate.glob("*/*/perfgrove-run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"status": "failed"}))
    assert pg.check(baseline, candidate).verdict == "failed"
    suffixes = {"junit": "xml", "json": "json", "markdown": "md", "plot": "html"}
    result = cli(
        "check", baseline, candidate, *(f"--{flag}={tmp_path}/out.{suffixes[flag]}" for flag in suffixes)
    )
    assert (result.code, "12 failed runs" in result.out) == (1, True)
    assert 'failures="1"' in (tmp_path / "out.xml").read_text()
    assert cli("check", candidate, baseline).code == 2


def test_inferred_directory_is_not_a_missing_configuration():
    def make_side(*frames):
        role = RoleAssignment("parameter", "run times differ", "measured")
        return dataclasses.replace(pg.concat(frames), role_assignments={"directory": role})

    baseline = make_side(*(make_runs(TREE, seed, directory=name) for seed, name in enumerate("abc")))
    candidate = make_side(*(make_runs(TREE, 5 + seed, directory=name) for seed, name in enumerate("ab")))
    assert pg.check(baseline, candidate).verdict == "passed"


def test_one_threefold_run_is_not_an_outlier():
    candidate = make_runs(TREE, 2)
    assert (
        pg.check(make_runs(TREE, 1), scale_times(candidate, candidate.data["run"] == 2, 10)).verdict
        == "undecided"
    )


def test_intermittent_slowdown_of_one_kernel_does_not_pass():
    candidate = make_suite(SUITE, 2)
    is_slowed = (candidate.data["node"] == 3) & (candidate.data["run"] < 2)
    result = pg.check(make_suite(SUITE, 1), scale_times(candidate, is_slowed, 1.6))
    assert (result.verdict, get_paths_with_verdict(result, "suspect")) == ("undecided", {"k03"})


def test_pass_needs_power():
    noisy = make_suite(SUITE, 1, noise=0.7), make_suite(SUITE, 2, noise=0.7)
    assert "could hide" in pg.check(*noisy).reason
    assert pg.check(*noisy, max_detectable="5000%").verdict == "passed"
    moderate = make_suite(SUITE, 1, noise=0.05), make_suite(SUITE, 2, noise=0.05)
    assert pg.check(*moderate).verdict == "passed"
    assert pg.check(*moderate, policy={"max_detectable": "10%"}).verdict == "undecided"


def drop_paths(times, *paths):
    return {path: seconds for path, seconds in times.items() if path not in paths}


@pytest.mark.parametrize(
    ("make_side", "times", "path"), [(make_runs, TREE, "main/io"), (make_suite, SUITE, "k07")]
)
def test_aborted_baseline_run_does_not_make_a_cell_optional(make_side, times, path):
    remaining = drop_paths(times, path)
    baseline = pg.concat([make_side(times, 1, count=4), make_side(remaining, 2, count=1)])
    mostly_aborted = pg.concat([make_side(times, 3, count=1), make_side(remaining, 4, count=4)])
    for candidate in (make_side(remaining, 3), mostly_aborted):
        assert get_paths_with_verdict(pg.check(baseline, candidate), "missing") == {path}
    assert pg.check(baseline, make_side(times, 3)).verdict == "passed"


def test_region_that_was_never_closed_is_missing():
    candidate = pg.concat([make_runs(TREE, 2, 3), make_runs(drop_paths(TREE, "main/solve"), 3, 2)])
    row = get_row(pg.check(make_runs(TREE, 1), candidate), "main/solve")
    assert (row["verdict"], row["evidence"]) == ("missing", "no time in 2 of 5 runs")


def test_region_without_its_gpu_time_is_missing():
    baseline = make_runs(TREE, 1, extra_columns={"gpu time": {"main/solve/dot": 2, "main/io": 1}})
    candidate = make_runs(TREE, 2, extra_columns={"gpu time": {"main/io": 1}})
    assert get_paths_with_verdict(pg.check(baseline, candidate), "missing") == {"main/solve/dot"}


def test_runs_lost_in_one_configuration_fail():
    def make_side(seed, *counts):
        return pg.concat(
            make_suite(SUITE, seed + index, count=count, variant=variant)
            for index, (variant, count) in enumerate(zip(("Seq", "OpenMP"), counts, strict=True))
        )

    baseline = make_side(1, 5, 5)
    assert pg.check(baseline, make_side(3, 5, 3)).title == "FAILED: runs are missing (OpenMP has 3 of 5)"
    assert pg.check(baseline, make_side(3, 3, 3)).verdict == "passed"
    assert pg.check(baseline, make_side(3, 5, 7)).verdict == "passed"


def test_moderate_slowdown_of_most_runs_does_not_pass():
    candidate = make_runs(TREE, 2, noise=0.005)
    candidate = scale_times(candidate, (candidate.data["node"] == 1) & (candidate.data["run"] < 3), 1.15)
    assert pg.check(make_runs(TREE, 1, noise=0.005), candidate).verdict == "undecided"


def test_evidence_names_no_rank_if_the_slow_one_changes(tmp_path):
    def write_side(name, seed, factor):
        return write_rank_runs(
            tmp_path / name, seed, lambda run: [("main", rank, factor ** (rank == run)) for rank in range(32)]
        )

    result = pg.check(write_side("old", 1, 1.0), write_side("new", 2, 4.0))
    assert get_row(result, "main")["evidence"] == "not the same ranks in each run"


def make_counts(source, solve):
    counts = make_runs(
        {"main": 1e6, "main/solve": solve}, 0, 1, 0, "instructions", [Metric("instructions", "count")]
    )
    return dataclasses.replace(counts, runs=counts.runs.assign(source=source))


@pytest.mark.parametrize(("solve", "verdict"), [(5e6, "passed"), (5.2e6, "passed"), (5.3e6, "failed")])
def test_instruction_counts_decide_with_one_run(solve, verdict):
    assert (
        pg.check(make_counts("old", 5e6), make_counts("new", solve), metric="instructions").verdict == verdict
    )


def test_nearly_equal_instruction_counts_are_exact():
    baseline, candidate = (
        pg.concat([make_counts(f"{solve}-{run}", solve + run) for run in range(2)]) for solve in (5e6, 6e6)
    )
    assert get_paths_with_verdict(pg.check(baseline, candidate, metric="instructions"), "regressed") == {
        "main/solve"
    }
