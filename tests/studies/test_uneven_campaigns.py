"""Synthetic campaigns in which some runs lack a key, counters or kernels that the others have."""

import numpy as np
import pytest

import perfgrove as pg
from support import write_cali


@pytest.fixture
def read_runs(tmp_path):
    """Return a function that reads a synthetic run per `(records, metadata)`."""

    def write_and_read(runs):
        for index, (records, metadata) in enumerate(runs):
            write_cali(tmp_path / f"{index}.cali", records, job_id=index, **metadata)
        return pg.read(tmp_path)

    return write_and_read


def build_kernels(**seconds):
    return [
        (f"RAJAPerf/Stream/Stream_{name}", {"sum#time.duration": float(value), "any#Reps": 1})
        for name, value in seconds.items()
    ]


def get_note(result, code):
    return next((note for note in result.notes if note.code == code), None)


def test_topdown_describes_only_runs_with_counters(read_runs):
    fractions = {"retiring": 0.1, "bad_speculation": 0.1, "frontend_bound": 0.2, "backend_bound": 0.6}
    counters = {f"any#topdown.{name}": value for name, value in fractions.items()}
    plain_runs = [([("main", float(size))], {"size": size}) for size in range(1, 9)]
    result = pg.topdown(
        read_runs([*plain_runs, ([("main", {"sum#time.duration": 9.5} | counters)], {"size": 9})])
    )
    assert result.title.endswith(": 1 run")
    assert "8 runs" in get_note(result, "runs-without-counters")
    assert result.findings[0] == "main is 60.0% backend bound."


def test_tunings_note_lists_only_kernels_that_are_never_compared(read_runs):
    gf = read_runs(
        [
            (build_kernels(ADD=1, DOT=2), {"variant": "RAJA_Seq", "tuning": "default"}),
            (build_kernels(ADD=3), {"variant": "RAJA_HIP", "tuning": "block_64"}),
            (build_kernels(ADD=4), {"variant": "RAJA_HIP", "tuning": "block_256"}),
        ]
    )
    assert get_note(pg.tunings(gf), "single-tuning").endswith(": Stream_DOT.")


def test_compare_leaves_out_runs_without_the_key(read_runs):
    gf = read_runs(
        [([("main", 9.0)], {}), ([("main", 2.0)], {"solver": "cg"}), ([("main", 3.0)], {"solver": "lu"})]
    )
    result = pg.compare(gf, by="solver")
    assert result.table[["solver", "ratio"]].to_numpy().tolist() == [["lu", 1.5]]
    assert "against cg: 2 runs" in result.title
    assert get_note(result, "runs-without-key") == "Left out: 1 run without solver."


def test_runs_without_a_flag_are_its_baseline(read_runs):
    gf = read_runs([([("main", 4.0)], {}), ([("main", 2.0)], {"fusion": "on"})])
    assert pg.compare(gf, by="fusion").table["ratio"].tolist() == [0.5]


@pytest.fixture
def split_tunings(read_runs):
    """The first tuning has its own kernel. Against block_64, block_256 takes twice as long in three."""
    kernels = {"atomic": {"DOT": 90}, "block_64": {"ADD": 1, "MUL": 2, "COPY": 3}}
    kernels["block_256"] = {"ADD": 2, "MUL": 4, "COPY": 6}
    return read_runs(
        (build_kernels(**seconds), {"variant": "RAJA_HIP", "tuning": tuning})
        for tuning, seconds in kernels.items()
    )


def test_default_baseline_is_one_that_shares_kernels(split_tunings):
    result = pg.compare(split_tunings, by="tuning")
    assert get_note(result, "baseline-chosen")
    assert "against block_64" in result.title
    assert result.findings[-1].endswith("by tuning: block_256 2.00×.")
    with pytest.raises(pg.NotApplicableError, match="share no kernel"):
        pg.compare(split_tunings, by="tuning", baseline="atomic")


def test_tree_and_flame_graph_prefer_pairs_with_ratios(split_tunings):
    result = pg.compare(split_tunings, by="tuning", baseline="block_64")
    assert result.main_pair_label == "block_256"
    assert "2.00×" in result.tree(columns=1).text()
    (graph,) = result.flame().data
    assert graph.marker.colors == pytest.approx([np.log2(2)] * 5)


def test_values_that_differ_in_letter_case_pair(read_runs):
    times = {("a", "random"): 1, ("a", "sorted"): 2, ("b", "Random"): 3, ("b", "Sorted"): 8}
    gf = read_runs(
        ([("main", float(seconds))], {"algorithm": algorithm, "input_type": input_type})
        for (algorithm, input_type), seconds in times.items()
    )
    assert pg.compare(gf, by="algorithm").table["ratio"].tolist() == [3, 4]


def test_speedup_chart_has_the_intervals_of_the_speedup(read_runs):
    times = {"a": (10.0, 10.1, 10.2), "b": (1.0, 1.01, 1.02)}
    gf = read_runs(([("main", seconds)], {"solver": name}) for name in times for seconds in times[name])
    (dots,) = pg.compare(gf, by="solver").plot(x="node", color="solver").data
    assert dots.x[0] == pytest.approx(10)
    assert 0 < dots.error_x.array[0] < 1 and 0 < dots.error_x.arrayminus[0] < 1


def test_scaling_counts_only_the_runs_on_a_curve(read_runs):
    runs = [([("main", 8 / ranks)], {"algorithm": "a", "mpi.world.size": ranks}) for ranks in (2, 4)]
    gf = read_runs([*runs, ([("main", 1.0)], {"algorithm": "b", "mpi.world.size": 1})])
    assert ": 2 runs in 2 configurations" in pg.scaling(gf, kind="strong").title


def test_design_counts_jobs_with_different_kernels_as_one_repeat(read_runs):
    gf = read_runs((build_kernels(**{name: 1}), {"variant": "Base_Seq"}) for name in ("ADD", "DOT"))
    assert pg.design(gf).findings[0].startswith("Each configuration has 1 repeat.")


def test_clusters_take_each_kernel_at_its_own_largest_size(read_runs):
    sizes = {"ADD": (10, 20), "DOT": (30, 40), "MUL": (50, 60)}
    gf = read_runs(
        (build_kernels(**{name: size}), {"variant": "Base_Seq", "problem_size": size})
        for name in sizes
        for size in sizes[name]
    )
    assert sorted(pg.clusters(gf, metrics="time").table["time"]) == [20, 40, 60]


def test_large_campaign_displays_its_largest_hotspots(read_runs):
    gf = read_runs(([("main", float(size))], {"size": size}) for size in range(1, 101))
    displayed = pg.hotspots(gf).build_display().table
    assert displayed["size"].tolist() == list(range(101 - len(displayed), 101))
    assert len(displayed) < 100


def test_line_chart_spaces_geometric_sizes_with_zero_evenly(read_runs):
    gf = read_runs(([("main", 1.0 + size)], {"size": size}) for size in (0, 1, 100, 10_000))
    figure = gf.plot("line", x="size")
    assert figure.data[0].x.tolist() == [0, 1, 2, 3]
    assert figure.layout.xaxis.ticktext == ("0", "1", "100", "10,000")
