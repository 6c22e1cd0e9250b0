"""speedscope's JSON. Expected values are sums over the raw file."""

import json
from collections import Counter

import pytest

import perfgrove as pg
from support import SAMPLES, get_first_column, get_public_path

RECORDINGS = SAMPLES / "profilers" / "python"


def read_synthetic(tmp_path, *profiles):
    document = {"profiles": profiles, "shared": {"frames": [{"name": "a"}, {"name": "b"}]}}
    (tmp_path / "out").write_text(json.dumps(document))
    return pg.read(tmp_path / "out")


def build_sampled(samples, weights, unit="seconds"):
    return {"type": "sampled", "unit": unit, "samples": samples, "weights": weights}


def build_evented(*events):
    keys = ("type", "frame", "at")
    return {
        "type": "evented",
        "unit": "milliseconds",
        "events": [dict(zip(keys, event, strict=True)) for event in events],
    }


def test_py_spy_has_threads_and_hottest_line():
    path = RECORDINGS / "py-spy.speedscope.json"
    document, gf = json.loads(path.read_text()), pg.read(path)
    assert gf.threads.groupby("thread")["time"].sum().tolist() == pytest.approx(
        [sum(profile["weights"]) for profile in document["profiles"]]
    )
    leaves = [document["shared"]["frames"][stack[-1]] for stack in document["profiles"][0]["samples"]]
    lines = Counter(frame["line"] for frame in leaves if frame["name"] == "smooth")
    row = pg.hotspots(gf).table.set_index("path").loc["<module> (relax.py)/smooth"]
    assert row["time"] == pytest.approx(lines.total() * 0.02)
    assert row["location"] == f"relax.py:{lines.most_common(1)[0][0]}"


def test_pyinstrument_events():
    times = get_first_column(pg.read(RECORDINGS / "pyinstrument.speedscope.json"))
    root = "<module> (relax.py)"
    assert times == pytest.approx(
        {root: 1.54026666, f"{root}/sorted": 0.06635304, f"{root}/smooth": 1.53208695 - 0.06635304}
    )


@pytest.mark.parametrize(
    ("name", "metric", "copy_count"), [("evented", "samples", 1), ("two-sampled", "time", 2)]
)
def test_public_files(name, metric, copy_count):
    gf = pg.read(get_public_path(f"speedscope/{name}.speedscope.json"))
    expected = {"a": 0, "a/b": 5, "a/b/c": 5, "a/b/d": 4}
    assert get_first_column(gf, metric) == {path: value * copy_count for path, value in expected.items()}


def test_units_are_separate_metrics_and_idle_time_is_outside_regions(tmp_path):
    gf = read_synthetic(
        tmp_path,
        build_evented(("O", 0, 0), ("C", 0, 2), ("O", 1, 5), ("C", 1, 6)),
        build_sampled([[0, 1]], [64], "bytes"),
    )
    assert get_first_column(gf, "time") == pytest.approx({"a": 0.002, "a/b": 0, "b": 0.001})
    assert get_first_column(gf, "size") == {"a": 0, "a/b": 64, "b": 0}
    assert gf.runs.loc[0, "time outside regions"] == pytest.approx(0.003) and gf.threads is None


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        (build_sampled([[0]], [1, 2]), "1 samples and 2 weights"),
        (build_sampled([[-1]], [1]), "frame index"),
        (build_sampled([[0.5]], [1]), "frame index"),
        (build_sampled([[0]], [None]), "invalid weight"),
        (build_sampled([[]], [1]), "no sample"),
        (build_sampled([[0] * 30_000], [1]), "nested 30,000 deep"),
        (build_evented(("O", 0, 0)), "'a' is never closed"),
        (build_evented(("O", 0, 0), ("C", 1, 1)), "event 1 neither"),
        (build_evented(("O", 0, 2), ("C", 0, 1)), "out of order"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_is_rejected(tmp_path, profile, message):
    with pytest.raises(pg.ReadError, match=message):
        read_synthetic(tmp_path, profile)
