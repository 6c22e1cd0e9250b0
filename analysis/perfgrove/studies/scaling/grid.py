"""Models in two parameters, for runs that vary both the scale and the problem size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError
from perfgrove.model.design.configurations import Configurations, group_rows
from perfgrove.model.design.key_names import is_size_key
from perfgrove.model.design.series import RunSeries
from perfgrove.model.design.values import validate_keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import cast_to_integers, get_numeric_column
from perfgrove.model.metrics import Metric
from perfgrove.model.operations.node_groups import NodeGroups
from perfgrove.model.reduction import Rank
from perfgrove.statistics import scaling_models, size_models
from perfgrove.studies.common.extra_tables import View
from perfgrove.studies.common.kernel_work import compute_kernel_work
from perfgrove.studies.common.size_sweeps import group_size_sweeps
from perfgrove.utils.arrays import Groups


@dataclass(frozen=True)
class Grid:
    """The runs of a scaling study as points in scale and size. Models are fitted on first use.

    Attributes:
        size_key: The metadata key of the size, or None for the size that separates the series of `axis`.
    """

    gf: GraphFrame
    axis: RunSeries
    metric: Metric
    rank: Rank
    size_key: str | None

    @cached_property
    def _size_keys(self) -> list[str]:
        """The keys that state the size. The first is the parameter n."""
        if self.size_key is not None:
            return validate_keys(self.gf.runs, self.size_key)
        table = self.axis.series.table
        keys = [
            key for key in self.axis.series.parameter_keys if is_size_key(key) and table[key].nunique() > 1
        ]
        if not keys:
            raise NotApplicableError(self._format_requirement())
        return sorted(keys, key=lambda key: -(get_numeric_column(table, key) > 0).sum())

    def _format_requirement(self) -> str:
        return (
            f"a model in two parameters needs {size_models.MIN_LEVEL_COUNT} or more values of both "
            f"{self.axis.key} and a problem size, in {size_models.MIN_POINT_COUNT} or more combinations. "
            "Run such a grid, or name the size's key with size"
        )

    @cached_property
    def _families(self) -> Configurations:
        """The series of `axis`, grouped by everything but the size."""
        series = self.axis.series
        return group_size_sweeps(series, self._size_keys) if len(series) > 1 else group_rows(series.table, [])

    @cached_property
    def _models(self) -> pd.DataFrame:
        gf, points = self.gf, self.axis.points
        rows = compute_kernel_work(gf, points.group_of_run, self.metric, self.rank)
        first_runs = Groups(points.group_of_run).first_rows[rows["group"]]
        scale, size = (
            get_numeric_column(gf.runs, key)[first_runs] for key in (self.axis.key, self._size_keys[0])
        )
        family = self._families.group_of_run[self.axis.series_of_point[rows["group"]]]
        time, cells = rows["time"].to_numpy(), NodeGroups(gf, family, rows["node"])
        records = []
        for family, node, indices in zip(
            cells.group, cells.node, np.split(cells.order, cells.starts[1:]), strict=True
        ):
            indices = indices[size[indices] > 0]
            if model := size_models.fit_size_model(scale[indices], size[indices], time[indices]):
                level_count = min(len(np.unique(values[indices])) for values in (scale, size))
                records.append((family, node, model, model.error, level_count, len(indices)))
        if not records:
            raise NotApplicableError(self._format_requirement())
        models = pd.DataFrame(records, columns=["family", "node", "fitted", "error", "scales", "points"])
        formulas = [model.format_formula() for model in models["fitted"]]
        return models.assign(model=formulas, fit=scaling_models.classify_fit(models))

    def build_model_view(self, scope: str) -> View:
        basis = " per rep" if self.gf.is_kernel.any() else ""
        parameters = f"p is {self.axis.key} and n is {self._size_keys[0]}"
        title = f"Models of {self.metric.name}{basis}, where {parameters}: {scope}"
        return self._build_view(title, self._models, ["model", "fit", "error", "points"])

    def build_prediction_view(self, scales: Sequence[float], sizes: Sequence[float], scope: str) -> View:
        """Evaluate every model at each combination of `scales` and `sizes`."""
        scale, size = (
            values.ravel() for values in np.meshgrid(np.asarray(scales, float), np.asarray(sizes, float))
        )
        if not (len(scale) and (np.isfinite(scale * size) & (scale > 0) & (size > 0)).all()):
            raise PerfgroveError(
                f"the scales and sizes to predict must be above zero, not {scales} and {sizes}"
            )
        models = self._models
        keys = {self.axis.key: scale, self._size_keys[0]: size}
        rows = models.take(np.repeat(np.arange(len(models)), len(scale))).assign(
            time=np.concatenate([model.evaluate(scale, size) for model in models["fitted"]]),
            **{key: cast_to_integers(np.tile(values, len(models))) for key, values in keys.items()},
        )
        return self._build_view(
            f"Predicted {self.metric.name}: {scope}", rows, [*keys, "time", "model", "fit", "error"]
        )

    def _build_view(self, title: str, rows: pd.DataFrame, columns: list[str]) -> View:
        table = rows.assign(path=self.gf.paths[rows["node"]])[["path", *columns]]
        table = self._families.prepend_keys(table, rows["family"].to_numpy())
        return View(title, table, {"time": self.metric.unit, "error": "%"}, self._families.other_keys)
