import gzip
import json

import pytest
from pandas.testing import assert_frame_equal
from pytest import approx

import perfgrove as pg
from support import SAMPLES, get_first_column, get_public_path

HEAT_TRACE = SAMPLES / "heat" / "trace"


@pytest.mark.parametrize(
    ("name", "count", "names", "microseconds"),
    [
        ("ams_test1.pfw", 504, 23, 12790577),
        ("laghos_1iter.pfw", 27, 4, 185490),
        ("perfflow.quartz1532.3570764.pfw", 12, 3, 18282.25),
    ],
)
def test_perfflowaspect_totals_match_raw_file(name, count, names, microseconds):
    spans = pg.read_trace(get_public_path("perfflowaspect") / name).spans
    assert (len(spans), spans["name"].nunique()) == (count, names)
    assert spans["duration"].sum() * 1e6 == approx(microseconds, rel=1e-12)


def test_pytorch_kernels_are_children_of_launch_calls():
    trace = pg.read_trace(get_public_path("pytorch-trace/event_sync.json.gz"))
    kernels = trace.spans.query("category == 'kernel'")
    assert (len(kernels), kernels["duration"].sum()) == (4, approx(49e-6))
    assert set(trace.spans["name"][kernels["parent"]]) == {"cudaLaunchKernel"}
    assert get_first_column(trace.fold())["ProfilerStep#100"] == approx(3154e-6)


def build_event(phase, time, name=None, **fields):
    return {"ph": phase, "ts": time, **({} if name is None else {"name": name}), **fields}


def test_begins_and_ends_nest_with_complete_events(from_events, rows):
    trace = from_events(
        build_event("E", 0),
        build_event("B", 1, "a"),
        build_event("E", 9),
        ("b", 2, 3),
        build_event("B", 10, "c"),
        ("d", 11, 1),
    )
    assert rows(trace) == [("a", 1000, 8000), ("a/b", 2000, 3000), ("c", 10000, 2000), ("c/d", 11000, 1000)]
    assert len(trace.notes) == 2


def test_unmatched_named_end_event_is_ignored(from_events, rows):
    assert rows(
        from_events(build_event("B", 1, "a"), build_event("E", 2, "b"), build_event("E", 5, "a"))
    ) == [("a", 1000, 4000)]


def test_nesting_tolerates_timestamp_rounding(from_events, rows):
    paths = [path for path, *_ in rows(from_events(("a", 0, 10), ("b", 5, 6), ("c", 11, 1), ("d", 12, 1)))]
    assert paths == ["a", "a/b", "c", "d"]


def test_partially_overlapping_spans_get_separate_lanes(from_events):
    trace = from_events(("main", 0, 100), ("a", 10, 50), ("b", 30, 60))
    assert trace.spans["lane"].tolist() == ["thread 1", "thread 1", "thread 1 (2)"]
    assert get_first_column(trace.fold(), "time") == approx({"main": 50e-6, "main/a": 50e-6, "b": 60e-6})
    assert "1 span" in trace.notes[0]


def test_flow_event_links_kernel_to_launch(from_events, rows):
    gpu = {"pid": 0, "tid": 7}
    kernel = build_event("X", 50, "k", dur=5, cat="kernel", args={"device": 0, "stream": 7}, **gpu)
    flows = build_event("s", 2, id=4), build_event("f", 50, id=4, bp="e", **gpu)
    assert rows(from_events(("launch", 1, 3), ("later", 40, 30), kernel, *flows))[2] == (
        "launch/k",
        50000,
        5000,
    )


def test_metadata_counter_and_instant_events_are_read(from_events):
    trace = from_events(
        ("a", 0, 9),
        build_event("M", 0, "thread_name", args={"name": "worker"}),
        build_event("M", 0, "process_name", args={"name": "solver"}),
        build_event("C", 1, "heap", args={"used": 3, "note": "text"}),
        build_event("i", 2, "checkpoint"),
        *(build_event(phase, time, "io", id=1) for phase, time in (("b", 3), ("e", 20))),
        build_event("P", 4),
    )
    assert (trace.lanes["lane"].tolist(), trace.processes) == (["worker"], {0: "solver 1"})
    assert trace.counters.to_numpy().tolist() == [["heap used", 0, 1e-6, 3]]
    assert trace.marks[["name", "duration"]].to_numpy().tolist() == [["checkpoint", 0], ["io", 17e-6]]
    assert "1 event of phase P" in trace.notes[0]


def test_the_ranks_of_a_pytorch_job_are_one_run(tmp_path):
    for rank in (0, 1):
        job = {"distributedInfo": {"rank": rank, "world_size": 2}}
        events = [build_event("X", 5, "step", dur=10 + 10 * rank, pid=900 - rank)]
        (tmp_path / f"{rank}.json").write_text(json.dumps(job | {"traceEvents": events}))
    gf = pg.read(tmp_path)
    assert (len(gf.runs), get_first_column(gf, rank=1)) == (1, approx({"step": 20e-6}))


def test_unclosed_event_array_is_read_with_note(tmp_path):
    (tmp_path / "t.pfw").write_text('[\n{"ph":"X","name":"a","ts":1,"dur":2},\n')
    trace = pg.read_trace(tmp_path / "t.pfw")
    assert len(trace.spans) == 1 and "not closed" in trace.notes[0]


@pytest.mark.parametrize(
    ("invalid_event", "key"),
    [
        (("a", "soon", 1), "ts"),
        (("a", [1], 1), "ts"),
        (("a", 1, None), "dur"),
        (("a", float("nan"), 1), "ts"),
        (("a", 10**400, 1), "ts"),
        ({"name": "a", "ts": 1, "dur": 1}, "ph"),
    ],
)
def test_invalid_event_is_dropped_with_its_index(from_events, invalid_event, key):
    trace = from_events(("fine", 0, 1), invalid_event)
    assert trace.spans["name"].tolist() == ["fine"]
    assert f"dropped 1 invalid event. The first is event 2 ('a'), whose {key!r} is" in trace.notes[0]


@pytest.mark.parametrize(("duration", "cause"), [(None, "whose 'dur' is missing"), (-1, "a negative")])
def test_trace_without_valid_event_is_rejected(from_events, duration, cause):
    with pytest.raises(pg.ReadError, match=cause):
        from_events(("a", 1, duration))


@pytest.mark.parametrize(
    "source",
    [
        lambda: HEAT_TRACE,
        lambda: SAMPLES / "caliper" / "threads-trace.cali",
        lambda: SAMPLES / "caliper" / "names-trace.cali",
        lambda: SAMPLES / "rajaperf" / "trace",
        lambda: get_public_path("nsys"),
        lambda: get_public_path("pytorch-trace/late_events_h100.json.gz"),
        lambda: get_public_path("rocprof/v1-2021-roctx"),
    ],
)
def test_round_trip_preserves_every_span(source, tmp_path):
    trace = pg.read_trace(source())
    pg.write(trace, tmp_path / "t.json.gz")
    reloaded = pg.read_trace(tmp_path / "t.json.gz")
    assert_frame_equal(reloaded.spans, trace.spans, check_exact=True)
    assert_frame_equal(reloaded.counters, trace.counters, check_exact=True)
    assert sorted(reloaded.marks.to_numpy().tolist()) == sorted(trace.marks.to_numpy().tolist())
    assert (reloaded.paths.tolist(), reloaded.processes) == (trace.paths.tolist(), trace.processes)


def test_output_has_expected_events_and_no_personal_data(cali, tmp_path):
    file = cali().begin("a", 1500, mem=1).add_span("b", 2000, 2001).end(4000, mem=2)
    pg.write(
        pg.read_trace(file.write(tmp_path / "t.cali", user="someone", TOKEN="secret")), tmp_path / "t.json.gz"
    )
    text = gzip.decompress((tmp_path / "t.json.gz").read_bytes()).decode()
    assert not any(word in text for word in ("someone", "secret", str(tmp_path)))
    events = json.loads(text)["traceEvents"]
    thread_ids = {"pid": 0, "tid": 1}
    assert build_event("X", 1.5, "a", dur=2.5, cat="region", **thread_ids) in events
    assert build_event("C", 4, "mem", pid=0, args={"value": 2}) in events
    assert {"ph": "M", "name": "thread_name", "args": {"name": "thread 0"}, **thread_ids} in events


@pytest.mark.parametrize(
    "source",
    [
        lambda: HEAT_TRACE,
        lambda: get_public_path("nsys"),
        lambda: get_public_path("pytorch-trace/late_events_h100.json.gz"),
    ],
)
def test_output_satisfies_format_invariants(source, tmp_path):
    """Complete events nest per thread, flows start and end in one, and begin events have end events."""
    pg.write(pg.read_trace(source()), tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    by_phase = {
        phase: [trace_event for trace_event in events if trace_event["ph"] == phase] for phase in "Xsfbe"
    }
    open_ends, starts = {}, set()
    for trace_event in by_phase["X"]:
        start, end = (
            round(trace_event["ts"] * 1000),
            round(trace_event["ts"] * 1000) + round(trace_event["dur"] * 1000),
        )
        stack = open_ends.setdefault((trace_event["pid"], trace_event["tid"]), [])
        while stack and stack[-1] <= start:
            stack.pop()
        assert 0 <= start <= end <= min(stack, default=end)
        stack.append(end)
        starts.add((trace_event["pid"], trace_event["tid"], trace_event["ts"]))
    assert all(
        (trace_event["pid"], trace_event["tid"], trace_event["ts"]) in starts
        for trace_event in by_phase["s"] + by_phase["f"]
    )
    for start_phase, end_phase, key in (("s", "f", "id"), ("b", "e", "id2")):
        assert len({str(trace_event[key]) for trace_event in by_phase[start_phase]}) == len(
            by_phase[start_phase]
        )
        for start_event, end_event in zip(by_phase[start_phase], by_phase[end_phase], strict=True):
            assert (start_event[key], start_event["cat"]) == (
                end_event[key],
                end_event["cat"],
            ) and start_event["ts"] <= end_event["ts"]


def test_times_are_exact_after_truncation_to_nanoseconds(cali, tmp_path):
    assert int(1.001 * 1000) == 1000
    pg.write(pg.read_trace(cali().add_span("a", 1001, 2002).write(tmp_path / "t.cali")), tmp_path / "t.json")
    span = json.loads((tmp_path / "t.json").read_text())["traceEvents"][-1]
    assert (int(span["ts"] * 1000), int(span["dur"] * 1000)) == (1001, 1001)


def test_truncated_json_is_rejected(damaged, tmp_path):
    pg.write(pg.read_trace(HEAT_TRACE / "rank-0.cali"), tmp_path / "t.json")
    assert damaged(tmp_path / "t.json") == []
