"""Test cases as JUnit XML, for CI servers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from perfgrove.utils.text import escape_unprintable


class JUnitCase(NamedTuple):
    """A test case. `outcome` is failure, error or skipped, or empty if the case passed."""

    group: str
    name: str
    outcome: str
    message: str
    details: str = ""


def format_junit_xml(name: str, cases: Sequence[JUnitCase]) -> str:
    outcome_counts = Counter(case.outcome for case in cases)
    totals = {
        "name": name,
        "tests": str(len(cases)),
        "failures": str(outcome_counts["failure"]),
        "errors": str(outcome_counts["error"]),
        "skipped": str(outcome_counts["skipped"]),
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for case in cases:
        element = ElementTree.SubElement(
            suite, "testcase", classname=_sanitize_xml_text(case.group), name=_sanitize_xml_text(case.name)
        )
        if case.outcome:
            child = ElementTree.SubElement(element, case.outcome, message=_sanitize_xml_text(case.message))
        else:
            child = ElementTree.SubElement(element, "system-out")
        child.text = "\n".join(map(_sanitize_xml_text, [case.message, *case.details.splitlines()]))
    ElementTree.indent(root)
    # ASCII output is independent of the terminal's encoding.
    return ElementTree.tostring(root, "us-ascii").decode()


def _sanitize_xml_text(text: str) -> str:
    """Replace the characters that XML cannot represent: control characters, U+FFFE and U+FFFF."""
    return escape_unprintable(text).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")
