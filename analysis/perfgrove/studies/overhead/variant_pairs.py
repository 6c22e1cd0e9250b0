"""Pairing of each variant of the RAJA Performance Suite with the Base variant of its back end."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, format_count, format_list
from perfgrove.model.comparison.matching import ConfigurationMatcher
from perfgrove.model.design.configurations import Configurations
from perfgrove.model.metadata import WORKLOAD_KEYS
from perfgrove.readers.common.rajaperf_runs import get_backend
from perfgrove.utils.arrays import Ints
from perfgrove.utils.notes import Note

RECORDING_HINT = "Run the Suite with, for example, --variants Base_Seq RAJA_Seq"


class BasePairs(NamedTuple):
    """Pairs of groups, with the back end of each pair."""

    baseline: Ints
    candidate: Ints
    backend: np.ndarray
    notes: list[Note]


def pair_with_base(groups: Configurations, variant: np.ndarray) -> BasePairs:
    """Pair each of `groups` with the matching group of its back end's Base. `variant` is per group."""
    names = [name for name in pd.unique(variant) if isinstance(name, str)]
    bases = {name.removeprefix("Base_"): name for name in names if name.startswith("Base_")}
    other_variants = [name for name in names if name not in bases.values()]
    if not bases or not other_variants:
        problem = "only Base variants" if bases else "no Base variant to compare against"
        raise NotApplicableError(f"these runs have {problem}: {format_list(names)}. {RECORDING_HINT}")
    pair_arrays, notes, skip_reasons = [], [], []
    for name in other_variants:
        backend = get_backend(name)
        if backend is None:
            notes.append(
                Note(
                    "variant-without-backend",
                    f"{name} does not name its back end, "
                    f"so it is compared with {format_list(bases.values())}.",
                )
            )
        elif backend not in bases:
            skip_reasons.append(f"{name} has no Base_{backend}")
            continue
        matcher = ConfigurationMatcher(
            groups, ignore=["variant", "backend", *([] if backend else ["threads"])]
        )
        for base_backend in [backend] if backend else bases:
            pairing = matcher.match_sides(
                np.flatnonzero(variant == bases[base_backend]), np.flatnonzero(variant == name)
            )
            if pairing.changed_keys.keys() & set(WORKLOAD_KEYS):
                skip_reasons.append(
                    f"{name} did other work than {bases[base_backend]} ({pairing.format_changes()})"
                )
                continue
            if pairing.changed_keys:
                notes.append(
                    Note(
                        "confounded-keys",
                        f"{name} also differs from {bases[base_backend]} in {pairing.format_changes()}.",
                    )
                )
            if len(unmatched := pairing.candidate_only):
                skip_reasons.append(
                    f"{bases[base_backend]} has no match for "
                    f"{format_count(len(unmatched), 'configuration')} of {name}, "
                    f"such as {groups.get_label(unmatched[0])}"
                )
            pair_arrays.append(
                (pairing.baseline, pairing.candidate, np.full(len(pairing), base_backend, object))
            )
    if not sum(len(arrays[0]) for arrays in pair_arrays):
        raise NotApplicableError(
            f"no variant has a Base to compare against: {'; '.join(skip_reasons)}. {RECORDING_HINT}, "
            "or name the keys that must agree with config"
        )
    baseline, candidate, backends = map(np.concatenate, zip(*pair_arrays, strict=True))
    return BasePairs(
        baseline,
        candidate,
        backends,
        [*(Note("variant-not-compared", f"Not compared: {reason}.") for reason in skip_reasons), *notes],
    )
