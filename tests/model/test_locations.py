"""Source locations on nodes. The profiles are synthetic."""

import pandas as pd
import pytest

import perfgrove as pg
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner

HOME = "/home/jdoe42/app"
LOCATIONS = {
    "main": (f"{HOME}/main.c", 10),
    "main/solve": (f"{HOME}/solver.c", 42),
    "main/solve/init": (f"{HOME}/solver.c", 7),
    "main/io": ("", 0),
    "main/io/init": (f"{HOME}/io.c", 3),
    "main/io/solve": (f"{HOME}/solver.c", 42),
}


def build_located_frame(locations=LOCATIONS, source="a"):
    paths = PathInterner()
    nodes = [paths.add_path(path.split("/")) for path in locations]
    for node, location in zip(nodes, locations.values(), strict=True):
        paths.add_location(node, *location)
    return build_frame(paths, {"node": nodes, "time": range(1, len(nodes) + 1)}, [{"source": source}])


def get_locations(gf):
    files, lines = gf.nodes["file"].fillna(""), gf.nodes["line"].fillna(0)
    return dict(zip(gf.paths, zip(files, lines, strict=True), strict=True))


def test_frame_without_locations_has_no_location_columns():
    gf = build_located_frame({"main": ("", 0)})
    assert list(gf.nodes) == list(gf.flat().nodes) == ["name", "parent", "depth"]
    assert "location" not in pg.hotspots(gf).table


def test_selection_and_snapshot_keep_locations(tmp_path):
    gf = build_located_frame()
    pg.write(gf, tmp_path / "a.grove")
    assert get_locations(pg.read(tmp_path / "a.grove")) == get_locations(gf) == LOCATIONS
    assert get_locations(gf.select("main/solve")) == {key: LOCATIONS[key] for key in ("main", "main/solve")}


def test_flat_and_callers_keep_only_unambiguous_locations():
    gf = build_located_frame()
    flat = get_locations(gf.flat())
    assert (flat["solve"], flat["init"]) == (LOCATIONS["main/solve"], ("", 0))
    assert get_locations(gf.callers())["solve/io/main"] == LOCATIONS["main"]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (("", 0), (f"{HOME}/main.c", 10)),
        (("/build/main.c", 10), (f"{HOME}/main.c", 10)),
        ((f"{HOME}/main.c", 11), (f"{HOME}/main.c", 0)),
        (("other.c", 10), ("", 0)),
    ],
)
def test_concat_keeps_what_runs_agree_on(other, expected):
    gf = pg.concat([build_located_frame(), build_located_frame({"main": other}, "b")])
    assert get_locations(gf) == LOCATIONS | {"main": expected}


def test_hotspots_displays_base_name_and_line():
    result = pg.hotspots(build_located_frame())
    rows = result.table.set_index("path")
    assert rows.loc["main/solve", ["location", "file", "line"]].tolist() == [
        "solver.c:42",
        f"{HOME}/solver.c",
        42,
    ]
    assert pd.isna(rows.loc["main/io", "location"])
    assert "solver.c:42" in str(result) and HOME not in str(result)


def test_home_directory_is_absent_from_shared_outputs(tmp_path, cli):
    pg.write(build_located_frame(), tmp_path / "a.grove")
    for output_format in ("csv", "json"):
        output = cli("hotspots", tmp_path / "a.grove", "--format", output_format).out
        assert "app/solver.c" in output and "jdoe42" not in output
    assert cli("report", tmp_path / "a.grove", "-o", tmp_path / "report.html").code == 0
    assert "jdoe42" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    pg.write(build_located_frame(), tmp_path / "b.grove", anonymize=True)
    file, line = get_locations(pg.read(tmp_path / "b.grove"))["main"]
    assert file.endswith("/main.c") and "jdoe42" not in file and line == 10


def test_explorer_shows_location_of_selected_node():
    from perfgrove.apps.explorer.tree_tab import TreeTab

    explorer = pg.explore(build_located_frame())
    (tab,) = [value for value in vars(explorer).values() if isinstance(value, TreeTab)]
    tab.select_node("main/solve")
    assert [part["text"] for part in tab.heading.parts] == ["main/solve", f"{HOME}/solver.c:42"]
