"""Configurations for studies of files that do not record which build or input they measured."""

from __future__ import annotations

import os
from itertools import takewhile

import numpy as np

from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.sweep_records import REPEAT
from perfgrove.utils.arrays import Ints, compute_group_ids


def group_known_repeats(gf: GraphFrame, config: Keys) -> Configurations:
    """Group the runs that are known to be repeats. Only the Suite, Caliper and sweeps record that."""
    groups = group_configurations(gf, config)
    identifying_keys = [key for key in ("variant", "cali.channel", REPEAT) if key in gf.runs]
    is_unidentified = gf.runs[identifying_keys].isna().all(axis=1).to_numpy()
    if config is not None or not (is_unidentified & (groups.run_counts[groups.group_of_run] > 1)).any():
        return groups
    group_of_run, first_runs = compute_group_ids(
        groups.group_of_run, np.where(is_unidentified, np.arange(len(is_unidentified)), -1)
    )
    names = _shorten_sources([str(source) for source in gf.runs.get("source", gf.runs.index)], first_runs)
    parameters = groups.table.take(groups.group_of_run[first_runs]).reset_index(drop=True)
    return Configurations(group_of_run, parameters.assign(source=names), ["source"])


def _shorten_sources(sources: list[str], runs: Ints) -> list[str]:
    """Return a distinct label for each of `runs`: its path without the common parent directories."""
    split_paths = [sources[run].split(os.sep) for run in runs]
    directories = zip(*(components[:-1] for components in split_paths), strict=False)
    common_depth = len(list(takewhile(lambda names: len(set(names)) == 1, directories)))
    names = [os.sep.join(components[common_depth:]) for components in split_paths]
    if len(set(names)) == len(names):
        return names
    return [f"{name} (run {run})" for name, run in zip(names, runs, strict=True)]
