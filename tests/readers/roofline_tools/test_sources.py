"""Each roofline reader on small synthetic files, intact and corrupted."""

import gzip
import json
import math
import random

import numpy as np
import pytest

import perfgrove as pg
from perfgrove.model.roofs import Roof, Roofs
from perfgrove.readers.advisor import embedded_data
from perfgrove.writers.roofs_toml import write_roofs


def format_quoted_csv(*rows):
    return "".join(",".join('"' + str(cell).replace('"', '""') + '"' for cell in row) + "\n" for row in rows)


BANNER = (
    'sep=,\n\n"Intel(R) Advisor Command Line Tool\nCopyright"\n"Survey Data version=1.1.0","delimiter=,"\n\n'
)
LOOP = "Function Call Sites and Loops"
SURVEY = BANNER + format_quoted_csv(
    [
        "ID",
        LOOP,
        "Self Time",
        "Self Elapsed Time",
        "Self GFLOP",
        "Self Memory GB",
        "Self L2 GB",
        "Data Types",
    ],
    [1, "[loop in f at a.c:3]", "8.000s", "2.000s", "6.000", "12.000", 0, "Float32; Int32"],
    [2, "[child]-[loop in f at a.c:3]", "8.000s", "2.000s", "6.000", "12.000", 0, "Float32"],
    [3, "[loop in g]", "1.000s", "1.000s", "< 0.001", "3.000", 0, ""],
    [4, "[loop in g]", "0.500s", "0.500s", "1.000", "3.000", 0, "Float32; <b>Float64</b>"],
    ["", "[loop in never]", "n/a", "n/a", "", "", "", ""],
)
TOP_DOWN = BANNER + format_quoted_csv(
    [
        LOOP,
        "Max Depth",
        *(
            f"{scope} {quantity}"
            for quantity in ("Time", "Elapsed Time", "GFLOP", "Memory GB")
            for scope in ("Self", "Total")
        ),
    ],
    ["Total", 1, "0s", "5.000s", "0s", "5.000s", "", 9, "", 30],
    ["outer", 2, "1.000s", "3.000s", "1.000s", "3.000s", 1, 5, 10, 20],
    ["inner", 3, "2.000s", "2.000s", "2.000s", "2.000s", 4, 4, 10, 10],
    ["other", 2, "2.000s", "2.000s", "2.000s", "2.000s", 4, 4, 10, 10],
)
SEPARATOR_LINE = "=" * 60 + "\n"
GPU_TEXT = f"""{SEPARATOR_LINE}Main GPU Dataset
{SEPARATOR_LINE}computing_task______: ns::step(int)::{{lambda()@1:2}}
computing_task_average_time_: 0.25
elapsed_time________: 0.5
gpu_compute_performance_gflop_: 5
gpu_memory_data_transferred_gb_: 0.5
{SEPARATOR_LINE}Instruction Mix Dataset
{SEPARATOR_LINE}ns::step(int)::{{lambda()@1:2}}: 1
    Type: Size: Op Type : Callcount : Exec Count : Dynamic Count
    FP  : 32  : MOVE    : 1         : 7          : 7,000,000,000
        :     : OTHER   : 1         : 7          : 7
    FP  : 32  : BASIC   : 1         : 7          : 1,000,000,000
    FP  : 32  : FMA     : 1         : 7          : 2,000,000,000
{SEPARATOR_LINE}"""
PAGE = """<!DOCTYPE html><title>Roofline by Intel Advisor</title><script>!function(t){copyObject(t,window)}({
"rooflineData":{"attrs":{"selfTime":{}},"measureY":"GFLOPS","memoryLevelPref":"CARM (L1 + NTS)-","roofs":[],
"loops":[{id:'1',key:'1',name:'it\\'s "a},{"',selfElapsedTime:2,selfTime:2,selfMem:40,y:1,},]},
currentRoofs:{threadCount:1,roofs:[{name:'L1 Bandwidth',val:2},{name:'DP Vector FMA Peak',val:2}]},
"rooflineAdditionalDataLoopData":{"memoryLevelPref":"L3-DRAM-","loops":[{"id":"1","selfMem":5}]}});</script>
"""
format_counter_name = "sm__sass_thread_inst_executed_op_{}_pred_on.sum".format
PUSH_POP = "thread Domain:Push/Pop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"
RANGES = "7 " + "".join(f' "<default domain>:{name}{":none" * 6}" ' for name in ("solve", "ns::halo"))


def format_nsight_launch(launch_id, unit, duration, name="axpy<double, 2>(int)"):
    metrics = [
        ("Duration", unit, duration),
        ("dram__bytes.sum", "Mbyte", "4.50"),
        (format_counter_name("dadd"), "inst", "1,000,000"),
    ]
    metrics += [
        (format_counter_name("dmul"), "inst", 0),
        (format_counter_name("dfma"), "inst", "4,000,000"),
        ("Memory Throughput", "%", "50.5"),
    ]
    rows = format_quoted_csv(
        *([launch_id, 7, RANGES, name, "Section", *metric] for metric in metrics)
    ).replace("\n", ",\n")
    return rows + format_quoted_csv(
        [launch_id, 7, RANGES, name, "Section", "", "", "", "Rule", "OPT", "Advice, at length."]
    )


NSIGHT_HEADER = [
    "ID",
    "Process ID",
    PUSH_POP,
    "Kernel Name",
    "Section Name",
    "Metric Name",
    "Metric Unit",
    "Metric Value",
]
NSIGHT_START = "==PROF== Connected to process 7\n" + format_quoted_csv(
    [*NSIGHT_HEADER, "Rule Name", "Rule Type", "Rule Description"]
)
NSIGHT = NSIGHT_START + format_nsight_launch(0, "usecond", "500.00") + format_nsight_launch(1, "ms", "1.50")
RAW = {
    "gpu__time_duration.sum": ("us", "100"),
    "smsp__cycles_elapsed.avg.per_second": ("Ghz", "1.00"),
    "sm__cycles_elapsed.avg.per_second": ("Ghz", "1.00"),
    f"{format_counter_name('fadd')}.per_cycle_elapsed".replace("sm__", "smsp__"): ("inst/cycle", "10"),
    f"{format_counter_name('fmul')}.per_cycle_elapsed".replace("sm__", "smsp__"): ("inst/cycle", "10"),
    "derived__smsp__sass_thread_inst_executed_op_ffma_pred_on_x2": ("inst", "80"),
    f"{format_counter_name('ffma')}.peak_sustained": ("inst/cycle", "1,000"),
    "dram__bytes.sum.per_second": ("Gbyte/s", "50"),
    "dram__bytes.sum.peak_sustained": ("Kbyte/cycle", "0.10"),
    "dram__cycles_elapsed.avg.per_second": ("cycle/nsecond", "2"),
}
NSIGHT_RAW = format_quoted_csv(
    ["ID", "Process ID", "Kernel Name", *RAW],
    ["", "", "", *(unit for unit, _ in RAW.values())],
    [0, 7, "k", *(value for _, value in RAW.values())],
)
COUNTERS = {f"SQ_INSTS_VALU_{kind}_F64": 10 for kind in ("ADD", "MUL", "TRANS", "FMA")} | {
    "SQ_INSTS_VALU_MFMA_MOPS_F64": 2,
    "TCC_EA0_RDREQ_sum": 10,
    "TCC_EA0_RDREQ_32B_sum": 1,
    "TCC_BUBBLE_sum": 2,
    "TCC_EA0_WRREQ_sum": 5,
    "TCC_EA0_WRREQ_64B_sum": 4,
}
ROCPROF = format_quoted_csv(
    ["Dispatch_ID", "Kernel_Name", *COUNTERS, "Start_Timestamp", "End_Timestamp"],
    [0, "gemm(int) [clone .kd]", *COUNTERS.values(), 1_700_000_000_000_000_001, 1_700_000_000_000_001_000],
)


def format_likwid_tables(group, metric, get_values_by_path, region="triad", calls=10):
    return f"""STRUCT,Info,3
CPU name:,Synthetic,
TABLE,Region {region},Group 1 Raw,{group},1
Region Info,HWThread 0,HWThread 1,HWThread 2
RDTSC Runtime [s],2.000000,1.000000,0,
call count,{calls},{calls},0,
Event,Counter,HWThread 0,HWThread 1,HWThread 2
ACTUAL_CPU_CLOCK,FIXC1,1,-,0
TABLE,Region {region},Group 1 Metric,{group},2
Metric,HWThread 0,HWThread 1,HWThread 2,
AVX DP [MFLOP/s],1,1,0
{metric},{get_values_by_path},0,
"""


LIKWID = format_likwid_tables("FLOPS_DP", "DP [MFLOP/s]", "1000,3e3") + format_likwid_tables(
    "MEM", "Memory data volume [GBytes]", "5,0", calls=5
)
REGIONS = """region,thread,seconds,flops,bytes,precision,calls,bytes (L2)
gemm,0,2,3e9,1e9,fp32,1,4e9
gemm,1,1.5,3e9,1e9,single,1,4e9
copy,0,1,,8e9,,2,
"""
KERNEL_FILES = {
    "survey": SURVEY,
    "top-down": TOP_DOWN,
    "gpu text": GPU_TEXT,
    "page": PAGE,
    "nsight": NSIGHT,
    "nsight raw": NSIGHT_RAW,
    "rocprof": ROCPROF,
    "likwid": LIKWID,
    "regions": REGIONS,
}
ADVISOR_ROOFS = """Name,Bandwidth,Type
DRAM Bandwidth,25000000000,memory
DP Vector FMA Peak,125000000000,compute
"""
ROOF_FILES = {
    "toml": '[[memory]]\nlevel="dram"\ngbytes_per_s=25\n[[compute]]\nprecision="double"\ngflops=125\n',
    "advisor": "sep=,\n" + ADVISOR_ROOFS,
    "advisor text": ADVISOR_ROOFS.replace(",", "  \t"),
    "gpu_roofs": "DP Vector FMA Peak 125 GFLOPS\nInt8 Vector Add Peak 900 GFLOPS\nDRAM Bandwidth 25 GB/s\n",
    "rocprof": "device,HBMBw,HBMBwLow,L2Bw,FP64Flops,MFMAF64Flops\n0,25,24,90,125,250\n",
    "ert": json.dumps(
        {
            "empirical": {
                "gbytes": {"data": [["L1", 90], ["STREAM", 25]]},
                "gflops": {"data": [["GFLOPs", 125]]},
            }
        }
    ),
}


@pytest.fixture
def write_input(tmp_path):
    def write_file(content, name="input"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


def get_values_by_path(gf, *names):
    """Return the metrics `names` of each path's first row, with None for NaN."""
    rows = gf.data.drop_duplicates("node")
    numbers = [
        [None if math.isnan(value) else pytest.approx(value) for value in row]
        for row in rows[list(names)].to_numpy()
    ]
    return dict(zip(gf.paths[rows["node"]], numbers, strict=True))


def test_advisor_survey_reads_each_loop_once(write_input):
    gf = pg.read(write_input(SURVEY))
    assert get_values_by_path(
        gf, "elapsed", "threads used", "flops (fp32)", "flops (fp64)", "bytes (L1)"
    ) == {
        "[loop in f at a.c:3]": [2, 4, 6e9, None, 12e9],
        "[loop in g] #3": [1, 1, None, None, 3e9],
        "[loop in g] #4": [0.5, 1, None, 1e9, 3e9],
    }
    assert "bytes (L2)" not in gf.data


def test_top_down_rates_use_exclusive_time_by_default(write_input):
    gf = pg.read(write_input(TOP_DOWN))

    def compute_rates(**options):
        return pg.roofline(gf, **options).table.set_index("path")["gflops"].to_dict()

    assert compute_rates() == {"Total/outer": 1, "Total/outer/inner": 2, "Total/other": 2}
    assert compute_rates(inclusive=True) == pytest.approx(
        {"Total": 1.8, "Total/outer": 5 / 3, "Total/outer/inner": 2, "Total/other": 2}
    )


def test_gpu_text_derives_precision_from_instruction_mix(write_input):
    actual = get_values_by_path(
        pg.read(write_input(GPU_TEXT)), "gpu time", "calls", "flops", "flops (fp32)", "bytes (GTI)"
    )
    assert actual == {"ns::step(int)::{lambda()@1:2}": [0.5, 2, 5e9, 5e9, 5e8]}
    inconsistent = pg.read(write_input(GPU_TEXT.replace("gflop_: 5", "gflop_: 6")))
    assert inconsistent.data["flops"].tolist() == [6e9]
    assert "flops (fp32)" not in inconsistent.data
    assert "does not match Advisor's totals" in inconsistent.notes[0]
    assert inconsistent.notes[0].code == "inconsistent-instruction-mix"


def test_advisor_page_is_parsed_without_executing_scripts(write_input):
    gf = pg.read(write_input(PAGE))
    assert get_values_by_path(gf, "flops", "bytes (L1)", "bytes (L3)", "bytes (DRAM)") == {
        'it\'s "a},{"': [20e9, 40e9, 5e9, 5e9]
    }
    assert pg.roofline(gf).table.loc[0, ["roof", "utilization"]].tolist() == ["L1", pytest.approx(0.2)]
    with pytest.raises(pg.ReadError, match="corrupt"):
        pg.read(write_input(PAGE.replace("y:1", "y:alert(1)")))


def build_full_report(**parts):
    payload = pytest.importorskip("lzstring").LZString.compressToBase64(json.dumps(parts, ensure_ascii=False))
    return f"<!DOCTYPE html><script>{' ' * 20000}/* Advisor */z.decompressFromBase64('{payload}')</script>"


def build_grid(*rows):
    columns = [item for field in rows[0] for item in ("", "", field, 0)]
    cells = [
        [str(index), 0, 0, 0, [], [], *(item for value in row.values() for item in ("", value))]
        for index, row in enumerate(rows)
    ]
    return {"columns": columns, "rows": cells, "struct": [-1, -1] * len(rows)}


def test_full_report_has_a_run_per_device(write_input, monkeypatch):
    kernel = {"fdFunctionName": "ké→", "fdGpuElapsedTime": 2, "fdSelfGFLOPcount": 8, "fdGpuMemoryGb": 4}
    copy = kernel | {"fdFunctionName": "zeCommandListAppendMemoryCopy"}
    loop = {
        "fdFunctionName": "loop",
        "fdSelfElapsedTime": 1,
        "fdSelfGFLOPcount": 3,
        "fdSelfL1TransferredGBs": 6,
    }
    path = write_input(
        build_full_report(
            gpu={"gpu_bottom_up": build_grid(kernel, copy)}, cpu={"bottom_up": build_grid(loop)}
        )
    )
    table = pg.roofline(pg.read(path)).table
    assert table[["device", "path", "level", "gflops", "intensity"]].to_numpy().tolist() == [
        ["cpu", "loop", "L1", 3, 0.5],
        ["gpu", "ké→", "GTI", 4, 2],
    ]
    monkeypatch.setattr(embedded_data, "MAX_DECOMPRESSED_LENGTH", 100)
    with pytest.raises(pg.ReadError, match="more than the limit"):
        pg.read(path)


@pytest.mark.parametrize(
    "locale",
    [
        {},
        {
            "1,000,000": "1.000.000",
            "4,000,000": "4.000.000",
            ".50": ",50",
            "500.00": "500,00",
            "50.5": "50,5",
        },
    ],
)
def test_nsight_details_page_is_locale_independent(write_input, locale):
    text = "the program's own output\n" * 2000 + NSIGHT
    for original, replacement in locale.items():
        text = text.replace(original, replacement)
    actual = get_values_by_path(
        pg.read(write_input(text)), "gpu time (inc)", "calls", "flops (fp64)", "bytes (DRAM)"
    )
    assert actual == {
        "solve": [0.002, None, None, None],
        "solve/ns::halo": [0.002, None, None, None],
        "solve/ns::halo/axpy<double, 2>(int)": [0.002, 2, 18e6, 9e6],
    }


def test_concatenated_nsight_reports_sum_both_processes(write_input):
    gf = pg.read(write_input(NSIGHT + NSIGHT.replace('","7","', '","8","')))
    assert gf.data[["calls", "flops"]].sum().tolist() == [4, 36e6]


def test_nsight_raw_page_provides_work_and_roofs(write_input):
    row = pg.roofline(pg.read(write_input(NSIGHT_RAW))).table.iloc[0]
    assert row[["flops", "bytes", "gflops", "utilization"]].tolist() == pytest.approx(
        [1e7, 5e6, 100, 50 / 200]
    )
    assert pg.read_roofs(write_input(NSIGHT_RAW)).find("fp32").rate == 2000


def test_nsight_tensor_paths_count_once_and_use_matrix_roof(write_input):
    format_path_metric = "sm__ops_path_tensor_src_{}".format
    metrics = RAW | {
        format_path_metric("fp16_dst_fp32.sum"): ("", "900,000,000"),
        format_path_metric("fp16_dst_fp32_sparsity_off.sum"): ("", "900,000,000"),
        format_path_metric("fp16_dst_fp32.sum.peak_sustained"): ("", "10,000"),
    }
    units, cells = zip(*metrics.values(), strict=True)
    text = format_quoted_csv(
        ["ID", "Process ID", "Kernel Name", *metrics], ["", "", "", *units], [0, 7, "k", *cells]
    )
    row = pg.roofline(pg.read(write_input(text))).table.iloc[0]
    assert (row["flops"], row["roof"]) == (pytest.approx(9.1e8), "fp16 matrix")
    assert row["utilization"] == pytest.approx(9000 / 10_000 + 100 / 2000)


def test_incomplete_nsight_counters_omit_flops(write_input):
    without_fma = "".join(line for line in NSIGHT.splitlines(keepends=True) if "dfma" not in line)
    with pytest.raises(pg.PerfgroveError, match="needs flops.*dfma"):
        pg.roofline(pg.read(write_input(without_fma)))
    one_failed = pg.read(write_input(NSIGHT.replace('"4,000,000"', '"n/a"', 1)))
    assert "flops" not in one_failed.data
    assert "some launches lack flops (fp64)" in one_failed.notes[0]


def test_mi300_counters_convert_to_flops_and_bytes(write_input):
    path = write_input(ROCPROF, "work/pmc_perf.csv")
    write_input(ROCPROF, "work/pmc_perf_0.csv")
    write_input(ROOF_FILES["rocprof"], "work/roofline.csv")
    (row,) = pg.roofline(pg.read(path.parent)).table.itertuples()
    expected_bytes = 7 * 64 + 1 * 32 + 2 * 128 + 1 * 32 + 4 * 64
    assert (row.path, row.flops, row.bytes, row.roof) == (
        "gemm(int)",
        64 * 50 + 512 * 2,
        expected_bytes,
        "DRAM",
    )
    assert row.seconds == pytest.approx(999e-9)


def test_likwid_merges_groups_and_separates_appended_runs(write_input):
    gf = pg.read(write_input("cycle = 1\n" * 5000 + LIKWID))
    assert get_values_by_path(gf, "elapsed", "threads used", "flops (fp64)", "bytes (DRAM)") == {
        "triad": [2, 2, 5e9, 10e9]
    }
    assert len(pg.read(write_input(LIKWID * 2)).runs) == 2


def test_region_table_aggregates_threads(write_input):
    actual = get_values_by_path(
        pg.read(write_input(REGIONS)),
        "time",
        "elapsed",
        "threads used",
        "flops (fp32)",
        "bytes",
        "bytes (L2)",
    )
    assert actual == {"gemm": [3.5, 2, 2, 6e9, 2e9, 8e9], "copy": [1, 1, 1, None, 8e9, None]}


def test_region_tables_of_one_mpi_job_are_one_run(write_input):
    header = "region,rank,seconds,flops,bytes\n"
    paths = [
        write_input(header + row, f"job/r.rank-{rank}-of-3.csv")
        for rank, row in enumerate(["a,0,1,6,1\n", "a,1,2,6,1\n", ""])
    ]
    gf = pg.read(paths[0].parent)
    assert gf.runs["ranks"].tolist() == [3]
    assert pg.roofline(gf).table[["flops", "seconds"]].to_numpy().tolist() == [[12, 2]]
    single_rank = pg.read(paths[1])
    assert single_rank.table("time").iloc[0, 0] == 2
    assert "(1 of 3 ranks)" in single_rank.notes[0]


@pytest.mark.parametrize("name", ROOF_FILES)
def test_roofs_file_is_read_as_roofs_only(name, write_input):
    path = write_input(ROOF_FILES[name], "run/roofs")
    roofs = pg.read_roofs(path)
    assert (roofs.find("DRAM").rate, roofs.find("fp64").rate) == (25, 125)
    with pytest.raises(pg.ReadError, match="read_roofs"):
        pg.read(path)
    write_input(REGIONS, "run/regions.csv")
    assert len(pg.read(path.parent).runs) == 1


def test_roofs_of_two_devices_require_device_argument(write_input):
    path = write_input(
        "Name,Bandwidth,Type,TargetDevice\nDRAM Bandwidth,2e9,memory,CPU\nDRAM Bandwidth,9e9,memory,GPU\n",
        "r.csv",
    )
    assert pg.read_roofs(path, device="gpu").find("DRAM").rate == 9
    assert pg.roofline(pg.read(write_input(NSIGHT)), path).table["utilization"].tolist() == pytest.approx(
        [0.5]
    )
    with pytest.raises(pg.ReadError, match="choose with device"):
        pg.read_roofs(path)


def test_unscaled_roof_rate_raises_read_error(write_input):
    with pytest.raises(pg.ReadError, match=r"r.toml: memory roof 1 .* 10\^9 per second"):
        pg.read_roofs(write_input('memory = [{ level = "DRAM", gbytes_per_s = 2e11 }]\n', "r.toml"))


def test_region_table_without_seconds_raises_read_error(write_input):
    with pytest.raises(pg.ReadError, match="needs a column `seconds`"):
        pg.read(write_input("region,time (ms),flops,bytes\na,1,1,1\n"))


def test_toml_round_trip_preserves_roofs(tmp_path):
    limits = (
        Roof("memory", "L2", 1e-7, 1, "scalar", 'a "b"\n\x7fé', 2**20),
        Roof("compute", "int8", np.float64(3), np.int64(4)),
    )
    roofs = Roofs((*limits, Roof("compute", "", 2.5)), "x\\y", "gpu")
    write_roofs(roofs, tmp_path / "roofs.toml")
    assert pg.read_roofs(tmp_path / "roofs.toml") == roofs == Roofs.from_text(roofs.to_text())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[[memory]]\nlevel = "L1"\ngflops = 3\n', "memory roof 1 has no such key as 'gflops'"),
        ('[[memory]]\nlevel = "L1"\n', "needs gbytes_per_s"),
        ("[memory]\nL1 = 3\n", r"begin each with \[\[memory\]\]"),
        ("[[compute]]\ngflops = nan\n", "positive number"),
        ('[[compute]]\ngflops = "3"\n', "positive number"),
        ("[[compute]]\ngflops = 3\nthreads = 1.5\n", "whole number"),
        ('[[compute]]\ngflops = 3\nprecision = "quad"\n', "none of fp64"),
        ("[[compute]]\ngflops = 3\n[[compute]]\ngflops = 4\n", "two peak roofs"),
        ("DP Vector FMA Peak 125 GFLOPS\nL3 Bandwidth 3 TB/s\n", "line 2: a roof is"),
        (REGIONS, "holds no roofs.*perfgrove roofs"),
    ],
)
def test_invalid_roofs_raise_read_error(content, message, write_input):
    with pytest.raises(pg.ReadError, match=message):
        pg.read_roofs(write_input(content))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"PK\3\4", "my.advixeexpz", "snapshot.*advisor --report=roofline"),
        ("<xml/>", "a b/p.advixeproj", "project.*--project-dir='.*a b'"),
        (
            "Intel(R) Advisor Command Line Tool\nID  Function Call Sites and Loops\n____\n",
            "survey.txt",
            "advisor --report",
        ),
        ('"ID","Kernel","Calls","GFLOP","GINTOP"\n', "gpu.csv", "--gpu"),
        ("<html><title>Intel Advisor</title></html>", "map.html", "no roofline data.*advisor --report"),
        (PAGE.replace('"measureY"', '"withCallstacks":1,"measureY"'), "x.html", "call stacks"),
        (b"NVR\0", "k.ncu-rep", "ncu --import"),
        ("==PROF== Connected\n  k(int), Context 1\n", "log", "--csv"),
        ("{}", "rfcollect-20240101-000000.json", "region table"),
        (
            '"ID","Process ID","Kernel Name","gpu__time_duration.sum"\n"","","","sector"\n"0","1","k","1"\n',
            "x",
            "line 2.*'sector', not a multiple of second",
        ),
        (NSIGHT.replace('"4.50"', '"-4.50"'), "x", "line 4.*is negative"),
        (ROCPROF.replace("1700000000000001000", "5"), "x", "ends before it starts"),
        (TOP_DOWN.replace('"inner","3"', '"inner","4"'), "x", "depth 4"),
        (REGIONS.replace(",flops", ",gflops"), "x", "'gflops' is not in the table's units"),
        (REGIONS.replace(",bytes,", ",bytes (GB),"), "x", "not in the table's units"),
        (REGIONS.replace("1.5", "-1"), "x", "line 3.*negative"),
        (REGIONS.replace("single", "quad"), "x", "line 3.*precision"),
        (REGIONS.replace("gemm,1,", "gemm,0.5,"), "x", "line 3.*must be an integer"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_unreadable_input_raises_actionable_error(content, name, message, write_input):
    with pytest.raises(pg.ReadError, match=message):
        pg.read(write_input(content, name))


def test_advisor_project_directory_requires_an_export(write_input):
    project = write_input("<xml/>", "adv/adv.advixeproj").parent
    with pytest.raises(pg.ReadError, match="advisor --report=roofline --project-dir=.*adv "):
        pg.read(project)
    write_input(PAGE, "adv/roofline.html")
    assert len(pg.read(project).runs) == 1


@pytest.mark.parametrize("name", KERNEL_FILES)
def test_crlf_bom_and_gzip_preserve_data(name, write_input):
    text = KERNEL_FILES[name]
    variant_content = gzip.compress(("\ufeff" + text.replace("\n", "\r\n")).encode())
    assert pg.read(write_input(variant_content, "again")).data.equals(pg.read(write_input(text)).data)


def try_read_file(read, path):
    try:
        return read(path)
    except pg.ReadError as error:
        assert str(path) in str(error)
        return None


@pytest.mark.parametrize("name", KERNEL_FILES)
def test_truncation_within_a_line_raises_read_error(name, write_input):
    text = KERNEL_FILES[name]
    intact = pg.read(write_input(text))
    for offset in range(1, len(text), len(text) // 45):
        gf = try_read_file(pg.read, write_input(text[:offset]))
        is_at_line_end = text[offset - 1] == "\n" or text[offset] == "\n"
        if name == "regions" and gf is not None and not is_at_line_end:
            # A region table needs no last line end, so its last cell is either empty or noted.
            is_noted = any("lacks digits" in note for note in gf.notes)
            assert is_noted or text[offset - 1] == ","
        elif gf is not None and not is_at_line_end:
            # The truncation is after a record's last used cell, or in ignored text.
            assert gf.data.equals(intact.data) or try_read_file(
                pg.read, write_input(text[: text.rindex("\n", 0, offset) + 1])
            ).data.equals(gf.data)


@pytest.mark.parametrize("name", ROOF_FILES)
def test_truncated_roofs_raise_or_add_a_note(name, write_input):
    text = ROOF_FILES[name]
    intact = {roof.rate for roof in pg.read_roofs(write_input(text)).roofs}
    for offset in range(len(text)):
        roofs = try_read_file(pg.read_roofs, write_input(text[:offset]))
        assert (
            roofs is None or {roof.rate for roof in roofs.roofs} <= intact or "lacks digits" in roofs.notes[0]
        )


def mutate_text(text, rng):
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(text))
        fragment = rng.choice(
            ["", "-", "0", "1e999", "1e99", "nan", '"', ",", "\n", "[]", "null", ":", "\0", "é", "9" * 30]
        )
        text = text[:index] + fragment + text[index + rng.choice([0, 1, 1, 5, 40]) :]
    return text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*KERNEL_FILES, *(f"roofs {name}" for name in ROOF_FILES)])
def test_corrupted_input_returns_result_or_raises_read_error(name, write_input):
    rng = random.Random(name)
    roofs = pg.read_roofs(write_input(ROOF_FILES["ert"]))
    for _ in range(40):
        if name in KERNEL_FILES:
            gf = try_read_file(pg.read, write_input(mutate_text(KERNEL_FILES[name], rng)))
            try:
                table = gf and pg.roofline(gf, roofs).table
            except pg.PerfgroveError:
                continue
            assert table is None or not (table[["seconds", "bytes", "gain"]] < 0).any(axis=None)
        else:
            actual = try_read_file(
                pg.read_roofs, write_input(mutate_text(ROOF_FILES[name.removeprefix("roofs ")], rng))
            )
            assert actual is None or all(0 < roof.rate < math.inf for roof in actual.roofs)
