"""Which of several equivalent parameters a person would name a run by."""

from __future__ import annotations

from functools import lru_cache

from perfgrove.model.design import key_names

_PRIMARY_KEYS = ("variant", "tuning", "problem_size", "ranks", "threads", "compiler", "cluster")
_SUBJECT_TOKENS = {"algorithm", "application", "app", "solver", "method", "kernel", "machine", "commit"}
_GENERATED_KEYS = (key_names.DIRECTORY, key_names.HOST_GROUP, key_names.INSTRUMENTATION)
_DETAIL_TOKENS = {"version", "flags", "options", "path", "blocks"}


@lru_cache(maxsize=4096)
def get_key_priority(key: str) -> tuple[int, int]:
    """Return a sort key that puts the best key for a label first."""
    tokens = key_names.get_tokens(key)
    if key in _PRIMARY_KEYS[:2]:
        return 0, _PRIMARY_KEYS.index(key)
    if key.startswith(key_names.ARGUMENT_PREFIX):
        return 6, 0
    if tokens & _DETAIL_TOKENS or key_names.is_per_rank_size_key(key):
        return 5, len(key)
    if tokens & _SUBJECT_TOKENS:
        return 1, len(key)
    if key in _PRIMARY_KEYS:
        return 2, _PRIMARY_KEYS.index(key)
    if key_names.is_size_key(key) or tokens & {"input", "model", "threads"}:
        return 3, len(key)
    if key in _GENERATED_KEYS:
        return 7, _GENERATED_KEYS.index(key)
    return 4, len(key)


def is_subject_key(key: str) -> bool:
    """Return whether the key says what was run, such as `variant` or `algorithm`."""
    return key == "variant" or get_key_priority(key)[0] == 1


def is_primary_key(key: str) -> bool:
    """Return whether the key stays a parameter even if another key determines it."""
    is_standard = key in (*_PRIMARY_KEYS, *_GENERATED_KEYS, "sizefact")
    return is_standard or is_subject_key(key) or key_names.is_total_size_key(key)
