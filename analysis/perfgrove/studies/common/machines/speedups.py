"""Each kernel's time on each machine, paired by problem, and its speedup over the baseline machine."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, format_list
from perfgrove.model.design.configurations import Configurations, group_configurations, group_rows
from perfgrove.model.design.values import Keys, encode_values, format_value
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import REPETITION_KEYS, get_numeric_column
from perfgrove.model.metrics import Metric
from perfgrove.model.operations.node_groups import NodeGroups, filter_rows
from perfgrove.model.operations.selection import match_runs
from perfgrove.model.reduction import Rank, format_scope
from perfgrove.model.work_metrics import HOSTS
from perfgrove.studies.common.kernel_costs import resolve_duration_metric
from perfgrove.studies.common.kernel_work import compute_kernel_work
from perfgrove.studies.common.machines import runs as machine_runs
from perfgrove.studies.common.machines import sizes
from perfgrove.studies.common.node_notes import build_node_notes
from perfgrove.utils.arrays import Groups, Ints, compute_group_ids, find_indices
from perfgrove.utils.notes import Note


@dataclass(frozen=True)
class MachineSpeedups:
    """The result of `compute_speedups`.

    Attributes:
        machines: The values of the key `over`. `baseline` indexes them.
        configurations: The runs by configuration.
        settings: Per configuration: `variant`, programming `model`, `tuning`, `backend` and the option keys.
        problems: The configurations, grouped by the parameters that must agree between machines.
        rows: A row per `group` (configuration) and `node`, with its `problem`, `machine`, `model` and
            `case`. A case is one kernel at one total size in one problem. `time` is that of one rep or pass,
            `cost` is `time` at the baseline's size, and `size`, `flops` and `bytes` are over all ranks.
        best: The fastest of `rows` per case, model and machine, in that order, with its `speedup`.
    """

    gf: GraphFrame
    over: str
    machines: list[object]
    baseline: int
    metric: Metric
    configurations: Configurations
    settings: pd.DataFrame
    option_keys: list[str]
    problems: Configurations
    rows: pd.DataFrame
    best: pd.DataFrame
    scope: str
    notes: list[Note]

    @property
    def machine_names(self) -> list[str]:
        return list(map(format_value, self.machines))


def compute_speedups(
    gf: GraphFrame, over: str | None, baseline: object, metric_name: str | None, rank: Rank, config: Keys
) -> MachineSpeedups:
    """Pair the kernels of the machines that the key `over` names. `baseline` defaults to the slowest.

    Raises:
        NotApplicableError: No kernel ran the same problem on the baseline and another machine.
    """
    over = machine_runs.find_machine_key(gf, over)
    is_kept, notes = machine_runs.select_comparable_runs(gf, over)
    groups = group_configurations(gf, config, by=over)
    gf, metric = resolve_duration_metric(gf, metric_name)
    rows = compute_kernel_work(gf, np.where(is_kept, groups.group_of_run, -1), metric, rank)
    checksum_note = Note("wrong-checksum", "A tuning with a wrong checksum is left out")
    notes += build_node_notes(gf, rows["node"], {checksum_note: rows["has_wrong_checksum"]})
    rows = filter_rows(rows, ~rows["has_wrong_checksum"])
    kept_groups, rows["group"] = np.unique(rows["group"], return_inverse=True)
    first_runs = Groups(groups.group_of_run).first_rows[kept_groups]
    runs, table = gf.runs.take(first_runs), groups.table.take(kept_groups).reset_index(drop=True)
    if table[over].nunique() < 2:
        raise NotApplicableError(f"fewer than two values of {over} have a kernel with a valid {metric.name}")
    configurations = Configurations(np.arange(len(table)), table, groups.label_keys, groups.derived_keys)
    machine = pd.factorize(encode_values(table[over]), sort=True)[0]
    machines = table[over].take(Groups(machine).first_rows).tolist()

    size_keys = [key for key in sizes.find_size_keys(gf, groups.parameter_keys) if key != over]
    roles = machine_runs.classify_keys(configurations, over, machine, size_keys)
    problem_keys = roles.problem_keys
    if gf.is_kernel.any() and rows["reps"].isna().any():
        problem_keys = [*problem_keys, *(key for key in REPETITION_KEYS if key in table and key != "passes")]
    elif not gf.is_kernel.any() and roles.machine_keys:
        text = f"Changing with {over}, and so part of its effect: {format_list(roles.machine_keys)}."
        notes.append(Note("confounded-keys", text))
    problems = group_rows(table, problem_keys)
    settings = _build_settings(runs, over, roles.option_keys)

    group = rows["group"].to_numpy()
    ranks, hosts = (np.nan_to_num(get_numeric_column(runs, key), nan=1.0)[group] for key in ("ranks", HOSTS))
    requested_size = sizes.compute_total_sizes(runs, size_keys, bool(gf.is_kernel.any()))[group]
    rows = rows.assign(
        problem=problems.group_of_run[group],
        machine=machine[group],
        model=(encode_values(settings["model"]) + 1)[group],
        size=np.where(rows["size"] > 0, rows["size"] * ranks, requested_size),
        flops=rows["flops"] * ranks,
        bytes=rows["bytes"] * ranks,
        ranks=ranks,
        hosts=hosts,
    )
    series = NodeGroups(gf, rows["problem"], rows["node"]).get_ids()
    if baseline is None:
        baseline_index = _find_slowest_machine(rows, series, len(machines))
    else:
        baseline_index = int(match_runs(pd.Series(machines, name=over), baseline).argmax())
    rows["case"] = sizes.pair_sizes(series, machine[group], rows["size"].to_numpy(), baseline_index)
    rows = _normalize_to_baseline(gf, rows, baseline_index)
    best = _select_best_rows(rows, len(machines), baseline_index)
    if not (best["has_baseline"] & (best["machine"] != baseline_index)).any():
        differences = format_list([*problems.label_keys, *size_keys])
        raise NotApplicableError(
            f"no kernel ran the same problem on {format_value(machines[baseline_index])} and another {over}"
            + (f": compare their {differences}" if differences else "")
            + ". Run the same kernels at the same total size on each"
        )
    is_used = is_kept & np.isin(groups.group_of_run, kept_groups)
    run_counts = np.bincount(groups.group_of_run[is_used])[kept_groups]
    scope = format_scope(replace(gf, runs=gf.runs[is_used]), run_counts, rank)
    return MachineSpeedups(
        gf=gf,
        over=over,
        machines=machines,
        baseline=baseline_index,
        metric=metric,
        configurations=configurations,
        settings=settings,
        option_keys=roles.option_keys,
        problems=problems,
        rows=rows,
        best=best,
        scope=scope,
        notes=notes,
    )


def _build_settings(runs: pd.DataFrame, over: str, option_keys: list[str]) -> pd.DataFrame:
    settings = runs.reindex(columns=["variant", "tuning", "backend", *option_keys]).reset_index(drop=True)
    variants = settings["variant"].to_numpy(object, na_value=None)
    model_by_variant = {variant: machine_runs.get_programming_model(variant) for variant in set(variants)}
    models = [None if over == "variant" else model_by_variant[variant] for variant in variants]
    return settings.assign(model=pd.Series(models, dtype=object))


def _find_slowest_machine(rows: pd.DataFrame, series: Ints, machine_count: int) -> int:
    """Return the machine whose best times per unit of size are the longest relative to the others'."""
    cells = Groups(series * machine_count + rows["machine"].to_numpy())
    log_time = np.log(cells.combine((rows["time"] / rows["size"].fillna(1)).to_numpy(), "min"))
    kernels = Groups(cells.keys // machine_count)
    excess = log_time - kernels.combine(log_time, "mean")[kernels.get_ids()]
    return int(np.bincount(cells.keys % machine_count, excess).argmax())


def _normalize_to_baseline(gf: GraphFrame, rows: pd.DataFrame, baseline: int) -> pd.DataFrame:
    """Add `cost`, and the flags that compare each row's work with that of the baseline in its case."""
    cases, is_baseline = Groups(rows["case"].to_numpy()), rows["machine"].to_numpy() == baseline
    references = cases.find_extreme(is_baseline.astype(float), "max")[1][cases.get_ids()]
    size_ratio, is_unequal = sizes.compare_work(gf, rows, references)
    reps = rows["reps"].to_numpy()
    return rows.assign(
        cost=rows["time"] / size_ratio,
        shown_reps=np.nan_to_num(
            np.where(np.isnan(reps + reps[references]), reps, reps[references]), nan=1.0
        ),
        has_baseline=is_baseline[references],
        is_normalized=(size_ratio != 1) & ~is_unequal,
        is_unequal=is_unequal,
        has_unknown_reps=np.isnan(reps) != np.isnan(reps[references]),
    )


def _select_best_rows(rows: pd.DataFrame, machine_count: int, baseline: int) -> pd.DataFrame:
    case, model, machine = (rows[name].to_numpy() for name in ("case", "model", "machine"))
    cells = Groups((case * (model.max() + 1) + model) * machine_count + machine)
    cost, best_rows = cells.find_extreme(rows["cost"].to_numpy(), "min")
    best = rows.take(best_rows).reset_index(drop=True)
    case, machine = case[best_rows], machine[best_rows]
    # A programming model that the baseline lacks is compared with the baseline's fastest.
    same_model = find_indices(cells.keys, cells.keys - machine + baseline)
    fastest = Groups(case).combine(np.where(machine == baseline, cost, np.nan), "min")[
        compute_group_ids(case)[0]
    ]
    speedup = np.where(same_model >= 0, cost[same_model], fastest) / cost
    return best.assign(speedup=np.where(best["is_unequal"] | best["has_unknown_reps"], np.nan, speedup))
