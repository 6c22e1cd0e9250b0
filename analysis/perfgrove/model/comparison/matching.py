"""Match the configurations of the two sides of a comparison."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from perfgrove.errors import format_list
from perfgrove.model.comparison.messages import format_changed_keys
from perfgrove.model.comparison.partial_match import join_best_matches
from perfgrove.model.design.configurations import Configurations
from perfgrove.model.design.key_names import DIRECTORY, HOST_GROUP
from perfgrove.model.design.row_hashes import RowHashes
from perfgrove.model.design.values import encode_values, format_value
from perfgrove.model.metadata import CPU_BACKENDS, WORKLOAD_KEYS
from perfgrove.utils.arrays import Ints, compute_group_ids


@dataclass(frozen=True)
class Pairing:
    """Which configurations to compare.

    Attributes:
        baseline, candidate: The two configurations of each pair.
        changed_keys: The change under test: keys with each side's value, or its several values as text.
        baseline_only, candidate_only: The unpaired configurations.
    """

    baseline: Ints
    candidate: Ints
    changed_keys: dict[str, tuple[object, object]]
    baseline_only: Ints
    candidate_only: Ints

    def __len__(self) -> int:
        return len(self.baseline)

    def format_changes(self, max_count: int = 4) -> str:
        return format_changed_keys(self.changed_keys, max_count=max_count)


def _are_disjoint(baseline_codes: Ints, candidate_codes: Ints) -> bool:
    return not np.isin(baseline_codes, np.append(candidate_codes, -1)).any()


class ConfigurationMatcher:
    """Pairs configurations of one grouping, for any number of choices of the two sides."""

    def __init__(self, groups: Configurations, ignore: Sequence[str] = ()) -> None:
        self._table, self._derived_keys = groups.table, groups.derived_keys
        self._codes = {
            key: encode_values(column) for key, column in groups.table.items() if key not in ignore
        }

    def match_candidates(self, baseline: Ints, candidates: Sequence[Ints]) -> list[Pairing]:
        """Call `match_sides` for each of `candidates`, cached for those that differ only in ignored keys."""
        signature_ids = compute_group_ids(np.zeros(len(self._table), int), *self._codes.values())[0]
        cache: dict[bytes, tuple[Pairing, Ints, Ints]] = {}
        pairings = []
        for candidate in candidates:
            if (signature := signature_ids[candidate].tobytes()) not in cache:
                pairing = self.match_sides(baseline, candidate)
                get_indices = pd.Index(candidate).get_indexer
                cache[signature] = (
                    pairing,
                    get_indices(pd.Index(pairing.candidate)),
                    get_indices(pd.Index(pairing.candidate_only)),
                )
            pairing, paired_indices, unpaired_indices = cache[signature]
            pairings.append(
                replace(
                    pairing, candidate=candidate[paired_indices], candidate_only=candidate[unpaired_indices]
                )
            )
        return pairings

    def match_sides(self, baseline: Ints, candidate: Ints) -> Pairing:
        """Pair the configurations `baseline` with the configurations `candidate`.

        A key that is constant on each side is the change under test. The other keys must be equal.
        A missing value matches any value, unless another configuration matches in more keys.
        """
        changed, match_codes = {}, {}
        for key, codes in self._codes.items():
            known_baseline, known_candidate = baseline[codes[baseline] >= 0], candidate[codes[candidate] >= 0]
            if not len(known_baseline) or not len(known_candidate):
                continue
            if (
                np.ptp(codes[known_baseline])
                or np.ptp(codes[known_candidate])
                or codes[known_baseline[0]] == codes[known_candidate[0]]
            ):
                if key not in self._derived_keys:
                    match_codes[str(key)] = codes
            else:
                changed[str(key)] = (
                    self._table[key].iloc[known_baseline[0]],
                    self._table[key].iloc[known_candidate[0]],
                )
        for key in self._remove_unmatchable_keys(match_codes, baseline, candidate):
            changed[key] = (
                format_list(self._format_unique_values(key, baseline), 3),
                format_list(self._format_unique_values(key, candidate), 3),
            )
        left, right = join_best_matches(list(match_codes.values()), baseline, candidate)
        return Pairing(left, right, changed, np.setdiff1d(baseline, left), np.setdiff1d(candidate, right))

    def _remove_unmatchable_keys(
        self, match_codes: dict[str, Ints], baseline: Ints, candidate: Ints
    ) -> list[str]:
        """Remove from `match_codes`, and return, the varying keys that would prevent all pairs."""
        sides, removed_keys = (baseline, candidate), []
        baseline_backends, candidate_backends = (
            self._format_unique_values("backend", side) if "backend" in self._table else [] for side in sides
        )
        if len(baseline_backends) == len(candidate_backends) == 1 and baseline_backends != candidate_backends:
            # Across back ends, Base pairs with Base, and a sequential variant with any thread count.
            if "variant" in match_codes:
                match_codes["variant"] = encode_values(
                    self._table["variant"].astype(object).str.split("_").str[0]
                )
            is_cpu = self._table["backend"].isin(CPU_BACKENDS).to_numpy()
            if "tuning" in match_codes and is_cpu[baseline].any() != is_cpu[candidate].any():
                # A CPU has no block sizes, so its default pairs with every tuning of a GPU.
                is_untuned = is_cpu & self._table["tuning"].isin(["default"]).to_numpy()
                match_codes["tuning"] = np.where(is_untuned, -1, match_codes["tuning"])
            if (
                "threads" in match_codes
                and "Seq" in baseline_backends + candidate_backends
                and np.ptp(match_codes["threads"][[*baseline, *candidate]])
            ):
                del match_codes["threads"]
                removed_keys.append("threads")

        for key, codes in match_codes.items():
            if (
                key not in ("variant", "tuning")
                and self._table[key].dtype.kind == "O"
                and _are_disjoint(codes[baseline], codes[candidate])
            ):
                # Two programs may spell one value Random and random.
                folded = encode_values(self._table[key].astype("string").str.casefold())
                if all(len(set(folded[side])) == len(set(codes[side])) for side in sides):
                    match_codes[key] = folded

        # A key with disjoint values, such as each compiler's flags, is dropped if it is redundant.
        disjoint_keys = [
            key
            for key, codes in match_codes.items()
            if key not in WORKLOAD_KEYS and _are_disjoint(codes[baseline], codes[candidate])
        ]
        if not disjoint_keys:
            return removed_keys
        side_hashes = [RowHashes({key: codes[side] for key, codes in match_codes.items()}) for side in sides]
        for key in reversed(disjoint_keys):
            # Each of several machines on one side pairs with the single machine of the other.
            is_one_to_many = key in (DIRECTORY, HOST_GROUP)
            if is_one_to_many or all(hashes.is_redundant(key) for hashes in side_hashes):
                for hashes in side_hashes:
                    hashes.remove(key)
                del match_codes[key]
                removed_keys.append(key)
        return removed_keys

    def _format_unique_values(self, key: str, side: Ints) -> list[str]:
        return [format_value(value).strip() for value in self._table[key].take(side).dropna().unique()]
