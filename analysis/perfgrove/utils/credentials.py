"""Detect passwords, tokens and keys by their name or shape, and replace them with one constant."""

from __future__ import annotations

import re
from collections.abc import Sequence

from perfgrove.utils.identifiers import normalize_identifier

REDACTED = "REDACTED"

# These patterns apply to normalized names.
_SECRET_WORD = (
    r"(\w*(password|passwd|passphrase|secret|credentials?|apikey)|creds|authorization|cookie|jwt|"
    r"(api|access|secret|private|license|signing|encryption|auth|account|deploy) ?key( id)?)"
)
_SECRET_NAME = re.compile(rf"\b{_SECRET_WORD}$")
_TOKEN_NAME = re.compile(r"token$")
_SECRET_VARIABLE = re.compile(rf"\b({_SECRET_WORD}|\w*token)\b|\b(?!env )\w+ (pwd|pass|pat|auth)$")
_AMBIGUOUS_NAME = re.compile(rf"\b({_SECRET_WORD}|\w*token|key|auth|pass|pat|sig|signature|bearer)\b")
# The value describes a credential, switches one on, or concerns the tokens of a language model.
_BENIGN_NAME = re.compile(
    r"\b(size|len|length|count|bits|bytes|type|mode|file|path|dir|stdin|limit|budget|rate|policy)$|"
    r"\b(per|num|max|min|no|use|ask|skip|enable|disable|first|last|next|start|end|stop|"
    r"eos|bos|pad|unk|sep|cls|mask|special) (token|password|secret|pass|auth)\b"
)
# Substring tests are much faster than the patterns, and almost all metadata fails them.
_NAME_HINTS = (
    "pass",
    "pwd",
    "secret",
    "cred",
    "key",
    "token",
    "auth",
    "cookie",
    "jwt",
    "_pat",
    "sig",
    "bearer",
)
_SHAPE_HINTS = (
    "-----",
    "://",
    "slack",
    "Bearer",
    "uthorization",
    "-u",
    "_pat_",
    "AKIA",
    "ASIA",
    "xox",
    "sk-",
    "k_live",
    "k_test",
    "hf_",
    "npm_",
    "pypi-",
    "AIza",
    "eyJ",
    "glpat",
    "glcbt",
    "gldt",
    "glrt",
    "glptt",
    *(f"gh{letter}_" for letter in "pousr"),
)

_SWITCH_VALUES = frozenset({"", "true", "false", "yes", "no", "on", "off", "none", "unset"})
_NUMBER = re.compile(r"[-+]?(\d{1,11}(\.\d*)?|\.\d+)([eE][-+]?\d+)?[kKMG]?")
_SHORT_WORD = re.compile(r"[a-z]{1,5}")
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]{12,}")

_SECRET_SHAPE = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----.*?(?:-----END [A-Z ]{0,30}PRIVATE KEY-----|\Z)|"
    r"(?<![\w-])(?:gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|gl(?:pat|cbt|dt|rt|ptt)-[\w.-]{16,}|"
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b|xox[abeprs]-[\w-]{10,}|sk-(?=[\w-]{0,40}[A-Z0-9]{2})[\w-]{20,}|"
    r"[sr]k_(?:live|test)_\w{16,}|(?:hf|npm)_[A-Za-z0-9]{30,}|pypi-Ag[\w-]{30,}|AIza[\w-]{35}|"
    r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    re.DOTALL,
)
_PREFIXED_SECRETS = (
    re.compile(r"(://)[^\s/@:,]{0,256}:[^\s/]{1,1024}(?=@)"),
    re.compile(r"(https?://)[^\s/@:,]{1,1024}(?=@)"),
    re.compile(r"(hooks\.slack\.com/services/)[\w/]+"),
    re.compile(r"(\b(?:Bearer|[Aa]uthorization: ?[A-Za-z]{3,10}) )[\w.~+/=-]{6,}"),
    re.compile(r"((?<![\w-])(?:-u|--user)[ ,=]['\"]?)[A-Za-z][\w.@-]{0,64}:[^\s,'\"\]]+"),
)
_NAME_AND_SEPARATOR = re.compile(
    r"(?<![\w.-])(?:(?P<name>[\w.-]{1,100})['\"]? ?(?:=|:(?![:/])) ?|"
    r"(?P<option>--?[A-Za-z][\w.-]{0,100})(?:[ \t]+|(?P<comma>['\"]?, ?))(?!['\"]?--))"
)
_QUOTED_VALUE = r"""'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*)"|"""
_VALUE = re.compile(_QUOTED_VALUE + r"""(?:[^\s,'"\]]|\](?!$))+""")
_QUERY_VALUE = re.compile(r"""[^\s,'"&\]]+""")
# Adiak stores a command line as `[a,b,c]`, where an item may contain spaces.
_LIST_ITEM = re.compile(_QUOTED_VALUE + r"(?:[^,\]]|\](?!$))+")


def may_name_credential(name: str) -> bool:
    """Prefilter `name`: if this returns False, so does `is_credential` for every value."""
    return any(map(name.lower().__contains__, _NAME_HINTS))


def may_contain_credential(text: str) -> bool:
    """Prefilter `text`: if this returns False, `redact_text` leaves it unchanged."""
    return may_name_credential(text) or any(map(text.__contains__, _SHAPE_HINTS))


def is_credential(name: str, value: object) -> bool:
    """Return whether `value` is a secret, given the metadata key, option or variable that holds it."""
    text = str(value).strip()
    if not may_name_credential(name) or text.lower() in _SWITCH_VALUES:
        return False
    words = normalize_identifier(name)
    if _BENIGN_NAME.search(words):
        return False
    if _SECRET_NAME.search(words):
        return True
    if _NUMBER.fullmatch(text):
        return False
    if (name.startswith("env.") or name.isupper()) and _SECRET_VARIABLE.search(words):
        return True
    if _TOKEN_NAME.search(words):
        return not _SHORT_WORD.fullmatch(text)
    return _AMBIGUOUS_NAME.search(words) is not None and _is_random_string(text)


def _is_random_string(text: str) -> bool:
    runs = _ALPHANUMERIC_RUN.findall(text)
    return any(len(re.findall(r"[0-9]+", run)) > 1 or len(run) >= 24 for run in runs)


def redact_secret_shapes(text: str) -> str:
    """Redact well-known token formats and URL passwords anywhere in `text`."""
    if not any(map(text.__contains__, _SHAPE_HINTS)):
        return text
    for pattern in _PREFIXED_SECRETS:
        text = pattern.sub(rf"\g<1>{REDACTED}", text)
    return _SECRET_SHAPE.sub(REDACTED, text)


def redact_text(text: str) -> str:
    """Redact secret shapes, and the values in `--token X`, `TOKEN=X` and `"token": "X"`."""
    text = redact_secret_shapes(text)
    if not may_name_credential(text):
        return text
    pieces, offset = [], 0
    for match in _NAME_AND_SEPARATOR.finditer(text):
        name = match["name"] or match["option"]
        if match.start() < offset or not may_name_credential(name):
            continue
        is_query = text.endswith(("?", "&"), 0, match.start())
        pattern = _QUERY_VALUE if is_query else _LIST_ITEM if match["comma"] else _VALUE
        value = pattern.match(text, match.end())
        if value is None:
            continue
        group = value.lastgroup or 0
        if is_credential(name, value[group]):
            pieces += [text[offset : value.start(group)], REDACTED]
            offset = value.end(group)
    return "".join([*pieces, text[offset:]])


def redact_value(name: str, value: str) -> str:
    return REDACTED if is_credential(name, value) else redact_text(value)


def redact_arguments(arguments: Sequence[str]) -> list[str]:
    """Redact a command line that is split into arguments, so that a value may contain any character."""
    redacted = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if assignment := re.fullmatch(r"([\w.-]+)=(.*)", argument, re.DOTALL):
            text = f"{assignment[1]}={redact_value(assignment[1], assignment[2])}"
        else:
            text = redact_text(argument)
        is_option_value = re.fullmatch(r"--?[\w.-]+", previous) and not argument.startswith("--")
        is_login = previous in ("-u", "--user") and re.fullmatch(r"[A-Za-z][\w.@-]*:.+", argument)
        redacted.append(
            REDACTED if is_login or (is_option_value and is_credential(previous, argument)) else text
        )
    return redacted
