"""Synthetic lists of kernels, in the formats of counter tools and benchmark suites."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Iterable
from pathlib import Path

from roofline import generate_launches

KERNEL_COUNT = 200
"""The number of distinct kernels in a list of launches."""


def _format_csv(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([header, *rows])
    return buffer.getvalue()


def _generate_loops(count: int) -> list[tuple[str, float, float, float]]:
    """Return the name, seconds, GFLOP and GB of `count` loops."""
    values = (values for _, values in generate_launches(count, count, 3))
    return [
        (f"loop{index}", time / 1e6, flops / 1e7, traffic / 1e7)
        for index, (time, flops, traffic) in enumerate(values)
    ]


def generate_advisor_csv(count: int) -> str:
    titles = [f"Self {quantity}" for quantity in ("Time", "Elapsed Time", "GFLOP", "Memory GB")]
    rows = (
        (index + 1, name, f"{seconds}s", f"{seconds}s", gflop, gigabytes, "Float64")
        for index, (name, seconds, gflop, gigabytes) in enumerate(_generate_loops(count))
    )
    return _format_csv(["ID", "Function Call Sites and Loops", *titles, "Data Types"], rows)


def generate_advisor_html(count: int) -> str:
    loops = [
        {
            "id": str(index),
            "key": str(index),
            "name": name,
            "selfMem": gigabytes,
            "y": math.log10(gflop / seconds),
        }
        | dict.fromkeys(("selfElapsedTime", "selfTime"), seconds)
        for index, (name, seconds, gflop, gigabytes) in enumerate(_generate_loops(count))
    ]
    chart = {
        "attrs": {},
        "measureY": "GFLOPS",
        "memoryLevelPref": "CARM (L1 + NTS)-",
        "roofs": [],
        "loops": loops,
    }
    script = f"!function(t){{copyObject(t,window)}}({json.dumps({'rooflineData': chart})});"
    return f"<!DOCTYPE html><title>Synthetic Advisor roofline</title><script>{script}</script>\n"


def generate_advisor_gpu_text(count: int) -> str:
    blocks = (
        f"computing_task: {name}\nelapsed_time: {seconds}\ngpu_compute_performance_gflop: {gflop}\n"
        f"gpu_memory_data_transferred_gb: {gigabytes}\n"
        for name, seconds, gflop, gigabytes in _generate_loops(count)
    )
    return ("=" * 60 + "\n").join(["", "Main GPU Dataset\n", *blocks, ""])


def generate_likwid(count: int) -> str:
    regions = (
        f"TABLE,Region {name},Group 1 Raw,MEM_DP,1\nRegion Info,HWThread 0,HWThread 1\n"
        f"RDTSC Runtime [s],{seconds},{seconds}\ncall count,1,1\n"
        "Event,Counter,HWThread 0,HWThread 1\nACTUAL_CPU_CLOCK,FIXC1,1,1\n"
        f"TABLE,Region {name},Group 1 Metric,MEM_DP,2\nMetric,HWThread 0,HWThread 1\n"
        f"DP [MFLOP/s],{gflop * 1e3},{gflop * 1e3}\nMemory data volume [GBytes],{gigabytes},0\n"
        for name, seconds, gflop, gigabytes in _generate_loops(count)
    )
    return "STRUCT,Info,3\nCPU name:,Synthetic,\n" + "".join(regions)


def generate_rocprof_compute(count: int) -> str:
    counters = [f"SQ_INSTS_VALU_{operation}_F64" for operation in ("ADD", "MUL", "TRANS", "FMA")]
    counters += [f"TCC_EA0_{operation}_sum" for operation in ("RDREQ", "RDREQ_32B", "WRREQ", "WRREQ_64B")]
    rows = (
        (index, name, *work, requests, 0, requests, 0, index * 10**7, index * 10**7 + nanoseconds)
        for index, (name, (nanoseconds, requests, *work)) in enumerate(
            generate_launches(count, KERNEL_COUNT, 6)
        )
    )
    return _format_csv(["Dispatch_ID", "Kernel_Name", *counters, "Start_Timestamp", "End_Timestamp"], rows)


def generate_google_benchmark(count: int) -> str:
    records = [
        {"name": name, "run_name": name, "run_type": "iteration", "repetition_index": repeat}
        | {"iterations": 100, "real_time": seconds + repeat, "cpu_time": seconds, "time_unit": "us"}
        for name, seconds, _, _ in _generate_loops(count)
        for repeat in range(10)
    ]
    return json.dumps({"context": {"num_cpus": 2, "executable": "synthetic"}, "benchmarks": records})


def generate_combined_table(count: int) -> str:
    """Return the benchmark's table with `count` rows: kernels at ten sizes each."""
    header = ["Kernel", "Variant", "Tuning", "Problem size", "Mean time per rep (sec.)"]
    rows = (
        (
            f"Apps_K{row // 10}",
            "Base_HIP",
            "block_256",
            1000 << row % 10,
            1e-5 * (1 + row),
            100 + row,
            "gpu/a.csv",
        )
        for row in range(count)
    )
    return _format_csv([*header, "Bandwidth (GiB per sec.)", "__source_file__"], rows)


def write_rajaperf_reports(directory: Path, count: int) -> None:
    """Write a subdirectory per invocation of the suite, each with 80 kernels in four variants."""
    variants = ["Base_Seq", "RAJA_Seq", "Base_OpenMP", "RAJA_OpenMP"]
    loops = [(f"Basic_{name.upper()}", seconds) for name, seconds, _, _ in _generate_loops(80)]
    size_columns = [
        "Kernels",
        "Problem size",
        "Reps",
        "Iterations/rep",
        "Kernels/rep",
        "Bytes/rep",
        "FLOPS/rep",
    ]
    for run_index in range(count):
        run_directory = directory / f"{run_index:04d}"
        run_directory.mkdir(parents=True)
        times = [
            (name, *(f"{seconds + run_index * index / 1e4:.6f}" for index in range(4)))
            for name, seconds in loops
        ]
        (run_directory / "RAJAPerf-timing-Average.csv").write_text(
            "Mean Runtime Report (sec.),,,,\n"
            + _format_csv(["Kernel", *variants], [["Kernel", *["default"] * 4], *times])
        )
        (run_directory / "RAJAPerf-kernels.csv").write_text(
            "Kernels run on 1 MPI ranks\n"
            + _format_csv(size_columns, ((name, 1000, 50, 1000, 1, 24000, 2000) for name, _ in loops))
        )


def generate_rocprofv3_counters(launch_count: int) -> str:
    counters = [f"SQ_INSTS_VALU_{operation}_F64" for operation in ("ADD", "MUL", "FMA", "TRANS")]
    rows = [
        f'{launch},7,"kernel{launch % KERNEL_COUNT}","{name}",{launch}.0,{launch}000,{launch}500\n'
        for launch in range(1, launch_count + 1)
        for name in (*counters, "FETCH_SIZE", "WRITE_SIZE")
    ]
    header = "Dispatch_Id,Process_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp\n"
    return "".join([header, *rows])
