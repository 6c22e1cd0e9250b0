"""The return type of every study."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from perfgrove.errors import NotApplicableError
from perfgrove.model.privacy.sharing import Scrubber
from perfgrove.utils.arrays import Mask
from perfgrove.utils.notes import Note, deduplicate_notes, map_note_text
from perfgrove.utils.signatures import validate_options

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.render.tables import Display

ResultType = TypeVar("ResultType", bound="Result")


@dataclass(eq=False, repr=False, kw_only=True)
class Result:
    """The output of a study: a table, findings, notes and a chart.

    Attributes:
        title: The metric, runs, ranks and reduction that the table covers.
        table: The complete result, with a default index.
        notes: Caveats and omissions. Each is a string with a stable `code`.
        findings: The conclusions, in a few sentences.
        units: The display unit of each numeric column: `s`, `%` (for a fraction), `x`, ...
        hidden: The columns that the display omits. CSV and JSON include them.
        shown: A mask of the rows to display, or None for the first rows.
        is_metadata_listing: Whether CSV and JSON keep personal keys, because the table is a list of metadata.
    """

    title: str
    table: pd.DataFrame
    notes: Sequence[Note] = ()
    findings: Sequence[str] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    hidden: Sequence[str] = ()
    shown: Mask | None = None
    is_metadata_listing: bool = False

    def __init_subclass__(cls) -> None:
        if "plot" in vars(cls):
            cls.plot = validate_options(cls.plot)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        self.notes = deduplicate_notes(self.notes)

    def plot(self, *args: Any, **options: Any) -> Figure:
        """Draw the result.

        Args:
            *args: The positional options of the study's chart.
            **options: The keyword options of the study's chart.

        Returns:
            A plotly figure.

        Raises:
            NotApplicableError: The result has no chart.
        """
        raise NotApplicableError("this result has no chart")

    def build_display(self) -> Display:
        """Select the part of the table that is displayed.

        Returns:
            The title, findings and units, with the rows in `shown` and without the columns in `hidden`.
        """
        from perfgrove.views.result_display import build_result_display

        return build_result_display(self)

    def scrub_personal_data(self: ResultType, scrubber: Scrubber) -> ResultType:
        """Remove personal keys, user names and home directories, for export.

        Args:
            scrubber: Assigns the pseudonyms.

        Returns:
            A scrubbed copy. Notes keep their codes.
        """
        result = copy.copy(self)
        result.title = scrubber.scrub_text(self.title)
        result.table = scrubber.scrub_table(self.table, droppable=self.hidden)
        result.findings = list(map(scrubber.scrub_note, self.findings))
        result.notes = map_note_text(scrubber.scrub_note, self.notes)
        return result

    def formatted(self, format: str = "table") -> str:
        """Format the result as text. Every format but `table` is an export, without personal data.

        Args:
            format: `table`, `csv`, `json`, `markdown` or `latex`. The last three include the notes.

        Returns:
            The formatted text.

        Raises:
            PerfgroveError: `format` is unknown.
        """
        is_export = format in ("markdown", "latex") or (format != "table" and not self.is_metadata_listing)
        return (self.scrub_personal_data(Scrubber()) if is_export else self).render_text(format)

    def render_text(self, format: str) -> str:
        """Format the result as `formatted` does, but keep personal data.

        Args:
            format: `table`, `csv`, `json`, `markdown` or `latex`.

        Returns:
            The formatted text.

        Raises:
            PerfgroveError: `format` is unknown.
        """
        from perfgrove.views.result_display import format_result

        return format_result(self, format)

    def __repr__(self) -> str:
        from perfgrove.views.result_display import format_result_with_notes

        return format_result_with_notes(self)

    def _repr_html_(self) -> str:
        from perfgrove.views.result_display import format_result_html

        return format_result_html(self)
