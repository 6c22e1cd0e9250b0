"""Dataset: runs whose rows stay on disk, and reductions over its configurations."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import format_count
from perfgrove.model.builder import build_row_table
from perfgrove.model.design.assignment import declare_roles
from perfgrove.model.design.run_totals import KERNEL_SET_HASH
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import parse_metric_table
from perfgrove.model.operations.concat import concat_frames
from perfgrove.model.operations.derived_metrics import recompute_formulas
from perfgrove.model.operations.projection import list_required_metrics
from perfgrove.model.reduction import MissingRankError
from perfgrove.model.suite_jobs import Repeats, assign_repeats
from perfgrove.readers.dataset import summary
from perfgrove.readers.dataset.shuffle import Partition, generate_shard_rows, run_tasks
from perfgrove.utils.arrays import Groups, Ints, Mask, concat_ranges
from perfgrove.utils.notes import deduplicate_notes

if TYPE_CHECKING:
    import pyarrow as pa

# A study needs 150 to 400 bytes per row of eight columns.
MAX_SHARD_CELLS = 12_000_000


class Shard(NamedTuple):
    """All runs of some groups, in memory.

    Attributes:
        group_of_run: Each run's group, numbered from 0 in the dataset's order.
        repeats: The repeats of each group.
        pairs: Two rows with the groups of each pair, if pairs were requested.
    """

    gf: GraphFrame
    group_of_run: Ints
    repeats: Repeats
    pairs: Ints


Reducer = Callable[[Shard], Sequence[pd.DataFrame]]
"""Returns tables whose columns `run`, `original run`, `group` and `pair` hold indices within the shard."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """The runs of a directory of snapshots, from `pg.scan`. `stats`, `hotspots` and `compare` take one.

    Attributes:
        outline: A GraphFrame with the call tree, metrics, notes, roles and varying metadata of all runs.
            If there are `partitions`, its `data` has only one row per run, with the total times.
        partitions: Where the rows are stored. Empty if `outline` holds them all.
        row_counts: The number of stored rows of each run.
        constant_keys: In one row, the metadata that `outline` omits because all runs share it.
        executor: Where partitions are read and reduced. None means in this process.
    """

    outline: GraphFrame
    partitions: Sequence[Partition] = ()
    row_counts: Ints = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    constant_keys: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)
    executor: Executor | None = None

    def __repr__(self) -> str:
        sizes = [(self.outline.runs, "run"), (self.outline.nodes, "node"), (self.partitions, "partition")]
        return f"<Dataset: {', '.join(format_count(len(items), noun) for items, noun in sizes)}>"

    def with_roles(self, roles: Mapping[str, str] | None = None, /, **keyword_roles: str) -> Dataset:
        """Declare the role of metadata keys, as `GraphFrame.with_roles` does.

        Args:
            roles: The role of each key.
            **keyword_roles: Roles given as keyword arguments.

        Returns:
            A new Dataset with these roles.

        Raises:
            PerfgroveError: A key or a role is unknown.
        """
        declared = {**(roles or {}), **keyword_roles}
        dataset = include_keys(self, list(declared))
        return dataclasses.replace(dataset, outline=declare_roles(dataset.outline, declared))


def include_keys(dataset: Dataset, *key_lists: Keys) -> Dataset:
    """Return `dataset` with those of the given keys that are constant in its outline too."""
    names = [key for keys in key_lists for key in ([keys] if isinstance(keys, str) else keys or ())]
    included = dataset.constant_keys.columns.intersection(names)
    if included.empty:
        return dataset
    runs = dataset.outline.runs
    runs = pd.concat([runs, summary.repeat_row(dataset.constant_keys[included], len(runs))], axis=1)
    return dataclasses.replace(
        dataset,
        outline=dataclasses.replace(dataset.outline, runs=runs),
        constant_keys=dataset.constant_keys.drop(columns=included),
    )


def filter_dataset(dataset: Dataset, keep: Mask) -> Dataset:
    """Return the runs in the mask `keep`."""
    if keep.all():
        return dataset
    partitions, start = [], 0
    for partition in dataset.partitions:
        is_selected = partition.is_selected.copy()
        end = start + int(is_selected.sum())
        is_selected[partition.is_selected], start = keep[start:end], end
        partitions.append(partition._replace(is_selected=is_selected))
    index = pd.RangeIndex(int(keep.sum()), name="run")
    data = dataset.outline.data[keep].reset_index(drop=True).assign(run=np.arange(len(index), dtype=np.int32))
    outline = dataclasses.replace(dataset.outline, runs=dataset.outline.runs[keep].set_axis(index), data=data)
    return dataclasses.replace(
        dataset, outline=outline, partitions=partitions, row_counts=dataset.row_counts[keep]
    )


def concat_datasets(datasets: Sequence[Dataset]) -> Dataset:
    """Return the runs of all `datasets`, with roles that are still to be assigned."""
    if not any(dataset.partitions for dataset in datasets):
        return Dataset(concat_frames([dataset.outline for dataset in datasets]))
    summaries = []
    partitions: list[Partition] = []
    for dataset in datasets:
        gf, metrics = dataset.outline, parse_metric_table(dataset.outline.metrics)
        if dataset.partitions:
            totals = gf.data.filter([*summary.TOTAL_METRICS, KERNEL_SET_HASH])
            summaries.append(
                summary.Summary(
                    summary.build_schema(gf, metrics.values()),
                    gf.runs,
                    dataset.constant_keys,
                    {str(name): column.to_numpy() for name, column in totals.items()},
                    dataset.row_counts,
                )
            )
        else:
            summaries.append(summary.summarize_frame(gf, metrics.values()))
        partitions += dataset.partitions or [Partition(gf, np.ones(len(gf.runs), bool), metrics)]
    outline, constant_keys = summary.build_outline(summaries)
    row_counts = np.concatenate([part.row_counts for part in summaries])
    executor = next((dataset.executor for dataset in datasets if dataset.executor), None)
    return Dataset(outline, partitions, row_counts, constant_keys, executor)


def reduce_dataset(
    dataset: Dataset,
    reducer: Reducer,
    group_of_run: Ints,
    metric_names: Sequence[str],
    *,
    pairs: Ints | None = None,
    needs_extremes: bool = True,
) -> tuple[list[pd.DataFrame], Repeats]:
    """Apply `reducer` to shards of whole groups, and return its concatenated tables and the groups' repeats.

    Runs in memory are a single shard, so both cases run the same code.

    Args:
        metric_names: The metrics that `reducer` reads.
        pairs: Two rows with the groups that must be in one shard. Other groups are then not loaded.
        needs_extremes: Whether `reducer` reads the minimum and maximum over ranks.
    """
    gf, run_counts = dataset.outline, np.bincount(group_of_run)
    units = np.arange(len(run_counts))[None] if pairs is None else pairs
    if not dataset.partitions:
        repeats = assign_repeats(gf, group_of_run)
        return list(reducer(Shard(gf, group_of_run, repeats, units))), repeats

    names = list_required_metrics(parse_metric_table(gf.metrics), metric_names, with_extremes=needs_extremes)
    unit_slices = _pack_units(units, np.bincount(group_of_run, dataset.row_counts) * (len(names) + 3))
    members = Groups(group_of_run)
    groups_by_shard = [np.unique(units[:, unit_slice]) for unit_slice in unit_slices]
    runs_by_shard = [
        np.sort(members.order[concat_ranges(members.starts[groups], members.sizes[groups])])
        for groups in groups_by_shard
    ]
    shards = list(zip(unit_slices, groups_by_shard, runs_by_shard, strict=True))

    def create_tasks() -> Iterator[Callable[[], _ShardResult]]:
        paths = pd.Index(gf.paths, dtype=object)
        tables = generate_shard_rows(dataset.partitions, runs_by_shard, paths, names, dataset.executor)
        for (unit_slice, groups, runs), rows in zip(shards, tables, strict=True):
            run_table = gf.runs.take(runs).set_axis(pd.RangeIndex(len(runs), name="run"))
            schema = dataclasses.replace(gf, runs=run_table, data=gf.data[:0], metrics=gf.metrics.loc[names])
            indices = (
                np.searchsorted(groups, group_of_run[runs]),
                np.searchsorted(groups, units[:, unit_slice]),
            )
            yield partial(_reduce_shard, reducer, schema, rows, *indices)

    repeats = Repeats(np.zeros(len(group_of_run), np.int64), run_counts, [])
    parts, errors = [], []
    results = run_tasks("Reducing", create_tasks(), len(shards), dataset.executor)
    for (unit_slice, groups, runs), (tables, shard_repeats) in zip(shards, results, strict=True):
        repeats.repeat_of_run[runs], repeats.counts[groups] = shard_repeats[:2]
        repeats.notes[:] = deduplicate_notes([*repeats.notes, *shard_repeats.notes])
        if isinstance(tables, MissingRankError):
            errors.append(tables)
            continue
        pair_indices = np.arange(unit_slice.start, unit_slice.stop)
        index_maps = {"run": runs, "original run": runs, "group": groups, "pair": pair_indices}
        parts.append([_map_indices(table, index_maps) for table in tables])
    if not parts:
        raise errors[0]
    return [_concat_tables(tables) for tables in zip(*parts, strict=True)], repeats


_ShardResult = tuple[Sequence[pd.DataFrame] | MissingRankError, Repeats]


def _pack_units(units: Ints, cell_counts: np.ndarray) -> list[slice]:
    """Return runs of consecutive columns of `units` whose distinct groups fit in a shard."""
    slices, start, shard_cells = [], 0, 0.0
    shard_groups: set[int] = set()
    for index, groups in enumerate(map(set, units.T.tolist())):
        added_cells = sum(cell_counts[group] for group in groups - shard_groups)
        if shard_groups and shard_cells + added_cells > MAX_SHARD_CELLS:
            slices.append(slice(start, index))
            start, shard_cells, shard_groups = index, 0.0, set()
            added_cells = sum(cell_counts[group] for group in groups)
        shard_cells += added_cells
        shard_groups |= groups
    return [*slices, slice(start, units.shape[1])]


def _reduce_shard(
    reducer: Reducer, schema: GraphFrame, rows: pa.Table, group_of_run: Ints, pairs: Ints
) -> _ShardResult:
    data = build_row_table({name: rows[name].to_numpy() for name in rows.column_names})
    gf = recompute_formulas(dataclasses.replace(schema, data=data))
    repeats = assign_repeats(gf, group_of_run)
    try:
        return reducer(Shard(gf, group_of_run, repeats, pairs)), repeats
    except MissingRankError as error:
        # It is an error only if no other shard has the rank either.
        return error, repeats


def _map_indices(table: pd.DataFrame, index_maps: Mapping[str, Ints]) -> pd.DataFrame:
    return table.assign(
        **{name: indices[table[name]] for name, indices in index_maps.items() if name in table}
    )


def _concat_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
    return table.sort_values("run", kind="stable", ignore_index=True) if "run" in table else table
