"""The imbalance and scaling studies, and the comparison of ranks."""

import functools
import json

import numpy as np
import pytest

import perfgrove as pg
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.statistics import scaling_models
from perfgrove.utils.arrays import Groups
from support import CASES, SAMPLES, get_public_path, write_cali

HEAT = SAMPLES / "heat"
STENCIL = "main/timestep/stencil"
read_cached = functools.cache(pg.read)


def write_rank_profile(path, times, **metadata):
    """Write a synthetic profile from each region's exclusive seconds per rank; None is absent."""
    records = [
        (region, {"sum#time.duration": time, "mpi.rank": rank})
        for region, values in times.items()
        for rank, time in enumerate(values)
        if time is not None
    ]
    return write_cali(path, records, **metadata)


def test_the_slow_rank_of_heat_is_the_first_finding():
    result = pg.imbalance(read_cached(HEAT / "strong/ranks-8.cali"))
    table = result.table.set_index("path")
    assert result.findings[0].startswith("stencil") and "rank 3" in result.findings[0]
    # The program is built to take 0.4 s on seven ranks and 0.6 s on rank 3.
    assert table.index[0] == STENCIL
    assert table.loc[STENCIL, ["mean", "max", "max_rank", "time_lost"]].tolist() == pytest.approx(
        [0.425, 0.6, 3, 0.175], rel=0.02
    )
    assert table.loc["main/setup/read_mesh", ["imbalance", "ranks_present"]].tolist() == pytest.approx([8, 1])
    assert table.loc["main/timestep/residual/MPI_Allreduce", ["kind", "cause"]].tolist() == ["wait", STENCIL]
    assert table.loc["main/setup/MPI_Barrier", "cause"] == "main/setup/read_mesh"


def test_imbalance_ranks_by_time_lost_not_by_ratio(tmp_path):
    times = {
        "main/tiny": [0.001, None, None, None],
        "main/big": [10, 10, 12, 10],
        "main/MPI_File_write": [1] * 4,
    }
    table = pg.imbalance(pg.read(write_rank_profile(tmp_path / "a.cali", times))).table
    assert table["path"][:2].tolist() == ["main/big", "main/tiny"]
    assert table["time_lost"][:2].tolist() == pytest.approx([1.5, 0.00075])
    assert set(table["kind"]) == {"work"}


@pytest.mark.parametrize("call", ["MPI_Wait()", "PMPI_Wait@plt", "PMPI_Wait'2", "mpi_wait_ [libmpi.so]"])
def test_wait_is_recognised_in_each_profilers_spelling_and_summed_over_the_call(call, tmp_path):
    times = {"main": [1, 9], f"main/{call}/poll": [5, 0], f"main/{call}/progress": [3, 0]}
    result = pg.imbalance(pg.read(write_rank_profile(tmp_path / "a.cali", times)))
    assert result.table.set_index("path").loc[f"main/{call}/poll", "kind"] == "wait"
    assert f"The mean rank waits 4.00 s in {call}" in result.findings[1]


def test_imbalance_that_moves_between_repeats_does_not_average_out(tmp_path):
    for index, times in enumerate(([3, 1], [1, 3], [1, 3])):
        write_rank_profile(tmp_path / f"{index}.cali", {"main": times})
    row = pg.imbalance(pg.read(tmp_path)).table.iloc[0]
    assert row[["mean", "max", "max_rank", "n"]].tolist() == [2, 3, 1, 3]


def test_summary_imbalance_counts_absent_ranks():
    result = pg.imbalance(pg.read(CASES / "subset-of-ranks"))
    row = result.table.set_index("path").loc["main/io"]
    assert row[["mean", "imbalance", "ranks_present"]].tolist() == [2, 4, 1]
    assert result.table["max_rank"].isna().all()
    assert result.table.set_index("path").loc["main", "metric"] == "time (inc)"
    assert sum(trace.x.sum() for trace in result.plot().data) == 8 + 10


def test_summary_and_per_rank_profile_agree():
    spot, ranks = (
        pg.imbalance(pg.read(HEAT / "formats" / name)).table.set_index("path").loc[STENCIL, ["mean", "max"]]
        for name in ("spot.cali", "per-rank.cali")
    )
    assert spot.tolist() == pytest.approx(ranks.tolist(), rel=0.01)


def test_one_straggler_among_4096_ranks_stays_visible():
    paths = PathInterner()
    time = np.where(np.arange(4096) == 2345, 2.0, 1.0)
    gf = build_frame(
        paths,
        {"node": [paths.add_path(["main"])] * 4096, "rank": np.arange(4096), "time": time},
        [{"source": "synthetic"}],
    )
    heatmap = pg.imbalance(gf).plot().data[0]
    assert (np.shape(heatmap.z), np.max(heatmap.z)) == ((1, 256), pytest.approx(1 - 1 / 4096))
    assert "rank 2345" in heatmap.hovertext[0][int(np.argmax(heatmap.z))]


def test_ranks_compare_with_the_median_or_one_rank(tmp_path):
    times = {"main/work": [1, 2, 3, 10], "main/io": [5, None, None, None], "main/most": [None, 2, 4, 6]}
    gf = pg.read(write_rank_profile(tmp_path / "a.cali", times))
    table = pg.compare(gf, by="rank").table.set_index(["path", "rank"]).sort_index()
    assert table.loc["main/work", "ratio"].tolist() == pytest.approx([0.4, 0.8, 1.2, 4])
    assert table.loc["main/io", "status"].to_dict() == {0: "candidate only"}
    assert table.loc["main/most", "baseline"].tolist() == [3] * 4
    table = pg.compare(gf, by="rank", baseline=1).table.set_index(["path", "rank"]).sort_index()
    assert table.loc["main/work", "ratio"].to_dict() == {0: 0.5, 2: 1.5, 3: 5}


def test_tree_of_many_ranks_shows_outlier_rank(tmp_path):
    gf = pg.read(
        write_rank_profile(tmp_path / "a.cali", {"main": [3 if rank == 77 else 1 for rank in range(100)]})
    )
    assert "rank=77" in pg.compare(gf, by="rank").formatted()


def test_ranks_compare_within_each_configuration(cli):
    result = cli("compare", HEAT / "strong", "--by", "rank", "--baseline", "0", "--format", "json")
    slow_rows = [
        row for row in json.loads(result.out)["rows"] if row["path"] == STENCIL and row["ratio"] > 1.2
    ]
    assert [(row["ranks"], row["rank"], round(row["ratio"], 1)) for row in slow_rows] == [
        (n, 3, 1.5) for n in (4, 8, 16)
    ]


def test_strong_scaling_of_heat_recovers_known_models():
    result = pg.scaling(read_cached(HEAT / "strong"), kind="strong", rank="mean")
    models = result.models.set_index("path")
    assert models.loc["main/write_output", ["trend", "a", "b", "fit"]].tolist() == ["grows", 1, 0, "good"]
    assert set(models["trend"][models.index.str.endswith("/pack")]) == {"constant"}
    assert models.loc[STENCIL, "a"] == -1
    assert models.loc["main/timestep/residual/MPI_Allreduce", "fit"] == "poor"
    assert any("Poor fits" in note for note in result.notes)
    predicted = result.predict([64]).set_index("path")["time"]
    assert predicted["main/write_output"] == pytest.approx(0.005 * 64, rel=0.02)
    assert np.isnan(predicted["main/timestep/residual/MPI_Allreduce"])
    limits = {path.split("/")[-1] for path in result.limits["path"][:3]}
    assert limits == {"MPI_Allreduce", "MPI_Barrier", "write_output"}


def test_models_predict_no_negative_time():
    result = pg.scaling(read_cached(HEAT / "strong"), kind="strong")
    predicted = result.predict([10**6])
    assert (predicted["time"][predicted["fit"] == "good"] >= 0).all()


def test_a_flat_profile_has_the_same_limits():
    time_lost = [
        pg.scaling(gf, kind="strong").limits["time_lost"][:3]
        for gf in (read_cached(HEAT / "strong"), read_cached(HEAT / "strong").flat())
    ]
    assert time_lost[1].tolist() == pytest.approx(time_lost[0].tolist())


def test_scaling_command_prints_limits_and_predictions(cli):
    assert "write_output" in cli("scaling", HEAT / "strong", "--kind", "strong").out
    result = cli("scaling", HEAT / "strong", "--kind", "weak", "--predict", "32,64", "--format", "json")
    assert {row["ranks"] for row in json.loads(result.out)["rows"]} == {32, 64}
    assert "the kind is strong" in result.out


def test_lulesh_weak_efficiency_matches_reference():
    result = pg.scaling(pg.read(get_public_path("thicket/lulesh-weak-scaling")), kind="weak")
    main = result.table.query("path == 'main'")
    assert main["ranks"].tolist() == [27, 64, 125, 216, 343]
    assert main["efficiency"].tolist() == pytest.approx([1, 0.857, 0.840, 1.103, 0.898], abs=5e-4)


@pytest.mark.parametrize(
    ("kind", "speedup", "efficiency", "time_lost"),
    [("strong", [1, 1.6, 2], [1, 0.8, 0.5], 2), ("weak", [1, 3.2, 8], [1, 1.6, 2], -4)],
)
def test_speedup_and_efficiency_start_from_the_smallest_scale(tmp_path, kind, speedup, efficiency, time_lost):
    for threads, time in ((2, 8), (4, 5), (8, 4)):
        write_cali(tmp_path / f"{threads}.cali", [("main", time)], threads=threads)
    result = pg.scaling(pg.read(tmp_path), kind=kind, over="threads")
    assert result.table["speedup"].tolist() == pytest.approx(speedup)
    assert result.table["efficiency"].tolist() == pytest.approx(efficiency)
    assert result.limits["time_lost"].tolist() == [time_lost]
    assert result.models["fit"][0] != "good"


def test_thread_scaling_uses_slowest_thread(tmp_path):
    for count in (1, 2, 4):
        records = [
            ("main/loop", {"sum#time.duration": 8 / count, "omp.thread.id": thread})
            for thread in range(count)
        ]
        write_cali(tmp_path / f"{count}.cali", records, threads=count)
    for gf, node_count in ((pg.read(tmp_path), 2), (pg.read(tmp_path).select("loop"), 1)):
        assert (
            pg.scaling(gf, kind="strong", over="threads").table["speedup"].tolist() == [1, 2, 4] * node_count
        )


def test_covarying_keys_join_axis_and_other_keys_split_curves(tmp_path):
    for compiler, exponent in (("gcc", 1), ("clang", 2)):
        for ranks, hosts in ((1, 1), (2, 1), (4, 2)):
            metadata = {
                "jobsize": ranks,
                "numhosts": hosts,
                "cells": 100 * ranks * exponent,
                "compiler": compiler,
            }
            write_cali(tmp_path / f"{compiler}{ranks}.cali", [("main", ranks**exponent)], **metadata)
    result = pg.scaling(pg.read(tmp_path), kind="weak")
    assert result.table.query("ranks == 4").set_index("compiler")["efficiency"].to_dict() == {
        "clang": 1 / 16,
        "gcc": 1 / 4,
    }
    assert "cells" in result.notes[0] and "numhosts" in result.notes[0]


def test_different_builds_form_separate_curves(tmp_path):
    for ranks, compiler in ((1, "gcc"), (2, "gcc"), (4, "clang"), (8, "clang")):
        write_cali(tmp_path / f"{ranks}.cali", [("main", 8 / ranks)], jobsize=ranks, compiler=compiler)
    assert pg.scaling(pg.read(tmp_path), kind="strong").table["speedup"].tolist() == [1, 2, 1, 2]


def test_suite_scaling_is_per_rep():
    gf = pg.read(SAMPLES / "rajaperf/sizes").where(variant="Base_Seq")
    models = pg.scaling(gf, kind="weak", over="problem_size").models.set_index("path")
    assert models.loc["RAJAPerf/Basic/Basic_PI_REDUCE", ["a", "b"]].tolist() == [1, 0]


@pytest.mark.parametrize(("a", "b"), [(0, 1), (0.5, 0), (1, 1), (2, 0), (-1, 0), (1.5, 0), (0, 2)])
def test_fit_recovers_known_model_from_noisy_data(a, b):
    scale = np.tile(2.0 ** np.arange(1, 8), 50)
    true_times = 1 + 40 * scale**a * np.log2(scale) ** b
    noisy = true_times * np.random.default_rng(0).normal(1, 0.01, len(scale))
    models = scaling_models.fit_models(scale, noisy, Groups(np.repeat(np.arange(50), 7)))
    assert ((models["a"] == a) & (models["b"] == b)).mean() > 0.9
    assert np.median(scaling_models.evaluate_models(models, 1024)) == pytest.approx(
        1 + 40 * 1024**a * 10**b, rel=0.03
    )


def test_fit_error_equals_leave_one_out_error():
    scale, time = np.array([1.0, 2, 4, 8, 16]), np.array([1.1, 1.9, 4.3, 7.7, 16.5])
    model = scaling_models.fit_models(scale, time, Groups(np.zeros(5, int))).iloc[0]
    errors = []
    for index in range(5):
        x, y = np.delete(scale, index), np.delete(time, index)
        prediction = np.polyval(np.polyfit(x, y, 1, w=1 / y), scale[index])
        errors.append(2 * abs(prediction - time[index]) / (prediction + time[index]))
    assert model[["a", "b", "error"]].tolist() == pytest.approx([1, 0, np.mean(errors)])


def test_scaling_charts_draw_ideal_line():
    result = pg.scaling(read_cached(HEAT / "strong"), kind="strong", predict=[32])
    time, speedup, breakdown = (result.plot(show).data for show in ("time", "speedup", "breakdown"))
    assert list(time[-1].y) == pytest.approx([time[0].y[0] / ranks for ranks in (1, 2, 4, 8, 16)])
    assert any("write_output, predicted" in trace.name for trace in time)
    assert list(speedup[-1].y) == [1, 2, 4, 8, 16]
    roots = read_cached(HEAT / "strong").table(by="ranks").loc[["main", "MPI_Comm_dup"]].sum()
    assert sum(np.array(bar.x) for bar in breakdown[:-1]) == pytest.approx(roots.to_numpy(), rel=1e-4)


@pytest.mark.parametrize(
    ("study", "path", "options", "message"),
    [
        ("imbalance", "heat/strong/ranks-1.cali", {}, "more than one rank.*CALI_CONFIG"),
        ("imbalance", "heat/weak", {"metric": "calls"}, "without the max.*CALI_CONFIG"),
        ("compare", "heat/weak", {"by": "rank"}, "only summarise.*CALI_CONFIG"),
        ("compare", "heat/strong", {"by": "rank", "baseline": 16}, "no rank 16"),
        ("compare", "heat/strong", {"by": "rank", "baseline": "mean"}, "number or median"),
        ("scaling", "heat/weak", {"kind": "strong"}, "grows with ranks .cells."),
        ("scaling", "heat/strong/ranks-8.cali", {"kind": "strong"}, "two or more values of ranks.*only 8"),
        ("scaling", "heat/strong", {"kind": "strong", "over": "rnaks"}, "Did you mean 'ranks'"),
        ("scaling", "heat/strong", {"kind": "strong", "predict": [0]}, "above zero"),
        ("scaling", "rajaperf/ranks", {"kind": "strong"}, "per rank"),
        ("scaling", "rajaperf/sizes/1000", {"kind": "strong", "over": "threads"}, "also differ in variant"),
    ],
)
def test_unsuitable_input_raises_error_with_cause(study, path, options, message):
    with pytest.raises(pg.PerfgroveError, match=message):
        getattr(pg, study)(read_cached(SAMPLES / path), **options)


def test_unpredictable_point_makes_fit_poor():
    """log2(p)^2 / p is 1 at both 4 and 16, so it can pass through any value at 8."""
    model = scaling_models.fit_models(np.array([4.0, 8, 16]), np.array([1, 1.3, 1]), Groups(np.zeros(3, int)))
    assert (model["c1"].item(), scaling_models.classify_fit(model).item()) == (0, "poor")


def test_curves_of_different_lengths_are_fitted_together():
    scale = np.array([1.0, 3, 5, 2, 6, 7, 4, 12, 8])
    curve = np.array([0, 1, 2, 0, 1, 2, 0, 1, 0])
    models = scaling_models.fit_models(scale, np.where(curve == 0, 8 / scale, 1 + 2 * scale), Groups(curve))
    assert scaling_models.format_models(models)[1:] == ["1 + 2 p", None]
    assert scaling_models.evaluate_models(models, 16)[:2] == pytest.approx([0.5, 33])


def test_rank_heatmap_omits_balanced_regions():
    figure = pg.imbalance(read_cached(HEAT / "strong/ranks-4.cali")).plot()
    names = {text.rpartition("/")[2] for text in figure.layout.yaxis.ticktext}
    assert names == {"stencil", "MPI_Allreduce", "read_mesh", "MPI_Barrier"}
    assert "top 4 of 19" in figure.layout.title.text


def test_first_finding_flags_strong_scaling_declared_weak():
    assert "too good for weak" in pg.scaling(read_cached(HEAT / "strong"), kind="weak").findings[0]
    assert "too good" not in pg.scaling(read_cached(HEAT / "weak"), kind="weak").findings[0]


def test_scaling_names_a_varying_parameter_if_the_rank_count_is_constant():
    with pytest.raises(pg.PerfgroveError, match="pass --over problem_size"):
        pg.scaling(pg.read(SAMPLES / "rajaperf" / "sizes"))
