import csv
import io
import json

import pytest

import perfgrove as pg
from perfgrove.studies.registry import get_study_names
from support import CASES, SAMPLES, run_process

HEAT = SAMPLES / "heat/strong"
SIZES = SAMPLES / "rajaperf/sizes"


def parse_strict_json_rows(text):
    def reject_constant(constant):
        raise AssertionError(f"{constant} is not JSON")

    document = json.loads(text, parse_constant=reject_constant)
    assert set(document) == {"rows", "notes"}
    return document["rows"]


def test_results_go_to_stdout_and_notes_to_stderr(cli):
    result = cli("tree", CASES / "time-outside-regions")
    assert ("main" in result.out, "outside" in result.out, "6.00 s outside" in result.err) == (
        True,
        False,
        True,
    )


def test_json_is_strict_and_csv_is_not_truncated(cli):
    files = CASES / "ratio-one-sided/b.cali", CASES / "ratio-one-sided/a.cali"
    rows = parse_strict_json_rows(cli("compare", *files, "--format", "json").out)
    assert {row["path"]: row["ratio"] for row in rows} == {
        "main": 13 / 8,
        "main/both": 2,
        "main/only_a": None,
        "main/only_b": None,
    }
    assert (
        len(
            list(
                csv.DictReader(
                    io.StringIO(cli("hotspots", SAMPLES / "large/tree-9331-a.cali.gz", "--format", "csv").out)
                )
            )
        )
        == 9331
    )


@pytest.mark.parametrize(
    ("conditions", "run_count"),
    [
        (["variant=RAJA_Seq"], 5),
        (["variant=RAJA_Seq,Base_Seq", "problem_size=1e3"], 2),
        (["problem_size >= 1e6"], 8),
    ],
)
def test_where_filters_runs(cli, conditions, run_count):
    flags = [argument for condition in conditions for argument in ("--where", condition)]
    assert len(parse_strict_json_rows(cli("runs", SIZES, *flags, "--format", "json").out)) == run_count


def test_tree_applies_select_metric_and_rank(cli):
    result = cli(
        "tree",
        HEAT,
        "--where",
        "ranks=8",
        "--select",
        "stencil",
        "--metric",
        "time",
        "--rank",
        "3",
        "--format",
        "json",
    )
    assert parse_strict_json_rows(result.out)[-1] == {
        "path": "main/timestep/stencil",
        "time": pytest.approx(0.6, rel=0.01),
    }


def test_a_condition_selects_the_same_nodes_on_both_sides(cli):
    files = CASES / "ratio-then-filter/b.cali", CASES / "ratio-then-filter/a.cali"
    rows = parse_strict_json_rows(cli("compare", *files, "--select", "time > 5", "--format", "json").out)
    assert [(row["path"], row["ratio"]) for row in rows] == [("main/y", 2)]


@pytest.mark.parametrize("format", ["table", "csv", "json", "markdown"])
@pytest.mark.parametrize("command", ["tree", "runs", "hotspots", "compare --by ranks"])
def test_commands_support_all_output_formats(cli, command, format):
    result = cli(*command.split(), HEAT, "--format", format)
    assert result.code == 0
    assert ("ranks-16.cali" if command == "runs" else "stencil") in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tree", CASES / "truncated-file/cut.cali"], "cut.cali, line 10"),
        (["tree", HEAT, "--metric", "tme"], "Did you mean 'time'"),
        (["runs", HEAT, "--where", "rnks=4"], "Did you mean 'ranks'"),
        (["hotspots", HEAT, "--format", "jsn"], "Did you mean 'json'"),
        (["compare", HEAT], "two paths"),
        (["hotspot", HEAT], "Did you mean 'hotspots'"),
        (["tree"], "PATH"),
    ],
)
def test_bad_input_exits_with_2(cli, arguments, message):
    result = cli(*arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_every_study_is_a_command_with_help(cli):
    overview = cli("--help").out
    for name in get_study_names():
        assert name in overview
        assert "--format" in cli(name, "--help").out


def test_colour_follows_the_environment():
    arguments = "tree", HEAT / "ranks-1.cali"
    assert "\x1b[" not in run_process(*arguments).stdout
    assert "\x1b[" in run_process(*arguments, FORCE_COLOR="1").stdout
    assert "\x1b[" not in run_process(*arguments, FORCE_COLOR="1", NO_COLOR="1").stdout


def test_tree_command_does_not_import_slow_libraries():
    result = run_process("tree", HEAT / "ranks-1.cali", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "pandas" in imported
    assert not imported & {"scipy", "plotly", "hatchet", "thicket", "ipywidgets", "jinja2", "matplotlib"}


def test_demo_prints_tree_and_comparison_in_any_directory(tmp_path):
    result = run_process("demo", cwd=tmp_path)
    assert result.returncode == 0
    assert "█" in result.stdout
    assert "each variant against Base_Seq" in result.stdout


def test_no_arguments_prints_help_that_suggests_demo(cli):
    result = cli()
    assert (result.code, "perfgrove demo" in result.out) == (0, True)


def test_version_flag_prints_package_version(cli):
    assert cli("--version").out == f"perfgrove {pg.__version__}\n"
