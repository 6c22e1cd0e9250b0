"""`perfgrove compare`."""

from __future__ import annotations

from typing import Any

from perfgrove.apps.cli import options, plot_option
from perfgrove.apps.cli.flags import add_flags_from
from perfgrove.errors import PerfgroveError
from perfgrove.model.graphframe import GraphFrame
from perfgrove.studies.compare.study import Comparison, compare

_TREE_OPTIONS = ("depth", "threshold", "limit", "sort", "hot_path", "columns")


@add_flags_from(Comparison.tree, help_source=GraphFrame.tree)
@add_flags_from(compare)
def run_command(
    paths: options.Paths,
    where: options.Where = None,
    select: options.Select = None,
    on_error: options.OnError = "raise",
    format: options.Format = "table",
    **study_options: Any,
) -> None:
    """Compare runs with a baseline, node by node: slower in red, faster in blue.

    Give two paths, the baseline and then the candidate; or any paths and --by KEY to compare the
    values of that key. Matching configurations are paired, and RAJAPerf kernels compare per rep.
    """
    options.check_format(format)
    tree_options = {name: study_options.pop(name) for name in _TREE_OPTIONS}
    if study_options["by"]:
        result = compare(*options.load_datasets([paths], where, select, on_error), **study_options)
    elif len(paths) == 2:
        sides = options.load_datasets([[path] for path in paths], where, select, on_error)
        result = compare(*sides, **study_options)
    else:
        raise PerfgroveError(
            f"compare takes two paths, the baseline and the candidate, or --by KEY; it got {len(paths)}"
        )
    if format == "table":
        tree = result.tree(**tree_options)
        plot_option.write_requested_chart(result)
        print(tree.text(notes=False))
        options.print_notes(tree.notes)
    else:
        options.print_result(result, format)
