import contextlib
import json
import random

import pandas as pd
import pytest

import perfgrove as pg
from support import get_public_path


def build_document(times, **context):
    """Build synthetic output from microseconds by benchmark and repetition, with a mean for each."""
    records = []
    for family, (name, values) in enumerate(times.items()):
        common = {"name": name, "family_index": family, "threads": 1, "time_unit": "us", "iterations": 1000}
        for value in values:
            measured = {"real_time": value, "cpu_time": value / 2, "bytes_per_second": 1e9 / value}
            records.append(common | {"run_type": "iteration"} | measured)
        records.append(
            common | {"name": f"{name}_mean", "run_type": "aggregate", "real_time": 9, "cpu_time": 9}
        )
    return {"context": {"date": "2025-03-01T12:00:00+01:00", "num_cpus": 4, **context}, "benchmarks": records}


def write_json(path, content):
    path.write_text(json.dumps(content, indent=1))
    return path


def test_repetitions_are_runs_and_aggregates_are_not(tmp_path):
    gf = pg.read(write_json(tmp_path / "out", build_document({"BM_copy/8": [2, 4, 6], "BM_mean": [10]})))
    assert gf.nodes["name"].tolist() == ["BM_copy/8", "BM_mean"]
    assert gf.table("time").iloc[0].tolist() == pytest.approx([2e-6, 4e-6, 6e-6])
    assert gf.table("cpu time").iloc[1].dropna().tolist() == pytest.approx([5e-6])
    assert gf.metric("bytes_per_second").unit == "B/s"
    assert gf.runs["date"][0] == pd.Timestamp("2025-03-01 11:00")


def test_aggregates_without_run_type_are_dropped(tmp_path):
    content = build_document({"BM_a": [2, 4]})
    for record in content["benchmarks"]:
        del record["run_type"], record["family_index"]
    assert pg.read(write_json(tmp_path / "old.json", content)).nodes["name"].tolist() == ["BM_a"]


def test_duplicate_benchmark_names_get_suffix(tmp_path):
    content = build_document({"BM_a": [2, 3], "BM_b": [50, 60]})
    for record in content["benchmarks"]:
        record["name"] = "BM_a"
    assert pg.read(write_json(tmp_path / "out.json", content)).nodes["name"].tolist() == ["BM_a", "BM_a #2"]


def test_check_classifies_benchmarks(tmp_path):
    steady, slow = [10, 10.1, 9.9, 10.05, 9.95], [15, 15.1, 14.9, 15.2, 14.8]
    baseline = write_json(
        tmp_path / "old.json", build_document({"BM_a": steady, "BM_b": steady}, mhz_per_cpu=2594)
    )
    content = build_document({"BM_a": slow, "BM_b": steady[::-1], "BM_new": slow}, mhz_per_cpu=3100)
    candidate = write_json(tmp_path / "new.json", content)
    for metric in (None, "cpu time", "bytes_per_second"):
        result = pg.check(baseline, candidate, metric=metric)
        assert result.table["verdict"].tolist() == ["regressed", "new", "unchanged"]
        assert result.notes == []
    for record in content["benchmarks"]:
        if record["name"] == "BM_b":
            record |= {"error_occurred": True, "real_time": 0}
    result = pg.check(baseline, write_json(candidate, content))
    assert result.table[["path", "verdict"]].iloc[0].tolist() == ["BM_b", "missing"]


@pytest.mark.parametrize("pattern", ["BM_copy/8", "BM_copy/*", "*/8", r"BM_copy\/8"])
def test_patterns_match_benchmark_names_with_slashes(pattern, tmp_path):
    steady, slow = [10, 10.1, 9.9, 10.05, 9.95], [15, 15.1, 14.9, 15.2, 14.8]
    baseline = write_json(tmp_path / "old.json", build_document({"BM_copy/8": steady, "BM_b": steady}))
    candidate = write_json(tmp_path / "new.json", build_document({"BM_copy/8": slow, "BM_b": steady[::-1]}))
    assert pg.read(baseline).select(pattern).nodes["name"].tolist() == ["BM_copy/8"]
    assert pg.check(baseline, candidate, ignore=pattern).table["verdict"].tolist() == ["unchanged", "ignored"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"real_time": -1}, "not a non-negative number"),
        ({"real_time": float("nan")}, "not a non-negative number"),
        ({"real_time": "3"}, "not a non-negative number"),
        ({"cpu_time": 10**400}, "not a non-negative number"),
        ({"time_unit": "min"}, "time unit 'min'"),
        ({"name": None}, "entry 1 of 'benchmarks' has no name"),
        ({"run_type": "aggregate"}, "only aggregates"),
        ({"skipped": True}, "no benchmark ran"),
    ],
)
def test_invalid_record_raises_read_error(change, cause, tmp_path):
    content = build_document({"BM_a": [2]})
    content["benchmarks"][0] |= change
    with pytest.raises(pg.ReadError, match=f"bad.json.*{cause}"):
        pg.read(write_json(tmp_path / "bad.json", content))


def test_truncated_file_raises_read_error(tmp_path):
    text = json.dumps(build_document({"BM_a": [2, 3]}))
    for length in range(1, len(text), 7):
        (tmp_path / "truncated.json").write_text(text[:length])
        with pytest.raises(pg.ReadError, match="truncated.json"):
            pg.read(tmp_path / "truncated.json")


def test_wrongly_typed_values_raise_only_read_error(tmp_path):
    rng = random.Random(0)
    for _ in range(150):
        content = build_document({"BM_a": [2, 3]}, host_name="h", executable="./b")
        part = rng.choice([content, content["context"], *content["benchmarks"]])
        key = rng.choice([*part, "run", "ranks", "time", "source", "cpu time"])
        part[key] = rng.choice([None, [], {}, "", "x", -1, 1e308, 10**30, True, [[1]], "9999-99-99"])
        with contextlib.suppress(pg.ReadError):
            assert (pg.read(write_json(tmp_path / "odd.json", content)).data["time"] >= 0).all()


@pytest.mark.parametrize(
    ("name", "rows", "runs", "first_mean"),
    [("bellmanford-complexity", 19, 1, 179.972806e-9), ("cxxgraph-20-repetitions", 2960, 20, 1477.05449e-9)],
)
def test_public_files_match_raw_values(name, rows, runs, first_mean):
    gf = pg.read(get_public_path(f"google-benchmark/{name}.json"))
    assert (len(gf.data), len(gf.runs)) == (rows, runs)
    assert gf.table("time").iloc[0].mean() == pytest.approx(first_mean, rel=1e-8)
