"""Flags that many commands share, passed through a context variable instead of through each command."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from perfgrove.apps.cli.flags import set_signature


def add_context_option(
    command: Callable[..., None], name: str, annotation: Any, variable: ContextVar[Any]
) -> Callable[..., None]:
    """Return `command` with the flag `name`, whose value is in `variable` while the command runs."""
    flag = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
    parameters = [*inspect.signature(command, eval_str=True).parameters.values(), flag]

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        token = variable.set(arguments.pop(name))
        try:
            command(**arguments)
        finally:
            variable.reset(token)

    return set_signature(run_command, parameters)
