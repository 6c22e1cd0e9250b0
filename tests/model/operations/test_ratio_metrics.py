"""Non-additive metrics are reduced over repeats, and user metadata never suppresses ratios."""

import numpy as np
import pytest

import perfgrove as pg
from support import CASES, write_cali


@pytest.mark.parametrize("reduction", ["mean", "median", "min", "max"])
def test_groupby_reduces_ratios_and_keeps_constants_exact(tmp_path, reduction):
    ratios = [0.2, 0.3, 0.7]
    for index, ratio in enumerate(ratios):
        values = {"sum#time.duration": 1.0, "any#retiring": ratio, "avg#ipc": 2 * ratio, "any#size": 0.1}
        write_cali(tmp_path / f"{index}.cali", [("main", values)], app="x")
    row = pg.read(tmp_path).groupby("app").reduce(reduction).data.iloc[0]
    expected = getattr(np, reduction)(ratios)
    assert row[["any#retiring", "avg#ipc"]].tolist() == pytest.approx([expected, 2 * expected])
    assert row["any#size"] == 0.1


def test_groupby_mean_preserves_top_down_fractions():
    merged = pg.read(CASES / "campaigns/groupby-nan").groupby("app").mean()
    assert pg.topdown(merged).table["retiring"].item() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("key", ["passes", "reps", "repfact", "checkrun", "rep_scale"])
def test_user_key_named_like_suite_option_preserves_ratios(tmp_path, key):
    for value in (1, 2):
        for repeat in range(5):
            records = [("main", 1 + repeat / 1000), ("main/solve", value * (2 + repeat / 1000))]
            write_cali(tmp_path / str(value) / f"{repeat}.cali", records, **{key: value})
    sides = pg.read(tmp_path / "1"), pg.read(tmp_path / "2")
    for result in (pg.compare(*sides), pg.compare(pg.read(tmp_path), by=key)):
        assert result.table["ratio"].tolist() == pytest.approx([5 / 3, 2], rel=1e-3)
    assert pg.check(*sides).verdict == "failed"
