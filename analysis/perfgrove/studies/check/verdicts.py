"""The verdicts of the gate: on a cell, and on the check as a whole."""

from typing import Final, Literal

CellVerdict = Literal[
    "wrong checksum",
    "missing",
    "regressed",
    "suspect",
    "improved",
    "new",
    "accepted",
    "inconclusive",
    "unchanged",
    "ignored",
]
WRONG_CHECKSUM: Final = "wrong checksum"
MISSING: Final = "missing"
REGRESSED: Final = "regressed"
SUSPECT: Final = "suspect"
IMPROVED: Final = "improved"
NEW: Final = "new"
ACCEPTED: Final = "accepted"
INCONCLUSIVE: Final = "inconclusive"
UNCHANGED: Final = "unchanged"
IGNORED: Final = "ignored"

FAILING: tuple[CellVerdict, ...] = (WRONG_CHECKSUM, MISSING, REGRESSED)
SEVERITY_ORDER: tuple[CellVerdict, ...] = (
    *FAILING,
    SUSPECT,
    IMPROVED,
    NEW,
    ACCEPTED,
    INCONCLUSIVE,
    UNCHANGED,
    IGNORED,
)

CheckVerdict = Literal["passed", "failed", "undecided"]
PASSED: Final = "passed"
FAILED: Final = "failed"
UNDECIDED: Final = "undecided"
