"""Each kernel's best tuning on each machine, its speedup, and performance portability."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_count
from perfgrove.model.design.labels import join_label
from perfgrove.model.design.values import Keys
from perfgrove.model.metadata import cast_to_integers
from perfgrove.model.operations.node_groups import format_flags
from perfgrove.model.reduction import Rank
from perfgrove.studies.common.extra_tables import MultiTableResult, View
from perfgrove.studies.common.inputs import FrameSource, MetricNames, get_single_metric_name, load_frame
from perfgrove.studies.common.machines.speedups import MachineSpeedups, compute_speedups
from perfgrove.studies.portability import efficiency, findings
from perfgrove.studies.portability.efficiency import Implementations, RoofsByMachine
from perfgrove.utils.arrays import Floats, Groups, Mask
from perfgrove.utils.notes import Note
from perfgrove.views.chart_data import NodeSelector, check_count

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

ChartName = Literal["speedup", "cascade"]

_MAX_SHOWN_ROWS = 32
_FLAG_COLUMNS = {
    "size normalised": "is_normalized",
    "unequal work": "is_unequal",
    "reps unknown": "has_unknown_reps",
}


@dataclass(eq=False, repr=False, kw_only=True)
class Portability(MultiTableResult):
    """The result of `portability`."""

    view_names = ("machines", "scores", "overall")

    _speedups: MachineSpeedups
    _implementations: Implementations
    _efficiency_name: str

    @cached_property
    def machines(self) -> pd.DataFrame:
        """Per machine, the geometric mean and the range of its kernels' speedups."""
        return self.build_view("machines").table

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Per kernel, programming model and tuning: the efficiency on each machine, and `portability`."""
        return self.build_view("scores").table

    @cached_property
    def overall(self) -> pd.DataFrame:
        """Like `scores`, with geometric means over the kernels."""
        return self.build_view("overall").table

    def build_view(self, name: str) -> View:
        speedups, implementations = self._speedups, self._implementations
        if name == "machines":
            return _build_machine_view(speedups)
        if name == "scores":
            rows, values = implementations.rows, implementations.efficiency
            table = pd.DataFrame({"path": speedups.gf.paths[rows["node"]]})
            if _has_several_sizes(speedups.best):
                table["total_size"] = cast_to_integers(rows["size"].round().to_numpy())
        else:
            rows, values = efficiency.summarize_implementations(implementations)
            table = rows[["cases"]].rename(columns={"cases": "comparisons"})
        table = table.assign(
            model=_get_model_names(speedups)[rows["model"]],
            tuning=implementations.tunings[rows["tuning"]],
            portability=efficiency.compute_harmonic_mean(values),
        )
        machine_columns = [
            f"{name} ({speedups.over})" if name in table else name for name in speedups.machine_names
        ]
        table = pd.concat([table, pd.DataFrame(values, columns=machine_columns)], axis=1)
        if name == "scores":
            table = speedups.problems.prepend_keys(table, rows["problem"].to_numpy())
        else:
            table = table.sort_values(
                ["portability", "comparisons"], ascending=False, kind="stable", ignore_index=True
            )
            table.insert(2, "comparisons", table.pop("comparisons"))
        return View(
            f"Performance portability, and {self._efficiency_name} on each {speedups.over}: {speedups.scope}",
            table,
            dict.fromkeys(["portability", *machine_columns], "%"),
            [*speedups.problems.other_keys, *(["model"] if table["model"].isna().all() else [])],
        )

    def plot(self, show: ChartName = "speedup", top: int = 80, *, node: NodeSelector = None) -> Figure:
        """Draw the speedups, or the cascade plot.

        Args:
            show: `speedup`, or `cascade` for each implementation's efficiency and portability as
                machines are added from its best to its worst.
            top: The number of kernels to draw. A cascade plot has at most nine implementations.
            node: The kernels whose speedups to draw, as a name, a path pattern or a list of them.

        Returns:
            A dot plot with a row per kernel, or a cascade plot.

        Raises:
            PerfgroveError: If `show` is unknown or `top` is less than 1.
        """
        from perfgrove.render.charts.cascade import draw_cascade
        from perfgrove.render.charts.speedups import draw_speedup_dots
        from perfgrove.views.campaign import select_rows

        if show not in get_args(ChartName):
            raise build_unknown_name_error("chart", show, get_args(ChartName))
        check_count("top", top)
        speedups = self._speedups
        if show == "cascade":
            if node is not None:
                raise PerfgroveError("the cascade plot takes no node: select the kernels before the study")
            labels, values = _select_cascade_lines(speedups, self._implementations)
            subtitle = f"{speedups.scope}. In parentheses: the number of kernel comparisons"
            return draw_cascade(
                labels[:top], values[:top], speedups.machine_names, self._efficiency_name, subtitle
            )
        title = f"Speedup over {speedups.machine_names[speedups.baseline]}, with each machine's best tuning"
        best = speedups.best
        best = (
            best[findings.get_relevant_mask(speedups, best)]
            if node is None
            else select_rows(speedups.gf, best, node)
        )
        subtitle = speedups.scope
        if unequal_count := best["node"][best["is_unequal"]].nunique():
            subtitle += (
                f". No point where the machines' work differs: {format_count(unequal_count, 'kernel')}"
            )
        return draw_speedup_dots(_build_speedup_points(speedups, best), title, subtitle, top)


def portability(
    gf: FrameSource,
    *,
    over: str | None = None,
    baseline: str | float | None = None,
    roofs: RoofsByMachine | None = None,
    show: Literal["machines", "scores", "overall"] | None = None,
    metric: MetricNames = None,
    rank: Rank = "mean",
    config: Keys = None,
) -> Portability:
    """Compare machines: each kernel's best tuning on each, its speedup, and performance portability.

    Machines pair by total problem size, whatever their rank counts. Rates are those of one host.

    Args:
        gf: A GraphFrame, or the paths of profiles to read.
        over: The metadata key that names the machine. By default it is inferred.
        baseline: The machine to compare against. By default the slowest.
        roofs: Each machine's roofs, as MACHINE=PATH or a dict, for architectural efficiency
            instead of application efficiency.
        show: `machines` for mean speedups, `scores` for each kernel's performance portability,
            `overall` for that of all kernels.
        metric: The one metric to compare, instead of time.
        rank: A rank number, or the reduction over ranks: mean, max, min or sum.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A row per kernel, programming model and machine, or the table that `show` names.

    Raises:
        NotApplicableError: If no kernel ran the same problem on two machines.
        PerfgroveError: If an option is invalid or a path cannot be read.
    """
    speedups = compute_speedups(load_frame(gf), over, baseline, get_single_metric_name(metric), rank, config)
    best, notes = speedups.best, [*speedups.notes]
    if roofs is None:
        values, best_values = map(efficiency.compute_application_efficiency, (speedups.rows, best))
    else:
        machine_roofs = efficiency.load_roofs(roofs, speedups.machine_names)
        values, best_values = (
            efficiency.compute_architectural_efficiency(rows, machine_roofs) for rows in (speedups.rows, best)
        )
        if (best_values > 1).any():
            text = "An efficiency over 100% means that the data fits in a cache, or that a roof is too low."
            notes.append(Note("above-roofline", text))
    implementations = efficiency.build_implementations(speedups, values)
    table = _build_table(speedups, best.assign(efficiency=best_values))
    is_hidden = {
        "variant": best["model"].nunique() == 1,
        "efficiency": (best_values == 1).all(),
        "total_size": not _has_several_sizes(best) and not best["is_normalized"].any(),
        **{name: not table[name].count() for name in ("tuning", "gbytes_per_s", "gflops")},
        "n": True,
    }
    result = Portability(
        title=f"Best {speedups.metric.name} on each machine, and speedup over "
        f"{speedups.machine_names[speedups.baseline]}: {speedups.scope}",
        table=table,
        findings=[
            *findings.build_speedup_findings(speedups, best),
            *findings.build_portability_findings(
                speedups, implementations, _get_model_names(speedups), roofs is not None
            ),
            *findings.build_tuning_findings(speedups, implementations),
        ],
        notes=[*findings.build_pairing_notes(speedups, best), *notes, *speedups.gf.notes],
        units={"time": speedups.metric.unit, "speedup": "x", "efficiency": "%"},
        hidden=[
            *speedups.problems.other_keys,
            *(name for name, hide in is_hidden.items() if hide and name != speedups.over),
        ],
        shown=_get_shown_mask(speedups),
        _speedups=speedups,
        _implementations=implementations,
        _efficiency_name="application efficiency" if roofs is None else "architectural efficiency",
    )
    return result.select_view(show)


def _build_table(speedups: MachineSpeedups, best: pd.DataFrame) -> pd.DataFrame:
    group, host_seconds = best["group"].to_numpy(), best["time"] * best["hosts"]
    flags = {flag: best[name].to_numpy() for flag, name in _FLAG_COLUMNS.items()}
    setting_keys = [key for key in ("variant", "tuning", *speedups.option_keys) if key != speedups.over]
    measurements = {
        "time": best["time"] * best["shown_reps"],
        "speedup": best["speedup"],
        "efficiency": best["efficiency"],
        "gbytes_per_s": best["bytes"] / host_seconds / 1e9,
        "gflops": best["flops"] / host_seconds / 1e9,
        "total_size": cast_to_integers(best["size"].round().to_numpy()),
        "n": best["n"],
        "flag": format_flags(flags | {"not on the baseline": ~best["has_baseline"].to_numpy()}),
    }
    machine_column = f"{speedups.over} (run)" if speedups.over in ("path", *measurements) else speedups.over
    columns = {
        "path": speedups.gf.paths[best["node"]],
        machine_column: speedups.configurations.table[speedups.over].array.take(group),
        **{key: speedups.settings[key].array.take(group) for key in setting_keys},
        **measurements,
    }
    table = pd.DataFrame(columns, copy=False)
    return (
        speedups.problems.prepend_keys(table, best["problem"].to_numpy())
        if len(speedups.problems) > 1
        else table
    )


def _has_several_sizes(best: pd.DataFrame) -> bool:
    return bool(
        best["case"].max() + 1
        > len(Groups((best["problem"] * (best["node"].max() + 1) + best["node"]).to_numpy()))
    )


def _get_shown_mask(speedups: MachineSpeedups) -> Mask:
    """Select the longest kernels, each in its longest case that has a speedup."""
    best = speedups.best
    cases = Groups(best["case"].to_numpy())
    has_speedup = cases.count_values(best["speedup"].to_numpy()) > 0
    is_compared = has_speedup & (
        cases.combine(best["machine"].to_numpy(float), "constant") != speedups.baseline
    )
    time = np.where(is_compared, cases.combine((best["time"] * best["shown_reps"]).to_numpy(), "max"), 0)
    if len(best) <= _MAX_SHOWN_ROWS:
        return np.ones(len(best), bool)
    _, longest_cases = Groups(best["node"].to_numpy()[cases.first_rows]).find_extreme(time, "max")
    longest_cases = longest_cases[np.argsort(-time[longest_cases], kind="stable")]
    case_count = max(1, int(np.searchsorted(np.cumsum(cases.sizes[longest_cases]), _MAX_SHOWN_ROWS, "right")))
    return np.isin(cases.get_ids(), longest_cases[:case_count])


def _get_model_names(speedups: MachineSpeedups) -> np.ndarray:
    best = speedups.best
    models = Groups(best["model"].to_numpy())
    names = np.full(models.keys.max() + 1, None, object)
    names[models.keys] = speedups.settings["model"].to_numpy(object)[
        best["group"].to_numpy()[models.first_rows]
    ]
    return names


def _build_machine_view(speedups: MachineSpeedups) -> View:
    rows = findings.summarize_machines(speedups, speedups.best)
    table = rows[["speedup", "min", "max", "kernels"]].assign(
        min_path=speedups.gf.paths[rows["min_node"]], max_path=speedups.gf.paths[rows["max_node"]]
    )
    table.insert(
        0, speedups.over, [speedups.machines[index] for index in rows["machine"]], allow_duplicates=True
    )
    title = f"Geometric mean speedup over {speedups.machine_names[speedups.baseline]}: {speedups.scope}"
    return View(title, table, dict.fromkeys(("speedup", "min", "max"), "x"))


def _build_speedup_points(speedups: MachineSpeedups, best: pd.DataFrame) -> pd.DataFrame:
    """Return a point per kernel, machine and model: the geometric mean over problems and sizes."""
    best = best[best["machine"] != speedups.baseline]
    points = np.log(best["speedup"]).groupby([best["machine"], best["model"], best["node"]]).mean().dropna()
    machine, model, node = (points.index.get_level_values(level).to_numpy() for level in range(3))
    series = np.array(speedups.machine_names, object)[machine]
    if len(set(model)) > 1:
        series = series + " " + _get_model_names(speedups)[model].astype(str).astype(object)
    return pd.DataFrame(
        {"path": speedups.gf.paths[node], "series": series, "value": np.exp(points.to_numpy())}
    )


def _select_cascade_lines(
    speedups: MachineSpeedups, implementations: Implementations
) -> tuple[list[str], Floats]:
    """Return the labels and efficiencies of the implementations, the most widely applicable first."""
    rows, values = efficiency.summarize_implementations(implementations)
    tuning_counts = rows.groupby("model")["tuning"].transform("size")
    rows = rows[(rows["tuning"] >= 0) | (tuning_counts > 2)]
    rows = rows.assign(is_tuning=rows["tuning"] >= 0, unsupported=(values[rows.index] == 0).sum(axis=1))
    rows = rows.sort_values(
        ["is_tuning", "unsupported", "cases"], ascending=[True, True, False], kind="stable"
    )
    models = _get_model_names(speedups)[rows["model"]]
    labels = [
        join_label([str(model or ""), str(tuning or ""), f"({count:,})"])
        for model, tuning, count in zip(
            models, implementations.tunings[rows["tuning"]], rows["cases"], strict=True
        )
    ]
    return labels, values[rows.index]
