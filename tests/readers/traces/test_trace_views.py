"""Folding, windows, the timeline, time series and the commands."""

import json
import pickle
import shutil

import numpy as np
import pytest
from pytest import approx

import perfgrove as pg
from perfgrove.errors import NotApplicableError
from perfgrove.views.timeline import MAX_BARS, summarize_lanes
from support import CASES, SAMPLES, get_first_column, write_cali

HEAT = SAMPLES / "heat" / "trace"


@pytest.fixture(scope="module")
def heat():
    return pg.read_trace(HEAT)


@pytest.mark.parametrize("source", [HEAT, SAMPLES / "caliper" / "threads-trace.cali"])
def test_folded_totals_are_the_sums_of_the_spans(source):
    trace = pg.read_trace(source)
    durations = trace.spans["duration"].groupby(trace.paths[trace.spans["node"]])
    assert get_first_column(trace.fold(), rank="sum") == approx(durations.sum().to_dict(), abs=1e-12)
    assert get_first_column(trace.fold(), "calls", rank="sum") == durations.size().to_dict()


def test_window_clips_spans(from_events):
    trace = from_events(("main", 0, 100), ("a", 10, 20), ("b", 30, 30), ("c", 70, 10), ("after", 110, 10))
    assert trace.fold().runs["time outside regions"][0] == approx(10e-6)
    gf = trace.window(30e-6, 75e-6).fold()
    assert get_first_column(gf, "time") == approx({"main": 10e-6, "main/b": 30e-6, "main/c": 5e-6})
    assert "3 of 5 spans, 2 of them cut" in gf.notes[0]
    assert get_first_column(trace.window("b").fold()) == approx({"main": 30e-6, "main/b": 30e-6})


def test_adjacent_windows_sum_to_the_full_trace(heat):
    parts = [heat.window(end=0.5), heat.window(0.5, 0.9), heat.window(0.9)]
    totals = sum(part.fold().table("time").reindex(heat.paths).fillna(0) for part in parts)
    assert totals[0].to_dict() == approx(get_first_column(heat.fold(), "time"))


def test_span_covered_by_children_has_zero_exclusive_time(heat):
    assert get_first_column(heat.window("timestep 3").fold(), "time")["main"] == 0


def test_window_end_accepts_a_span_name(from_events, cli, tmp_path):
    trace = from_events(("a", 10, 10), ("b", 30, 10), ("b", 50, 10), ("c", 70, 10))
    assert trace.window("a", "b").limits == approx((10e-6, 60e-6))
    cli("convert", tmp_path / "events.json", "--start", "25e-6", "--end", "b", "-o", tmp_path / "part.json")
    assert pg.read_trace(tmp_path / "part.json").spans["name"].tolist() == ["b", "b"]


def test_window_accepts_an_iteration_name(heat):
    assert get_first_column(heat.window("timestep 3").fold(), rank=3)["main/timestep/stencil"] == approx(
        0.12, rel=0.02
    )


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ((5, 6), "no span lies"),
        ((1, 0.5), "is empty"),
        ((np.nan, 1), "is empty"),
        (("stencl",), "mean 'stencil'"),
    ],
)
def test_invalid_window_raises_perfgrove_error(heat, limits, cause):
    with pytest.raises(pg.PerfgroveError, match=cause):
        heat.window(*limits)


def test_the_timeline_draws_every_span_of_a_small_trace(heat):
    chart = heat.plot()
    assert sum(len(bars.x) for bars in chart.data) == len(heat.spans)
    assert sum(sum(bars.x) for bars in chart.data) == approx(heat.spans["duration"].sum())
    assert chart.layout.yaxis.ticktext == ("rank 0", "rank 1", "rank 2", "rank 3")
    assert [len(bars.x) for bars in heat.plot(ranks=2, depth=1).data] == [1]
    with pytest.raises(pg.PerfgroveError, match="no rank 9"):
        heat.plot(ranks=[9])


def test_timeline_merges_short_spans_and_reports_them(from_events):
    chart = from_events(("main", 0, 100_000), *(("f", 10 * index, 5) for index in range(10_000))).plot()
    assert sum(len(bars.x) for bars in chart.data) < MAX_BARS
    assert "10,000 of 10,001 spans" in chart.layout.title.text
    merged = [text for bars in chart.data for text in bars.hovertext if "merged" in text]
    assert sum(int(text.split()[0]) for text in merged) == 10_000


def test_markup_in_names_is_escaped(from_events):
    lane = {"ph": "M", "name": "thread_name", "args": {"name": "<b>lane"}}
    trace = from_events(("<b>name", 0, 0), lane)
    chart = trace.plot()
    assert (
        "<b>" not in str([chart.data[0].to_plotly_json(), chart.layout.yaxis.ticktext]) + trace._repr_html_()
    )


def test_gpu_summary_without_gpu_work_is_not_applicable(heat):
    with pytest.raises(NotApplicableError, match="no GPU work"):
        heat.gpu_summary()


def test_a_spot_series_is_plotted_over_iterations():
    figure = pg.read(SAMPLES / "heat" / "timeseries").plot("series")
    (line,) = figure.data
    assert "covers the iterations up to the next" in figure.layout.title.text
    assert (line.name, list(line.x)) == ("main/timestep", [0, 2, 4, 6, 8])
    assert list(line.y) == approx([2 * (0.12 + 0.01)] * 5, rel=0.03)
    assert sum(sum(line.y) for line in pg.read(CASES / "timeseries-collapse").plot("series").data) == 6


def test_series_chart_reduces_over_ranks(tmp_path):
    steps = [(0, 0, 1.0), (0, 1, 3.0), (1, 0, 5.0)]
    keys = ("timeseries.snapshot", "mpi.rank", "sum#time.duration")
    gf = pg.read(
        write_cali(tmp_path / "s.cali", [("a", dict(zip(keys, step, strict=True))) for step in steps])
    )
    for rank, values in [("mean", [2, 2.5]), ("max", [3, 5]), (1, [3])]:
        assert list(gf.plot("series", rank=rank).data[0].y) == values
    with pytest.raises(NotApplicableError, match="no time series"):
        pg.read(HEAT).plot("series")


def test_convert_into_the_input_directory_is_repeatable(cli, tmp_path):
    directory = shutil.copytree(HEAT, tmp_path / "job")
    for _ in range(2):
        result = cli("convert", directory, "-o", directory / "t.json")
        assert (result.code, result.out) == (0, "") and "285 spans on 4 lanes of 4 ranks" in result.err
    starts = [
        event["ts"]
        for event in json.loads((directory / "t.json").read_text())["traceEvents"]
        if event["ph"] == "X"
    ]
    assert starts == sorted(starts) and len(pg.read(directory).runs) == 1


def test_convert_selects_counters(cli, tmp_path):
    for flag, names in [("Reps,ProblemSize", {"Reps", "ProblemSize"}), ("none", set())]:
        cli("convert", SAMPLES / "rajaperf" / "trace", "-o", tmp_path / "t.json", "--counters", flag)
        assert set(pg.read_trace(tmp_path / "t.json").counters["name"]) == names


def test_convert_writes_profile_formats(cli, tmp_path):
    cli(
        "convert",
        SAMPLES / "heat" / "strong",
        "--where",
        "ranks=2,4",
        "--select",
        "stencil",
        "-o",
        tmp_path / "p.grove",
    )
    gf = pg.read(tmp_path / "p.grove")
    assert (sorted(gf.runs["ranks"]), gf.paths[-1]) == ([2, 4], "main/timestep/stencil")
    result = cli("convert", CASES / "trace-unmatched-end", "--end", "3e-6", "-o", tmp_path / "w.folded")
    assert (tmp_path / "w.folded").read_text() == "a 2\n" and "microseconds" in result.err


def test_convert_rejects_invalid_arguments(cli, tmp_path):
    input_path = tmp_path / "own.json"
    input_path.write_text(text := '[{"ph": "X", "name": "a", "ts": 1, "dur": 1}]')
    for arguments, cause in [
        ((input_path, "-o", input_path), "also an input"),
        ((tmp_path, "-o", input_path), "also an input"),
        ((input_path, "-o", tmp_path / "t.json", "--where", "ranks=1"), "--where"),
        ((SAMPLES / "caliper" / "names.cali", "-o", tmp_path / "t.json"), "not a trace"),
        ((input_path, "-o", tmp_path / "t.xyz"), ".grove"),
    ]:
        result = cli("convert", *arguments)
        assert result.code == 2 and cause in result.err
    assert (list(tmp_path.iterdir()), input_path.read_text()) == ([input_path], text)


def test_the_timeline_command_writes_a_page(cli, tmp_path):
    assert cli("timeline", HEAT, "--rank", 3, "--start", "timestep 3", "-o", tmp_path / "t.html").code == 0
    page = (tmp_path / "t.html").read_text(encoding="utf-8")
    assert '"rank 3"' in page and '"rank 2"' not in page


def test_gpu_and_lane_summaries_survive_pickling(tmp_path):
    kernel = {"ph": "X", "cat": "kernel", "name": "axpy", "ts": 10, "dur": 30, "args": {"device": 0}}
    (tmp_path / "synthetic.json").write_text(json.dumps([kernel]))
    trace = pg.read_trace(tmp_path / "synthetic.json")
    gpu_summary, lane_summary = pickle.loads(pickle.dumps((trace.gpu_summary(), summarize_lanes(trace))))
    assert gpu_summary.devices["busy"].tolist() == approx([30e-6])
    assert lane_summary.table["busy"].tolist() == approx([30e-6])
    assert [note.code for note in gpu_summary.notes] == ["gpu-idle-interval", "launch-latency-unknown"]
    assert len(gpu_summary.plot(top=1).data[0].x) == 1
    with pytest.raises(pg.PerfgroveError, match="options are: top"):
        gpu_summary.plot(limit=1)
