"""From the executions and cache misses of each instruction to flops, bytes and the instruction mix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from perfgrove.collect.count.cache_model import CacheModel
from perfgrove.collect.count.instruction import Instruction
from perfgrove.collect.count.object_files import decode_instructions
from perfgrove.errors import format_count, format_list
from perfgrove.model.instruction_mix import INSTRUCTIONS, UNCLASSIFIED, UNDECODED, InstructionClass
from perfgrove.model.work_metrics import FMA_FLOPS, VECTOR_FLOPS, format_part_name
from perfgrove.utils.arrays import Ints, compute_group_ids
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity

_EVENTS = ("Ir", "D1mr", "D1mw", "DLmr", "DLmw", "DLdmr", "DLdmw", "ILdmr")
_CONSTANT_METRICS = ("flops", "flops (fp64)", "flops (fp32)", VECTOR_FLOPS, FMA_FLOPS, "intops")
_MIN_UNDECODED_SHARE = 0.005


def sum_events(records: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Return one row per instruction and combination of `keys`, with the events that the metrics need."""
    events = [name for name in _EVENTS if name in records]
    groups = records.groupby([*keys, "object", "address"], observed=True, sort=False)
    return groups[events].sum().reset_index()


def compute_work(
    records: pd.DataFrame, keys: Sequence[str], caches: CacheModel | None
) -> tuple[pd.DataFrame, list[Note]]:
    """Return a column per metric, indexed by `keys`. `records` is from `sum_events`."""
    instructions, instruction_ids = _decode_records(records)
    group_ids, first_rows = compute_group_ids(*(records[key].to_numpy() for key in keys))
    shape = (len(first_rows), len(instructions))
    executions = np.bincount(group_ids * shape[1] + instruction_ids, records["Ir"], shape[0] * shape[1])
    executions = executions.reshape(shape)
    weights = pd.DataFrame([_build_weights(instruction) for instruction in instructions]).fillna(0)
    mix_names = sorted(name for name in weights if str(name).startswith(f"{INSTRUCTIONS} ("))
    work = pd.DataFrame(executions @ weights.to_numpy(float), columns=weights.columns)
    if caches:
        is_cached = ~np.array([instruction.is_non_temporal for instruction in instructions])[instruction_ids]
        # A write miss reads its line, unless the store is non-temporal. Write-backs are simulated only at the
        # last level, so each line that a store brings into L1 is taken to be written back once.
        first_level_lines = records["D1mr"] + records["D1mw"] * (1 + is_cached)
        write_backs = records["DLdmr"] + records["DLdmw"] + records["ILdmr"]
        last_level_lines = records["DLmr"] + records["DLmw"] * is_cached + write_backs
        work["bytes (L2)"] = np.bincount(group_ids, first_level_lines) * caches.first_level.line_bytes
        work["bytes (DRAM)"] = np.bincount(group_ids, last_level_lines) * caches.last_level.line_bytes
    work = work[[*(name for name in work if name not in mix_names), *mix_names]]
    work.index = pd.MultiIndex.from_frame(records[list(keys)].take(first_rows).astype(object))
    return work, _build_notes(instructions, executions.sum(axis=0).tolist())


def _decode_records(records: pd.DataFrame) -> tuple[list[Instruction], Ints]:
    """Return the distinct instructions, and the index among them of each record."""
    index_by_instruction: dict[Instruction, int] = {}
    instruction_ids = np.zeros(len(records), np.int64)
    for path, rows in records.groupby("object", observed=True).indices.items():
        addresses, address_ids = np.unique(records["address"].to_numpy()[rows], return_inverse=True)
        indices = [
            index_by_instruction.setdefault(instruction, len(index_by_instruction))
            for instruction in decode_instructions(str(path), addresses.tolist())
        ]
        instruction_ids[rows] = np.array(indices)[address_ids]
    return list(index_by_instruction), instruction_ids


def _build_weights(instruction: Instruction) -> dict[str, int]:
    """Return what one execution of `instruction` adds to each metric."""
    instruction_class = instruction.instruction_class
    weights = {
        INSTRUCTIONS: 1,
        **dict.fromkeys(_CONSTANT_METRICS, 0),
        "bytes (L1)": instruction.memory_bytes,
        InstructionClass(UNCLASSIFIED).metric_name: 0,
        instruction_class.metric_name: 1,
    }
    if count := instruction_class.operation_count:
        total = "flops" if instruction_class.data_type == "fp" else "intops"
        # There are no roofs for x87's 80 bits, so those flops are fp64.
        precision = f"{instruction_class.data_type}{min(instruction_class.bits, 64)}"
        weights |= {total: count, format_part_name(total, precision): count}
        if total == "flops":
            weights[VECTOR_FLOPS] = count * (instruction_class.lanes > 1)
            weights[FMA_FLOPS] = count * (instruction_class.operation == "fma")
    return weights


def _build_notes(instructions: list[Instruction], executions: list[float]) -> list[Note]:
    unclassified: Counter[str] = Counter()
    undecoded_share = 0.0
    for instruction, count in zip(instructions, executions, strict=True):
        if instruction.instruction_class.operation == UNCLASSIFIED:
            unclassified[instruction.mnemonic] += int(count)
        elif instruction.instruction_class.operation == UNDECODED:
            undecoded_share += count / sum(executions)
    notes = []
    if unclassified:
        text = (
            f"The flops omit {format_count(unclassified.total(), 'execution')} of floating-point or vector "
            f"instructions that could not be classified: {format_list(dict(unclassified.most_common()))}."
        )
        notes.append(Note("unclassified-instructions", text))
    if undecoded_share >= _MIN_UNDECODED_SHARE:
        text = (
            f"Flops and L1 bytes omit {format_quantity(undecoded_share, '%')} of the instructions, which "
            "could not be read from a file: code that is generated at run time, or a deleted library."
        )
        notes.append(Note("undecoded-instructions", text))
    return notes
