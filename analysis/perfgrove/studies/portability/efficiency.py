"""Application and architectural efficiency, and Pennycook's performance portability."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, build_unknown_name_error, format_list
from perfgrove.model.design.values import encode_values, format_value
from perfgrove.model.metadata import CPU_BACKENDS
from perfgrove.model.roofs import MAIN_MEMORY, Roofs
from perfgrove.studies.common.machines.speedups import MachineSpeedups
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, divide_or_nan, find_indices

RoofsByMachine = Mapping[str, Roofs | str | os.PathLike[str]] | Sequence[str]

BEST_TUNING = "best on each"
"""The tuning of the implementation that uses each machine's fastest."""
_UNTUNED = "default"


def load_roofs(roofs: RoofsByMachine, machine_names: list[str]) -> list[Roofs]:
    """Return the roofs of each machine, from a mapping or from texts of the form `MACHINE=PATH`."""
    from perfgrove.readers.read_roofs import read_roofs

    sources: dict[str, Roofs | str | os.PathLike[str]]
    if isinstance(roofs, Mapping):
        sources = {format_value(machine): source for machine, source in roofs.items()}
    elif isinstance(roofs, list | tuple) and all(isinstance(entry, str) and "=" in entry for entry in roofs):
        sources = {entry.partition("=")[0]: entry.partition("=")[2] for entry in roofs}
    else:
        name = machine_names[0]
        raise PerfgroveError(
            f"roofs has a file per machine: --roofs {name}=roofs.toml or roofs={{{name!r}: 'roofs.toml'}}"
        )
    if unknown_names := [name for name in sources if name not in machine_names]:
        raise build_unknown_name_error("machine", unknown_names[0], machine_names)
    if missing_names := [name for name in machine_names if name not in sources]:
        raise PerfgroveError(f"roofs lacks {format_list(missing_names)}; `perfgrove roofs` measures a CPU's")
    return [
        source if isinstance(source := sources[name], Roofs) else read_roofs(source) for name in machine_names
    ]


def compute_architectural_efficiency(rows: pd.DataFrame, roofs: list[Roofs]) -> Floats:
    """Return the fraction of its roofline bound that each row attains: of the fp64 peak or of main memory."""

    def get_rates(*names: str) -> Floats:
        matching_roofs = (next(filter(None, map(machine_roofs.find, names)), None) for machine_roofs in roofs)
        return np.array([1e9 * roof.rate if roof else np.nan for roof in matching_roofs])[rows["machine"]]

    # The roofs of a GPU are those of one device, which one rank drives. Those of a CPU cover a host.
    is_gpu = np.array([machine_roofs.device == "gpu" for machine_roofs in roofs])[rows["machine"]]
    device_seconds = rows["time"] * np.where(is_gpu, rows["ranks"], rows["hosts"])
    min_seconds = np.fmax(rows["flops"] / get_rates("fp64", ""), rows["bytes"] / get_rates(MAIN_MEMORY))
    efficiency = np.where(min_seconds > 0, min_seconds / device_seconds, np.nan)
    if np.isnan(efficiency).all():
        raise NotApplicableError(
            "architectural efficiency needs flops and an fp64 roof, or bytes and a DRAM roof. The Suite "
            "records both counts; in your own program, give them to pg.Recorder"
        )
    return efficiency


def compute_application_efficiency(rows: pd.DataFrame) -> Floats:
    """Return the lowest `cost` of each row's case and machine, divided by its own."""
    cost, machine = rows["cost"].to_numpy(), rows["machine"].to_numpy()
    cells = Groups(rows["case"].to_numpy() * (machine.max() + 1) + machine)
    return cells.combine(cost, "min")[cells.get_ids()] / cost


def compute_harmonic_mean(efficiency: Floats) -> Floats:
    """Return Pennycook's metric for each row: the harmonic mean, or 0 if any efficiency is 0."""
    mean = efficiency.shape[1] / divide_or_nan(1, efficiency).sum(axis=1)
    return np.where((efficiency == 0).any(axis=1), 0.0, mean)


class Implementations(NamedTuple):
    """A row per case, programming model and tuning, and one for the best tuning of each machine.

    Attributes:
        rows: `case`, `model`, `tuning` (a code, or -1 for `BEST_TUNING`), `problem`, `node` and `size`.
        tunings: The name of each tuning code.
        efficiency: A column per machine, with 0 where the implementation did not run.
        has_choice: Whether some machine ran the case with several tunings of the model.
    """

    rows: pd.DataFrame
    tunings: np.ndarray
    efficiency: Floats
    has_choice: Mask


def build_implementations(speedups: MachineSpeedups, efficiency: Floats) -> Implementations:
    """Tabulate `efficiency`, which has a value per row of `speedups.rows`."""
    rows, settings, machine_count = speedups.rows, speedups.settings, len(speedups.machines)
    group, machine = rows["group"].to_numpy(), rows["machine"].to_numpy()
    codes = encode_values(settings["tuning"]) + 1
    tunings = np.full(codes.max() + 2, BEST_TUNING, object)
    tunings[codes] = settings["tuning"].to_numpy(object, na_value=None)
    models = Groups(rows["case"].to_numpy() * (rows["model"].max() + 1) + rows["model"].to_numpy())
    entries = Groups(models.get_ids() * len(tunings) + codes[group])
    model_of_entry, tuning = np.divmod(entries.keys, len(tunings))

    def build_matrix(ids: Ints, row_count: int) -> Floats:
        matrix = np.zeros(row_count * machine_count)
        with np.errstate(invalid="ignore"):
            np.maximum.at(matrix, ids * machine_count + machine, efficiency)
        return matrix.reshape(row_count, machine_count)

    tuned, best = build_matrix(entries.get_ids(), len(entries)), build_matrix(models.get_ids(), len(models))
    tuning_counts = np.add.reduceat((tuned != 0).astype(int), Groups(model_of_entry).starts)
    # A GPU's block size does not apply to a CPU, which runs its untuned code in such an implementation.
    is_cpu = settings["backend"].isin(CPU_BACKENDS).to_numpy()[group]
    if is_cpu.any() and _UNTUNED in tunings:
        is_gpu_only = np.bincount(entries.get_ids(), is_cpu) == 0
        is_cpu_machine = np.bincount(machine, ~is_cpu, machine_count) == 0
        untuned = find_indices(entries.keys, model_of_entry * len(tunings) + tunings.tolist().index(_UNTUNED))
        tuned = np.where((is_gpu_only & (untuned >= 0))[:, None] & is_cpu_machine, tuned[untuned], tuned)
    model_ids = np.concatenate([np.arange(len(models)), model_of_entry])
    order = np.argsort(model_ids, kind="stable")
    table = rows[["case", "model", "problem", "node", "size"]].take(models.first_rows[model_ids[order]])
    table = table.assign(tuning=np.concatenate([np.full(len(models), -1), tuning])[order])
    return Implementations(
        table.reset_index(drop=True),
        tunings,
        np.concatenate([best, tuned])[order],
        (tuning_counts.max(axis=1) > 1)[model_ids[order]],
    )


def summarize_implementations(implementations: Implementations) -> tuple[pd.DataFrame, Floats]:
    """Return a row per `model` and `tuning`, and its geometric mean efficiency on each machine.

    The mean is over the `cases` that have the implementation on some machine, among those that the most
    machines ran. It is 0 if the machine lacks the implementation in one of them.
    """
    rows, efficiency = implementations.rows, implementations.efficiency
    cases = Groups(rows["case"].to_numpy())
    machine_counts = np.logical_or.reduceat(efficiency != 0, cases.starts).sum(axis=1)
    indices = np.flatnonzero((machine_counts == machine_counts.max())[cases.get_ids()])
    model, tuning = rows["model"].to_numpy()[indices], rows["tuning"].to_numpy()[indices]
    groups = Groups(model * (len(implementations.tunings) + 1) + tuning + 1)
    with np.errstate(divide="ignore"):
        means = np.exp([groups.combine(column, "mean") for column in np.log(efficiency[indices]).T]).T
    table = {"model": model[groups.first_rows], "tuning": tuning[groups.first_rows], "cases": groups.sizes}
    return pd.DataFrame(table), means


def compute_single_tuning_costs(implementations: Implementations) -> tuple[pd.DataFrame, Floats]:
    """Select one tuning for all machines in each case and model with a choice: the most portable.

    Returns:
        Its row, and its time over that of the best tuning on each machine. That is NaN on a machine that
        lacks the kernel, and infinite on some machine if they have no tuning in common.
    """
    rows, efficiency = implementations.rows, implementations.efficiency
    is_best = rows["tuning"].to_numpy() < 0
    best_rows = np.flatnonzero(is_best)[np.cumsum(is_best) - 1]
    is_shared = ((efficiency > 0).sum(axis=1) > 1)[best_rows]
    indices = np.flatnonzero(~is_best & implementations.has_choice & is_shared)
    with np.errstate(divide="ignore", invalid="ignore"):
        slowdown = efficiency[best_rows[indices]] / efficiency[indices]
    _, selected = Groups(best_rows[indices]).find_extreme(np.nansum(slowdown, axis=1), "min")
    return rows.take(indices[selected]), slowdown[selected]
