"""The synthetic call tree in the binary formats of Score-P and HPCToolkit."""

from __future__ import annotations

import io
import struct
import tarfile
from pathlib import Path

import numpy as np

from workloads.trees import RANK_COUNT, SyntheticTree


def write_cubex(path: Path, node_count: int) -> None:
    tree = SyntheticTree(node_count)
    regions = "".join(
        f'<region id="{node}" begin="1" end="2"><name>{tree.name[node]}</name></region>'
        for node in tree.nodes
    )
    calls = tree.fold_subtree(
        lambda node, child_values: f'<cnode id="{node}" calleeId="{node}">{"".join(child_values)}</cnode>'
    )
    ranks = "".join(
        f'<locationgroup Id="{rank}"><rank>{rank}</rank><type>process</type>'
        f'<location Id="{rank}"><rank>0</rank><type>thread</type></location></locationgroup>'
        for rank in range(RANK_COUNT)
    )
    anchor = (
        '<?xml version="1.0"?><cube><metrics><metric id="0" type="EXCLUSIVE"><uniq_name>time</uniq_name>'
        f"<dtype>DOUBLE</dtype><uom>sec</uom></metric></metrics><program>{regions}{calls}</program>"
        f'<system><systemtreenode Id="0">{ranks}</systemtreenode></system></cube>'
    )
    depth_first = tree.fold_subtree(
        lambda node, child_values: [node, *(descendant for nodes in child_values for descendant in nodes)]
    )
    members = {
        "anchor.xml": anchor.encode(),
        "0.index": b"CUBEX.INDEX" + struct.pack(f"<ihbi{node_count}i", 1, 0, 1, node_count, *tree.nodes),
        "0.data": b"CUBEX.DATA"
        + np.repeat(np.array(tree.exclusive, "<f8")[depth_first], RANK_COUNT).tobytes(),
    }
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_hpctoolkit_xml(directory: Path, node_count: int) -> None:
    """Write an XML database. Function n has the scope ID 2n + 2, and its call site 2n + 1."""
    tree = SyntheticTree(node_count)

    def format_scope(node: int, child_values: list[str]) -> str:
        function = f'<PF i="{2 * node + 2}" n="{node}" f="1" lm="1" l="1">{"".join(child_values)}</PF>'
        return f'<C i="{2 * node + 1}" l="{node}">{function}</C>' if node else function

    procedures = "".join(f'<Procedure i="{node}" n="{tree.name[node]}"/>' for node in tree.nodes)
    directory.mkdir()
    (directory / "experiment.xml").write_text(
        '<?xml version="1.0"?>\n<HPCToolkitExperiment version="2.2"><Header n="synthetic"/>'
        '<SecCallPathProfile><SecHeader><MetricDBTable><MetricDB i="0" n="CPUTIME (usec) (I)"/>'
        '<MetricDB i="1" n="CPUTIME (usec) (E)"/></MetricDBTable>'
        '<LoadModuleTable><LoadModule i="1" n="app"/></LoadModuleTable>'
        f'<FileTable><File i="1" n="app.c"/></FileTable><ProcedureTable>{procedures}</ProcedureTable>'
        f"</SecHeader><SecCallPathProfileData>{tree.fold_subtree(format_scope)}</SecCallPathProfileData>"
        "</SecCallPathProfile></HPCToolkitExperiment>\n"
    )
    values = (np.repeat(np.column_stack([tree.inclusive, tree.exclusive]), 2, axis=0) * 1e6).astype(">f8")
    header = struct.pack(">23sc2i", b"HPCPROF-metricdb__00.10", b"b", *values.shape)
    for rank in range(RANK_COUNT):
        (directory / f"1.app-{rank:06d}-000-a8c00270-1-0.metric-db").write_bytes(header + values.tobytes())


class _DatabaseWriter:
    """An HPCToolkit 4 file with only the fields that perfgrove reads. Appending returns the offset."""

    def __init__(self, file_type: bytes) -> None:
        self.content = bytearray((b"HPCTOOLKIT" + file_type + b"\4").ljust(16 * 9, b"\0"))
        self.footer = b"_" + file_type + b".db"

    def append_bytes(self, content: bytes) -> int:
        self.content += content
        return len(self.content) - len(content)

    def append_fields(self, layout: str, *values: int) -> int:
        return self.append_bytes(struct.pack(f"<{layout}", *values))

    def append_string(self, text: str) -> int:
        return self.append_bytes(text.encode() + b"\0")

    def write_file(self, path: Path, *sections: int) -> None:
        for index, offset in enumerate(sections):
            struct.pack_into("<Q", self.content, 24 + 16 * index, offset)
        path.write_bytes(self.content + self.footer)


def write_hpctoolkit_v4(directory: Path, node_count: int) -> None:
    tree, meta, profiles = SyntheticTree(node_count), _DatabaseWriter(b"meta"), _DatabaseWriter(b"prof")

    def pack_context(node: int, child_values: list[bytes]) -> bytes:
        children = b"".join(child_values)
        start = struct.pack("<QQI", len(children), meta.append_bytes(children), node + 1)
        name = meta.append_string(tree.name[node])
        if not node:
            return start + struct.pack("<4xQ", name)
        return start + struct.pack("<4B8xQ", 1, 1, 0, 1, meta.append_fields("Q32x", name))

    scope = meta.append_fields("QH6x", meta.append_fields("Q", meta.append_string("execution")), 0)
    metric = meta.append_fields("QQ8xH6x", meta.append_string("CPUTIME (sec)"), scope, 1)
    directory.mkdir()
    meta.write_file(
        directory / "meta.db",
        meta.append_fields("Q", meta.append_string("synthetic")),
        meta.append_fields("QB", meta.append_fields("Q", meta.append_string("RANK")), 1),
        meta.append_fields("QIBB", metric, 1, 32, 16),
        meta.append_fields("QHB", meta.append_bytes(tree.fold_subtree(pack_context)), 1, 32),
    )
    values = b"".join(struct.pack("<Hd", 0, inclusive) for inclusive in tree.inclusive)
    starts = b"".join(struct.pack("<IQ", node + 1, node) for node in tree.nodes)
    entries = b""
    for rank in range(RANK_COUNT):
        identity = profiles.append_fields("H6xB3xI8x", 1, 0, rank)
        entries += struct.pack(
            "<QQI4xQQI4x",
            node_count,
            profiles.append_bytes(values),
            node_count,
            profiles.append_bytes(starts),
            identity,
            0,
        )
    profiles.write_file(
        directory / "profile.db",
        profiles.append_fields("QIB", profiles.append_bytes(entries), RANK_COUNT, 48),
    )
