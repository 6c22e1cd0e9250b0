"""Decide which key names the machine, which runs are comparable, and which parameters must agree."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, format_count, format_list
from perfgrove.model.design.configurations import Configurations
from perfgrove.model.design.key_names import DIRECTORY, HOST_GROUP, INSTRUMENTATION, get_tokens, is_size_key
from perfgrove.model.design.roles import format_role_option
from perfgrove.model.design.values import encode_values, format_value, validate_keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import CPU_BACKENDS, REPETITION_KEYS
from perfgrove.readers.common.rajaperf_runs import get_backend
from perfgrove.readers.rajaperf.combined_table import REPORT_DIRECTORY
from perfgrove.utils.arrays import Ints, Mask, compute_group_ids
from perfgrove.utils.notes import Note

RECORDING_HINT = (
    "Read the runs of several machines together. If no key names the machine, add one with "
    'pg.add_metadata(gf, pattern="{machine}/*"); or name a key, such as backend, with over'
)

_MACHINE_KEY = re.compile(r"(machine|system|platform)([ _.]?name)?", re.IGNORECASE)
_HARDWARE_KEY = re.compile(
    rf"cluster|sys_?type|arch(itecture)?|processor|(cpu|gpu|device)([ _.]?(name|model))?|{REPORT_DIRECTORY}",
    re.IGNORECASE,
)
_COUNTER_SETTING = re.compile(r"top-?down|papi|counter|perf-|ipc|cupti", re.IGNORECASE)
_PLAIN = "plain"
_IMPLEMENTATION_KEYS = ("variant", "tuning", "backend")
_SETUP_TOKENS = {
    *("compiler", "flags", "version", "build", "options", "executable", "program", "cluster", "directory"),
    *("ranks", "threads", "procs", "hosts", "numhosts", "nodes", "host", "gpu", "gpus", "block", "omp"),
}


def find_machine_key(gf: GraphFrame, over: str | None) -> str:
    """Return `over` or, by default, the metadata key that names the machine.

    Raises:
        NotApplicableError: The key has fewer than two values, or there is none.
    """
    runs = gf.runs
    if over is not None:
        validate_keys(runs, over)
        if runs[over].nunique() < 2:
            raise NotApplicableError(f"every run has the same {over}. {RECORDING_HINT}")
        return over
    for pattern in (_MACHINE_KEY, _HARDWARE_KEY):
        keys = [key for key in runs.columns if pattern.fullmatch(key) and runs[key].nunique() > 1]
        if pattern is _HARDWARE_KEY:
            keys = [key for key in keys if runs[key].dtype.kind == "O"]
            keys += [key for key in (DIRECTORY, HOST_GROUP) if key in runs and _separates_hosts(runs, key)]
        if keys:
            return str(max(keys, key=lambda key: (runs[key].count(), runs[key].nunique())))
    backends = set(runs["backend"].dropna()) if "backend" in runs else set()
    if len(backends) > 1 and not backends <= set(CPU_BACKENDS):
        return "backend"
    raise NotApplicableError(f"these runs do not name two machines. {RECORDING_HINT}")


def _separates_hosts(runs: pd.DataFrame, key: str) -> bool:
    """Return whether `key` varies and no host has two of its values, as builds on one machine would."""
    if runs[key].nunique() < 2:
        return False
    return "hostname" not in runs or bool(runs.groupby("hostname")[key].nunique().max() < 2)


def select_comparable_runs(gf: GraphFrame, over: str) -> tuple[Mask, list[Note]]:
    """Return the mask of the runs with a value of `over` and like instrumentation, and notes on the rest."""
    runs = gf.runs
    is_kept, notes = runs[over].notna().to_numpy(), []
    if not is_kept.all():
        text = f"Left out: {format_count(int((~is_kept).sum()), 'run')} whose {over} is unknown."
        notes.append(Note("runs-without-machine", text))
    if gf.roles.get(INSTRUMENTATION, "provenance") == "provenance" or over == INSTRUMENTATION:
        return is_kept, notes
    settings = runs[INSTRUMENTATION].to_numpy(object, na_value=_PLAIN)
    coverage = pd.crosstab(runs[over].to_numpy(object)[is_kept], settings[is_kept])
    ranking = sorted(
        coverage.columns, key=lambda name: (-(coverage[name] > 0).sum(), _get_setting_cost(name))
    )
    selected, is_like = str(ranking[0]), np.zeros(len(runs), bool)
    for machine, counts in coverage.iterrows():
        # Timers for MPI or the GPU are needed on some machines only. Counters change the kernels' times.
        usable = [name for name in ranking if counts[name] and (name == selected or _can_mix(name, selected))]
        if usable:
            is_like |= (
                is_kept & (runs[over] == machine).to_numpy(bool, na_value=False) & (settings == usable[0])
            )
            if usable[0] != selected:
                text = f"The {INSTRUMENTATION} of {format_value(machine)} is {usable[0]}, not {selected}."
                notes.append(Note("instrumentation-differs", text))
    if (is_unlike := is_kept & ~is_like).any():
        excluded = (
            f"{format_count(int(is_unlike.sum()), 'run')} with {format_list(pd.unique(settings[is_unlike]))}"
        )
        if runs[over][is_like].nunique() < 2:
            raise NotApplicableError(
                f"only one {over} has {selected} runs, and the {excluded} {INSTRUMENTATION} are not "
                "comparable with them. Record every machine with the same CALI_CONFIG or, to compare "
                f"them anyway, pass {format_role_option(INSTRUMENTATION, 'provenance')}"
            )
        text = f"Left out: {excluded} {INSTRUMENTATION}, which do not mix with {selected} ones."
        notes.append(Note("instrumented-runs-excluded", text))
    return is_like, notes


def _get_setting_cost(setting: object) -> int:
    return 0 if setting == _PLAIN else 2 if _COUNTER_SETTING.search(str(setting)) else 1


def _can_mix(*settings: object) -> bool:
    return max(map(_get_setting_cost, settings)) < 2


class KeyRoles(NamedTuple):
    """The parameters other than machine, variant, tuning and size.

    Attributes:
        problem_keys: These must agree between the machines.
        option_keys: Each machine has its own values, such as compilers or rank counts. The fastest counts.
        machine_keys: These are constant on each machine, and may describe another input.
    """

    problem_keys: list[str]
    option_keys: list[str]
    machine_keys: list[str]


def classify_keys(groups: Configurations, over: str, machine: Ints, size_keys: list[str]) -> KeyRoles:
    """Classify the parameters of `groups`, whose rows ran on `machine`."""
    table, roles = groups.table, KeyRoles([], [], [])
    implementation = compute_group_ids(machine, *(table[key] for key in ("variant",) if key in table))[0]
    for key in groups.parameter_keys:
        if key in (over, INSTRUMENTATION, *_IMPLEMENTATION_KEYS, *REPETITION_KEYS, *size_keys):
            continue
        codes = encode_values(table[key])
        is_setup = bool(get_tokens(key) & _SETUP_TOKENS) and not is_size_key(key)
        if _count_distinct(implementation, codes) == implementation.max() + 1:
            if is_size_key(key):
                roles.problem_keys.append(key)
            elif not is_setup and codes.max() > 0:
                roles.machine_keys.append(key)
        elif is_setup and _count_distinct(machine, codes) < (machine.max() + 1) * _count_distinct(codes):
            roles.option_keys.append(key)
        else:
            roles.problem_keys.append(key)
    return roles


def _count_distinct(*columns: Ints) -> int:
    return len(compute_group_ids(*columns)[1])


def get_programming_model(variant: object) -> object:
    """Return `RAJA` for `RAJA_CUDA`. Any other variant is a programming model of its own."""
    return str(variant).partition("_")[0] if get_backend(variant) else variant
