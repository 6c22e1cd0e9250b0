"""A dendrogram beside a heat map of the clustered features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from perfgrove.render.charts import style
from perfgrove.utils.arrays import Floats, divide_or_nan
from perfgrove.utils.text import format_quantity, shorten_name

_CELL_SCALE = [(0.0, "#f1f5f9"), (1.0, "#4a97cf")]


def draw_dendrogram(
    linkage: Floats,
    leaves: pd.DataFrame,
    features: pd.DataFrame,
    units: Sequence[str],
    max_rows: int,
    title: str,
    subtitle: str,
) -> go.Figure:
    """Draw scipy's `linkage`, coloured by the `cluster` of `leaves`, with their `label` and `features`.

    Beyond `max_rows`, a row is a subtree and shows its means.
    """
    rows, branches = _lay_out_tree(linkage, leaves["cluster"].to_numpy(), max_rows)
    traces: list[go.Scatter | go.Heatmap] = [
        go.Scatter(
            x=x,
            y=y,
            mode="lines",
            line={
                "color": style.FOREGROUND if cluster < 0 else style.get_series_colour(cluster),
                "width": 1.5,
            },
            name=f"cluster {cluster + 1}",
            showlegend=cluster >= 0,
            hoverinfo="skip",
        )
        for cluster, (x, y) in sorted(branches.items())
    ]
    labels = [
        style.escape_label(shorten_name(leaves["label"].iloc[row[0]], 36))
        + f" +{len(row) - 1:,}" * (len(row) > 1)
        for row in rows
    ]
    means = np.array([features.to_numpy()[row].mean(axis=0) for row in rows])
    texts = [
        [style.escape_label(format_quantity(*cell)) for cell in zip(row, units, strict=True)] for row in means
    ]
    scale = np.abs(means).max(axis=None if len(set(units)) == 1 and units[0] else 0)
    names = [style.escape_label(shorten_name(name, 22)) for name in features.columns]
    traces.append(
        go.Heatmap(
            z=np.nan_to_num(divide_or_nan(np.abs(means), scale)),
            xaxis="x2",
            zmin=0,
            zmax=1,
            colorscale=_CELL_SCALE,
            showscale=False,
            text=texts,
            texttemplate="%{text}",
            textfont={"size": 11, "color": "#22272e"},
            hovertext=[
                [f"{label}<br>{name}: {text}" for name, text in zip(names, row, strict=True)]
                for label, row in zip(labels, texts, strict=True)
            ],
            hoverinfo="text",
            xgap=2,
            ygap=1,
        )
    )
    tree_width = max(0.3, 1 - 0.13 * len(names))
    column_axis = {"tickvals": list(range(len(names))), "ticktext": names, "tickangle": -30, "side": "top"}
    return style.build_figure(
        title,
        traces,
        subtitle=subtitle,
        xaxis={
            "domain": [0, tree_width - 0.01],
            "range": [1.03 * linkage[-1, 2] or 1, 0],
            "title": "Ward distance",
            "zeroline": False,
        },
        xaxis2=column_axis
        | {"domain": [tree_width, 1], "showgrid": False, "zeroline": False, "automargin": True},
        yaxis=style.build_row_axis(labels) | {"side": "right", "anchor": "x2", "tickfont": {"size": 12}},
        legend={"orientation": "h", "yref": "container", "y": 0},
        height=110 + style.compute_height(len(rows), 17),
        margin={"t": 135},
    )


def _lay_out_tree(
    linkage: Floats, cluster_of_leaf: np.ndarray, max_rows: int
) -> tuple[list[list[int]], dict[int, tuple[list[float | None], list[float | None]]]]:
    """Return the leaves of each row, and the polyline of each cluster (-1 for the branches above them)."""
    members = [[leaf] for leaf in range(len(cluster_of_leaf))]
    clusters, children = cluster_of_leaf.tolist(), linkage[:, :2].astype(int).tolist()
    for left, right in children:
        members.append(members[left] + members[right])
        clusters.append(clusters[left] if clusters[left] == clusters[right] else -1)
    leaf_count, root = len(cluster_of_leaf), len(members) - 1
    first_drawn = max(leaf_count, root + 2 - max_rows)
    rows: list[list[int]] = []
    position: dict[int, tuple[float, float]] = {}
    stack = [root]
    while stack:
        if (node := stack.pop()) >= first_drawn:
            stack += sorted(children[node - leaf_count], key=lambda child: len(members[child]))
        else:
            position[node] = (0.0, len(rows))
            rows.append(members[node])
    branches: dict[int, tuple[list[float | None], list[float | None]]] = {}
    for node in range(first_drawn, root + 1):
        pair, height = children[node - leaf_count], linkage[node - leaf_count, 2]
        position[node] = (height, (position[pair[0]][1] + position[pair[1]][1]) / 2)
        for child in pair:
            x, y = branches.setdefault(clusters[child], ([], []))
            x += [position[child][0], height, height, None]
            y += [position[child][1], position[child][1], position[node][1], None]
    return rows, branches
