"""Callgrind and Cachegrind. Expected values are those of `callgrind_annotate`, or in the input."""

import gzip
import re
from collections import Counter

import pytest

import perfgrove as pg
from support import ROOT, SAMPLES, get_first_column

RECORDINGS = SAMPLES / "profilers" / "callgrind"


def read_synthetic(tmp_path, text):
    (tmp_path / "out").write_text(text)
    return pg.read(tmp_path / "out")


@pytest.mark.parametrize(("column", "event"), [(0, "Ir"), (1, "D1mr")])
def test_every_function_agrees_with_callgrind_annotate(column, event):
    expected = Counter()
    for line in (ROOT / "tests/data/tool-reports/callgrind-exclusive.txt").read_text().splitlines():
        cells = line.split(maxsplit=2)
        # The report has a row per inlined file and per recursion level of a function.
        name = cells[2].partition(":")[2].partition("'")[0]
        expected[name] += int(cells[column].replace(",", "").replace(".", "0"))
    actual = get_first_column(pg.read(RECORDINGS / "callgrind.out.gz").flat(), event)
    assert actual == pytest.approx(dict(expected))


def test_inclusive_costs_calls_and_locations():
    flat = pg.read(RECORDINGS / "callgrind.out.gz").flat()
    inclusive, calls = get_first_column(flat, "Ir (inc)"), get_first_column(flat, "calls")
    # From callgrind_annotate --inclusive=yes.
    expected = {"run_cycle": 2_240_032, "run_worker": 1_444_576, "allocate_grid": 642_448}
    assert {name: inclusive[name] for name in expected} == pytest.approx(expected, rel=2e-3)
    assert (calls["run_cycle"], calls["smooth"]) == pytest.approx((5, 6))
    assert flat.nodes.loc[flat.node("allocate_grid"), ["file", "line"]].tolist() == [
        "/tmp/example/relax.c",
        21,
    ]


def test_files_of_threads_are_one_run_and_repeats_are_not(tmp_path):
    gf = pg.read(RECORDINGS / "threads")
    files = sorted((RECORDINGS / "threads").iterdir())
    totals = [int(re.search(rb"\ntotals: (\d+)", gzip.decompress(file.read_bytes()))[1]) for file in files]
    assert gf.threads.groupby("thread")["Ir"].sum().tolist() == pytest.approx(totals)
    assert len(gf.runs) == 1 and not any("'" in path for path in gf.paths)
    for name, count in (("a", 1), ("b", 2)):
        (tmp_path / name).write_text(f"pid: 1\ncmd: app\npart: 1\nevents: Ir\nfn=main\n1 {count}\n")
    (tmp_path / "a.1").write_text((tmp_path / "a").read_text().replace("part: 1", "part: 2") + "2 10\n")
    assert pg.read(tmp_path).data["Ir"].tolist() == [12, 2]


def test_cachegrind_is_flat_and_adds_up_to_its_summary():
    gf = pg.read(RECORDINGS / "cachegrind.out.gz")
    assert gf.data[["Ir", "D1mr"]].sum().tolist() == [4_424_627, 66_564]
    assert gf.nodes["depth"].max() == 0 and not gf.notes


def test_compressed_names_relative_positions_and_static_functions(tmp_path):
    gf = read_synthetic(
        tmp_path,
        "positions: instr line\nevents: A B\nfl=(1) a.c\nfn=(1) main\n0x10 3 1\n+2 * 2 5\n"
        "cfn=(2) init\ncalls=2 0x40 9\n* * 10\ncfi=(2) b.c\ncfn=(3) Iter<'a>\ncalls=1 0x80 1\n* +1 7\n"
        "jump=1 +4 *\n* *\nfn=(2)\n0x40 9 10\nfl=(2)\nfn=(3)\n0x80 1 0\ncfn=(4) init\ncalls=1 0 0\n* * 7\n"
        "fn=(4)\n0x90 20 7\n",
    )
    assert get_first_column(gf, "A") == {
        "main": 3,
        "main/init": 10,
        "main/Iter<'a>": 0,
        "main/Iter<'a>/init": 7,
    }
    assert gf.nodes.loc[gf.node("main/Iter<'a>/init"), ["file", "line"]].tolist() == ["b.c", 20]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fn=(1)\n", r"line 3: no earlier line defines the function \(1\)"),
        ("1 2\n", "line 3: this cost line precedes every function"),
        ("fn=f\n1 2 3\n", "line 4: this line has more counts"),
        ("fn=f\n1 x\n", "line 4: 'x' is not a count"),
        ("fn=f\ncfn=g\ncalls=1 1\n", "line 5: no cost line follows"),
        ("fn=f\n1 2\n", "truncated"),
        ("fn=f\n1 2\ntotals: 3\n", "line 5: .* add up to 2, not 3"),
    ],
)
def test_invalid_input_is_rejected(tmp_path, text, message):
    with pytest.raises(pg.ReadError, match=message):
        read_synthetic(tmp_path, f"creator: callgrind-3.19.0\nevents: Ir\n{text}")


def test_call_chain_beyond_depth_limit_is_rejected(tmp_path):
    blocks = "".join(f"fn=f{level}\n1 1\ncfn=f{level + 1}\ncalls=1 1\n1 1\n" for level in range(20_000))
    with pytest.raises(pg.ReadError, match="nested .* deep"):
        read_synthetic(tmp_path, f"events: Ir\n{blocks}")
