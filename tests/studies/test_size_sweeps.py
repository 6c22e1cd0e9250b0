"""`saturation`, the benchmark's combined table, and summaries over a sweep of sizes."""

import pandas as pd
import pytest

import perfgrove as pg
from perfgrove.errors import NotApplicableError
from support import SAMPLES, get_campaign_directory

HEADER = (
    "Kernel,Variant,Tuning,Problem size,Checksum,Mean time per rep (sec.),Bandwidth (GiB per sec.),"
    "Mean gFlops (gigaFLOP per sec.),__source_file__,Backend\n"
)
SIZES = [1000 * 2**step for step in range(8)]


def write_combined_table(path, curves):
    """Write a synthetic table. `curves` has the GiB/s at each size by kernel, variant and tuning."""
    rows = [
        f"{kernel},{variant},{tuning},{size}, PASSED ,{size / rate},{rate},"
        f"{0 if 'COPY' in kernel else 2 * rate},build/gpu/{size}-kernel-run-data.csv,CUDA\n"
        for (kernel, variant, tuning), rates in curves.items()
        for size, rate in zip(SIZES, rates, strict=False)
    ]
    path.write_text(HEADER + "".join(rows))
    return path


@pytest.fixture(scope="module")
def throughput():
    return pg.read(get_campaign_directory("rajaperf-throughput"))


@pytest.mark.parametrize("machine", ["RPBenchmark_H100_tier1", "RPBenchmark_MI300A_tier1-SPX"])
@pytest.mark.parametrize("is_table_only", [False, True])
def test_published_saturation_tables_are_reproduced(throughput, machine, is_table_only):
    output_directory = get_campaign_directory("rajaperf-throughput") / machine / "Output"
    expected = pd.read_csv(output_directory / "FOM" / "combined_fom.csv", index_col=0)
    table = pg.saturation(output_directory / "combined_table.csv" if is_table_only else throughput).table
    table.index = table["path"].str.rpartition("/")[2] + "-" + table["variant"] + "-" + table["tuning"]
    table = table.loc[expected.index]
    assert len(table) == 24
    assert table["problem_size"].tolist() == expected.iloc[:, 0].tolist()
    assert table["gflops"].tolist() == pytest.approx(expected.iloc[:, 1].tolist(), rel=1e-4)
    assert (table["gbytes_per_s"] * 1e9 / 2**30).tolist() == pytest.approx(
        expected.iloc[:, 2].tolist(), rel=1e-4
    )


def test_combined_tables_beside_their_reports_count_once(throughput):
    assert len(throughput.runs) == 264 + 307
    assert not throughput.runs["source"].str.contains("Output").any()


def test_findings_summarize_the_throughput_sweep(throughput):
    findings = pg.overhead(throughput).findings
    variants = [finding.split()[0] for finding in findings if "of 10 kernels" in finding]
    assert sorted(variants) == ["RAJA_CUDA", "RAJA_HIP"]
    assert not any("1 of 1 kernel" in finding for finding in findings)
    assert pg.tunings(throughput).shown.sum() == 6


def test_saturation_of_a_plateau_a_rising_curve_and_a_short_curve(tmp_path):
    curves = {
        ("Stream_ADD", "Base_CUDA", "a"): [10, 20, 40, 95, 100, 300, 100, 100],
        ("Stream_COPY", "Base_CUDA", "a"): [10, 50, 93, 100, 100, 100, 100, 100],
        ("Stream_DOT", "Base_CUDA", "a"): [1, 2, 4, 8, 16, 32, 64, 128],
        ("Stream_MUL", "Base_CUDA", "a"): [5, 5],
    }
    result = pg.saturation(write_combined_table(tmp_path / "combined_table.csv", curves))
    assert result.table["saturated"].tolist() == [True, True, False, False]
    assert result.table["problem_size"].dropna().tolist() == [8000, 4000]
    assert result.table["gflops"].tolist() == pytest.approx([190, 0, 256, 10])
    assert result.table["gbytes_per_s"][1] == pytest.approx(93 * 2**30 / 1e9)
    assert result.table["growth"][2] == pytest.approx(1)
    assert "Still rising" in result.findings[2] and "Stream_DOT" in result.findings[2]
    assert len(result.curves) == 26
    assert [trace.x[0] for trace in result.plot().data[1:4:2]] == [8000, 4000]


def test_saturation_error_names_required_input():
    with pytest.raises(NotApplicableError, match="eight or more sizes"):
        pg.saturation(SAMPLES / "rajaperf" / "sizes" / "1000")


def test_damaged_combined_table_names_the_line(tmp_path):
    path = write_combined_table(
        tmp_path / "combined_table.csv", {("Stream_ADD", "Base_CUDA", "a"): [1, 2, 4]}
    )
    path.write_text(path.read_text().replace(",2000,", ",2k,"))
    with pytest.raises(pg.ReadError, match="line 3.*Problem size"):
        pg.read(path)


def test_overhead_and_tunings_show_a_row_per_sweep(tmp_path):
    curves = {
        ("Stream_ADD", "Base_CUDA", "a"): [8, 8, 8],
        ("Stream_ADD", "RAJA_CUDA", "a"): [2, 4, 8],
        ("Stream_ADD", "RAJA_CUDA", "b"): [4, 2, 4],
    }
    gf = pg.read(write_combined_table(tmp_path / "combined_table.csv", curves))
    result = pg.overhead(gf.where(tuning="a"))
    assert len(result.table) == 3
    (row,) = result.table[result.shown].to_dict("records")
    assert [row[name] for name in ("problem_size", "ratio", "mean_ratio", "max_ratio")] == pytest.approx(
        [4000, 1, 2, 4]
    )
    assert (
        "2.00× the time of Base (geometric mean over all sizes; 1.00× at the largest)" in result.findings[0]
    )
    result = pg.tunings(gf)
    (row,) = result.table[result.shown].to_dict("records")
    assert [row[name] for name in ("best", "sizes", "sizes_won", "worst")] == ["a", 3, 2, pytest.approx(2)]
