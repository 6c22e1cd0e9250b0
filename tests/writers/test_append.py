"""`pg.append` and `perfgrove append`."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import perfgrove as pg
from perfgrove.writers import history
from support import SAMPLES, write_cali

SAME_BUILD = SAMPLES / "rajaperf" / "same-build"


def read_contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def write_runs(directory, count=3):
    return [write_cali(directory / f"{run}.cali", [("main", 1.234567 + run)]) for run in range(count)]


def test_history_reads_back_with_its_metadata(tmp_path):
    gf = pg.read(SAME_BUILD / "01")
    assert len(pg.append(gf, tmp_path / "a" / "history", metadata={"commit": "3f2a9c1"})) == 4
    restored = pg.read(tmp_path / "a" / "history")
    assert set(restored.runs["commit"]) == {"3f2a9c1"}
    assert restored.roles["appended"] == "provenance"
    pd.testing.assert_frame_equal(
        restored.table(by="variant").sort_index(), gf.table(by="variant").sort_index(), check_like=True
    )


def test_append_is_idempotent_across_paths_and_batches(tmp_path):
    pg.append(SAME_BUILD / "01", tmp_path / "history")
    contents = read_contents(tmp_path / "history")
    shutil.copytree(SAME_BUILD / "01", tmp_path / "moved")
    assert pg.append(tmp_path / "moved" / "RAJA_Seq-default.cali.gz", tmp_path / "history") == []
    assert pg.append(tmp_path / "history", tmp_path / "history") == []
    assert read_contents(tmp_path / "history") == contents
    assert len(pg.append([SAME_BUILD / "02", tmp_path / "moved"], tmp_path / "history")) == 4
    assert read_contents(tmp_path / "history").items() > contents.items()


def test_equal_values_of_separate_runs_are_kept(tmp_path):
    for name in ("a", "b"):
        write_cali(tmp_path / "runs" / f"{name}.cali", [("main", 1.0)])
    for commit in ("one", "two", "two"):
        pg.append(tmp_path / "runs", tmp_path / "history", metadata={"commit": commit})
    assert sorted(pg.read(tmp_path / "history").runs["commit"]) == ["one", "one", "two", "two"]


def test_concurrent_jobs_lose_nothing(tmp_path):
    paths = write_runs(tmp_path / "runs", 6)
    frames = [pg.read(paths[first : first + 3]) for first in range(4)]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda gf: pg.append(gf, tmp_path / "history"), frames))
    assert sorted(pg.read(tmp_path / "history").data["time"]) == pytest.approx(
        [1.234567 + run for run in range(6)]
    )
    assert len(os.listdir(tmp_path / "history")) == 6


def test_interrupted_job_leaves_a_readable_history_that_a_retry_completes(tmp_path, monkeypatch):
    paths, write_snapshot = write_runs(tmp_path / "runs"), history.write_snapshot

    def write_first_snapshot(gf, path):
        if any(path.parent.iterdir()):
            # This is the temporary file that a process leaves if it is killed while writing.
            path.with_name(f".0123456789ab.{path.name}").write_bytes(b"PK\x03")
            raise KeyboardInterrupt
        write_snapshot(gf, path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(history, "write_snapshot", write_first_snapshot)
        pg.append(paths, tmp_path / "history")
    assert len(pg.read(tmp_path / "history").runs) == 1
    assert len(pg.append(paths, tmp_path / "history")) == 2
    assert len(pg.read(tmp_path / "history").runs) == 3


def test_appending_does_not_read_the_history(tmp_path):
    (tmp_path / "history").mkdir()
    (tmp_path / "history" / "damaged.grove").write_bytes(b"PK")
    assert len(pg.append(write_runs(tmp_path / "runs"), tmp_path / "history")) == 3


def test_runs_without_dates_are_ordered_by_appending(tmp_path):
    for night in range(8):
        path = write_cali(tmp_path / "tonight.cali", [("main", (1 if night < 4 else 2) + night / 997)])
        pg.append(path, tmp_path / "history", metadata={"commit": f"{(night * 5) % 8}abcdef"})
    (step,) = pg.history(tmp_path / "history").table.itertuples()
    assert (step.ratio, step.n_before) == (pytest.approx(2, rel=0.01), 4)


def test_command_reports_counts_and_keeps_hashes_as_text(cli, tmp_path):
    paths = write_runs(tmp_path / "runs")
    options = ["--to", tmp_path / "history", "--metadata", "commit=1234567", "--metadata", "nodes=4"]
    assert cli("append", paths[0], *options).out.startswith("Appended 1 run to")
    assert cli("append", *paths, *options).out.endswith("; it already had 1.\n")
    assert pg.read(tmp_path / "history").runs[["commit", "nodes"]].to_numpy().tolist() == [["1234567", 4]] * 3


def test_bad_input_changes_nothing(cli, tmp_path):
    (path,) = write_runs(tmp_path / "runs", 1)
    pg.append(path, tmp_path / "history")
    contents = read_contents(tmp_path / "history")
    for arguments, message in (
        ([path, "--to", path], "it is not a directory"),
        ([path, "--to", tmp_path / "history", "--metadata", "commit="], "takes KEY=VALUE"),
        (
            [tmp_path / "history", "--to", tmp_path / "history", "--metadata", "commit=a"],
            "come from a history",
        ),
    ):
        result = cli("append", *arguments)
        assert (result.code, message in result.err) == (2, True)
    assert read_contents(tmp_path / "history") == contents
