import re

import pandas as pd
import pytest

import perfgrove as pg
from support import CASES, get_first_column, write_cali


@pytest.fixture
def gf(tmp_path):
    for directory, size, seconds in (("gcc-O2", 1, 2), ("gcc-O3", 1, 4), ("clang-18-O3", 2, 9)):
        write_cali(
            tmp_path / directory / "run.cali", [("main", seconds)], size=size, app="heat", hostname=directory
        )
    return pg.read(tmp_path)


def test_groupby_implements_mapping(gf):
    groups = gf.groupby("size")
    assert {size: len(group.runs) for size, group in groups.items()} == {1: 2, 2: 1}
    assert list(gf.groupby(["app", "size"])) == [("heat", 1), ("heat", 2)]
    assert 3 not in groups
    with pytest.raises(pg.PerfgroveError, match="no group 3"):
        groups[3]


def test_groupby_merges_only_repeats(gf):
    merged = gf.groupby("app").mean()
    assert merged.table().loc["main"].tolist() == [3, 9]
    assert merged.runs["size"].tolist() == [1, 2]
    assert "differ in size" in merged.notes[-1]
    assert get_first_column(gf.groupby("app", config=[]).median()) == {"main": 4}
    assert get_first_column(gf.groupby("app", config=[]).max()) == {"main": 9}


def test_mean_skips_runs_without_node():
    merged = pg.read(CASES / "mean-skips-absent").groupby("ranks").mean()
    assert get_first_column(merged)["main"] == 7.5
    assert get_first_column(merged)["main/ckpt"] == 9
    assert get_first_column(merged, "runs present")["main/ckpt"] == 1


def test_mean_counts_rank_without_node_as_zero(tmp_path):
    for rank in (0, 1):
        records = [("main", {"sum#time.duration": 1, "mpi.rank": record_rank}) for record_rank in (0, 1)]
        write_cali(
            tmp_path / f"{rank}.cali", [*records, ("main/io", {"sum#time.duration": 8, "mpi.rank": rank})]
        )
    merged = pg.read(tmp_path).groupby("ranks").mean()
    assert get_first_column(merged) == get_first_column(merged, rank=1) == {"main": 5, "main/io": 4}


def test_add_metadata_accepts_dict(gf):
    annotated = pg.add_metadata(gf, {"site": "lab", "step": [1, 2, 3], "fast": {"gcc-O3": True}})
    assert annotated.runs["site"].tolist() == ["lab"] * 3
    assert annotated.runs["step"].dtype == "int64"
    assert annotated.runs["fast"].tolist() == [pd.NA, pd.NA, True]
    assert annotated.notes == ("2 runs got no 'fast'.",)
    assert "site" not in gf.runs
    assert pg.add_metadata(gf, {"cells": {1: 10, 2: 80}}, on="size").runs["cells"].tolist() == [80, 10, 10]


@pytest.mark.parametrize(
    "pattern", ["{cc}-O{level}/*.cali", "{cc}-O{level}", re.compile(r"(?P<cc>[^/]+)-O(?P<level>\d)/")]
)
def test_add_metadata_extracts_keys_from_paths(gf, pattern):
    runs = pg.add_metadata(gf, pattern=pattern).runs
    assert runs[["cc", "level"]].to_numpy().tolist() == [["clang-18", 3], ["gcc", 2], ["gcc", 3]]


@pytest.mark.parametrize(
    "text",
    [
        "source,version,ghz\ngcc-O2/run.cali,1.10,2.5\ngcc-O3,1.9,3\nclang-18-O3,2,\n",
        "source,version,ghz\nclang-18-O3,2,\ngcc-O2/run.cali,1.10,2.5\ngcc-O3,1.9,3",
        "\ufeffOur builds\r\n\r\nSource;version;ghz\r\n"
        "gcc-O2/run.cali;1.10;2,5\r\n;;\r\ngcc-O3;1.9;3\r\nclang-18-O3;2;\r\n",
    ],
)
def test_add_metadata_reads_csv(gf, tmp_path, text):
    (tmp_path / "builds.csv").write_bytes(text.encode())
    added = pg.add_metadata(gf, tmp_path / "builds.csv")
    runs = added.runs
    assert added.notes[-1] == "'version' is kept as text, as these are not plain numbers: '1.10'."
    assert runs["version"].tolist() == ["2", "1.10", "1.9"]
    assert runs["ghz"].fillna(0).tolist() == [0, 2.5, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": {"a": [1]}}, "1 value for 3 runs"),
        ({"values": pd.DataFrame({"source": ["x"], "a": [1]})}, "no run has"),
        ({"values": pd.DataFrame({"size": [1, 1], "a": [1, 2]}), "on": "size"}, "two rows"),
        ({"values": pd.DataFrame({"a": [1]})}, "no column 'source'"),
        ({"values": "absent.csv"}, "absent.csv"),
        ({"pattern": "icc-{x}"}, "no path matches"),
        ({"pattern": "*.cali"}, "names no key"),
        ({}, "no metadata to add"),
    ],
)
def test_invalid_metadata_raises_error(gf, arguments, message):
    with pytest.raises(pg.PerfgroveError, match=message):
        pg.add_metadata(gf, **arguments)
