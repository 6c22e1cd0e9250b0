"""Which runs are pooled, paired or separated, and group totals over unequal repetition counts."""

import functools
import re
import shutil

import pytest

import perfgrove as pg
from support import SAMPLES, get_public_path, write_cali

RAJAPERF = SAMPLES / "rajaperf"
read_cached = functools.cache(pg.read)


@pytest.fixture
def create_run(tmp_path):
    """Return a factory that builds a synthetic Suite run from {kernel: (seconds, reps)} and metadata."""

    def create_suite_run(kernels=None, **metadata):
        records = [
            (f"RAJAPerf/{name.split('_')[0]}/{name}", {"sum#time.duration": seconds, "any#Reps": reps})
            for name, (seconds, reps) in (kernels or {"Stream_ADD": (1, 1)}).items()
        ]
        return pg.read(write_cali(tmp_path / f"{len(list(tmp_path.iterdir()))}.cali", records, **metadata))

    return create_suite_run


@pytest.fixture
def unequal_rep_runs(create_run):
    """Per rep, ADD takes twice as long in the second run, DOT as long and DAXPY thrice. MUL is not in it."""
    baseline = {"Stream_ADD": (1, 10), "Stream_DOT": (3, 10), "Stream_MUL": (5, 10), "Basic_DAXPY": (4, 20)}
    candidate = {"Stream_ADD": (20, 100), "Stream_DOT": (30, 100), "Basic_DAXPY": (120, 200)}
    return create_run(baseline, cmdline="[raja-perf.exe]"), create_run(
        candidate, cmdline="[raja-perf.exe,--repfact,10]"
    )


def get_ratios(result):
    return result.table.set_index("path")["ratio"]


def test_groups_of_a_flat_list_compare_per_rep_over_common_kernels(unequal_rep_runs):
    actual = get_ratios(pg.compare(*(gf.flat() for gf in unequal_rep_runs)))
    assert actual[["Stream", "Basic", "RAJAPerf"]].tolist() == pytest.approx([5 / 4, 3, 17 / 8])


@pytest.mark.parametrize("reshape", [lambda gf: gf.select("Basic"), lambda gf: gf.callers()])
def test_totals_without_kernels_have_no_ratio_if_reps_differ(unequal_rep_runs, reshape):
    baseline, candidate = map(reshape, unequal_rep_runs)
    result = pg.compare(baseline, candidate)
    assert result.table["ratio"].isna().all()
    assert any("other reps" in note for note in result.notes)
    assert get_ratios(pg.compare(baseline, baseline)).max() == 1


def test_non_additive_group_value_has_no_ratio_if_reps_differ():
    sizes = read_cached(RAJAPERF / "sizes").where(variant="Base_Seq")
    small, large = (sizes.where(problem_size=size) for size in (1000, 1000000))
    actual = get_ratios(pg.compare(small, large, metric="Avg time/rank"))
    assert actual.isna()[["RAJAPerf", "RAJAPerf/Basic"]].all()
    assert actual["RAJAPerf/Basic/Basic_DAXPY"] > 100


@pytest.mark.parametrize("formula", ["time / reps", "1000 * time", "1e6 * time / reps", "time - time / 4"])
def test_derived_time_is_normalized_per_rep_once(unequal_rep_runs, formula):
    result = pg.compare(*(gf.derive(cost=formula) for gf in unequal_rep_runs), metric="cost")
    assert get_ratios(result)["RAJAPerf/Stream/Stream_ADD"] == pytest.approx(2)


def test_compare_rejects_runs_without_common_kernel(create_run):
    with pytest.raises(pg.PerfgroveError, match=r"share no kernel.*Stream_ADD.*Stream_DOT"):
        pg.compare(create_run(), create_run({"Stream_DOT": (1, 1)}))


def test_missing_repfact_defaults_to_one(create_run):
    runs = [
        create_run(cmdline=line)
        for line in ("[a]", "[a,--repfact,1]", "{a,--repfact,1.0}", "[a,--repfact,2]")
    ]
    table = pg.stats(pg.concat(runs)).table.query("path == 'RAJAPerf'")
    assert dict(zip(table["repfact"], table["n"], strict=True)) == {1: 3, 2: 1}


@pytest.fixture
def variant_runs(create_run):
    seconds = {"Base_Seq": 8, "RAJA_Seq": 16, "Base_OpenMP": 4, "RAJA_OpenMP": 12}
    return pg.concat(
        create_run(
            {"Stream_ADD": (time / (threads if "OpenMP" in name else 1), 1)},
            variant=name,
            omp_max_threads=threads,
        )
        for name, time in seconds.items()
        for threads in (2, 4)
    )


def get_root_ratios(result, *keys):
    return result.table.query("path == 'RAJAPerf'").set_index(list(keys))["ratio"].to_dict()


def test_back_ends_compare_base_with_base_at_every_thread_count(variant_runs):
    assert get_root_ratios(pg.compare(variant_runs, by="backend", baseline="Seq"), "variant", "threads") == {
        ("Base_OpenMP", 2): 2 / 8,
        ("Base_OpenMP", 4): 1 / 8,
        ("RAJA_OpenMP", 2): 6 / 16,
        ("RAJA_OpenMP", 4): 3 / 16,
    }
    actual = get_root_ratios(
        pg.compare(variant_runs, by="variant", baseline="Base_Seq"), "variant", "threads"
    )
    assert actual["RAJA_OpenMP", 4] == 3 / 8


def test_all_base_variants_compare_with_all_raja_variants(variant_runs):
    base, raja = (variant_runs.where(variant=[f"{kind}_Seq", f"{kind}_OpenMP"]) for kind in ("Base", "RAJA"))
    assert get_root_ratios(pg.compare(base, raja), "threads") == {1: 2, 2: 3, 4: 3}


def test_two_gpus_compare_variant_by_variant():
    nvidia, amd = (read_cached(get_public_path(f"rajaperf/2026-{name}")) for name in ("h100", "mi300a"))
    actual = get_root_ratios(pg.compare(nvidia, amd), "variant", "tuning")
    assert actual["Base_HIP", "direct_64"] == pytest.approx(0.000363 / 0.000267, rel=0.01)


def test_compilers_pair_by_level_despite_different_flags(create_run):
    builds = [("gcc", 2, 1), ("gcc", 3, 2), ("clang", 2, 3), ("clang", 3, 8)]
    gf = pg.concat(
        create_run({"Stream_ADD": (time, 1)}, compiler=name, level=level, flags=f"-O{level} -f{name}")
        for name, level, time in builds
    )
    result = pg.compare(gf, by="compiler", baseline="gcc")
    assert get_root_ratios(result, "level") == {2: 3, 3: 4}
    assert any("flags" in note for note in result.notes)


def test_different_problem_sizes_are_not_paired(create_run):
    baseline, candidate = (
        pg.concat(create_run(problem_size=size * level, level=level) for level in (1, 2))
        for size in (100, 1000)
    )
    with pytest.raises(pg.PerfgroveError, match="problem_size"):
        pg.compare(baseline, candidate)


def test_compare_by_key_reports_confounded_keys(create_run):
    gf = pg.concat(
        [create_run(variant="Base_Seq", problem_size=10), create_run(variant="RAJA_Seq", problem_size=20)]
    )
    assert any("problem_size 10 → 20" in note for note in pg.compare(gf, by="variant").notes)


def test_a_strong_and_a_weak_series_are_both_found():
    table = pg.scaling(read_cached(SAMPLES / "heat" / "weak"), kind="weak").table
    both = pg.scaling(pg.read([SAMPLES / "heat" / kind for kind in ("strong", "weak")]), kind="weak").table
    assert both.query("scaling == 'weak' and path == 'main'")["ranks"].tolist() == [1, 2, 4, 8, 16]
    assert len(both) > len(table)


def test_scaling_curve_spans_profile_channels(tmp_path):
    for ranks, channel in ((1, "runtime-profile"), (2, "runtime-profile"), (4, "spot")):
        extra = {"cali.channel": channel, **({"note": "x"} if ranks < 4 else {})}
        write_cali(tmp_path / f"{ranks}.cali", [("main", 8.0 / ranks)], procs=ranks, **extra)
    assert pg.scaling(pg.read(tmp_path), kind="strong", over="procs").table["speedup"].tolist() == [1, 2, 4]


def test_format_specific_key_is_not_a_column():
    columns = pg.stats(read_cached(SAMPLES / "heat" / "formats")).table.columns
    assert "instrumentation" in columns
    assert not {"spot.metrics", "cells"} & set(columns)


def test_imbalance_reads_text_report():
    result = pg.imbalance(read_cached(SAMPLES / "heat" / "formats" / "runtime-report.txt"))
    assert result.findings[0].startswith("stencil")
    stencil = result.table.set_index("path").loc["main/timestep/stencil"]
    assert stencil[["mean", "max"]].tolist() == pytest.approx([0.9, 1.2], rel=0.01)
    assert result.plot().data


def test_reports_with_different_reps_are_not_pooled(tmp_path):
    for name in "abc":
        (tmp_path / name).mkdir()
        for kind in ("timing-Average", "kernels"):
            shutil.copy(RAJAPERF / "passes" / f"RAJAPerf-{kind}.csv", tmp_path / name)
    timing = tmp_path / "b" / "RAJAPerf-timing-Average.csv"  # An unchanged copy would count once.
    timing.write_text(re.sub(r"(\d\.\d+)", r"\g<1>1", timing.read_text()))
    kernels = tmp_path / "c" / "RAJAPerf-kernels.csv"
    kernels.write_text(re.sub(r"(?m)^(\w+ *, *\d+ *, *\d+)", r"\g<1>0", kernels.read_text()))
    table = pg.stats(pg.read(tmp_path).where(variant="Base_Seq")).table.query("path == 'RAJAPerf'")
    assert dict(zip(table["rep_scale"], table["n"], strict=True)) == {0.1: 2, 1: 1}


def test_reports_of_different_size_do_not_match_multi_pass_profiles(tmp_path):
    for file in [*(RAJAPERF / "passes").glob("*.cali"), *(RAJAPERF / "suite").glob("RAJAPerf-*")]:
        shutil.copy(file, tmp_path)
    runs = pg.read(tmp_path).where(variant="Base_Seq", tuning="default").runs
    assert sorted(runs["problem_size"]) == [100000, 200000]
