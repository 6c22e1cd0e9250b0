"""Turn a misspelled option into an error that names the valid ones."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from perfgrove.errors import PerfgroveError

Parameters = ParamSpec("Parameters")
ReturnType = TypeVar("ReturnType")


def validate_options(function: Callable[Parameters, ReturnType]) -> Callable[Parameters, ReturnType]:
    """Decorate `function` so that invalid arguments raise PerfgroveError, not TypeError."""

    @functools.wraps(function)
    def call_validated(*args: Parameters.args, **kwargs: Parameters.kwargs) -> ReturnType:
        signature = inspect.signature(function)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            options = ", ".join(name for name in signature.parameters if name != "self") or "none"
            raise PerfgroveError(f"{function.__name__}: {error}. Its options are: {options}") from None
        return function(*args, **kwargs)

    return call_validated
