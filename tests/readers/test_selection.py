"""`where` and `metrics` of `pg.read` give what filtering afterwards gives."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import perfgrove as pg
from perfgrove.readers import read as read_module
from perfgrove.writers import snapshot
from support import SAMPLES, write_cali

SUITE = SAMPLES / "rajaperf" / "suite"


@pytest.fixture
def snapshots(tmp_path, monkeypatch):
    """Three snapshots of synthetic runs in several row groups. `solve` takes size + repeat / 8 seconds."""
    monkeypatch.setattr(snapshot, "_ROW_GROUP_SIZE", 4)
    (tmp_path / "snapshots").mkdir()
    for machine in ("alpha", "beta", "gamma"):
        for size in (1, 2, 4):
            for repeat in range(2):
                records = [
                    ("main", 0.5),
                    ("main/solve", {"sum#time.duration": size + repeat / 8, "sum#misses": 10.0 * size}),
                    (f"main/only_{size}", 1.0),
                ]
                extra = {"accelerator": "gpu"} if machine == "gamma" else {}
                path = tmp_path / machine / f"{size}-{repeat}.cali"
                write_cali(path, records, machine=machine, size=size, repeat=repeat, **extra)
        pg.write(pg.read(tmp_path / machine), tmp_path / "snapshots" / f"{machine}.grove")
    return tmp_path / "snapshots"


@pytest.mark.parametrize(
    ("where", "expected_sizes"),
    [
        ("size >= 2 and machine == 'beta'", [2, 2, 4, 4]),
        ({"machine": "beta", "size": [1, 4]}, [1, 1, 4, 4]),
        (["size=1,4", "machine=alpha", "repeat == 0"], [1, 4]),
        ("accelerator == 'gpu' and size == 2", [2, 2]),
        ("accelerator != 'gpu' and size == 2 and repeat == 0", [2, 2]),
    ],
)
def test_where_keeps_matching_runs_and_their_nodes(snapshots, where, expected_sizes):
    gf = pg.read(snapshots, where=where)
    assert gf.runs["size"].tolist() == expected_sizes
    assert set(gf.paths) == {"main", "main/solve", *(f"main/only_{size}" for size in expected_sizes)}
    solve_rows = gf.data[gf.data["node"] == gf.node("solve")]
    assert solve_rows["time"].tolist() == (gf.runs["size"] + gf.runs["repeat"] / 8).tolist()


@pytest.mark.parametrize("min_filtered_bytes", [0, 2**40])
def test_where_on_profiles_equals_later_filter(monkeypatch, min_filtered_bytes):
    monkeypatch.setattr(read_module, "_MIN_FILTERED_BYTES", min_filtered_bytes)
    gf, expected = pg.read(SUITE, where="variant=RAJA_Seq"), pg.read(SUITE).where(variant="RAJA_Seq")
    pd.testing.assert_frame_equal(gf.table("time"), expected.table("time"))


def test_where_keeps_all_ranks_of_per_rank_files(tmp_path, monkeypatch):
    monkeypatch.setattr(read_module, "_MIN_FILTERED_BYTES", 0)
    for rank in range(2):
        records = [("main", {"sum#time.duration": 1.0 + 2 * rank, "mpi.rank": rank})]
        write_cali(tmp_path / f"rank{rank}.cali", records, hostname=f"node{rank}", **{"mpi.world.size": 2})
    assert pg.read(tmp_path, where="hostname=node0").table("time").iloc[0, 0] == 2.0


def test_metrics_keeps_both_scopes_and_formula_inputs(snapshots, tmp_path):
    assert list(pg.read(snapshots, metrics="time").metrics.index) == ["time", "time (inc)"]
    misses = next(name for name in pg.read(snapshots).metrics.index if "misses" in name)
    gf = pg.read(snapshots, metrics=[misses], where="size == 4")
    assert "time" not in gf.data and gf.data[misses].sum() == 6 * 40
    pg.write(pg.read(snapshots).derive(double=f"2 * `{misses}`"), tmp_path / "derived.grove")
    assert {"double", misses} <= set(pg.read(tmp_path / "derived.grove", metrics="double").data)


def test_metrics_keeps_comparison_per_rep():
    tables = [pg.compare(pg.read(SUITE, metrics=metrics), by="variant").table for metrics in ("time", None)]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "machine=beat"}, "no run with machine 'beat'.*'beta'"),
        ({"where": "mashine=beta"}, "no metadata key 'mashine'.*'machine'"),
        ({"where": "mashine != 'beta'"}, "no metadata key 'mashine'.*'machine'"),
        ({"where": "size=1,3"}, "no run with size '3'"),
        ({"where": "size > 9"}, "no run has size > 9"),
        ({"where": 4}, "where takes a condition"),
        ({"metrics": "tme"}, "no metric 'tme'.*'time'"),
        ({"metrics": []}, "metrics takes one or more names"),
    ],
)
def test_error_names_valid_choices_of_unloaded_runs(snapshots, options, message):
    with pytest.raises(pg.PerfgroveError, match=message):
        pg.read(snapshots, **options)


def _flip_data_byte(path, position):
    content = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo("data.parquet")
    content[member.header_offset + 30 + len(member.filename) + position] ^= 1
    path.write_bytes(content)


def test_rows_of_other_snapshots_are_not_loaded(snapshots):
    _flip_data_byte(snapshots / "alpha.grove", 40)
    assert len(pg.read(snapshots, where="machine=beta").runs) == 6
    with pytest.raises(pg.ReadError, match=r"alpha\.grove.*damaged"):
        pg.read(snapshots)


def test_filtered_read_never_returns_corrupt_values(snapshots):
    path = snapshots / "alpha.grove"
    expected = pg.read(path).where("size < 4").data
    error_count = 0
    for position in np.random.default_rng(0).integers(4, 2500, 60):
        _flip_data_byte(path, position)
        try:
            pd.testing.assert_frame_equal(pg.read(path, where="size < 4").data, expected)
        except pg.ReadError:
            error_count += 1
        _flip_data_byte(path, position)
    assert error_count


def test_command_line_applies_where_and_metrics(snapshots, cli):
    result = cli(
        "stats",
        snapshots,
        "--where",
        "machine=beta",
        "--where",
        "size=4",
        "--metrics",
        "time",
        "--format",
        "csv",
    )
    assert "main/solve,time (inc),2,4.0625," in result.out
    assert "no metric 'tme'" in cli("tree", snapshots, "--metrics", "time,tme").err
