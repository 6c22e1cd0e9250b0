"""Split a `hatchet.GraphFrame` or a `thicket.Thicket` into runs, and convert it to a GraphFrame."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError
from perfgrove.model.design.assignment import assign_roles
from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.hatchet.convert import convert_to_graphframe
from perfgrove.readers.hatchet.graph_table import GraphTable, extract_from_objects
from perfgrove.readers.project_settings import load_project_roles

_ROW_LEVELS = ("node", "rank", "thread")


def convert_hatchet_frame(
    hatchet_frame: Any, source: str | None = None, time_unit: str | None = None
) -> GraphFrame:
    """Return `hatchet_frame` as one run named `source`."""
    metadata = hatchet_frame.metadata
    if isinstance(metadata, pd.DataFrame):
        hatchet_frame, metadata = _reindex_by_rank(hatchet_frame), {}
    source = source or str(metadata.get("source", "Hatchet"))
    return convert_single_run(extract_from_objects(hatchet_frame), source, metadata, time_unit)


def convert_single_run(
    graph: GraphTable, source: str, metadata: dict[str, Any], time_unit: str | None
) -> GraphFrame:
    if unknown_levels := set(graph.table.index.names).difference([*_ROW_LEVELS, None]):
        raise PerfgroveError(f"unsupported index level {unknown_levels.pop()!r}; reduce or drop it first")
    return convert_to_graphframe(graph, [source], [metadata], np.zeros(len(graph.table), int), time_unit)


def _reindex_by_rank(hatchet_frame: Any) -> Any:
    """Replace the `profile` level of an HPCToolkit database with the rank (from the metadata) and thread."""
    table = hatchet_frame.dataframe
    profile = table.index.get_level_values("profile")
    rank = hatchet_frame.metadata.reindex(columns=["rank"]).loc[profile, "rank"].fillna(0).to_numpy()
    thread = pd.Series(profile).groupby(rank).rank(method="dense").to_numpy(int) - 1
    levels = [table.index.get_level_values("node"), rank, thread]
    reindexed = hatchet_frame.copy()
    reindexed.dataframe = table.set_axis(pd.MultiIndex.from_arrays(levels, names=_ROW_LEVELS))
    return reindexed


def convert_thicket(thicket: Any, time_unit: str | None = None) -> GraphFrame:
    """Return `thicket` with one run per profile."""
    table = thicket.dataframe
    if table.columns.nlevels > 1:
        raise PerfgroveError(
            "this Thicket was joined along its columns. Convert the Thickets that it was made from, "
            "and join those with pg.concat"
        )
    row_levels = [name for name in table.index.names if name in _ROW_LEVELS]
    if len(row_levels) == table.index.nlevels:
        raise PerfgroveError("this Thicket has no profiles in its index")
    profile_index = table.index.droplevel(row_levels)
    profile_codes, indexed_profiles = profile_index.factorize()
    present_profiles = set(indexed_profiles)
    listed_profiles = dict.fromkeys([*(thicket.profile or ()), *indexed_profiles])
    profiles = [profile for profile in listed_profiles if profile in present_profiles]
    run_of_profile = {profile: run for run, profile in enumerate(profiles)}
    run_of_row = np.array([run_of_profile[profile] for profile in indexed_profiles])[profile_codes]

    records = thicket.metadata.to_dict("index") if isinstance(thicket.metadata, pd.DataFrame) else {}
    file_of_profile = thicket.profile_mapping or {}
    metadata, sources = [], []
    for profile in profiles:
        record = dict(records.get(profile, {}))
        if list(profile_index.names) != ["profile"]:
            # After `groupby(...).agg` or a change of index, the index holds metadata.
            level_values = profile if isinstance(profile, tuple) else (profile,)
            record |= zip(profile_index.names, level_values, strict=True)
        source = record.get("source", file_of_profile.get(profile))
        metadata.append(record)
        sources.append(source if isinstance(source, str) else str(profile))
    gf = convert_to_graphframe(extract_from_objects(thicket), sources, metadata, run_of_row, time_unit)
    return assign_roles(gf, load_project_roles())
