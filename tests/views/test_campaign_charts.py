"""Line charts, dot plots and metric scatters: their values, and the channels that the parameters get."""

import itertools
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from caliperreader import read_caliper_contents

import perfgrove as pg
from perfgrove.render.charts.panels import format_measured_values
from perfgrove.render.series_styles import assign_styles
from perfgrove.views.encoding import build_legend
from support import SAMPLES, get_campaign_directory, write_cali

SLOWDOWNS, SIZES, RANKS = {"merge": 1, "radix": 3}, (100, 200, 400, 800), (2, 8, 32, 1024)


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    """Synthetic runs. `comp` takes slowdown * size / ranks, times 0.9 and 1.1; `comm` takes ranks / 8."""
    directory = tmp_path_factory.mktemp("campaign")
    for index, (algorithm, size, ranks, factor) in enumerate(
        itertools.product(SLOWDOWNS, SIZES, RANKS, (0.9, 1.1))
    ):
        records = [("main/comp", factor * SLOWDOWNS[algorithm] * size / ranks), ("main/comm", ranks / 8)]
        write_cali(
            directory / f"{index}.cali",
            records,
            algorithm=algorithm,
            input_size=size,
            workers=ranks,
            site="north",
        )
    return pg.read(directory)


@pytest.fixture(scope="module")
def sizes():
    return pg.read(SAMPLES / "rajaperf/sizes")


def index_traces(figure):
    """Return the measured traces by panel heading, legend entry and dash pattern."""
    headings = [annotation.hovertext for annotation in figure.layout.annotations]
    traces = [trace for trace in figure.data if trace.hovertext and trace.name != "ideal"]
    indexed = {
        (headings[int(trace.xaxis[1:] or 1) - 1], trace.name, trace.line.dash): trace for trace in traces
    }
    assert len(indexed) == len(traces)
    return indexed


def test_line_has_means_and_ranges_of_repeats(campaign):
    traces = index_traces(
        campaign.plot("line", x="workers", node="comp", color="algorithm", facet="input_size")
    )
    assert len(traces) == 8
    for (algorithm, slowdown), size in itertools.product(SLOWDOWNS.items(), SIZES):
        trace, expected = traces[f"input_size={size}", algorithm, "solid"], slowdown * size / np.array(RANKS)
        assert list(trace.x) == list(RANKS)
        assert trace.y == pytest.approx(expected)
        assert trace.error_y.array == pytest.approx(0.1 * expected)
        assert trace.error_y.arrayminus == pytest.approx(0.1 * expected)


def test_confidence_interval_uses_students_t(campaign):
    runs = campaign.where(algorithm="merge", input_size=100)
    (trace,) = runs.plot("line", node="comp", interval="ci").data
    # For two values, the standard error is half their distance, and t(0.975, 1) is 12.706.
    assert trace.error_y.array == pytest.approx(12.706 * 0.1 * 100 / np.array(RANKS), rel=1e-4)
    assert runs.plot("line", interval="none").data[0].error_y.array is None


def test_default_channels_show_all_series(campaign):
    figure = campaign.plot("line", x="workers")
    assert set(index_traces(figure)) == set(itertools.product(SLOWDOWNS, map(str, SIZES), ["solid"]))
    assert (figure.layout.xaxis.type, figure.layout.xaxis.ticktext) == ("log", ("2", "8", "32", "1024"))


def test_unassigned_key_gets_dash_patterns_and_is_not_pooled(campaign):
    figure = campaign.plot("line", x="workers", node=["comm", "comp"], color="node", facet="input_size")
    traces = index_traces(figure)
    assert sorted(
        trace.y[0] for key, trace in traces.items() if key[:2] == ("input_size=100", "comp")
    ) == pytest.approx([50, 150])
    assert {trace.name for trace in figure.data if not trace.hovertext} == {"comm", "comp", *SLOWDOWNS}


def test_constant_key_can_be_a_channel(campaign):
    runs = campaign.where(algorithm="merge", input_size=100)
    assert list(index_traces(runs.plot("line", node="comp", color="algorithm", facet="site"))) == [
        ("north", "merge", "solid")
    ]


def test_legend_reports_omitted_series():
    table = pd.DataFrame({"kernel": [f"k{index}" for index in range(100)]})
    legend = build_legend(table, ["kernel"], "kernel", None)
    assert len(legend.series) == 12
    assert "Showing 12 of 100 curves" in legend.caveats[0]
    assert "differ in kernel" in legend.caveats[0]


def test_values_that_differ_only_in_case_stay_distinct_series():
    legend = build_legend(pd.DataFrame({"input": ["Random", "random"]}), ["input"], "input", None)
    assert sorted(legend.colour_labels) == ["Random", "random"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2, 1024], ["2", "1024"]),
        ([0.05, 12345], ["0.05", "12,345"]),
        ([1000, 25e6], ["1k", "25M"]),
        ([2**16, 2**28], ["2¹⁶", "2²⁸"]),
        ([1000, 1234567], ["1000", "1,234,567"]),
    ],
)
def test_tick_labels_are_exact(values, expected):
    assert format_measured_values(values) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "workerz"}, "Did you mean 'workers'"),
        ({"color": "algoritm"}, "Did you mean 'algorithm'"),
        ({"x": "workers", "facet": "workers"}, "is the x axis"),
        ({"node": "cmop"}, "Did you mean 'comp'"),
        ({"interval": "sd"}, "ci, range, none"),
    ],
)
def test_invalid_line_option_raises_perfgrove_error(campaign, options, message):
    with pytest.raises(pg.PerfgroveError, match=message):
        campaign.plot("line", **options)


def test_scaling_chart_takes_node_color_and_facet(campaign):
    result = pg.scaling(campaign, kind="strong", over="workers")
    assert len(index_traces(result.plot())) == 8
    traces = index_traces(result.plot("speedup", node="comp", color="algorithm", facet="input_size"))
    trace, expected = traces["input_size=400", "radix", "solid"], np.array(RANKS) / 2
    assert trace.y == pytest.approx(expected)
    assert trace.y + trace.error_y.array == pytest.approx(expected / 0.9)
    with pytest.raises(pg.PerfgroveError, match="takes no node, color or facet"):
        result.plot("breakdown", facet="algorithm")


def test_comparison_of_many_pairs_is_drawn_against_a_parameter(campaign):
    result = pg.compare(campaign, by="algorithm", baseline="merge")
    traces = index_traces(result.plot(node="comp", x="workers"))
    assert [list(trace.y) for trace in traces.values()] == [pytest.approx([3] * 4)] * 4


def test_dot_plot_has_a_row_per_node(campaign):
    figure = pg.stats(campaign.where(workers=2, input_size=100)).plot(color="algorithm")
    trace = index_traces(figure)["", "radix", "solid"]
    names = [figure.layout.yaxis.ticktext[round(y)] for y in trace.y]
    assert dict(zip(names, trace.x, strict=True)) == pytest.approx(
        {"main": 150.25, "comp": 150, "comm": 0.25}
    )


def test_tunings_chart_colours_the_compared_key(campaign):
    figure = pg.tunings(campaign, over="algorithm").plot(node="comp", x="workers")
    traces = index_traces(figure)
    assert traces["input_size=200", "radix", "solid"].y == pytest.approx([3] * 4)
    assert traces["input_size=200", "merge", "solid"].y == pytest.approx([1] * 4)


def test_overhead_lines_are_ratios_of_time_per_rep(sizes):
    ratios = index_traces(pg.overhead(sizes).plot(node="Stream_TRIAD", color="variant"))
    times = index_traces(sizes.plot("line", node="Stream_TRIAD"))
    expected = times["", "RAJA_Seq", "solid"].y / times["", "Base_Seq", "solid"].y
    assert ratios["", "RAJA_Seq", "solid"].y == pytest.approx(expected)


def test_metric_scatter_has_a_point_per_node(tmp_path):
    records = [(f"k{index}", {"sum#time.duration": index, "misses": 10.0 * index**2}) for index in (1, 2, 3)]
    gf = pg.read(write_cali(tmp_path / "run.cali", [*records, ("idle", 5.0)]))
    figure = gf.plot("scatter", x="misses", y="time")
    assert list(zip(figure.data[0].x, figure.data[0].y, strict=True)) == [(10, 1), (40, 2), (90, 3)]
    assert "1 node without both metrics" in figure.layout.title.text
    with pytest.raises(pg.PerfgroveError, match="Did you mean 'misses'"):
        gf.plot("scatter", x="mises")


def test_variant_colour_is_stable_across_charts(sizes):
    repeats = pg.read(SAMPLES / "rajaperf/same-build")
    figures = [
        sizes.plot("line"),
        sizes.where(variant=["RAJA_Seq", "RAJA_OpenMP"]).plot("line", node="Stream_TRIAD"),
        sizes.plot("scatter", x="problem_size"),
        pg.rates(sizes).plot(),
        pg.compare(repeats, by="variant").plot(),
        pg.stats(repeats).plot(),
        repeats.plot("histogram"),
    ]
    colours = [
        next(trace.marker.color or trace.line.color for trace in figure.data if "RAJA_Seq" in trace.name)
        for figure in figures
    ]
    assert len(set(colours)) == 1


def test_styles_are_distinct_within_a_chart():
    variants = [
        f"{kind}_{backend}"
        for kind in ("Base", "RAJA", "Lambda")
        for backend in ("Seq", "OpenMP", "CUDA", "HIP")
    ]
    for labels in (variants, [f"name {index}" for index in range(9)]):
        assert len({style.colour for style in assign_styles(labels).values()}) == len(labels)
    assert len(set(assign_styles(f"name {index}" for index in range(18)).values())) == 18


def test_dense_roofline_reports_that_it_shows_one_configuration():
    result = pg.roofline(SAMPLES / "rajaperf/suite", SAMPLES / "roofline/roofs.toml")
    figure = result.plot()
    assert sum(len(trace.x) for trace in figure.data if trace.hovertext) < 75
    assert "one of 14 configurations" in figure.layout.title.text
    labels = ["Base_Seq default", "RAJA_Seq default"]
    selected = result.plot(node="Stream_TRIAD", configuration=labels)
    assert [trace.name for trace in selected.data if trace.hovertext] == labels


@pytest.fixture(scope="module")
def sorting():
    return pg.read(get_campaign_directory("sorting-small"))


@pytest.fixture(scope="module")
def merge_times():
    """The slowest rank's time by region, size and ranks of a random merge sort, from caliper-reader."""
    times = defaultdict(dict)
    for path in get_campaign_directory("sorting-small").rglob("mergesort_cali_files/*-tRandom.cali"):
        records, metadata = read_caliper_contents(str(path))
        for record in (record for record in records if "path" in record):
            point = int(metadata["input_size"]), int(metadata["mpi.world.size"])
            times["/".join(record["path"])][point] = float(record["max#inclusive#sum#time.duration"])
    return times


def find_trace(figure, heading, name, dash="solid"):
    assert "Showing" not in figure.layout.title.text
    return index_traces(figure)[heading, name, dash]


def test_sorting_strong_scaling_and_speedup(sorting, merge_times):
    result = pg.scaling(sorting, kind="strong")
    expected = np.array([merge_times["main"][2**26, 2**exponent] for exponent in range(1, 11)])
    assert len(index_traces(result.plot())) >= 58
    assert find_trace(result.plot(), "merge Random", "2²⁶").y == pytest.approx(expected)
    assert find_trace(result.plot("speedup"), "merge Random", "2²⁶").y == pytest.approx(
        expected[0] / expected
    )


def test_sorting_weak_scaling(sorting, merge_times):
    trace = find_trace(pg.scaling(sorting, kind="weak").plot(), "merge Random", "2¹⁶")
    assert list(trace.x) == [4, 16, 64, 256, 1024]
    assert trace.y == pytest.approx([merge_times["main"][2**16 * ranks, ranks] for ranks in trace.x])


def test_sorting_communication_against_computation(sorting, merge_times):
    figure = sorting.plot("line", x="ranks", node=["comm", "comp"], rank="max")
    for entry in (trace for trace in figure.data if trace.name in ("comm", "comp")):
        trace = find_trace(figure, "merge Random", "2²⁶", entry.line.dash)
        assert trace.y == pytest.approx(
            [merge_times[f"main/{entry.name}"][2**26, ranks] for ranks in trace.x]
        )
    assert {"comm", "comp"} <= {trace.name for trace in figure.data}


def test_sorting_algorithms_compared(sorting, merge_times):
    runs = sorting.where(input_type=["random", "Random"])
    figure = runs.plot("line", x="ranks", color="algorithm", facet="input_size", rank="max")
    trace = find_trace(figure, "input_size=2²⁴", "merge")
    assert trace.y == pytest.approx([merge_times["main"][2**24, ranks] for ranks in trace.x])
    assert len(find_trace(figure, "input_size=2²⁴", "bitonic").x) > 5


def test_hotspot_bars_of_many_configurations_show_each_maximum(campaign):
    (bars,) = pg.hotspots(campaign.where("workers > 2")).plot().data
    # radix at size 800 on 8 workers, and 1,024 workers.
    assert list(bars.x[:2]) == pytest.approx([3 * 800 / 8, 1024 / 8])
    assert "radix" in bars.hovertext[0]


def test_explicit_channels_omit_no_series_for_lack_of_dashes():
    table = pd.DataFrame({"algorithm": ["merge", "radix"] * 20, "input": np.repeat(range(20), 2)})
    legend = build_legend(table, ["algorithm", "input"], "algorithm", [])
    assert len(legend.series) == 40 and legend.caveats == ["The runs also differ in input."]


def test_saturation_chart_keeps_the_variant_colours(sizes):
    result = pg.saturation(sizes)
    for options in ({}, {"color": "variant", "facet": "node"}):
        figure = result.plot(node="Stream_TRIAD", **options)
        colours = {trace.name.split()[0]: trace.line.color for trace in figure.data if trace.hovertext}
        assert colours["Base_Seq"] == assign_styles(["Base_Seq"])["Base_Seq"].colour
        assert [label.text for label in figure.layout.annotations] == ["Stream_TRIAD"]


def test_roofline_table_shows_the_keys_that_distinguish_machines():
    table = pg.roofline(get_campaign_directory("rajaperf-four-machines")).build_display().table
    assert list(table)[:5] == ["variant", "tuning", "directory", "instrumentation", "path"]


def test_diff_tree_is_limited_to_columns(campaign):
    comparison = pg.compare(campaign, by="algorithm", baseline="merge")
    assert len(comparison.tree().columns) == len(SIZES) * len(RANKS)
    assert len(comparison.tree(columns=3).columns) == 3
