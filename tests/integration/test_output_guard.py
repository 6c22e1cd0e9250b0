"""No output replaces an input, however its path is spelled. The data is synthetic or from sample_data."""

import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

import perfgrove as pg
from support import CASES, SAMPLES, write_cali


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(CASES / "campaigns/overwrite-input", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(cli, *arguments, message="is also an input"):
    contents_before = read_all_files()
    result = cli(*arguments)
    assert (result.code, message in result.err) == (2, True), result.err
    assert read_all_files() == contents_before


@pytest.mark.parametrize(
    "command",
    [
        "report report.html",
        "report .",
        "report new.json --baseline report.html",
        "roofline report.html --roofs gpu.toml --chart report.html",
        "check old.json new.json --markdown fresh.md --json new.json",
        "check old.json new.json --markdown old.json",
        "check old.json new.json --junit ./new.json",
    ],
)
def test_commands_refuse_to_replace_a_profile(cli, command):
    assert_refused(cli, *command.split())


def test_plot_flag_refuses_to_replace_a_profile(cli):
    Path("old.html").symlink_to("old.json")
    assert_refused(cli, "check", "old.json", "new.json", "--plot", "old.html")
    assert_refused(cli, "hotspots", "old.json", "--plot", "old.html")


@pytest.mark.parametrize(
    "spelling", ["symlink", "hardlink", "directory/../new.json", "alias/new.json", "~/new.json"]
)
def test_every_spelling_of_an_input_is_refused(cli, monkeypatch, spelling):
    monkeypatch.setenv("HOME", os.getcwd())
    os.symlink("new.json", "symlink")
    os.link("new.json", "hardlink")
    os.mkdir("directory")
    os.symlink(".", "alias")
    assert_refused(cli, "check", "old.json", "new.json", "--json", spelling)


def test_policy_roofs_and_trace_files_are_inputs(cli):
    Path("policy.toml").write_text("margin = 0.1\n")
    assert_refused(cli, "check", "old.json", "new.json", "--policy", "policy.toml", "--json", "policy.toml")
    os.symlink("gpu.toml", "roofs.html")
    assert_refused(cli, "roofline", "report.html", "--roofs", "gpu.toml", "--chart", "roofs.html")
    assert cli("convert", SAMPLES / "heat/trace", "-o", "trace.json").code == 0
    assert_refused(cli, "convert", "trace.json", "--end", "1e9", "-o", "trace.json")
    os.symlink("trace.json", "timeline.html")
    assert_refused(cli, "timeline", "trace.json")


def test_skipped_files_and_archives_are_inputs(cli):
    shutil.copytree(SAMPLES / "heat/strong", "runs")
    Path("runs/damaged.folded").write_text("main;solve\n")
    assert_refused(
        cli, "convert", "runs", "--on-error", "skip", "--where", "ranks=2", "-o", "runs/damaged.folded"
    )
    shutil.make_archive("archive", "zip", SAMPLES / "heat/strong")
    os.symlink("archive.zip", "archive.grove")
    assert_refused(cli, "convert", "archive.zip", "-o", "archive.grove")


def test_a_companion_file_read_by_another_process_is_an_input():
    shutil.copytree(SAMPLES / "rajaperf/passes", "suite")
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        gf = pg.read("suite/RAJAPerf-timing-Average.csv", executor=executor)
    with pytest.raises(pg.PerfgroveError, match="is also an input"):
        pg.write(gf, next(Path("suite").glob("*-kernel*.csv")))


def test_two_outputs_need_two_paths(cli):
    assert_refused(
        cli, "check", "old.json", "new.json", "--json", "a", "--junit", "./a", message="two outputs"
    )


def test_python_entry_points_refuse_to_replace_an_input():
    pg.write(pg.read(SAMPLES / "heat/strong"), "runs.grove")
    Path("labels.csv").write_text("ranks,flags\n2,O3\n")
    contents_before = read_all_files()
    stored = pg.read("runs.grove")
    writes = [
        lambda: pg.report(pg.read("report.html"), "report.html"),
        lambda: pg.write(pg.check("old.json", "new.json"), "new.json"),
        lambda: pg.write(pg.read_roofs("gpu.toml"), "gpu.toml"),
        lambda: pg.write(pg.add_metadata(stored, "labels.csv", on="ranks"), "labels.csv"),
        lambda: pg.write(stored.where(ranks=2).callers(), "runs.grove"),
        lambda: pg.write(stored.groupby("ranks").mean(), "runs.grove"),
        lambda: pg.write(pg.concat([pg.read("old.json"), stored]), "runs.grove"),
    ]
    for write in writes:
        with pytest.raises(pg.PerfgroveError, match="is also an input"):
            write()
    assert read_all_files() == contents_before


def test_a_baseline_that_was_read_can_be_replaced_with_other_runs():
    for seconds in (1, 2):
        pg.write(pg.read(write_cali("run.cali", [("main", seconds)])), "baseline.grove")
        assert pg.read("baseline.grove").data["time"].tolist() == [seconds]


def test_outputs_inside_the_input_directory_can_be_regenerated(cli):
    os.mkdir("runs")
    shutil.copy("new.json", "runs")
    shutil.copytree(SAMPLES / "heat/trace", "trace")
    os.mkdir("advisor")
    shutil.copy("report.html", "advisor/survey.html")
    commands = [
        "report runs -o runs/report.html",
        "check old.json runs --json runs/a.json --markdown runs/a.md --junit runs/a.xml --plot runs/a.html",
        "convert runs -o runs/tidy.csv",
        "convert trace -o trace/merged.json",
        "roofline advisor --roofs gpu.toml --chart advisor/chart.html",
    ]
    for command in commands * 2:
        assert (result := cli(*command.split())).code != 2, result.err
    assert set(pg.read("runs").runs["source"]) == {"runs/new.json"}
