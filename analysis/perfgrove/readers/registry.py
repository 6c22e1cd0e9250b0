"""The file formats, in the order of detection. A format's module is imported on first use."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from functools import cache

from perfgrove.readers.common.file_format import FileFormat

SNAPSHOT_FORMAT = "grove"

# The most common format comes first, so that it loads no other. Formats that have no signature, or
# that search the whole file for one, come last.
FORMAT_MODULES: dict[str, str] = {
    "cali": "perfgrove.readers.caliper.profile_format",
    "advisor_csv": "perfgrove.readers.advisor.csv_format",
    "advisor_gpu_text": "perfgrove.readers.advisor.gpu_text_format",
    "advisor_html": "perfgrove.readers.advisor.html_format",
    "cali_trace": "perfgrove.readers.caliper.trace_format",
    "caliper_json": "perfgrove.readers.caliper.json_format",
    "callgrind": "perfgrove.readers.callgrind.format",
    "cprofile": "perfgrove.readers.cprofile.format",
    "cpu_unexported": "perfgrove.readers.unsupported.cpu_tools",
    "cubex": "perfgrove.readers.cubex",
    "google_benchmark": "perfgrove.readers.google_benchmark",
    "gprof_dot": "perfgrove.readers.gprof_dot",
    "gpu_unexported": "perfgrove.readers.unsupported.gpu_tools",
    SNAPSHOT_FORMAT: "perfgrove.readers.snapshot.format",
    "hatchet_json": "perfgrove.readers.hatchet.json_format",
    "hpctoolkit": "perfgrove.readers.hpctoolkit.format",
    "nsys": "perfgrove.readers.nsight_systems.format",
    "perf_script": "perfgrove.readers.perf.format",
    "pprof": "perfgrove.readers.pprof.format",
    "rajaperf_combined_table": "perfgrove.readers.rajaperf.combined_table",
    "pyinstrument": "perfgrove.readers.pyinstrument",
    "rajaperf_reports": "perfgrove.readers.rajaperf.report_format",
    "region_table": "perfgrove.readers.region_table",
    "rocprof": "perfgrove.readers.rocprof.format",
    "roofline_leftovers": "perfgrove.readers.unsupported.roofline_tools",
    "speedscope": "perfgrove.readers.speedscope",
    "tau": "perfgrove.readers.tau.format",
    "timemory": "perfgrove.readers.timemory",
    "trace_json": "perfgrove.readers.trace_event.format",
    "nsight_compute": "perfgrove.readers.nsight_compute.csv_format",
    "likwid": "perfgrove.readers.likwid.format",
    "folded": "perfgrove.readers.folded",
    "caliper_report": "perfgrove.readers.caliper.report_format",
}


@cache
def get_format(name: str) -> FileFormat:
    file_format: FileFormat = importlib.import_module(FORMAT_MODULES[name]).FORMAT
    return file_format


def iterate_formats() -> Iterator[tuple[str, FileFormat]]:
    return ((name, get_format(name)) for name in FORMAT_MODULES)


def detect_format(path: str, header_bytes: bytes) -> str | None:
    """Return the name of the first format that matches the file."""
    return next(
        (name for name, candidate in iterate_formats() if candidate.matches(path, header_bytes)), None
    )
