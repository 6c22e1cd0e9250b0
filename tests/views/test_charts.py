"""The values in the charts of gf.plot, on synthetic profiles with analytically known results."""

import json

import numpy as np
import pytest

import perfgrove as pg
from perfgrove.errors import NotApplicableError
from perfgrove.render.charts.embed import serialize_figure
from perfgrove.views.registry import CHART_KINDS
from support import SAMPLES, write_cali


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Two solvers at sizes 1, 2 and 4, twice each. Only `fast` has `tune`."""
    directory = tmp_path_factory.mktemp("sweep")
    for solver, slowdown in (("fast", 1.0), ("slow", 3.0)):
        for size in (1, 2, 4):
            for repeat in (0, 1):
                records = [("main", 0.5), ("main/solve", slowdown * size + repeat), ("main/io", 0.25)]
                records += [("main/tune", 0.125)] if solver == "fast" else []
                write_cali(
                    directory / f"{solver}-{size}-{repeat}.cali",
                    records,
                    solver=solver,
                    size=size,
                    cells=size**3,
                )
    return pg.read(directory)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    records = [("main/work", {"sum#time.duration": 1.0 + rank, "mpi.rank": rank}) for rank in range(4)]
    records += [("main/io", {"sum#time.duration": 2.0, "mpi.rank": 0})]
    return pg.read(write_cali(tmp_path_factory.mktemp("ranks") / "run.cali", records))


def index_by_path(trace, values):
    return dict(zip(trace.customdata, values, strict=True))


def test_flame_widths_are_the_means_of_one_configuration(sweep):
    (trace,) = sweep.where(size=2).plot("flame", of="slow").data
    assert index_by_path(trace, trace.values) == {"main": 0.5, "main/solve": 6.5, "main/io": 0.25}
    assert "7.25 s, 100.0% of all" in trace.hovertext[0]


def test_flame_subtitle_counts_only_the_drawn_runs(sweep):
    assert serialize_figure(sweep.plot("flame", of=0))["subtitle"] == "2 runs, mean over repeats."
    assert serialize_figure(sweep.plot("diff", by="solver", of=0))["subtitle"].startswith("4 runs in 2 conf")


def test_flame_offers_each_configuration_in_a_menu(sweep):
    figure = sweep.where(size=1).plot()
    assert [button.label for button in figure.layout.updatemenus[0].buttons] == ["fast", "slow"]
    assert [sum(trace.values) for trace in figure.data] == [2.375, 4.25]
    assert [trace.visible for trace in figure.data] == [None, False]


def test_flame_means_are_over_all_ranks(ranks):
    (trace,) = ranks.plot().data
    assert index_by_path(trace, trace.values) == {"main": 0, "main/work": 2.5, "main/io": 0.5}
    assert sum(ranks.plot(rank=3).data[0].values) == 4


def test_pruned_flame_conserves_the_total_and_reports_hidden_nodes(sweep):
    figure = sweep.where(size=2, solver="fast").plot(limit=2)
    assert index_by_path(figure.data[0], figure.data[0].values) == {"main": 0.875, "main/solve": 2.5}
    assert "Not drawn: 2 nodes" in figure.layout.title.text


def test_pruned_flame_of_a_flat_profile_conserves_the_total(sweep):
    figure = sweep.where(size=2, solver="fast").flat().plot(limit=2)
    assert index_by_path(figure.data[0], figure.data[0].values) == {"": 0.375, "main": 0.5, "solve": 2.5}
    assert "Not drawn: 2 nodes" in figure.layout.title.text


def test_flame_truncates_a_deep_chain(tmp_path):
    gf = pg.read(write_cali(tmp_path / "deep.cali", [(("f",) * 10_000, 2.0)]))
    figure = gf.plot()
    assert len(figure.data[0].values) == 40
    assert sum(figure.data[0].values) == 2
    assert "9,960 nodes" in figure.layout.title.text


def test_flame_trims_ancestors_of_a_deep_selection(tmp_path):
    names = tuple(f"f{level}" for level in range(100))
    gf = pg.read(write_cali(tmp_path / "deep.cali", [(names[: index + 1], 1.0) for index in range(100)]))
    assert gf.plot().data[0].labels[0] == "f0"
    (trace,) = gf.select("f90/**").plot().data
    assert list(trace.labels) == list(names[60:])
    assert list(trace.values) == [0] * 30 + [1] * 10


def test_diff_is_coloured_by_the_ratio_and_marks_one_sided_nodes(sweep):
    fast, slow = (sweep.where(size=1, solver=solver) for solver in ("fast", "slow"))
    (trace,) = fast.plot("diff", baseline=slow).data
    colours = index_by_path(trace, trace.marker.colors)
    assert colours["main/solve"] == pytest.approx(np.log2(1.5 / 3.5))
    assert colours["main/io"] == 0
    assert "not in the baseline" in index_by_path(trace, trace.hovertext)["main/tune"]
    reverse = sweep.where(size=1).plot("diff", by="solver", baseline="fast")
    assert index_by_path(reverse.data[0], reverse.data[0].marker.colors)["main/solve"] == pytest.approx(
        np.log2(3.5 / 1.5)
    )
    assert "1 node that a candidate lacks" in reverse.layout.title.text


@pytest.mark.parametrize("kind", ["box", "violin"])
def test_boxes_do_not_pool_configurations(sweep, kind):
    figure = sweep.where(size=4).plot(kind, node="solve")
    assert {trace.type for trace in figure.data} == {kind}
    assert figure.layout.yaxis.ticktext == ("fast", "slow")
    points = sorted(point for trace in figure.data for point in zip(trace.y, trace.x, strict=True))
    assert points == [(0, 4), (0, 5), (1, 12), (1, 13)]
    assert figure.layout.xaxis.title.text == "time (inc) in s"


def test_violins_use_separate_scale_groups(sweep):
    figure = sweep.where(size=4).plot("violin", top=2)
    assert len({trace.scalegroup for trace in figure.data}) == 4
    assert [trace.name for trace in figure.data if trace.showlegend] == ["fast", "slow"]


def test_default_bins_have_round_edges_and_hold_every_value(sweep):
    figure = sweep.where(size=4).plot("histogram")
    assert list(figure.data[0].x) == list(range(4, 14))
    assert [list(np.flatnonzero(trace.y)) for trace in figure.data] == [[0, 1], [8, 9]]


def test_node_accepts_a_row_index(sweep):
    by_row, by_name = (sweep.plot("box", node=node) for node in (sweep.node("io"), "io"))
    assert by_row.to_json() == by_name.to_json()
    with pytest.raises(pg.PerfgroveError, match="99 has no value"):
        sweep.plot("box", node=99)


def test_single_run_is_sampled_over_ranks(ranks):
    assert sorted(ranks.plot("box", node="work").data[0].x) == [1, 2, 3, 4]
    assert list(ranks.plot("histogram", node="work", bins=2).data[0].y) == [2, 2]
    points = ranks.plot("scatter", x="rank", node="work").data[0]
    assert (list(points.x), list(points.y)) == ([0, 1, 2, 3], [1, 2, 3, 4])


def test_histogram_counts_each_configuration(sweep):
    figure = sweep.where(size=4).plot("histogram", bins=3)
    assert {trace.name: list(trace.y) for trace in figure.data} == {"fast": [2, 0, 0], "slow": [0, 0, 2]}


def test_heat_map_leaves_absent_nodes_blank(sweep):
    figure = sweep.where(size=1).plot("heatmap")
    rows = dict(zip(figure.layout.yaxis.ticktext, figure.data[0].z, strict=True))
    assert list(rows["main/solve"]) == [1, 2, 3, 4]
    np.testing.assert_array_equal(rows["main/tune"], [0.125, 0.125, np.nan, np.nan])
    relative = sweep.where(size=1).plot("heatmap", relative=True)
    assert 2 ** relative.data[0].z[0] == pytest.approx(np.array([1, 2, 3, 4]) / 2.5)


def test_stacked_segments_sum_to_the_total(sweep):
    figure = sweep.where(size=2).plot("stacked", top=1)
    assert {trace.name: list(trace.x) for trace in figure.data} == {
        "main/solve": [2.5, 6.5],
        "everything else": [0.875, 0.75],
    }
    assert sum(trace.x for trace in sweep.plot("stacked", top=2, share=True).data) == pytest.approx(1)


def test_scatter_lines_connect_configuration_means(sweep):
    figure = sweep.plot("scatter", x="size", node="solve")
    lines = {trace.name: list(trace.y) for trace in figure.data if trace.mode == "lines"}
    assert lines == {"fast": [1.5, 2.5, 4.5], "slow": [3.5, 6.5, 12.5]}
    assert "cells" in figure.layout.title.text


def test_kernels_with_differing_reps_are_shown_per_rep():
    gf = pg.read(SAMPLES / "rajaperf/sizes").where(variant="Base_Seq", tuning="default")
    figure = gf.plot("scatter", x="problem_size", node="Stream_TRIAD")
    assert "per rep" in figure.layout.yaxis.title.text
    # The sizes span four decades, and a streaming kernel's time per rep must too. Its totals span two.
    assert max(figure.data[0].y) / min(figure.data[0].y) > 5_000
    assert "reps differ" in gf.plot("stacked").layout.title.text


def test_parallel_coordinates_have_a_line_per_run(sweep):
    solver, size, solve = sweep.plot("parallel", keys=["solver", "size"], node="solve").data[0].dimensions
    lines = {
        (solver.ticktext[a], int(size.ticktext[b]), c)
        for a, b, c in zip(solver.values, size.values, solve.values, strict=True)
    }
    slowdowns = (("fast", 1), ("slow", 3))
    assert lines == {
        (name, n, slowdown * n + extra) for name, slowdown in slowdowns for n in (1, 2, 4) for extra in (0, 1)
    }


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("flam", {}, "Did you mean 'flame'"),
        ("box", {"nodes": "io"}, "Did you mean 'node'"),
        ("box", {"over": "ranks"}, "records every rank"),
        ("box", {"top": 0}, "at least 1"),
        ("flame", {"of": "medium"}, "no configuration 'medium'"),
        ("diff", {}, "takes baseline"),
        ("scatter", {}, "takes x"),
        ("scatter", {"x": "sise"}, "Did you mean 'size'"),
    ],
)
def test_invalid_option_raises_perfgrove_error(sweep, kind, options, message):
    with pytest.raises(pg.PerfgroveError, match=message):
        sweep.plot(kind, **options)


def test_series_kind_plots_a_time_series(sweep):
    assert "iteration" in pg.read(SAMPLES / "heat/timeseries").plot("series").layout.xaxis.title.text
    with pytest.raises(NotApplicableError, match="series"):
        sweep.plot("series")


def test_non_additive_metric_is_rejected():
    gf = pg.read(SAMPLES / "heat/formats/spot.cali")
    for kind in ("flame", "stacked"):
        with pytest.raises(pg.PerfgroveError, match="does not add up"):
            gf.plot(kind, metric="time (inc) max")


@pytest.mark.parametrize("kind", sorted(set(CHART_KINDS) - {"series"}))
def test_markup_in_names_is_escaped(tmp_path, kind):
    markup = '<a href="x">$1$ %{y}</a>'
    for index, build in enumerate(["plain", markup]):
        write_cali(
            tmp_path / f"{index}.cali",
            [((markup,), 1.0 + index), ((markup, "b"), 2.0)],
            **{"build": f"b{build}"},
        )
    options = {"diff": {"by": "build"}, "scatter": {"x": "build"}, "line": {"x": "build"}}.get(kind, {})
    document = json.loads(pg.read(tmp_path).plot(kind, **options).to_json())
    # `meta` and `customdata` hold paths and labels for programs, and are never displayed.
    document["layout"].pop("meta", None)
    for trace in document["data"] if kind in ("flame", "diff") else ():
        del trace["customdata"]
    if kind == "parallel":
        del document["data"][0]["dimensions"][0]["ticktext"]  # plotly reads no markup there
    text = json.dumps(document)
    assert "&lt;a href" in text
    assert "<a href" not in text
    assert "$1$" not in text


def test_serialized_figure_has_the_unescaped_title(tmp_path):
    gf = pg.read(write_cali(tmp_path / "run.cali", [(("a<b> & $c$",), 1.0)]))
    chart = serialize_figure(gf.plot("box"))
    assert (chart["title"], chart["subtitle"]) == ("time of a<b> & $c$, over runs", "1 run.")
    assert "title" not in json.loads(chart["figure"])["layout"]
