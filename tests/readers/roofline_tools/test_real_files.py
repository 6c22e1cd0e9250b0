"""Real output of the vendors' tools. The expected values were computed from the raw files."""

import json
import re

import pytest

import perfgrove as pg
from support import get_public_path, get_shared_path


def approximate_value(value, rel=5e-4):
    return pytest.approx(value, rel=rel)


def get_kernel_rows(source, name, roofs=None, **options):
    """Return the roofline rows of the kernel matching `name`, indexed by level."""
    gf = pg.read(get_public_path(source)) if isinstance(source, str) else source
    table = pg.roofline(gf, roofs and get_public_path(roofs), **options).table
    kernel_rows = table[table["path"].str.contains(name)]
    assert kernel_rows["path"].nunique() == 1
    return kernel_rows.set_index("level")


def read_row_slice(source, row_slice, directory):
    """Read the header and `row_slice` of a public file."""
    header, *lines = get_public_path(source).read_text().splitlines(keepends=True)
    (directory / "part.csv").write_text(header + "".join(lines[row_slice]))
    return pg.read(directory / "part.csv")


KERNELS = [
    ("advisor-survey-csv/survey_2016_picsar.csv", r"depose_jxjyjz.*", 5.042, {"L1": 0.3307}),
    ("advisor-survey-csv/survey_2016_picsar.csv", r"field_gathering.*", 0.8445, {"L1": 0.0724}),
    ("advisor-survey-csv/survey_2019_all_columns.csv", r"f90:7505\]", 16.499, {"L1": 0.625}),
    ("advisor-survey-csv/survey_2019_all_columns.csv", r"f90:5435\]", 1.053, {"L1": 0.1065}),
    (
        "advisor-survey-csv/survey_2025_cachesim_excerpt.csv",
        "oblique.cc:1321",
        11.91,
        {"L1": 0.1099, "L2": 0.04353, "L3": 0.05450, "DRAM": 0.05874},
    ),
    ("advisor-topdown-csv/topdown_2025_excerpt.csv", "^Total$", 55.95, {"L1": 0.0636, "DRAM": 0.6004}),
    ("advisor-pythonapi/bottomup_rows.tsv", "#20$", 4.5575, {"L1": 0.16667}),
    ("advisor-pythonapi/bottomup_rows.tsv", "#24$", 8.489, {"L1": 0.11765}),
    (
        "advisor-html-data/gpu_gen9_matmul.txt",
        "mm_kernel",
        14.362,
        {"GTI": 6.910, "L3": 3.976, "SLM": 0.2357, "CARM": 0.2221},
    ),
    ("advisor-html-data/gpu_kmeans.txt", "calCentroidsSum2", 0.8512, {"GTI": 6.107, "L3": 0.04008}),
    (
        "advisor-html-data/cpu_multilevel.txt",
        "#6$",
        4.679,
        {"L1": 0.09375, "L2": 0.9834, "L3": 40614, "DRAM": 40614},
    ),
    ("advisor-html-data/cpu_old_js_literal.txt", "ispc:178", 0.002243, {"L1": 0.2917}),
    ("advisor-html-data/project_roofline.data", "jacobi.c:59", 2.516, {"L1": 0.1667}),
    (
        "advisor-html-data/report_all_gpu_pvc.json",
        "iso3dfd",
        437.83,
        {"DRAM": 2.932, "L3": 0.3847, "CARM": 0.2917},
    ),
    ("ncu-csv/details_2022_hierarchical.csv", "sgemm", 172.31, {"L1": 3.333, "L2": 1.3067, "DRAM": 17.36}),
    ("ncu-csv/details_2025_roofline_section.csv", "kernel", 344.2, {"DRAM": 0.9973}),
    ("likwid-csv/mem_dp_icelake_1thread.csv", "^IntegrateStressForElems", 4.1431, {"DRAM": 2.5637}),
    ("likwid-csv/mem_dp_mpirun_8ranks.csv", "^IntegrateStressForElems", 36.828, {"DRAM": 2.1813}),
]


@pytest.mark.parametrize(("source", "name", "gflops", "intensities"), KERNELS)
def test_rate_and_intensities_match_raw_file(source, name, gflops, intensities):
    table = pg.roofline(pg.read(get_public_path(source))).table
    matching_rows = table[table["path"].str.contains(name)]
    first_kernel_rows = matching_rows[matching_rows["path"] == matching_rows["path"].iloc[0]].set_index(
        "level"
    )
    assert first_kernel_rows["gflops"].tolist() == approximate_value([gflops] * len(first_kernel_rows))
    assert first_kernel_rows["intensity"][list(intensities)].to_dict() == approximate_value(intensities)


ROOFS = [
    ("advisor-roofs-csv/roofs_2019.csv", 1, {"fp64": 98.61, "DRAM": 14.10}, 6.994),
    ("advisor-roofs-csv/roofs_2025_amx.csv", None, {"fp64": 4118.4, "DRAM": 240.27}, 17.14),
    ("advisor-html-data/gpu_gen9_matmul.txt", None, {"fp32": 434.88}, None),
    ("advisor-html-data/gpu_kmeans.txt", None, {"L3": 202.4}, None),
    ("advisor-html-data/cpu_multilevel.txt", 1, {"DRAM": 15.44}, None),
    ("advisor-html-data/cpu_old_js_literal.txt", 16, {"DRAM": 58.73}, None),
    ("advisor-html-data/report_all_gpu_pvc.json", None, {"fp32": 22101.7, "DRAM": 804.2}, None),
    ("ncu-csv/details_2025_roofline_section.csv", None, {"fp32": 93568, "fp64": 1462, "DRAM": 1756.2}, None),
    ("ert-json/edison_cpu.json", None, {"fp64": 355.79, "DRAM": 83.0}, 4.287),
    ("ert-json/titan_gpu.json", None, {"fp64": 1225.48, "DRAM": 160.66}, 7.628),
    ("ert-json/a64fx_fp64.json", None, {"fp64": 2761.3, "DRAM": 840.6}, 3.285),
    ("rocprof-compute/vcopy_2024/roofline.csv", None, {"fp64": 20272.5, "DRAM": 1388.93}, 14.596),
    ("rocprof-compute/mixbench_2022", None, {"fp64": 20426.4, "DRAM": 1405.47}, 14.534),
]


@pytest.mark.parametrize(("source", "threads", "rates", "ridge"), ROOFS)
def test_roof_rates_match_raw_file(source, threads, rates, ridge):
    roofs = pg.read_roofs(get_public_path(source))
    actual = {roof_name: roofs.find(roof_name, threads).rate for roof_name in rates}
    assert actual == approximate_value(rates)
    assert ridge is None or actual["fp64"] / actual["DRAM"] == approximate_value(ridge)


def test_every_measured_advisor_roof_is_kept():
    # Of the 23 rows of 2019, two are 0.
    assert len(pg.read_roofs(get_public_path("advisor-roofs-csv/roofs_2019.csv")).roofs) == 21
    assert len(pg.read_roofs(get_public_path("advisor-roofs-csv/roofs_2025_amx.csv")).roofs) == 38


def test_survey_is_bound_by_dram_roof_of_same_run():
    source = "advisor-survey-csv/survey_2025_cachesim_excerpt.csv"
    limiting_row = get_kernel_rows(source, "oblique.cc", "advisor-roofs-csv/roofs_2025_amx.csv").iloc[0]
    assert (limiting_row.name, limiting_row["roof"], limiting_row["bound"]) == ("DRAM", "DRAM", "memory")
    assert (limiting_row["gbytes_per_s"], limiting_row["utilization"]) == approximate_value((202.8, 0.844))
    assert get_kernel_rows(source, "splitter_scanner")["intops"].iloc[0] == approximate_value(7.430e9)


def test_versions_of_a_loop_count_once():
    gf = pg.read(get_public_path("advisor-survey-csv/survey_2019_all_columns.csv"))
    assert len(gf.nodes) == 531 - 45 - 336
    assert get_kernel_rows("advisor-html-data/project_roofline.data", "jacobi.c:59")["bytes"].iloc[
        0
    ] == approximate_value(33.52e9)


def test_work_totals_match_raw_file():
    matmul = get_kernel_rows("advisor-html-data/gpu_gen9_matmul.txt", "mm_kernel").iloc[0]
    assert (matmul["flops"], matmul["seconds"]) == approximate_value((2 * 1024**3, 0.149524))
    gf = pg.read(get_public_path("advisor-html-data/report_all_gpu_pvc.json"))
    assert gf.data.loc[0, ["flops (fp32)", "gpu time", "calls"]].tolist() == approximate_value(
        [6462.943e9, 14.7613, 100]
    )
    assert len(pg.read(get_public_path("advisor-html-data/cpu_old_js_literal.txt")).nodes) == 6
    single = get_kernel_rows("likwid-csv/mem_dp_icelake_1thread.csv", "^IntegrateStress").iloc[0]
    assert (single["flops"], single["bytes"]) == approximate_value((200.1024e9, 78.0533e9), 1e-5)
    ranks = get_kernel_rows("likwid-csv/mem_dp_mpirun_8ranks.csv", "^IntegrateStress").iloc[0]
    assert (ranks["flops"], ranks["seconds"], ranks["threads_used"]) == approximate_value(
        (3126.6e9, 84.8971, 8), 2e-5
    )


@pytest.mark.parametrize(
    "name", ["gpu_kmeans.txt", "gpu_gen9_matmul.txt", "cpu_multilevel.txt", "report_all_gpu_pvc.json"]
)
def test_limiting_roof_matches_advisor(name):
    path = get_public_path(f"advisor-html-data/{name}")
    text = path.read_text()
    pattern = r'"roof":\{"name":"(\w+) [^}]*\},"utilization":\{"name":"Utilization","val":(\d+)'
    verdicts = list(dict.fromkeys(re.findall(pattern, re.sub(r"\s*\n\s*", "", text))))
    table = pg.roofline(pg.read(path)).table
    actual_limits = [
        (row.roof.lower(), int(100 * row.utilization)) for row in table[table["limiting"]].itertuples()
    ]
    assert verdicts
    for roof, percent in verdicts:
        # Advisor evaluates an outer loop with inclusive work. The page lacks those counts.
        is_outer_loop = name == "cpu_multilevel.txt" and percent == "17"
        assert (roof.lower(), int(percent)) in actual_limits or is_outer_loop
    assert {roof for roof, _ in actual_limits} == {roof.lower() for roof, _ in verdicts}


@pytest.mark.parametrize("name", ["gpu_kmeans.txt", "cpu_old_js_literal.txt", "report_all_gpu_pvc.json"])
def test_html_page_equals_its_extracted_data(name, tmp_path):
    path = get_public_path(f"advisor-html-data/{name}")
    script = f"function(t){{copyObject(t,window)}}({path.read_text()})"
    if name.endswith(".json"):
        payload = pytest.importorskip("lzstring").LZString.compressToBase64(
            json.dumps({"gpu": json.loads(path.read_text())})
        )
        script = f"JSON.parse(z.decompressFromBase64('{payload}'))"
    page = tmp_path / "page.html"
    page.write_text(
        f"<!DOCTYPE html><title>Intel Advisor</title><script>{'var a;' * 9000}{script};'</script>"
    )
    assert pg.roofline(pg.read(page)).table.equals(pg.roofline(pg.read(path)).table)


def test_mandelbrot_kernel_matches_advisor_documentation(tmp_path):
    page = (get_shared_path("..") / "background" / "advisor-gpu-roofline.txt").read_text()
    survey = page[page.index("=" * 60) : page.rindex("=" * 60) + 61]
    (tmp_path / "survey.txt").write_text(survey)
    (tmp_path / "mix.txt").write_text("=" * 60 + "\n" + survey[survey.index("Instruction Mix Dataset") :])
    (tmp_path / "roofs.txt").write_text(
        page[page.index("DP Vector FMA Peak") : page.index("View Detailed Per-K")]
    )
    table = pg.roofline(pg.read(tmp_path / "survey.txt"), tmp_path / "roofs.txt").table.set_index("level")
    assert table.loc["GTI", ["gflops", "intensity", "utilization"]].tolist() == approximate_value(
        [233.95, 852.56, 233.95 / 872], 2e-5
    )
    assert table.loc["GTI", "roof"] == "fp32"
    assert pg.read(tmp_path / "mix.txt").data[["flops", "intops"]].iloc[0].tolist() == [
        11_771_573_634,
        617_538_442,
    ]


@pytest.mark.parametrize(
    ("launch_id", "gflops", "intensity"), [("0", 357.66, 0.4780), ("1", 104.12, 0.12346)]
)
def test_concatenated_nsight_passes_merge_per_launch(launch_id, gflops, intensity, tmp_path):
    source = get_public_path("ncu-csv/details_2020_gene_v100.csv")
    assert pg.read(source).data["calls"].sum() == 8
    lines = [
        line
        for line in source.read_text().splitlines(keepends=True)
        if line.startswith(('"ID"', f'"{launch_id}"'))
    ]
    (tmp_path / "one.csv").write_text("".join(lines))
    row = pg.roofline(pg.read(tmp_path / "one.csv")).table.iloc[0]
    assert (row["gflops"], row["intensity"]) == approximate_value((gflops, intensity))
    assert launch_id != "0" or (row["flops"], row["seconds"]) == approximate_value(
        (330_301_440, 923.52e-6), 1e-5
    )


def test_nsight_splits_precisions_and_notes_tensor_instructions():
    gf = pg.read(get_public_path("ncu-csv/details_2022_hierarchical.csv"))
    assert gf.data.loc[0, ["flops (fp32)", "flops (fp16)", "gpu time"]].tolist() == approximate_value(
        [1_064_960, 2 * 40_960, 6.656e-6]
    )
    assert "640 tensor instructions" in gf.notes[0]


def test_nsight_without_flop_counters_keeps_times_and_bytes():
    gf = pg.read(get_public_path("ncu-csv/details_nvtx_spmv.csv"))
    ranges = gf.data[gf.nodes["depth"] == 0]
    assert (len(ranges), gf.data["calls"].sum()) == (3, 6)
    assert (ranges["gpu time (inc)"].sum(), ranges["gpu time (inc)"].iloc[0]) == approximate_value(
        (408.30e-6, 136.26e-6)
    )
    assert gf.data["bytes (DRAM)"].iloc[2] == approximate_value(96.05e6)
    with pytest.raises(pg.PerfgroveError, match="needs flops.*--set roofline"):
        pg.roofline(gf)
    assert len(pg.roofline(gf, operations="none").table) == 6
    raw = pg.read(get_public_path("ncu-csv/raw_page_decode.csv"))
    assert (raw.data["calls"].sum(), raw.data["gpu time"].sum()) == approximate_value((16, 266_496e-9), 1e-9)


def test_likwid_without_bytes_raises_in_roofline():
    gf = pg.read(get_public_path("likwid-csv/flops_dp_kabylake.csv"))
    assert len(gf.nodes) == 152
    assert gf.data.loc[gf.node("T_Newton_Padrao_NOpt_10"), ["flops", "elapsed"]].tolist() == [
        105_710,
        0.044718,
    ]
    with pytest.raises(pg.PerfgroveError, match="needs bytes.*MEM_DP"):
        pg.roofline(gf)


def test_overflowed_likwid_counter_is_ignored():
    gf = pg.read(get_public_path("likwid-csv/mem_dp_mpirun_8ranks.csv"))
    assert len(gf.nodes) == 22
    assert get_kernel_rows(gf, "CalcHydroConstraintForElems")["flops"].iloc[0] == 767_121 + 7 * 39_600
    assert gf.notes[0].code == "counter-overflow"


def test_rocprof_compute_work_matches_raw_counters(tmp_path):
    copy = read_row_slice("rocprof-compute/vcopy_2024/pmc_perf.csv", slice(1), tmp_path)
    table = pg.roofline(copy).table.set_index("level")
    assert table["bytes"].to_dict() == {"DRAM": 16_778_112, "L2": 16_777_216, "L1": 33_554_432}
    assert (table["flops"].iloc[0], table["seconds"].iloc[0]) == approximate_value((0, 20_480e-9))
    for row, flops, intensity in [(2, 33_554_432, 0.24998), (50, 637_534_208, 4.7495)]:
        gf = read_row_slice("rocprof-compute/mixbench_2022/pmc_perf.csv", slice(row, row + 1), tmp_path)
        assert get_kernel_rows(gf, ".").loc["DRAM", ["flops", "intensity"]].tolist() == approximate_value(
            [flops, intensity], 5e-5
        )


def test_rocprof_workload_directory_includes_roofs():
    gf = pg.read(get_public_path("rocprof-compute/vcopy_2024"))
    limiting_row = pg.roofline(gf).table.iloc[0]
    assert gf.data["calls"].tolist() == [3]
    assert limiting_row["utilization"] == approximate_value(limiting_row["gbytes_per_s"] / 1388.93)
    assert pg.read(get_public_path("rocprof-compute/mixbench_2022")).data["calls"].sum() == 167
