"""The profiler options that affect timing, as the one key `instrumentation`."""

from __future__ import annotations

import re
import zlib
from typing import Any

import numpy as np

from perfgrove.model.design.factorized_table import FactorizedTable
from perfgrove.model.design.key_names import INSTRUMENTATION

_PLAIN = "plain"
_MAX_VALUE_LENGTH = 10
_CHANNEL, _OPTION_LIST = "cali.channel", "spot.options"
# These change what Caliper writes, not what it measures.
_OUTPUT_OPTIONS = re.compile(
    r"output.*|outdir|use\.mpi|aggregate_across_ranks|node\.order|region\.(count|stats)|calc\.inclusive|"
    r"time\.(exclusive|inclusive|variance)|max_column_width|print\.metadata|order_.*|main_thread_only|"
    r"rajaperf_.*|adiak\..*|metadata.*"
)


def is_profiler_option(key: str) -> bool:
    """Return whether `extract_instrumentation_key` reads the metadata key `key`."""
    is_option = key.startswith(("spot:", "opts:")) and not _OUTPUT_OPTIONS.fullmatch(key.partition(":")[2])
    return is_option or key in (_OPTION_LIST, _CHANNEL)


def extract_instrumentation_key(table: FactorizedTable) -> dict[str, Any]:
    """Return the column, if the runs differ in such options or already have it."""
    runs = table.runs
    keys = [key for key in runs.columns if is_profiler_option(key)]
    option_keys = {key: key.partition(":")[2] for key in keys if key not in (_OPTION_LIST, _CHANNEL)}
    if not keys:
        return {}
    setting_ids, first_runs = table.get_group_ids(keys)
    settings = [
        {key: table[key].levels[code] if (code := table[key].codes[run]) >= 0 else None for key in keys}
        for run in first_runs
    ]
    has_several_channels = len({setting.get(_CHANNEL) for setting in settings} - {None}) > 1
    option_sets = [_get_options(setting, option_keys, has_several_channels) for setting in settings]
    known_sets = {options for options in option_sets if options is not None}
    if len(known_sets) < 2 and INSTRUMENTATION not in runs:
        return {}
    names = np.array([None if options is None else _name_options(options) for options in option_sets], object)
    return {INSTRUMENTATION: names[setting_ids]}


def _get_options(
    setting: dict[str, Any], option_keys: dict[str, str], with_channel: bool
) -> frozenset[str] | None:
    """Return the enabled options of one run, or None if Caliper did not record it."""
    if all(value is None for value in setting.values()):
        return None
    options = {name for name in str(setting.get(_OPTION_LIST) or "").split(",") if name}
    for key, name in option_keys.items():
        if (value := setting[key]) is not None and str(value).lower() != "false":
            options.discard(name)
            options.add(name if str(value).lower() == "true" else f"{name}:{_shorten_value(str(value))}")
    options = {name for name in options if not _OUTPUT_OPTIONS.fullmatch(name)}
    if with_channel and setting[_CHANNEL] not in (None, "spot"):
        options.add(str(setting[_CHANNEL]))
    return frozenset(options)


def _shorten_value(text: str) -> str:
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{zlib.crc32(text.encode()) % 2**16:04x}"


def _name_options(options: frozenset[str]) -> str:
    """Return a name that depends only on the options, so that separately read runs agree in it."""
    short_names = {"topdown.all": "top-down", "profile.mpi": "MPI-calls", "cuda.gputime": "GPU-timers"}
    return "+".join(sorted(short_names.get(name, name.replace(".", "-")) for name in options)) or _PLAIN
