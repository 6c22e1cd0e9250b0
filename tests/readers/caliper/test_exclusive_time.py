"""Exclusive times that cover too few ranks, and the check that a call tree adds up."""

import tarfile

import caliperreader
import numpy as np
import pytest

import perfgrove as pg
from support import CASES, SAMPLES, get_first_column, get_public_path, write_cali

INCLUSIVE, EXCLUSIVE, CALLS = "inclusive#sum#time.duration", "scale#sum#time.duration.ns", "sum#rc.count"


def build_statistics(chain, mean, rank_count, spread=0.0):
    statistics = {"min": mean - spread, "max": mean + spread, "avg": mean, "sum": mean * rank_count}
    return {f"{name}#{chain}": float(value) for name, value in statistics.items()}


def read_spot(path, records):
    return pg.read(write_cali(path, records, **{"mpi.world.size": 10}))


def test_hottest_region_ranks_first_with_truncated_records():
    gf = pg.read(CASES / "campaigns/exclusive-few-ranks/run.cali")
    table = pg.hotspots(gf).table
    assert dict(zip(table["path"], table["time"], strict=True)) == {"main/big": 9, "main/small": 1, "main": 0}
    assert "fewer ranks" in gf.notes[0]


def test_truncated_records_are_derived_from_inclusive_time(tmp_path):
    gf = read_spot(
        tmp_path / "run.cali",
        [
            ("", build_statistics(INCLUSIVE, 2, 10) | build_statistics(EXCLUSIVE, 2.5, 1)),
            ("main", build_statistics(INCLUSIVE, 8, 10) | build_statistics(EXCLUSIVE, 1, 2)),
            (
                "main/solve",
                build_statistics(INCLUSIVE, 5, 10, spread=1)
                | build_statistics(CALLS, 7, 3)
                | build_statistics(EXCLUSIVE, 4, 1),
            ),
        ],
    )
    assert get_first_column(gf, "time") == {"main": 3, "main/solve": 5}
    assert get_first_column(gf, "time", rank="max") == pytest.approx(
        {"main": np.nan, "main/solve": 6}, nan_ok=True
    )
    assert get_first_column(gf, "calls")["main/solve"] == 7
    assert gf.runs["time outside regions"].item() == 2


def test_a_region_that_few_ranks_entered_is_still_a_mean_over_all(tmp_path):
    root = build_statistics(INCLUSIVE, 3, 10) | build_statistics(EXCLUSIVE, 2, 10)
    leaf = (
        build_statistics(INCLUSIVE, 5, 2) | build_statistics(EXCLUSIVE, 5, 2) | build_statistics(CALLS, 5, 2)
    )
    gf = read_spot(tmp_path / "run.cali", [("main", root), ("main/io", leaf)])
    assert (get_first_column(gf, "time"), get_first_column(gf, "calls")["main/io"], gf.notes) == (
        {"main": 2, "main/io": 1},
        1,
        (),
    )


def test_exclusive_sum_without_mean_is_derived_from_inclusive_time(tmp_path):
    gf = read_spot(
        tmp_path / "run.cali", [("main", build_statistics(INCLUSIVE, 3, 10) | {f"sum#{EXCLUSIVE}": 3.0})]
    )
    assert get_first_column(gf, "time") == {"main": 3}


@pytest.mark.parametrize(
    ("root", "leaf", "expected"),
    [
        (
            (10, 6),
            (4, 1),
            "io has a 'time (inc)' of 4.00 s, but its exclusive value and its children sum to 1.00",
        ),
        (
            (10, 2),
            (4, 4),
            "main has a 'time (inc)' of 10.0 s, but its exclusive value and its children sum to 6.00",
        ),
        ((10, 6.001), (4, 3.999), None),
    ],
)
def test_inconsistent_tree_adds_note(tmp_path, root, leaf, expected):
    records = [
        (path, {INCLUSIVE: float(inclusive), "sum#time.duration": float(exclusive)})
        for path, (inclusive, exclusive) in (("main", root), ("main/io", leaf))
    ]
    notes = pg.read(write_cali(tmp_path / "run.cali", records)).notes
    assert [expected in note and "run.cali" in note for note in notes] == ([True] if expected else [])


def test_inconsistency_notes_are_limited(tmp_path):
    for index in range(6):
        (tmp_path / f"{index}.json").write_text(
            f'[{{"path": "main", "sum#time.duration": 1, "{INCLUSIVE}": {index + 2}}}]'
        )
    notes = pg.read(tmp_path).notes
    assert (len(notes), notes[-1]) == (4, "The call tree does not add up: at least 3 more cases.")


@pytest.mark.parametrize("directory", ["heat", "rajaperf/suite", "rajaperf/passes", "rajaperf/ranks"])
def test_sample_data_has_consistent_inclusive_values(directory):
    assert not [note for note in pg.read(SAMPLES / directory).notes if "add up" in note or "fewer" in note]


def test_truncated_top_down_profiles_match_raw_inclusive_times(tmp_path):
    with tarfile.open(get_public_path("campaigns/rajaperf-four-machines.tar.xz")) as archive:
        members = [member for member in archive if "spr-ddr/ddr_topdown/" in member.name and member.isfile()]
        for index, member in enumerate(members):
            (tmp_path / f"{index}.cali").write_bytes(archive.extractfile(member).read())
    gf = pg.read(tmp_path)
    hottest = pg.hotspots(gf, config=[]).table.iloc[0]
    assert (hottest["path"], hottest["time"]) == ("RAJAPerf/Apps/Apps_EDGE3D", pytest.approx(29.1, abs=0.05))
    triad = pg.topdown(gf, config=[]).table.set_index("path").loc["RAJAPerf/Stream/Stream_TRIAD"]
    assert triad[["time", "memory_bound"]].tolist() == pytest.approx([8.64, 0.908], rel=1e-3)

    records = caliperreader.read_caliper_contents(str(tmp_path / "0.cali"))[0]
    raw = {"/".join(record.get("path", ())): float(record[f"avg#{INCLUSIVE}"]) for record in records}
    kernels = {path: seconds for path, seconds in raw.items() if path.count("/") == 2}
    assert {path: get_first_column(gf, "time")[path] for path in kernels} == pytest.approx(kernels, abs=2e-6)
    assert {get_first_column(gf, "calls")[path] for path in kernels} == {1}
    assert gf.table("time")[0].sum() == pytest.approx(raw["RAJAPerf"], abs=1e-3)
    assert gf.runs["time outside regions"][0] == pytest.approx(raw[""])
