"""Generate command-line flags from a function's type hints and Google-style docstring."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import typer

from perfgrove.errors import PerfgroveError

Command = Callable[..., None]

_DEFAULT_HELP = {
    "config": "The keys that define a configuration, instead of the parameters.",
    "rank": "A rank's number, or mean, max, min or sum over ranks.",
    "reduce": "The reduction over repeats: mean, median, min or max.",
    "metric": "The metric to use.",
}
_KEY_LIST_PARAMETERS = ("by", "config")
"""Lists of metadata keys, which are split at commas. A metric name or a pattern may contain a comma."""
_SECTION_HEADING = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Examples?|Notes?):$", re.MULTILINE)


class _Flag(NamedTuple):
    """The flag for one keyword-only parameter.

    Attributes:
        value_types: The types that the parameter, or each item of a repeatable one, accepts.
    """

    parameter: inspect.Parameter
    value_types: frozenset[Any]
    is_repeatable: bool

    @property
    def scalar_type(self) -> type:
        """The type of one value. Anything but a plain number or boolean is passed as text."""
        if self.value_types == {int, float}:
            return float
        return next((scalar for scalar in (bool, int, float) if self.value_types == {scalar}), str)

    def build_typer_parameter(self, help_text: str) -> inspect.Parameter:
        default = self.parameter.default
        has_default = default is not None and default is not self.parameter.empty
        annotation: Any = self.scalar_type
        if self.is_repeatable:
            annotation, help_text = list[str], f"{help_text} May be repeated."
            if has_default:
                default = list(map(str, default if isinstance(default, list | tuple) else [default]))
        elif has_default and annotation is str:
            default = str(default)
        name = self.parameter.name.replace("_", "-")
        option = typer.Option(f"--{name}/--no-{name}" if default is True else f"--{name}", help=help_text)
        return self.parameter.replace(
            annotation=Annotated[annotation | None if default is None else annotation, option],
            default=default,
        )

    def convert_value(self, value: Any) -> Any:
        """Convert typer's value to the function's argument."""
        if self.is_repeatable:
            return self._convert_items(value) if value else None
        if isinstance(value, str) and self.value_types == {int, str} and re.fullmatch("[0-9]+", value):
            return int(value)
        return value

    def _convert_items(self, items: list[str]) -> list[Any]:
        if self.scalar_type is not str or self.parameter.name in _KEY_LIST_PARAMETERS:
            items = ",".join(items).split(",")
        try:
            return list(map(self.scalar_type, items))
        except ValueError:
            name = self.parameter.name.replace("_", "-")
            raise PerfgroveError(f"--{name} takes numbers, not {','.join(items)!r}") from None


def add_flags_from(
    function: Callable[..., Any],
    *,
    exclude: Sequence[str] = (),
    help_source: Callable[..., Any] | None = None,
) -> Callable[[Command], Command]:
    """Return a decorator that adds a flag for each keyword-only parameter of `function`.

    The command receives the converted values through its `**` parameter. Help texts come from the
    `Args:` section of `help_source`, by default `function`.
    """
    help_texts = _DEFAULT_HELP | _parse_argument_help(help_source or function)
    flags = _build_flags(function, exclude)

    def decorate_command(command: Command) -> Command:
        def run_command(**arguments: Any) -> None:
            for flag in flags:
                arguments[flag.parameter.name] = flag.convert_value(arguments[flag.parameter.name])
            command(**arguments)

        parameters = [
            parameter
            for parameter in inspect.signature(command, eval_str=True).parameters.values()
            if parameter.kind != parameter.VAR_KEYWORD
        ]
        parameters += [flag.build_typer_parameter(help_texts.get(flag.parameter.name, "")) for flag in flags]
        run_command.__doc__ = command.__doc__ or _split_docstring(function)[0]
        return set_signature(run_command, parameters)

    return decorate_command


def set_signature(command: Command, parameters: Sequence[inspect.Parameter]) -> Command:
    """Return `command`, with `parameters` as the signature that typer inspects."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _build_flags(function: Callable[..., Any], exclude: Sequence[str]) -> list[_Flag]:
    parameters = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind == parameter.KEYWORD_ONLY and parameter.name not in exclude
    ]
    # Only these annotations are resolved: the others may name types that are imported lazily.
    annotations = {
        parameter.name: parameter.annotation
        for parameter in parameters
        if parameter.annotation is not parameter.empty
    }
    hints = get_type_hints(SimpleNamespace(__annotations__=annotations), inspect.unwrap(function).__globals__)
    flags = []
    for parameter in parameters:
        members = _flatten_union([hints.get(parameter.name, type(parameter.default))])
        sequences = [
            member for member in members if (get_origin(member) or member) in (Sequence, list, tuple)
        ]
        if sequences:
            members = _flatten_union(item for sequence in sequences for item in get_args(sequence))
        flags.append(_Flag(parameter, members, is_repeatable=bool(sequences)))
    return flags


def _flatten_union(hints: Iterable[Any]) -> frozenset[Any]:
    """Return the member types of `hints`, except None. A Literal contributes the types of its values."""
    members: set[Any] = set()
    for hint in hints:
        if get_origin(hint) in (Union, UnionType):
            members |= _flatten_union(get_args(hint))
        elif get_origin(hint) is Literal:
            members |= set(map(type, get_args(hint)))
        else:
            members.add(hint)
    return frozenset(members - {NoneType, Ellipsis})


def _split_docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """Return the text before the first section, and the body of each section by heading."""
    description, *sections = _SECTION_HEADING.split(inspect.getdoc(function) or "")
    return description.strip(), dict(zip(sections[::2], sections[1::2], strict=True))


def _parse_argument_help(function: Callable[..., Any]) -> dict[str, str]:
    section = _split_docstring(function)[1].get("Args", "")
    entries = re.findall(r"^    (\w+):(.*(?:\n        .*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}
