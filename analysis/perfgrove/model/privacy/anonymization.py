"""`anonymize=True`: replace people, hosts and directories in every key, keeping the experiment's design."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import re
import string
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import pandas as pd

from perfgrove.model.design.key_names import HOST_GROUP
from perfgrove.model.locations import FILE
from perfgrove.model.privacy.keys import collect_person_names, get_distinct_texts, is_host_key
from perfgrove.model.privacy.pseudonyms import find_home_owners
from perfgrove.model.privacy.sharing import Scrubber

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame

_HOST = re.compile(r"\w[\w.-]*(?:\[[\d,-]+\])?")
_HOST_IN_TEXT = re.compile(r"[A-Za-z0-9]+(?:-[A-Za-z0-9]+)*")
_MIN_HOST_LENGTH_IN_TEXT = 4
_POSIX_PATH = re.compile(r"(?:(?<![\w./-])|(?<=-[IL]))/[^\s,;:=()\[\]{}<>'\"]+")
_SYSTEM_PATH = re.compile(r"/(usr/(?!WS|workspace)|(opt|lib|lib64|bin|sbin|sw|etc|dev)/)")
_FILE_SUFFIX = re.compile(r"\.[A-Za-z0-9]{1,7}\.?$")
_PHONE_NUMBER = re.compile(r"(?<![\w.-])(?:\+\d{1,3}[ -]\d{2,4}[ -]|\(\d{3}\) ?)\d{3,4}[ -]?\d{3,4}\b")


def anonymize_frame(gf: GraphFrame) -> GraphFrame:
    texts = [text for key in ("name", FILE) if key in gf.nodes for text in get_distinct_texts(gf.nodes[key])]
    anonymizer = Anonymizer(gf.runs, node_names=texts)
    anonymized = anonymizer.scrub_frame(gf)
    roles = {anonymizer.scrub_key(key): role for key, role in anonymized.role_assignments.items()}
    runs = anonymized.runs.rename(columns=anonymizer.scrub_key)
    return dataclasses.replace(anonymized, runs=runs, role_assignments=roles)


class Anonymizer(Scrubber):
    """A Scrubber that also replaces host names and the directories of absolute paths.

    Args:
        metadata: The table to anonymize, which supplies the names of people and hosts.
        node_names: Further text in which to look for home directories.
        names: Further people.
    """

    def __init__(
        self, metadata: pd.DataFrame, node_names: Collection[str] = (), names: Collection[str] = ()
    ) -> None:
        texts = {str(key): get_distinct_texts(column) for key, column in metadata.items()}
        all_texts = [text for column_texts in texts.values() for text in column_texts]
        owners = [
            name for text in (*all_texts, *node_names) if "/" in text for name in find_home_owners(text)
        ]
        user_name = os.path.basename(os.path.expanduser("~"))
        super().__init__([*collect_person_names(metadata), *owners, user_name, *names])

        # The salt keeps the hosts of separately anonymized files apart, and cannot be guessed.
        self._salt = hashlib.sha256(ascii(all_texts).encode()).digest()
        self._hosts: dict[str, str] = {}
        for key in filter(is_host_key, texts):
            for text in texts[key]:
                self._scrub_hosts(text)
        self._host_families = set(map(_get_host_family, self._hosts))
        self._directories: dict[str, str] = {}
        parents = [source.split("/")[:-1] for source in texts.get("source", ())]
        self._source_root = "".join(f"{part}/" for part in os.path.commonprefix(parents))  # noqa: RUF071

    def get_column_scrubber(self, key: str) -> Callable[[str], str]:
        if is_host_key(key):
            return self._scrub_hosts
        overrides = {"source": self._scrub_source, HOST_GROUP: self._scrub_host_group}
        return overrides.get(key) or super().get_column_scrubber(key)

    def scrub_text(self, text: str) -> str:
        text = _POSIX_PATH.sub(self._replace_directories, text)
        return self._scrub_names(_PHONE_NUMBER.sub(self._replace_name, text))

    def scrub_note(self, text: str) -> str:
        """Also replace the prefixes by which a note names groups of hosts, as in `hosts (a, b)`."""

        def replace_groups(match: re.Match[str]) -> str:
            return _HOST.sub(lambda group: self._scrub_host_group(group[0]), match[0])

        return self.scrub_text(re.sub(r"(?<=hosts \()[^)]*", replace_groups, text))

    def scrub_key(self, key: str) -> str:
        """Scrub the name of a key, which may hold a path if it derives from the command line."""
        return self.scrub_distinctly(key, self.scrub_code_name)

    def _scrub_names(self, text: str) -> str:
        return super().scrub_text(_HOST_IN_TEXT.sub(self._replace_known_host, text) if self._hosts else text)

    def _scrub_source(self, source: str) -> str:
        """Keep the directory levels below the common root, since they may tell configurations apart."""
        if self._source_root.strip("/"):
            return self._scrub_names(source.removeprefix(self._source_root))
        return self.scrub_text(source)

    def _scrub_hosts(self, text: str) -> str:
        return _HOST.sub(lambda match: self._get_host_pseudonym(match[0]), text)

    def _scrub_host_group(self, text: str) -> str:
        return self._get_family_pseudonym(text) if text in self._host_families else self.scrub_text(text)

    def _get_host_pseudonym(self, host: str) -> str:
        """Hosts that share a prefix, as `node1` and `node2` do, still share one."""
        short_name = host if host[0].isdigit() else host.partition(".")[0]
        if short_name not in self._hosts:
            family = self._get_family_pseudonym(_get_host_family(short_name))
            self._hosts[short_name] = f"{family}{len(self._hosts) + 1}"
        return self._hosts[short_name]

    def _get_family_pseudonym(self, family: str) -> str:
        digest = hashlib.sha256(self._salt + ascii(family).encode()).digest()
        return "host-" + "".join(string.ascii_lowercase[byte % 26] for byte in digest[:5])

    def _replace_known_host(self, match: re.Match[str]) -> str:
        def replace_host(name: str) -> str:
            return self._hosts.get(name, name) if len(name) >= _MIN_HOST_LENGTH_IN_TEXT else name

        return (
            replace_host(match[0])
            if match[0] in self._hosts
            else "-".join(map(replace_host, match[0].split("-")))
        )

    def _replace_directories(self, match: re.Match[str]) -> str:
        """Any directory may be named after a person whom no key mentions. A file's name stays."""
        path = match[0]
        if self._source_root.strip("/") and path.startswith(self._source_root):
            return path.removeprefix(self._source_root)
        if _SYSTEM_PATH.match(path):
            return path
        parts = path.split("/")
        directory_count = len(parts) - bool(_FILE_SUFFIX.search(path))
        for index, part in enumerate(parts[:directory_count]):
            if part.strip("."):
                parts[index] = self._directories.setdefault(part, f"dir-{len(self._directories) + 1}")
        return "/".join(parts)


def _get_host_family(host: str) -> str:
    return re.sub(r"[-_\[]*\d.*", "", host)
