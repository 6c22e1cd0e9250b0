"""The findings and notes of a comparison of machines."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfgrove.errors import format_count, format_list
from perfgrove.model.design.values import format_value
from perfgrove.model.metadata import get_numeric_column
from perfgrove.model.operations.node_groups import format_node_name, format_node_names
from perfgrove.studies.common.machines.speedups import MachineSpeedups
from perfgrove.studies.common.node_notes import build_node_notes
from perfgrove.studies.portability import efficiency
from perfgrove.utils.arrays import Groups, Mask
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity

_MAX_MACHINES = 6
_MIN_REGION_SHARE = 0.01


def get_relevant_mask(speedups: MachineSpeedups, best: pd.DataFrame) -> Mask:
    """Return the mask of the kernels, or of the regions with 1% of their run's time on some machine."""
    if speedups.gf.is_kernel.any():
        return np.ones(len(best), bool)
    share = best["time"] / best.groupby("group")["time"].transform("max")
    return (share.groupby(best["case"]).transform("max") >= _MIN_REGION_SHARE).to_numpy()


def summarize_machines(speedups: MachineSpeedups, best: pd.DataFrame) -> pd.DataFrame:
    """Return a row per `machine` with the speedups of its `kernels`. A kernel counts once in `speedup`."""
    best = best.loc[
        best["speedup"].notna().to_numpy() & get_relevant_mask(speedups, best), ["machine", "node", "speedup"]
    ]
    node_count, speedup = len(speedups.gf.nodes), best["speedup"].to_numpy()
    kernels = Groups(best["machine"].to_numpy() * node_count + best["node"].to_numpy())
    log_speedup = kernels.combine(np.log(speedup), "mean")
    machines, node = Groups(kernels.keys // node_count), kernels.keys % node_count
    (low, low_rows), (high, high_rows) = (machines.find_extreme(log_speedup, how) for how in ("min", "max"))
    columns = {
        "machine": machines.keys,
        "speedup": np.exp(machines.combine(log_speedup, "mean")),
        "min": np.exp(low),
        "max": np.exp(high),
        "kernels": machines.sizes,
        "min_node": node[low_rows],
        "max_node": node[high_rows],
    }
    return pd.DataFrame(columns).sort_values("speedup", ascending=False, ignore_index=True)


def _format_speedup(speedup: float) -> str:
    """Return a factor of at least 1 and its direction: 12× slower is easier to read than 0.083×."""
    return f"{format_quantity(max(speedup, 1 / speedup), 'x')} {'slower' if speedup < 1 else 'faster'}"


def build_speedup_findings(speedups: MachineSpeedups, best: pd.DataFrame) -> list[str]:
    gf, names = speedups.gf, speedups.machine_names
    machines = summarize_machines(speedups, best).query("machine != @speedups.baseline")
    findings = []
    for row in machines.head(_MAX_MACHINES).to_dict("records"):
        if gf.is_kernel.any():
            speedup, subject = row["speedup"], f"geometric mean of {format_count(row['kernels'], 'kernel')}"
        else:
            rows = best[(best["machine"] == row["machine"]) & best["speedup"].notna()]
            rows = rows[rows["node"] == rows["node"].iloc[int(rows["time"].argmax())]]
            speedup, subject = (
                np.exp(np.log(rows["speedup"]).mean()),
                format_node_name(gf, rows["node"].iloc[0]),
            )
            subject += f", geometric mean of {len(rows):,} configurations" if len(rows) > 1 else ""
        finding = (
            f"{names[row['machine']]} has a speedup of {format_quantity(speedup, 'x')} "
            f"over {names[speedups.baseline]} ({subject})"
        )
        if row["kernels"] > 1:
            low, high = (
                f"{_format_speedup(row[bound])} in {format_node_name(gf, row[f'{bound}_node'])}"
                for bound in ("min", "max")
            )
            finding += f": from {low} to {high}"
        findings.append(f"{finding}.")
    if len(machines) > _MAX_MACHINES:
        findings.append(f"The `machines` table (--show machines) has all {len(names):,}.")
    return findings


def build_portability_findings(
    speedups: MachineSpeedups,
    implementations: efficiency.Implementations,
    model_names: np.ndarray,
    has_roofs: bool,
) -> list[str]:
    overall, means = efficiency.summarize_implementations(implementations)
    overall = overall.assign(score=efficiency.compute_harmonic_mean(means)).query("tuning < 0")
    if len(overall) == 1 and not has_roofs:
        return []
    scores = []
    for row in overall.sort_values("score", ascending=False).reset_index().to_dict("records"):
        score = f"{model_names[row['model']] or ''} {format_quantity(row['score'], '%')}".strip()
        if machines := np.array(speedups.machine_names)[means[row["index"]] == 0].tolist():
            score += f" (not every kernel ran on {format_list(machines, 2)})"
        scores.append(score)
    return [f"Performance portability with each machine's best tuning: {format_list(scores)}."]


def build_tuning_findings(
    speedups: MachineSpeedups, implementations: efficiency.Implementations
) -> list[str]:
    """Describe what it costs to use one tuning of each kernel on all machines."""
    rows, slowdown = efficiency.compute_single_tuning_costs(implementations)
    is_shared, names, findings = ~np.isinf(slowdown).any(axis=1), speedups.machine_names, []
    if is_shared.any():
        shared_rows, shared = rows[is_shared], slowdown[is_shared]
        means = pd.DataFrame(np.log(shared)).mean().sort_values(ascending=False)
        costs = [
            f"{format_quantity(np.expm1(mean), '%')} on {names[machine]}"
            for machine, mean in zip(means.index, means, strict=True)
            if mean > 0
        ]
        findings.append(
            f"One tuning per kernel for all machines costs {format_list(costs, 4) or 'nothing'} "
            f"(geometric mean of {format_count(shared_rows['node'].nunique(), 'kernel')} with a choice)."
        )
        if costs:
            row, machine = divmod(int(np.nanargmax(shared)), len(names))
            findings[-1] += (
                f" The worst case is {format_quantity(shared[row, machine] - 1, '%')} more time: "
                f"{format_node_name(speedups.gf, shared_rows['node'].iloc[row])} with "
                f"{format_value(implementations.tunings[shared_rows['tuning'].iloc[row]])} "
                f"on {names[machine]}."
            )
    if not is_shared.all():
        kernels = format_node_names(speedups.gf, rows["node"][~is_shared])
        findings.append(f"The machines have no tuning in common for {kernels}.")
    return findings


def build_pairing_notes(speedups: MachineSpeedups, best: pd.DataFrame) -> list[Note]:
    baseline = speedups.machine_names[speedups.baseline]
    unequal_text = (
        "No speedup, only rates, where the work differs from the baseline's and may not be linear in size"
    )
    masks = {
        Note("size-normalized", "The total sizes differ, so the speedups are per unit of size"): best[
            "is_normalized"
        ],
        Note("unequal-work", unequal_text): best["is_unequal"],
        Note("unknown-reps", "No speedup where the reps of only one machine are known"): best[
            "has_unknown_reps"
        ],
        Note("not-on-baseline", f"No speedup at the sizes or parameters that {baseline} did not run"): ~best[
            "has_baseline"
        ],
        Note("reps-rescaled", "The reps differ, so times are shown at the baseline's reps"): (
            best["reps"].notna() & (best["reps"] != best["shown_reps"])
        ),
    }
    notes = build_node_notes(speedups.gf, best["node"], masks)
    if speedups.gf.is_kernel.any() and np.isnan(get_numeric_column(speedups.gf.runs, "ranks")).any():
        text = "Some runs do not state their ranks, and count as one. Give them `ranks` with pg.add_metadata."
        notes.append(Note("unknown-ranks", text))
    if speedups.option_keys:
        text = (
            f"The machines ran different values of {format_list(speedups.option_keys)}; the fastest counts."
        )
        notes.append(Note("best-of-options", text))
    return notes
