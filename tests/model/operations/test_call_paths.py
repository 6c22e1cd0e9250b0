import pytest

import perfgrove as pg
from support import CASES, get_first_column, write_cali

TIMES = {
    "main": 1,
    "main/setup": 2,
    "main/setup/MPI_Bcast": 4,
    "main/solve": 8,
    "main/solve/halo": 16,
    "main/solve/halo/MPI_Wait": 32,
    "main/solve/halo/MPI_Wait/poll": 64,
    "main/solve/halo/MPI_Wait/poll/MPI_Test": 128,
    "main/solve/dot": 256,
}
WAIT_SUBTREE = {"MPI_Wait", "poll", "MPI_Test"}


@pytest.fixture(scope="module")
def gf(tmp_path_factory):
    return pg.read(write_cali(tmp_path_factory.mktemp("paths") / "a.cali", TIMES.items()))


def get_selected_names(gf):
    return set(gf.nodes["name"][gf.data["node"][gf.data["time"].notna()]])


@pytest.mark.parametrize(
    ("selection", "query", "names"),
    [
        ({"subtree": "halo"}, [{"name": "halo"}, "*"], {"halo", *WAIT_SUBTREE}),
        ({"ending_at": "dot"}, ["*", {"name": "dot"}], {"main", "solve", "dot"}),
        (
            {"between": ("solve", "poll")},
            'MATCH (".", a)->("*")->(".", b) WHERE a."name" = "solve" AND b."name" = "poll"',
            {"solve", "halo", "MPI_Wait", "poll"},
        ),
        ({"through": "halo"}, ["*", {"name": "halo"}, "*"], {"main", "solve", "halo", *WAIT_SUBTREE}),
        ({"where": "time > 100"}, [{"time": "> 100"}], {"MPI_Test", "dot"}),
    ],
)
def test_select_matches_hatchet_query_engine(gf, selection, query, names):
    assert get_selected_names(gf.select(**selection)) == names
    assert get_selected_names(pg.query(gf, query)) == names


def test_entry_points_exclude_nested_calls(gf):
    entries = gf.select(entry_points="MPI_*")
    assert get_selected_names(entries) == {"MPI_Bcast", "MPI_Wait"}
    assert get_first_column(entries)["main"] == 4 + 32 + 64 + 128


def test_select_intersects_criteria(gf):
    assert get_selected_names(gf.select("MPI_*", subtree="solve")) == {"MPI_Wait", "MPI_Test"}
    for criteria in ({"between": ("dot", "halo")}, {"pattern": "dot", "subtree": "setup"}):
        with pytest.raises(pg.PerfgroveError, match=r"no (call path|node) matches"):
            gf.select(**criteria)


def test_common_drops_one_sided_nodes():
    two_runs = pg.read(CASES / "ratio-one-sided")
    assert set(two_runs.common().nodes["name"]) == set(two_runs.nodes["name"]) - {"only_a", "only_b"}
    assert two_runs.common().table().equals(two_runs.table().dropna())


def test_query_requires_all_conditions_in_same_run(tmp_path):
    write_cali(tmp_path / "a.cali", [("low", 1), ("both", 5), ("split", 1), ("only", 5)])
    write_cali(tmp_path / "b.cali", [("low", 1), ("both", 5), ("split", 9)])
    gf = pg.read(tmp_path)
    assert get_selected_names(pg.query(gf, [{"time": ["> 2", "< 8"]}])) == {"both", "only"}
    assert get_selected_names(pg.query(gf, [{"time": "> 2"}])) == {"both", "split", "only"}
    assert get_selected_names(pg.query(gf, 'MATCH (".", p) WHERE p."time" > 2', runs="all")) == {
        "both",
        "only",
    }


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ('MATCH (p) WHERE p."time" < 200 AND p IS LEAF', {"MPI_Bcast", "MPI_Test"}),
        ('MATCH (p) WHERE p."depth" = 1 AND p."time" IS NOT NAN', {"setup", "solve"}),
        ('MATCH (p) WHERE p."name" STARTS WITH "MPI" AND p."time (inc)" > 200', {"MPI_Wait"}),
        ([{"depth": -1, "name": "MPI.*"}], {"MPI_Bcast", "MPI_Test"}),
    ],
)
def test_query_evaluates_conditions_on_multiple_runs(gf, query, names):
    assert get_selected_names(pg.query(pg.concat([gf, gf]), query)) == names


def test_query_accepts_objects_and_compound_queries(gf):
    from hatchet.query import Query

    assert get_selected_names(pg.query(gf, Query().match(".", lambda row: row["time"] == 2).rel("*"))) == {
        "setup",
        "MPI_Bcast",
    }
    assert get_selected_names(
        pg.query(gf, '{MATCH (p) WHERE p."time" < 2} OR {MATCH (p) WHERE p."time" > 200}')
    ) == {
        "main",
        "dot",
    }
    thicket_style_query = Query().match(
        ".", lambda rows: rows["name"].apply(lambda name: name == "dot").all()
    )
    assert get_selected_names(pg.query(pg.concat([gf, gf]), thicket_style_query)) == {"dot"}


@pytest.mark.parametrize("query", ["MATCH oops", [{"name": "absent"}], [{"time": "slow"}], 3])
def test_invalid_query_raises_error(gf, query):
    with pytest.raises(pg.PerfgroveError):
        pg.query(gf, query)
