"""A study that is one module and one registry entry works in every app."""

import json
import subprocess
import sys

import pytest

import perfgrove as pg
from perfgrove.studies import registry
from support import build_child_environment, write_cali

UNANNOTATED_STUDY = '''
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.reduction import reduce_repeats
from perfgrove.model.result import Result


def longest(gf, *, top: int = 5) -> Result:
    """List the longest regions.

    Args:
        top: How many to list.
    """
    groups = group_configurations(gf)
    rows = reduce_repeats(gf, ["time"], groups.group_of_run).nlargest(top, "time")
    table = rows[["time"]].assign(path=gf.paths[rows["node"]])
    return Result(title="Longest regions", table=table, units={"time": "s"})
'''

ANNOTATED_STUDY = '''
from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import pandas as pd

from perfgrove.model.design.values import Keys
from perfgrove.model.result import Result
from perfgrove.studies.common.inputs import FrameSource, MetricNames

if TYPE_CHECKING:
    from somewhere import LazyResult

received_options = {}


def echo(
    gf: FrameSource,
    *,
    metric: MetricNames = None,
    by: Keys = None,
    show: Literal["nodes", "runs"] | None = None,
    rank: int | Literal["mean", "max"] = "mean",
    percentiles: Sequence[float] = (5, 95),
    margin: float | str = "5%",
    is_sorted: bool = True,
    top=3,
) -> LazyResult:
    """Record the options.

    Args:
        gf: The runs.
        metric: Echoed
            metrics.

    Returns:
        An empty table.

    Raises:
        PerfgroveError: Never.
    """
    received_options.update(locals())
    del received_options["gf"]
    return Result(title="Echo", table=pd.DataFrame())
'''

NOT_APPLICABLE_STUDY = """
from perfgrove.errors import NotApplicableError


def energy(gf):
    raise NotApplicableError("the runs have no joules")
"""

COMPARISON_STUDY = """
import pandas as pd

from perfgrove.model.result import Result


def growth(baseline, candidate):
    added_count = len(candidate.nodes) - len(baseline.nodes)
    return Result(title="Added nodes", table=pd.DataFrame({"added": [added_count]}))
"""


@pytest.fixture
def register_study(tmp_path, monkeypatch):
    def add_registry_entry(name, source, **fields):
        (tmp_path / f"{name}_study.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        study = registry.Study(name, f"{name}_study", name.capitalize(), **fields)
        monkeypatch.setattr(registry, "STUDIES", (*registry.STUDIES, study))
        return study

    return add_registry_entry


@pytest.fixture
def profile(tmp_path):
    return write_cali(tmp_path / "run.cali", [("main", 1.0), ("main/solve", 3.0), ("main/io", 2.0)])


def test_registered_study_is_a_command(register_study, profile, cli):
    register_study("longest", UNANNOTATED_STUDY)
    assert "List the longest regions" in cli("--help").out
    for flags, expected_times in (([], [3, 2, 1]), (["--top", 1], [3])):
        rows = json.loads(cli("longest", profile, *flags, "--format", "json").out)["rows"]
        assert [row["time"] for row in rows] == expected_times


def test_registered_study_is_an_explorer_tab_with_its_default_options(register_study, profile):
    register_study("longest", UNANNOTATED_STUDY, get_default_options=lambda runs: {"top": 1})
    gf = pg.read(profile)
    explorer = pg.explore(gf)
    explorer.tabs.selected_index = explorer.tabs.titles.index("Longest")
    table_html = explorer.study_pane.parts[-1]["html"]
    assert explorer.code == "result = pg.longest(gf, top=1); display(result)"
    assert ("main/solve" in table_html, "main/io" in table_html) == (True, False)


def test_report_has_sections_only_for_applicable_studies(register_study, profile, tmp_path):
    register_study("longest", UNANNOTATED_STUDY)
    register_study("energy", NOT_APPLICABLE_STUDY)
    register_study("echo", ANNOTATED_STUDY, is_relevant=lambda runs: runs.max_repeat_count > 1)
    page = pg.report(pg.read(profile), tmp_path / "report.html").read_text(encoding="utf-8")
    assert "main/solve" in page.partition('<section id="longest">')[2].partition("</section>")[0]
    assert "<dt>Energy</dt><dd><p>the runs have no joules" in page
    assert '<section id="echo">' not in page


def test_registered_comparison_takes_two_paths(register_study, profile, tmp_path, cli):
    register_study("growth", COMPARISON_STUDY, kind="comparison")
    baseline = write_cali(tmp_path / "baseline.cali", [("main", 1.0)])
    assert cli("growth", baseline, profile, "--format", "csv").out == "added\n2\n"
    assert "takes two paths" in cli("growth", profile).err


def test_flags_are_converted_according_to_type_hints(register_study, profile, cli):
    register_study("echo", ANNOTATED_STUDY)
    flags = "--metric f(a,b) --metric time --by x,y --show runs --rank 3 --percentiles 1,2.5 --margin 2"
    assert cli("echo", profile, *flags.split(), "--no-is-sorted", "--top", 7).code == 0
    assert sys.modules["echo_study"].received_options == {
        "metric": ["f(a,b)", "time"],
        "by": ["x", "y"],
        "show": "runs",
        "rank": 3,
        "percentiles": [1, 2.5],
        "margin": "2",
        "is_sorted": False,
        "top": 7,
    }
    assert "--percentiles takes numbers" in cli("echo", profile, "--percentiles", "x").err


def test_help_omits_docstring_sections(register_study, cli):
    register_study("echo", ANNOTATED_STUDY)
    help_text = cli("echo", "--help").out
    assert "Record the options." in help_text
    assert "Echoed metrics." in help_text
    assert [text for text in ("Args", "Returns", "empty table", "Raises", "Never") if text in help_text] == []


def test_registry_does_not_import_pandas():
    code = "import sys, perfgrove.studies.registry; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], env=build_child_environment()).returncode == 0
