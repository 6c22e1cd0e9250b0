"""The gate on real runs, and its command."""

import gzip
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import caliperreader
import numpy as np
import pandas as pd
import pytest

import perfgrove as pg
from gate_support import draw_cells, draw_sides, scale_times
from support import SAMPLES, build_child_environment, get_public_path, write_cali

SAME_BUILD, CHANGED_BUILD = SAMPLES / "rajaperf" / "same-build", SAMPLES / "rajaperf" / "changed-build"
MARKUP_NAME = '<b>"x"</b> | @all\n\x1b[31m]]>'


@pytest.fixture
def sides(tmp_path):
    """Synthetic runs in which `main/solve` and a region named with markup characters get 50% slower."""
    rng = np.random.default_rng(0)
    for side, factor in (("old", 1), ("new", 1.5)):
        for run in range(5):
            times = {("main",): 1, ("main", "solve"): 2 * factor, ("main", MARKUP_NAME): factor}
            records = [(path, float(time * rng.lognormal(0, 0.01))) for path, time in times.items()]
            write_cali(tmp_path / side / f"{run}.cali", records, user="secret-name")
    return tmp_path / "old", tmp_path / "new"


def parse_kernel_seconds(file, kernel):
    """Return the time of `kernel`, parsed directly from the text of the .cali `file`."""
    text = gzip.decompress(file.read_bytes()).decode()
    node = re.search(rf"id=(\d+),attr=\d+,data={kernel},", text)[1]
    metric = re.search(r"id=(\d+),attr=8,data=avg#inclusive#sum#time.duration,", text)[1]
    names, values = re.search(rf"ctx,ref=[\d=]*\b{node}\b[\d=]*,attr=([\d=]+),data=(.*)", text).groups()
    return float(values.split("=")[names.split("=").index(metric)])


def test_changed_build_regresses():
    first_ten = sorted(SAME_BUILD.iterdir())[:10]
    result = pg.check(first_ten, CHANGED_BUILD)
    assert result.exit_code == 1
    table = result.table.set_index(["variant", "path"])
    for variant in ("Base_Seq", "RAJA_Seq"):
        for path in ("RAJAPerf/Basic/Basic_DAXPY", "RAJAPerf/Lcals/Lcals_EOS"):
            baseline, candidate = (
                np.log(
                    [
                        parse_kernel_seconds(run / f"{variant}-default.cali.gz", path.split("/")[-1])
                        for run in runs
                    ]
                )
                for runs in (first_ten, CHANGED_BUILD.iterdir())
            )
            assert table.loc[variant, path]["verdict"] == "regressed"
            assert table.loc[variant, path]["ratio"] == pytest.approx(
                np.exp(candidate.mean() - baseline.mean())
            )
        assert table.loc[variant, "RAJAPerf/Stream/Stream_DOT"]["verdict"] == "improved"
        assert np.isnan(table.loc[variant, "RAJAPerf/Polybench/Polybench_GEMM"]["ratio"])


@pytest.mark.parametrize("run_count", [3, 5])
def test_random_splits_of_one_build_pass(run_count, same_build):
    rng = np.random.default_rng(0)
    verdicts = [pg.check(*draw_sides(same_build, rng, run_count)).verdict for _ in range(10)]
    assert "failed" not in verdicts
    assert verdicts.count("passed") >= 8


@pytest.mark.parametrize(
    ("cell_count", "factor", "in_all_variants"), [(1, 2, False), (5, 1.5, False), (5, 1.5, True)]
)
def test_slowed_cells_fail_the_check_despite_noise(cell_count, factor, in_all_variants, same_build):
    rng, found_shares = np.random.default_rng(0), []
    for _ in range(8):
        baseline, candidate = draw_sides(same_build, rng)
        is_slowed, node = draw_cells(candidate, cell_count, rng), candidate.data["node"]
        if in_all_variants:
            is_slowed = node.isin(node[is_slowed]).to_numpy()
        result = pg.check(baseline, scale_times(candidate, is_slowed, factor))
        variants = candidate.runs["variant"].to_numpy()[candidate.data["run"][is_slowed]]
        cells = sorted(set(zip(variants, candidate.paths[node[is_slowed]], strict=True)))
        is_regressed = result.table.set_index(["variant", "path"])["verdict"][cells] == "regressed"
        assert result.verdict == "failed" or not is_regressed.any()
        found_shares.append(is_regressed.mean())
    assert np.mean(found_shares) > 0.5


def test_missing_variant_fails():
    result = pg.check(str(SAME_BUILD / "0[1-5]"), str(SAME_BUILD / "1[1-5]" / "Base_Seq*"))
    missing = result.table[result.table["verdict"] == "missing"]
    assert (result.exit_code, set(missing["variant"])) == (1, {"Base_OpenMP", "RAJA_OpenMP", "RAJA_Seq"})


def test_kernel_regression_is_detected_when_the_total_improves():
    result = pg.check(get_public_path("thicket/quartz-gcc-O3"), get_public_path("thicket/quartz-clang-O3"))
    regressed = result.table[result.table["verdict"] == "regressed"].set_index("path")
    assert regressed["ratio"]["RAJAPerf/Apps/Apps_MASS3DEA"] == pytest.approx(10.6, rel=0.02)
    assert (regressed["candidate"] - regressed["baseline"]).is_monotonic_decreasing
    assert result.table["candidate"].sum() < result.table["baseline"].sum()


def test_compiler_flag_without_time_change_passes():
    sides = [get_public_path(f"thicket/quartz-gcc-{level}") for level in ("O3", "O0")]
    baseline, candidate = (
        pd.DataFrame(
            {
                record["path"][-1]: np.log(float(record["inclusive#sum#time.duration.ns"]))
                for record in caliperreader.read_caliper_contents(str(file))[0]
                if len(record.get("path", ())) == 3
            }
            for file in side.iterdir()
        ).mean()
        for side in sides
    )
    expected = np.exp(candidate - baseline)
    assert expected.max() < 1.02
    result = pg.check(*sides)
    names = result.table["path"].str.rpartition("/")[2]
    assert result.table["ratio"].tolist() == pytest.approx(expected[names].tolist(), rel=0.02)
    assert result.verdict == "passed"
    assert "cmake_cxx_flags" in result.notes[0]


def test_exit_code_matches_the_verdict(cli, sides):
    baseline, candidate = sides
    failed = cli("check", baseline, candidate)
    assert failed.code == 1
    assert failed.out.startswith("FAILED: 2 regressed")
    assert "\x1b" not in failed.out
    assert cli("check", candidate, baseline).code == 0
    assert cli("check", baseline, candidate, "--margin", "60%").code == 0
    assert cli("check", baseline, candidate, "--select", "main").code == 0
    assert cli("check", baseline, candidate / "0.cali").code == 3
    assert cli("check", baseline, baseline).code == 3
    for invalid_options in (
        ["--margin", "5"],
        ["--metric", "tim"],
        ["--format", "xml"],
        ["--noise-floor", "-1"],
    ):
        assert cli("check", baseline, candidate, *invalid_options).code == 2
    ranks = SAMPLES / "heat" / "strong"
    assert cli("check", ranks / "ranks-2.cali", ranks / "ranks-4.cali").code == 2


def test_closed_pipe_preserves_the_exit_code(sides):
    command = [sys.executable, "-m", "perfgrove", "check", *map(str, sides)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=build_child_environment()) as process:
        process.stdout.close()
    assert process.returncode == 1


def test_command_writes_json_junit_markdown_and_plot(cli, sides, tmp_path):
    files = {
        output_format: tmp_path / f"out.{output_format}".replace("plot", "html")
        for output_format in ("json", "junit", "markdown", "plot")
    }
    assert (
        cli("check", *sides, *(f"--{output_format}={path}" for output_format, path in files.items())).code
        == 1
    )
    texts = {output_format: path.read_text(encoding="utf-8") for output_format, path in files.items()}
    assert not any(
        "secret-name" in text or '<b>"x"' in text
        for output_format, text in texts.items()
        if output_format != "json"
    )

    document = json.loads(texts["json"], parse_constant=pytest.fail)
    assert document["verdict"] == "failed"
    assert [row["verdict"] for row in document["rows"]] == ["regressed", "regressed", "unchanged"]
    assert document["overall"][0]["ratio"] == pytest.approx(5.5 / 4, rel=0.02)

    (suite,) = ElementTree.fromstring(texts["junit"])
    failed = [case.get("name") for case in suite if case.find("failure") is not None]
    assert (int(suite.get("tests")), int(suite.get("failures"))) == (len(suite), len(failed)) == (5, 4)
    assert "main/solve [time]" in failed

    assert texts["markdown"].startswith("**FAILED")
    assert r"\| \@all" in texts["markdown"]


def test_junit_reports_undecided_as_error(sides):
    (suite,) = ElementTree.fromstring(pg.check(sides[0], sides[1] / "0.cali").formatted("junit"))
    assert suite.get("errors") == "1"


def test_forest_plot_shows_ratios_and_intervals(sides):
    result = pg.check(*sides)
    regressed, unchanged = result.plot().data
    assert (regressed.name, unchanged.name) == ("regressed", "unchanged")
    assert np.exp2(regressed.x) == pytest.approx([1.5, 1.5], rel=0.03)
    assert np.exp2(regressed.x + regressed.error_x.array) == pytest.approx(result.table["high"][:2])


def test_policy_is_read_from_pyproject(cli, sides, tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.perfgrove]\nignore = ["<b>*", "gone"]\n[tool.perfgrove.margins]\nmain = "1%"\nsolve = 0.7\n'
    )
    monkeypatch.chdir(sides[0])
    result = pg.check(*sides)
    assert result.verdict == "passed"
    assert result.table.set_index("path")["margin"]["main/solve"] == pytest.approx(0.7)
    assert list(result.table["verdict"]).count("ignored") == 1
    assert "These patterns of the policy match no path: 'gone'." in result.notes
    assert pg.check(*sides, policy={}).verdict == "failed"
    (tmp_path / "floor.toml").write_text("noise_floor = 2\n")
    assert cli("check", *sides, "--policy", tmp_path / "floor.toml").code == 0
    assert cli("check", *sides, "--policy", tmp_path / "floor.toml", "--noise-floor", "0.7").code == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("margn = 0.1", "no policy key 'margn'. Did you mean 'margin'"),
        ("source = 'x'", "no policy key 'source'"),
        ("margin = 5", "a fraction up to 1"),
        ("margin = nan", "a fraction up to 1"),
        ("margin = true", "a fraction up to 1"),
        ("margins = {a = -1}", "the margin of 'a'"),
        ("margins = 3", "margins must be a table"),
        ("ignore = [1]", "a list of path patterns"),
        ("noise_floor = '1 ms'", "a number of seconds"),
        ("[tool.other]", r"no \[tool.perfgrove\]"),
        ("[tool]\nperfgrove = 1", "must be a table"),
        ("\nmargin ==", "line 2: this is not valid TOML"),
    ],
)
def test_invalid_policy_raises_read_error_with_file_name(text, cause, tmp_path):
    (tmp_path / "gate.toml").write_text(text)
    with pytest.raises(pg.ReadError, match=f"gate.toml.*{cause}"):
        pg.check("unread", "unread", policy=tmp_path / "gate.toml")
