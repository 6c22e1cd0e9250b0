"""Source locations from cProfile, pyinstrument and Hatchet's JSON, and agreement with Hatchet's readers."""

import cProfile
import json
import marshal

import pytest

import perfgrove as pg
from perfgrove.readers.cprofile.unmarshal import parse_marshal
from support import SAMPLES, get_first_column, get_public_path


def get_location(gf, name):
    return gf.nodes.loc[gf.node(name), ["file", "line"]].fillna({"file": "", "line": 0}).tolist()


def sort_numbers():
    return sorted(range(10))


def test_cprofile_has_locations_except_for_built_in_functions(tmp_path):
    with cProfile.Profile() as profile:
        sort_numbers()
    profile.dump_stats(tmp_path / "a.prof")
    gf = pg.read(tmp_path / "a.prof")
    assert get_location(gf, "sort_numbers") == [__file__, sort_numbers.__code__.co_firstlineno]
    assert get_location(gf, "*sorted*") == ["", 0]
    assert parse_marshal((tmp_path / "a.prof").read_bytes()) == marshal.loads(marshal.dumps(profile.stats))


def test_pyinstrument_has_locations_and_self_time():
    gf = pg.read(SAMPLES / "profilers/python/pyinstrument.json")
    assert get_location(gf, "smooth") == ["relax.py", 6] and get_location(gf, "len") == ["", 0]
    assert get_first_column(gf.flat(), "time")["smooth"] == pytest.approx(1.069756, abs=2e-6)


def test_hatchet_literal_has_locations_from_frames_or_columns(tmp_path):
    children = [
        {"frame": {"name": "a"}, "metrics": {"time": 1, "file": "a.c", "line": 7}},
        {"frame": {"name": "b", "file": "<unknown file>", "line": 0}, "metrics": {"time": 1}},
    ]
    root = {
        "frame": {"name": "main", "file": "main.c", "line": "3"},
        "metrics": {"time": 1},
        "children": children,
    }
    (tmp_path / "tree.json").write_text(json.dumps([root]))
    gf = pg.read(tmp_path / "tree.json")
    assert [get_location(gf, name) for name in ("main", "a", "b")] == [["main.c", 3], ["a.c", 7], ["", 0]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("reader", "name", "writer"),
    [
        ("from_tau", "tau-cpi-mpi", "to_json"),
        ("from_cprofile", "cprofile/cprofile-cycle.pstats", "to_json"),
        ("from_cprofile", "cprofile/cprofile-cycle.pstats", "to_literal"),
    ],
)
def test_json_reads_like_the_object_that_hatchet_loads_from_it(reader, name, writer, tmp_path):
    from hatchet import GraphFrame

    document = getattr(getattr(GraphFrame, reader)(str(get_public_path(f"hatchet/{name}"))), writer)()
    text = document if writer == "to_json" else json.dumps(document, default=float)
    (tmp_path / "a.json").write_text(text)
    loaded = GraphFrame.from_json(text) if writer == "to_json" else GraphFrame.from_literal(json.loads(text))
    assert get_first_column(pg.read(tmp_path / "a.json")) == pytest.approx(
        get_first_column(pg.from_hatchet(loaded))
    )
