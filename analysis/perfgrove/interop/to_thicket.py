"""`pg.to_thicket`."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.interop import export
from perfgrove.interop.origin import attach_origin
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.reduction import Rank
from perfgrove.utils.third_party import suppress_output


def to_thicket(
    gf: GraphFrame, *, rank: Rank | None = None, fill_perfdata: bool = True, node_ordering: bool = False
) -> Any:
    """Convert runs to Thicket.

    Args:
        gf: The runs to convert.
        rank: A rank number, or mean, max, min or sum over ranks. By default ranks stay in the index.
        fill_perfdata: Give every node a row in every profile, as Thicket's reader does.
        node_ordering: Keep siblings in the files' order, instead of Thicket's order by name.

    Returns:
        A `thicket.Thicket`, with the profile hashes that Thicket's reader would assign.

    Raises:
        PerfgroveError: If `gf` is not a graph-frame, `rank` is unknown, or the table would exceed
            500 million cells.
    """
    nodes = export.build_hatchet_nodes(gf, node_ordering)
    with suppress_output():
        import hatchet
        import thicket

    sources = gf.runs["source"].astype(str)
    # One file can hold several runs.
    profile_names = [
        f"{source}#{occurrence}" if occurrence else source
        for source, occurrence in zip(sources, sources.groupby(sources).cumcount(), strict=True)
    ]
    profiles = np.array(
        [thicket.Thicket.profile_hasher(name.encode(errors="replace").decode()) for name in profile_names]
    )
    rows = export.build_metric_rows(gf, rank)
    table = export.build_dataframe(gf, nodes, rows, export.get_exported_names(gf), profiles, fill_perfdata)
    exported = thicket.Thicket(
        nodes.graph,
        table,
        **export.build_metric_arguments(gf, table),
        metadata=export.convert_metadata(gf.runs).set_axis(pd.Index(profiles, name="profile")).sort_index(),
        profile=profiles.tolist(),
        profile_mapping=OrderedDict(sorted(zip(profiles.tolist(), sources, strict=True))),
        statsframe=hatchet.GraphFrame(
            nodes.graph, pd.DataFrame({"name": nodes.names}, nodes.objects), metadata={}
        ),
    )
    options = {"rank": rank, "fill_perfdata": fill_perfdata, "node_ordering": node_ordering}
    attach_origin(exported, gf, options)
    return exported
