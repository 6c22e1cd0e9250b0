"""The result of a scaling study, and its tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from perfgrove.errors import NotApplicableError
from perfgrove.model.design.key_names import is_size_key
from perfgrove.model.design.series import RunSeries
from perfgrove.model.design.values import Keys
from perfgrove.model.metadata import cast_to_integers
from perfgrove.model.operations.node_groups import build_path_table
from perfgrove.model.reduction import Rank
from perfgrove.studies.common.extra_tables import MultiTableResult, View
from perfgrove.studies.scaling.charts import ChartName, ChartOptions, draw_curves
from perfgrove.studies.scaling.curves import Curves
from perfgrove.studies.scaling.grid import Grid
from perfgrove.views.chart_data import NodeSelector, check_count

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_COEFFICIENT_COLUMNS = ("c0", "c1", "a", "b")


@dataclass(eq=False, repr=False, kw_only=True)
class Scaling(MultiTableResult):
    """The result of `scaling`."""

    view_names = ("models", "size_models", "amdahl", "limits", "predictions")

    _curves: Curves
    _axis: RunSeries
    _rank: Rank
    _limit_rows: pd.DataFrame
    _grid: Grid
    _target_scales: Sequence[float]
    _target_sizes: Sequence[float] | None
    _scope: str
    _breakdown_scope: str

    @property
    def kind(self) -> str:
        """`strong` or `weak`, as given or inferred."""
        return self._curves.kind

    @property
    def over(self) -> str:
        """The metadata key of the scale."""
        return self._curves.over

    @cached_property
    def models(self) -> pd.DataFrame:
        """Each node's model, its `trend`, its cross-validated `error`, and whether the `fit` is good."""
        return self.build_view("models").table

    @cached_property
    def size_models(self) -> pd.DataFrame:
        """Each node's model in both the scale and the problem size. It needs a grid of the two."""
        return self.build_view("size_models").table

    @cached_property
    def amdahl(self) -> pd.DataFrame:
        """For strong scaling, each node's serial fraction by Amdahl's law, and whether that law fits."""
        return self.build_view("amdahl").table

    @cached_property
    def limits(self) -> pd.DataFrame:
        """The regions at the largest scale, by their exclusive time beyond perfect scaling."""
        return self.build_view("limits").table

    def predict(self, scales: Sequence[float], sizes: Sequence[float] | None = None) -> pd.DataFrame:
        """Evaluate each node's model at `scales`.

        Args:
            scales: Values of the key that the study scales over.
            sizes: Problem sizes. With them, `size_models` is evaluated at each scale and size.

        Returns:
            A row per configuration, scale and node. `time` is NaN where the trend is unclear.

        Raises:
            PerfgroveError: If a scale is not a positive number.
        """
        return self._build_prediction_view(scales, sizes).table

    def plot(
        self,
        show: ChartName = "time",
        top: int = 6,
        configuration: str | None = None,
        *,
        node: NodeSelector = None,
        color: Keys = None,
        facet: Keys = None,
    ) -> Figure:
        """Draw the curves with their ideal.

        Args:
            show: `time`, `speedup`, `efficiency`, or `breakdown` for exclusive times at each scale.
            top: The number of regions to draw beside the root.
            configuration: The label of one configuration. By default all are drawn.
            node: The nodes to draw. By default the roots or, of one configuration, also its longest regions.
            color: The metadata keys, or `node`, that select a line's colour. By default they are chosen.
            facet: The keys that select a line's panel.

        Returns:
            A line chart, or stacked bars for `breakdown`.

        Raises:
            PerfgroveError: If `show`, `configuration`, a node or a key is unknown, or `top` is less than 1.
        """
        check_count("top", top)
        scope = self._breakdown_scope if show == "breakdown" else self._scope
        options = ChartOptions(show, top, configuration, node, color, facet)
        return draw_curves(self._curves, self._axis, self._rank, self._target_scales, scope, options)

    def build_view(self, name: str) -> View:
        curves = self._curves
        if name == "models":
            title = f"Models of {curves.metric.name}, where p is {curves.over}: {self._scope}"
            columns = ["model", "trend", "fit", "error", "scales", *_COEFFICIENT_COLUMNS]
            return build_curve_view(
                curves, self._axis, title, self._model_rows, columns, _COEFFICIENT_COLUMNS
            )
        if name == "size_models":
            return self._grid.build_model_view(self._scope)
        if name == "amdahl":
            if curves.kind != "strong":
                raise NotApplicableError("Amdahl's law describes strong scaling, and this is weak scaling")
            title = f"Amdahl's law fitted to {curves.metric.name}: {self._scope}"
            columns = ["serial_fraction", "max_speedup", "fit", "error", "scales"]
            return build_curve_view(curves, self._axis, title, curves.fit_amdahl(curves.rows), columns)
        if name == "limits":
            rows = self._limit_rows
            rows = rows.assign(time=rows["exclusive"], time_lost=rows["exclusive_lost"])
            title = f"Time beyond perfect scaling, children not counted: {self._breakdown_scope}"
            return build_curve_view(curves, self._axis, title, rows, ["time", "time_lost"])
        return self._build_prediction_view(self._target_scales, self._target_sizes)

    @cached_property
    def _model_rows(self) -> pd.DataFrame:
        return self._curves.fit_models(self._curves.rows)

    def _build_prediction_view(self, scales: Sequence[float], sizes: Sequence[float] | None) -> View:
        if sizes is not None:
            return self._grid.build_prediction_view(scales, sizes, self._scope)
        rows = self._curves.predict_times(self._model_rows, scales)
        title = f"Predicted {self._curves.metric.name}: {self._scope}"
        return build_curve_view(self._curves, self._axis, title, rows, ["time", "model", "fit", "error"])


def get_breakdown_rank(rank: Rank) -> Rank:
    """Return the reduction for exclusive times. Extremes come from different ranks and do not add up."""
    return "mean" if rank in ("max", "min") else rank


def build_curve_view(
    curves: Curves,
    axis: RunSeries,
    title: str,
    rows: pd.DataFrame,
    columns: Sequence[str],
    hidden: Sequence[str] = (),
) -> View:
    """Return `columns` of `rows`, preceded by the configuration, the path, the scale and any size keys."""
    table = build_path_table(curves.gf, rows, *columns)
    if "scale" in rows:
        scale_column = f"{curves.over} (run)" if curves.over in table else curves.over
        table.insert(1, scale_column, cast_to_integers(rows["scale"].to_numpy(float)))
    if "point" in rows:
        for key in axis.covarying_keys:
            if is_size_key(key) and key not in axis.series.table:
                table.insert(2, key, axis.points.table[key].array.take(rows["point"].to_numpy()))
    table = axis.series.prepend_keys(table, rows["series"].to_numpy())
    unit = curves.metric.unit
    units = {"time": unit, "time_lost": unit, "speedup": "x", "max_speedup": "x"}
    units |= dict.fromkeys(("efficiency", "serial_fraction", "error"), "%")
    return View(title, table, units, [*axis.series.other_keys, *hidden])
