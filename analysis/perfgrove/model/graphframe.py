"""GraphFrame, the container for the profiles of any number of runs.

Operations and views import this module, so the methods that delegate to them import them locally.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfgrove.errors import PerfgroveError, format_count
from perfgrove.model import calltree
from perfgrove.model.calltree import PATH_ONLY
from perfgrove.model.design.inference import complete_roles
from perfgrove.model.design.roles import Role, RoleAssignments
from perfgrove.model.design.values import Keys
from perfgrove.model.metrics import GPU_TIME, TIME, Metric, Rank, RunReduction, parse_metric_table
from perfgrove.model.ownership import detach_result
from perfgrove.model.path_syntax import NameMapping, Patterns, format_paths
from perfgrove.utils.arrays import Ints, Mask
from perfgrove.utils.input_files import FileId
from perfgrove.utils.notes import Note

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.model.operations.groupby import RunGroups
    from perfgrove.render.tree.layout import Tree

SiblingOrder = Literal["file", "value", "name"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GraphFrame:
    """Call trees with their metrics and metadata. Every operation returns a new one.

    Attributes:
        nodes: A row per call path, in preorder: `name`, `parent` (-1 for a root) and `depth`. After a
            selection, `path_only` marks the ancestors that were kept only as paths to selected nodes.
            `file` and `line` give the source location, if the profile has any.
        runs: A row of metadata per run.
        data: A row per measured `node`, `run` and `rank`, in order of run, rank and node, and a
            column per metric. A null rank is a summary over ranks. A row's parent has a row too.
        metrics: A row per metric: `unit`, `scope`, `merge` and `source`.
        notes: Caveats and omissions from reading and operations. Each is a string with a stable `code`.
        threads: Like `data` with a `thread` column, if the files have per-thread records.
        series: Rows per time `step`, if the files have a time series.
        inputs: The files that it was read from, which `pg.write` refuses to replace with it.
        role_assignments: The role of each metadata key, with its evidence. See `roles`.
        filters: The conditions of the `where` calls that selected these runs, for the report's heading.
    """

    nodes: pd.DataFrame
    runs: pd.DataFrame
    data: pd.DataFrame
    metrics: pd.DataFrame
    notes: tuple[Note, ...] = ()
    threads: pd.DataFrame | None = None
    series: pd.DataFrame | None = None
    inputs: frozenset[FileId] = frozenset()
    role_assignments: RoleAssignments = dataclasses.field(default_factory=dict)
    filters: tuple[str, ...] = ()

    @cached_property
    def roles(self) -> Mapping[str, Role]:
        """The role of each key of `runs`: parameter, derived, provenance or result."""
        assignments = complete_roles(self.runs, self.role_assignments)
        return {key: assignments[key].role for key in self.runs.columns}

    @cached_property
    def paths(self) -> NDArray[np.object_]:
        """The path of each node: the names from the root to the node, joined by `/`."""
        return np.array(format_paths(self.nodes), object)

    @cached_property
    def subtree_ends(self) -> Ints:
        """For each node, the exclusive end of its subtree's row range in `nodes`."""
        return calltree.compute_subtree_ends(self.nodes)

    @cached_property
    def is_path_only(self) -> Mask:
        """For each node, whether a selection kept it only as the path to other nodes."""
        if PATH_ONLY not in self.nodes:
            return np.zeros(len(self.nodes), bool)
        return self.nodes[PATH_ONLY].to_numpy(bool)

    @cached_property
    def is_kernel(self) -> Mask:
        """For each node, whether it is a kernel of a benchmark suite, which is compared per repetition."""
        if "passes" not in self.data:
            return np.zeros(len(self.nodes), bool)
        kernel_nodes = self.data["node"].to_numpy()[self.data["passes"].notna().to_numpy()]
        return np.bincount(kernel_nodes, minlength=len(self.nodes)) > 0

    def node(self, name: str) -> int:
        """Look up a node.

        Args:
            name: A path, or a name or pattern that matches exactly one node.

        Returns:
            The node's row index in `nodes`.

        Raises:
            PerfgroveError: `name` matches no node, or several.
        """
        from perfgrove.model.operations.path_patterns import find_node_index

        return find_node_index(self, name)

    def metric(self, name: str) -> Metric:
        """Look up the definition of a metric.

        Args:
            name: The metric's name. `NAME (inc)` exists for every exclusive total, and for formulas over such
                totals.

        Returns:
            Its unit, scope and merge rule.

        Raises:
            PerfgroveError: There is no such metric.
        """
        from perfgrove.model.operations.derived_metrics import get_metric

        return get_metric(self, name)

    def get_default_metrics(self, *, inclusive: bool) -> list[str]:
        """Return the metrics that views and studies use by default.

        Args:
            inclusive: Whether to return the inclusive forms.

        Returns:
            The names of host and GPU time if they have values, otherwise of the first total or metric.

        Raises:
            PerfgroveError: There are no metrics.
        """
        totals = [name for name, metric in parse_metric_table(self.metrics).items() if metric.merge == "sum"]
        totals.sort(key=lambda name: name in ("calls", "reps"))
        names = [name for name in (TIME, GPU_TIME) if name in totals and self.data[name].notna().any()]
        if not totals:
            if self.metrics.empty:
                raise PerfgroveError("these runs have no metric")
            return [self.metrics.index[0]]
        return [f"{name} (inc)" if inclusive else name for name in names or totals[:1]]

    def with_notes(self, *notes: Note) -> GraphFrame:
        """Append notes.

        Args:
            *notes: The notes to append. Their codes are preserved.

        Returns:
            A GraphFrame that shares this one's tables.
        """
        return dataclasses.replace(self, notes=(*self.notes, *notes))

    @detach_result
    def with_roles(self, roles: Mapping[str, str] | None = None, /, **keyword_roles: str) -> GraphFrame:
        """Declare the role of metadata keys: parameter, derived, provenance or result.

        For example `gf.with_roles(seed="provenance")`.

        Args:
            roles: The role of each key, such as `{"env.OMP_PLACES": "parameter"}`.
            **keyword_roles: Roles given as keyword arguments.

        Returns:
            A new GraphFrame with these roles.

        Raises:
            PerfgroveError: A key or a role is unknown.
        """
        from perfgrove.model.design.assignment import declare_roles

        return declare_roles(self, {**(roles or {}), **keyword_roles})

    @detach_result
    def derive_metadata(
        self, expressions: Mapping[str, str] | None = None, /, **keyword_expressions: str
    ) -> GraphFrame:
        """Add metadata keys that are computed from other keys.

        For example `gf.derive_metadata(size_per_rank="InputSize / ranks")`.

        Args:
            expressions: The expression of each new key. It may refer to the keys before it.
            **keyword_expressions: Expressions given as keyword arguments.

        Returns:
            A new GraphFrame with the added keys.

        Raises:
            PerfgroveError: No expression is given, one is invalid, or a key already exists.
        """
        from perfgrove.model.operations.derived_metadata import derive_metadata

        return derive_metadata(self, {**(expressions or {}), **keyword_expressions})

    @detach_result
    def where(self, expression: str | None = None, /, **values: Any) -> GraphFrame:
        """Filter the runs by metadata.

        Args:
            expression: A condition on metadata keys, such as `"ranks >= 4"` or `"'hbm' in source"`.
            **values: The required value of a key, or a list of accepted values: `variant="RAJA_Seq"`,
                `ranks=[2, 4]`.

        Returns:
            A new GraphFrame with the matching runs and the nodes that they measured.

        Raises:
            PerfgroveError: A key is unknown, `expression` is invalid, or no run matches.
        """
        from perfgrove.model.operations.selection import apply_run_filters

        return apply_run_filters(self, expression, values)

    @detach_result
    def select(
        self,
        pattern: Patterns = None,
        *,
        regex: str | None = None,
        where: str | None = None,
        exclude: Patterns = None,
        subtree: Patterns = None,
        ending_at: Patterns = None,
        between: tuple[Patterns, Patterns] | None = None,
        through: Patterns = None,
        entry_points: Patterns = None,
    ) -> GraphFrame:
        """Select the nodes that satisfy all given arguments.

        Args:
            pattern: A path, a unique name, a pattern such as `**/Stream/*`, or a list of these.
            regex: A regular expression to search for in the path.
            where: A condition on metrics, `name` and `depth`, such as `time > 0.1`, that is true in at least
                one run.
            exclude: Patterns of nodes to exclude.
            subtree: Select these nodes and their descendants.
            ending_at: Select these nodes and their ancestors.
            between: Select the call paths from the first pattern's nodes to the second's.
            through: Select the root-to-leaf call paths that contain these nodes.
            entry_points: Select the matching nodes without a matching ancestor, such as the calls into a
                library.

        Returns:
            A new GraphFrame with the selected nodes, their values unchanged, and their ancestors.

        Raises:
            PerfgroveError: An argument is invalid, a plain name is ambiguous, or no node matches.
        """
        from perfgrove.model.operations.selection import match_call_paths, match_node_filters, select_nodes

        return select_nodes(
            self,
            match_node_filters(self, pattern, regex, where, exclude)
            & match_call_paths(self, subtree, ending_at, between, through, entry_points),
        )

    @detach_result
    def common(self) -> GraphFrame:
        """Select the nodes that are present in every run.

        Returns:
            A new GraphFrame with those nodes, their values unchanged.

        Raises:
            PerfgroveError: The runs have no node in common.
        """
        from perfgrove.model.operations.selection import find_common_nodes, select_nodes

        return select_nodes(self, find_common_nodes(self))

    @detach_result
    def derive(
        self,
        formulas: Mapping[str, str] | None = None,
        /,
        *,
        unit: str | Mapping[str, str] | None = None,
        **keyword_formulas: str,
    ) -> GraphFrame:
        """Add metrics that are formulas over metrics and metadata. They are recomputed after any merge.

        For example `gf.derive(rate="bytes / time")`.

        Args:
            formulas: The formula of each new metric, such as `{"GB/s": "bytes / time / 1e9"}`.
            unit: The unit of all new metrics, or of each by name. That of a quotient is inferred.
            **keyword_formulas: Formulas given as keyword arguments.

        Returns:
            A new GraphFrame with the added metrics.

        Raises:
            PerfgroveError: No formula is given, one is invalid, or a name is already in use.
        """
        from perfgrove.model.operations.derived_metrics import derive_metrics

        return derive_metrics(
            self,
            {**formulas, **keyword_formulas}
            if isinstance(formulas, Mapping)
            else formulas or keyword_formulas,
            unit,
        )

    def groupby(self, by: Keys, *, config: Keys = None) -> RunGroups:
        """Group the runs by metadata.

        Args:
            by: One or more metadata keys.
            config: The keys that define a configuration, instead of the parameters. Only runs of one
                configuration are merged.

        Returns:
            A mapping from key values to GraphFrames. Its `mean`, `median`, `min` and `max` merge repeats.

        Raises:
            PerfgroveError: `by` is empty or has an unknown key.
        """
        from perfgrove.model.operations.groupby import RunGroups

        return RunGroups(self, by, config)

    @detach_result
    def flat(self, by: NameMapping = None) -> GraphFrame:
        """Build a flat profile. Recursive calls count once in inclusive values.

        Args:
            by: A function or dict from a node name to its group, such as its library. A name that maps to
                None is kept.

        Returns:
            A new GraphFrame with one root node per name or group.
        """
        from perfgrove.model.operations.reshape import flatten_tree

        return flatten_tree(self, by)

    @detach_result
    def callers(self, pattern: Patterns = None, *, depth: int | None = None) -> GraphFrame:
        """Build the inverted (bottom-up) call tree.

        Args:
            pattern: Include only the totals of the matching nodes.
            depth: The number of levels. By default all, up to the level that exceeds 250,000 nodes.

        Returns:
            A new GraphFrame whose roots have each name's exclusive totals, split below by caller.

        Raises:
            PerfgroveError: `depth` is less than 1, or no matching node has an exclusive total.
        """
        from perfgrove.model.operations.reshape import invert_tree

        return invert_tree(self, pattern, depth)

    def table(
        self,
        metric: str | None = None,
        by: Keys = None,
        *,
        rank: Rank = "mean",
        reduce: RunReduction = "mean",
        config: Keys = None,
    ) -> pd.DataFrame:
        """Tabulate one metric.

        Args:
            metric: The metric's name. By default, inclusive time.
            by: The metadata keys whose values label the columns. Different configurations are never pooled: a
                key that varies within a group becomes an additional column level.
            rank: A rank number, or `mean`, `max`, `min` or `sum` over ranks.
            reduce: The reduction over repeats: `mean`, `median`, `min` or `max`.
            config: The keys that define a configuration, instead of the parameters.

        Returns:
            A DataFrame with a row per path and a column per run or, with `by`, per group.

        Raises:
            PerfgroveError: The metric, a key, the rank or the reduction is unknown or unavailable.
        """
        from perfgrove.model.operations.tabulation import build_path_matrix

        return build_path_matrix(self, metric, by, rank, reduce, config)

    def tree(
        self,
        metric: str | Sequence[str] | None = None,
        *,
        depth: int | None = None,
        threshold: float | None = None,
        limit: int | None = None,
        sort: SiblingOrder = "file",
        hot_path: bool = False,
        run: int | None = None,
        rank: Rank = "mean",
        reduce: RunReduction = "mean",
        config: Keys = None,
        columns: int = 32,
    ) -> Tree:
        """Show the call tree with its hotspots in red, and one column per configuration.

        Args:
            metric: One or more metrics. By default host time, and GPU time if present.
            depth: The number of levels to show; 1 shows only the roots.
            threshold: Hide the nodes below this fraction of the total, such as 0.01.
            limit: The maximum number of nodes, hottest first; 0 shows all. By default a large tree is pruned
                to its hottest nodes.
            sort: The order of siblings: file, value or name.
            hot_path: Show only the path that follows the hottest child at each level.
            run: Show only the run with this index in the table of runs.
            rank: A rank number, or mean, max, min or sum over ranks.
            reduce: The reduction over repeats: mean, median, min or max.
            config: The keys that define a configuration, instead of the parameters.
            columns: The maximum number of configurations. If there are more, the longest-running ones of
                each variant or other leading parameter are shown.

        Returns:
            A tree that displays as text in a terminal and as HTML in a notebook.

        Raises:
            PerfgroveError: A metric, key, run or rank is unknown, or an option is out of range.
        """
        from perfgrove.views.frame_tree import build_frame_tree

        return build_frame_tree(
            self, metric, depth, threshold, limit, sort, hot_path, run, rank, reduce, config, columns
        )

    def plot(self, kind: str = "flame", **options: Any) -> Figure:
        """Draw a chart of the runs.

        | `kind` | Chart | Options |
        |---|---|---|
        | `flame` | Flame graph | `metric`, `of`, `depth`, `limit`, `rank`, `reduce`, `config` |
        | `diff` | Differential flame graph | `baseline`, `by`, and those of `flame` |
        | `histogram` | Distribution over runs or ranks | `node`, `metric`, `over`, `bins`, `rank`, `config` |
        | `box` | Box plot per node | `node`, `metric`, `over`, `top`, `rank`, `config` |
        | `violin` | Violin plot per node | `node`, `metric`, `over`, `top`, `rank`, `config` |
        | `heatmap` | Nodes by runs | `node`, `metric`, `top`, `relative`, `rank`, `config` |
        | `stacked` | Stacked bar per configuration | `metric`, `top`, `share`, `rank`, `config` |
        | `line` | A metric against the key `x` | `x`, `interval`, `log_x`, `log_y`, and those below |
        | `scatter` | A metric against a key or a metric | `x`, `y`, and those below |
        | `parallel` | Parallel coordinates | `keys`, `node`, `metric`, `top`, `rank`, `config` |
        | `series` | Time series | `metric`, `rank`, `top` |

        `line` and `scatter` also take `node`, `color`, `facet`, `metric`, `top`, `rank` and `config`.

        Args:
            kind: The chart type, from the table above.
            **options: The options of `kind`. `metric`, `rank`, `reduce` and `config` are as in `tree`.
                `node` selects nodes by path or pattern, and `top` limits their number. The manual's
                page on charts describes the others.

        Returns:
            A plotly figure.

        Raises:
            PerfgroveError: `kind` or an option is unknown or invalid, or the runs lack the required data.
        """
        from perfgrove.views.registry import draw_chart

        return draw_chart(self, kind, **options)

    def __repr__(self) -> str:
        sizes = ((self.runs, "run"), (self.nodes, "node"), (self.metrics, "metric"))
        return f"<GraphFrame: {', '.join(format_count(len(table), noun) for table, noun in sizes)}>"

    def __str__(self) -> str:
        return str(self.tree())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return self.tree()._repr_html_()


def validate_frames(*values: object) -> None:
    """Raise PerfgroveError, naming the conversion to use, if one of `values` is not a GraphFrame or None."""
    converters = {"Trace": ".fold()", "Thicket": "pg.from_thicket", "GraphFrame": "pg.from_hatchet"}
    converters["Dataset"] = "only stats, hotspots and compare take a scan, and pg.read with where="
    for value in values:
        if value is not None and not isinstance(value, GraphFrame):
            type_name = type(value).__name__
            converter = converters.get(type_name, "pg.read")
            raise PerfgroveError(
                f"expected a perfgrove graph-frame, not this {type_name}: {converter} gives one"
            )
