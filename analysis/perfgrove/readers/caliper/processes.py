"""Read the process and thread identifiers of the records of an event trace."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError, build_unknown_name_error
from perfgrove.model.size_limits import MAX_RANKS
from perfgrove.readers.caliper.records import Records
from perfgrove.utils.arrays import Floats, Ints


class Processes(NamedTuple):
    """Each record's rank, whether that is an MPI rank, and the names of those that are not."""

    rank: Ints
    is_mpi_rank: bool
    names: dict[int, str]


def get_identifiers(
    records: Records,
    custom_attributes: tuple[str, ...],
    default_attributes: tuple[str, ...],
    limit: int = 2**63,
) -> Floats:
    """Return each record's value of the first attribute that it has. Text values are factorized."""
    known = {attribute.name for attribute in records.values} | {
        name for labels in records.label_sets for name in labels
    }
    for name in custom_attributes:
        if name not in known and name not in records.metadata:
            raise ReadError(
                records.files[records.file.min(initial=len(records.files) - 1)],
                str(build_unknown_name_error("attribute", name, sorted(known))),
            )
    identifiers = np.full(len(records.file), np.nan)
    for name in (name for name in (*custom_attributes, *default_attributes) if name in known):
        values = records.get_numbers(name)
        if np.isnan(values).all():
            codes = pd.factorize(records.get_labels(name))[0]
            values = np.where(codes >= 0, codes, np.nan)
        if len(invalid := np.flatnonzero((values < 0) | (values >= limit) | (values > np.floor(values)))):
            raise records.build_error(
                invalid[0], f"{name} must be a whole number below {limit:,}, not {values[invalid[0]]:g}"
            )
        np.copyto(identifiers, values, where=np.isnan(identifiers))
    return identifiers


def assign_processes(
    records: Records, custom_attributes: tuple[str, ...], metadata: dict[str, Any]
) -> Processes:
    identifiers = get_identifiers(
        records, custom_attributes, ("mpi.rank",), 2**63 if custom_attributes else MAX_RANKS
    )
    # Records written before MPI_Init have no rank.
    min_rank = np.fmin.reduce(identifiers, initial=np.nan)
    if (
        np.isnan(min_rank)
        and isinstance(reported_rank := metadata.get("mpi.rank"), int)
        and 0 <= reported_rank < MAX_RANKS
    ):
        min_rank = reported_rank
    identifiers[np.isnan(identifiers)] = np.nan_to_num(min_rank)
    rank = identifiers.astype(np.int64)
    if not custom_attributes:
        return Processes(rank, not np.isnan(min_rank), {})
    ids, first, rank = np.unique(rank, return_index=True, return_inverse=True)
    texts = records.get_labels(custom_attributes[0])[first]
    values = (
        text or metadata.get(custom_attributes[0], number) for text, number in zip(texts, ids, strict=True)
    )
    return Processes(
        rank, False, {index: f"{custom_attributes[0]} {value}" for index, value in enumerate(values)}
    )
