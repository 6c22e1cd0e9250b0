"""`perfgrove sweep`."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from perfgrove.apps.cli import options
from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_count
from perfgrove.utils.credentials import redact_arguments, redact_value
from perfgrove.utils.notes import Note
from perfgrove.utils.text import escape_unprintable, format_quantity

if TYPE_CHECKING:
    from perfgrove.collect.sweep.runner import SweepRunner

EXIT_RUN_FAILED = 1
EXIT_INTERRUPTED = 130


def run_command(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="COMMAND",
            help="After `--`, with {NAME} for a parameter, {repeat} and {folder}. No shell is used.",
            show_default=False,
        ),
    ],
    out: Annotated[str, typer.Option("--out", "-o", metavar="DIRECTORY", help="The output directory.")],
    param: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B", help="A parameter and its values. May be repeated."),
    ] = None,
    repeat: Annotated[int, typer.Option(help="How often to run each combination.")] = 1,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Terminate a run that takes longer than this.")
    ] = None,
    cali_config: Annotated[
        str | None, typer.Option(metavar="CONFIG", help="Set CALI_CONFIG, for example to spot.")
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="Set a variable: OMP_NUM_THREADS={threads}. May be repeated."
        ),
    ] = None,
    on_change: Annotated[
        str,
        typer.Option(
            metavar="stop|rerun|keep",
            help="What to do with finished runs if the program or an input file has changed.",
        ),
    ] = "stop",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the commands and run nothing.")] = False,
) -> None:
    """Run a command for every combination of parameters, each run in its own directory.

    Reading the output directory then gives the parameters as metadata. The same command again resumes a sweep
    that was interrupted, and retries failed runs. The exit code is 1 if a run failed.
    """
    from perfgrove.collect.sweep.plan import Plan, parse_assignments, parse_parameters
    from perfgrove.collect.sweep.runner import CHANGE_POLICIES, SweepRunner, lock_directory

    if timeout is not None and not timeout > 0:
        raise PerfgroveError(f"--timeout takes a positive number of seconds, not {timeout:g}")
    if on_change not in CHANGE_POLICIES:
        raise build_unknown_name_error("--on-change choice", on_change, CHANGE_POLICIES)
    assignments = [*(env or ()), *([] if cali_config is None else [f"CALI_CONFIG={cali_config}"])]
    variables = parse_assignments("--env", assignments, "OMP_NUM_THREADS=4")
    plan = Plan(arguments, parse_parameters(param or ()), repeat, variables)
    options.print_notes(
        Note(
            "unused-parameter",
            f"Neither the command nor --env has {{{name}}}, so all its values run the same command.",
        )
        for name in plan.unused_parameters
    )
    runner = SweepRunner(plan, out, on_change)
    options.print_notes(runner.notes)
    if dry_run:
        _print_commands(runner)
        return
    for run in runner.get_remaining_runs():
        if run.repeat == 1:
            runner.build_launch(run).check_program()
    with lock_directory(out), _convert_signals_to_interrupt():
        try:
            failure_count = _execute_runs(SweepRunner(plan, out, on_change), timeout)
        except KeyboardInterrupt:
            _print_progress("interrupted. The same command resumes the sweep.")
            raise typer.Exit(EXIT_INTERRUPTED) from None
    summary = f"{len(plan) - failure_count:,} of {format_count(len(plan), 'run')} done"
    if failure_count:
        print(f"{summary}. Failed runs are not read; the same command retries them.")
        raise typer.Exit(EXIT_RUN_FAILED)
    print(f"{summary}. See them with: perfgrove runs {escape_unprintable(shlex.quote(out))}")


def _print_progress(text: str, end: str = "\n") -> None:
    print(escape_unprintable(text), end=end, file=sys.stderr, flush=True)


def _print_commands(runner: SweepRunner) -> None:
    runs = runner.get_remaining_runs()
    for run in runs:
        launch = runner.build_launch(run)
        variables = [
            f"{name}={shlex.quote(redact_value(f'env.{name}', value))}"
            for name, value in launch.variables.items()
        ]
        print(
            escape_unprintable(
                " ".join(
                    [
                        f"{os.path.relpath(launch.directory)}:",
                        *variables,
                        shlex.join(redact_arguments(launch.arguments)),
                    ]
                )
            )
        )
    options.print_notes(
        [Note("dry-run", f"{len(runs):,} of {format_count(len(runner.plan), 'run')} to do. Nothing was run.")]
    )


def _execute_runs(runner: SweepRunner, timeout: float | None) -> int:
    """Execute the remaining runs, print a progress line for each, and return the failure count."""
    from perfgrove.readers.sweep_records import DONE, LOG_FILE

    if orphan_count := runner.terminate_orphans():
        _print_progress(
            f"Terminated {format_count(orphan_count, 'orphan')} that a killed sweep left running."
        )
    runs, run_count = runner.get_remaining_runs(), len(runner.plan)
    if len(runs) < run_count:
        _print_progress(f"{run_count - len(runs):,} of {format_count(run_count, 'run')} were done before.")
    label_width = max((len(run.label) for run in runs), default=0)
    failure_count, elapsed_seconds = 0, 0.0
    reported_paths: set[str] = set()
    for run_number, run in enumerate(runs, 1):
        counter = f"{run_count - len(runs) + run_number:{len(str(run_count))}}/{run_count}"
        _print_progress(f"[{counter}] {run.label:{label_width}}", end="  ")
        try:
            run_result = runner.execute_run(run, timeout)
        except PerfgroveError:
            _print_progress("stopped")
            raise
        elapsed_seconds += run_result.seconds
        status_text = f"{run_result.status} after {format_quantity(run_result.seconds, 's')}"
        if run_result.status != DONE:
            failure_count += 1
            log_path = os.path.relpath(runner.get_run_directory(run) / LOG_FILE)
            status_text += f"{f' ({run_result.cause})' if run_result.cause else ''}; see {log_path}"
        elif (minutes := round(elapsed_seconds / run_number * (len(runs) - run_number) / 60)) > 0:
            status_text += f"; about {minutes:,} min left"
        _print_progress(status_text)
        options.print_notes(
            Note(
                "shared-file-modified",
                f"The run changed {path}, which all runs share. If it is an output, write {{folder}}/{path}.",
            )
            for path in run_result.modified_paths
            if path not in reported_paths
        )
        reported_paths.update(run_result.modified_paths)
    return failure_count


@contextlib.contextmanager
def _convert_signals_to_interrupt() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM and SIGHUP, unless they are ignored, as under `nohup`."""
    signal_numbers = [
        number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL
    ]
    for signal_number in signal_numbers:
        signal.signal(signal_number, signal.default_int_handler)
    try:
        yield
    finally:
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_DFL)
