"""Benchmark every reader, study, view, operation, writer and command, at a base size and at 10 times that.

Each is timed from Python and from the command line, and compared with its peer if it has one. All inputs
are synthetic. docs/speed.md explains the columns. Requires the extras test, cubex and roofs.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from pathlib import Path

from common import ROOT
from workloads import analyses, readers, table
from workloads.measure import Row, measure_job

SPEED_PAGE = ROOT / "docs" / "speed.md"
GROUPS = {
    "Readers": readers.READERS,
    "Studies": analyses.STUDIES,
    "Views": analyses.VIEWS,
    "Operations": analyses.OPERATIONS,
    "Writers": analyses.WRITERS,
    "Other commands": analyses.OTHER_COMMANDS,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", metavar="PATTERN", help="a regular expression for 'GROUP: JOB', as in 'views: plot'"
    )
    parser.add_argument("--cpu", action="store_true", help="print CPU time, which is less sensitive to load")
    parser.add_argument("--write", action="store_true", help="rewrite the table in docs/speed.md")
    options = parser.parse_args()
    if options.write and options.only:
        parser.error("--write replaces the entire table, so it cannot be combined with --only")
    try:
        pattern = re.compile(options.only or "", re.IGNORECASE)
    except re.error as error:
        parser.error(f"--only is not a valid regular expression: {error}")
    jobs = [
        (group, job) for group in GROUPS for job in GROUPS[group] if pattern.search(f"{group}: {job.name}")
    ]
    if not jobs:
        parser.error(f"no job matches {options.only!r}")
    if options.write:
        table.read_surrounding_text(SPEED_PAGE)

    rows: dict[str, list[Row]] = {}
    failed = []
    print(table.format_header(), flush=True)
    with tempfile.TemporaryDirectory() as root:
        for group, job in jobs:
            try:
                row = measure_job(job, Path(root))
            except RuntimeError as error:
                print(f"{job.name} failed: {error}", file=sys.stderr)
                failed.append(job.name)
                continue
            rows.setdefault(group, []).append(row)
            print(table.format_row(row, "cpu_seconds" if options.cpu else "seconds"), flush=True)
    if failed:
        sys.exit(f"These jobs failed, so the page is unchanged: {'; '.join(failed)}")
    if options.write:
        table.replace_table(SPEED_PAGE, table.format_markdown(rows))


if __name__ == "__main__":
    main()
