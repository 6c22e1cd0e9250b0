"""The explorer without a browser. browser/ tests it in JupyterLab."""

import html
import json
import re

import ipywidgets
import pytest
from plotly.graph_objects import Figure

import perfgrove as pg
from perfgrove.apps.explorer import selector
from perfgrove.apps.explorer.pane import Pane, build_tree_part
from support import SAMPLES, write_cali


@pytest.fixture(scope="module")
def suite():
    return pg.read(SAMPLES / "rajaperf/suite").where(tuning="default")


@pytest.fixture(scope="module")
def heat():
    return pg.read(SAMPLES / "heat/strong/ranks-8.cali")


def list_panes(widget):
    if isinstance(widget, Pane):
        return [widget]
    return [descendant for child in getattr(widget, "children", ()) for descendant in list_panes(child)]


def find_pane(explorer, css_class):
    return next(pane for pane in list_panes(explorer) if css_class in pane._dom_classes)


def open_tab(explorer, title):
    explorer.tabs.selected_title = title
    return find_pane(explorer, "pg-study")


def run_code(explorer, **variables):
    """Return the objects that the explorer's code displays, in this module's namespace plus `variables`."""
    displayed = []
    exec(explorer.code, globals() | variables | {"display": lambda *values: displayed.extend(values)})
    return displayed


def evaluate_code(explorer, **variables):
    return run_code(explorer, **variables)[0]


def list_plotted_data(values):
    return [json.loads(value.to_json())["data"] for value in values if isinstance(value, Figure)]


def list_displayed_data(*panes):
    return [json.loads(part["figure"])["data"] for pane in panes for part in pane.parts if "figure" in part]


def test_tabs_list_only_applicable_studies(suite, heat):
    explorer = pg.explore(suite)
    assert isinstance(explorer, ipywidgets.Widget)
    assert {"Tree", "Hotspots", "Overhead", "Rates"} <= set(explorer.tabs.titles)
    assert not {"Imbalance", "Scaling if weak", "Repeats", "Top-down", "Changes", "Regressions"} & set(
        explorer.tabs.titles
    )
    titles = set(pg.explore(heat).tabs.titles)
    assert "Imbalance" in titles
    assert not {"Overhead", "Rates", "Tunings", "Roofline"} & titles


@pytest.mark.parametrize(
    "source", ["rajaperf/suite", "rajaperf/changed-build", "heat/strong", "heat/trace", "caliper/names.cali"]
)
def test_displayed_code_reproduces_each_tab(source):
    gf = pg.read(SAMPLES / source)
    explorer = pg.explore(gf)
    assert [
        part for pane in list_panes(explorer) for part in pane.parts if part.get("css_class") == "pg-message"
    ] == []
    panes = [find_pane(explorer, name) for name in ("pg-flame", "pg-detail")]
    assert list_plotted_data(run_code(explorer, gf=gf)) == list_displayed_data(*panes)
    for title in explorer.tabs.titles[1:]:
        pane = open_tab(explorer, title)
        parts, displayed = pane.parts, run_code(explorer, gf=gf)
        assert [part for part in parts if part.get("css_class") == "pg-message"] == [], title
        assert displayed[-1].title in html.unescape(parts[-1]["html"])
        assert list_plotted_data(displayed) == list_displayed_data(pane), title


def test_code_repeats_an_unnamed_argument():
    explorer = pg.explore(pg.read(str(SAMPLES / "heat/strong/ranks-4.cali")).where(ranks=4))
    other_runs = pg.read(SAMPLES / "heat/strong/ranks-8.cali")
    assert "4 ranks" in evaluate_code(explorer, gf=other_runs).caption


def test_code_does_not_use_a_rebound_variable(heat, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("explorer = pg.explore(gf)\ngf = None\nanonymous = pg.explore(pg.read(path))")
    namespace = {"pg": pg, "gf": heat, "path": SAMPLES / "heat/strong/ranks-4.cali"}
    exec(compile(script.read_text(), script, "exec"), namespace)
    assert namespace["anonymous"].code.startswith("view = pg.read(path); ")
    assert namespace["explorer"].code.startswith("display(explored_gf.tree(")
    assert namespace["explored_gf"] is heat


def test_run_filters_apply_to_the_baseline():
    baseline, gf = (pg.read(SAMPLES / f"rajaperf/same-build/{pattern}/*") for pattern in ("0[1-4]", "0[5-8]"))
    explorer = pg.explore(gf, baseline)
    for control, value, default in (
        (explorer.controls.runs["variant"], "RAJA_Seq", None),
        (explorer.controls.condition, "variant == 'RAJA_Seq'", ""),
    ):
        control.value = value
        assert "missing" not in open_tab(explorer, "Regressions").parts[0]["text"]
        assert "missing" not in run_code(explorer, gf=gf, baseline=baseline)[-1].title
        control.value = default


def test_filter_on_the_changed_key_keeps_the_baseline(tmp_path):
    def read_builds(name, *compilers):
        for index, compiler in enumerate(compilers):
            write_cali(tmp_path / name / f"{index}.cali", [("main", 1.0 + len(compiler))], compiler=compiler)
        return pg.read(tmp_path / name)

    explorer = pg.explore(read_builds("new", "gcc", "clang"), read_builds("old", "gcc"))
    explorer.controls.runs["compiler"].value = "clang"
    assert "1.50×" in find_pane(explorer, "pg-tree").parts[0]["html"]


def test_menus_offer_only_combinations_that_have_runs():
    explorer = pg.explore(pg.read(SAMPLES / "rajaperf/suite"))
    menus = explorer.controls.runs
    menus["tuning"].value = "funcptr"
    expected = sorted(
        path.name.split("-")[0] for path in (SAMPLES / "rajaperf/suite").glob("*-funcptr.cali*")
    )
    assert [label for label, _ in menus["variant"].options] == ["all", *expected]
    menus["tuning"].value = None
    assert (menus["tuning"].label, len(menus["variant"].options)) == ("all", 7)


def test_rank_menu_names_the_default_of_the_open_tab():
    explorer = pg.explore(pg.read(SAMPLES / "heat/strong"))
    assert explorer.controls.rank.label == "default (mean of all)"
    assert "max over" in open_tab(explorer, "Scaling").parts[0]["text"]
    assert explorer.controls.rank.label == "default (max of all)"
    explorer.controls.rank.value = "mean"
    assert "mean over" in open_tab(explorer, "Scaling").parts[0]["text"]


@pytest.mark.parametrize("min_rows", [0, 10**9], ids=["large", "small"])
def test_controls_update_selection(suite, monkeypatch, min_rows):
    monkeypatch.setattr(selector, "_MIN_ROWS_FOR_PROJECTION", min_rows)
    explorer = pg.explore(suite)
    explorer.controls.runs["variant"].value = "RAJA_Seq"
    explorer.controls.search.value = "stream_t"
    assert list(explorer.selection.runs["variant"]) == ["RAJA_Seq"]
    assert list(explorer.selection.nodes["name"]) == ["RAJAPerf", "Stream", "Stream_TRIAD"]
    assert list(explorer.selection.metrics.index) == list(suite.metrics.index)
    assert explorer.code.startswith("view = suite.where(variant='RAJA_Seq').select(regex='(?i)stream_t'); ")
    for metric in (None, "flops", "Bytes/Rep"):
        explorer.controls.metric.value = metric
        assert find_pane(explorer, "pg-tree").parts == [build_tree_part(evaluate_code(explorer, suite=suite))]


def test_baseline_value_switches_views_to_comparisons(suite):
    explorer = pg.explore(suite)
    explorer.controls.runs["variant"].value = "RAJA_Seq"
    explorer.controls.baseline.value = ("variant", "Base_Seq")
    assert sorted(explorer.selection.runs["variant"]) == ["Base_Seq", "RAJA_Seq"]
    assert find_pane(explorer, "pg-tree").parts == [build_tree_part(evaluate_code(explorer, suite=suite))]
    assert "against Base_Seq" in find_pane(explorer, "pg-flame").parts[0]["title"]
    open_tab(explorer, "Changes")
    explorer.controls.baseline.value = None
    assert "Changes" not in explorer.tabs.titles
    assert explorer.tabs.selected_index == 0


def test_baseline_frame_adds_details_and_regressions_tab():
    baseline, gf = (
        pg.read(SAMPLES / f"rajaperf/{name}/0[1-5]/*") for name in ("same-build", "changed-build")
    )
    explorer = pg.explore(gf, baseline)
    explorer.controls.runs["variant"].value = "Base_Seq"
    explorer.controls.search.value = "daxpy"
    assert find_pane(explorer, "pg-tree").parts == [
        build_tree_part(evaluate_code(explorer, gf=gf, baseline=baseline))
    ]
    assert explorer.node == "RAJAPerf/Basic/Basic_DAXPY"
    titles = [part["title"] for part in find_pane(explorer, "pg-detail").parts]
    assert titles == ["Across runs", "Across the baseline runs", "Across repeats"]
    axes = [
        json.loads(part["figure"])["layout"]["xaxis"] for part in find_pane(explorer, "pg-detail").parts[:2]
    ]
    assert axes[0]["range"] == axes[1]["range"]
    assert "Basic_DAXPY" in open_tab(explorer, "Regressions").parts[-1]["html"]


def test_click_selects_node_and_double_click_zooms(heat):
    explorer = pg.explore(heat)
    assert explorer.node == "main/timestep/stencil"
    find_pane(explorer, "pg-flame")._handle_custom_msg({"path": "main/setup/read_mesh"}, [])
    assert find_pane(explorer, "pg-tree").marked == explorer.node == "main/setup/read_mesh"
    assert find_pane(explorer, "pg-detail").parts[0]["title"] == "Across ranks"
    find_pane(explorer, "pg-tree")._handle_custom_msg(
        {"path": "main/timestep/residual", "is_double_click": True}, []
    )
    assert list(explorer.selection.nodes["name"]) == ["main", "timestep", "residual", "MPI_Allreduce"]


def test_rank_control_shows_times_of_that_rank(heat):
    explorer = pg.explore(heat)
    explorer.controls.rank.value = 3
    flame = json.loads(find_pane(explorer, "pg-flame").parts[0]["figure"])["data"][0]
    # The program sleeps for 1.5 * 3.2 / 8 s on rank 3.
    assert "<br>60" in flame["hovertext"][flame["customdata"].index("main/timestep/stencil")]
    assert re.search(r"(?s)on rank 3.*>60\d ms<", find_pane(explorer, "pg-detail").parts[-1]["html"])


def test_empty_selection_shows_message_and_is_reversible(suite):
    explorer = pg.explore(suite)
    for control, text, message in (
        ("search", "zzz(", "has “zzz(” in its path"),
        ("condition", "rnks > 1", "'ranks'"),
        ("condition", "variant == RAJA_Seq", "variant == 'RAJA_Seq'"),
    ):
        getattr(explorer.controls, control).value = text
        assert message in find_pane(explorer, "pg-flame").parts[0]["text"]
        getattr(explorer.controls, control).value = ""
        assert "figure" in find_pane(explorer, "pg-flame").parts[0]


def test_names_with_special_characters_support_search_and_zoom(tmp_path):
    names = ["f(char*)", "f(charx)", "a/b", "C:\\x", "x < 1", "it's", "**", "two\nlines"]
    for build in ("a", "b"):
        write_cali(tmp_path / f"{build}.cali", [(("main", name), 1.0) for name in names], **{"my key": build})
    gf = pg.read(tmp_path)
    explorer = pg.explore(gf)
    explorer.controls.runs["my key"].value = "b"
    for name, path in zip(gf.nodes["name"][1:], gf.paths[1:], strict=True):
        find_pane(explorer, "pg-tree")._handle_custom_msg({"path": path, "is_double_click": True}, [])
        explorer.controls.search.value = name
        assert list(explorer.selection.nodes["name"]) == ["main", name]
        assert name in list(evaluate_code(explorer, gf=gf).outline["name"])
        assert "html" in find_pane(explorer, "pg-detail").parts[0]
        explorer.controls.search.value = ""


def test_scaling_tab_infers_scaling_kind():
    titles = pg.explore(pg.read(SAMPLES / "heat/strong")).tabs.titles
    assert [title for title in titles if "Scal" in title] == ["Scaling"]


def test_missing_roofs_file_raises_error(suite, tmp_path):
    with pytest.raises(pg.PerfgroveError, match="missing.toml"):
        pg.explore(suite, roofs=tmp_path / "missing.toml")


def test_path_argument_raises_error():
    with pytest.raises(pg.PerfgroveError, match="pg.read"):
        pg.explore("sample_data")


def test_one_sided_node_reports_the_missing_side(tmp_path):
    baseline, gf = (
        pg.read(write_cali(tmp_path / f"{name}.cali", [("main/both", 1.0), (f"main/{name}", 2.0)]))
        for name in ("old", "new")
    )
    explorer = pg.explore(gf, baseline)
    for name, side in (("old", "selected"), ("new", "baseline")):
        find_pane(explorer, "pg-tree")._handle_custom_msg({"path": f"main/{name}"}, [])
        parts = find_pane(explorer, "pg-detail").parts
        assert [part["text"] for part in parts if "text" in part] == [
            f"Nothing to show: the {side} runs do not have this node"
        ]
        assert sum("figure" in part for part in parts) == 1
