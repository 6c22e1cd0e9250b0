"""A figure as an HTML page that opens offline, or as PDF, SVG or PNG."""

from __future__ import annotations

import importlib.util
import os
from typing import TYPE_CHECKING, Any

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_list
from perfgrove.model.privacy.sharing import Scrubber
from perfgrove.utils.atomic_write import check_output_path, open_atomic_file, write_text

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.model.result import Result

EXTENSIONS = (".pdf", ".svg", ".png", ".html", ".htm")
STYLE_NAMES = ("screen", "one-column", "two-column")

_CSS_PIXELS_PER_INCH = 96
_SCREEN_PNG_DPI, _PAPER_PNG_DPI = 192, 600
_INSTALL_KALEIDO = "pip install kaleido"
_INSTALL_BROWSER = (
    "Install one (apt install chromium, or run plotly_get_chrome) or set BROWSER_PATH to its executable. "
    "An .html file needs neither"
)


def check_figure_output(path: str | os.PathLike[str], style: str = "screen") -> str:
    """Return the format of `path`. Raise PerfgroveError if a figure cannot be written there in `style`."""
    extension = os.path.splitext(path)[1].lower()
    check_output_path(path)
    if extension not in EXTENSIONS:
        raise PerfgroveError(
            f"cannot write {path}: the file of a figure ends in one of {format_list(EXTENSIONS[:4])}"
        )
    if style not in STYLE_NAMES:
        raise build_unknown_name_error("style", style, STYLE_NAMES)
    if extension.startswith(".htm"):
        return "html"
    if importlib.util.find_spec("kaleido") is None:
        raise PerfgroveError(
            f"cannot write {path}: PDF, SVG and PNG need Kaleido and Chrome or Chromium. "
            f"Run {_INSTALL_KALEIDO}. An .html file needs neither"
        )
    return extension[1:]


def write_figure(
    figure: Figure,
    path: str | os.PathLike[str],
    *,
    style: str = "screen",
    greyscale: bool = False,
    height: float | None = None,
) -> None:
    """Write the figure without user names and home directories. `height` is in inches."""
    import plotly.io

    from perfgrove.render.charts.export_style import apply_export_style

    file_format = check_figure_output(path, style)
    if height is not None and not (isinstance(height, int | float) and 0.5 <= height <= 100):
        raise PerfgroveError(f"height is in inches, from 0.5 to 100; got {height!r}")
    figure = Scrubber().scrub_figure(figure)
    if file_format == "html" and (style, greyscale, height) == ("screen", False, None):
        return write_text(path, figure.to_html(config={"displaylogo": False}))
    document, density = apply_export_style(figure, style, greyscale=greyscale, height=height)
    if file_format == "html":
        return write_text(path, plotly.io.to_html(document, config={"displaylogo": False}))
    png_dpi = _SCREEN_PNG_DPI if style == "screen" else _PAPER_PNG_DPI
    scale = (png_dpi if file_format == "png" else _CSS_PIXELS_PER_INCH) / density
    content = _render_image(type(figure)(document, skip_invalid=True).to_dict(), file_format, scale, path)
    with open_atomic_file(path) as file:
        file.write(content)


def write_result_chart(
    result: Result,
    path: str | os.PathLike[str],
    *,
    style: str = "screen",
    greyscale: bool = False,
    height: float | None = None,
) -> None:
    write_figure(result.plot(), path, style=style, greyscale=greyscale, height=height)


def _render_image(
    document: dict[str, Any], file_format: str, scale: float, path: str | os.PathLike[str]
) -> bytes:
    import kaleido

    if not hasattr(kaleido, "calc_fig_sync"):
        raise PerfgroveError(f"cannot write {path}: Kaleido is older than version 1. Run {_INSTALL_KALEIDO}")
    from kaleido import errors

    size = {name: document["layout"][name] for name in ("width", "height")}
    # By default Kaleido downloads MathJax, and prints with margins that clip the bottom of a wide figure.
    page = kaleido.PageGenerator(mathjax=False)
    page.header += "<style>@page { margin: 0 } img { display: block }</style>"
    try:
        return kaleido.calc_fig_sync(
            document, {"format": file_format, "scale": scale, **size}, kopts={"page_generator": page}
        )
    except errors.ChromeNotFoundError:
        raise PerfgroveError(
            f"cannot write {path}: Kaleido found neither Chrome nor Chromium. {_INSTALL_BROWSER}"
        ) from None
    except (errors.BrowserFailedError, errors.BrowserClosedError, OSError) as error:
        raise PerfgroveError(
            f"cannot write {path}: Kaleido could not run Chrome or Chromium ({type(error).__name__}). "
            f"{_INSTALL_BROWSER}"
        ) from error
