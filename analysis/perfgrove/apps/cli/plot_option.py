"""`--plot FILE`: write the chart of a command's Result."""

from __future__ import annotations

import html
import inspect
import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perfgrove.apps.cli.context_option import add_context_option
from perfgrove.errors import PerfgroveError

if TYPE_CHECKING:
    from perfgrove.model.result import Result

_PANEL = "Chart"
_KEY_LIST_OPTIONS = ("color", "facet")
_FLAGS: dict[str, tuple[Any, str, str | None, str]] = {
    "plot": (str, "--plot --chart", "FILE", "Also write the chart: .pdf, .svg, .png or .html."),
    "plot_option": (
        list[str],
        "--plot-option",
        "NAME=VALUE",
        "An option of the chart, such as node=solve, color=variant or facet=algorithm,size. May be repeated.",
    ),
    "plot_style": (str, "--plot-style", "STYLE", "screen, or one-column or two-column for a paper."),
    "greyscale": (bool, "--greyscale", None, "Write the chart in greyscale."),
}
_values: dict[str, ContextVar[Any]] = {name: ContextVar(name, default=None) for name in _FLAGS}


def add_plot_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the chart's flags to `command`, which must call `write_requested_chart` or `print_result`."""

    def run_command(**arguments: Any) -> None:
        _check_flags()
        command(**arguments)

    run_command.__doc__ = command.__doc__
    run_command.__signature__ = inspect.signature(command, eval_str=True)  # type: ignore[attr-defined]
    decorated: Callable[..., None] = run_command
    for name, (value_type, flag, metavar, help_text) in _FLAGS.items():
        option = typer.Option(*flag.split(), metavar=metavar, help=help_text, rich_help_panel=_PANEL)
        decorated = add_context_option(decorated, name, Annotated[value_type | None, option], _values[name])
    return decorated


def get_plot_path() -> str | None:
    return _values["plot"].get()


def _check_flags() -> None:
    """Reject invalid flags before the inputs are read, which can be slow."""
    if (path := get_plot_path()) is not None:
        from perfgrove.writers.figures import check_figure_output

        check_figure_output(path, _values["plot_style"].get() or "screen")
        _parse_plot_options()
    elif flags := [flag for name, (_, flag, *_) in _FLAGS.items() if _values[name].get()]:
        raise PerfgroveError(f"{flags[0]} needs --plot FILE")


def _parse_plot_options() -> dict[str, Any]:
    """Return the keyword arguments of `Result.plot`. A repeated name gives a list."""
    values_by_name: dict[str, list[Any]] = {}
    for assignment in _values["plot_option"].get() or ():
        name, separator, text = (part.strip() for part in assignment.partition("="))
        if not separator:
            raise PerfgroveError(f"--plot-option takes NAME=VALUE, such as color=variant, not {assignment!r}")
        values: list[Any] = [text]
        if name in _KEY_LIST_OPTIONS:
            values = [key.strip() for key in text.split(",")]
        elif name != "node":
            values = [
                int(text)
                if re.fullmatch("-?[0-9]+", text)
                else {"true": True, "false": False}.get(text.lower(), text)
            ]
        values_by_name.setdefault(name, []).extend(values)
    return {name: values[0] if len(values) == 1 else values for name, values in values_by_name.items()}


def write_requested_chart(result: Result) -> None:
    """Write the chart of `result` if the running command got `--plot`."""
    if (path := get_plot_path()) is not None:
        from perfgrove.writers.figures import write_figure

        style, greyscale = _values["plot_style"].get() or "screen", bool(_values["greyscale"].get())
        figure = result.plot(**_parse_plot_options())
        write_figure(figure, path, style=style, greyscale=greyscale)
        if style != "screen":
            # A paper style has no title, which says what the chart omits.
            caption = re.sub(
                "<[^>]*>",
                "",
                figure.layout.title.text.replace("<br><span", ". <span", 1).replace("<br>", " "),
            )
            print(f"caption: {html.unescape(caption)}", file=sys.stderr)
