"""pprof. Expected values are those of `go tool pprof -top`, or in the synthetic input."""

import gzip
import random

import pytest

import perfgrove as pg
from perfgrove.readers.pprof.schema import build_profile_class
from support import ROOT, SAMPLES, get_first_column, get_public_path

RECORDINGS = SAMPLES / "profilers" / "pprof"
STRINGS = ["", "delay", "microseconds", "main", "malloc", "refill", "/lib/libm.so", "a.c", "malloc|main"]


def read_synthetic(tmp_path, stacks, **fields):
    """Read samples of the value 5. The locations are main, malloc, refill and one without a symbol."""
    profile = {
        "sample_type": [{"type": 1, "unit": 2}],
        "sample": [{"location_id": stack, "value": [5]} for stack in stacks],
        "mapping": [{"id": 1, "filename": 6}],
        "location": [
            *({"id": index, "line": [{"function_id": index, "line": 99}]} for index in (1, 2, 3)),
            {"id": 2**63, "mapping_id": 1},
        ],
        "function": [
            {"id": index, "name": index + 2, "filename": 7, "start_line": index} for index in (1, 2, 3)
        ],
        "string_table": [text.encode() for text in STRINGS],
    }
    (tmp_path / "out").write_bytes(build_profile_class()(**profile | fields).SerializeToString())
    return pg.read(tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "report", "metric", "scale"),
    [("cpu.pprof", "pprof-cpu.txt", "time", 1e-3), ("heap.pprof", "pprof-inuse_space.txt", "inuse_space", 1)],
)
def test_default_metric_agrees_with_pprof(name, report, metric, scale):
    flat = pg.read(RECORDINGS / name).flat()
    assert flat.get_default_metrics(inclusive=False) == [metric]
    rows = [line.split() for line in (ROOT / "tests/data/tool-reports" / report).read_text().splitlines()]
    for column, index in ((metric, 0), (f"{metric} (inc)", 3)):
        expected = {row[5]: float(row[index].rstrip("msB")) * scale for row in rows}
        actual = get_first_column(flat, column)
        assert {key: value for key, value in actual.items() if value or key in expected} == pytest.approx(
            expected
        )


def test_every_sample_type_is_a_metric():
    gf = pg.read(RECORDINGS / "heap.pprof")
    # The column sums of go tool pprof -raw.
    expected = {"alloc_objects": 6734, "alloc_space": 10_403_236, "inuse_objects": 6724}
    assert gf.data[list(expected)].sum().to_dict() == expected
    assert gf.metric("alloc_space").unit == "B"


def test_public_profile_agrees_with_pprof():
    flat = pg.read(get_public_path("pprof/simple.prof")).flat()
    assert get_first_column(flat, "time")["main.alpha"] == pytest.approx(0.48)
    assert get_first_column(flat)["main.delta"] == pytest.approx(0.58)


def test_missing_symbols_empty_stacks_and_start_lines(tmp_path):
    gf = read_synthetic(tmp_path, [[2**63, 1], []])
    assert get_first_column(gf, "delay") == pytest.approx(
        {"main": 0, "main/[libm.so]": 5e-6, "[unknown]": 5e-6}
    )
    assert "time" not in gf.data and gf.nodes.loc[0, ["file", "line"]].tolist() == ["a.c", 1]


def test_drop_frames_prunes_callees_but_not_roots(tmp_path):
    gf = read_synthetic(tmp_path, [[3, 2, 3, 1], [2, 1]], drop_frames=8)
    assert get_first_column(gf, "delay") == pytest.approx(
        {"main": 0, "main/refill": 5e-6, "main/malloc": 5e-6}
    )


@pytest.mark.parametrize(
    ("stacks", "fields", "message"),
    [
        ([[7]], {}, "lacks the location with the id 7"),
        ([[1]], {"function": []}, "lacks the string or function with the id 1"),
        ([], {"sample": [{"value": [1, 2]}]}, "2 values for 1 sample types"),
        ([], {}, "no sample"),
        ([[1] * 30_000], {}, "nested 30,000 deep"),
        ([[1]] * 30_000, {"location": [{"id": 1, "line": [{"function_id": 1}] * 10_000}]}, "frames in all"),
    ],
    ids=["location", "function", "values", "empty", "depth", "frames"],
)
def test_invalid_input_is_rejected(tmp_path, stacks, fields, message):
    with pytest.raises(pg.ReadError, match=message):
        read_synthetic(tmp_path, stacks, **fields)


def test_truncated_or_mutated_message_raises_or_is_valid(tmp_path):
    content, path = gzip.decompress((RECORDINGS / "cpu.pprof").read_bytes()), tmp_path / "out"
    rng = random.Random(0)
    for offset in range(1, len(content), 7):
        mutated = content[:offset] + rng.randbytes(1) + content[offset + 1 :]
        for damaged in (content[:offset], mutated):
            path.write_bytes(damaged)
            try:
                gf = pg.read(path)
            except pg.ReadError as error:
                assert error.path == str(path)
            else:
                assert damaged is mutated and len(gf.data)
