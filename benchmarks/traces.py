"""Compare reading a trace with a peer: caliper-reader, or HolisticTraceAnalysis for PyTorch's JSON.

    python benchmarks/traces.py [TRACE.cali[.gz]] [--scale]
    python benchmarks/traces.py --json [TRACE.json[.gz]] [--peer-python PATH] [--scale]

Without a path it writes a synthetic trace. `--scale` also times synthetic traces of one and of ten
million records (600 MB as .cali, 1.5 GB as JSON), to show how time and memory grow.
HolisticTraceAnalysis is `pip install traceinsight`; `--peer-python` is the interpreter of its environment.
"""

from __future__ import annotations

import argparse
import gzip
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from common import ResourceUsage, run_python, time_in_subprocess

DEFINITIONS = """\
__rec=node,id=12,attr=10,data=276,parent=3
__rec=node,id=13,attr=8,data=region,parent=12
__rec=node,id=14,attr=10,data=84,parent=3
__rec=node,id=15,attr=8,data=event.begin#region,parent=14
__rec=node,id=16,attr=8,data=event.end#region,parent=14
__rec=node,id=17,attr=10,data=85,parent=2
__rec=node,id=18,attr=8,data=time.offset.ns,parent=17
__rec=node,id=19,attr=8,data=time.duration.ns,parent=17
__rec=node,id=20,attr=8,data=region.count,parent=17
__rec=node,id=21,attr=8,data=origin,parent=14
__rec=node,id=22,attr=21,data=synthetic
"""


def write_synthetic_trace(path: Path, record_count: int) -> Path:
    """Write a trace that traverses a tree of 780 regions repeatedly."""
    nodes: list[str] = []

    def add_node(attribute: int, name: str, parent: int | None) -> int:
        parent_field = f",parent={parent}" if parent else ""
        nodes.append(f"__rec=node,id={30 + len(nodes)},attr={attribute},data={name}{parent_field}\n")
        return 29 + len(nodes)

    def iterate_record_prefixes(parent: int | None, depth: int) -> Iterator[str]:
        for name in (f"f{depth}_{child}" for child in range(5 if depth else 0)):
            region = add_node(13, name, parent)
            yield f"__rec=ctx,ref=22={add_node(15, name, parent)},attr=18=19,data="
            yield from iterate_record_prefixes(region, depth - 1)
            yield f"__rec=ctx,ref=22={add_node(16, name, region)},attr=20=18=19,data=1="

    prefixes, rng, time = list(iterate_record_prefixes(None, 4)), random.Random(0), 0
    with path.open("w") as file:
        file.writelines([DEFINITIONS, *nodes])
        for prefix in prefixes * (record_count // len(prefixes)):
            step = int(150 + 700 * rng.random())
            time += step
            file.write(f"{prefix}{time}={step}\n")
        file.write("__rec=globals,ref=22\n")
    return path


def write_synthetic_json(path: Path, event_count: int) -> Path:
    """Write a PyTorch trace of operators, launches and kernels. Without flows, every event is a span."""
    template = (
        '{"ph": "X", "cat": "%s", "name": "%s", "pid": %d, "tid": %d, "ts": %d.125, "dur": %d.5, '
        '"args": {%s"correlation": %d}},\n'
    )
    gpu_arguments = '"device": 0, "stream": 7, '
    with path.open("w") as file:
        file.write('{"schemaVersion": 1, "distributedInfo": {"rank": 0}, "traceEvents": [\n')
        for step in range(event_count // 3):
            time = 10**12 + 10 * step
            file.write(
                template % ("cpu_op", f"aten::op{step % 50}", 100, 100, time, 8, "", 2 * step + 1)
                + template % ("cuda_runtime", "cudaLaunchKernel", 100, 100, time + 1, 2, "", 2 * step + 2)
                + template % ("kernel", f"kernel{step % 200}", 0, 7, time + 4, 5, gpu_arguments, 2 * step + 2)
            )
        file.write('{"ph": "M", "name": "process_name", "pid": 100, "args": {"name": "synthetic"}}\n]}\n')
    return path


def measure_fastest(measure: Callable[[], ResourceUsage], repeats: int = 3) -> ResourceUsage:
    return min(measure() for _ in range(repeats))


def measure_perfgrove(trace: Path, directory: Path, repeats: int = 3) -> dict[str, ResourceUsage]:
    setup, read = "import perfgrove as pg; pg.read_trace", f"pg.read_trace({str(trace)!r})"
    output = directory / "trace.json"
    return {
        "pg.read_trace": measure_fastest(lambda: time_in_subprocess(setup, read), repeats),
        "pg.read_trace and pg.write": measure_fastest(
            lambda: time_in_subprocess(setup, f"pg.write({read}, {str(output)!r})"), repeats
        ),
        "perfgrove convert, with start-up": measure_fastest(
            lambda: run_python("-m", "perfgrove", "convert", trace, "-o", output), repeats
        ),
    }


def format_usage(name: str, usage: ResourceUsage) -> str:
    return f"  {name:38}{usage.seconds:6.2f} s {usage.megabytes:6.0f} MB"


def compare_with_caliper_reader(trace: Path, directory: Path) -> None:
    setup = "import caliperreader as cr"
    parse_only = time_in_subprocess(
        setup, f"cr.CaliperStreamReader().read({str(trace)!r}, lambda record: None)"
    )
    parse_and_store = time_in_subprocess(setup, f"cr.read_caliper_contents({str(trace)!r})")
    print(f"{trace.name}, {trace.stat().st_size / 1e6:.0f} MB")
    rows = {
        "caliper-reader, bare parse": parse_only,
        "caliper-reader, keeping the records": parse_and_store,
        **measure_perfgrove(trace, directory),
    }
    for name, usage in rows.items():
        ratio = parse_only.seconds / usage.seconds
        print(f"{format_usage(name, usage)} {ratio:6.1f}× the speed of the bare parse")


def compare_with_trace_analysis(trace: Path, directory: Path, peer_python: str) -> None:
    """Time the two readers alternately, so that other load on the machine affects both alike."""
    # The peer reads every trace of a directory.
    (trace_directory := directory / "peer").mkdir()
    shutil.copyfile(trace, trace_directory / trace.name)
    readers = {
        "HolisticTraceAnalysis": (
            "from hta.trace_analysis import TraceAnalysis",
            f"TraceAnalysis(trace_dir={str(trace_directory)!r})",
            peer_python,
        ),
        "pg.read_trace": ("import perfgrove as pg; pg.read_trace", f"pg.read_trace({str(trace)!r})"),
    }
    rounds = [{name: time_in_subprocess(*reader) for name, reader in readers.items()} for _ in range(5)]
    rows = {name: min(usages[name] for usages in rounds) for name in readers}
    print(f"{trace.name}, {trace.stat().st_size / 1e6:.1f} MB")
    for name, usage in rows.items():
        ratio = rows["HolisticTraceAnalysis"].seconds / usage.seconds
        print(f"{format_usage(name, usage)} {ratio:6.1f}× the speed of HolisticTraceAnalysis")


def benchmark_scaling(measure: Callable[[int], dict[str, ResourceUsage]]) -> None:
    small, large = measure(10**6), measure(10**7)
    print("From one to ten million synthetic records")
    for name, usage in large.items():
        time, memory = usage.seconds / small[name].seconds, usage.megabytes / small[name].megabytes
        print(f"{format_usage(name, usage)} {time:6.1f}× the time, {memory:.1f}× the memory")


def benchmark_caliper(trace: Path | None, directory: Path, should_scale: bool) -> None:
    run_python("-c", "import caliperreader")
    trace = trace or write_synthetic_trace(directory / "synthetic.cali", 10**6)
    if trace.suffix == ".gz":
        # caliper-reader reads no gzip, and both sides get the same file.
        with gzip.open(trace) as compressed, (trace := directory / trace.stem).open("wb") as uncompressed:
            shutil.copyfileobj(compressed, uncompressed)
    compare_with_caliper_reader(trace, directory)
    if should_scale:
        path = directory / "scaled.cali"
        benchmark_scaling(lambda count: measure_perfgrove(write_synthetic_trace(path, count), directory, 1))


def benchmark_json(trace: Path | None, directory: Path, should_scale: bool, peer_python: str | None) -> None:
    def measure_read(event_count: int) -> dict[str, ResourceUsage]:
        path = str(write_synthetic_json(directory / "scaled.json", event_count))
        return {
            name: time_in_subprocess(f"import perfgrove as pg; {name}", f"{name}({path!r})")
            for name in ("pg.read_trace", "pg.read")
        }

    if peer_python or not should_scale:
        trace = trace or write_synthetic_json(directory / "synthetic.json", 10**5)
        compare_with_trace_analysis(trace, directory, peer_python or sys.executable)
    if should_scale:
        benchmark_scaling(measure_read)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trace", nargs="?", type=Path)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--peer-python")
    parser.add_argument("--scale", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        # An installed package has cached bytecode, so startup must not include compilation.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(directory / "bytecode")
        if arguments.json:
            benchmark_json(arguments.trace, directory, arguments.scale, arguments.peer_python)
        else:
            benchmark_caliper(arguments.trace, directory, arguments.scale)


if __name__ == "__main__":
    main()
