import gzip
import shutil
from pathlib import Path

import pytest

import perfgrove as pg
from support import CASES, SAMPLES, get_first_column, write_cali

DAMAGED = CASES / "truncated-file"
SAMPLE_PER_FORMAT = [
    *sorted((SAMPLES / "heat/formats").iterdir()),
    SAMPLES / "rajaperf/passes/RAJAPerf-timing-Average.csv",
]


@pytest.mark.parametrize("sample", SAMPLE_PER_FORMAT, ids=lambda path: path.name)
@pytest.mark.parametrize(
    "change",
    [bytes, gzip.compress, lambda content: b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n")],
    ids=["renamed", "gzip", "windows"],
)
def test_format_is_detected_from_content(tmp_path, sample, change):
    (tmp_path / "nameless").write_bytes(change(sample.read_bytes()))
    assert pg.read(tmp_path).table().equals(pg.read(sample).table())


def test_a_file_named_twice_is_read_once(tmp_path):
    path = write_cali(tmp_path / "runs/a.cali", [("main", 1)])
    (tmp_path / "link").symlink_to(tmp_path / "runs")
    assert len(pg.read([path, str(path), tmp_path, tmp_path / "*/*.cali"]).runs) == 1


def test_runs_follow_list_order_and_natural_directory_order():
    assert pg.read(SAMPLES / "heat/strong").runs["ranks"].tolist() == [1, 2, 4, 8, 16]
    files = [
        SAMPLES / "heat/formats/spot.cali",
        SAMPLES / "heat/formats/runtime-report.txt",
        SAMPLES / "heat/strong/ranks-2.cali",
        SAMPLES / "heat/weak/ranks-1.cali",
    ]
    assert pg.read(files).runs["source"].tolist() == list(map(str, files))


def test_a_name_with_brackets_is_not_a_glob(tmp_path):
    assert get_first_column(pg.read(write_cali(tmp_path / "run[1].cali", [("main", 1)]))) == {"main": 1}


def test_non_profile_files_in_directory_are_passed_over(tmp_path):
    shutil.copytree(DAMAGED / "dir", tmp_path, dirs_exist_ok=True)
    non_profiles = {
        "a.json": b'{"data": [[1, 2]]}',
        "b.csv": b"kernel,time\nx,1\n",
        "c.png": b"\x89PNG\0\0",
        "job.err": b"",
        "d.tar.gz": b"\x1f\x8b",
    }
    for name, content in non_profiles.items():
        (tmp_path / name).write_bytes(content)
    assert len(pg.read(tmp_path).runs) == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (DAMAGED / "cut.cali", "cut.cali, line 10: the file is cut short"),
        (DAMAGED / "empty.cali", "empty.cali: the file is empty"),
        (DAMAGED / "dir/notes.txt", "notes.txt, line 1: this is not a profile"),
        (DAMAGED / "absent.cali", "absent.cali: no such file"),
        (DAMAGED / "*.nothing", "no file matches"),
        (DAMAGED, "empty.cali"),
        ([], "nothing to read"),
    ],
)
def test_invalid_source_error_names_cause(source, message):
    with pytest.raises(pg.PerfgroveError, match=message):
        pg.read(source)


def test_directory_without_profiles_raises_read_error(tmp_path):
    (tmp_path / "notes.txt").write_text("nothing\n")
    with pytest.raises(pg.PerfgroveError, match="no profile among 1 file: .*notes.txt"):
        pg.read(tmp_path)


def test_on_error_skip_reads_intact_files_and_lists_damaged_files():
    gf = pg.read(DAMAGED, on_error="skip")
    assert gf.runs["copies"].tolist() == [1]  # whole.cali and dir/run.cali are the same file
    skipped = sorted(note for note in gf.notes if note.startswith("Skipped"))
    assert [("empty.cali" in note, "cut.cali, line 10" in note) for note in skipped] == [
        (False, True),
        (True, False),
    ]


def test_truncated_gzip_raises_read_error(tmp_path):
    (tmp_path / "a.cali.gz").write_bytes((SAMPLES / "large/tree-9331-a.cali.gz").read_bytes()[:50_000])
    with pytest.raises(pg.PerfgroveError, match="a.cali.gz: the gzip data is cut short"):
        pg.read(tmp_path)


def test_progress_bar_is_written_to_stderr(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    pg.read(SAMPLES / "heat/strong", progress=True)
    captured = capsys.readouterr()
    assert ("Reading profiles" in captured.err, captured.out) == (True, "")


@pytest.mark.parametrize("pattern", ["**", "**/stencil"])
def test_a_snapshot_beside_its_sources_adds_no_repeats(tmp_path, pattern):
    directory = shutil.copytree(SAMPLES / "heat/strong", tmp_path / "runs")
    pg.write(pg.read(SAMPLES / "heat/strong").select(pattern), directory / "all.grove")
    gf = pg.read(directory)
    assert gf.runs["ranks"].tolist() == [1, 2, 4, 8, 16]
    assert gf.table().sort_index().equals(pg.read(SAMPLES / "heat/strong").table().sort_index())
    assert gf.notes[-1].startswith("Counted once: 5 runs in")


def test_snapshot_run_is_kept_when_source_is_overwritten(tmp_path):
    pg.write(pg.read(write_cali(tmp_path / "run.cali", [("main", 1.5)])), tmp_path / "old.grove")
    write_cali(tmp_path / "run.cali", [("main", 2.5)])
    assert sorted(pg.read(tmp_path).data["time"]) == [1.5, 2.5]


def test_snapshots_that_overlap_give_each_run_once(tmp_path):
    files = [write_cali(tmp_path / f"{n}/run.cali", [("main", n + 0.5)]) for n in range(3)]
    pg.write(pg.read(files[:2]), tmp_path / "early.grove")
    pg.write(pg.read(files[1:]), tmp_path / "late.grove")
    assert pg.read(tmp_path / "*.grove").data["time"].tolist() == [0.5, 1.5, 2.5]


def test_format_assumed_from_extension_is_verified(tmp_path, monkeypatch):
    for index in range(3):
        write_cali(tmp_path / f"{index}.cali", [("main", 1.0 + index)], size=index)
    (tmp_path / "3.cali").write_text("main;solve 7\n")
    trace = next((SAMPLES / "rajaperf" / "trace").glob("*.cali*"))
    (tmp_path / "4.cali").write_bytes(trace.read_bytes())
    (tmp_path / "5.cali").write_text("__rec=node,id=20,attr=99")
    expected = pg.read(tmp_path, on_error="skip")
    monkeypatch.setattr("perfgrove.readers.planning._MIN_ASSUMED_FILES", 1)
    monkeypatch.setattr("perfgrove.readers.caliper.profile_format._BATCH_BYTES", 1)
    gf = pg.read(tmp_path, on_error="skip")
    assert [Path(source).name for source in gf.runs["source"]] == [f"{index}.cali" for index in range(5)]
    assert set(gf.notes) == set(expected.notes)
    assert gf.data["time"].sum() == pytest.approx(expected.data["time"].sum())
    with pytest.raises(pg.ReadError, match=r"5\.cali"):
        pg.read(tmp_path)
