"""`pg.write`: the file extension selects the format."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_list
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.reduction import Rank
from perfgrove.model.result import Result
from perfgrove.model.roofs import Roofs
from perfgrove.model.trace.trace import Trace
from perfgrove.utils.signatures import validate_options
from perfgrove.writers import figures, folded, roofs_toml, snapshot, tidy, trace_event

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# The writers differ in their signatures, from which mypy infers no common Callable type.
_WRITERS: dict[type, dict[str, Any]] = {
    GraphFrame: {
        ".grove": snapshot.write_snapshot,
        ".parquet": tidy.write_profile,
        ".csv": tidy.write_profile,
        ".csv.gz": tidy.write_profile,
        ".folded": folded.write_folded,
        ".folded.gz": folded.write_folded,
        ".collapsedstack.txt": folded.write_folded,
    },
    Result: dict.fromkeys((".parquet", ".csv", ".csv.gz", ".json", ".md", ".tex"), tidy.write_result)
    | dict.fromkeys(figures.EXTENSIONS, figures.write_result_chart),
    pd.DataFrame: {".tex": tidy.write_latex_table},
    Trace: dict.fromkeys((".json", ".json.gz"), trace_event.write_trace),
    Roofs: {".toml": roofs_toml.write_roofs},
}


@validate_options
def write(
    obj: GraphFrame | Result | Trace | Roofs | Figure | pd.DataFrame,
    path: str | os.PathLike[str],
    *,
    anonymize: bool = False,
    without: Keys = None,
    metrics: Keys = None,
    metadata: Keys = None,
    metric: str | None = None,
    unit: str | None = None,
    rank: Rank | None = None,
    config: Keys = None,
    counters: str | Sequence[str] | None = None,
    style: Literal["screen", "one-column", "two-column"] | None = None,
    greyscale: bool = False,
    height: float | None = None,
) -> None:
    """Write a graph-frame, a study's result, a figure, a trace or roofs. The write is atomic.

    Args:
        obj: The object to write.
        path: The output file. For a graph-frame: `.grove` (a lossless snapshot), `.parquet` or `.csv`
            (a tidy table), or `.folded` (stacks for a flame graph). For a result: `.parquet`, `.csv`,
            `.json`, `.md` or `.tex`. For a figure, or a result's chart: `.pdf`, `.svg`, `.png` or `.html`.
            For a trace: `.json`, or a graph-frame's extension. For roofs: `.toml`. For a DataFrame: `.tex`.
        anonymize: Snapshots, tidy tables and results: replace people, hosts and directories with pseudonyms.
        without: Snapshots: the metadata keys to omit.
        metrics: Tidy tables: the metrics to write. By default, all.
        metadata: Tidy tables: the metadata keys to write. By default, the source, the date, the standard
            keys and those that distinguish the configurations.
        metric: Folded stacks: an additive metric. By default, exclusive time.
        unit: Folded stacks: the time unit, s, ms, us (the default) or ns.
        rank: Folded stacks: a rank number, or mean (the default), max, min or sum over ranks.
        config: Folded stacks: the metadata keys that define a configuration.
        counters: Traces: the counters to write. By default, all.
        style: Figures: `screen` (the default), or `one-column` or `two-column` for a paper.
        greyscale: Figures: use only shades of grey.
        height: Figures: the height in inches. By default it follows from the content.

    Raises:
        PerfgroveError: If the extension or an option does not apply to `obj`, if `path` is an input
            file, or if it cannot be written. PDF, SVG and PNG need Kaleido and a browser.
    """
    arguments = {
        "anonymize": anonymize or None,
        "without": without,
        "metrics": metrics,
        "metadata": metadata,
        "metric": metric,
        "unit": unit,
        "rank": rank,
        "config": config,
        "counters": counters,
        "style": style,
        "greyscale": greyscale or None,
        "height": height,
    }
    options = {name: value for name, value in arguments.items() if value is not None}
    if isinstance(obj, Trace) and os.fspath(path).lower().endswith(tuple(_WRITERS[GraphFrame])):
        obj = obj.fold()
    writer = _get_writer(obj, os.fspath(path))
    valid_names = list(inspect.signature(writer).parameters)[2:]
    for name in options:
        if name not in valid_names:
            raise build_unknown_name_error(f"option for {os.path.basename(path)} named", name, valid_names)
    writer(obj, path, **options)


def _get_writer(obj: object, path: str) -> Callable[..., None]:
    object_type = next((candidate for candidate in _WRITERS if isinstance(obj, candidate)), None)
    if object_type is None:
        from plotly.graph_objects import Figure

        if isinstance(obj, Figure):
            return figures.write_figure
        type_names = format_list(candidate.__name__ for candidate in (*_WRITERS, Figure))
        raise PerfgroveError(f"cannot write a {type(obj).__name__}, only one of: {type_names}")
    for extension, writer in _WRITERS[object_type].items():
        if path.lower().endswith(extension):
            return writer
    extensions = format_list(_WRITERS[object_type], 12)
    raise PerfgroveError(
        f"cannot write {path}: the file of a {object_type.__name__} ends in one of {extensions}"
    )
