import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import perfgrove as pg
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.model.operations import reshape
from support import CASES, get_first_column, write_cali

RECURSIVE = [("main", 1), ("main/f", 2), ("main/f/g", 4), ("main/f/g/f", 8), ("main/g", 16)]
stacks = st.dictionaries(st.text("abc", min_size=1, max_size=5), st.integers(1, 99), min_size=1, max_size=12)


def build_profile(times):
    """Build a GraphFrame from `times`. Each letter of a key is one level of its call path."""
    paths = PathInterner()
    rows = {"node": [paths.add_path(stack) for stack in times], "time": list(times.values())}
    return build_frame(paths, rows, [{"source": "synthetic"}])


def build_chain(depth):
    paths = PathInterner()
    paths.add_path(f"f{level}" for level in range(depth))
    return build_frame(paths, {"node": np.arange(depth), "time": np.ones(depth)}, [{"source": "synthetic"}])


def test_flat_counts_recursion_once(tmp_path):
    flat = pg.read(write_cali(tmp_path / "a.cali", RECURSIVE)).flat()
    assert get_first_column(flat, "time") == {"main": 1, "f": 10, "g": 20}
    assert get_first_column(flat, "time (inc)") == {"main": 31, "f": 14, "g": 28}


@given(stacks)
def test_flat_inclusive_time_sums_stacks_containing_name(times):
    flat = build_profile(times).flat()
    assert get_first_column(flat) == {
        name: sum(time for stack, time in times.items() if name in stack) for name in set("".join(times))
    }
    assert flat.data["time"].sum() == sum(times.values())


def test_flat_returns_nan_for_rank_extrema_of_merged_nodes():
    flat = pg.read(CASES / "max-of-merged-nodes").flat()
    assert get_first_column(flat)["wait"] == 10
    assert np.isnan(get_first_column(flat, rank="max")["wait"])
    assert np.isnan(get_first_column(flat, rank="min")["wait"])


def test_flat_averages_over_all_ranks():
    assert get_first_column(pg.read(CASES / "subset-of-ranks").flat())["io"] == 2


def test_flat_groups_names_by_mapping(tmp_path):
    records = [("main", 1), ("main/MPI_Wait", 2), ("main/MPI_Wait/MPI_Test", 4), ("main/MPI_Send", 8)]
    gf = pg.read(write_cali(tmp_path / "a.cali", records))
    assert get_first_column(gf.flat(lambda name: "MPI" if name.startswith("MPI_") else None)) == {
        "main": 15,
        "MPI": 14,
    }
    assert get_first_column(gf.flat({"MPI_Send": "main"}), "time")["main"] == 9


def test_flat_merges_each_thread(tmp_path):
    records = [
        (path, {"sum#time.duration": time * (thread + 1), "omp.thread.id": thread})
        for path, time in RECURSIVE
        for thread in (0, 1)
    ]
    flat = pg.read(write_cali(tmp_path / "a.cali", records)).flat()
    rows = flat.threads[flat.threads["node"] == flat.node("f")]
    assert dict(zip(rows["thread"], rows["time (inc)"], strict=True)) == {0: 14, 1: 28}


def test_callers_split_exclusive_time(tmp_path):
    gf = pg.read(write_cali(tmp_path / "a.cali", RECURSIVE))
    assert get_first_column(gf.callers("**/g")) == {"g": 20, "g/f": 4, "g/f/main": 4, "g/main": 16}
    assert get_first_column(gf.callers(depth=1)) == {"main": 1, "f": 10, "g": 20}


@given(stacks)
def test_callers_equals_tree_of_reversed_stacks(times):
    assert get_first_column(build_profile(times).callers()) == get_first_column(
        build_profile({stack[::-1]: time for stack, time in times.items()})
    )


def test_operations_handle_deep_call_chain(monkeypatch):
    monkeypatch.setattr(reshape, "MAX_CALLER_NODES", 25_000)
    gf = build_chain(10_000)
    assert get_first_column(gf.flat())["f0"] == 10_000
    callers = gf.callers()
    assert callers.data["time"].sum() == 10_000
    assert "beyond level 3" in callers.notes[-1]
    assert len(gf.select(between=("f10", "f20")).nodes) == 21
