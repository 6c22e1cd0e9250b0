"""Mutating the tables of a derived object never changes the original."""

import copy

import pandas as pd
import pytest

import perfgrove as pg
from support import SAMPLES

OPERATIONS = {
    "where all": lambda gf: gf.where("ranks > 0"),
    "where some": lambda gf: gf.where(ranks=gf.runs["ranks"].iloc[0]),
    "select all": lambda gf: gf.select("**"),
    "select some": lambda gf: gf.select(where="depth > 0"),
    "common": lambda gf: gf.common(),
    "derive": lambda gf: gf.derive(double="time * 2"),
    "derive an alias": lambda gf: gf.derive(alias="time"),
    "with_roles": lambda gf: gf.with_roles(ranks="parameter"),
    "derive_metadata": lambda gf: gf.derive_metadata(double="ranks * 2"),
    "flat": lambda gf: gf.flat(),
    "callers": lambda gf: gf.callers(depth=2),
    "concat one": lambda gf: pg.concat([gf]),
    "concat two": lambda gf: pg.concat([gf, gf]),
    "group": lambda gf: next(iter(gf.groupby("cali.channel").values())),
    "group mean": lambda gf: gf.groupby("ranks").mean(),
    "add_metadata": lambda gf: pg.add_metadata(gf=gf, values={"label": "a"}),
    "table": lambda gf: gf.table(),
    "hotspots": pg.hotspots,
}


def get_tables(value):
    members = [value] if isinstance(value, pd.DataFrame) else vars(value).values()
    return [member for member in members if isinstance(member, pd.DataFrame)]


def assert_independent(original, derived):
    expected = copy.deepcopy(get_tables(original))
    for table in filter(len, get_tables(derived)):
        for index, dtype in enumerate(table.dtypes):
            value = {"O": "edited", "M": pd.Timestamp(0), "b": True}.get(dtype.kind, 77)
            table.iloc[0, index] = table.iloc[-1, index] = value
        table["added"] = 1
    for table, expected_table in zip(get_tables(original), expected, strict=True):
        pd.testing.assert_frame_equal(table, expected_table)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("source", ["heat/strong", "large/tree-9331-*"])
def test_graphframe_operation_returns_independent_tables(source, name):
    gf = pg.add_metadata(pg.read(SAMPLES / source), {"cali.channel": "one"})
    assert_independent(gf, OPERATIONS[name](gf))


def test_hatchet_round_trip_and_query_return_independent_tables():
    gf = pg.read(SAMPLES / "heat/strong/ranks-2.cali")
    assert_independent(gf, pg.from_hatchet(pg.to_hatchet(gf)))
    assert_independent(gf, pg.query(gf, ["*"]))


def test_trace_operations_return_independent_tables():
    trace = pg.read_trace(SAMPLES / "heat/trace")
    for derived in (trace.window(), trace.with_counters([]), trace.fold()):
        assert_independent(trace, derived)
    assert trace.window().metadata is not trace.metadata
