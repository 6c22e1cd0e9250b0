"""The column aliases of Caliper's built-in configurations and options, from release 2.8 to 2.15.

JSON files and text reports contain only the alias. This table gives the attribute behind it, whose operators
determine the merge rule, and its unit. Where releases or vendors use different attributes of the same
semantics, one represents them all. The source is `src/caliper/controllers` in Caliper's repository;
loop-report and mpi-report are omitted, as their tables have no call paths.
"""

from __future__ import annotations

from typing import NamedTuple


class AliasTarget(NamedTuple):
    """The raw name and the unit of an aliased attribute."""

    name: str
    unit: str = ""


_STATISTICS = ("min", "avg", "max")
_EXCLUSIVE_TIME, _INCLUSIVE_TIME = "sum#sum#time.duration", "inclusive#sum#time.duration"
_EXCLUSIVE_GPU_TIME, _INCLUSIVE_GPU_TIME = "scale#t.gpu.c", "iscale#t.gpu.c"

TEXT_ALIASES = {
    "Kernel": "cupti.kernel.name",
    "Function": "source.function#cali.sampler.pc",
    "Module": "module#cali.sampler.pc",
    "Source": "sourceloc#cali.sampler.pc",
    "Event": "async.end",
    "I/O": "io.region",
    "Allocator": "umpire.alloc.name",
    "Type": "omp.thread.type",
}
"""The raw name of each alias whose values are text."""

# Rows are (aliases separated by `|`, raw name, unit). A row with `{}` stands for min, avg and max.
_PROCESS_ROWS = [
    ("time|Time (E)|Time (exc)|Exclusive time", _EXCLUSIVE_TIME, "s"),
    ("time (inc)|Time (I)|Inclusive time|Host Time|Time (total)", _INCLUSIVE_TIME, "s"),
    ("Time (sec)", "scount", "s"),
    ("Time %|Time % (E)|Time % (total)", "percent_total#time.duration", "%"),
    ("Time % (I)", "ipercent_total#time.duration", "%"),
    ("Samples", "sum#count", "count"),
    ("Calls", "sum#rc.count", "count"),
    ("Visits", "sum#sum#region.count", "count"),
    ("Node order", "min#aggregate.slot", ""),
    ("Nsec/visit ({})", "{}#time.inclusive.duration.ns", "ns"),
    ("{} time/visit", "{}#time.inclusive.duration", "s"),
    ("Iterations", "max#max#iter.count", "count"),
    ("Time/iter ({})", "{}#iter.duration", "s"),
    ("Count", "count", "count"),
    ("Event time ({})", "{}#event.duration", "s"),
    # CUDA and ROCm
    ("time (gpu)|GPU time (E)", _EXCLUSIVE_GPU_TIME, "s"),
    ("GPU Time|GPU time (I)", _INCLUSIVE_GPU_TIME, "s"),
    ("GPU %", "iratio#gpu/host", "%"),
    ("{} time/inst", "{}#t.gputime", "s"),
    ("Nsec/invoc ({})", "{}#cupti.activity.duration", "ns"),
    ("Nsec/incov (avg)", "avg#cupti.activity.duration", "ns"),  # Caliper's spelling
    ("instances|GPU invoc.", "sum#cupti.activity.count", "count"),
    ("Copy CPU->GPU", "sum#cuda.memcpy.htod", "MB"),
    ("Copy GPU->CPU", "sum#cuda.memcpy.dtoh", "MB"),
    ("bytes ({})", "{}#rocm.bytes", "B"),
    ("bytes (total)", "sum#rocm.bytes", "B"),
    # MPI
    ("Msg size ({})", "{}#mpi.msg.size", "B"),
    ("Msgs sent", "sum#mmc.send", "count"),
    ("Msgs recvd", "sum#mmc.recv", "count"),
    ("Collectives", "sum#mmc.coll", "count"),
    ("Collectives (max)|Coll (max)", "max#total.coll.count", "count"),
    ("Sends ({})", "{}#total.send.count", "count"),
    ("Sends (total)", "sum#total.send.count", "count"),
    ("Recvs ({})", "{}#total.recv.count", "count"),
    ("Recvs (total)", "sum#total.recv.count", "count"),
    ("Dst ranks ({})", "{}#total.dest.ranks", "count"),
    ("Src ranks ({})", "{}#total.src.ranks", "count"),
    ("Bytes sent ({})", "{}#mpi.send.size", "B"),
    ("Bytes sent (total)", "sum#mpi.send.size", "B"),
    ("Bytes recv ({})", "{}#mpi.recv.size", "B"),
    ("Bytes recv (total)", "sum#mpi.recv.size", "B"),
    ("Irecv gap ({})", "{}#cs.irecv_gap", "s"),
    # OpenMP
    ("Thread", "omp.thread.id", ""),
    ("#Threads", "max#n.omp.threads", "count"),
    ("Time (thread)", "inclusive#t.initial", "s"),
    ("Time (work)", "sum#t.omp.work", "s"),
    ("Time (barrier)", "sum#t.omp.sync", "s"),
    ("Work %", "iratio#t.omp.work/t.omp.total", "%"),
    ("Barrier %", "iratio#t.omp.sync/t.omp.total", "%"),
    # I/O and memory
    ("Bytes written", "sum#ibw.bytes", "B"),
    ("Bytes read", "sum#ibr.bytes", "B"),
    ("Write Mbit/s", "ratio#ibw.bytes/time", "Mb/s"),
    ("Read Mbit/s", "ratio#ibr.bytes/time", "Mb/s"),
    ("MB/s (r)|MemBW (r)", "ratio#mem.bytes.read/time", "MB/s"),
    ("MB/s (w)", "ratio#mem.bytes.written/time", "MB/s"),
    ("Mem HWM MB|Allocated MB", "max#mhwm", "MB"),
    ("Mem HWM", "max#alloc.region.highwatermark", "B"),
    ("Alloc tMax", "max#alloc.tally", "B"),
    ("Alloc count", "sum#alloc.count", "count"),
    ("{} Bytes/alloc", "{}#alloc.size", "B"),
    ("Data", "max#mem.data", "pages"),
    # These two are pages with mem.pages and KiB with mem.sizes.
    ("VmSize", "max#mem.vmsize", ""),
    ("VmRSS", "max#mem.vmrss", ""),
    *(
        (alias, f"max#mem.{alias.lower()}", "KiB")
        for alias in (
            *("VmPeak", "VmLck", "VmPin", "VmHWM", "VmData", "VmStk", "VmExe", "VmLib", "VmPTE", "VmSwap"),
            *("RssAnon", "RssFile", "RssShmem", "HugetlbPages", "Rss", "Pss"),
            *("Shared_Clean", "Shared_Dirty", "Private_Clean", "Private_Dirty"),
        )
    ),
    ("Ump MB (Total)", "imax#umpt.size", "MB"),
    ("Ump HWM (Total)", "imax#umpt.hwm", "MB"),
    ("Ump allocs (Total)", "imax#umpt.count", "count"),
    ("Alloc MB", "imax#ump.size", "MB"),
    ("Alloc HWM", "imax#ump.hwm", "MB"),
    ("Num allocs", "imax#ump.count", "count"),
    # Top-down. The long aliases are fractions until 2.13 and percentages in 2.14, so they have no unit here.
    ("Retiring", "avg#topdown.retiring", ""),
    ("Bad speculation", "avg#topdown.bad_speculation", ""),
    ("Frontend bound", "avg#topdown.frontend_bound", ""),
    ("Backend bound", "avg#topdown.backend_bound", ""),
    ("Branch mispredict", "avg#topdown.branch_mispredict", ""),
    ("Machine clears", "avg#topdown.machine_clears", ""),
    ("Frontend latency", "avg#topdown.frontend_latency", ""),
    ("Frontend bandwidth", "avg#topdown.frontend_bandwidth", ""),
    ("Memory bound", "avg#topdown.memory_bound", ""),
    ("Core bound", "avg#topdown.core_bound", ""),
    ("External Memory", "avg#topdown.ext_mem_bound", ""),
    *((f"L{level} bound", f"avg#topdown.l{level}_bound", "") for level in (1, 2, 3)),
    ("Heavy operations|Heavy ops", "avg#topdown.heavy_ops", ""),
    ("Light operations|Light ops", "avg#topdown.light_ops", ""),
    ("Bad spec", "avg#topdown.bad_spec", "%"),
    ("FE bound", "avg#topdown.fe_bound", "%"),
    ("BE bound", "avg#topdown.be_bound", "%"),
    ("Br mispr", "avg#topdown.br_mispred", "%"),
    ("Mach clrs", "avg#topdown.machine_clears", "%"),
    ("Fetch lat|Fetch latency", "avg#topdown.fetch_lat", "%"),
    ("Fetch BW|Fetch bandwidth", "avg#topdown.fetch_bw", "%"),
    ("Mem bound", "avg#topdown.mem_bound", "%"),
]

# Statistics over ranks. Here `{}` also stands for sum, which the alias calls `total`.
_SUMMARY_ROWS = [
    ("{} time/rank|{} time/rank (I)|{} time/rank (inc)|{} time|{} Host Time", f"{{}}#{_INCLUSIVE_TIME}", "s"),
    ("{} time/rank (E)|{} time/rank (exc)|{} time (exc)", "{}#sum#time.duration", "s"),
    ("Time (total)", f"sum#{_INCLUSIVE_TIME}", "s"),
    ("Variance time/rank", f"variance#{_INCLUSIVE_TIME}", "s^2"),
    ("{} GPU time|{} GPU time/rank|{} GPU time (I)", f"{{}}#{_INCLUSIVE_GPU_TIME}", "s"),
    ("{} GPU time (E)", f"{{}}#{_EXCLUSIVE_GPU_TIME}", "s"),
    ("Calls ({})|Calls/rank ({})", "{}#sum#rc.count", "count"),
    ("Copy CPU->GPU ({})", "{}#sum#cuda.memcpy.htod", "MB"),
    ("Copy GPU->CPU ({})", "{}#sum#cuda.memcpy.dtoh", "MB"),
    ("Msgs sent ({})", "{}#sum#mmc.send", "count"),
    ("Msgs recvd ({})", "{}#sum#mmc.recv", "count"),
    ("Time (thread) ({})", "{}#inclusive#t.initial", "s"),
    ("Time (work) ({})", "{}#sum#t.omp.work", "s"),
    ("Time (barrier) ({})", "{}#sum#t.omp.sync", "s"),
    ("Work % ({})", "{}#iratio#t.omp.work/t.omp.total", "%"),
    ("Barrier % ({})", "{}#iratio#t.omp.sync/t.omp.total", "%"),
    ("{} written", "{}#sum#ibw.bytes", "B"),
    ("{} read", "{}#sum#ibr.bytes", "B"),
    ("{} write Mbit/s", "{}#ratio#ibw.bytes/time", "Mb/s"),
    ("{} read Mbit/s", "{}#ratio#ibr.bytes/time", "Mb/s"),
    ("{} MemBW (r) (MB/s)", "{}#ratio#mem.bytes.read/time", "MB/s"),
    ("{} MemBW (w) (MB/s)", "{}#ratio#mem.bytes.written/time", "MB/s"),
    ("Data (max)", "max#max#mem.data", "pages"),
    ("VmSize (max)", "max#max#mem.vmsize", "pages"),
    ("VmRSS (max)", "max#max#mem.vmrss", "pages"),
    ("Ump MB ({})", "{}#imax#umpt.size", "MB"),
    ("Ump HWM ({})", "{}#imax#umpt.hwm", "MB"),
    ("Ump allocs ({})", "{}#imax#umpt.count", "count"),
    ("Alloc MB ({})", "{}#imax#ump.size", "MB"),
    ("Alloc HWM ({})", "{}#imax#ump.hwm", "MB"),
    ("Num allocs ({})", "{}#imax#ump.count", "count"),
]


def _build_table(rows: list[tuple[str, str, str]], statistics: tuple[str, ...]) -> dict[str, AliasTarget]:
    """Expand `rows`. The keys are in lower case, since releases differ in capitalization."""
    return {
        alias.format(statistic.replace("sum", "total")).lower(): AliasTarget(name.format(statistic), unit)
        for aliases, name, unit in rows
        for alias in aliases.split("|")
        for statistic in statistics
    }


_PROCESS_ALIASES = _build_table(_PROCESS_ROWS, _STATISTICS)
_SUMMARY_ALIASES = _build_table(_SUMMARY_ROWS, (*_STATISTICS, "sum"))


def find_alias_target(alias: str, is_summary: bool = False) -> AliasTarget | None:
    """Return the attribute behind `alias`, in a table of one process or in a summary over ranks."""
    key = alias.strip().lower()
    target, summary_target = _PROCESS_ALIASES.get(key), _SUMMARY_ALIASES.get(key)
    if target is None or (is_summary and summary_target):
        return summary_target
    operator = target.name.partition("#")[0]
    if is_summary and operator in (*_STATISTICS, "sum"):
        # An option that keeps its alias across ranks applies its outermost operator again.
        return target._replace(name=f"{operator}#{target.name}")
    return target


def is_summary_alias(alias: str) -> bool:
    """Return whether `alias` occurs only in statistics over ranks."""
    key = alias.strip().lower()
    return key in _SUMMARY_ALIASES and key not in _PROCESS_ALIASES
