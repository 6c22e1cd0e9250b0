"""Files as editors, spreadsheets and legacy locales save them. The data is synthetic."""

import json
import os
import shutil
import sys

import pandas as pd
import pytest

import perfgrove as pg
from support import CASES, get_first_column, write_cali

CAMPAIGNS = CASES / "campaigns"
EXPECTED_SECONDS = {"stencil": 1.755, "halo copy": 0.2, "dot product": 12.125}


@pytest.mark.parametrize("case", ["total-row", "no-final-newline"])
def test_spreadsheet_saved_tables_keep_their_values(case):
    assert get_first_column(pg.read(CAMPAIGNS / case), "time") == pytest.approx(EXPECTED_SECONDS)


@pytest.mark.parametrize(
    "extra_rows",
    [
        "TOTAL:,,7.00,60",
        "Grand Total,all,7.01,60",
        ",,7.00,60",
        "Summe,,,60",
        "a Total,,3.00,30\nb Total,,4.00,30\nGrand Total,,7.00,60",
    ],
)
def test_total_rows_are_dropped(tmp_path, extra_rows):
    path = tmp_path / "regions.csv"
    path.write_text(f"region,thread,seconds,flops\na,0,1.00,10\na,1,2.00,20\nb,0,4.00,30\n{extra_rows}\n")
    gf = pg.read(path)
    assert get_first_column(gf, "time") == {"a": 3, "b": 4}
    assert "the sum of other rows on line 5" in gf.notes[0]


@pytest.mark.parametrize("row", ["total,3.2,2", "total,3.0,1", "c,3.0,2"])
def test_a_real_region_is_kept_even_if_named_total(tmp_path, row):
    (tmp_path / "regions.csv").write_text(f"region,seconds,calls\na,1.0,1\nb,2.0,1\n{row}\n")
    assert len(pg.read(tmp_path).nodes) == 3


def test_other_edited_files_need_no_final_newline(tmp_path):
    (tmp_path / "roofs.toml").write_text("[[compute]]\ngflops = 3")
    assert pg.read_roofs(tmp_path / "roofs.toml").roofs[0].rate == 3
    (tmp_path / "regions.csv").write_text("region,seconds\na,1.25")
    gf = pg.read(tmp_path / "regions.csv")
    assert (get_first_column(gf), "If the file was truncated, 1.25 lacks digits" in gf.notes[0]) == (
        {"a": 1.25},
        True,
    )
    (tmp_path / "a-kernel-details.csv").write_text(
        "Kernel,Problem size,Reps,Iterations/rep,ProblemDimensionality\nApps_A,100,10,100,3"
    )
    (tmp_path / "a-kernel-run-data.csv").write_text(
        "Kernel,Variant,Tuning,Mean time per rep (sec.),Mean flops (gigaFLOP per sec.)\n"
        "Apps_A,Base_Seq,a,0.5,1"
    )
    assert get_first_column(pg.read(tmp_path / "a-kernel-run-data.csv"))["RAJAPerf/Apps/Apps_A"] == 5


@pytest.mark.parametrize(
    "content",
    [
        "region,seconds\nlöse,5\nläse,2\n",
        "löse 5\nläse 2\nmain;x 1\n",
        '[{"ph":"X","name":"löse","ts":0,"dur":5e6,"pid":0},{"ph":"X","name":"läse","ts":6e6,"dur":2e6,"pid":0}]',
    ],
    ids=["csv", "folded", "json"],
)
def test_latin1_names_stay_distinct(tmp_path, content):
    (tmp_path / "profile").write_bytes(content.encode("latin-1"))
    gf = pg.read(tmp_path)
    values = dict(zip(gf.nodes["name"], gf.table().iloc[:, 0], strict=True))
    assert (values[r"l\xf6se"], values[r"l\xe4se"]) == (5, 2)


def test_every_output_accepts_non_utf8_names_and_paths(tmp_path, cli):
    # macOS rejects such a file name.
    name = os.fsdecode(b"r\xf6n.cali") if sys.platform == "linux" else "run.cali"
    path = shutil.copy(CAMPAIGNS / "latin1-names/run.cali", tmp_path / name)
    if not name.isascii() and pd.Series([""]).dtype != object:
        with pytest.raises(pg.ReadError, match="its path is not valid UTF-8"):
            pg.read(path)
        path = path.rename(tmp_path / "run.cali")
    write_cali(tmp_path / "other.cali", [("main", 1)], application="other")
    gf = pg.read(path)
    assert dict(zip(gf.nodes["name"], gf.data["time"], strict=True)) == {
        "main": 1,
        r"l\xf6se": 5,
        r"l\xe4se": 2,
    }
    for command in ("tree", "runs", "hotspots"):
        for output_format in ("table", "csv", "markdown", "json"):
            assert (result := cli(command, tmp_path, "--format", output_format)).code == 0, result.err
    assert json.loads(result.out)["rows"]
    for name in ("a.grove", "a.parquet", "a.csv", "a.folded"):
        pg.write(gf, tmp_path / name)
    pg.write(gf, tmp_path / "b.grove", anonymize=True)
    assert pg.read(tmp_path / "a.grove").nodes["name"].tolist() == gf.nodes["name"].tolist()
    assert set(pd.read_parquet(tmp_path / "a.parquet")["name"]) == set(gf.nodes["name"])
    assert r"xf6se" in pg.report(gf, tmp_path / "a.html").read_text("utf-8")
