"""The evidence for each regression, and their order. All runs are synthetic."""

import pytest

import perfgrove as pg
from gate_support import SUITE, TREE, get_row, make_runs, make_suite
from perfgrove.model.metrics import Metric


def test_regressions_are_ranked_by_added_seconds():
    table = pg.check(make_runs(TREE, 1), make_runs(TREE | {"main": 1.5, "main/solve/dot": 4.5}, 2)).table
    assert table["path"][:2].tolist() == ["main/solve/dot", "main"]
    assert table["added"][:2].tolist() == pytest.approx([1.5, 1], rel=0.05)


def test_evidence_distinguishes_call_count_from_time_per_call():
    def make_side(seed, factor):
        calls = dict.fromkeys(TREE, 10) | {"main/io": 10 * factor}
        times = TREE | {"main/io": 2 * factor, "main/solve": factor}
        return make_runs(times, seed, noise=0.0005, extra_columns={"calls": calls})

    result = pg.check(make_side(1, 1), make_side(2, 2))
    assert get_row(result, "main/io")["evidence"] == "more calls (2.00×)"
    assert get_row(result, "main/solve")["evidence"] == "slower calls (2.00×)"
    assert "more calls" in result.formatted("junit")


def test_bytes_and_flops_compare_per_rep():
    baseline = make_suite(SUITE, 1, {"bytes": 100, "flops": 50})
    times = {name: 2 * seconds for name, seconds in SUITE.items()} | {"k00": 6, "k01": 12}
    candidate = make_suite(
        times, 2, {"reps": 20, "bytes": dict.fromkeys(SUITE, 200) | {"k00": 600}, "flops": 100}
    )
    result = pg.check(baseline, candidate)
    assert get_row(result, "k00")["evidence"] == "more bytes (3.00×)"
    assert get_row(result, "k01")["evidence"] == "same bytes and flops"


def test_grown_topdown_category_and_changed_metadata_are_named():
    def make_side(seed, seconds, memory, compiler):
        slots = {
            "Retiring": 0.7 - memory,
            "Backend bound": memory + 0.1,
            "Frontend bound": 0.1,
            "Bad speculation": 0.1,
            "Memory bound": memory,
            "Core bound": 0.1,
        }
        definitions = [Metric(name, merge="none") for name in slots]
        return make_runs(
            TREE | {"main/io": seconds}, seed, extra_columns=slots, definitions=definitions, compiler=compiler
        )

    result = pg.check(make_side(1, 2, 0.2, "gcc"), make_side(2, 4, 0.55, "clang"))
    assert get_row(result, "main/io")["evidence"] == "memory bound 20% → 55% of slots"
    assert "Changed with it: compiler gcc → clang." in result.findings
