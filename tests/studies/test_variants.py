"""The overhead, tunings and rates studies."""

import csv
import dataclasses
import functools
import json

import numpy as np
import pytest
from scipy import stats

import perfgrove as pg
from perfgrove.errors import NotApplicableError
from support import CASES, SAMPLES, get_public_path, write_cali

SUITE = SAMPLES / "rajaperf" / "suite"
read_cached = functools.cache(pg.read)


def read_csv_cells(path):
    return [[cell.strip() for cell in row] for row in csv.reader(path.read_text().splitlines())]


@pytest.fixture
def create_suite(tmp_path):
    """Return a factory of synthetic runs: (variant, tuning, {kernel: time or (time, reps)}, metadata)."""

    def create_suite_runs(*runs, wrong_checksum_runs=()):
        files = []
        for variant, tuning, kernels, *metadata in runs:
            records = [
                (
                    f"RAJAPerf/Stream/Stream_{name}",
                    {"sum#time.duration": value[0], "any#Reps": value[1]}
                    if isinstance(value, tuple)
                    else {"sum#time.duration": value, "any#Reps": 1},
                )
                for name, value in kernels.items()
            ]
            path = tmp_path / f"{len(list(tmp_path.iterdir()))}.cali"
            files.append(write_cali(path, records, variant=variant, tuning=tuning, **dict(*metadata)))
        gf = pg.read(files)
        if not wrong_checksum_runs:
            return gf
        failed = np.where(gf.data["passes"].notna(), gf.data["run"].isin(wrong_checksum_runs), np.nan)
        metrics = gf.metrics.copy()
        metrics.loc["checksum failed"] = ["", "exclusive", "max", ""]
        return dataclasses.replace(gf, data=gf.data.assign(**{"checksum failed": failed}), metrics=metrics)

    return create_suite_runs


def test_overhead_agrees_with_the_suites_figure_of_merit():
    _, _, header, *rows = read_csv_cells(SUITE / "RAJAPerf-fom.csv")
    table = pg.overhead(read_cached(SUITE)).table.query(
        "tuning == 'default' and baseline_tuning == 'default'"
    )
    by_kernel = {row[0]: row for row in rows}
    checked_count = 0
    for row in table.itertuples():
        reported = by_kernel[row.path.split("/")[-1]]
        if reported[header.index(f"Base_{row.backend}-default") + 1] != "base_ref":
            continue
        column = header.index(f"{row.variant}-default")
        # The Suite prints two digits, and its timer is not Caliper's.
        assert row.ratio - 1 == pytest.approx(float(reported[column]), rel=0.05, abs=0.01)
        if abs(row.ratio - 1.1) > 0.01:
            assert row.over_tolerance == (reported[column + 1] == "OVER_TOL")
        checked_count += 1
    assert checked_count > 250


def test_overhead_supports_variant_as_root_node():
    result = pg.overhead(pg.read(CASES / "variant-in-root"))
    assert dict(zip(result.table["path"], result.table["ratio"], strict=True)) == {
        "RAJAPerf/Stream_ADD": 1,
        "RAJAPerf/Stream_DOT": 2,
    }
    assert result.means["ratio"].tolist() == pytest.approx([2**0.5])


def test_overhead_is_per_rep_and_omits_zero_rep_kernels(create_suite):
    base = ("Base_Seq", "default", {"ADD": (1, 10), "DOT": (1e-6, 0)})
    result = pg.overhead(create_suite(base, ("RAJA_Seq", "default", {"ADD": (3, 20), "DOT": (9e-6, 0)})))
    assert result.table[["baseline", "candidate", "ratio"]].to_numpy().tolist() == [
        pytest.approx([0.1, 0.15, 1.5])
    ]
    assert any("0 reps" in note and "Stream_DOT" in note for note in result.notes)


def test_tuning_missing_in_base_pairs_with_fastest_valid_tuning(create_suite):
    bases = [("Base_Seq", name, {"ADD": time}) for name, time in (("a", 4), ("b", 2), ("c", 1))]
    result = pg.overhead(
        create_suite(
            *bases, ("RAJA_Seq", "a", {"ADD": 4}), ("RAJA_Seq", "new", {"ADD": 8}), wrong_checksum_runs=[2]
        )
    )
    assert result.table[["tuning", "baseline_tuning", "ratio", "flag"]].to_numpy().tolist() == [
        ["new", "b", 4, "against Base's fastest"],
        ["a", "a", 1, ""],
    ]
    assert result.means[["group", "ratio", "kernels"]].to_numpy().tolist() == [
        ["all kernels", 2, 1],
        ["Stream", 2, 1],
    ]


def test_openmp_never_pairs_with_openmp_target(create_suite):
    runs = [
        (variant, "default", {"ADD": 1}) for variant in ("Base_OpenMP", "RAJA_OpenMPTarget", "RAJA_OpenMP")
    ]
    result = pg.overhead(create_suite(*runs))
    assert result.table["variant"].tolist() == ["RAJA_OpenMP"]
    assert "RAJA_OpenMPTarget has no Base_OpenMPTarget" in result.notes[0]
    with pytest.raises(pg.PerfgroveError, match="no Base_OpenMPTarget.*--variants"):
        pg.overhead(create_suite(*runs[:2]))


def test_kokkos_pairs_with_each_base(create_suite):
    times = {"Base_Seq": 8, "Base_CUDA": 1, "Kokkos_Lambda": 2}
    result = pg.overhead(
        create_suite(*((variant, "default", {"ADD": time}) for variant, time in times.items()))
    )
    assert dict(zip(result.table["backend"], result.table["ratio"], strict=True)) == {"Seq": 0.25, "CUDA": 2}
    assert len(result.plot().data[0].z[0]) == 2


def test_overhead_pairs_equal_sizes_and_rejects_different_sizes(create_suite):
    def build_run_spec(variant, size, time):
        return variant, "default", {"ADD": time}, {"problem_size": size}

    gf = create_suite(
        build_run_spec("Base_Seq", 1, 1),
        build_run_spec("Base_Seq", 2, 10),
        build_run_spec("RAJA_Seq", 1, 2),
        build_run_spec("RAJA_Seq", 2, 30),
    )
    assert pg.overhead(gf).table[["problem_size", "ratio"]].to_numpy().tolist() == [[1, 2], [2, 3]]
    with pytest.raises(pg.PerfgroveError, match="other work.*problem_size 1 → 2"):
        pg.overhead(create_suite(build_run_spec("Base_Seq", 1, 1), build_run_spec("RAJA_Seq", 2, 2)))


def test_wrong_checksum_is_flagged_and_excluded_from_means(create_suite):
    times = {"Base_Seq": 2, "RAJA_Seq": 1, "Lambda_Seq": 2}
    result = pg.overhead(
        create_suite(
            *((variant, "default", {"ADD": value}) for variant, value in times.items()),
            wrong_checksum_runs=[1],
        )
    )
    assert result.table.set_index("variant")["flag"].to_dict() == {
        "Lambda_Seq": "",
        "RAJA_Seq": "wrong checksum",
    }
    assert set(result.means["variant"]) == {"Lambda_Seq"}
    heatmap, crosses = result.plot().data
    assert (np.nanmin(heatmap.z), len(crosses.x), heatmap.zmin) == (0, 1, -heatmap.zmax)


def test_compare_and_rates_flag_and_do_not_draw_wrong_checksum(create_suite):
    times = {"Base_Seq": 2, "RAJA_Seq": 1}
    gf = create_suite(
        *((variant, "default", {"ADD": time}) for variant, time in times.items()), wrong_checksum_runs=[1]
    )
    compared, rates = pg.compare(gf, by="variant"), pg.rates(gf)
    assert compared.table["wrong_checksum"].tolist() == [False, False, True]
    assert not any("Stream_ADD" in label for label in compared.plot().layout.yaxis.ticktext)
    assert rates.table["flag"].tolist() == ["", "wrong checksum"]
    assert [list(bar.x) for bar in rates.plot().data] == [[2]]


def test_rates_default_to_main_memory_level(tmp_path):
    (tmp_path / "regions.csv").write_text(
        "region,seconds,flops (fp64),flops (fp32),bytes (L2),bytes (DRAM)\naxpy,2,2e9,4e9,8e9,2e9\n"
    )
    gf = pg.read(tmp_path / "regions.csv")
    assert pg.rates(gf).table[["gbytes_per_s", "gflops"]].to_numpy().tolist() == [[1, 3]]
    assert pg.rates(gf, level="l2").table["gbytes_per_s"].tolist() == [4]


def test_overhead_has_intervals_where_there_are_repeats(create_suite):
    base, raja = [1.0, 1.1, 0.9], [2.0, 2.2, 1.8]
    runs = [("Base_Seq", "default", {"ADD": value}) for value in base] + [
        ("RAJA_Seq", "default", {"ADD": value}) for value in raja
    ]
    row = pg.overhead(create_suite(*runs)).table.iloc[0]
    assert row["low"] < row["ratio"] < row["high"]
    assert row["ratio"] == pytest.approx(2)
    for bound in (row["low"], row["high"]):
        value = stats.ttest_ind(raja, np.multiply(base, bound), equal_var=False).statistic
        assert abs(value) == pytest.approx(stats.t.ppf(0.975, 4))


def test_most_block_sizes_on_lassen_tie():
    result = pg.tunings(read_cached(get_public_path("thicket/lassen-tunings")))
    is_within_margin = result.table["margin"] <= 0.01
    assert (len(result.table), is_within_margin.sum()) == (240, 168)
    assert result.table["tie"][is_within_margin].all()


def test_tunings_reports_margins_ties_and_single_tuning_kernels(create_suite):
    result = pg.tunings(
        create_suite(
            ("RAJA_CUDA", "block_128", {"ADD": 1, "DOT": 1.005, "MUL": 4, "COPY": 1}),
            ("RAJA_CUDA", "block_256", {"ADD": (3, 2), "DOT": 1, "MUL": 1}),
        )
    )
    table = result.table.set_index(result.table["path"].str.removeprefix("RAJAPerf/Stream/Stream_"))
    assert table["best"].to_dict() == {
        "MUL": "block_256",
        "ADD": "block_128",
        "DOT": "block_256",
        "COPY": "block_128",
    }
    assert table["margin"].tolist() == pytest.approx([3, 0.5, 0.005, np.nan], nan_ok=True)
    assert table["tie"].tolist() == [False, False, True, False]
    best = result.overall.query("best").iloc[0]
    assert [best["tuning"], best["ratio"], best["worst"]] == ["block_256", pytest.approx(1.5 ** (1 / 3)), 1.5]
    assert any(
        getattr(note, "code", "") == "single-tuning" and "Stream_COPY" in note for note in result.notes
    )


def test_a_margin_within_noise_is_a_tie(create_suite):
    runs = [("RAJA_Seq", "a", {"ADD": 1 + 0.3 * step, "DOT": 1 + 0.01 * step}) for step in (-1, 0, 1)]
    runs += [("RAJA_Seq", "b", {"ADD": 1.1 + 0.3 * step, "DOT": 1.1 + 0.01 * step}) for step in (-1, 0, 1)]
    assert pg.tunings(create_suite(*runs)).table.sort_values("path")["tie"].tolist() == [True, False]


def test_tuning_with_wrong_checksum_is_never_best(create_suite):
    runs = [("RAJA_Seq", name, {"ADD": time}) for name, time in (("a", 1), ("b", 2), ("c", 3))]
    result = pg.tunings(create_suite(*runs, wrong_checksum_runs=[0]))
    assert result.table[["best", "runner_up"]].to_numpy().tolist() == [["b", "c"]]
    assert result.overall.query("best")["tuning"].tolist() == ["b"]
    assert pg.tunings(create_suite(*runs, wrong_checksum_runs=[0, 1, 2])).table["best"].isna().all()


def test_tunings_of_different_sizes_are_not_compared(create_suite):
    gf = create_suite(
        *(("RAJA_Seq", name, {"ADD": 1}, {"problem_size": size}) for name, size in (("a", 1), ("b", 2)))
    )
    with pytest.raises(pg.PerfgroveError, match="differ in problem_size"):
        pg.tunings(gf)


def test_any_key_can_be_tuned(tmp_path):
    for tile, time in ((8, 3), (16, 1), (32, 2)):
        write_cali(tmp_path / f"{tile}.cali", [("main/solve", time)], tile=tile, build=f"tile{tile}")
    result = pg.tunings(pg.read(tmp_path), over="tile")
    assert result.table[["path", "best", "runner_up", "margin"]].to_numpy().tolist() == [
        ["main/solve", 16, 32, 1]
    ]
    assert result.ranking["tile"].tolist() == [16, 32, 8]


def test_rates_agree_with_the_suites_reports():
    directory = SAMPLES / "rajaperf" / "sizes" / "100000"
    header, *rows = (row for row in read_csv_cells(directory / "RAJAPerf-kernels.csv") if len(row) > 3)
    kernel_info = dict(zip(header, next(row for row in rows if row[0] == "Stream_TRIAD"), strict=True))
    _, variants, _, *times = read_csv_cells(directory / "RAJAPerf-timing-Average.csv")
    per_rep = float(next(r for r in times if r[0] == "Stream_TRIAD")[variants.index("Base_Seq")]) / int(
        kernel_info["Reps"]
    )
    row = (
        pg.rates(pg.read(directory))
        .table.query("variant == 'Base_Seq' and path.str.endswith('TRIAD')")
        .iloc[0]
    )
    expected = [
        per_rep,
        int(kernel_info["Bytes/rep"]) / per_rep / 1e9,
        int(kernel_info["FLOPS/rep"]) / per_rep / 1e9,
    ]
    assert row[["time_per_rep", "gbytes_per_s", "gflops"]].tolist() == pytest.approx(expected, rel=0.01)


def test_group_rate_is_computed_from_kernels():
    table = pg.rates(pg.read(CASES / "group-rows-not-totals")).table
    assert (table["gbytes_per_s"] * 1e9).tolist() == pytest.approx([1000] * 3)


def test_lassen_suite_bandwidth_is_446_gb_per_second():
    assert pg.rates(pg.read(get_public_path("thicket/lassen-repeats/1"))).table["gbytes_per_s"][
        0
    ] == pytest.approx(446, abs=1)


def test_a_kernel_with_no_reps_has_no_rate():
    table = pg.rates(pg.read(SAMPLES / "rajaperf" / "prefix")).table
    zero_rep_rows = table[table["path"].str.endswith("GEMM")]
    assert len(zero_rep_rows) and zero_rep_rows[["time_per_rep", "gbytes_per_s", "gflops"]].isna().all(
        axis=None
    )


def test_rates_against_size_have_a_line_per_kernel_and_variant():
    result = pg.rates(read_cached(SAMPLES / "rajaperf" / "sizes"))
    assert [len(line.x) for line in result.plot().data] == [5] * 40
    assert result.plot("time_per_rep", top=2).layout.yaxis.type == "log"


@pytest.mark.parametrize(
    ("study", "path", "message"),
    [
        ("overhead", SAMPLES / "heat/strong", "no variant.*--variants"),
        ("overhead", SUITE / "RAJA_Seq-default.cali", "no Base variant.*--variants"),
        ("overhead", SUITE / "Base_Seq-default.cali", "only Base"),
        ("tunings", SAMPLES / "heat/strong", "no tuning.*--tunings"),
        ("tunings", SUITE / "Base_Seq-default.cali", "same tuning"),
        ("rates", SAMPLES / "heat/strong", "no reps, bytes or flops.*kernels.csv"),
    ],
)
def test_not_applicable_error_names_what_to_record(study, path, message):
    with pytest.raises(NotApplicableError, match=message):
        getattr(pg, study)(read_cached(path))


def test_show_option_selects_table(cli):
    result = cli(
        "overhead", CASES / "variant-in-root", "--show", "means", "--tolerance", "1.5", "--format", "json"
    )
    assert [(row["group"], row["over_tolerance"]) for row in json.loads(result.out)["rows"]] == [
        ("all kernels", 0)
    ]
    result = cli("overhead", CASES / "variant-in-root", "--show", "mean")
    assert (result.code, "'means'" in result.err) == (2, True)


def test_finding_lists_only_tunings_faster_than_overall_best(create_suite):
    result = pg.tunings(
        create_suite(
            ("RAJA_Seq", "default", {"ADD": 2, "DOT": 1, "MUL": 1}),
            ("RAJA_Seq", "new", {"ADD": 1, "DOT": 1}),
            ("RAJA_Seq", "old", {"MUL": 1.01}),
            ("RAJA_Seq", "direct", {"COPY": 1}),
            ("RAJA_Seq", "funcptr", {"COPY": 1.1}),
        )
    )
    assert result.findings[1].startswith("Best overall is default")
    assert result.findings[1].endswith("but were in too few comparisons: new.")


def test_worst_overhead_finding_ignores_outlier_repeat():
    result = pg.overhead(read_cached(SAMPLES / "rajaperf/changed-build"))
    assert result.table["path"][result.table["ratio"].idxmax()].endswith("Basic_INIT3")
    assert any("worst beyond noise is Basic_REDUCE_STRUCT (RAJA_Seq)" in text for text in result.findings)
    assert "40 runs in 4 configurations, mean over repeats" in result.plot().layout.title.text
    with pytest.raises(pg.PerfgroveError, match="top must be an integer"):
        result.plot(top=0)


def test_overall_tunings_table_has_the_derived_keys():
    overall = pg.tunings(SAMPLES / "rajaperf/suite").overall
    assert overall["backend"].tolist() == [variant.split("_")[1] for variant in overall["variant"]]
