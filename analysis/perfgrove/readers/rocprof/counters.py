"""Compute work and time from the hardware counters of AMD Instinct GPUs."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping

import numpy as np

from perfgrove.errors import ReadError, format_count, format_list
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import GPU_TIME, Metric
from perfgrove.model.work_metrics import MATRIX_FLOPS, format_part_name, is_work_metric
from perfgrove.readers.common.kernel_launches import build_launch_frame
from perfgrove.readers.common.kernel_records import intern_flat_names
from perfgrove.readers.common.profile_records import avoid_reserved_name
from perfgrove.readers.common.roof_tables import read_rocprof_roofs
from perfgrove.readers.common.tables import read_table
from perfgrove.readers.rocprof.counter_rows import Launches
from perfgrove.readers.rocprof.grouping import get_output_prefix, is_workload_file
from perfgrove.readers.rocprof.records import normalize_kernel_name
from perfgrove.utils.arrays import Floats
from perfgrove.utils.compression import SUFFIXES
from perfgrove.utils.files import read_bytes
from perfgrove.utils.notes import Note

Weights = dict[str, float]

_WAVEFRONT_SIZE, _FLOPS_PER_MATRIX_COUNT = 64, 512
# One counter has both fp6 and fp4.
_PRECISIONS = {"f64": "fp64", "f32": "fp32", "f16": "fp16", "bf16": "bf16", "f8": "fp8", "f6f4": "fp6"}
_MATRIX_COUNTER_PREFIX = "sq_insts_valu_mfma_mops_"
_MI350_ARCHITECTURE = "gfx950"
_LDS_BANKS_COLUMN = "lds_banks_per_cu"
# The event counts of a hardware block, and sizes. Other derived counters may be ratios.
_ADDITIVE_COUNTER = re.compile(
    r"(SQC?|TC[ACP]|TA|TD|GRBM|SPI|CP[CF]|GL[12]C)_[A-Z0-9_]+(_sum)?|(FETCH|WRITE)_SIZE|Wavefronts"
)


def build_counter_run(path: str, launches: Launches) -> GraphFrame:
    """Sum `launches` per kernel. `path` is the file that they were read from."""
    counters = {name.lower(): values for name, values in launches.counters.items()}
    formulae = _build_formulae(_read_lds_bank_count(path))
    formulae["bytes (DRAM)"], dram_notes = _build_dram_formula(counters, _is_mi350(path, launches))
    columns = _compute_work(counters, formulae)
    notes = [*launches.notes, *_build_counter_notes(counters, formulae), *dram_notes]
    # rocprofv3 records the counters that the user chose, and rocprof-compute about a thousand.
    keep_counters = launches.has_counter_rows and not is_workload_file(path)
    metrics = []
    for name, values in launches.counters.items() if keep_counters else ():
        metric_name = f"{name} counter" if is_work_metric(name) else avoid_reserved_name(name)
        metrics.append(Metric(metric_name, merge="sum" if _ADDITIVE_COUNTER.fullmatch(name) else "none"))
        columns[metric_name] = values
    if averaged_names := [metric.name for metric in metrics if not metric.is_total]:
        text = (
            f"These counters may be ratios, so they are means over launches: {format_list(averaged_names)}."
        )
        notes.append(Note("counters-averaged", text))

    tree, node_of_kernel = intern_flat_names(list(map(normalize_kernel_name, launches.kernel_names)))
    node = node_of_kernel[launches.kernel_codes]
    if launches.seconds is None:
        notes.append(Note("launches-without-duration", f"{path} has no timestamps, so there is no GPU time."))
    else:
        is_timed = ~np.isnan(launches.seconds)
        columns = {name: values[is_timed] for name, values in {GPU_TIME: launches.seconds, **columns}.items()}
        node = node[is_timed]
        if dropped_count := int((~is_timed).sum()):
            text = f"{path}: left out {format_count(dropped_count, 'kernel call')} with invalid timestamps."
            notes.append(Note("launches-dropped", text))
    roofs_path = _find_sibling_file(path, "roofline.csv")
    roofs = read_rocprof_roofs(roofs_path) if roofs_path else None
    return build_launch_frame(path, tree, node, columns, notes, roofs, other_metrics=metrics)


def _compute_work(counters: Mapping[str, Floats], formulae: dict[str, Weights]) -> dict[str, Floats]:
    columns = {
        # The terms come from separate passes, so a difference can fall just below zero.
        name: np.maximum(np.dot(list(terms.values()), [counters[counter] for counter in terms]), 0)
        for name, terms in formulae.items()
        if terms and terms.keys() <= counters.keys()
    }
    for precision in _PRECISIONS.values():
        if (matrix_flops := columns.get(format_part_name(MATRIX_FLOPS, precision))) is not None:
            columns[format_part_name("flops", precision)] = (
                columns.get(format_part_name("flops", precision), 0) + matrix_flops
            )
    return {
        name: values
        for name, values in columns.items()
        if values.any() or name == "flops (fp64)" or not ("flops" in name or "int8" in name)
    }


def _build_counter_notes(counters: Mapping[str, Floats], formulae: dict[str, Weights]) -> list[Note]:
    """Report the operations that the work omits."""
    notes = []
    if missing_names := [
        counter.upper()
        for name, terms in formulae.items()
        if name.startswith("flops") and terms.keys() & counters.keys()
        for counter in terms
        if counter not in counters
    ]:
        text = (
            f"The flops omit a precision, because these counters are missing: {format_list(missing_names)}."
        )
        notes.append(Note("missing-flop-counters", text))
    known_names = {counter for terms in formulae.values() for counter in terms}
    if unknown_names := [
        name.upper()
        for name, values in counters.items()
        if name.startswith(_MATRIX_COUNTER_PREFIX) and name not in known_names and (values > 0).any()
    ]:
        text = f"The flops exclude the matrix operations of {format_list(unknown_names)}."
        notes.append(Note("tensor-instructions-excluded", text))
    return notes


def _build_formulae(bank_count: float) -> dict[str, Weights]:
    """Return each metric as a weighted sum of counters."""
    formulae: dict[str, Weights] = {}
    for suffix, precision in _PRECISIONS.items():
        flops_per_operation = {"add": 1, "mul": 1, "trans": 1, "fma": 2}
        formulae[format_part_name("flops", precision)] = {
            f"sq_insts_valu_{operation}_{suffix}": _WAVEFRONT_SIZE * flops
            for operation, flops in flops_per_operation.items()
        }
        formulae[format_part_name(MATRIX_FLOPS, precision)] = {
            _MATRIX_COUNTER_PREFIX + suffix: _FLOPS_PER_MATRIX_COUNT
        }
    for precision in ("int32", "int64"):
        formulae[format_part_name("intops", precision)] = {f"sq_insts_valu_{precision}": _WAVEFRONT_SIZE}
    formulae[format_part_name("intops", "int8")] = {f"{_MATRIX_COUNTER_PREFIX}i8": _FLOPS_PER_MATRIX_COUNT}
    formulae["bytes (LDS)"] = {"sq_lds_idx_active": 4 * bank_count, "sq_lds_bank_conflict": -4 * bank_count}
    formulae["bytes (L1)"] = {"tcp_total_cache_accesses_sum": 64}
    requests = ("read", "write", "atomic_with_ret", "atomic_without_ret")
    formulae["bytes (L2)"] = {f"tcp_tcc_{request}_req_sum": 64 for request in requests}
    return formulae


def _build_dram_formula(counter_names: Collection[str], is_mi350: bool) -> tuple[Weights, list[Note]]:
    """Return the terms of the DRAM traffic, and a note if an MI350's counters do not give its read sizes."""
    prefix = "tcc_ea0" if any(name.startswith("tcc_ea0_") for name in counter_names) else "tcc_ea"
    total, small, medium, large = (f"{prefix}_rdreq{size}_sum" for size in ("", "_32b", "_64b", "_128b"))
    # A total includes the requests that are also counted by size, so those terms are differences.
    writes: Weights = {f"{prefix}_wrreq_sum": 32, f"{prefix}_wrreq_64b_sum": 32}
    exact_reads: list[Weights] = [
        {small: 32, medium: 64, large: 128},
        {total: 64, small: -32, large: 64},
        {total: 128, small: -96, medium: -64},
    ]
    for reads in exact_reads:
        if all(name in counter_names for name in reads):
            return reads | writes, []
    if not is_mi350:
        if total not in counter_names:
            return {"fetch_size": 1024, "write_size": 1024}, []
        large_reads = {"tcc_bubble_sum": 64} if prefix == "tcc_ea0" else {}
        return {total: 64, small: -32, **large_reads, **writes}, []
    # On an MI350, TCC_BUBBLE does not count the reads of 128 bytes, and FETCH_SIZE is derived from it.
    advice = "Record TCC_EA0_RDREQ_{32B,64B,128B}_sum and TCC_EA0_WRREQ{,_64B}_sum for the exact traffic."
    if total in counter_names:
        text = f"bytes (DRAM) counts each read of more than 32 bytes as a cache line of 128. {advice}"
        return {total: 128, small: -96, **writes}, [Note("dram-reads-estimated", text)]
    text = f"There is no bytes (DRAM), because FETCH_SIZE can be half the bytes that an MI350 reads. {advice}"
    return {}, [Note("dram-traffic-omitted", text)] if "fetch_size" in counter_names else []


def _is_mi350(path: str, launches: Launches) -> bool:
    if _MI350_ARCHITECTURE in launches.architectures or "SQ_INSTS_VALU_MFMA_MOPS_F6F4" in launches.counters:
        return True
    names = ("sysinfo.csv", f"{get_output_prefix(path)}_agent_info.csv".lstrip("_"))
    files = filter(None, (_find_sibling_file(path, name) for name in names))
    return any(_MI350_ARCHITECTURE.encode() in read_bytes(file) for file in files)


def _find_sibling_file(path: str, name: str) -> str | None:
    uncompressed_path = os.path.join(os.path.dirname(path), name)
    return next(filter(os.path.isfile, (uncompressed_path + suffix for suffix in ("", *SUFFIXES))), None)


def _read_lds_bank_count(path: str) -> float:
    """Return the bank count from sysinfo.csv, or 32 as on the MI200 and MI300 series."""
    if file := _find_sibling_file(path, "sysinfo.csv"):
        try:
            table = read_table(file, _LDS_BANKS_COLUMN)
        except ReadError as error:
            if error.line is not None:
                raise
        else:
            return float(np.nanmax(table.parse_numbers(_LDS_BANKS_COLUMN), initial=0)) or 32
    return 32
