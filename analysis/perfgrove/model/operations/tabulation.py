"""`gf.table`: one metric as a matrix of call paths by runs or configurations."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Rank, RunReduction
from perfgrove.model.reduction import reduce_ranks, reduce_repeats


def build_path_matrix(
    gf: GraphFrame, metric: str | None, by: Keys, rank: Rank, reduce: RunReduction, config: Keys
) -> pd.DataFrame:
    """Implement `GraphFrame.table`, which documents the arguments."""
    name = metric or gf.get_default_metrics(inclusive=True)[0]
    if by is None:
        rows = reduce_ranks(gf, [name], rank)
        column_of_row, columns = rows["run"], gf.runs.index
    else:
        groups = group_configurations(gf, config, by=by)
        rows = reduce_repeats(gf, [name], groups.group_of_run, rank, reduce)
        column_of_row = rows["group"]
        columns = groups.table.set_index(groups.label_keys).index if groups.label_keys else pd.Index([name])
    values = np.full((len(gf.nodes), len(columns)), np.nan)
    values[rows["node"].to_numpy(), column_of_row.to_numpy()] = rows[name].to_numpy()
    return pd.DataFrame(values, pd.Index(gf.paths, name="path"), columns)
