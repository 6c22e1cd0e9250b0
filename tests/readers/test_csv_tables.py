"""The CSV reader that all formats share. The data is synthetic."""

import csv
import io
import random

import pytest

import perfgrove as pg
from perfgrove.readers.common.tables import read_table

# The same duration in nanoseconds, in a format of each reader that uses the table.
SEMICOLON_TEMPLATES = {
    "summary": "Name;Calls;TotalDurationNs;Percentage\nk;1;{};{}\n",
    "counters": "ID;Process ID;Kernel Name;CC;Metric Name;Metric Unit;Metric Value\n"
    "0;7;k;8.0;Duration;ns;{}\n0;7;k;8.0;Occupancy;%;{}\n",
    "trace": "Kind;Kernel_Name;Start_Timestamp;End_Timestamp\nK;k;0;{}\n",
}


@pytest.fixture
def write_csv(tmp_path):
    def write_file(text):
        (tmp_path / "table.csv").write_text(text, "utf-8")
        return str(tmp_path / "table.csv")

    return write_file


@pytest.mark.parametrize("name", SEMICOLON_TEMPLATES)
def test_ambiguous_number_raises_in_every_format(name, write_csv):
    with pytest.raises(pg.ReadError, match=r"table.csv, line 2: '1.234' .* decimal or have a thousands"):
        pg.read(write_csv(SEMICOLON_TEMPLATES[name].format("1.234", "50")))


@pytest.mark.parametrize("name", ["summary", "counters"])
@pytest.mark.parametrize(("other_cell", "nanoseconds"), [("50,5", 1234), ("50.5", 1.234)])
def test_other_cells_determine_decimal_mark(name, other_cell, nanoseconds, write_csv):
    gf = pg.read(write_csv(SEMICOLON_TEMPLATES[name].format("1.234", other_cell)))
    assert (gf.data["gpu time"] * 1e9).tolist() == pytest.approx([nanoseconds])


@pytest.mark.parametrize(
    "cell", ["1234567,5", "1.234.567,5", "1\u202f234\u202f567,5", "1'234'567.5", "+1.2345675E6"]
)
def test_locale_number_formats_are_parsed(cell, write_csv):
    assert read_table(write_csv(f"a;b\nx;{cell}\n"), "a", "b").parse_numbers("b").tolist() == [1234567.5]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("nan", "not a number"), ("inf", "not a number"), ("1e999", "too large"), ("-2", "negative")],
)
def test_error_line_counts_blank_lines_and_multiline_cells(cell, cause, write_csv):
    table = read_table(write_csv(f'Title\n\na,b\n"x\ny",1\n\n,\nz,{cell}\n'), "a", "b")
    with pytest.raises(pg.ReadError, match=f"line 8: .*{cause}"):
        table.parse_numbers("b")


def test_grouped_timestamp_is_exact(write_csv):
    table = read_table(write_csv('a,b\nx,"9,100,000,000,000,001"\n'), "a", "b")
    assert table.parse_integers("b").tolist() == [9_100_000_000_000_001]


def test_ragged_rows_match_standard_library(write_csv):
    rng = random.Random(0)
    cells = ["", "1", " x ", '"p, ""q"""', ' "r,s"', '"t\nu"', 'v"w', "é"]
    for _ in range(100):
        text = "a,b\n" + "".join(",".join(rng.choices(cells, k=rng.randrange(5))) + "\n" for _ in range(6))
        reader = csv.reader(io.StringIO(text), skipinitialspace=True)
        expected = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if any(row)]
        table = read_table(write_csv(text), "a", "b", allow_ragged_rows=True)
        assert list(zip(table.lines, table.rows, strict=True)) == expected[1:]
