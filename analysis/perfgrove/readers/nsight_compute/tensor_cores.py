"""Tensor-core operations, which Nsight Compute counts per data-type path."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from perfgrove.utils.arrays import Floats

_SOURCE_TYPES = r"fp64|tf32|fp16|bf16|int8|fp[468](?:_fp[68]){0,2}"
TENSOR_PATH_PATTERN = (
    rf"sm__ops_path_tensor_((?:op_[a-z]+_)?src_(?:{_SOURCE_TYPES})"
    r"(?:_dst_[a-z]+\d+)?(?:_sparsity_o(?:n|ff))?)\.sum"
)
"""Matches a counter name. A multiply-add counts as two operations."""

_PATH_QUANTITY = re.compile(
    r"path ((?:op_([a-z]+)_)?src_(\w+?)(?:_dst_(\w+?))?(?:_sparsity_(\w+))?)((?: .*)?)"
)


class TensorPath(NamedTuple):
    """A counter. A field that is empty stands for all of its values."""

    name: str
    instruction: str
    source_types: str
    destination_type: str
    sparsity: str

    @property
    def precision(self) -> str:
        """The widest of the source types."""
        return self.source_types.rpartition("_")[2].replace("tf32", "fp32")

    def includes_path(self, other: TensorPath) -> bool:
        # fp4 alone has an instruction of its own, which a counter of mixed types does not include.
        has_types = other.source_types == self.source_types or (
            other.source_types != "fp4" and other.source_types in self.source_types
        )
        fields = ("instruction", "destination_type", "sparsity")
        return has_types and all(getattr(self, field) in ("", getattr(other, field)) for field in fields)


def _find_used_paths(metrics: Mapping[str, Floats], suffix: str) -> dict[TensorPath, Floats]:
    matches = ((_PATH_QUANTITY.fullmatch(name), values) for name, values in metrics.items())
    return {
        TensorPath._make(match.groups("")[:-1]): values
        for match, values in matches
        if match and match[6] == suffix and (values > 0).any()
    }


def sum_tensor_operations(metrics: Mapping[str, Floats], suffix: str) -> dict[str, Floats]:
    """Return the operations per used precision: totals if `suffix` is empty, or rates if ` per cycle`."""
    paths = _find_used_paths(metrics, suffix)
    operations: dict[str, Floats] = {}
    for path, count in paths.items():
        if not any(other != path and other.includes_path(path) for other in paths):
            operations[path.precision] = operations.get(path.precision, 0) + count
    return operations


def get_tensor_peaks(metrics: Mapping[str, Floats]) -> dict[str, Floats]:
    """Return, per precision, the peak per cycle of the path with the most work.

    A path that includes dense and sparse work has the sparse peak, so one that tells them apart is preferred.
    """
    work = _find_used_paths(metrics, "") or _find_used_paths(metrics, " per cycle")
    paths = sorted(work, key=lambda path: (bool(path.sparsity), np.nansum(work[path]), len(path.name)))
    return {path.precision: metrics[key] for path in paths if (key := f"path {path.name} peak") in metrics}
