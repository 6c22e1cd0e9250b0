"""Group kernels, regions or ranks by their behaviour."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import pandas as pd

from perfgrove.errors import (
    NotApplicableError,
    PerfgroveError,
    build_unknown_name_error,
    format_count,
    format_list,
)
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.design.labels import format_label_parts, join_label
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.operations.node_groups import format_group_suffix, format_node_name, rank_within_groups
from perfgrove.model.operations.selection import match_runs
from perfgrove.statistics import clustering
from perfgrove.statistics.inference import compute_geometric_mean
from perfgrove.studies.clusters import features as extraction
from perfgrove.studies.clusters.features import Features
from perfgrove.studies.common.extra_tables import MultiTableResult, View
from perfgrove.studies.common.inputs import FrameSource, MetricNames, load_frame, resolve_metrics
from perfgrove.studies.common.machines.speedups import MachineSpeedups, compute_speedups
from perfgrove.utils.arrays import Floats, Groups, Ints
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity
from perfgrove.views.chart_data import check_count

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

ItemKind = Literal["regions", "ranks"]

_MIN_EXPLAINED_VARIANCE = 0.8
_MIN_RANK_DISTANCE = 0.05
"""Kinds of rank differ by at least this share of a rank's total."""
_MAX_SHOWN_FEATURES, _MAX_DRAWN_FEATURES = 5, 7
_MAX_SHOWN_ROWS, _MAX_CITED_CLUSTERS = 24, 8


@dataclass(eq=False, repr=False, kw_only=True)
class Clusters(MultiTableResult):
    """The result of `clusters`.

    Attributes:
        representatives: The path or rank of the member nearest to each cluster's centre.
    """

    view_names = ("profiles",)

    representatives: list[str] | list[int]
    _profile_view: View
    _features: Features
    _hierarchy: clustering.Hierarchy
    _cluster: Ints
    _labels: list[str]
    _subtitle: str

    @cached_property
    def profiles(self) -> pd.DataFrame:
        """Per cluster: its size, representative, mean features and geometric mean speedups."""
        return self.build_view("profiles").table

    def build_view(self, name: str) -> View:
        return self._profile_view

    def plot(self, top: int = 100) -> Figure:
        """Draw the dendrogram, coloured by cluster, beside a heat map of the features.

        Args:
            top: The maximum number of rows. Beyond it, the most similar members share a row.

        Returns:
            A plotly figure.

        Raises:
            PerfgroveError: If `top` is less than 1.
        """
        from perfgrove.render.charts.dendrogram import draw_dendrogram

        check_count("top", top)
        features, leaves, columns = self._features, self._hierarchy.leaves, slice(_MAX_DRAWN_FEATURES)
        return draw_dendrogram(
            self._hierarchy.linkage,
            pd.DataFrame({"label": np.array(self._labels, object)[leaves], "cluster": self._cluster[leaves]}),
            pd.DataFrame(features.values[leaves, columns], columns=features.names[columns]),
            features.units[columns],
            max(top, int(self._cluster.max()) + 1, 2),
            f"Clusters by {features.description}",
            self._subtitle,
        )


def clusters(
    gf: FrameSource,
    *,
    metrics: MetricNames = None,
    count: int | None = None,
    of: ItemKind | None = None,
    over: str | None = None,
    baseline: str | float | None = None,
    show: Literal["profiles"] | None = None,
    config: Keys = None,
) -> Clusters:
    """Group kernels, regions or ranks that behave alike, and choose a representative of each group.

    Clusters come from Ward's linkage. With several machines, each has its speedups.

    Args:
        gf: A GraphFrame, or the paths of profiles to read.
        metrics: The metrics to cluster by, instead of the top-down fractions or, for ranks, exclusive time.
        count: The number of clusters. By default it is chosen from the data, and is at most 8.
        of: `regions` (the kernels of a suite) or `ranks`. By default regions, or ranks if the runs have
            per-rank times and no top-down counters.
        over: The metadata key that names the machine. By default it is inferred.
        baseline: The machine whose metrics are clustered, and the base of speedups. By default the slowest.
        show: `profiles` for a row per cluster.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A row per kernel, region or rank, or the table that `show` names.

    Raises:
        NotApplicableError: If fewer than three regions or ranks have the metrics.
        PerfgroveError: If an option is invalid or a path cannot be read.
    """
    gf = load_frame(gf)
    check_count("count", count)
    if of not in (None, *get_args(ItemKind)):
        raise build_unknown_name_error("kind of item", of, get_args(ItemKind))
    groups = group_configurations(gf, config)
    speedups = None
    if of != "ranks":
        definitions = resolve_metrics(gf, metrics, inclusive=False) if metrics else []
        try:
            columns = extraction.find_feature_columns(gf, definitions)
        except NotApplicableError:
            if of or extraction.count_recorded_ranks(gf).max() < extraction.MIN_ITEM_COUNT:
                raise
            of = "ranks"
    if of == "ranks":
        features = extraction.extract_rank_features(gf, resolve_metrics(gf, metrics, inclusive=False), groups)
    else:
        with contextlib.suppress(*([NotApplicableError] if over is None and baseline is None else [])):
            speedups = compute_speedups(gf, over, baseline, None, "mean", config)
        is_baseline = np.zeros(len(groups), bool)
        if speedups is not None:
            on_baseline = match_runs(gf.runs[speedups.over], speedups.machines[speedups.baseline])
            is_baseline[groups.group_of_run[on_baseline]] = True
        features = extraction.extract_node_features(gf, definitions, columns, groups, is_baseline)

    hierarchy = clustering.build_hierarchy(features.coordinates)
    if count is None and of == "ranks":
        count = hierarchy.find_count_by_distance(_MIN_RANK_DISTANCE)
    elif count is None:
        count = hierarchy.find_count_by_variance(_MIN_EXPLAINED_VARIANCE)
    elif count > len(features.items):
        raise PerfgroveError(
            f"count is {count}, but there are only {len(features.items):,} {of or 'regions'}"
        )
    cluster = hierarchy.assign_clusters(count)
    notes = [*features.notes]
    scope = format_count(int(groups.run_counts[features.groups].sum()), "run")
    if len(features.groups) > 1:
        shared_keys = groups.table[groups.label_keys].take(features.groups)
        label = join_label(format_label_parts(shared_keys.loc[:, shared_keys.nunique() == 1])[0])
        scope += (f" ({label})" if label else "") + ", each kernel at its largest size"
    else:
        scope += format_group_suffix(groups, features.groups[0])
    if len(groups) > 1 and len(features.groups) == 1:
        text = f"The metrics are those of one of {len(groups):,} configurations; select another with where."
        notes.append(Note("one-configuration-clustered", text))
    if len(hierarchy.leaves) < len(cluster):
        text = (
            f"The hierarchy is of a sample of {len(hierarchy.leaves):,}; the others join the nearest cluster."
        )
        notes.append(Note("clusters-sampled", text))
    return _build_result(gf, of == "ranks", features, hierarchy, cluster, speedups, scope, notes).select_view(
        show
    )


def _build_result(
    gf: GraphFrame,
    is_by_rank: bool,
    features: Features,
    hierarchy: clustering.Hierarchy,
    cluster: Ints,
    speedups: MachineSpeedups | None,
    scope: str,
    notes: list[Note],
) -> Clusters:
    members = Groups(cluster)
    centroids = clustering.compute_centroids(features.coordinates, members)
    distance = np.linalg.norm(features.coordinates - centroids[cluster], axis=1)
    order, positions = rank_within_groups(cluster, -distance)
    representatives = order[positions == 0]
    noun = "rank" if is_by_rank else "kernel" if gf.is_kernel.any() else "region"
    item_column, items = ("rank", features.items) if is_by_rank else ("path", gf.paths[features.items])
    names = gf.nodes["name"].to_numpy(object)
    labels = [f"rank {rank}" for rank in features.items] if is_by_rank else names[features.items].tolist()
    reserved_names = ("cluster", item_column, "representative", "distance", "members")
    feature_names = [f"{name} (feature)" if name in reserved_names else name for name in features.names]
    speedup_columns = {} if speedups is None else _get_speedup_columns(speedups, features.items)
    table = {
        "cluster": cluster + 1,
        item_column: items,
        "representative": np.isin(np.arange(len(cluster)), representatives),
        **dict(zip(feature_names, features.values.T, strict=True)),
        **speedup_columns,
        "distance": distance,
    }
    means = clustering.compute_centroids(features.values, members)
    profiles = pd.DataFrame(
        {
            "cluster": members.keys + 1,
            "members": members.sizes,
            "representative": items[representatives],
            **dict(zip(feature_names, means.T, strict=True)),
            **{name: compute_geometric_mean(values, members) for name, values in speedup_columns.items()},
        }
    )
    units = dict(zip(feature_names, features.units, strict=True)) | dict.fromkeys(speedup_columns, "x")
    hidden = feature_names[_MAX_SHOWN_FEATURES:] if is_by_rank else []

    findings = []
    for index in range(min(len(members), _MAX_CITED_CLUSTERS)):
        if is_by_rank:
            example = _format_rank_ranges(features.items[cluster == index])
        else:
            example = f"such as {format_node_name(gf, features.items[representatives[index]])}"
        finding = f"Cluster {index + 1}, {format_count(int(members.sizes[index]), noun)} ({example})"
        finding += (
            f": {_describe_cluster(features, centroids[index], means[index])}." if len(members) > 1 else "."
        )
        ratios = [
            f"{format_quantity(profiles[name].iloc[index], 'x')} {name.removeprefix('speedup ')}"
            for name in speedup_columns
            if profiles[name].notna().iloc[index]
        ]
        findings.append(f"{finding} Speedup: {format_list(ratios, 4)}." if ratios else finding)
    if is_by_rank and len(members) == 1:
        findings = [f"All {len(cluster):,} ranks behave alike."]
    elif noun == "kernel":
        findings.append(f"A smaller suite: --kernels {' '.join(labels[index] for index in representatives)}")
    if speedups is not None:
        scope += f"; speedups over {speedups.machine_names[speedups.baseline]}"
        excluded = speedups.best["node"][speedups.best["is_unequal"]].nunique()
        text = f"No speedup for {format_count(excluded, noun)} where the work differs from the baseline's."
        notes = [*notes, *([Note("unequal-work", text)] if excluded else [])]
    subject = f"{format_count(len(members), 'cluster')} of {format_count(len(cluster), noun)}"
    title = f"{subject}, by {features.description}: {scope}"
    return Clusters(
        title=title,
        table=pd.DataFrame(table).take(order).reset_index(drop=True),
        findings=findings,
        notes=[*notes, *gf.notes],
        units=units,
        hidden=[*hidden, "distance"],
        shown=positions < max(1, _MAX_SHOWN_ROWS // len(members)),
        representatives=items[representatives].tolist(),
        _profile_view=View(title, profiles, units, hidden),
        _features=features,
        _hierarchy=hierarchy,
        _cluster=cluster,
        _labels=labels,
        _subtitle=f"{subject}: {scope}",
    )


def _get_speedup_columns(speedups: MachineSpeedups, nodes: Ints) -> dict[str, Floats]:
    """Return, per machine but the baseline, the geometric mean speedup of each of `nodes`."""
    best, node_count = speedups.best, len(speedups.gf.nodes)
    cells = Groups(best["machine"].to_numpy() * node_count + best["node"].to_numpy())
    matrix = np.full((len(speedups.machines), node_count), np.nan)
    matrix.flat[cells.keys] = compute_geometric_mean(best["speedup"].to_numpy(), cells)
    return {
        f"speedup on {name}": matrix[machine, nodes]
        for machine, name in enumerate(speedups.machine_names)
        if machine != speedups.baseline
    }


def _describe_cluster(features: Features, centroid: Floats, means: Floats) -> str:
    """Name the two features in which the cluster differs most from the average item, an excess first."""
    deviation = centroid - features.coordinates.mean(axis=0)
    indices = np.argsort(-np.abs(deviation), kind="stable")[:2]
    averages = features.values.mean(axis=0)
    return ", ".join(
        f"{features.names[index]} {format_quantity(means[index], features.units[index])} "
        f"(average {format_quantity(averages[index], features.units[index])})"
        for index in indices[np.argsort(deviation[indices] < 0, kind="stable")]
    )


def _format_rank_ranges(ranks: Ints) -> str:
    """Return sorted `ranks` as a truncated list of ranges, such as `0-2, 4`."""
    runs = np.split(ranks, np.flatnonzero(np.diff(ranks) > 1) + 1)
    return format_list((f"{run[0]}-{run[-1]}" if len(run) > 1 else run[0] for run in runs), 4)
