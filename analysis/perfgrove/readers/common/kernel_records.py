"""Validate kernel records and build a GraphFrame from them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from perfgrove.errors import PerfgroveError, ReadError
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Metric
from perfgrove.model.roofs import ROOFS_KEY, Roofs
from perfgrove.model.work_metrics import add_total_columns, declare_work_metrics
from perfgrove.utils.arrays import Floats, Ints
from perfgrove.utils.notes import Note

GIGA = 1e9


def build_kernel_frame(
    paths: PathInterner,
    node: Ints,
    columns: Mapping[str, Floats],
    run: Mapping[str, Any],
    notes: Iterable[Note] = (),
    roofs: Roofs | None = None,
    other_metrics: Iterable[Metric] = (),
) -> GraphFrame:
    """Build one run from its kernel records. All-NaN columns are dropped.

    `other_metrics` defines the columns that are neither standard metrics nor work.
    """
    if not len(node):
        raise ReadError(run["source"], "it contains no kernel that ran")
    for name, values in columns.items():
        if (is_invalid := (values < 0) | (values > 1e100)).any():
            row = int(is_invalid.argmax())
            raise ReadError(run["source"], f"{name} of {paths.names[node[row]][:60]!r} is {values[row]:g}")
    present_columns = add_total_columns(
        {name: values for name, values in columns.items() if not np.isnan(values).all()}
    )
    if not present_columns:
        raise ReadError(run["source"], "it contains neither times nor counts")
    metadata = {**run, ROOFS_KEY: roofs.to_text()} if roofs else run
    return build_frame(
        paths,
        {"node": node, **present_columns},
        [metadata],
        [*declare_work_metrics(present_columns), *other_metrics],
        notes,
    )


def intern_flat_names(names: Sequence[str]) -> tuple[PathInterner, Ints]:
    """Intern each of `names` as a root node."""
    paths = PathInterner()
    return paths, paths.add_tree(names, [-1] * len(names))[:-1]


def transpose_records(records: Sequence[Mapping[str, float]]) -> dict[str, Floats]:
    names = dict.fromkeys(name for record in records for name in record)
    return {name: np.array([record.get(name, np.nan) for record in records], float) for name in names}


@contextmanager
def translate_structure_errors(path: str, format_name: str) -> Iterator[None]:
    """Convert the exceptions from traversing a malformed document into a ReadError for `path`."""
    try:
        yield
    except ReadError:
        raise
    except PerfgroveError as error:
        raise ReadError(path, str(error)) from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:120]
        raise ReadError(path, f"this does not have the structure of {format_name}: {detail}") from None
