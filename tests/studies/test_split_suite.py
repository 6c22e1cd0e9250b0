"""A suite whose kernels were run by several jobs. All files are synthetic."""

import numpy as np
import pytest

import perfgrove as pg
from support import CASES, write_cali

CASE = CASES / "campaigns/split-suite"
ROOT, STREAM, BASIC = "RAJAPerf", "RAJAPerf/Stream", "RAJAPerf/Basic"
ADD, MUL, DAXPY = f"{STREAM}/Stream_ADD", f"{STREAM}/Stream_MUL", f"{BASIC}/Basic_DAXPY"
RETIRING = {ADD: 0.1, MUL: 0.2, DAXPY: 0.6}


def read_jobs(directory, *jobs):
    """Write and read one profile per job. Each job is a dict from path to exclusive seconds."""
    for index, job in enumerate(jobs):
        records = []
        for path, seconds in job.items():
            values = {"sum#time.duration": float(seconds)}
            if path in RETIRING:
                values |= {"any#Reps": 10.0, "Bytes/Rep": 1e9, "any#topdown.retiring": RETIRING[path]}
            records.append((path, values))
        write_cali(directory / f"{index}.cali", records, variant="RAJA_Seq", launchdate=10**9 + index)
    return pg.read(directory)


def get_column(result, name):
    return dict(zip(result.table["path"], result.table[name], strict=True))


@pytest.fixture(scope="module")
def uneven_jobs(tmp_path_factory):
    """ADD ran three times (mean 4 s), MUL and DAXPY twice (6 s and 10 s)."""
    jobs = [{ADD: 3}, {ADD: 4}, {ADD: 5}, {MUL: 5, DAXPY: 9}, {MUL: 7, DAXPY: 11}]
    return read_jobs(tmp_path_factory.mktemp("uneven"), *jobs)


def test_split_suite_equals_single_job_and_shares_sum_to_one(cli):
    assert set(pg.compare(pg.read(CASE / "old"), pg.read(CASE / "new")).table["ratio"]) == {1}
    output = cli("tree", CASE / "new").out
    assert [share in output for share in ("100.0%", "40.0%", "60.0%", "n=", "repeats")] == [True] * 3 + [
        False
    ] * 2


def test_every_view_sums_the_kernels(uneven_jobs):
    expected = {ROOT: 20, STREAM: 10, BASIC: 10, ADD: 4, MUL: 6, DAXPY: 10}
    assert uneven_jobs.table(by="variant").iloc[:, 0].to_dict() == expected
    assert uneven_jobs.table(by="variant", rank="max", reduce="median").iloc[:, 0].to_dict() == expected
    assert uneven_jobs.groupby("variant").mean().table()[0].to_dict() == expected
    assert uneven_jobs.flat().table(by="variant").loc["RAJAPerf"].item() == 20
    assert get_column(pg.hotspots(uneven_jobs, metric="time (inc)"), "time") == expected
    assert get_column(pg.rates(uneven_jobs), "time") == expected
    assert get_column(pg.topdown(uneven_jobs), "time") == pytest.approx(expected)
    tree_column = uneven_jobs.tree("time (inc)").columns[0]
    assert (tree_column.values[0], tree_column.share.max()) == (20, 1)
    assert sum(uneven_jobs.plot("flame").data[0].values) == 20
    assert "20.0 s, 100.0% of all" in uneven_jobs.plot("flame").data[0].hovertext[0]


def test_jobs_are_not_repeats_of_the_root(uneven_jobs):
    expected = {ROOT: 2, STREAM: 2, BASIC: 2, ADD: 3, MUL: 2, DAXPY: 2}
    for result in (
        pg.hotspots(uneven_jobs, metric="time (inc)"),
        pg.stats(uneven_jobs),
        pg.rates(uneven_jobs),
    ):
        assert get_column(result, "n") == expected
    assert uneven_jobs.groupby("variant").max().table("runs present")[0].to_dict() == expected
    root = pg.stats(uneven_jobs).table.iloc[0]
    assert root[["mean", "std"]].tolist() == pytest.approx([19.5, np.std([17, 22], ddof=1)])


def test_group_ratios_weight_each_kernel_once(uneven_jobs):
    root = pg.topdown(uneven_jobs).table.iloc[0]
    assert root[["retiring", "coverage"]].tolist() == pytest.approx([(0.4 + 1.2 + 6) / 20, 1])
    assert get_column(pg.rates(uneven_jobs), "gbytes_per_s")[ROOT] == pytest.approx(30 / 20)
    derived = uneven_jobs.derive(rate="bytes / time")
    for reduce in ("mean", "median"):
        assert derived.table("rate (inc)", by="variant", reduce=reduce).loc[ROOT].item() == 30e9 / 20
    assert get_column(pg.stats(derived, metric="rate (inc)"), "max")[ROOT] == 30e9 / 17
    assert get_column(pg.compare(derived, derived, metric="rate (inc)"), "baseline")[ROOT] == 30e9 / 20


def test_time_outside_kernels_is_summed_over_jobs(tmp_path):
    gf = read_jobs(tmp_path, {ROOT: 0.5, STREAM: 0.25, ADD: 4}, {ROOT: 1.5, STREAM: 0.75, MUL: 6})
    assert gf.table("time", by="variant").iloc[:, 0].to_dict() == {ROOT: 2, STREAM: 1, ADD: 4, MUL: 6}
    assert gf.table("time (inc)", by="variant").loc[[ROOT, STREAM]].iloc[:, 0].tolist() == [13, 11]


def test_incomplete_repeat_does_not_lower_the_root(tmp_path):
    gf = read_jobs(tmp_path, {ADD: 4, MUL: 6}, {ADD: 4, MUL: 6}, {ADD: 4})
    assert gf.table(by="variant").loc[ROOT].item() == 10
    assert pg.stats(gf).table.iloc[0][["n", "mean"]].tolist() == [2, 10]


@pytest.mark.parametrize(("factor", "verdict"), [(1, "passed"), (1.5, "failed")])
def test_check_and_compare_count_complete_repeats(tmp_path, factor, verdict):
    rng = np.random.default_rng(0)

    def add_noise(job):
        return {path: seconds * rng.lognormal(0, 0.005) for path, seconds in job.items()}

    baseline = read_jobs(tmp_path / "a", *(add_noise({ADD: 4, MUL: 6, DAXPY: 10}) for _ in range(5)))
    jobs = [{ADD: 4 * factor}, {MUL: 6}, {DAXPY: 10}]
    candidate = read_jobs(tmp_path / "b", *(add_noise(job) for job in jobs for _ in range(5)))
    result = pg.check(baseline, candidate)
    assert result.verdict == verdict
    assert any("5 against 5 runs" in finding for finding in result.findings)
    assert not [note for note in result.notes if "lack" in note]
    root = pg.compare(baseline, candidate).table.iloc[0]
    assert root["n_candidate"] == 5
    assert root[["low", "ratio", "high"]].tolist() == pytest.approx([(16 + 4 * factor) / 20] * 3, abs=0.015)
