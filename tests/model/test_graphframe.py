import inspect
import math
import pickle
import re

import pytest

import perfgrove as pg
from perfgrove.studies.registry import get_study_names
from perfgrove.views.registry import CHART_KINDS
from support import CASES, SAMPLES, get_first_column, write_cali


@pytest.fixture(scope="module")
def heat():
    return pg.read(SAMPLES / "heat/strong")


@pytest.fixture(scope="module")
def sizes():
    return pg.read(SAMPLES / "rajaperf/sizes")


@pytest.mark.parametrize(
    ("expression", "values", "ranks"),
    [
        (None, {"ranks": 4}, [4]),
        (None, {"ranks": "4"}, [4]),
        (None, {"ranks": [2, 8]}, [2, 8]),
        ("2 < ranks <= 8", {}, [4, 8]),
        ("mpi.world.size in (1, 16) and not application == 'cold'", {}, [1, 16]),
        ("`ranks` % 4 == 0 or ranks == 1", {"scaling": "strong"}, [1, 4, 8, 16]),
    ],
)
def test_where_filters_runs(heat, expression, values, ranks):
    assert heat.where(expression, **values).runs["ranks"].tolist() == ranks


def test_where_preserves_values_and_does_not_mutate_input(heat):
    assert get_first_column(heat.where(ranks=8)) == get_first_column(
        pg.read(SAMPLES / "heat/strong/ranks-8.cali")
    )
    assert len(heat.runs) == 5


@pytest.mark.parametrize(
    "text", ["__import__('os').getcwd() == 1", "ranks.__class__ == 1", "[x for x in ranks] == 1", "ranks >"]
)
def test_expression_rejects_python_code(heat, text):
    with pytest.raises(pg.PerfgroveError):
        heat.where(text)


def test_unknown_name_error_suggests_close_matches(sizes):
    for call, suggestion in [
        (lambda: sizes.where(varient="Base_Seq"), "'variant'"),
        (lambda: sizes.where(variant="Raja_seq"), "'RAJA_Seq'"),
        (lambda: sizes.table("time(inc)"), "'time (inc)'"),
        (lambda: sizes.select("Stream_TRAID"), "'Stream_TRIAD'"),
    ]:
        with pytest.raises(pg.PerfgroveError, match=f"Did you mean {re.escape(suggestion)}"):
            call()


def get_paths_with_exclusive_time(gf):
    return {path for path, time in get_first_column(gf, "time").items() if not math.isnan(time)}


@pytest.mark.parametrize(
    ("pattern", "options", "paths"),
    [
        ("stencil", {}, {"main/timestep/stencil"}),
        ("**/pack", {}, {"main/setup/halo_exchange/pack", "main/timestep/halo_exchange/pack"}),
        ("**/residual/**", {}, {"main/timestep/residual", "main/timestep/residual/MPI_Allreduce"}),
        ("main/*", {"exclude": "setup"}, {"main/timestep", "main/write_output"}),
        (None, {"regex": "refine/refine$"}, {"main/setup/refine/refine", "main/setup/refine/refine/refine"}),
        ("time > 0.2", {}, {"main/timestep/stencil", "main/timestep/residual/MPI_Allreduce"}),
        ("MPI_*", {"where": "time > 0.2"}, {"main/timestep/residual/MPI_Allreduce"}),
    ],
)
def test_select_matches_patterns_and_conditions(heat, pattern, options, paths):
    assert get_paths_with_exclusive_time(heat.where(ranks=4).select(pattern, **options)) == paths


def test_ambiguous_name_error_lists_matching_paths(heat):
    with pytest.raises(pg.PerfgroveError, match="setup/halo_exchange/pack, main/timestep/halo_exchange/pack"):
        heat.select("pack")


def test_select_note_reports_dropped_time():
    gf = pg.read(CASES / "ratio-then-filter/a.cali").select("x")
    assert get_first_column(gf) == {"main": 4, "main/x": 4}
    assert "8.00 s (66.7%)" in gf.notes[-1]


def test_select_all_preserves_data():
    gf = pg.read(CASES / "inclusive-resummed")
    assert gf.select("**").data.equals(gf.data)


def test_where_drops_nodes_of_excluded_runs():
    with pytest.raises(pg.PerfgroveError, match="alpha"):
        pg.read(CASES / "node-identity").where(source=str(CASES / "node-identity/b.cali")).select("alpha")


def test_table_separates_configurations(sizes):
    table = sizes.table(by="variant")
    assert table.columns.names == ["variant", "problem_size"]
    assert (
        table.loc["RAJAPerf", ("RAJA_Seq", 1000)]
        == get_first_column(pg.read(SAMPLES / "rajaperf/sizes/1000/RAJA_Seq-default.cali"))["RAJAPerf"]
    )
    assert sizes.table(by="variant", config=[]).shape[1] == 4


def test_mean_over_repeats_skips_missing_values():
    assert get_first_column(pg.read(CASES / "mean-skips-absent"), by="case") == {
        "main": 7.5,
        "main/k": 2,
        "main/ckpt": 9,
    }


def test_table_reduces_over_ranks(tmp_path):
    records = [("main", {"sum#time.duration": time, "mpi.rank": rank}) for rank, time in enumerate([1, 2, 6])]
    gf = pg.read(write_cali(tmp_path / "a.cali", records))
    assert [get_first_column(gf, rank=rank)["main"] for rank in ("mean", "min", "max", "sum", 1)] == [
        3,
        1,
        6,
        9,
        2,
    ]
    with pytest.raises(pg.PerfgroveError, match="the ranks are 0 to 2"):
        gf.table(rank=3)


@pytest.mark.parametrize("name", sorted(set(get_study_names()) - {"check"}))
def test_study_rejects_trace_and_suggests_fold(name):
    options = {"scaling": {"kind": "strong"}, "compare": {"by": "ranks"}}.get(name, {})
    with pytest.raises(pg.PerfgroveError, match=r"not this Trace: \.fold\(\) gives one"):
        getattr(pg, name)(pg.read_trace(SAMPLES / "heat/trace"), **options)


def test_graphframe_survives_pickling(heat):
    original = heat.derive(double="time * 2").with_roles(ranks="parameter").select("main/timestep/**")
    expected_tree = str(original)
    restored = pickle.loads(pickle.dumps(original))
    for name in ("nodes", "runs", "data", "metrics"):
        assert getattr(restored, name).equals(getattr(original, name))
    assert (restored.inputs, restored.role_assignments) == (original.inputs, original.role_assignments)
    assert restored.notes[-1].code == "nodes-selected"
    assert str(restored) == expected_tree


@pytest.mark.parametrize("kind", CHART_KINDS)
def test_plot_docstring_lists_every_option(kind):
    rows = dict(re.findall(r"^ *\| `(\w+)` \|[^|]*\|(.*)\|$", pg.GraphFrame.plot.__doc__, re.MULTILINE))
    shared_options = re.search("also take (.*)", pg.GraphFrame.plot.__doc__)[1]
    cell = rows[kind].replace("`flame`", rows["flame"]).replace("those below", shared_options)
    documented = set(re.findall(r"`(\w+)`", cell))
    assert documented == set(list(inspect.signature(CHART_KINDS[kind]).parameters)[1:])
