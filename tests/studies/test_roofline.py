"""The roofline study on synthetic kernels with analytic results, and on the RAJAPerf samples."""

import csv
import json
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import perfgrove as pg
from perfgrove.model.roofs import Roof, Roofs
from perfgrove.readers.common.region_frame import build_region_frame
from perfgrove.render.charts.embed import serialize_figure
from perfgrove.render.charts.label_placement import AxisRanges
from perfgrove.writers.roofs_toml import write_roofs
from support import SAMPLES

GIGA = 1e9
ROOFS = Roofs(
    (
        Roof("memory", "L2", 100, 1, capacity=10**6),
        Roof("memory", "L2", 800, 8, capacity=8 * 10**6),
        Roof("memory", "DRAM", 10, 1),
        Roof("memory", "DRAM", 30, 8),
        *(
            Roof("compute", precision, rate * n, n)
            for precision, rate in [("fp64", 40), ("fp32", 80), ("int32", 20)]
            for n in (1, 8)
        ),
        Roof("compute", "", 4, 1, "scalar"),
        Roof("compute", "fp64", 20, 1, "add"),
        Roof("compute", "bf16", 9000, 8, "matrix"),
    ),
    "synthetic",
    "cpu",
)


def build_run(*kernels, source="synthetic", **metadata):
    """Build a run from kernel dicts, with work in units of 10^9. The default is 1 s on 1 thread."""
    kernels = [
        {"region": f"k{index}", "seconds": 1, "threads": 1} | kernel for index, kernel in enumerate(kernels)
    ]
    names = dict.fromkeys(name for kernel in kernels for name in kernel)
    rows = {name: [kernel.get(name, np.nan) for kernel in kernels] for name in names}
    rows |= {name: np.array(rows[name]) * GIGA for name in names if "ops" in name or "bytes" in name}
    return build_region_frame(rows, {"source": source, **metadata})


def get_limiting_row(kernel, roofs=ROOFS, **options):
    return pg.roofline(build_run(kernel), roofs, **options).table.iloc[0]


@pytest.mark.parametrize(
    ("kernel", "roof", "utilization", "advice"),
    [
        ({"flops": 1, "bytes": 8}, "DRAM", 0.8, "use more threads, or move fewer bytes"),
        ({"flops": 1, "bytes": 24, "threads": 8}, "DRAM", 0.8, "Near the DRAM roof: move fewer"),
        ({"flops": 1, "bytes": 8, "threads": 2}, "DRAM", 0.4, "contiguous"),
        ({"flops": 1, "bytes": 9, "threads": 6}, "DRAM", 0.3, "contiguous"),
        ({"flops": 12, "bytes": 1}, "fp64", 0.3, "vectorise, use FMA"),
        ({"flops": 19, "bytes": 1}, "fp64", 0.475, "without FMA"),
        ({"flops": 3.6, "bytes": 0.1}, "fp64", 0.09, "scalar code: check"),
        ({"flops (fp32)": 8, "bytes": 0.1}, "fp32", 0.1, "Far below"),
        ({"flops (fp32)": 40, "flops (fp64)": 16, "bytes": 1}, "fp32", 0.9, "Near the fp32 peak"),
        ({"flops": 1, "intops": 10, "bytes": 1}, "int32", 0.5, "int32 arithmetic"),
        ({"flops": 1, "bytes (L2)": 50, "bytes (DRAM)": 1}, "L2", 0.5, "Below the L2 roof"),
        ({"flops": 0, "bytes": 5}, "DRAM", 0.5, "Below the DRAM roof"),
        ({"flops": 60, "bytes": 1}, "fp64", 1.5, "single precision"),
        ({"flops (fp64)": 200, "bytes": 1}, "fp64", 5, "more threads than recorded"),
        ({"flops": 1, "bytes": 50}, "DRAM", 5, "stays in a nearer cache"),
        ({"flops": 1, "bytes (DRAM)": 11}, "DRAM", 1.1, "coarse timing"),
        ({"flops": 1, "bytes (DRAM)": 50}, "DRAM", 5, "another machine's"),
    ],
)
def test_limiting_roof_utilization_and_advice(kernel, roof, utilization, advice):
    row = get_limiting_row(kernel)
    assert (row["roof"], row["bound"]) == (roof, "memory" if roof.isupper() else "compute")
    assert (row["utilization"], row["gain"]) == pytest.approx((utilization, max(1 - utilization, 0)))
    assert row["above_roof"] == (utilization > 1)
    assert advice in row["advice"]


def test_each_level_has_its_own_intensity_and_roof():
    table = pg.roofline(
        build_run({"flops": 20, "bytes (L2)": 80, "bytes (DRAM)": 2, "seconds": 2}), ROOFS
    ).table
    columns = ["level", "intensity", "gflops", "roof", "attainable", "utilization", "limiting"]
    assert table[columns].to_numpy().tolist() == [
        ["L2", 0.25, 10, "L2", 25, 0.4, True],
        ["DRAM", 10, 10, "fp64", 40, 0.25, False],
    ]


def test_ranking_is_by_gain_not_by_time():
    gf = build_run(
        {"flops": 1, "bytes": 95, "seconds": 10},
        {"flops": 1, "bytes": 1, "seconds": 2},
        {"flops": 0, "bytes": 0},
    )
    result = pg.roofline(gf, ROOFS)
    assert result.table[["path", "gain"]].to_numpy().tolist() == [["k1", pytest.approx(1.9)], ["k0", 0.5]]
    assert result.findings[0].startswith("k1 has the most to gain: 1.90 s of 2.00 s")
    assert "no counted work, which take 7.7% of the time" in result.notes[-1]
    assert pg.roofline(gf, ROOFS, top=1).table["path"].tolist() == ["k1"]


@given(st.lists(st.tuples(*[st.floats(1e-3, 1e3)] * 4), min_size=1, max_size=6))
def test_utilization_matches_roofline_formula(numbers):
    names = ("flops", "bytes (L2)", "bytes (DRAM)", "seconds")
    table = pg.roofline(
        build_run(*(dict(zip(names, values, strict=True)) for values in numbers)), ROOFS
    ).table
    attainable = np.minimum(40, table["intensity"] * table["level"].map({"L2": 100, "DRAM": 10}))
    assert table["utilization"].tolist() == pytest.approx((table["gflops"] / attainable).tolist())
    limits = table[table["limiting"]].set_index("path")["utilization"]
    assert limits.to_dict() == table.groupby("path")["utilization"].max().to_dict()
    assert table["gain"].is_monotonic_decreasing


def test_operations_option_changes_intensity_but_not_limit():
    kernel = {"flops": 2, "intops": 6, "bytes": 4}
    rows = [get_limiting_row(kernel, operations=kind) for kind in ("float", "integer", "mixed")]
    assert [row["intensity"] for row in rows] == [0.5, 1.5, 2]
    assert [row["gops"] for row in rows[1:]] == [6, 8]
    assert {(row["roof"], row["utilization"]) for row in rows} == {("DRAM", 0.4)}


def test_precision_machines_and_thread_count_select_roof():
    assert get_limiting_row({"flops": 40, "bytes": 1}, precision="single")["utilization"] == 0.5
    assert get_limiting_row({"flops": 1, "bytes": 30, "threads": 16}, machines=2)["utilization"] == 0.5
    result = pg.roofline(build_run({"flops": 1, "bytes": 15, "threads": np.nan}), ROOFS)
    assert result.table["utilization"].tolist() == [0.5]
    assert "thread count is unknown" in result.notes[0]


def test_rates_are_computed_without_roofs():
    result = pg.roofline(build_run({"flops": 6, "bytes": 3, "seconds": 2}))
    assert result.table.loc[0, ["intensity", "gflops", "gbytes_per_s"]].tolist() == [2, 3, 1.5]
    assert result.table[["roof", "utilization", "gain"]].isna().all(axis=None)
    assert "perfgrove roofs" in result.notes[0]


def test_parent_region_includes_work_of_children():
    gf = build_run(
        {"region": ("a",), "seconds": 4, "flops": 2, "bytes": 1},
        {"region": ("a", "b"), "flops": 6, "bytes": 1},
    )
    assert pg.roofline(gf).table.set_index("path")["gflops"].to_dict() == {"a": 2, "a/b": 6}


@pytest.mark.parametrize(
    ("gf", "roofs", "options", "message"),
    [
        (build_run({}), ROOFS, {}, "count neither"),
        (build_run({"flops": 1}), ROOFS, {}, "needs bytes"),
        (build_run({"bytes": 1}), ROOFS, {}, "needs flops"),
        (build_run({"flops": 1, "bytes": 1, "seconds": 0}), ROOFS, {}, "no region has both"),
        (
            build_run({"flops": 1, "bytes": 1}, device="gpu"),
            ROOFS,
            {},
            "a CPU's, but the kernels ran on a GPU",
        ),
        (
            build_run({"flops": 1, "bytes (L1)": 1}),
            ROOFS,
            {},
            "counted at L1, but the roofs are for L2, DRAM",
        ),
        (
            build_run({"flops (fp16)": 1, "bytes": 1}),
            ROOFS,
            {},
            "are fp16, but the roofs have peaks only for fp64",
        ),
        (build_run({"flops": 1, "bytes": 1}), ROOFS, {"operations": "integer"}, "needs intops"),
        (build_run({"flops": 1, "bytes": 1}), ROOFS, {"operations": "flaot"}, "Did you mean 'float'"),
        (build_run({"flops": 1, "bytes": 1}), ROOFS, {"machines": 0}, "at least 1"),
        (build_run({"flops": 1, "bytes": 1}), {"DRAM": 3}, {}, "not dict"),
    ],
)
def test_unsuitable_input_raises_error_with_cause(gf, roofs, options, message):
    with pytest.raises(pg.PerfgroveError, match=message):
        pg.roofline(gf, roofs, **options)


def test_thread_time_sum_is_not_used_as_elapsed_time():
    paths = [(caller, "k") for caller in "ab" for _ in range(2)] + [("c",)] * 2
    rows = {
        "region": paths,
        "thread": [0, 1] * 3,
        "seconds": [1] * 6,
        "flops": [GIGA] * 6,
        "bytes": [GIGA] * 6,
    }
    result = pg.roofline(build_region_frame(rows, {"source": "synthetic"}).flat())
    assert set(result.table["gflops"]) == {2}


def build_versions(**metadata):
    times = {"out/old.csv": 4, "out/new.csv": 1}
    return pg.concat(
        build_run({"flops": 4, "bytes": 2, "seconds": time}, source=name, **metadata)
        for name, time in times.items()
    )


def test_files_are_pooled_only_when_known_to_be_repeats():
    assert pg.roofline(build_versions()).table[["source", "gflops"]].to_numpy().tolist() == [
        ["old.csv", 1],
        ["new.csv", 4],
    ]
    assert pg.roofline(build_versions(repeat=1)).table["gflops"].tolist() == [4 / 2.5]
    assert len(pg.roofline(pg.concat([build_versions(), build_versions(repeat=1, size=2)])).table) == 3
    assert pg.roofline(build_versions(), config=[]).table["gflops"].tolist() == [4 / 2.5]


def read_suite_values(directory, kernel, variant, timing):
    """Return flops and bytes per rep, reps, and seconds, from the Suite's own CSV files."""

    def read_rows(name):
        with (directory / f"RAJAPerf-{name}.csv").open() as file:
            return [[cell.strip() for cell in row] for row in csv.reader(file)]

    header = next(row for row in read_rows("kernels") if "Reps" in row)
    kernel_info = dict(
        zip(header, next(row for row in read_rows("kernels") if row[:1] == [kernel]), strict=False)
    )
    times = read_rows(timing)
    column = next(row for row in times if variant in row).index(variant)
    seconds = next(row for row in times if row[:1] == [kernel])[column]
    return (
        float(kernel_info["FLOPS/rep"]),
        float(kernel_info["Bytes/rep"]),
        float(kernel_info["Reps"]),
        float(seconds),
    )


@pytest.mark.parametrize(("directory", "ranks", "passes"), [("ranks/2", 2, 1), ("passes", 1, 3)])
def test_rajaperf_counts_ranks_and_passes(directory, ranks, passes):
    directory = SAMPLES / "rajaperf" / directory
    flops, byte_count, reps, seconds = read_suite_values(
        directory, "Stream_DOT", "Base_Seq", "timing-Average"
    )
    table = pg.roofline(pg.read(directory).where(variant="Base_Seq", tuning="default")).table
    row = table[table["path"].str.endswith("Stream_DOT")].iloc[0]
    assert (row["flops"], row["intensity"]) == pytest.approx(
        (flops * reps * ranks * passes, flops / byte_count)
    )
    assert row["gflops"] == pytest.approx(flops * reps * ranks / seconds / GIGA, rel=0.03)
    assert row["threads_used"] == ranks


def test_cache_resident_rajaperf_kernels_use_cache_roof():
    gf = pg.read(SAMPLES / "rajaperf" / "sizes").where(variant="Base_Seq").select("Stream_TRIAD")
    levels = pg.roofline(gf, ROOFS).table.set_index("problem_size")["level"].to_dict()
    assert levels == {size: "L2" if 24 * size <= 10**6 else "DRAM" for size in (10**n for n in range(3, 8))}


def test_chart_has_roofs_ridge_points_and_escaped_names():
    name = "<b>%{x}</b>"
    gf = build_run(
        {"region": name, "flops": 20, "bytes (L2)": 80, "bytes": 2, "seconds": 4},
        {"flops": 1, "bytes": 1},
        {"flops": 0, "bytes": 1},
    )
    figure = pg.roofline(gf, ROOFS).plot()
    assert (figure.layout.xaxis.type, figure.layout.yaxis.type) == ("log", "log")
    texts = {annotation.text for annotation in figure.layout.annotations}
    assert {"DRAM: 10 GB/s", "fp64, 1 thread: 40 GFLOP/s", "ridge 4", "k1"} <= texts
    assert name not in figure.to_json().replace("\\u003c", "<").replace("\\u003e", ">").replace(
        "\\u002f", "/"
    )
    points = {trace.name: trace for trace in figure.data if trace.hovertext}
    assert {level: list(zip(trace.x, trace.y, strict=True)) for level, trace in points.items()} == {
        "L2": [(0.25, 5)],
        "DRAM": [(10, 5), (1, 1)],
    }
    assert points["DRAM"].marker.size[0] > points["DRAM"].marker.size[1]
    assert "Not drawn: 1 kernel" in serialize_figure(figure)["subtitle"]


def test_roof_lines_do_not_overlap_labels():
    rates = {"L1": 210, "L2": 225, "L3": 183, "DRAM": 50}
    memory = [Roof("memory", level, rate, 1) for level, rate in rates.items()]
    roofs = Roofs((*memory, Roof("compute", "fp64", 60, 1)))
    layout = (
        pg.roofline(build_run({"flops": 1, "bytes": 20}, {"flops": 5, "bytes": 0.1}), roofs).plot().layout
    )
    axis_ranges = AxisRanges(*layout.xaxis.range, *layout.yaxis.range)
    cos, sin = np.array([1, axis_ranges.slope]) / np.hypot(1, axis_ranges.slope)

    def rotate_to_roof_axes(x, y):
        return np.array([x * cos - y * sin, x * sin + y * cos])

    lines = [rotate_to_roof_axes(*axis_ranges.compute_pixel(1, rate))[1] for rate in rates.values()]
    labels = [
        rotate_to_roof_axes(
            *np.add(
                axis_ranges.compute_pixel(10**annotation.x, 10**annotation.y),
                [annotation.xshift, -annotation.yshift],
            )
        )
        for annotation in layout.annotations
        if annotation.text.endswith("GB/s")
    ]
    assert len(labels) == 4
    assert min(abs(across - line) for _, across in labels for line in lines) > 6
    assert all((abs(one - other) > [80, 12]).any() for one, other in combinations(labels, 2))


def test_a_point_far_beyond_the_ridge_is_drawn_at_a_marked_edge():
    gf = build_run({"flops": 1, "bytes": 8}, {"flops": 1, "bytes": 4}, {"flops": 1, "bytes": 1e-6})
    figure = pg.roofline(gf, ROOFS).plot(levels="DRAM")
    assert sorted(figure.data[-1].x) == [0.125, 0.25, 10]
    assert figure.layout.xaxis.ticktext[-1] == "≥ 10"


def test_chart_has_the_scalar_peak_of_the_kernels_precision_only():
    roofs = Roofs(
        (*ROOFS.roofs[:8], *(Roof("compute", precision, 4, 1, "scalar") for precision in ("fp64", "fp32")))
    )
    annotations = pg.roofline(build_run({"flops (fp32)": 1, "bytes": 1}), roofs).plot().layout.annotations
    assert [annotation.text for annotation in annotations if "scalar" in annotation.text] == [
        "fp32 scalar, 1 thread: 4 GFLOP/s"
    ]


def test_chart_labels_only_drawn_kernels():
    gf = build_run({"flops": 1, "bytes": 1}, {"flops": 1, "bytes": 2, "seconds": 2})
    texts = {annotation.text for annotation in pg.roofline(gf, ROOFS).plot(top=1).layout.annotations}
    assert texts & {"k0", "k1"} == {"k1"}


def test_chart_joins_versions_by_arrows():
    (arrows,) = [
        trace for trace in pg.roofline(build_versions(), ROOFS).plot().data if trace.name == "arrows"
    ]
    assert list(zip(arrows.x, arrows.y, strict=True))[:2] == [(2, 1), (2, 4)]


@pytest.mark.parametrize("roofs", [None, Roofs(ROOFS.roofs[2:3]), Roofs(ROOFS.roofs[4:5]), ROOFS])
@pytest.mark.parametrize("flops", [0, 3])
def test_chart_accepts_incomplete_roofs(roofs, flops):
    figure = pg.roofline(build_run({"flops": flops, "bytes": 2}), roofs).plot()
    assert figure.data[-1].type == ("scatter" if flops else "bar")


def test_roofline_command_writes_table_and_chart(cli, tmp_path):
    (tmp_path / "regions.csv").write_text("region,seconds,flops,bytes,threads\naxpy,2,1e9,8e9,1\n")
    write_roofs(ROOFS, tmp_path / "roofs.toml")
    result = cli(
        "roofline",
        tmp_path,
        "--roofs",
        tmp_path / "roofs.toml",
        "--format",
        "json",
        "--chart",
        tmp_path / "c.html",
    )
    (row,) = json.loads(result.out)["rows"]
    assert (row["path"], row["roof"], row["utilization"]) == ("axpy", "DRAM", 0.4)
    assert "axpy" in (tmp_path / "c.html").read_text(encoding="utf-8")
    assert "40.0%" in cli("roofline", tmp_path, "--roofs", tmp_path / "roofs.toml").out
    assert cli("roofline", tmp_path, "--roofs", tmp_path / "absent.toml").code == 2
