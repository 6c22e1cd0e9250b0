"""A copied file counts once, and distinct runs are never dropped as copies."""

import gzip
import hashlib
import json
import shutil
import tarfile

import pytest

import perfgrove as pg
from support import CASES, SAMPLES, get_public_path, write_cali

CAMPAIGNS = CASES / "campaigns"
RECORDS = [("main", 0.123457), ("main/solve", 2.345679), ("main/io", 0.700001)]


def test_duplicate_file_is_not_counted_as_repeat():
    gf = pg.read(CAMPAIGNS / "copies-as-repeats")
    result = pg.stats(gf)
    assert result.table["n"].tolist() == [1]
    assert any(note.startswith("Counted once: 1 run in") and "backup" in note for note in result.notes)
    assert gf.runs["copy sources"].item() == str(CAMPAIGNS / "copies-as-repeats/backup/run.cali")


def test_snapshots_that_agree_only_in_their_largest_value_are_two_runs():
    gf = pg.read(CAMPAIGNS / "snapshot-drops-run/*.grove")
    assert (gf.table("time").loc["io"].tolist(), "copies" in gf.runs, gf.notes) == ([1, 7], False, ())
    assert pg.read(CAMPAIGNS / "snapshot-drops-run").runs["copies"].tolist() == [1, 1]


def test_copies_are_counted_per_run_and_survive_where_and_snapshots(tmp_path):
    original = write_cali(tmp_path / "runs/a.cali", RECORDS, size=1)
    shutil.copy(original, tmp_path / "runs/renamed.cali")
    (tmp_path / "runs/packed.cali.gz").write_bytes(gzip.compress(original.read_bytes()))
    write_cali(tmp_path / "runs/b.cali", [("main", 5.0)], size=1)
    write_cali(tmp_path / "runs/c.cali", [("main", 6.0)], size=2)
    gf = pg.read(tmp_path / "runs")
    assert gf.where(size=1).runs["copies"].tolist() == [2, 0]
    assert pg.stats(gf.where(size=1)).table["n"].max() == 2
    pg.write(gf, tmp_path / "all.grove")
    assert pg.read(tmp_path / "all.grove").runs["copies"].tolist() == [2, 0, 0]
    assert pg.read(tmp_path).runs["copies"].tolist() == [3, 1, 1]


@pytest.mark.parametrize(
    ("records", "metadata"),
    [
        (RECORDS, {"size": 2}),
        (RECORDS, {"size": 1, "launchdate": 10**9}),
        ([*RECORDS[:2], ("main/io", 0.700002)], {"size": 1}),
        ([*RECORDS[:2], ("main/halo", 0.700001)], {"size": 1}),
        ([*RECORDS, ("main/halo", 0.0)], {"size": 1}),
    ],
)
def test_any_difference_keeps_both_runs(tmp_path, records, metadata):
    write_cali(tmp_path / "a/run.cali", RECORDS, size=1)
    write_cali(tmp_path / "b/run.cali", records, **metadata)
    assert len(pg.read(tmp_path).runs) == 2


@pytest.mark.parametrize("as_snapshots", [False, True])
def test_equal_times_with_other_counters_are_two_runs(tmp_path, as_snapshots):
    for name, misses in (("a", 10.0), ("b", 11.0)):
        values = {"sum#time.duration": 1.234567, "sum#misses": misses}
        path = write_cali(tmp_path / name / "run.cali", [("main", values)])
        pg.write(pg.read(path), tmp_path / f"{name}.grove")
    assert len(pg.read(tmp_path / ("*.grove" if as_snapshots else "*/run.cali")).runs) == 2


def test_equal_coarse_times_and_counts_are_distinct_runs(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "stacks.folded").write_text("main;solve 1234567\nmain;io 89\n")
        (tmp_path / f"{name}.csv").write_text("region,seconds\nsolve,10\n")
    assert len(pg.read(tmp_path).runs) == 4


def test_the_runs_of_a_sweep_are_distinct_executions(tmp_path):
    for repeat in (1, 2):
        directory = write_cali(tmp_path / str(repeat) / "run.cali", RECORDS).parent
        record = {"status": "done", "parameters": {"size": "1"}, "repeat": repeat}
        (directory / "perfgrove-run.json").write_text(json.dumps(record))
    assert pg.read(tmp_path).runs["repeat"].tolist() == [1, 2]


def test_duplicate_detection_ignores_node_order(tmp_path):
    """Derived sums differ in their last bit with the order of the siblings."""
    records = [
        (f"main/{index}", {"inclusive#sum#time.duration": 0.1 * index + 0.000001}) for index in range(1, 9)
    ]
    records.append(("main", {"inclusive#sum#time.duration": 3.700001}))
    for name, ordered in (("a", records), ("b", records[::-1])):
        pg.write(pg.read(write_cali(tmp_path / name / "run.cali", ordered)), tmp_path / f"{name}.grove")
    assert len(pg.read([tmp_path / "a.grove", tmp_path / "b/run.cali"]).runs) == 1


def test_duplicate_with_report_data_is_kept(tmp_path):
    shutil.copytree(SAMPLES / "rajaperf/ranks/1", tmp_path / "with-reports")
    (tmp_path / "bare").mkdir()
    files = [shutil.copy(path, tmp_path / "bare") for path in (tmp_path / "with-reports").glob("*.cali")]
    gf = pg.read(tmp_path)
    assert len(gf.runs) == len(files)
    assert gf.runs["source"].str.contains("with-reports").all() and gf.data["checksum"].count()


def test_a_campaign_has_a_run_per_distinct_file(tmp_path):
    with tarfile.open(get_public_path("campaigns/sorting-large.tar.xz")) as archive:
        contents = [
            archive.extractfile(member).read()
            for member in archive
            if member.isfile() and "bitonic_mpi" in member.name and member.name.endswith(".cali")
        ]
    for index, content in enumerate(contents):
        (tmp_path / f"{index}.cali").write_bytes(content)
    distinct_count = len({hashlib.sha256(content).digest() for content in contents})
    runs = pg.read(tmp_path).runs
    assert distinct_count < len(contents)
    assert (len(runs), runs["copies"].sum()) == (distinct_count, len(contents) - distinct_count)
