"""`pg.to_hatchet`."""

from __future__ import annotations

from typing import Any

from perfgrove.errors import PerfgroveError
from perfgrove.interop import export
from perfgrove.interop.origin import attach_origin
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.reduction import Rank


def to_hatchet(gf: GraphFrame, *, rank: Rank | None = None, node_ordering: bool = False) -> Any:
    """Convert one run to Hatchet.

    Args:
        gf: A graph-frame of one run.
        rank: A rank number, or mean, max, min or sum over ranks. By default ranks stay in the index.
        node_ordering: Keep siblings in the file's order, instead of Hatchet's order by name.

    Returns:
        A `hatchet.GraphFrame`.

    Raises:
        PerfgroveError: If `gf` is not a graph-frame of one run, `rank` is unknown, or the table would
            exceed 500 million cells.
    """
    nodes = export.build_hatchet_nodes(gf, node_ordering)
    if len(gf.runs) != 1:
        raise PerfgroveError(
            f"Hatchet holds one run, and these are {len(gf.runs):,}. Choose one with where, merge repeats "
            "with groupby(...).mean(), or use pg.to_thicket"
        )
    import hatchet

    table = export.build_dataframe(
        gf, nodes, export.build_metric_rows(gf, rank), export.get_exported_names(gf), fill=True
    )
    metadata = export.convert_metadata(gf.runs).dropna(axis=1).to_dict("records")[0]
    exported = hatchet.GraphFrame(
        nodes.graph, table, **export.build_metric_arguments(gf, table), metadata=metadata
    )
    attach_origin(exported, gf, {"rank": rank, "node_ordering": node_ordering})
    return exported
