"""The varying arguments of the command line, as metadata keys such as `cmdline -n`."""

from __future__ import annotations

import os
import re
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.model.design.factorized_table import Factor, FactorizedTable
from perfgrove.model.design.key_names import ARGUMENT_PREFIX, COMMAND_KEYS, get_producer_role
from perfgrove.model.design.values import format_value
from perfgrove.model.metadata import build_typed_column
from perfgrove.utils.arrays import Ints, Mask, compute_group_ids

PROGRAM = "program"
# An absent option is a level of its own, not an unknown value that would match any other.
_ABSENT = "unset"
_MAX_ARGUMENTS = 200
_MIN_BIJECTION_LEVELS = 3

_OPTION = re.compile(r"(--?[A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
_ASSIGNMENT = re.compile(r"([A-Za-z][\w.:-]*)=(.*)", re.DOTALL)
_CALIPER_CONFIG = re.compile(r"(spot|(runtime|hatchet|event|cuda|rocm)-[a-z-]*(report|profile|trace))\b")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FLOAT = re.compile(r"-?[0-9]*\.?[0-9]+([eE][-+]?[0-9]{1,2})?")
# These select what the Suite runs and where it reports, or the reader already made keys of them.
_SUITE_OPTIONS = re.compile(
    r"--(exclude-)?(kernels|variants|tunings|features)|-e?[kvtf]|--out(dir|file)|-o[df]|--refvar|-rv|"
    r"--size(fact)?|--repfact|--checkrun|--npasses(-combiners)?|--show-progress|-sp|--warmup-kernels|-wk|"
    r"--add-to-(spot|cali)-config|-at[sc]c|--pass-fail-tol|-pftol"
)


def extract_argument_keys(table: FactorizedTable) -> dict[str, Any]:
    """Return a column for each argument that varies, or that already has a column.

    A value is null in the runs of a program for which other metadata already states that argument.
    """
    runs = table.runs
    command_key = next((key for key in COMMAND_KEYS if key in runs), None)
    if command_key is None:
        return {}
    command_ids, commands = table[command_key]
    existing = {key.removeprefix(ARGUMENT_PREFIX) for key in runs.columns if key.startswith(ARGUMENT_PREFIX)}
    if len(commands) < 2 and not existing:
        return {}
    is_suite = "variant" in runs and "passes" in runs
    parsed = [parse_command(str(command), is_suite=is_suite) for command in commands]
    program_of_command = pd.factorize(np.array([arguments.get(PROGRAM) for arguments in parsed], object))[0]
    program_ids = np.append(program_of_command, -1)[command_ids]
    metadata_keys = [
        key
        for key in runs.columns
        if not key.startswith(ARGUMENT_PREFIX)
        and ((role := get_producer_role(key)) is None or role.role == "parameter")
        and len(table[key].levels) > 1
    ]
    columns = {}
    for name in list(dict.fromkeys(name for arguments in parsed for name in arguments))[:_MAX_ARGUMENTS]:
        texts = [arguments.get(name, _ABSENT) for arguments in parsed]
        if len(set(texts)) < 2 and name not in existing:
            continue
        level_of_command, levels = pd.factorize(np.array(texts, object))
        codes = np.append(level_of_command, -1)[command_ids]
        if name != PROGRAM:
            for program in range(program_of_command.max() + 1):
                rows = program_ids == program
                # With several programs, the key `cmdline program` already implies such an argument.
                is_implied = np.ptp(codes[rows]) == 0 and name not in existing
                if is_implied or _is_restated(Factor(codes, levels), rows, table, metadata_keys):
                    codes[rows] = -1
        if (codes >= 0).any():
            columns[ARGUMENT_PREFIX + name] = _build_column(codes, levels)
    return columns


def parse_command(command: str, *, is_suite: bool = False) -> dict[str, str]:
    """Return the value of each option, `name=value` setting and position (`1`, `2`, ...) of a command.

    An option takes all the words up to the next option; one without any has the value `set`.
    """
    is_adiak_list = command.startswith(("[", "{")) and command.endswith(("]", "}"))
    program, *words = (command[1:-1].split(",") if is_adiak_list else command.split()) or [""]
    values: dict[str, list[str]] = {PROGRAM: [os.path.basename(program)]}
    option_values: list[str] | None = None
    position = 0
    for word in filter(None, words):
        if match := _OPTION.fullmatch(word):
            option_values = values.setdefault(match[1], [])
            if match[2] is not None:
                option_values.append(match[2])
                option_values = None
        elif (match := _ASSIGNMENT.fullmatch(word)) and option_values != []:
            option_values = values.setdefault(match[1], [])
            option_values.append(match[2])
        elif option_values is not None:
            option_values.append(word)
        else:
            position += 1
            values[str(position)] = [word]
    return {
        name: " ".join(words) or "set"
        for name, words in values.items()
        if not (is_suite and _SUITE_OPTIONS.fullmatch(name))
        and not (words and _CALIPER_CONFIG.match(words[0]))
    }


def _is_restated(argument: Factor, rows: Mask, table: FactorizedTable, keys: list[str]) -> bool:
    """Return whether, in `rows`, one of `keys` equals the argument or is another spelling of it."""
    indices = np.flatnonzero(rows)
    ids, first = compute_group_ids(argument.codes[indices])
    texts = [text.lower() for text in argument.levels[argument.codes[indices[first]]]]
    for key in keys:
        codes, levels = table[key]
        mapping = codes[indices[first]]
        if (
            mapping.min() < 0
            or len(set(mapping.tolist())) < len(first)
            or (mapping[ids] != codes[indices]).any()
        ):
            continue
        if [format_value(value).lower() for value in levels[mapping]] == texts:
            return True
        # An argument that grows with the ranks is the size of a weak-scaling series.
        is_axis = key in ("ranks", "threads") or levels.dtype.kind == "f"
        if not is_axis and len(first) >= _MIN_BIJECTION_LEVELS and len(indices) >= 2 * len(first):
            return True
    return False


def _build_column(codes: Ints, levels: Any) -> Any:
    """Return the values as numbers if all are, else as text."""
    used = {code: str(levels[code]) for code in np.unique(codes[codes >= 0]).tolist()}
    values: dict[int, Any] = dict(used)
    if all(_INTEGER.fullmatch(text) for text in used.values()):
        values = {code: int(text) for code, text in used.items()}
    elif all(_FLOAT.fullmatch(text) for text in used.values()):
        values = {code: float(text) for code, text in used.items()}
    table = [values.get(code) for code in range(len(levels))]
    return build_typed_column([*table, None]).take(codes)
