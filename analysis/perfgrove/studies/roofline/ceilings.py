"""The roofs that apply to each kernel: those of its device, at its thread count."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

import numpy as np

from perfgrove.errors import PerfgroveError, format_count
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.roofs import ROOFS_KEY, Roof, Roofs
from perfgrove.readers.read_roofs import ROOFS_SOURCES_HINT, read_all_roofs
from perfgrove.studies.roofline.kernels import Kernels
from perfgrove.utils.arrays import Floats, Groups, Ints, compute_group_ids
from perfgrove.utils.notes import Note

RoofsSource = Roofs | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Ceiling:
    """A machine's roofs for `threads` threads on each of `machines` machines."""

    roofs: Roofs | None
    threads: int | None
    machines: int

    def find_roof(self, resource: str, instructions: str = "") -> Roof | None:
        roof = self.roofs.find(resource, self.threads, instructions) if self.roofs else None
        if roof is None or self.machines == 1:
            return roof
        capacity = roof.capacity and roof.capacity * self.machines
        return roof._replace(rate=roof.rate * self.machines, capacity=capacity)


@dataclass(frozen=True)
class Ceilings:
    """The distinct ceilings, and the index of each kernel's ceiling."""

    distinct: list[Ceiling]
    index_of_kernel: Ints
    is_user_supplied: bool
    notes: list[Note]

    def get_roof_values(self, resource: str, instructions: str = "", field: str = "rate") -> Floats:
        """Return, per kernel, a roof's rate in units of 10^9 or its capacity; NaN without that roof."""
        values = [
            getattr(ceiling.find_roof(resource, instructions), field, None) for ceiling in self.distinct
        ]
        return np.array(values, float)[self.index_of_kernel]

    def scale_to_all_threads(self) -> Ceilings:
        distinct = [Ceiling(ceiling.roofs, None, ceiling.machines) for ceiling in self.distinct]
        return Ceilings(distinct, self.index_of_kernel, self.is_user_supplied, [])

    @property
    def roofs(self) -> list[Roof]:
        sets = dict.fromkeys(ceiling.roofs for ceiling in self.distinct)
        return [roof for roofs in sets if roofs for roof in roofs.roofs]


def assign_ceilings(gf: GraphFrame, kernels: Kernels, source: RoofsSource, machines: int | None) -> Ceilings:
    roofs_of_group, notes = _select_group_roofs(gf, kernels, source)
    index_by_roofs = {roofs: index for index, roofs in enumerate(dict.fromkeys(roofs_of_group))}
    machine_counts = np.fmax(
        np.round(kernels["machines"] if machines is None else np.full(len(kernels), machines)), 1
    )
    threads = np.fmax(np.nan_to_num(np.ceil(kernels["threads"] / machine_counts)), 0)
    ids, first_kernels = compute_group_ids(
        np.array([index_by_roofs[roofs] for roofs in roofs_of_group])[kernels.group], threads, machine_counts
    )
    distinct = [
        Ceiling(
            roofs_of_group[kernels.group[kernel]], int(threads[kernel]) or None, int(machine_counts[kernel])
        )
        for kernel in first_kernels
    ]
    file_notes = [note for roofs in filter(None, index_by_roofs) for note in roofs.notes]
    thread_notes = [note for ceiling in distinct for note in _build_thread_notes(ceiling)]
    return Ceilings(distinct, ids, source is not None, [*notes, *file_notes, *thread_notes])


def _select_group_roofs(
    gf: GraphFrame, kernels: Kernels, source: RoofsSource
) -> tuple[list[Roofs | None], list[Note]]:
    if source is None:
        first_runs = Groups(kernels.groups.group_of_run).first_rows
        texts = (
            gf.runs[ROOFS_KEY].take(first_runs).tolist() if ROOFS_KEY in gf.runs else [None] * len(first_runs)
        )
        parsed = {text: Roofs.from_text(text) for text in set(texts) if isinstance(text, str)}
        roofs_of_group = [parsed.get(str(text)) for text in texts]
        explanation = f"Give roofs to see the limits: {ROOFS_SOURCES_HINT}."
    else:
        available = [source] if isinstance(source, Roofs) else _read_roofs_file(source)
        roofs_of_group = [
            next((roofs for roofs in available if not device or roofs.device in (device, "")), None)
            for device in kernels.devices
        ]
        device = available[0].device.upper()
        explanation = f"The roofs are a {device}'s."
        if not any(roofs_of_group):
            raise PerfgroveError(
                f"these roofs are a {device}'s, but the kernels ran on a {kernels.devices[0].upper()}. "
                f"For its roofs: {ROOFS_SOURCES_HINT}."
            )
    missing_count = roofs_of_group.count(None)
    if missing_count == len(roofs_of_group):
        return roofs_of_group, [Note("no-roofs", explanation)]
    text = f"No roofs apply to {format_count(missing_count, 'configuration')}. {explanation}"
    return roofs_of_group, [Note("configurations-without-roofs", text)] if missing_count else []


def _read_roofs_file(path: str | os.PathLike[str]) -> list[Roofs]:
    return [replace(roofs, machine=roofs.machine or os.path.basename(path)) for roofs in read_all_roofs(path)]


def _build_thread_notes(ceiling: Ceiling) -> list[Note]:
    thread_counts = {roof.threads for roof in ceiling.roofs.roofs} if ceiling.roofs else {None}
    max_threads = None if None in thread_counts else max(count or 0 for count in thread_counts)
    if ceiling.threads is None:
        if max_threads == 1:
            text = "The kernels' thread count is unknown, and the roofs are those of one thread."
            return [Note("unknown-thread-count", text)]
        text = "The kernels' thread count is unknown, so the roofs are the whole machine's."
        return [Note("unknown-thread-count", text)] if len(thread_counts) > 1 else []
    if max_threads == 1 and ceiling.threads > 1:
        text = "The roofs are for one thread. For more, they are multiplied, which overstates shared levels."
        return [Note("single-thread-roofs", text)]
    if max_threads and ceiling.threads > max_threads:
        text = (
            f"Some kernels ran on more threads than the {max_threads} of the roofs. "
            "If they used several machines, pass their number as `machines`."
        )
        return [Note("threads-exceed-roofs", text)]
    if thread_counts == {None} and ceiling.threads == 1 and ceiling.roofs:
        text = "The roofs are the whole machine's, so kernels on one thread cannot reach them."
        return [Note("whole-machine-roofs", text)]
    return []
