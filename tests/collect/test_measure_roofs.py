import importlib.util
import os
import threading

import numpy as np
import pytest

import perfgrove as pg
from perfgrove.collect.roofs import topology
from perfgrove.utils import cpu_count

KIB, MIB = 2**10, 2**20


@pytest.fixture
def microbenchmarks():
    pytest.importorskip("numba", reason="needs the roofs extra")
    pytest.importorskip("threadpoolctl", reason="needs the roofs extra")
    return importlib.import_module("perfgrove.collect.roofs.microbenchmarks")


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def test_command_writes_single_and_multithreaded_roofs(cli, microbenchmarks, tmp_path):
    initial_state = cpu_count.get_allowed_cpus(), threading.active_count()
    threads = min(2, cpu_count.get_cpu_count())
    result = cli("roofs", "--seconds", "0.3", "--threads", threads, "-o", tmp_path / "roofs.toml")
    assert result.code == 0
    assert "GFLOP/s" in result.out
    roofs = pg.read_roofs(tmp_path / "roofs.toml")
    labels = [
        *topology.read_cache_sizes(cpu_count.get_allowed_cpus()),
        "DRAM",
        "fp64",
        "fp32",
        "fp64 scalar",
        "fp32 scalar",
    ]
    assert {(roof.label, roof.threads) for roof in roofs.roofs} == {
        (label, thread_count) for label in labels for thread_count in (1, threads)
    }
    # A loop that the compiler had removed would report a rate that no core reaches.
    assert all(roof.rate / roof.threads < 5000 for roof in roofs.roofs)
    assert (cpu_count.get_allowed_cpus(), threading.active_count()) == initial_state


def test_memory_benchmark_transfers_the_reported_bytes(microbenchmarks):
    size = 5 * MIB + microbenchmarks.BLOCK_BYTES
    memory = np.ones(size // 8 + 512)
    data = memory[-memory.ctypes.data % 4096 // 8 :][: size // 8]
    benchmark = microbenchmarks.compile_memory_benchmark("axpy")
    start = microbenchmarks.read_wall_clock()
    steps, *_ = benchmark.run(data.ctypes.data, size, 0, 0.0, start + 0.01)
    # Each update decrements an element of y by 1, with two loads and a store.
    assert steps * benchmark.work_per_step == 24 * (len(memory) - memory.sum())
    assert memory[: 5 * MIB // 16].min() == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--threads", "0"], "threads must be from 1"),
        (["--threads", str(len(cpu_count.get_allowed_cpus()) + 1)], "may use"),
        (["--seconds", "nan"], "seconds must be"),
        (["-o", os.path.join("absent", "roofs.toml")], "cannot write"),
    ],
)
def test_invalid_options_are_rejected_before_measuring(cli, flags, message):
    assert message in cli("roofs", *flags).err


def test_missing_extra_raises_error_with_install_command(monkeypatch):
    measure_roofs = pg.measure_roofs
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(pg.PerfgroveError, match=r'pip install "\.\[roofs\]"'):
        measure_roofs()


def test_shared_caches_count_once_and_cores_precede_siblings(tmp_path, monkeypatch):
    for cpu in range(4):
        core = "0-1" if cpu < 2 else "2-3"
        caches = [("Data", 1, "32K", core), ("Instruction", 1, "64K", core), ("Unified", 3, "8192K", "0-3")]
        files = {"topology/thread_siblings_list": core}
        for index, cache in enumerate(caches):
            names = (f"cache/index{index}/{name}" for name in ("type", "level", "size", "shared_cpu_list"))
            files |= zip(names, cache, strict=True)
        write_files(tmp_path / f"cpu{cpu}", files)
    monkeypatch.setattr(topology, "_SYSFS_CPU_DIRECTORY", tmp_path)
    assert topology.order_cpus_by_core([0, 1, 2, 3]) == [0, 2, 1, 3]
    assert topology.read_cache_sizes([0, 1]) == {"L1": 32 * KIB, "L3": 8 * MIB}
    assert topology.read_cache_sizes([0, 1, 2, 3]) == {"L1": 64 * KIB, "L3": 8 * MIB}


@pytest.mark.parametrize("l3_size", [32 * MIB, 5 * MIB])
def test_working_set_exceeds_previous_cache_level(l3_size):
    l1_bytes, l2_bytes, l3_bytes, dram_bytes = (
        4 * level.bytes_per_thread
        for level in topology.plan_memory_levels({"L1": 128 * KIB, "L2": 4 * MIB, "L3": l3_size}, 4)
    )
    assert l1_bytes < 128 * KIB < l2_bytes < 4 * MIB < l3_bytes < 4 * MIB + l3_size < dram_bytes / 4


@pytest.mark.parametrize(
    ("membership", "files", "count"),
    [
        ("0::/users/one", {"users/one/cpu.max": "max 100000", "users/cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        (
            "4:cpu,cpuacct:/job",
            {"cpu,cpuacct/cpu.cfs_quota_us": 300, "cpu,cpuacct/cpu.cfs_period_us": 100},
            3,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, 64),
    ],
)
def test_cgroup_quota_limits_cpu_count(tmp_path, monkeypatch, membership, files, count):
    write_files(tmp_path, {"membership": membership, **files})
    monkeypatch.setattr(cpu_count, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cpu_count, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cpu_count, "get_allowed_cpus", lambda: list(range(64)))
    assert cpu_count.get_cpu_count() == count
