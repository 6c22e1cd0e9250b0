import itertools
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from pytest import approx

import perfgrove as pg
from support import CASES, get_first_column, get_public_path


def summarize_spans(spans):
    return len(spans), round(spans["duration"].sum() * 1e9)


def select_nested_kernels(trace, name):
    kernels = trace.spans.query("category == 'kernel'")
    return kernels[[f"/{name}/" in f"/{path}" for path in trace.paths[kernels["node"]]]]


def test_nsys_totals_match_reference_values():
    trace = pg.read_trace(get_public_path("nsys/power_iteration__baseline.sqlite"))
    assert (trace.spans["category"] == "nvtx").sum() == 786
    assert summarize_spans(trace.spans.query("category == 'kernel'")) == (3689, 1131742684)
    assert summarize_spans(select_nested_kernels(trace, "Loop")) == (3677, 1129090520)
    assert summarize_spans(select_nested_kernels(trace, "cub::DeviceReduce::Sum")) == (1130, 3002021)
    assert get_first_column(trace.fold())["Loop"] == approx(1.787801754, rel=1e-12)
    assert set(trace.metadata) == {"source", "gpu", "date"}


@pytest.fixture
def export(tmp_path):
    """A synthetic export: two processes use one correlation id, and each kernel runs during `later`."""
    tables = {
        "StringIds(id, value)": [(1, "cudaLaunchKernel_v7000"), (2, "k"), (3, "solve")],
        "META_DATA_CAPTURE(name, value)": [("ENVIRONMENT_VARIABLE", "TOKEN=secret")],
        "NVTX_EVENTS(start, end, eventType, text, textId, globalTid)": [],
        "CUPTI_ACTIVITY_KIND_RUNTIME(start, end, globalTid, correlationId, nameId)": [],
        "CUPTI_ACTIVITY_KIND_KERNEL(start, end, deviceId, streamId, correlationId, globalPid, shortName)": [],
        "CUPTI_ACTIVITY_KIND_MEMCPY(start, end, deviceId, streamId, globalPid, bytes, copyKind)": [],
    }
    *_, ranges, calls, kernels, copies = tables.values()
    for process in (1, 2):
        pid, tid = process << 24, (process << 24) + 5
        ranges += [
            (-100, 100, 59, None, 3, tid),
            (200, None, 59, "later", None, tid),
            (0, None, 34, "m", None, tid),
        ]
        calls.append((10, 20, tid, 7, 1))
        kernels.append((300, 300 + 100 * process, 0, 7, 7, pid, 2))
        copies.append((350, 600, 0, 8, pid, 1000, 1))
    path = tmp_path / "report #1?.sqlite"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA page_size=512")
        for table, rows in tables.items():
            connection.execute(f"CREATE TABLE {table}")
            connection.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))})", rows)
    return path


def test_kernel_is_descendant_of_launching_range(export):
    original_bytes = export.read_bytes()
    gf = pg.read(export)
    for rank in (0, 1):
        assert get_first_column(gf, "gpu time", rank=rank)["solve/cudaLaunchKernel/k"] == approx(
            100e-9 * (rank + 1)
        )
    assert (get_first_column(gf)["solve"], get_first_column(gf)["later"]) == approx((200e-9, 400e-9))
    assert "2 ranges still open" in gf.notes[0]
    assert "secret" not in gf.runs.to_csv()
    assert (export.read_bytes(), list(export.parent.iterdir())) == (original_bytes, [export])


def test_gpu_summary_reports_busy_time_and_bandwidth(export, cli):
    summary = pg.read_trace(export).gpu_summary()
    first = summary.devices.iloc[0]
    assert first[["busy", "idle", "kernel_time", "copy_time", "latency"]].tolist() == approx(
        [300e-9, 0, 100e-9, 250e-9, 290e-9]
    )
    table = summary.table.set_index("name")
    assert table.loc["k", ["calls", "time", "share"]].tolist() == approx([2, 300e-9, 3 / 8])
    assert table.loc["memcpy HtoD", "bandwidth"] == approx(2000 / 500e-9)
    assert len(summary.plot().data[0].x) == 2
    assert pg.read_trace(export).window(0, 500e-9).gpu_summary().devices["idle"][0] == approx(400e-9)
    assert json.loads(cli("gpu", export, "--format", "json").out)["rows"][0]["name"] == "memcpy HtoD"


def test_nsys_report_error_includes_export_command(export):
    report = export.with_suffix(".nsys-rep")
    report.write_bytes(b"\0\1\2")
    assert len(pg.read(export.parent).runs) == 1
    export.unlink()
    for read, source in itertools.product((pg.read, pg.read_trace), (report, report.parent)):
        with pytest.raises(pg.ReadError, match="nsys export --type sqlite --output '.*sqlite' '.*nsys-rep'"):
            read(source)


def test_per_rank_exports_merge_into_one_run(export):
    for path, ranks in ((shutil.copy(export, export.with_name("b.sqlite")), (3, 2)), (export, (0, 1))):
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("CREATE TABLE MPI_RANKS(globalTid, rank)")
            connection.executemany(
                "INSERT INTO MPI_RANKS VALUES (?, ?)", zip((1 << 24, 2 << 24), ranks, strict=True)
            )
            connection.execute("CREATE TABLE MPI_START_WAIT_EVENTS(start, end, globalTid, textId)")
            connection.execute("INSERT INTO StringIds VALUES (4, 'MPI_Waitall')")
            connection.executemany(
                "INSERT INTO MPI_START_WAIT_EVENTS VALUES (30, 70, ?, 4)", [[(1 << 24) + 5]] * 2
            )
            connection.execute("CREATE TABLE CUPTI_ACTIVITY_KIND_MEMSET(start, end, globalPid, bytes)")
            connection.execute("CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE(start, end, globalPid)")
            connection.execute("INSERT INTO CUPTI_ACTIVITY_KIND_MEMSET VALUES (700, 705, ?, 8)", [1 << 24])
            connection.execute("INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (710, 717, ?)", [1 << 24])
    gf = pg.read(export.parent)
    assert gf.runs["ranks"].tolist() == [4]
    assert get_first_column(gf, rank=3)["solve/MPI_Waitall"] == approx(40e-9)
    gpu_totals = get_first_column(gf, "gpu time", rank=3)
    assert (gpu_totals["memset"], gpu_totals["CUDA graph"]) == approx((5e-9, 7e-9))


def test_export_rows_are_selected_by_type(export):
    thread = (1 << 24) + 5
    with closing(sqlite3.connect(export)) as connection, connection:
        connection.execute("ALTER TABLE CUPTI_ACTIVITY_KIND_RUNTIME ADD COLUMN eventClass")
        # The row that --cudabacktrace adds, a range from an NVTXT file, and a kernel with a bad end.
        connection.execute("INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (9, 21, ?, 7, 1, 67)", [thread])
        connection.execute("INSERT INTO NVTX_EVENTS VALUES (30, 40, 70, 'imported', NULL, ?)", [thread])
        connection.execute("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (900, 0, 0, 7, 8, ?, 2)", [1 << 24])
    trace = pg.read_trace(export)
    assert trace.spans["name"].value_counts()[["cudaLaunchKernel", "imported", "k"]].tolist() == [2, 1, 2]
    assert "dropped 1 span ('k')" in trace.notes[1]


def test_truncated_export_is_rejected(export, damaged):
    assert damaged(export) == []


STATISTICS_HEADER = "Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns)"
RANGES = f"{STATISTICS_HEADER},Style,Range\n60.0,3000,2,1500.0,1500.0,1000,2000,1.0,PushPop,:step: 1\n"
KERNELS = f'{STATISTICS_HEADER},Name\n100.0,1200,4,300.0,300.0,200,400,1.0,"void k<int, 2>(int *)"\n'
FIXED_WIDTH_REPORTS = """
 ** NVTX Range Summary (nvtx_sum):

 Time (%)  Total Time (ns)  Instances   Style    Range
 --------  ---------------  ---------  -------  --------
     60.0            3,000          2  PushPop  :step: 1

Processing [r.sqlite] with [cuda_gpu_kern_sum.py]...

 ** CUDA GPU Kernel Summary (cuda_gpu_kern_sum):

 Time (%)  Total Time (ns)  Instances          Name
 --------  ---------------  ---------  ---------------------
    100.0            1,200          4  void k<int, 2>(int *)

"""


@pytest.mark.parametrize(
    "files",
    [
        {"r_nvtx_sum.csv": RANGES, "r_cuda_gpu_kern_sum.csv": KERNELS},
        {"out.csv": f"Processing [r.sqlite]...\n{RANGES}\nProcessing [r.sqlite]...\n{KERNELS}"},
        {"out.txt": FIXED_WIDTH_REPORTS},
        {"job.log": "program output\n" * 2000 + FIXED_WIDTH_REPORTS},
        {
            "r_nvtx_sum.csv": RANGES,
            "r_cuda_gpu_kern_sum.csv": KERNELS.replace("(ns)", "(us)").replace("1200", "1.2"),
        },
    ],
)
def test_nsys_summaries_are_one_flat_run(files, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    gf, kernel = pg.read(tmp_path), "void k<int, 2>(int *)"
    assert (len(gf.runs), get_first_column(gf, "calls")) == (1, {"step: 1": 2, kernel: 4})
    assert (get_first_column(gf)["step: 1"], get_first_column(gf, "gpu time")[kernel]) == approx(
        (3e-6, 1.2e-6)
    )


@pytest.mark.parametrize(
    ("case", "host_times", "gpu_times"),
    [
        ("nsys-api-gpu-summary", {"cudaDeviceSynchronize": 1}, {"daxpy": 1}),
        ("nsys-mpi-summary", {"MPI_Allreduce": 5}, {"daxpy": 1}),
        ("nsys-boxed-table", {}, {"axpy(int, float *)": 6e-6}),
    ],
)
def test_nsys_summary_separates_host_and_gpu_time(case, host_times, gpu_times):
    gf = pg.read(CASES / "formats" / case)
    table = gf.data.reindex(columns=["time", "gpu time"]).set_axis(gf.nodes["name"][gf.data["node"]])
    for metric, expected in (("time", host_times), ("gpu time", gpu_times)):
        assert table[metric][table[metric] > 0].to_dict() == approx(expected)


def test_unknown_nsys_category_is_not_gpu_time(tmp_path):
    (tmp_path / "s.csv").write_text(f"{STATISTICS_HEADER},Category,Operation\n100,500,1,5,5,5,5,0,NEW,f\n")
    gf = pg.read(tmp_path)
    assert get_first_column(gf, "unclassified time") == approx({"f": 500e-9})
    assert "gpu time" not in gf.metrics.index and "1 row" in gf.notes[-1]


def test_summary_total_row_is_dropped(tmp_path):
    (tmp_path / "s.csv").write_text("Name,Calls,TotalDurationNs\nhipFree,1,10\nhipMalloc,2,30\nTotal,3,40\n")
    assert get_first_column(pg.read(tmp_path), "time") == approx({"hipFree": 10e-9, "hipMalloc": 30e-9})


def test_projected_time_is_not_gpu_time(tmp_path):
    header = "Range,Style,Total Proj Time (ns),Total Range Time (ns),Range Instances"
    (tmp_path / "p.csv").write_text(f"{header}\n:a,PushPop,900,500,1\n")
    gf = pg.read(tmp_path)
    assert (get_first_column(gf)["a"], get_first_column(gf, "projected gpu time")["a"]) == approx(
        (500e-9, 900e-9)
    )
    assert "gpu time" not in gf.metrics.index


@pytest.mark.parametrize(
    ("directory", "counts", "gpu_totals"),
    [("v1-2021-roctx", [9, 104, 30], (14, 1649757)), ("v1-2025", [0, 12, 3], (1, 331634184678))],
)
def test_rocprof_json_totals_match_raw_file(directory, counts, gpu_totals):
    spans = pg.read_trace(get_public_path("rocprof") / directory).spans
    copies = spans["lane"].str.endswith("copies")
    assert [
        (spans["category"] == "roctx").sum(),
        (spans["category"] == "hip_runtime").sum(),
        copies.sum(),
    ] == counts
    assert summarize_spans(spans[(spans["device"] >= 0) & ~copies]) == gpu_totals
    assert set(spans["name"][spans.query("category == 'kernel'")["parent"]]) == {"hipLaunchKernel"}
    assert len(pg.read(get_public_path("rocprof") / directory).runs) == 1


def test_rocprof_kernels_are_descendants_of_roctx_ranges():
    trace = pg.read_trace(get_public_path("rocprof/v1-2021-roctx/results.json"))
    assert (select_nested_kernels(trace, "Atomic Loop")["duration"] * 1e9).tolist() == approx(
        [535519, 530719]
    )
    first_two = trace.spans.query("category == 'kernel'").head(2)
    assert trace.nodes["depth"][first_two["node"]].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("name", "count", "nanoseconds"),
    [
        ("v1-stats-only", 1004, 2610787312),
        ("v3-2024-manual/hip_runtime_trace.csv", 8, 972177644),
        ("v3-2024-manual/kernel_trace.csv", 7, 795453),
        ("v3-2024-manual/marker_api_trace.csv", 5, 4962639),
        ("v3-2024-manual/memory_copy_trace.csv", 2, 1145680),
        ("v3-2026/decode_hip_api_trace.csv", 920, 4449331),
        ("v3-2026/decode_kernel_trace.csv", 144, 1857381),
    ],
)
def test_rocprof_csv_totals_match_raw_file(name, count, nanoseconds):
    assert summarize_spans(pg.read_trace(get_public_path("rocprof") / name).spans) == (count, nanoseconds)


def test_graph_launch_is_parent_of_its_kernels():
    trace = pg.read_trace(get_public_path("rocprof/v3-2026"))
    assert len(select_nested_kernels(trace, "hipGraphLaunch")) == 24
    assert "117 of 144" in trace.notes[0]


@pytest.mark.parametrize(
    ("name", "metric", "names", "calls", "nanoseconds"),
    [
        ("v1-2021-roctx/results.copy_stats.csv", "gpu time", 3, 30, 8026215),
        ("v1-2021-roctx/results.hip_stats.csv", "time", 17, 104, 357020417),
        ("v1-2021-roctx/results.stats.csv", "gpu time", 8, 14, 1649757),
        ("v1-2025/results.stats.csv", "gpu time", 1, 1, 331634184678),
        ("v1-stats-only/results.stats.csv", "gpu time", 4, 1004, 2610787312),
        ("v3-2024-manual/hip_api_stats.csv", "time", 17, 155, 308269675),
    ],
)
def test_rocprof_statistics_match_raw_file(name, metric, names, calls, nanoseconds):
    data = pg.read(get_public_path("rocprof") / name).data
    assert (len(data), data["calls"].sum(), round(data[metric].sum() * 1e9)) == (names, calls, nanoseconds)


def test_json_stub_error_refers_to_csv_files():
    with pytest.raises(pg.ReadError, match="read the CSV files in its directory"):
        pg.read(get_public_path("rocprof/v1-stats-only/results.json"))


START_NS = 9_100_000_000_000_001
CALLS = "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n"
MARKERS = (
    f"{CALLS}MARKER_CORE_API,solve,5,5,2,{START_NS + 10},{START_NS + 50}\n"
    f"MARKER_CORE_API,all,5,0,1,{START_NS},{START_NS + 90}\n"
)
DISPATCHES = "Kind,Agent_Id,Queue_Id,Thread_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\n"


@pytest.mark.parametrize(
    ("with_calls", "path"), [(True, "all/solve/launch/k(a, b)"), (False, "all/solve/k(a, b)")]
)
def test_rocprofv3_kernels_link_by_correlation_id(tmp_path, rows, with_calls, path):
    (tmp_path / "7_marker_api_trace.csv").write_text(MARKERS)
    correlation_id = 3 if with_calls else 2
    kernel = f'KERNEL_DISPATCH,Agent 1,1,5,"k(a, b)",{correlation_id},{START_NS + 101},{START_NS + 108}\n'
    (tmp_path / "7_kernel_trace.csv").write_text(DISPATCHES + kernel)
    if with_calls:
        (tmp_path / "7_hip_api_trace.csv").write_text(
            f"{CALLS}HIP_RUNTIME_API,launch,5,5,3,{START_NS + 20},{START_NS + 30}\n"
        )
    assert rows(pg.read_trace(tmp_path))[-1] == (path, 101, 7)


@pytest.mark.parametrize(("preamble", "separator"), [("", ","), ("A title\n", ","), ("", ";")])
def test_rocprof_table_accepts_title_and_semicolons(tmp_path, rows, preamble, separator):
    kernels = f"K,Agent 2,4,5,a.kd,1,{START_NS},{START_NS + 7}\n"
    kernels += f"K,Agent 3,4,5,b,2,{START_NS + 9},{START_NS + 10}\n"
    (tmp_path / "t.csv").write_text(preamble + (DISPATCHES + kernels).replace(",", separator))
    trace = pg.read_trace(tmp_path / "t.csv")
    assert rows(trace) == [("a", 0, 7), ("b", 9, 1)]
    assert trace.spans["lane"].tolist() == ["GPU 2 queue 4", "GPU 3 queue 4"]


@pytest.mark.parametrize("times", ["9,8", "-1,8", f"0,{START_NS}", f"{START_NS},{2**64 - 5}"])
def test_rocprof_row_with_invalid_time_is_dropped(tmp_path, times):
    (tmp_path / "t.csv").write_text(f"{MARKERS}HIP_RUNTIME_API,f,5,5,3,{times}\n")
    trace = pg.read_trace(tmp_path / "t.csv")
    assert trace.paths.tolist() == ["all", "all/solve"] and "dropped 1 span ('f')" in trace.notes[0]


@pytest.mark.parametrize(("times", "cause"), [("x,8", "number"), ("8", "6 cells")])
def test_invalid_rocprof_row_error_includes_line(tmp_path, times, cause):
    (tmp_path / "t.csv").write_text(f"{MARKERS}HIP_RUNTIME_API,f,5,5,3,{times}\n")
    with pytest.raises(pg.ReadError, match=f"line 4: .*{cause}"):
        pg.read(tmp_path / "t.csv")


def test_rounded_timestamps_raise_read_error(tmp_path):
    (tmp_path / "t.csv").write_text(f"{CALLS}HIP_RUNTIME_API,f,5,5,3,9.1E+15,9.1E+15\n")
    with pytest.raises(pg.ReadError, match="line 2: '9.1E.15' .* was rounded"):
        pg.read(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "text",
    [
        MARKERS,
        RANGES + KERNELS,
        FIXED_WIDTH_REPORTS,
        (CASES / "formats/nsys-boxed-table/stats.txt").read_text(),
        "Name,Calls,TotalDurationNs,Percentage\nf(a, b),12,3456,9.5\n",
    ],
)
def test_truncated_table_yields_subset_of_values(text, tmp_path, damaged):
    (tmp_path / "t.csv").write_text(text)

    def collect_values(gf):
        rows = gf.data.reindex(columns=["time (inc)", "gpu time", "calls"]).fillna(0).round(12)
        return set(zip(gf.nodes["name"][gf.data["node"]], *rows.to_numpy().T, strict=True))

    assert all(
        collect_values(truncated) <= collect_values(pg.read(tmp_path / "t.csv"))
        for truncated in damaged(tmp_path / "t.csv")
    )


def test_truncated_results_json_is_rejected(damaged):
    assert damaged(get_public_path("rocprof/v1-2025/results.json"), trial_count=20) == []


def test_rocprof_table_without_timestamps_names_the_option(tmp_path):
    (tmp_path / "results.csv").write_text("Index,KernelName,gpu-id,queue-id,GPUBusy\n0,add,0,0,100\n")
    with pytest.raises(pg.ReadError, match=r"results\.csv, line 1: .*--timestamp on"):
        pg.read(tmp_path / "results.csv")
