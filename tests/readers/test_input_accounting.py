"""Every file of a directory is read, or counted as passed over with a reason."""

import bz2
import csv
import io
import lzma
import os
import shutil
import tarfile
from pathlib import Path

import pytest

import perfgrove as pg
from support import CASES, SAMPLES, get_public_path, write_cali


def test_unread_files_are_listed_in_note(tmp_path, cli):
    directory = shutil.copytree(CASES / "campaigns/silently-skipped", tmp_path / "runs")
    (directory / "4.cali").symlink_to("absent")
    gf = pg.read(directory)
    assert set(gf.runs["source"].map(os.path.basename)) == {"1.json", "5.cali.xz"}
    assert gf.notes[-1] == (
        "Passed over 3 files: 1 empty (runs/2.json); 1 encoded as UTF-16 instead of UTF-8 (runs/3.json); "
        "1 linking to a missing file (runs/4.cali)."
    )
    result = cli("runs", directory)
    assert (result.code, gf.notes[-1] in result.err) == (0, True)
    assert pg.read(directory / "*").notes == gf.notes


def test_one_note_covers_all_passed_over_reasons(tmp_path):
    directory = write_cali(tmp_path / "runs/a.cali", [("main", 1)]).parent
    for index in range(200):
        (directory / f"job-{index}.out").write_text("done\n")
    (directory / "unknown.json").write_text("{}")
    (directory / "b.cali.zst").write_bytes(b"\x28\xb5\x2f\xfd")
    (directory / "report.nsys-rep").write_text("binary")
    (directory / ".git").mkdir()
    (directory / "loop").symlink_to("loop")
    os.mkfifo(directory / "pipe")
    shutil.make_archive(directory / "backup", "gztar", SAMPLES / "heat/strong")
    gf = pg.read(directory)
    (note,) = gf.notes
    assert (len(gf.runs), note.startswith("Passed over 207 files: "), len(note) < 500) == (1, True, True)
    for name in ("unknown.json", "b.cali.zst", "report.nsys-rep", ".git", "loop", "pipe", "backup.tar.gz"):
        assert f"runs/{name}" in note


def test_read_trace_lists_profiles_as_passed_over(tmp_path):
    directory = shutil.copytree(SAMPLES / "heat/trace", tmp_path / "job")
    write_cali(directory / "profile.cali", [("main", 1)])
    expected = "Passed over 1 file: 1 holding a profile without timestamps (job/profile.cali)."
    assert expected in pg.read_trace(directory).notes


@pytest.mark.parametrize(("suffix", "compress"), [(".xz", lzma.compress), (".bz2", bz2.compress)])
@pytest.mark.parametrize("sample", ["heat/strong", "rajaperf/passes"])
def test_compressed_files_read_like_plain_ones(tmp_path, sample, suffix, compress):
    for path in (SAMPLES / sample).iterdir():
        (tmp_path / (path.name + suffix)).write_bytes(compress(path.read_bytes()))
    assert pg.read(tmp_path).data.equals(pg.read(SAMPLES / sample).data)
    truncated = next(tmp_path.glob("*.cali*"))
    truncated.write_bytes(truncated.read_bytes()[:-30])
    with pytest.raises(pg.ReadError, match="data is cut short"):
        pg.read(tmp_path)


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "xztar"])
def test_a_named_archive_reads_like_its_directory(tmp_path, archive_format):
    archive = shutil.make_archive(tmp_path / "campaign", archive_format, SAMPLES / "heat", "strong")
    gf = pg.read(archive)
    assert gf.data.equals(pg.read(SAMPLES / "heat/strong").data)
    assert gf.runs["source"].iloc[0] == f"{archive}/strong/ranks-1.cali"
    Path(archive).write_bytes(Path(archive).read_bytes()[:3000])
    with pytest.raises(pg.ReadError, match="cannot extract the archive"):
        pg.read(archive)


def test_a_trace_reads_from_an_archive(tmp_path):
    archive = shutil.make_archive(tmp_path / "job", "zip", SAMPLES / "heat/trace")
    trace = pg.read_trace(archive)
    assert trace.spans.equals(pg.read_trace(SAMPLES / "heat/trace").spans)
    assert trace.metadata["source"].startswith(archive)


@pytest.mark.parametrize(
    ("member", "message"),
    [("a.cali", "job.tar/a.cali: the file is empty"), ("../a.cali", "outside the destination")],
)
def test_errors_name_the_archive(tmp_path, member, message):
    with tarfile.open(tmp_path / "job.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo(member), io.BytesIO())
    with pytest.raises(pg.ReadError, match=message):
        pg.read(tmp_path / "job.tar")


def test_derived_rajaperf_table_is_passed_over(tmp_path):
    directory = shutil.copytree(SAMPLES / "rajaperf/passes", tmp_path / "suite")
    (directory / "combined.csv").write_text(
        "Kernel,Variant,Tuning,Mean time per rep (sec.)\nA_B,Base_Seq,a,1\n"
    )
    gf = pg.read(directory)
    assert gf.data.equals(pg.read(SAMPLES / "rajaperf/passes").data)
    assert "derived from RAJAPerf reports" in gf.notes[-1]


def read_raw_rows(path):
    return list(
        csv.reader(line.replace(" ", "") for line in path.read_text().splitlines()[2:] if line.strip())
    )


def test_the_throughput_campaign_matches_its_raw_files(tmp_path):
    shutil.unpack_archive(get_public_path("campaigns/rajaperf-throughput.tar.xz"), tmp_path)
    expected = {}
    for path in tmp_path.rglob("*-kernel-run-data.csv"):
        job = str(path).removesuffix("-kernel-run-data.csv")
        ((_, size, reps, *_),) = read_raw_rows(Path(f"{job}-kernel-details.csv"))
        for kernel, variant, tuning, _, _, seconds_per_rep, *_ in read_raw_rows(path):
            expected[job, variant, tuning, kernel, int(size)] = float(seconds_per_rep) * int(reps)
    gf = pg.read(tmp_path)
    rows = gf.data.loc[gf.data["reps"].notna(), ["run", "node", "time"]].join(gf.runs, on="run")
    jobs = rows["source"].str.removesuffix("-timing-Average.csv")
    kernels = gf.nodes["name"].to_numpy()[rows["node"]]
    keys = zip(jobs, rows["variant"], rows["tuning"], kernels, rows["problem_size"], strict=True)
    assert len(gf.runs) == len(expected) == 571
    assert dict(zip(keys, rows["time"], strict=True)) == pytest.approx(expected, rel=1e-9)
    unread_count = sum(
        path.is_file()
        and ("Output" in path.parts or path.suffix == ".out")
        and path.name != "combined_table.csv"
        for path in tmp_path.rglob("*")
    )
    assert any(note.startswith(f"Passed over {unread_count} files") for note in gf.notes)
