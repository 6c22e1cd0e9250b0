"""Each node's time against scale: the rows of a scaling study and their models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError
from perfgrove.model.design.configurations import Configurations
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Metric
from perfgrove.model.operations.node_groups import NodeGroups
from perfgrove.model.rollup import Forest
from perfgrove.statistics import scaling_models
from perfgrove.studies.scaling.kind import ScalingKind
from perfgrove.utils.arrays import Groups


@dataclass(frozen=True)
class Curves:
    """The rows of a scaling study, with the context that models and charts need.

    Attributes:
        rows: A row per `series`, `scale` and `node`, in that order: `time`, `speedup`, `efficiency`,
            `exclusive` time, the excess of both times over the ideal (`time_lost`, `exclusive_lost`),
            the `baseline` time at `baseline_scale`, and the `ideal` ratio of this time to that.
    """

    gf: GraphFrame
    series: Configurations
    rows: pd.DataFrame
    metric: Metric
    over: str
    kind: ScalingKind

    def fit_models(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return a model for each `series` and `node` of `rows`."""
        rows = rows[rows["time"].notna()]
        curves = NodeGroups(self.gf, rows["series"], rows["node"])
        scale = rows["scale"].to_numpy(float)
        models = scaling_models.fit_models(scale, rows["time"].to_numpy(), curves)
        min_scale, max_scale = curves.combine(scale, "min"), curves.combine(scale, "max")
        increase = np.nan_to_num(scaling_models.evaluate_models(models, max_scale)) - np.nan_to_num(
            scaling_models.evaluate_models(models, min_scale)
        )
        quality = scaling_models.classify_fit(models)
        is_constant = models["c1"] == 0
        trend = np.select(
            [(quality == "none") | (is_constant & (quality == "poor")), is_constant, increase > 0],
            [3, 0, 1],
            2,
        )
        return models.assign(
            series=curves.group,
            node=curves.node,
            model=pd.Series(scaling_models.format_models(models), dtype=object),
            trend=np.array(["constant", "grows", "shrinks", "unclear"], object)[trend],
            fit=quality,
            max_scale=max_scale,
        )

    def fit_amdahl(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the serial fraction of each `series` and `node` of `rows`, and the quality of that fit."""
        rows = rows[rows["time"] > 0]
        curves = NodeGroups(self.gf, rows["series"], rows["node"])
        fraction, error = scaling_models.fit_amdahl(
            rows["scale"].to_numpy(float), rows["time"].to_numpy(), curves
        )
        fits = pd.DataFrame(
            {
                "series": curves.group,
                "node": curves.node,
                "serial_fraction": fraction,
                "max_speedup": 1 / np.where(fraction > 0, fraction, np.nan),
                "error": np.where(curves.sizes >= scaling_models.MIN_SCALE_COUNT, error, np.nan),
                "scales": curves.sizes,
            }
        )
        return fits.assign(fit=scaling_models.classify_fit(fits))

    def predict_times(self, models: pd.DataFrame, scales: Sequence[float]) -> pd.DataFrame:
        """Evaluate each of `models` at each of `scales`."""
        target_scales = np.atleast_1d(np.asarray(scales, float))
        if not (np.isfinite(target_scales) & (target_scales > 0)).all():
            raise PerfgroveError(f"{self.over} to predict must be above zero, not {scales}")
        rows = models.take(np.tile(np.arange(len(models)), len(target_scales)))
        rows = rows.assign(scale=np.repeat(target_scales, len(models)))
        predicted = scaling_models.evaluate_models(rows, rows["scale"].to_numpy())
        rows["time"] = np.where(rows["trend"] == "unclear", np.nan, predicted)
        return rows.sort_values("series", kind="stable", ignore_index=True)

    def get_largest_scale_rows(self) -> pd.DataFrame:
        series, scale = Groups(self.rows["series"].to_numpy()), self.rows["scale"].to_numpy(float)
        return self.rows[scale == series.combine(scale, "max")[series.get_ids()]]

    def find_main_roots(self, final_rows: pd.DataFrame) -> pd.DataFrame:
        """Return the row of `final_rows` with each series' longest root or outermost selected node."""
        is_root = np.append(self.gf.is_path_only, True)[self.gf.nodes["parent"].to_numpy()]
        time = final_rows["time"]
        if self.metric.merge == "sum":
            keys = (
                final_rows["series"].to_numpy(np.int64) * len(self.gf.nodes) + final_rows["node"].to_numpy()
            )
            forest = Forest(self.gf.nodes, keys).add_ancestors()
            row_indices, exclusive = np.searchsorted(forest.keys, keys), np.full(len(forest.keys), np.nan)
            exclusive[row_indices] = time
            time = pd.Series(forest.compute_inclusive(exclusive)[row_indices], time.index)
        time = time[is_root[final_rows["node"]]].dropna()
        return final_rows.loc[time.groupby(final_rows["series"]).idxmax()]
