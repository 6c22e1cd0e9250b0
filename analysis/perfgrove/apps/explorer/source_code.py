"""Format the Python code that reproduces a tab of the explorer."""

from __future__ import annotations

from collections.abc import Sequence

from perfgrove.apps.explorer.references import References
from perfgrove.apps.explorer.state import MethodCall, Reference, ViewState, format_call_chain
from perfgrove.apps.study_selection import StudyRequest
from perfgrove.model.roofs import Roofs


class CodeFormatter:
    """Formats code for the selection `view` and, if not None, the baseline's `baseline_view`."""

    def __init__(self, references: References, view: ViewState, baseline_view: ViewState | None) -> None:
        self._references = references
        views = {"gf": view} if baseline_view is None else {"baseline": baseline_view, "gf": view}
        self._sides = [
            format_call_chain(references.resolve_argument(parameter), side_view.build_selection_calls())
            for parameter, side_view in views.items()
        ]
        module_name = references.get_module_name()
        self._module_name = module_name or "pg"
        self._imports = [] if module_name else ["import perfgrove as pg"]

    def _format_request(self, request: StudyRequest, sides: Sequence[str]) -> str:
        options = {
            name: Reference(self._references.resolve_argument("roofs")) if isinstance(value, Roofs) else value
            for name, value in request.options.items()
        }
        call = MethodCall(f"{self._module_name}.{request.study.name}", options=options)
        return call.format_code(*(sides if request.has_baseline else sides[-1:]))

    def format_study(self, request: StudyRequest, has_chart: bool) -> str:
        result = self._references.choose_unused_name("result")
        statements = [
            f"{result} = {self._format_request(request, self._sides)}",
            f"display({result}.plot(), {result})" if has_chart else f"display({result})",
        ]
        return "; ".join([*self._imports, *statements])

    def format_tree_tab(
        self,
        tree_call: MethodCall,
        comparison: StudyRequest | None,
        chart_calls: Sequence[tuple[bool, MethodCall]],
    ) -> str:
        """Return the code of the tree, of the selection or its `comparison`, and of the tab's charts.

        Args:
            chart_calls: Whether each call is made on the baseline, and the call.
        """
        statements, sides = list(self._imports) if comparison else [], list(self._sides)
        for index, stem in zip(range(-1, -len(sides) - 1, -1), ("view", "baseline_view"), strict=False):
            if not sides[index].isidentifier():
                name = self._references.choose_unused_name(stem)
                statements.append(f"{name} = {sides[index]}")
                sides[index] = name
        tree_source = sides[-1]
        if comparison:
            tree_source = self._references.choose_unused_name("result")
            statements.append(f"{tree_source} = {self._format_request(comparison, sides)}")
        expressions = [format_call_chain(tree_source, [tree_call])]
        for is_baseline, call in chart_calls:
            target = tree_source if call.name == "flame" else sides[0 if is_baseline else -1]
            expressions.append(format_call_chain(target, [call]))
        return "; ".join([*statements, f"display({', '.join(expressions)})"])
