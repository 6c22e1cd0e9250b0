"""The `perfgrove` command. Only the requested subcommand is imported."""

from __future__ import annotations

import errno
import importlib
import io
import os
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer

import perfgrove
from perfgrove.apps.cli import commands, options
from perfgrove.apps.cli.flags import Command, add_flags_from
from perfgrove.apps.cli.plot_option import add_plot_options
from perfgrove.errors import PerfgroveError, build_unknown_name_error
from perfgrove.studies.registry import Study, get_study, get_study_names

EXIT_BAD_INPUT = 2
EXIT_BROKEN_PIPE = 141
"""The status that a shell reports for a process terminated by SIGPIPE."""
_TRACEBACK_VARIABLE = "PERFGROVE_TRACEBACK"
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_HELP_TEXT = """Read HPC profiles, find their hotspots and compare runs.

New here? Run `perfgrove demo`. With your own data, start with `perfgrove tree PATH`, where PATH is a
profile or a directory of them. `perfgrove design PATH` shows what varies, and
`perfgrove compare PATH --by variant` compares the variants.
"""
_LEADING_COMMANDS = ("demo", "tree", "design", "runs", "hotspots", "compare")


def _list_command_modules() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(commands.__path__)]


def _load_command(name: str) -> Command:
    if name in _list_command_modules():
        return importlib.import_module(f"{commands.__name__}.{name}").run_command
    return _build_study_command(get_study(name))


def _build_study_command(study: Study) -> Command:
    function = study.load_function()

    @add_flags_from(function)
    def run_command(
        paths: options.Paths,
        where: options.Where = None,
        select: options.Select = None,
        on_error: options.OnError = "raise",
        format: options.Format = "table",
        **study_options: Any,
    ) -> None:
        options.check_format(format)
        frames: Sequence[object]
        if study.accepts_dataset:
            frames = options.load_datasets([paths], where, select, on_error)
        elif study.kind == "analysis":
            frames = [options.load_runs(paths, where, select, on_error)]
        elif len(paths) == 2:
            frames = options.load_sides(paths, where, select, on_error)
        else:
            raise PerfgroveError(
                f"{study.name} takes two paths, the baseline and the candidate; it got {len(paths)}"
            )
        options.print_result(function(*frames, **study_options), format)

    return run_command


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"perfgrove {perfgrove.__version__}")
        raise typer.Exit


def _build_app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        help=_HELP_TEXT,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback()
    def handle_global_options(
        version: Annotated[
            bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
        ] = False,
    ) -> None:
        pass

    names = [
        *_LEADING_COMMANDS,
        *sorted({*_list_command_modules(), *get_study_names()} - set(_LEADING_COMMANDS)),
    ]
    if not arguments[0].startswith("-"):
        if arguments[0] not in names:
            raise build_unknown_name_error("command", arguments[0], names)
        names = [arguments[0]]
    elif arguments[0] == "--version":
        names = []
    for name in names:
        command = options.add_input_options(_load_command(name))
        has_chart = name in (*get_study_names(), "gpu")
        app.command(name)(add_plot_options(command) if has_chart else command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. It always ends by raising SystemExit."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        _run_app(arguments)
    except PerfgroveError as error:
        _exit_with_error(str(error))
    except MemoryError:
        _exit_with_error("out of memory. Read fewer files at once, or use a machine with more memory")
    except OSError as error:
        if not isinstance(error, BrokenPipeError) and error.errno not in _DISK_FULL_ERRNOS:
            _exit_with_internal_error(error)
        # Redirect stdout, or the flush at interpreter exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(EXIT_BROKEN_PIPE)
        _exit_with_error(f"cannot write the output: {str(error.strerror).lower()}")
    except Exception as error:
        _exit_with_internal_error(error)


def _run_app(arguments: Sequence[str]) -> None:
    try:
        _build_app(arguments)(arguments, prog_name="perfgrove")
    except SystemExit as exit_request:
        # Typer and rich exit with 1 on a broken pipe, but 1 is reserved for a failed check.
        if isinstance(exit_request.__context__, BrokenPipeError):
            raise exit_request.__context__ from None
        # Any other exit code 1 that no command requested, such as Typer's on EOFError, is an error.
        if exit_request.code == 1 and not isinstance(exit_request.__context__, typer.Exit):
            raise SystemExit(EXIT_BAD_INPUT) from None
        raise
    finally:
        sys.stdout.flush()


def _exit_with_internal_error(error: Exception) -> NoReturn:
    """Exit with 2. Python's own exit code for an uncaught exception, 1, would report a regression."""
    if os.environ.get(_TRACEBACK_VARIABLE):
        traceback.print_exception(error)
    _exit_with_error(
        f"internal error: {type(error).__name__}: {error}. Set {_TRACEBACK_VARIABLE}=1 for the traceback"
    )


def _exit_with_error(message: str) -> NoReturn:
    from perfgrove.utils.credentials import redact_secret_shapes
    from perfgrove.utils.text import escape_unprintable

    message = redact_secret_shapes(message)
    print("error:", "\n".join(map(escape_unprintable, message.split("\n"))), file=sys.stderr)
    sys.exit(EXIT_BAD_INPUT)
