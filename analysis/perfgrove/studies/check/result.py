"""The result of `check`, and its output formats for terminals, pull requests and CI servers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from perfgrove.errors import build_unknown_name_error
from perfgrove.model.privacy.sharing import Scrubber
from perfgrove.model.result import Result
from perfgrove.render import junit, palette, tables
from perfgrove.studies.check import verdicts
from perfgrove.studies.check.summary import format_ratio_interval
from perfgrove.studies.check.verdicts import FAILED, PASSED, UNDECIDED, CheckVerdict
from perfgrove.utils.text import format_quantity, truncate_middle
from perfgrove.views.chart_data import check_count

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

FORMATS = (*tables.FORMATS, "junit")
_EXIT_CODES = {PASSED: 0, FAILED: 1, UNDECIDED: 3}
_MAX_NAME_LENGTH = 2000
_COLOURS: dict[str, str] = {
    **dict.fromkeys(verdicts.FAILING, palette.COLOURS["one-sided"]),
    verdicts.REGRESSED: palette.RED,
    verdicts.SUSPECT: palette.ORANGE,
    verdicts.IMPROVED: palette.BLUE,
    verdicts.INCONCLUSIVE: palette.GREY,
    verdicts.UNCHANGED: palette.TEAL,
}


@dataclass(eq=False, repr=False, kw_only=True)
class Check(Result):
    """The result of `check`. The table has one row per cell, sorted by severity.

    Attributes:
        verdict: `passed`, `failed` or `undecided`.
        reason: A short explanation of `verdict`.
        overall: One row per configuration and metric: the change of its total or its typical kernel.
        detectable: The minimum slowdown of a median cell that is detected with 80% power, as a fraction.
        runs_needed: The estimated runs per side that detect twice the margin with that power.
        labels: The configuration label of each row of `table`.
        overall_labels: The configuration label of each row of `overall`.
        margin: The policy's default margin, as a fraction.
        has_several_metrics: Whether more than one metric was tested.
    """

    verdict: CheckVerdict
    reason: str
    overall: pd.DataFrame
    detectable: float | None
    runs_needed: int | None
    labels: Sequence[str]
    overall_labels: Sequence[str]
    margin: float
    has_several_metrics: bool

    @property
    def exit_code(self) -> int:
        """The exit code of `perfgrove check`: 0 if passed, 1 if failed, 3 if undecided."""
        return _EXIT_CODES[self.verdict]

    def assert_ok(self, *, allow_undecided: bool = False) -> None:
        """Assert that the check passed.

        Args:
            allow_undecided: Accept the verdict `undecided` too.

        Raises:
            AssertionError: The verdict is not accepted. The message is the summary.
        """
        __tracebackhide__ = True
        if self.verdict == FAILED or (self.verdict == UNDECIDED and not allow_undecided):
            raise AssertionError(
                "\n".join([tables.format_text(self.build_display(), colour=False), *self.notes])
            )

    def __bool__(self) -> bool:
        """Return whether the check passed, so that `assert pg.check(...)` can fail."""
        return self.verdict == PASSED

    def plot(self, top: int = 30) -> Figure:
        """Draw the ratios and their intervals as a forest plot, without personal data.

        Args:
            top: The maximum number of rows. Up to a quarter of them are improvements.

        Returns:
            A plotly figure.

        Raises:
            PerfgroveError: `top` is not a positive integer.
        """
        from perfgrove.render.charts.forest import draw_forest_plot

        check_count("top", top)
        cells = self.table.assign(series=list(self.labels))
        cells = cells[cells["verdict"].isin(_COLOURS)]
        improved = cells[cells["verdict"] == verdicts.IMPROVED].head(top // 4)
        others = cells[cells["verdict"] != verdicts.IMPROVED].head(top - len(improved))
        plotted = pd.concat([others, improved[::-1]])
        if self.has_several_metrics:
            plotted["series"] += " " + plotted["metric"]
        title = self.title.partition(". ")[0]
        if len(plotted) < len(cells):
            title += f" ({len(plotted)} of {len(cells):,} shown)"
        return Scrubber().scrub_figure(draw_forest_plot(plotted, title, self.margin, _COLOURS))

    def scrub_personal_data(self, scrubber: Scrubber) -> Check:
        result = super().scrub_personal_data(scrubber)
        result.reason = scrubber.scrub_text(self.reason)
        result.overall = scrubber.scrub_table(self.overall, droppable=self.hidden)
        result.labels, result.overall_labels = (
            [scrubber.scrub_distinctly(label, scrubber.scrub_text) for label in labels]
            for labels in (self.labels, self.overall_labels)
        )
        return result

    def render_text(self, format: str) -> str:
        """Return the result as table, csv, json, markdown or junit text."""
        if format not in FORMATS:
            raise build_unknown_name_error("format", format, FORMATS)
        if format == "junit":
            return junit.format_junit_xml("perfgrove check", self._build_junit_cases())
        if format == "json":
            return tables.format_json(
                self.table,
                self.notes,
                verdict=self.verdict,
                reason=self.reason,
                detectable=self.detectable,
                runs_needed=self.runs_needed,
                overall=tables.build_json_rows(self.overall),
            )
        return super().render_text(format)

    def _build_junit_cases(self) -> list[junit.JUnitCase]:
        outcome = {PASSED: "", FAILED: "failure", UNDECIDED: "error"}[self.verdict]
        details = "\n".join([*self.findings, *self.notes])
        cases = [junit.JUnitCase("perfgrove", "verdict", outcome, f"{self.verdict}: {self.reason}", details)]
        outcomes = dict.fromkeys(verdicts.FAILING, "failure") | dict.fromkeys(
            (verdicts.SUSPECT, verdicts.NEW, verdicts.ACCEPTED, verdicts.IGNORED), "skipped"
        )
        if self.verdict == UNDECIDED:
            outcomes[verdicts.INCONCLUSIVE] = "skipped"
        for label, row in zip(self.overall_labels, self.overall.itertuples(), strict=True):
            name, message = f"{row.of} [{row.metric}]", f"{row.verdict}: {format_ratio_interval(row)}"
            cases.append(junit.JUnitCase(label or "perfgrove", name, outcomes.get(row.verdict, ""), message))
        unit = self.units["baseline"]
        for label, row in zip(self.labels, self.table.itertuples(), strict=True):
            values = f"{format_quantity(row.baseline, unit)} → {format_quantity(row.candidate, unit)}"
            message = f"{row.verdict}: {values}" + (
                "" if pd.isna(row.ratio) else f", {format_ratio_interval(row)}"
            )
            message += f"; {row.evidence}" if row.evidence else ""
            name = f"{truncate_middle(row.path, _MAX_NAME_LENGTH)} [{row.metric}]"
            cases.append(junit.JUnitCase(label or "perfgrove", name, outcomes.get(row.verdict, ""), message))
        return cases
