"""A table as a LaTeX `tabular` with the rules of the booktabs package."""

from __future__ import annotations

import re
from collections.abc import Sequence

from perfgrove.render.tables import Display, describe_omitted_rows, format_columns
from perfgrove.utils.text import MISSING_TEXT, escape_unprintable

# In LaTeX's default font encoding, <, > and | print other glyphs. Brackets and * could extend a preceding \\.
_REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        "×": r"$\times$",
        "µ": r"$\mu$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "∞": r"$\infty$",
        "…": r"\ldots{}",
        MISSING_TEXT: "--",
    }
)


def escape_latex(text: str) -> str:
    """Escape the characters and ligatures that LaTeX would interpret."""
    return "-{}".join(part.translate(_REPLACEMENTS) for part in re.split("-(?=-)", escape_unprintable(text)))


def format_latex(display: Display, notes: Sequence[str]) -> str:
    """Return the `tabular`, preceded by comments with the title, the findings and `notes`."""
    columns = format_columns(display)
    cells = [
        [
            re.sub("^-", "$-$", escape_latex(text)) if column.is_numeric else escape_latex(text)
            for text in column.texts
        ]
        for column in columns
    ]
    header, *rows = (
        " & ".join(row) + r" \\"
        for row in [[escape_latex(column.name) for column in columns], *zip(*cells, strict=True)]
    )
    comments = [
        display.title,
        *display.findings,
        *describe_omitted_rows(display),
        *notes,
        r"Needs \usepackage{booktabs}.",
    ]
    alignments = "".join("r" if column.is_numeric else "l" for column in columns)
    return "\n".join(
        [
            *(f"% {escape_unprintable(comment)}" for comment in comments if comment),
            rf"\begin{{tabular}}{{{alignments}}}",
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )
