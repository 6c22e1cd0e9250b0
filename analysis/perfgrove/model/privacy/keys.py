"""Classify metadata keys that identify people, their directories or their hosts."""

from __future__ import annotations

import re

import pandas as pd

from perfgrove.utils.identifiers import normalize_identifier

_PERSON_KEY = re.compile(
    r"(?<!per )(?<!cpu )(?<!time )\b("
    r"(user|login|owner|author|committer|submitter|(github|triggering) actor) ?(name|id|login)?|"
    r"logname|e?uid|gecos|(full|real) ?name|e? ?mail|(tele)?phone|(built|run|created|submitted) ?by)$"
)
_DIRECTORY_KEY = re.compile(r"(env )?(home|(old)?pwd|cwd|working ?directory)")
_HOST_KEY = re.compile(r"\b(host ?(name|list)?s?|node ?(name|list)s?|machine build|fqdn)$")


def is_person_key(key: object) -> bool:
    return _PERSON_KEY.search(normalize_identifier(str(key))) is not None


def holds_person_values(key: object, column: pd.Series) -> bool:
    """Return whether the column identifies people. Numbers do so only as ids or phone numbers."""
    is_numeric_id = column.dtype.kind in "iuf" and normalize_identifier(str(key)).endswith(("id", "phone"))
    return is_person_key(key) and (is_text_column(column) or is_numeric_id)


def is_personal_key(key: object) -> bool:
    """Return whether the key names a person or a directory of theirs."""
    return is_person_key(key) or _DIRECTORY_KEY.fullmatch(normalize_identifier(str(key))) is not None


def is_host_key(key: object) -> bool:
    return _HOST_KEY.search(normalize_identifier(str(key))) is not None


def is_text_column(column: pd.Series) -> bool:
    return column.dtype.kind == "O"


def get_distinct_texts(column: pd.Series) -> list[str]:
    # Unlike `Series.unique`, a dict reuses the cached hash of a long text that many runs share.
    values = dict.fromkeys(column.tolist()) if is_text_column(column) else ()
    return [value for value in values if isinstance(value, str)]


def collect_person_names(metadata: pd.DataFrame) -> list[str]:
    """Return login names and full names. Adiak's `uid` is the GECOS field: `Name,Room,Phone`."""
    values = (text for key in metadata if is_person_key(key) for text in get_distinct_texts(metadata[key]))
    names = (name.strip() for value in values for name in (value, value.partition(",")[0]))
    return [name for name in dict.fromkeys(names) if re.search(r"[^\W\d]", name)]
