"""The region library for C, C++ and Fortran, whose sources are compiled with the user's program."""

from __future__ import annotations

from pathlib import Path

from perfgrove.errors import PerfgroveError
from perfgrove.utils.atomic_write import write_text

SOURCE_DIRECTORY = Path(__file__).parent
HEADER_FILE, SOURCE_FILE, FORTRAN_MODULE_FILE = (
    f"roofline_events.{extension}" for extension in ("h", "c", "f90")
)


def build_compiler_arguments(directory: Path = SOURCE_DIRECTORY, *, fortran: bool = False) -> list[str]:
    """Return the compiler arguments that add the library in `directory` to a program."""
    language_arguments = (
        [str(directory / FORTRAN_MODULE_FILE)] if fortran else ["-DROOFLINE_EVENTS", f"-I{directory}"]
    )
    return [*language_arguments, str(directory / SOURCE_FILE), "-pthread"]


def copy_sources(directory: Path) -> None:
    """Copy the library into `directory`, overwriting only earlier copies of it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PerfgroveError(
            f"cannot create the directory {directory}: {str(error.strerror).lower()}"
        ) from None
    sources = {
        directory / name: (SOURCE_DIRECTORY / name).read_text("utf-8")
        for name in (HEADER_FILE, SOURCE_FILE, FORTRAN_MODULE_FILE)
    }
    for path in sources:
        if path.is_file() and b"Part of perfgrove" not in path.read_bytes():
            raise PerfgroveError(f"{path} exists and is not perfgrove's; choose another directory")
    for path, text in sources.items():
        write_text(path, text)
