"""`pg.convert` and `pg.scan` give the results of reading everything into memory."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pandas as pd
import pytest

import perfgrove as pg
from perfgrove.readers import planning
from perfgrove.readers.caliper import profile_format
from perfgrove.readers.dataset import dataset, scan
from perfgrove.writers import partitions
from support import SAMPLES, get_campaign_directory, write_cali

RAJAPERF = SAMPLES / "rajaperf"


@pytest.fixture(autouse=True)
def use_small_parts(monkeypatch):
    monkeypatch.setenv("PERFGROVE_PROCESSES", "1")
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 1)
    monkeypatch.setattr(dataset, "MAX_SHARD_CELLS", 2000)


@pytest.fixture
def use_small_batches(monkeypatch):
    monkeypatch.setattr(profile_format, "_BATCH_BYTES", 1)


def assert_equal_tables(*tables):
    # A missing text is None in a snapshot and NaN after a concatenation.
    actual, expected = (table.astype(object).where(table.notna(), None) for table in tables)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-10)


def assert_equal_results(actual, expected):
    assert_equal_tables(actual.table, expected.table)
    assert (actual.title, actual.findings, actual.notes) == (
        expected.title,
        expected.findings,
        expected.notes,
    )


def write_campaign(directory, factor=1.0, **metadata):
    """Write synthetic runs in which `solve` takes factor * (size + repeat / 64) seconds."""
    for size in (1, 2, 4):
        for repeat in range(4):
            records = [("main", 0.5), ("main/solve", factor * (size + repeat / 64))]
            write_cali(directory / f"{size}-{repeat}.cali", records, size=size, repeat=repeat, **metadata)
    return directory


def test_statistics_of_partitions_match_arithmetic(tmp_path, monkeypatch, use_small_batches):
    monkeypatch.setattr(dataset, "MAX_SHARD_CELLS", 1)
    result = pg.convert(write_campaign(tmp_path / "runs", site="here"), tmp_path / "parts")
    assert (result.run_count, len(result.paths)) == (12, 12)
    table = pg.stats(pg.scan(tmp_path / "parts"), by="site").table.query("path == 'main/solve'")
    assert table["mean"].tolist() == table["median"].tolist() == [size + 1.5 / 64 for size in (1, 2, 4)]
    assert table["n"].tolist() == [4, 4, 4]


@pytest.mark.parametrize("name", ["suite", "sizes"])
def test_studies_equal_those_in_memory(tmp_path, use_small_batches, monkeypatch, name):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 300_000)
    assert len(pg.convert(RAJAPERF / name, tmp_path / "parts").paths) > 1
    scanned, gf = pg.scan(tmp_path / "parts"), pg.read(tmp_path / "parts")
    assert sorted(gf.runs["source"]) == sorted(pg.read(RAJAPERF / name).runs["source"])
    for study in (
        pg.stats,
        pg.hotspots,
        partial(pg.compare, by="variant"),
        partial(pg.stats, show="outliers"),
    ):
        assert_equal_results(study(scanned), study(gf))


@pytest.mark.parametrize(("name", "key"), [("rajaperf-four-machines", "variant"), ("sorting-small", "ranks")])
def test_public_campaign_equals_profiles_in_memory(tmp_path, monkeypatch, name, key):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 2**20)
    monkeypatch.setattr(dataset, "MAX_SHARD_CELLS", 50_000)
    gf = pg.read(get_campaign_directory(name))
    pg.convert(get_campaign_directory(name), tmp_path / "parts")
    scanned = pg.scan(tmp_path / "parts")
    assert len(scanned.outline.runs) == len(gf.runs)
    for study in (partial(pg.stats, rank="max"), pg.hotspots, partial(pg.compare, by=key)):
        assert_equal_tables(study(scanned).table, study(gf).table)


def test_two_sides_pair_across_partitions_and_memory(tmp_path, use_small_batches):
    for name, factor in (("old", 1.0), ("new", 2.0)):
        pg.convert(write_campaign(tmp_path / name, factor, compiler=name), tmp_path / f"{name}-parts")
    expected = pg.compare(tmp_path / "old", tmp_path / "new")
    assert expected.table.query("path == 'main/solve'")["ratio"].tolist() == [2, 2, 2]
    for candidate in (pg.scan(tmp_path / "new-parts"), pg.read(tmp_path / "new")):
        assert_equal_results(pg.compare(pg.scan(tmp_path / "old-parts"), candidate), expected)


def test_copies_in_other_partitions_count_once(tmp_path, use_small_batches):
    write_campaign(tmp_path / "runs" / "first")
    shutil.copytree(tmp_path / "runs" / "first", tmp_path / "runs" / "backup")
    # The same total and metadata, but other values: not a copy.
    write_cali(
        tmp_path / "runs" / "other" / "1-0.cali", [("main", 1.0), ("main/solve", 0.5)], size=1, repeat=0
    )
    pg.convert(tmp_path / "runs", tmp_path / "parts")
    result = pg.stats(pg.scan(tmp_path / "parts"))
    assert result.table.query("path == 'main'")["n"].tolist() == [5, 4, 4]
    assert_equal_results(result, pg.stats(pg.read(tmp_path / "parts")))


def test_ranks_of_one_job_stay_in_one_partition(tmp_path, use_small_batches):
    for rank in range(3):
        for job in (1, 2):
            records = [("main", {"sum#time.duration": job * (1.0 + rank), "mpi.rank": rank})]
            write_cali(
                tmp_path / "runs" / f"rank{rank}-job{job}.cali", records, size=job, **{"mpi.world.size": 3}
            )
    assert pg.convert(tmp_path / "runs", tmp_path / "parts").run_count == 2
    assert pg.stats(pg.scan(tmp_path / "parts"), rank="max").table["mean"].tolist() == [3, 6]


def test_rank_that_only_some_shards_have(tmp_path, monkeypatch, use_small_batches):
    monkeypatch.setattr(dataset, "MAX_SHARD_CELLS", 1)
    for count in (2, 4):
        records = [("main", {"sum#time.duration": 1.0 + rank, "mpi.rank": rank}) for rank in range(count)]
        write_cali(tmp_path / "runs" / f"{count}.cali", records)
    pg.convert(tmp_path / "runs", tmp_path / "parts")
    assert pg.hotspots(pg.scan(tmp_path / "parts"), rank=3).table["time"].tolist() == [4]
    with pytest.raises(pg.PerfgroveError, match="no rank 7"):
        pg.hotspots(pg.scan(tmp_path / "parts"), rank=7)


def test_where_metrics_roles_and_executor(tmp_path, use_small_batches):
    with ThreadPoolExecutor(2) as pool:
        options = {"where": "size > 1", "metrics": "time", "roles": {"size": "provenance"}, "executor": pool}
        assert pg.convert(write_campaign(tmp_path / "runs"), tmp_path / "parts", **options).run_count == 8
        scanned = pg.scan(tmp_path / "parts", where="repeat == 0", executor=pool)
        assert pg.stats(scanned).table["mean"].tolist() == [3.5, 3]
        assert pg.stats(scanned.with_roles(size="parameter")).table["mean"].tolist() == [2.5, 2, 4.5, 4]


def test_dask_workers_convert_and_reduce(tmp_path, use_small_batches):
    distributed = pytest.importorskip("distributed")
    write_campaign(tmp_path / "runs")
    cluster_options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**cluster_options) as cluster, distributed.Client(cluster) as client:
        pg.convert(tmp_path / "runs", tmp_path / "parts", executor=client)
        result = pg.compare(pg.scan(tmp_path / "parts", executor=client), by="size")
    assert_equal_results(result, pg.compare(tmp_path / "runs", by="size"))


def test_commands_scan_large_directories(tmp_path, cli, monkeypatch, use_small_batches):
    write_campaign(tmp_path / "runs")
    assert "12 runs in 12 snapshots" in cli("convert", tmp_path / "runs", "-o", tmp_path / "parts").err
    commands = [
        ["stats", "--where", "size=1,2"],
        ["hotspots", "--role", "size=provenance"],
        ["compare", "--by", "size"],
    ]
    expected = [cli(*command, tmp_path / "runs") for command in commands]
    monkeypatch.setattr(scan, "MIN_SCANNED_BYTES", 0)
    monkeypatch.setattr(planning.JobScheduler, "run_jobs", None)
    assert [cli(*command, tmp_path / "parts") for command in commands] == expected
    assert {result.code for result in expected} == {0}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "size > 9"}, "no run has size > 9"),
        ({"where": "sise != 9"}, "no metadata key 'sise'"),
        ({"metrics": "tme"}, "no metric 'tme'"),
        ({"roles": {"sise": "result"}}, "no metadata key 'sise'"),
        ({"where": "directory=a"}, "Convert all runs"),
    ],
)
def test_failed_conversion_leaves_nothing(tmp_path, use_small_batches, options, message):
    with pytest.raises(pg.PerfgroveError, match=message):
        pg.convert(write_campaign(tmp_path / "runs"), tmp_path / "parts", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_damaged_and_changed_files(tmp_path, use_small_batches):
    runs, parts = write_campaign(tmp_path / "runs"), tmp_path / "parts"
    (runs / "cut.cali").write_text("__rec=node,id=20,attr=99")
    with pytest.raises(pg.ReadError, match=r"cut\.cali"):
        pg.convert(runs, parts)
    paths = pg.convert(runs, parts, on_error="skip").paths
    assert any("cut.cali" in note for note in pg.stats(pg.scan(parts)).notes)
    with pytest.raises(pg.PerfgroveError, match="not an empty directory"):
        pg.convert(runs, parts)
    with pytest.raises(pg.ReadError, match="scan takes snapshots"):
        pg.scan(runs)
    with pytest.raises(pg.PerfgroveError, match="only stats, hotspots and compare"):
        pg.scaling(pg.scan(parts))
    scanned = pg.scan(parts)
    shutil.copyfile(paths[1], paths[0])
    with pytest.raises(pg.ReadError, match="changed after it was scanned"):
        pg.stats(scanned)
    paths[0].write_bytes(paths[0].read_bytes()[:200])
    with pytest.raises(pg.ReadError, match=r"part-00000\.grove.*damaged"):
        pg.scan(parts)
    assert len(pg.scan(parts, on_error="skip").outline.runs) == 11
