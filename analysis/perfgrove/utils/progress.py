"""A progress bar for slow operations in interactive sessions."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_DISPLAY_DELAY_SECONDS = 1.0


@contextmanager
def show_progress(title: str, total: int, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Yield a callback that adds to the completed amount.

    With `show=None`, the bar appears only in a terminal or notebook, after `_DISPLAY_DELAY_SECONDS`.
    """
    if show is None:
        display_time = time.monotonic() + _DISPLAY_DELAY_SECONDS
        show = _is_interactive()
    else:
        display_time = 0.0
    completed = 0
    bar: Any = None

    def advance_progress(amount: int) -> None:
        nonlocal completed, bar
        completed += amount
        if bar is None and show and time.monotonic() >= display_time:
            from rich.console import Console
            from rich.progress import MofNCompleteColumn, Progress

            columns = (*Progress.get_default_columns(), MofNCompleteColumn())
            bar = stack.enter_context(
                Progress(
                    *columns,
                    console=Console(stderr=True),
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
            )
            bar.add_task(title, total=total)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=completed)

    with ExitStack() as stack:
        yield advance_progress


@contextmanager
def show_activity(show: bool | None) -> Iterator[Callable[[str], None]]:
    """Yield a callback that names the current step of an operation whose duration is unknown.

    With `show=None`, the step and its elapsed time appear only in a terminal or notebook.
    """
    if not (_is_interactive() if show is None else show):
        yield lambda description: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    with Progress(
        SpinnerColumn(),
        "{task.description}",
        TimeElapsedColumn(),
        console=Console(stderr=True),
        refresh_per_second=2,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as display:
        task = display.add_task("", total=None)
        yield lambda description: display.reset(task, description=description)


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or sys.stderr.isatty()
