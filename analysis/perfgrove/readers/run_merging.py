"""The steps of a read that relate runs of different files to one another."""

from __future__ import annotations

import dataclasses
from collections.abc import Set

import numpy as np
import pandas as pd

from perfgrove.model.consistency import limit_mismatch_notes
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.operations.selection import filter_runs
from perfgrove.readers.common.rajaperf_runs import add_rep_scale
from perfgrove.readers.deduplication import drop_copies
from perfgrove.readers.rajaperf.combined_table import drop_restated_runs, find_restated_runs
from perfgrove.readers.rajaperf.report_matching import ReportRunKey, find_matched_report_runs
from perfgrove.readers.rank_files import merge_rank_files
from perfgrove.readers.sweep_records import SweepRuns


def merge_related_runs(
    gf: GraphFrame,
    snapshot_paths: np.ndarray,
    matched_report_runs: Set[ReportRunKey],
    sweeps: SweepRuns,
) -> GraphFrame:
    """Return `gf` with each measurement as exactly one run, however many files hold it.

    `snapshot_paths` has per run the snapshot that it was read from, or None. A sweep's metadata is added
    first, because it distinguishes executions whose files are equal.
    """
    is_restated = find_restated_runs(gf)
    gf, snapshot_paths = drop_restated_runs(gf, is_restated), snapshot_paths[~is_restated]
    is_kept = ~find_matched_report_runs(gf.runs, matched_report_runs)
    gf, snapshot_paths = sweeps.add_parameters(filter_runs(gf, is_kept)), snapshot_paths[is_kept]
    # The runs of a snapshot stay as they were saved.
    gf, kept_runs = merge_rank_files(gf, is_eligible=pd.isna(snapshot_paths))
    gf = add_rep_scale(drop_copies(gf, snapshot_paths[kept_runs]))
    return dataclasses.replace(gf, notes=limit_mismatch_notes(gf.notes))
