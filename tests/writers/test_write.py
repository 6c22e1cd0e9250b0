import csv
import dataclasses
import gzip
import json
import random
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import perfgrove as pg
from perfgrove.utils.notes import Note
from perfgrove.writers import tidy
from support import CASES, ROOT, SAMPLES, get_first_column, write_cali

VERSION_1 = ROOT / "tests" / "data" / "snapshots" / "version-1.grove"


def assert_frames_equal(expected, actual):
    for name in ("nodes", "runs", "data", "metrics", "threads", "series"):
        if getattr(expected, name) is None:
            assert getattr(actual, name) is None
        else:
            pd.testing.assert_frame_equal(getattr(expected, name), getattr(actual, name), check_exact=True)
    assert expected.notes == actual.notes


def write_file(obj, path, **options):
    pg.write(obj, path, **options)
    return path


@pytest.mark.parametrize(
    "source",
    [
        SAMPLES / "rajaperf" / "passes",
        SAMPLES / "caliper" / "names.cali",
        CASES / "timeseries-collapse",
        CASES / "subset-of-ranks",
    ],
    ids=lambda path: path.name,
)
def test_snapshot_round_trip_is_lossless(source, tmp_path):
    gf = pg.read(source).derive(ms="time * 1000", unit="ms").with_notes(Note("example", "A note."))
    snapshot = write_file(gf, tmp_path / "a.grove")
    assert_frames_equal(gf, pg.read(snapshot.rename(tmp_path / "nameless")))


def test_snapshot_preserves_mixed_metadata_and_threads(tmp_path):
    records = [("main", {"sum#time.duration": 1.0, "omp.thread.id": thread}) for thread in (0, 1)]
    single_run = pg.read(write_cali(tmp_path / "a.cali", records))
    metadata = {
        "mixed": [4, "4", 4.5, np.inf],
        "dates and text": [pd.Timestamp("2020-01-02 03:04:05"), "soon", True, None],
        "gaps": [1, None, 2**62 + 1, 3],
        "flags": [True, None, False, True],
        "huge": [2**70, 1, 2, 3],
        "bytes": ["\udcff", "é", "", None],
    }
    gf = pg.add_metadata(pg.concat([single_run] * 4), metadata)
    restored = pg.read(write_file(gf, tmp_path / "a.grove"))
    assert_frames_equal(gf, restored)
    assert list(map(type, restored.runs["mixed"])) == [int, str, float, float]
    assert "huge" not in pg.read(write_file(gf, tmp_path / "b.grove", without="huge")).runs


def test_check_accepts_a_snapshot_as_baseline(tmp_path, cli):
    runs = SAMPLES / "rajaperf" / "same-build"
    before, after = (str(runs / f"{tens}[1-6]" / "Base_Seq*") for tens in "01")
    assert cli("convert", before, "-o", tmp_path / "a.grove").code == 0
    direct, stored = (pg.check(pg.read(source), pg.read(after)) for source in (before, tmp_path / "a.grove"))
    pd.testing.assert_frame_equal(direct.table, stored.table)
    assert cli("check", tmp_path / "a.grove", after).code == cli("check", before, after).code != 2


def test_version_1_stays_readable():
    """The file holds the cases subset-of-ranks and timeseries-collapse. Do not regenerate it."""
    gf = pg.read(VERSION_1)
    assert gf.runs["ranks"].tolist() == [4, 1]
    assert gf.table().loc["main/io", 0] == 2
    assert gf.table("ms").loc["main/io", 0] == 2000
    assert gf.metric("ms").unit == "ms"
    assert gf.series["time"].sum() == 6
    assert gf.runs["mixed"].tolist() == [4, "four"]
    assert gf.notes[-1] == "Synthetic."
    assert gf.notes[-1].code == "note"


def test_snapshot_bytes_are_deterministic(tmp_path):
    gf = pg.read(VERSION_1)
    assert (
        write_file(gf, tmp_path / "a.grove").read_bytes() == write_file(gf, tmp_path / "b.grove").read_bytes()
    )


def test_newer_snapshot_version_raises_read_error(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.grove", "w") as archive:
        archive.writestr("perfgrove.json", json.dumps({"format": "perfgrove snapshot", "version": 2}))
    with pytest.raises(pg.ReadError, match=r"a\.grove.*version 2.*Upgrade"):
        pg.read(tmp_path / "a.grove")


def test_corrupted_snapshot_raises_read_error_or_loads_unchanged(tmp_path):
    content, expected, rng = VERSION_1.read_bytes(), pg.read(VERSION_1), random.Random(0)
    path = tmp_path / "a.grove"
    for size in range(0, len(content), 97):
        path.write_bytes(content[:size])
        with pytest.raises(pg.ReadError, match=r"a\.grove"):
            pg.read(path)
    for offset in rng.sample(range(len(content)), 60) + rng.sample(
        range(len(content) - 300, len(content)), 30
    ):
        path.write_bytes(
            content[:offset] + bytes([content[offset] ^ rng.randrange(1, 256)]) + content[offset + 1 :]
        )
        try:
            assert_frames_equal(expected, pg.read(path))
        except pg.ReadError as error:
            assert "a.grove" in str(error)


@pytest.mark.parametrize(
    ("table", "corrupt"),
    [
        ("nodes", lambda nodes: nodes.assign(parent=nodes["parent"].iloc[::-1].to_numpy())),
        ("nodes", lambda nodes: nodes.assign(depth=7)),
        ("data", lambda data: data.assign(node=data["node"] + 10**6)),
        ("data", lambda data: data.iloc[::-1]),
        ("data", lambda data: data.iloc[1:]),
        ("data", lambda data: data.assign(time="slow")),
        ("metrics", lambda metrics: metrics.assign(merge="shuffle")),
        ("metrics", lambda metrics: metrics.assign(source="absent")),
        ("runs", lambda runs: runs.drop(columns="source")),
    ],
)
def test_inconsistent_snapshot_raises_read_error(table, corrupt, tmp_path):
    gf = pg.read(VERSION_1)
    path = write_file(dataclasses.replace(gf, **{table: corrupt(getattr(gf, table))}), tmp_path / "a.grove")
    with pytest.raises(pg.ReadError, match="damaged"):
        pg.read(path)


def test_tidy_tables_hold_metadata_units_and_escaped_formulas(tmp_path):
    write_cali(tmp_path / "a.cali", [("main", 1.0), (("main", "=SUM(A1:A2)"), 0.1)], size=1, user="someone")
    write_cali(tmp_path / "b.cali", [("main", 2.0)], size=2, user="another")
    gf = pg.read(tmp_path)
    table = pq.read_table(write_file(gf, tmp_path / "t.parquet"))
    assert table.select(["size", "path", "time (inc)"]).to_pydict() == {
        "size": [1, 1, 2],
        "path": ["main", "main/=SUM(A1:A2)", "main"],
        "time (inc)": [1.1, 0.1, 2],
    }
    assert json.loads(table.schema.metadata[b"perfgrove"])["units"]["time"] == "s"
    assert "user" not in table.column_names
    text = write_file(gf, tmp_path / "t.csv", metrics="time", metadata="user").read_text()
    rows = list(csv.DictReader(text.splitlines()))
    assert [(row["user"], row["name"], float(row["time"])) for row in rows][1] == (
        "someone",
        "'=SUM(A1:A2)",
        0.1,
    )
    assert (
        gzip.decompress(
            write_file(gf, tmp_path / "t.csv.gz", metrics="time", metadata="user").read_bytes()
        ).decode()
        == text
    )


def test_folded_stacks_are_in_microseconds(tmp_path):
    gf = pg.read(CASES / "folded-export")
    path = write_file(gf, tmp_path / "a.folded")
    assert path.read_text() == "main 200000\nmain;a 400000\nmain;b 1400000\n"
    assert get_first_column(pg.read(path), "samples (inc)")["main"] == 2_000_000
    assert write_file(gf, path, unit="ms").read_text().startswith("main 200\n")


def test_folded_names_are_escaped_to_one_frame(tmp_path):
    gf = pg.read(write_cali(tmp_path / "a.cali", [(("a;b", "two\nlines", "step 3"), 1.0)]))
    assert write_file(gf, tmp_path / "a.folded").read_text() == "a:b;two\\nlines;step_3 1000000\n"


def test_write_accepts_results_and_traces(tmp_path):
    result = pg.hotspots(pg.read(CASES / "folded-export"))
    assert pd.read_parquet(write_file(result, tmp_path / "a.parquet"))["time"].tolist() == [1.4, 0.4, 0.2]
    assert json.loads(write_file(result, tmp_path / "a.json").read_text())["rows"][0]["path"] == "main/b"
    trace = pg.read_trace(CASES / "trace-unmatched-end" / "trace.cali")
    assert "traceEvents" in json.loads(write_file(trace, tmp_path / "t.json").read_text())
    assert get_first_column(pg.read(write_file(trace, tmp_path / "t.grove"))) == {"a": pytest.approx(4e-6)}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.xlsx", {}, r"ends in one of \.grove"),
        ("a.folded", {}, "one configuration"),
        ("a.folded", {"metric": "passes"}, "not a total"),
        ("a.csv", {"metric": "time"}, "Did you mean 'metrics'"),
        ("absent/a.grove", {}, "no such file"),
    ],
)
def test_failed_write_creates_no_file(name, options, message, tmp_path):
    with pytest.raises(pg.PerfgroveError, match=message):
        pg.write(pg.read(SAMPLES / "rajaperf" / "passes"), tmp_path / name, **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("extension", [".parquet", ".csv", ".folded"])
def test_deep_chain_is_written_in_bounded_memory(extension, tmp_path, monkeypatch):
    monkeypatch.setattr(tidy, "BATCH_BYTES", 2**18)
    names = [f"function_{level:04}" for level in range(2000)]
    records = [(names[: level + 1], 1.0) for level in (0, 999, 1999)]
    gf = pg.read([write_cali(tmp_path / f"{run}.cali", records, launchdate=run) for run in (1, 2)])
    gf = dataclasses.replace(gf, data=gf.data.assign(time=1.0))
    tracemalloc.start()
    path = write_file(gf, tmp_path / f"deep{extension}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    paths = ["/".join(names[: level + 1]) for level in range(2000)]
    assert peak < sum(map(len, paths)) / 4
    if extension == ".folded":
        assert path.read_text().splitlines() == [
            f"{node_path.replace('/', ';')} 1000000" for node_path in paths
        ]
    else:
        table = pd.read_csv(path) if extension == ".csv" else pd.read_parquet(path)
        assert table["path"].tolist() == 2 * paths
        assert table["run"].tolist() == [0] * 2000 + [1] * 2000


def test_empty_result_is_written_with_a_header(tmp_path):
    result = pg.hotspots(pg.read(CASES / "folded-export"))
    empty = dataclasses.replace(result, table=result.table[:0], shown=None)
    assert "path" in pd.read_csv(write_file(empty, tmp_path / "a.csv"))
    assert "path" in pd.read_parquet(write_file(empty, tmp_path / "a.parquet"))


@pytest.mark.parametrize("anonymize", [False, True])
def test_note_codes_survive_scrubbing_in_every_format(anonymize, tmp_path):
    gf = pg.read(CASES / "folded-export").with_notes(Note("example", "See /home/someone/run.log."))
    restored = pg.read(write_file(gf, tmp_path / "a.grove", anonymize=anonymize))
    assert restored.notes[-1].code == "example"
    assert ("someone" in restored.notes[-1]) != anonymize

    schema = pq.read_schema(write_file(gf, tmp_path / "a.parquet", anonymize=anonymize))
    assert json.loads(schema.metadata[b"perfgrove"])["note_codes"][-1] == "example"

    path = write_file(pg.hotspots(gf), tmp_path / "a.json", anonymize=anonymize)
    texts = {note["code"]: note["text"] for note in json.loads(path.read_text())["notes"]}
    assert "someone" not in texts["example"]


def test_unknown_write_option_lists_the_valid_options(tmp_path):
    with pytest.raises(pg.PerfgroveError, match=r"anonymise.*anonymize, without"):
        pg.write(pg.read(VERSION_1), tmp_path / "a.grove", anonymise=True)
