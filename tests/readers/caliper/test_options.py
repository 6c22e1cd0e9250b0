"""Caliper's built-in options and reports, in every output format."""

import json

import pytest

import perfgrove as pg
from support import CASES, ROOT, get_first_column, write_cali

FORMATS = CASES / "formats"
RECORDED = ROOT / "tests" / "data" / "caliper"
approx = pytest.approx


def get_values(gf, metric):
    return gf.table(metric).iloc[:, 0].dropna().to_dict()


def get_note_codes(gf):
    return [note.code for note in gf.notes]


def read_report(tmp_path, *lines):
    """Read a synthetic report."""
    (tmp_path / "report.txt").write_text("\n".join([*lines, ""]))
    return pg.read(tmp_path / "report.txt")


@pytest.mark.parametrize("name", ["v2.14-control.cali", "v2.15.cali"])
def test_cuda_activity_profile_has_gpu_time(name):
    gf = pg.read(FORMATS / "caliper-cuda-gputime" / name)
    assert get_values(gf, "gpu time") == {"main/cudaLaunchKernel/daxpy": 2}
    assert get_values(gf, "gpu time (inc)")["main"] == 2


@pytest.mark.parametrize("name", ["p.cali", "p.json"])
def test_aliases_determine_metric_and_merge_rule(name):
    gf = pg.read(FORMATS / "caliper-json-aliases" / name)
    assert get_values(gf, "gpu time (inc)") == {"main": 3, "main/solve": 2}
    assert gf.metrics.loc[["Bytes written", "Mem HWM MB"], ["unit", "merge"]].to_numpy().tolist() == [
        ["B", "sum"],
        ["MB", "max"],
    ]


@pytest.mark.parametrize("name", ["options.json", "options.txt"])
def test_recorded_aliases_have_the_definitions_of_the_cali_file(name):
    native, aliased = pg.read(RECORDED / "options.cali"), pg.read(RECORDED / name)
    # VmSize and VmRSS have two units, which a text report does not distinguish.
    names = [name for name in native.metrics.index if "#" not in name and not name.startswith("Vm")]
    assert len(names) == 19
    assert aliased.metrics.loc[names].equals(native.metrics.loc[names])
    assert get_values(aliased, "calls") == get_values(native, "calls")
    assert not aliased.notes


def test_unknown_alias_is_kept_and_reported(tmp_path):
    records = [{"path": "main", "time": 1.0, "Cells": 5}, {"path": "main/solve", "time": 2.0, "Cells": 5}]
    (tmp_path / "synthetic.json").write_text(json.dumps(records))
    gf = pg.read(tmp_path)
    assert (gf.metric("Cells").merge, get_note_codes(gf)) == ("none", ["unknown-caliper-columns"])


def test_json_text_aliases_become_leaves(tmp_path):
    records = [{"path": "main", "time": 1.0}, {"path": "main", "Kernel": "daxpy", "GPU time (E)": 2.0}]
    (tmp_path / "synthetic.json").write_text(json.dumps(records))
    assert get_values(pg.read(tmp_path), "gpu time") == {"main/daxpy": 2}


def test_json_is_detected_after_the_first_bytes(tmp_path):
    document = json.loads((FORMATS / "caliper-json-aliases" / "p.json").read_text())
    (tmp_path / "sorted.json").write_text(json.dumps({"cmdline": "x" * 20_000} | document))
    records = [{"time": 0.5}] * 2000 + [{"path": "main", "time": 7.0}]
    (tmp_path / "records.json").write_text(json.dumps(records))
    assert get_values(pg.read(tmp_path / "sorted.json"), "time")["main"] == 1
    assert get_values(pg.read(tmp_path / "records.json"), "time")["main"] == 7


def test_inclusive_kernel_time_is_not_repeated_at_ancestors(tmp_path):
    kernel = {"cupti.kernel.name": "daxpy", "iscale#t.gpu.c": 2.0}
    records = [
        ("main", 1),
        ("main", kernel),
        ("main/solve", 3),
        ("main/solve", kernel | {"scale#t.gpu.c": 2.0}),
    ]
    gf = pg.read(write_cali(tmp_path / "synthetic.cali", records))
    assert get_values(gf, "gpu time (inc)") == {"main": 2, "main/solve": 2, "main/solve/daxpy": 2}
    assert len(gf.nodes) == 3


def test_spot_threads_are_not_merged():
    gf = pg.read(FORMATS / "caliper-spot-threads")
    assert (get_values(gf, "elapsed"), get_values(gf, "time (inc)")) == ({"work": 1}, {"work": 4})
    assert gf.threads["thread"].tolist() == [0, 1, 2, 3]


def test_rocm_copy_belongs_to_its_gpu():
    devices = pg.read_trace(FORMATS / "caliper-rocm-copy-device").gpu_summary().devices
    assert devices["utilization"].tolist() == [approx(7 / 8)]


def test_elided_report_rows_merge_without_double_counting():
    gf = pg.read(FORMATS / "caliper-report-deep")
    times = get_values(gf, "time (inc)")
    assert [seconds for path, seconds in times.items() if path.endswith("..")] == [2]
    assert (gf.data["time"].sum(), get_note_codes(gf)) == (28, ["report-rows-elided"])


def test_elided_rows_with_only_inclusive_time_stay_in_their_ancestor(tmp_path):
    gf = read_report(
        tmp_path,
        "Path   Time (I) ",
        "main   9.000000 ",
        "  step 8.000000 ",
        "    so 5.000000 ",
        "    .. 4.000000 ",
        "    .. 3.000000 ",
    )
    assert get_values(gf, "time") == {"main": 1, "main/step": 3, "main/step/so": 5}


def test_exclusive_report_columns_are_means_over_all_ranks():
    gf = pg.read(FORMATS / "caliper-report-exclusive")
    assert get_values(gf, "time") == approx({"main": 0.8, "main/read_mesh": 0.2})
    assert get_values(gf, "time (inc)") == approx({"main": 1, "main/read_mesh": 0.2})


@pytest.mark.parametrize(("name", "kernel_count"), [("one-kernel.txt", 1), ("four-kernels.txt", 4)])
def test_text_column_after_the_times_does_not_end_the_report(name, kernel_count):
    gf = pg.read(FORMATS / "caliper-report-kernel-column" / name)
    assert get_values(gf, "time") == {"main": 1, "main/solve": 2, "main/output": 7}
    assert get_values(gf, "GPU invoc.") == {f"main/solve/k{index}": 10 for index in range(kernel_count)}


def test_per_call_statistics_in_a_summary_are_not_times_per_rank(tmp_path):
    gf = read_report(
        tmp_path,
        "Path Avg time/rank Time %     Nsec/visit (avg) Nsec/invoc (avg) Event      Event time (min) ",
        "main      2.000000 100.000000              500              700 halo ready         0.100000 ",
    )
    assert get_values(gf, "time (inc)") == {"main": 2}
    assert get_values(gf, "Event time (min)") == {"main": 0.1}
    assert "gpu time" not in gf.data


def test_sample_report_has_functions_below_their_region():
    assert get_values(pg.read(RECORDED / "sample-report.txt"), "time") == {
        "main/solve/cycle/smooth": 0.165,
        "main/solve/cycle/residual": 0.06,
        "main/setup/residual": 0.05,
    }
    documented = pg.read(FORMATS / "caliper-report-kernel-column" / "sample-report.txt")
    assert get_values(documented, "time") == {"main/foo/__nanosleep": 0.355}


def test_sample_report_keeps_source_locations():
    nodes = pg.read(RECORDED / "sample-report.txt").nodes.dropna()
    assert nodes[["name", "file", "line"]].to_numpy().tolist() == [
        ["smooth", "./solver.c", 5],
        *[["residual", "./solver.c", 6]] * 2,
    ]


def test_sample_report_over_ranks_divides_totals_by_all_ranks():
    gf = pg.read(RECORDED / "sample-report-3-ranks.txt")
    totals = {"main/solve/cycle/smooth": 1.025, "main/solve/cycle/residual": 0.2, "main/setup/residual": 0.06}
    assert get_values(gf, "time") == approx({path: total / 3 for path, total in totals.items()})
    assert get_first_column(gf, "time", rank="max")["main/solve/cycle/smooth"] == 0.43


def test_sample_profile_scales_counts_by_the_period():
    assert (
        get_values(pg.read(RECORDED / "sample-profile.cali"), "time")["main/solve/cycle/smooth"] == 42 / 200
    )


def test_sampled_call_stack_does_not_repeat_its_function(tmp_path):
    gf = read_report(
        tmp_path,
        "Path     Samples Time (sec) Function ",
        "main           2   0.010000 main     ",
        "  smooth       8   0.040000 smooth   ",
    )
    assert get_values(gf, "time") == {"main": 0.01, "main/smooth": 0.04}


def test_continuation_marker_may_overflow_the_path_column(tmp_path):
    gf = read_report(
        tmp_path,
        "Path  Samples Time (sec) Function ",
        "main  ",
        "  a   ",
        "    f ",
        "     |-       2   0.010000 exp      ",
        "     |-       8   0.040000 log      ",
    )
    assert get_values(gf, "time") == {"main/a/f/exp": 0.01, "main/a/f/log": 0.04}


def test_report_keyed_by_thread_keeps_threads(tmp_path):
    gf = read_report(
        tmp_path,
        "Path Time (E) Thread ",
        "work ",
        " |-  1.000000      0 ",
        " |-  3.000000      1 ",
    )
    assert (get_values(gf, "time"), get_values(gf, "elapsed")) == ({"work": 4}, {"work": 3})


def test_topdown_reads_the_short_aliases():
    table = pg.topdown(FORMATS / "caliper-topdown-aliases").table
    assert table.loc[0, ["branch_mispredict", "machine_clears", "detail"]].tolist() == [
        approx(0.45),
        approx(0.05),
        "branch_mispredict",
    ]


def test_topdown_reads_the_attributes_of_caliper_2_14(tmp_path):
    percentages = {"retiring": 20, "bad_spec": 10, "fe_bound": 60, "be_bound": 10}
    percentages |= {"fetch_lat": 15, "fetch_band": 45, "br_mispredict": 8}
    values = {"sum#time.duration": 1.0} | {f"avg#td.{name}": value for name, value in percentages.items()}
    table = pg.topdown(write_cali(tmp_path / "synthetic.cali", [("main", values)])).table
    assert table.loc[0, ["frontend_bandwidth", "branch_mispredict"]].tolist() == approx([0.45, 0.08])
