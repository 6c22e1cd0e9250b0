"""Synthetic input past each limit is refused, in a process with limited memory and CPU time."""

import gzip
import re
import subprocess
import sys

import pytest

from support import build_child_environment, format_cali

resource = pytest.importorskip("resource", reason="limiting a process needs a POSIX system")


def build_gzip_bomb():
    return gzip.compress(b"__rec=ctx\n") + gzip.compress(bytes(2**24)) * 1000


def build_chain(depth, name):
    return format_cali([(tuple(f"{name}{level}" for level in range(depth)), 1)]).encode()


OVERSIZED_INPUTS = {
    "deep.cali": (lambda: build_chain(100_000, "f"), "nested 100,000 deep"),
    "long-names.cali": (lambda: build_chain(10_000, "f" * 200), "call paths hold more"),
    "deep.folded": (lambda: b";".join([b"f"] * 100_000) + b" 1\n", "nested 100,000 deep"),
    "deep.json": (
        lambda: b'[{"frame": {"name": "f"}, "metrics": {"time": 1}, "children": ' * 100_000,
        "nested",
    ),
    "long-line.cali": (lambda: format_cali([("x" * 2**25, 1)]).encode(), "line 3: .* longer than"),
    "long-cell.csv": (
        lambda: b"region,seconds,flops,bytes\n" + b"x" * 2**25 + b",1,1,1\n",
        "line 2: .*limit",
    ),
    "rank.cali": (
        lambda: format_cali([("f", {"sum#time.duration": 1, "mpi.rank": 10**12})]).encode(),
        "mpi.rank must",
    ),
    "ranks.cali": (lambda: format_cali([("f", 1)], jobsize=10**12).encode(), "16,777,216 ranks"),
    "bomb.cali.gz": (build_gzip_bomb, "unpacks to more than"),
}


def limit_resources():
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**29, 3 * 2**29))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.parametrize("name", OVERSIZED_INPUTS)
def test_oversized_input_is_rejected_within_resource_limits(name, tmp_path):
    content, message = OVERSIZED_INPUTS[name]
    (tmp_path / name).write_bytes(content())
    # Each thread of these libraries reserves memory, so their number must not depend on the machine.
    environment = build_child_environment(
        OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", ARROW_DEFAULT_MEMORY_POOL="system"
    )
    command = [sys.executable, "-m", "perfgrove", "hotspots", name]
    result = subprocess.run(
        command,
        cwd=tmp_path,
        env=environment,
        preexec_fn=limit_resources,
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 2, result.stderr[-500:]
    assert re.match(f"error: {name}.*{message}", result.stderr)


@pytest.mark.parametrize(
    ("name", "header", "size", "limit"),
    [
        ("profile.cali", format_cali([("main", 1)]), 3 * 2**30, "2 GiB"),
        ("trace.cali", "__rec=node,id=1\n", 3 * 2**30, "2 GiB"),
        ("trace.json", '{"traceEvents": [', 17 * 2**30, "16 GiB"),
    ],
    ids=["profile", "events", "json"],
)
def test_file_size_is_checked_before_loading(name, header, size, limit, tmp_path):
    with open(tmp_path / name, "w") as sparse_file:
        sparse_file.write(header)
        sparse_file.truncate(size)
    environment = build_child_environment(
        OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", ARROW_DEFAULT_MEMORY_POOL="system"
    )
    command = [sys.executable, "-m", "perfgrove", "hotspots", name]
    result = subprocess.run(
        command,
        cwd=tmp_path,
        env=environment,
        preexec_fn=limit_resources,
        capture_output=True,
        encoding="utf-8",
    )
    expected = f"error: {name}: its size of {size:,} bytes exceeds the limit of {limit}\n"
    assert (result.returncode, result.stderr) == (2, expected)
