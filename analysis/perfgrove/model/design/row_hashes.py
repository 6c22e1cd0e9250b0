"""Row identity under the removal of columns, in time linear in the rows per question."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array

from perfgrove.utils.arrays import Ints

Hashes = NDArray[np.uint64]


class RowHashes:
    """Zobrist hashing: a row's hash is the XOR of its cells' hashes, so a column can be taken out again."""

    def __init__(self, codes: Mapping[str, Ints]) -> None:
        self._salts = {key: (index + 1) << 40 for index, key in enumerate(codes)}
        self._cell_hashes = {key: self._hash_cells(key, column) for key, column in codes.items()}
        self.hashes: Hashes = np.bitwise_xor.reduce(list(self._cell_hashes.values()))

    def _hash_cells(self, key: str, codes: Ints) -> Hashes:
        return hash_array(codes.astype(np.int64) + self._salts[key])

    def get_hashes_without(self, key: str) -> Hashes:
        return self.hashes ^ self._cell_hashes[key]

    def is_redundant(self, key: str) -> bool:
        """Return whether the other columns distinguish the same rows."""
        return len(pd.unique(self.get_hashes_without(key))) == len(pd.unique(self.hashes))

    def remove(self, key: str) -> None:
        self.hashes = self.hashes ^ self._cell_hashes.pop(key)

    def replace(self, key: str, codes: Ints) -> None:
        self.remove(key)
        self._cell_hashes[key] = self._hash_cells(key, codes)
        self.hashes = self.hashes ^ self._cell_hashes[key]
