"""Hierarchical clustering with Ward's linkage, and the choice of the number of clusters."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from perfgrove.utils.arrays import Floats, Groups, Ints

MAX_DEFAULT_COUNT = 8
MAX_LEAF_COUNT = 2000
"""Linkage is quadratic in time and memory, so more points than this are sampled."""


class Hierarchy(NamedTuple):
    """A clustering of `points`.

    Attributes:
        leaves: The indices of the points that were linked.
        linkage: scipy's linkage matrix over `leaves`.
    """

    points: Floats
    leaves: Ints
    linkage: Floats

    def find_count_by_variance(self, min_explained: float) -> int:
        """Return the fewest clusters that explain the share `min_explained` of the variance."""
        # A merge of height h adds h²/2 to the sum of squares within clusters.
        explained = np.append(0, np.cumsum(self.linkage[::-1, 2] ** 2))
        return min(int(np.searchsorted(explained, min_explained * explained[-1])) + 1, MAX_DEFAULT_COUNT)

    def find_count_by_distance(self, min_distance: float) -> int:
        """Return the fewest clusters that undo each of the last merges of centroids `min_distance` apart."""
        merges = self.linkage[::-1][: MAX_DEFAULT_COUNT - 1]
        sizes = np.append(np.ones(len(self.leaves)), self.linkage[:, 3])[merges[:, :2].astype(int)]
        distance = merges[:, 2] / np.sqrt(2 * sizes.prod(axis=1) / sizes.sum(axis=1))
        return int(np.flatnonzero(distance >= min_distance).max(initial=-1)) + 2

    def assign_clusters(self, count: int) -> Ints:
        """Return each point's cluster, from 0 and largest first. Equal points are never separated."""
        from scipy.cluster.hierarchy import fcluster
        from scipy.cluster.vq import vq

        labels = fcluster(self.linkage, count, "maxclust") - 1
        if len(self.leaves) < len(self.points):
            leaf_labels = labels
            labels = vq(self.points, compute_centroids(self.points[self.leaves], Groups(leaf_labels)))[0]
            labels[self.leaves] = leaf_labels
        clusters = Groups(labels)
        return np.argsort(np.lexsort([clusters.first_rows, -clusters.sizes]))[clusters.get_ids()]


def build_hierarchy(points: Floats) -> Hierarchy:
    """Link the rows of `points`. A sample holds the extremes of each column, so that it has the outliers."""
    from scipy.cluster.hierarchy import linkage

    leaves = np.arange(len(points))
    if len(points) > MAX_LEAF_COUNT:
        sample = np.random.default_rng(0).choice(len(points), MAX_LEAF_COUNT // 2, replace=False)
        leaves = np.unique([*sample, *points.argmin(axis=0), *points.argmax(axis=0)])
    return Hierarchy(points, leaves, linkage(points[leaves], "ward"))


def compute_centroids(points: Floats, clusters: Groups) -> Floats:
    return np.column_stack([clusters.combine(column, "mean") for column in points.T])
