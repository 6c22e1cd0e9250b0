"""`--scheduler`: read the inputs on a Dask cluster."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated, Any

import typer

from perfgrove.apps.cli.context_option import add_context_option
from perfgrove.errors import PerfgroveError

_address: ContextVar[str | None] = ContextVar("scheduler", default=None)
_client: ContextVar[Any] = ContextVar("client", default=None)


def add_scheduler_option(command: Callable[..., None], panel: str) -> Callable[..., None]:
    """Return `command` with a `--scheduler` flag. While it runs, `get_executor` returns the client."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        with _connect_client() as client:
            token = _client.set(client)
            try:
                command(**arguments)
            finally:
                _client.reset(token)

    help_text = "Read through a running Dask cluster: its scheduler's address, or its scheduler file."
    annotation = Annotated[str | None, typer.Option(metavar="ADDRESS", help=help_text, rich_help_panel=panel)]
    return add_context_option(run_command, "scheduler", annotation, _address)


def get_executor() -> Any:
    return _client.get()


@contextmanager
def _connect_client() -> Iterator[Any]:
    """Yield a client of the running command's `--scheduler`, or None without that flag."""
    if (address := _address.get()) is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise PerfgroveError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    # Dask starts a local cluster without an address, and blocks indefinitely on a missing file.
    is_file = os.path.isfile(address)
    if not is_file and ":" not in address:
        raise PerfgroveError(
            f"--scheduler takes an address such as tcp://HOST:8786, or a file; not {address!r}"
        )
    try:
        client = Client(**{"scheduler_file" if is_file else "address": address}, set_as_default=False)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PerfgroveError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    try:
        if not client.nthreads():
            print("note: The Dask cluster has no worker yet; waiting for one.", file=sys.stderr)
        yield client
    finally:
        client.close()
