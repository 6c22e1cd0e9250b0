"""Property tests on random trees and names, written as synthetic .cali files and read back."""

import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import perfgrove as pg
from support import write_cali

names = st.one_of(
    st.sampled_from(["a", "b", "a/b", "\\", "\\,", "=", ",parent=7", "\\n", "*"]),
    st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters="\n"), min_size=1, max_size=6),
)
records = st.lists(
    st.tuples(st.lists(names, min_size=1, max_size=5).map(tuple), st.integers(0, 3), st.integers(0, 1000)),
    min_size=1,
    max_size=15,
)


def format_path(path_names):
    return "/".join(name.replace("\\", "\\\\").replace("/", "\\/") for name in path_names)


def read_runs(runs, order=None):
    with tempfile.TemporaryDirectory() as directory:
        files = [
            write_cali(
                Path(directory) / f"{number}.cali",
                [(path, {"sum#time.duration": time, "mpi.rank": rank}) for path, rank, time in run],
                case=number,
                jobid=number,
            )
            for number, run in enumerate(runs)
        ]
        return pg.read([files[index] for index in order or range(len(files))])


def get_values_by_row_key(gf, metric):
    rows = gf.data.dropna(subset=metric)
    row_keys = zip(gf.runs["case"].to_numpy()[rows["run"]], gf.paths[rows["node"]], rows["rank"], strict=True)
    return dict(zip(row_keys, rows[metric], strict=True))


@given(st.lists(records, min_size=1, max_size=3))
def test_read_preserves_names_and_sums_exclusive_to_inclusive(runs):
    exclusive, inclusive = Counter(), Counter()
    for case, run in enumerate(runs):
        for path, rank, time in run:
            exclusive[case, format_path(path), rank] += time
            for depth in range(len(path)):
                inclusive[case, format_path(path[: depth + 1]), rank] += time
    gf = read_runs(runs)
    assert get_values_by_row_key(gf, "time") == dict(exclusive)
    assert get_values_by_row_key(gf, "time (inc)") == dict(inclusive)
    assert (gf.nodes["parent"] < gf.nodes.index).all()


@given(st.lists(records, min_size=2, max_size=4), st.randoms(use_true_random=False))
def test_values_are_independent_of_file_order(runs, random):
    order = random.sample(range(len(runs)), len(runs))
    first, second = (gf.table(by="case").sort_index() for gf in (read_runs(runs), read_runs(runs, order)))
    assert first.equals(second)


@given(records, st.data())
def test_select_preserves_values_of_selected_nodes(run, data):
    gf = read_runs([run])
    selected_paths = data.draw(st.sets(st.sampled_from(sorted(gf.paths)), min_size=1))
    selected = gf.select([path.replace("*", "\\*").replace("?", "\\?") for path in selected_paths])
    for metric in ("time", "time (inc)"):
        assert (
            selected.table(metric)
            .loc[sorted(selected_paths)]
            .equals(gf.table(metric).loc[sorted(selected_paths)])
        )
    assert selected.table("time")[0].sum() == pytest.approx(
        gf.table("time").loc[sorted(selected_paths), 0].sum()
    )
