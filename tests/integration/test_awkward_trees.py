"""Every text view, on synthetic trees that are 10,000 calls deep or whose names look like commands."""

import csv
import io
import json
import re
from xml.etree import ElementTree

import pytest

from support import write_cali

DEPTH = 10_000
CHAIN = tuple(f"f{level}" for level in range(DEPTH))
NAMES = [
    "\x1b[2Jwipe\x1b]0;title\x07",
    "\x9b31mone-byte\x00",
    "[red]markup[/red] [/nothing]",
    "<img src=x onerror=alert(1)>",
    "a|b *c* [d](e) `f`",
    "=SUM(A1:A2)",
    "@cmd",
    "two\nlines",
]
COMMANDS = {
    "hotspots": ["hotspots", "new"],
    "compare": ["compare", "old", "new"],
    "check": ["check", "old", "new"],
    "stats": ["stats", "new"],
    "imbalance": ["imbalance", "new"],
    "scaling": ["scaling", "scales", "--kind", "strong"],
    "history": ["history", "old", "new"],
}


def write_campaign(directory, paths):
    """Write runs in which each path takes a second on rank 0 and two on rank 1; twice that in `new`."""

    def write_run(name, seconds, ranks, date):
        records = [
            (path, {"sum#time.duration": seconds * (1 + rank % 2), "mpi.rank": rank})
            for path in paths
            for rank in range(ranks)
        ]
        write_cali(directory / name, records, jobsize=ranks, launchdate=1_700_000_000 + date)

    for repeat in range(5):
        write_run(f"old/{repeat}.cali", 1 + repeat / 1000, 2, repeat)
        write_run(f"new/{repeat}.cali", 2 + repeat / 1000, 2, 10 + repeat)
    for ranks in (2, 4):
        write_run(f"scales/{ranks}.cali", 1.0, ranks, 0)
    return directory


@pytest.fixture(scope="module")
def deep_campaign(tmp_path_factory):
    return write_campaign(tmp_path_factory.mktemp("deep"), [CHAIN])


@pytest.fixture(scope="module")
def special_names(tmp_path_factory):
    return write_campaign(tmp_path_factory.mktemp("names"), [(name,) for name in NAMES])


@pytest.mark.parametrize("command", [["tree", "new"], *COMMANDS.values()], ids=lambda command: command[0])
def test_deep_chain_output_is_bounded_and_shows_the_leaf(deep_campaign, command, cli, monkeypatch):
    monkeypatch.chdir(deep_campaign)
    result = cli(*command)
    assert result.code == (1 if command[0] == "check" else 0)
    assert ("f0" if command[0] == "stats" else CHAIN[-1]) in result.out + result.err
    assert len(result.out + result.err) < 30_000


@pytest.mark.parametrize("command", [["tree", "new"], *COMMANDS.values()], ids=lambda command: command[0])
def test_control_characters_are_escaped_in_the_terminal(special_names, command, cli, monkeypatch):
    monkeypatch.chdir(special_names)
    result = cli(*command)
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", result.out + result.err)
    assert "[red]markup[" in result.out


@pytest.mark.parametrize("command", COMMANDS)
def test_names_are_escaped_in_every_format(special_names, command, cli, monkeypatch):
    monkeypatch.chdir(special_names)

    def run_command(format):
        return cli(*COMMANDS[command], "--format", format).out

    paths = {name.replace("/", "\\/") for name in NAMES}
    assert {row["path"] for row in json.loads(run_command("json"))["rows"]} == paths
    cells = {cell for row in csv.reader(io.StringIO(run_command("csv").replace("\0", ""))) for cell in row}
    assert {"'=SUM(A1:A2)", "'@cmd"} <= cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)
    markdown = run_command("markdown")
    assert "onerror" in markdown
    assert not re.search(r"(?<!\\)(<img|\[d\]|\*c|`f)|a\|b|\x1b", markdown)


def test_names_are_escaped_in_junit(special_names, cli):
    suite = ElementTree.fromstring(
        cli("check", special_names / "old", special_names / "new", "--format", "junit").out
    )
    cases = [case.get("name") for case in suite.iter("testcase")]
    assert any("<img src=x onerror=alert(1)>" in case for case in cases)
    assert not list(suite.iter("img"))
