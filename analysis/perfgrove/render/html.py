"""Render the HTML templates, with autoescaping."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from perfgrove.render.palette import COLOURS
from perfgrove.utils.text import escape_unprintable

if TYPE_CHECKING:
    from jinja2 import Environment

MAX_TOOLTIP_LENGTH = 240


def truncate_path(path: str) -> str:
    """Return the last components of a long path. The full paths of a deep tree total hundreds of MB."""
    start = path.rfind("/", 0, -MAX_TOOLTIP_LENGTH)
    return f"…{path[start:]}" if start > 0 else path


@cache
def _get_environment() -> Environment:
    from jinja2 import Environment, PackageLoader

    environment = Environment(
        loader=PackageLoader("perfgrove.render"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals["colours"] = COLOURS
    environment.filters["printable"] = escape_unprintable
    return environment


def render_template(template: str, **values: Any) -> str:
    return _get_environment().get_template(template).render(**values)
