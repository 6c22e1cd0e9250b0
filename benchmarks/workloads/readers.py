"""A benchmark job per format. Each job's name starts with the format's registry name."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import caliperreader
import pandas as pd
from hatchet import GraphFrame as Hatchet
from thicket import Thicket

import perfgrove as pg
from roofline import generate_nsight_raw, generate_region_table
from workloads import databases, inputs, kernels, stacks, timelines, trees
from workloads.inputs import NODES, NODES_BY_RANKS
from workloads.jobs import Call, Input, Job, build_text_writer, read_frame


def _build_reader_job(name: str, job_input: Input, peer: tuple[str, Call] | None = None) -> Job:
    return Job(name, job_input, Call(read_frame), "tree {}", peer)


def _build_tree_job(
    name: str,
    file: str,
    unit: str,
    write: Callable[[Path, int], object],
    hatchet_reader: Callable[[str], object] | None = None,
) -> Job:
    return _build_reader_job(
        name,
        Input(file, inputs.TREE.base_count, unit, write),
        hatchet_reader and ("Hatchet", Call(hatchet_reader)),
    )


def _build_launch_input(file: str, generate_text: Callable[[int], str]) -> Input:
    return inputs.LAUNCHES._replace(name=file, write=build_text_writer(generate_text))


def _list_profiles(directory: Path) -> list[str]:
    return sorted(map(str, directory.rglob("*.cali")))


def _read_cubex_values(path: str) -> list[object]:
    from pycubexr import CubexParser

    with CubexParser(path) as cube:
        metrics = [cube.get_metric_values(metric) for metric in cube.all_metrics()]
        return [values.cnode_values(cnode) for values in metrics for cnode in cube.all_cnodes()]


_THICKET_PEER = "Thicket", Call(partial(Thicket.from_caliperreader, disable_tqdm=True), _list_profiles)
_CALIPER_READER_PEER = "caliper-reader", Call(caliperreader.read_caliper_contents)
_CSV_PEER = "pandas.read_csv", Call(partial(pd.read_csv, thousands=","))
_JSON_PEER = "json.loads", Call(lambda path: json.loads(Path(path).read_bytes()))

READERS = [
    _build_reader_job(
        "cali, a few runs", inputs.PROFILES._replace(base_count=50, min_count=2), _THICKET_PEER
    ),
    _build_reader_job("cali, a campaign", inputs.PROFILES),
    _build_reader_job("cali, a large tree", inputs.TREE, ("Hatchet", Call(Hatchet.from_caliperreader))),
    _build_reader_job("cali, a time series", inputs.SERIES, _CALIPER_READER_PEER),
    _build_reader_job("cali_trace, as a profile", inputs.TRACE),
    Job("cali_trace, as a trace", inputs.TRACE, Call(pg.read_trace), peer=_CALIPER_READER_PEER),
    _build_tree_job(
        "caliper_json",
        "split.json",
        NODES_BY_RANKS,
        build_text_writer(trees.generate_caliper_split_json),
        Hatchet.from_caliper,
    ),
    _build_tree_job("caliper_report", "report.txt", NODES, build_text_writer(trees.generate_caliper_report)),
    _build_reader_job(
        "rajaperf_reports", Input("reports", 10, "directories", kernels.write_rajaperf_reports)
    ),
    _build_reader_job(
        "rajaperf_combined_table",
        Input("combined_table.csv", 1000, "rows", build_text_writer(kernels.generate_combined_table)),
        _CSV_PEER,
    ),
    _build_reader_job("grove", inputs.RUNS),
    _build_reader_job(
        "google_benchmark",
        Input("google.json", 200, "benchmarks × 10", build_text_writer(kernels.generate_google_benchmark)),
    ),
    _build_tree_job("cprofile", "app.pstats", NODES, trees.write_cprofile, Hatchet.from_cprofile),
    _build_reader_job(
        "cubex",
        Input("profile.cubex", 2000, NODES_BY_RANKS, databases.write_cubex),
        ("pycubexr", Call(_read_cubex_values)),
    ),
    _build_tree_job("folded", "stacks.folded", NODES, build_text_writer(trees.generate_folded)),
    _build_reader_job(
        "gprof_dot",
        Input("graph.dot", 200, NODES, build_text_writer(trees.generate_gprof_dot)),
        ("Hatchet", Call(Hatchet.from_gprof_dot)),
    ),
    _build_tree_job(
        "hatchet_json",
        "literal.json",
        NODES,
        build_text_writer(trees.generate_hatchet_literal),
        lambda path: Hatchet.from_literal(json.loads(Path(path).read_bytes())),
    ),
    _build_tree_job(
        "hpctoolkit, XML",
        "hpctoolkit-xml",
        NODES_BY_RANKS,
        databases.write_hpctoolkit_xml,
        Hatchet.from_hpctoolkit,
    ),
    _build_tree_job("hpctoolkit, version 4", "hpctoolkit-4", NODES_BY_RANKS, databases.write_hpctoolkit_v4),
    _build_tree_job(
        "pyinstrument",
        "pyinstrument.json",
        NODES,
        build_text_writer(trees.generate_pyinstrument),
        Hatchet.from_pyinstrument,
    ),
    _build_tree_job("perf_script", "perf.txt", NODES, build_text_writer(stacks.generate_perf_script)),
    _build_tree_job("pprof", "cpu.pprof", NODES, stacks.write_pprof),
    _build_tree_job("speedscope", "speedscope.json", NODES, build_text_writer(stacks.generate_speedscope)),
    _build_tree_job("callgrind", "callgrind.out", NODES, build_text_writer(stacks.generate_callgrind)),
    _build_tree_job("tau", "tau", NODES_BY_RANKS, trees.write_tau, Hatchet.from_tau),
    _build_tree_job("timemory", "wall.tree.json", NODES_BY_RANKS, build_text_writer(trees.generate_timemory)),
    _build_reader_job(
        "trace_json",
        inputs.GPU_TRACE._replace(name="events.json", write=build_text_writer(timelines.generate_trace_json)),
        _JSON_PEER,
    ),
    _build_reader_job("nsys", inputs.GPU_TRACE),
    _build_reader_job("rocprof", inputs.GPU_TRACE._replace(name="rocprof", write=timelines.write_rocprof)),
    _build_reader_job(
        "rocprof, rocpd", inputs.GPU_TRACE._replace(name="5_results.db", write=timelines.write_rocpd)
    ),
    _build_reader_job(
        "rocprof, rocprofv3 JSON",
        inputs.GPU_TRACE._replace(
            name="5_results.json", write=build_text_writer(timelines.generate_rocprofv3_json)
        ),
        _JSON_PEER,
    ),
    _build_reader_job("nsight_compute, details", inputs.LAUNCHES, _CSV_PEER),
    _build_reader_job(
        "nsight_compute, raw",
        _build_launch_input("raw.csv", partial(generate_nsight_raw, kernel_count=kernels.KERNEL_COUNT)),
        _CSV_PEER,
    ),
    _build_reader_job(
        "rocprof, rocprof-compute",
        _build_launch_input("pmc_perf.csv", kernels.generate_rocprof_compute),
        _CSV_PEER,
    ),
    _build_reader_job(
        "rocprof, rocprofv3's counters",
        _build_launch_input("counter_collection.csv", kernels.generate_rocprofv3_counters),
        _CSV_PEER,
    ),
    _build_reader_job(
        "region_table",
        _build_launch_input("regions.csv", partial(generate_region_table, kernel_count=kernels.KERNEL_COUNT)),
        _CSV_PEER,
    ),
    _build_reader_job(
        "advisor_csv",
        Input("survey.csv", 1000, "loops", build_text_writer(kernels.generate_advisor_csv)),
        _CSV_PEER,
    ),
    _build_reader_job(
        "advisor_html",
        Input("roofline.html", 1000, "loops", build_text_writer(kernels.generate_advisor_html)),
    ),
    _build_reader_job(
        "advisor_gpu_text",
        Input("survey_gpu.txt", 1000, "kernels", build_text_writer(kernels.generate_advisor_gpu_text)),
    ),
    _build_reader_job(
        "likwid", Input("likwid.csv", 100, "regions", build_text_writer(kernels.generate_likwid))
    ),
]
