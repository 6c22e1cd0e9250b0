import csv
import math
import shutil

import pytest

import perfgrove as pg
from support import CASES, SAMPLES, get_first_column, get_public_path

RUNS = SAMPLES / "rajaperf"
SORT = "RAJAPerf/Algorithm/Algorithm_SORT"
approx = pytest.approx


def read_report_cells(path):
    """Return the values of a timing or speedup report by variant, tuning and kernel."""
    _, variants, tunings, *rows = (
        [cell.strip() for cell in row] for row in csv.reader(path.read_text().splitlines())
    )
    return {
        (variant, tuning, row[0]): float(cell)
        for row in rows
        for variant, tuning, cell in zip(variants[1:], tunings[1:], row[1:], strict=True)
        if cell != "Not run"
    }


def get_kernel_values(gf, metric):
    table = gf.table(metric, by=["variant", "tuning"]).unstack().dropna()
    return {
        (variant, tuning, path.split("/")[2]): value
        for (variant, tuning, path), value in table.items()
        if path.count("/") == 2
    }


def copy_files(directory, target, pattern="*"):
    target.mkdir(exist_ok=True)
    for path in directory.glob(pattern):
        shutil.copy(path, target)
    return target


def test_the_timing_file_gives_its_values_and_the_tree_of_the_cali_files():
    timing = RUNS / "suite/RAJAPerf-timing-Average.csv"
    from_csv, from_cali = pg.read(timing), pg.read(RUNS / "suite/*.cali")
    assert get_kernel_values(from_csv, "time (inc)") == read_report_cells(timing)
    assert set(from_csv.paths) == set(from_cali.paths)
    assert get_kernel_values(from_csv, "bytes") == approx(get_kernel_values(from_cali, "bytes"), rel=1e-5)
    assert set(from_csv.runs["problem_size"]) == set(from_cali.runs["problem_size"]) == {200000}


@pytest.mark.parametrize(
    ("directory", "count"), [("suite", 26), ("prefix", 3), ("sizes", 20), ("passes", 4), ("ranks", 14)]
)
def test_run_in_both_formats_is_counted_once(directory, count):
    gf = pg.read(RUNS / directory)
    assert len(gf.runs) == count
    assert gf.runs["source"].str.endswith(".cali").all()
    assert gf.data["checksum failed"].max() == 0


def test_a_variant_without_its_cali_file_comes_from_the_csv(tmp_path):
    (copy_files(RUNS / "passes", tmp_path) / "RAJA_Seq-default.cali").unlink()
    runs = pg.read(tmp_path).runs
    assert runs["variant"][runs["source"].str.endswith(".csv")].tolist() == ["RAJA_Seq"]
    assert len(runs) == 4


def test_reports_with_different_size_remain_separate_runs(tmp_path):
    copy_files(RUNS / "sizes/1000", tmp_path)
    for path in (RUNS / "sizes/10000").glob("RAJAPerf-*"):
        shutil.copy(path, tmp_path / path.name.replace("RAJAPerf", "my-larger"))
    assert pg.read(tmp_path).runs["problem_size"].value_counts().to_dict() == {1000: 4, 10000: 4}


@pytest.mark.parametrize(("source", "tolerance"), [("RAJAPerf-timing-Average.csv", 0.003), ("*.cali", 0.05)])
def test_speedups_match_speedup_report(source, tolerance):
    gf = pg.read(RUNS / "suite" / source).where(tuning="default")
    table = pg.compare(gf, by="variant", baseline="Base_Seq").table.dropna(subset="ratio")
    kernels = table[
        (table["path"].str.count("/") == 2) & (table["baseline"] > 0.005) & (table["candidate"] > 0.005)
    ]
    reported = read_report_cells(RUNS / "suite/RAJAPerf-speedup-Average.csv")
    assert len(kernels) > 150
    for variant, path, ratio in kernels[["variant", "path", "ratio"]].itertuples(index=False):
        assert 1 / ratio == approx(reported[variant, "default", path.split("/")[2]], rel=tolerance, abs=0.001)


def test_several_passes_take_their_constants_from_the_csv():
    gf = pg.read(RUNS / "passes").where(variant="Base_Seq")
    assert get_first_column(gf)[SORT] == approx(0.0711808 + 0.139534)
    assert (get_first_column(gf, "reps")[SORT], get_first_column(gf, "bytes")[SORT]) == (30, 30 * 1_600_000)
    assert not gf.notes


def test_several_passes_without_the_csv_have_no_reps(tmp_path):
    gf = pg.read(copy_files(RUNS / "passes", tmp_path, "*.cali"))
    assert gf.data[["reps", "bytes", "Bytes/Rep"]].isna().all(axis=None)
    assert "no kernels CSV" in gf.notes[0]
    one_pass = pg.compare(pg.read(RUNS / "suite/Base_Seq-default.cali"), gf.where(variant="Base_Seq"))
    assert one_pass.table["ratio"].isna().all()
    same_flags = pg.compare(gf, by="variant", baseline="Base_Seq").table.set_index(["variant", "path"])
    assert same_flags.loc[("RAJA_Seq", SORT), "ratio"] == approx(0.087918 / 0.070279, rel=0.01)


def test_standard_metadata_keys_are_set():
    runs = pg.read(RUNS / "sizes/1000").runs.set_index("variant")
    assert runs.loc["RAJA_Seq", ["backend", "threads", "problem_size", "ranks"]].tolist() == [
        "Seq",
        1,
        1000,
        1,
    ]
    assert runs.loc["Base_OpenMP", ["backend", "threads"]].tolist() == ["OpenMP", 2]


def test_a_wrong_checksum_is_marked(tmp_path):
    report = copy_files(RUNS / "passes", tmp_path) / "RAJAPerf-checksum.txt"
    report.write_text(
        report.read_text().replace("RAJA_Seq-default     1669338.28", "RAJA_Seq-default     1669400.00")
    )
    gf = pg.read(tmp_path)
    assert [key for key, failed in get_kernel_values(gf, "checksum failed").items() if failed] == [
        ("RAJA_Seq", "default", "Basic_DAXPY")
    ]
    assert "wrong checksum" in pg.compare(gf, by="variant", baseline="Base_Seq").tree()


def test_the_variant_at_the_root_becomes_metadata():
    gf = pg.read(CASES / "variant-in-root")
    table = pg.compare(gf, by="variant", baseline="Base_Seq").table.set_index("path")
    assert table["ratio"].to_dict() == {"RAJAPerf": 5 / 3, "RAJAPerf/Stream_ADD": 1, "RAJAPerf/Stream_DOT": 2}


def test_tunings_of_an_old_file_become_runs():
    gf = pg.read(get_public_path("caliper/rajaperf-2022-Base_Seq-2.9dev.cali"))
    expected = {
        ("Base_Seq", "library", "Algorithm_MEMSET"): 0.023809,
        ("Base_Seq", "default", "Algorithm_MEMSET"): 0.040624,
    }
    assert get_kernel_values(gf, "time (inc)") == expected
    assert sorted(gf.table().loc["RAJAPerf"]) == sorted(expected.values())


@pytest.mark.parametrize(
    ("directory", "per_rep", "reps"),
    [("2026-h100", 3.503432e-05, 50), ("2026-mi300a", 4.8449e-05, 50), ("2022-cpu", 0.00168995, 100)],
)
def test_public_report_layouts_have_expected_times(directory, per_rep, reps):
    gf = pg.read(get_public_path(f"rajaperf/{directory}"))
    assert len(gf.runs) == 5
    assert set(get_kernel_values(gf, "reps").values()) == {reps}
    assert gf.table().loc["RAJAPerf"].sum() / reps == approx(per_rep, rel=1e-5)


def test_checksum_verdict_is_read_from_run_data(tmp_path):
    report = next(copy_files(get_public_path("rajaperf/2026-h100"), tmp_path).glob("*run-data.csv"))
    report.chmod(0o644)
    report.write_text(report.read_text().replace("PASSED", "FAILED", 1))
    assert pg.read(tmp_path).data["checksum failed"].sum() == 1


SPREADSHEET_TRANSFORMS = {
    "crlf and bom": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace("0.", "0,"),
    "no last line end": lambda text: text.rstrip() if "Runtime" in text else text,
    "a column of remarks": lambda text: text.replace("\n", ",checked\n"),
    "tabs": lambda text: text.replace(",", "\t"),
    "title and empty rows": lambda text: "Nightly report,,\n\n" + text.replace("\n", "\n,,,,\n"),
    "quoted": lambda text: "".join(
        ",".join(f'"{cell.strip()}"' for cell in line.split(",")) + "\n" for line in text.splitlines()
    ),
    "upper-case header": lambda text: "".join(
        line.upper() if line.startswith(("Kernel", "Mean")) else line for line in text.splitlines(True)
    ),
}


@pytest.mark.parametrize("change", SPREADSHEET_TRANSFORMS.values(), ids=SPREADSHEET_TRANSFORMS)
def test_spreadsheet_exports_match_original_reports(tmp_path, change):
    for path in (RUNS / "passes").glob("*.csv"):
        (tmp_path / path.name).write_bytes(change(path.read_text()).encode())
    gf = pg.read(tmp_path)
    assert get_kernel_values(gf, "time") == read_report_cells(RUNS / "passes/RAJAPerf-timing-Average.csv")
    assert get_kernel_values(gf, "reps")["Base_Seq", "default", "Stream_DOT"] == 1000


def test_truncated_timing_report_raises_read_error(tmp_path):
    timing = copy_files(RUNS / "passes", tmp_path, "*.csv") / "RAJAPerf-timing-Average.csv"
    timing.write_text("".join(timing.read_text().splitlines(True)[:-1]))
    with pytest.raises(pg.PerfgroveError, match="timing-Average.csv, line 6: .*cut short.*REDUCE_SUM"):
        pg.read(tmp_path)


def test_a_kernel_with_no_reps_has_no_ratio():
    result = pg.compare(pg.read(RUNS / "prefix").where(tuning="default"), by="variant")
    ratios = result.table.set_index("path")["ratio"]
    assert math.isnan(ratios["RAJAPerf/Polybench/Polybench_GEMM"])
    assert math.isnan(ratios["RAJAPerf/Polybench"])
    assert ratios["RAJAPerf"] == approx(ratios["RAJAPerf/Stream"], rel=0.01)
    assert any("0 reps" in note for note in result.notes)


def test_renamed_variant_is_kept_and_added_column_is_ignored(tmp_path):
    (tmp_path / "RAJAPerf-timing-Average.csv").write_text(
        "Mean Runtime Report (sec.),,,\n"
        "Kernel,by hand,RAJA_Seq,Speedup\n"
        "Kernel,default,default,over RAJA\n"
        "Basic_DAXPY,0.500000,1.000000,2\n"
    )
    gf = pg.read(tmp_path)
    assert gf.runs["variant"].tolist() == ["by hand", "RAJA_Seq"]
    assert gf.table().loc["RAJAPerf"].tolist() == [0.5, 1.0]
