import math

import pytest

import perfgrove as pg
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.model.metrics import Metric
from perfgrove.model.operations.node_matching import parse_signature
from support import get_campaign_directory, get_first_column, get_public_path

DAXPY = "void rajaperf::basic::daxpy<128ul>(double*, double*, double, long)"


def build_synthetic_frame(records, **metadata):
    """Build one run from the metrics of each path, whose names are separated by `|`."""
    tree, names = PathInterner(), {name for values in records.values() for name in values}
    rows = {name: [values.get(name, math.nan) for values in records.values()] for name in sorted(names)}
    rows["node"] = [tree.add_path(path.split("|")) for path in records]
    return build_frame(tree, rows, [{"source": "synthetic", **metadata}], [Metric("occupancy", merge="none")])


def get_values(gf, metric):
    return {path: value for path, value in get_first_column(gf, metric).items() if not math.isnan(value)}


def get_note(gf, code):
    return next(note for note in gf.notes if note.code == code)


@pytest.mark.parametrize(
    ("name", "is_match"),
    [
        ("void daxpy<(unsigned long)128>(double *, double *, double, long)", True),
        ("void basic::daxpy<128>(T1 *, T1 *, T1, long)", True),
        ("daxpy", True),
        ("void daxpy<256>(double *, double *, double, long)", False),
        ("void stream::daxpy<128>(double *, double *, double, long)", False),
    ],
)
def test_demangled_names_match_across_tools(name, is_match):
    assert parse_signature(name).name == "daxpy"
    assert parse_signature(name).is_compatible(parse_signature(DAXPY)) == is_match


def test_counters_join_a_caliper_activity_profile_by_nvtx_range():
    gf = pg.read(get_public_path("caliper/rajaperf-cuda-activity-profile-2.10.cali"))
    name = "void daxpy<128>(double *, double *, double, long)"
    joined = pg.join(gf, build_synthetic_frame({f"Basic_DAXPY|{name}": {"gpu time": 1, "flops": 8}}))
    assert get_values(joined, "flops") == {f"RAJAPerf/Basic/Basic_DAXPY/cudaLaunchKernel/{DAXPY}": 8}
    with pytest.raises(pg.PerfgroveError, match="several"):
        pg.join(gf, build_synthetic_frame({name: {"gpu time": 1, "flops": 8}}))


def test_ambiguous_and_unmatched_kernels_are_reported_and_not_guessed():
    gf = build_synthetic_frame(
        {
            "main|a|k(int)": {"time": 1},
            "main|b|k(int)": {"time": 2},
            f"main|{DAXPY}": {"time": 3},
            "k(int)": {"time": 1},
        }
    )
    other = build_synthetic_frame(
        {name: {"gpu time": 1, "flops": 5} for name in ("k(int)", "daxpy", "absent")}
    )
    joined = pg.join(gf, other)
    assert get_values(joined, "flops (inc)") == {"main": 5, f"main/{DAXPY}": 5}
    assert "k(int)" in get_note(joined, "join-ambiguous") and "absent" in get_note(joined, "join-unmatched")
    assert "flops" not in gf.data


def test_two_instantiations_do_not_share_one_node():
    gf = build_synthetic_frame({"k": {"time": 1}, "j": {"time": 1}})
    other = build_synthetic_frame({name: {"flops": 5} for name in ("k<1>()", "k<2>()", "j<1>()")})
    assert get_values(pg.join(gf, other), "flops") == {"j": 5}


def test_kernels_count_in_their_range_if_the_tree_has_only_regions():
    gf = build_synthetic_frame({"main|solve": {"time": 1}, "main|pack": {"time": 1}})
    kernels = {"solve|a()": 1, "solve|b()": 2, "pack|c()": 4}
    other = build_synthetic_frame(
        {path: {"gpu time": 1, "flops": flops, "occupancy": 0.5} for path, flops in kernels.items()}
    )
    joined = pg.join(gf, other)
    assert get_values(joined, "flops") == {"main/solve": 3, "main/pack": 4}
    assert get_values(joined, "occupancy") == {"main/pack": 0.5}


def test_same_name_under_another_caller_is_not_a_match():
    gf = build_synthetic_frame({"main|a|f": {"time": 1}})
    joined = pg.join(gf, build_synthetic_frame({"main|b|f": {"flops": 3}}))
    assert get_values(joined, "flops") == {"main": 3}


def test_totals_are_scaled_to_the_launch_count_and_clashing_names_are_labelled():
    gf = build_synthetic_frame({"main|k()": {"gpu time": 10, "calls": 100}})
    joined = pg.join(
        gf, build_synthetic_frame({"k()": {"gpu time": 0.4, "calls": 2, "flops": 6}}), label="ncu"
    )
    assert [get_values(joined, name)["main/k()"] for name in ("gpu time", "gpu time [ncu]", "flops")] == [
        10,
        20,
        300,
    ]


def test_runs_pair_by_their_parameters():
    def build_sizes(metric, values):
        return pg.concat(
            build_synthetic_frame({"f": {metric: value}}, problem_size=size) for size, value in values
        )

    gf = build_sizes("time", [(10, 1), (20, 2), (30, 3)])
    joined = pg.join(gf, build_sizes("flops", [(20, 7), (10, 4), (20, 9)]))
    assert joined.data["flops"].tolist() == pytest.approx([4, 8, math.nan], nan_ok=True)
    without_size = build_synthetic_frame({"f": {"flops": 4}})
    with pytest.raises(pg.PerfgroveError, match="differ in problem_size"):
        pg.join(gf, without_size)
    assert pg.join(gf, without_size, on=[]).data["flops"].tolist() == [4, 4, 4]
    with pytest.raises(pg.PerfgroveError, match="several configurations of other"):
        pg.join(without_size, gf)


def test_ranks_join_one_to_one():
    def build_ranks(metric, values):
        tree = PathInterner()
        return build_frame(
            tree,
            {"node": [tree.add_path(["f"])] * 2, "rank": [0, 1], metric: values},
            [{"source": "synthetic"}],
        )

    assert pg.join(build_ranks("time", [1, 2]), build_ranks("flops", [5, 7])).data["flops"].tolist() == [5, 7]


def test_counter_runs_join_the_timing_runs_of_each_machine():
    gf = pg.read(get_campaign_directory("rajaperf-four-machines"))
    joined = pg.join(gf.where(instrumentation="plain"), gf.where(instrumentation="top-down"))
    for machine, expected in (("spr-ddr", 0.908), ("spr-hbm", 0.633)):
        values = get_values(joined.where(directory=machine, tuning="default"), "Memory bound")
        assert values["RAJAPerf/Stream/Stream_TRIAD"] == pytest.approx(expected, abs=1e-3)
