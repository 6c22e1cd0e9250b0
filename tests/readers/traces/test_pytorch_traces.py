"""PyTorch's profilers: the format cases, real traces, and synthetic events after Kineto's source."""

import itertools
import json
import random

import pytest
from pytest import approx

import perfgrove as pg
from support import CASES, get_first_column, get_public_path

FORMAT_CASES = CASES / "formats"
EPOCH_US = 1_700_000_000_000_000


def build_span(category, name, start, duration, pid=50, tid=50, **arguments):
    fields = {"ph": "X", "cat": category, "name": name, "ts": start, "dur": duration}
    return fields | {"pid": pid, "tid": tid, "args": arguments}


def build_kernel(name, start, duration, stream=7, **arguments):
    return build_span("kernel", name, start, duration, 0, stream, device=0, stream=stream, **arguments)


def get_note_codes(result):
    return [note.code for note in result.notes]


def get_microseconds(gf, metric, **options):
    return {path: value * 1e6 for path, value in get_first_column(gf, metric, **options).items() if value > 0}


def test_annotation_that_crosses_python_frames_counts_once():
    gf = pg.read(FORMAT_CASES / "annotation-counted-twice")
    times = {path.rpartition("/")[2]: value for path, value in get_microseconds(gf, "time").items()}
    assert (sum(times.values()), times["aten::mm"], times["step"]) == approx((1100, 950, 20))
    assert "clipped 2 Python frames" in gf.notes[0]


def test_runtime_call_that_starts_before_its_operator_is_its_child(from_events, rows):
    trace = from_events(
        build_span("cuda_runtime", "launch", 9.9, 15, correlation=1),
        build_span("cpu_op", "op", 10, 17),
        build_kernel("k", 30, 5, correlation=1),
    )
    assert rows(trace) == [("op", 10000, 17000), ("op/launch", 10000, 14900), ("op/launch/k", 30000, 5000)]


@pytest.mark.parametrize("seed", range(5))
def test_python_frames_nest_with_independent_annotations(from_events, seed):
    rng = random.Random(seed)

    def generate_tree(category, start, end, depth):
        bounds = sorted(rng.sample(range(start + 1, end), 4)) if depth and end - start > 4 else []
        for child_start, child_end in zip(bounds[::2], bounds[1::2], strict=True):
            yield build_span(category, category, 10 * child_start, 10 * (child_end - child_start))
            yield from generate_tree(category, child_start, child_end, depth - 1)

    annotations = list(generate_tree("user_annotation", 0, 10**5, 4))
    trace = from_events(*annotations, *generate_tree("python_function", 0, 10**5, 6), schemaVersion=1)
    assert len(trace.lanes) == 1
    durations = trace.spans.query("category == 'user_annotation'")["duration"] * 1e6
    assert sorted(durations) == approx(sorted(event["dur"] for event in annotations))


def test_legacy_gpu_track_is_not_a_rank():
    gf = pg.read(FORMAT_CASES / "gpu-taken-for-rank")
    assert gf.runs["ranks"].tolist() == [1]
    assert get_microseconds(gf, "time") == approx({"mul": 40})
    assert get_microseconds(gf, "gpu time (inc)")["mul"] == approx(100)


def test_nested_legacy_gpu_ranges_count_once(from_events):
    events = []
    for flow_id, (name, start, duration) in enumerate([("linear", 10, 100), ("addmm", 20, 70)]):
        host, gpu = {"pid": "CPU functions", "ts": start}, {"pid": "CUDA functions", "ts": start + 5}
        for track, phase in ((host, "s"), (gpu, "f")):
            events += [
                {"ph": "X", "name": name, "dur": duration} | track,
                {"ph": phase, "id": flow_id} | track,
            ]
    gpu_times = get_microseconds(from_events(*events).fold(), "gpu time")
    assert gpu_times == approx({"linear/linear": 30, "linear/addmm/addmm": 70})


def test_jobs_with_equal_base_time_are_separate_runs():
    gf = pg.read(FORMAT_CASES / "kineto-base-time")
    for rank in (0, 1):
        assert sorted(gf.table("time (inc)", rank=rank).loc["step"]) == approx([1, 2])


def test_cuda_event_span_is_not_a_process():
    gf = pg.read(FORMAT_CASES / "kineto-cuda-event")
    assert (gf.runs["ranks"].tolist(), get_note_codes(gf)) == ([2], [])


def test_unknown_device_category_is_a_reported_mark(from_events):
    trace = from_events(
        build_span("cpu_op", "op", 0, 10),
        build_span("new_host_category", "inner", 2, 3),
        build_span("new_device_category", "activity", 20, 5, pid=0),
    )
    assert (trace.paths.tolist(), trace.marks["name"].tolist()) == (["op", "op/inner"], ["activity"])
    assert len(trace.processes) == 1
    assert "1 event of category 'new_device_category'" in trace.notes[0]


def test_xpu_activities_are_read_by_queue(from_events):
    trace = from_events(
        build_span("xpu_runtime", "urEnqueueKernelLaunch", 0, 4, correlation=1),
        build_span("kernel", "gemm", 10, 20, pid=1, tid=64, device=1, correlation=1),
        build_span("gpu_memcpy", "Memcpy M2D", 15, 5, pid=1, tid=65, device=1, bytes=8),
        build_span("xpu_sync", "zeEventHostSynchronize", 5, 30, pid=-1),
        build_span("xpu_scope_profiler", "metrics", 10, 20, pid=1, tid=64),
        schemaVersion=1,
    )
    assert trace.lanes["lane"].tolist() == ["thread 50", "GPU 1 stream 64", "GPU 1 stream 65"]
    assert (len(trace.processes), len(trace.marks)) == (1, 2)
    assert trace.gpu_summary().devices["latency"].tolist() == approx([10e-6])


def test_xla_device_is_not_a_rank(from_events):
    names = [("process_name", 1, 0, "/device:GPU:2"), ("process_name", 701, 0, "/host:CPU")]
    names += [("thread_name", 1, 13, "Stream #13(Compute)"), ("thread_name", 1, 99, "XLA Modules")]
    trace = from_events(
        *(
            {"ph": "M", "name": key, "pid": pid, "tid": tid, "args": {"name": name}}
            for key, pid, tid, name in names
        ),
        build_span("", "run", 0, 50, pid=701),
        build_span("", "fusion", 10, 20, pid=1, tid=13),
        build_span("", "MemcpyD2H", 30, 5, pid=1, tid=13),
        build_span("", "jit_step", 10, 25, pid=1, tid=99),
    )
    assert trace.spans[["category", "device"]].to_numpy().tolist() == [
        ["", -1],
        ["kernel", 2],
        ["gpu_memcpy", 2],
    ]
    assert len(trace.processes) == 1


def test_xla_device_without_streams_is_reported(from_events):
    trace = from_events(
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/device:TPU:0"}},
        build_span("", "run", 0, 50, pid=701),
        build_span("", "fusion", 10, 20, pid=1, tid=3),
    )
    assert trace.marks["name"].tolist() == ["fusion"] and "/device:TPU:0 has no" in trace.notes[0]


def test_events_after_long_metadata_are_detected():
    assert get_microseconds(pg.read(FORMAT_CASES / "late-trace-events"), "time") == approx({"aten::mm": 100})


def test_negative_duration_drops_only_its_event():
    gf = pg.read(FORMAT_CASES / "one-bad-duration")
    assert get_microseconds(gf, "gpu time") == approx({"cudaLaunchKernel/gemm": 100})
    assert "dropped 1 span ('relu')" in gf.notes[0]


@pytest.mark.parametrize(
    ("start", "duration"), [(EPOCH_US + 50, 1.8e16), (EPOCH_US + 50, 1e15), (0, EPOCH_US), (0, 5), (17, 5)]
)
def test_implausible_times_drop_only_their_event(from_events, start, duration):
    trace = from_events(
        {"ph": "B", "name": "unclosed", "ts": EPOCH_US},
        *(build_kernel("gemm", EPOCH_US + offset, 10) for offset in (0, 10)),
        build_kernel("relu", start, duration),
    )
    assert (sorted(trace.spans["name"]), trace.extent) == (["gemm", "gemm", "unclosed"], approx((0, 20e-6)))
    assert any("dropped 1 " in note for note in trace.notes)


def test_lost_timestamp_is_outside_the_gpu_window():
    summary = pg.read_trace(FORMAT_CASES / "zero-timestamp").gpu_summary()
    assert summary.devices.loc[0, ["busy", "idle", "utilization"]].tolist() == approx([200e-6, 0, 1])
    assert "invalid-spans-dropped" in get_note_codes(summary)


def test_lost_timestamp_is_recognised_on_a_relative_clock(from_events):
    launch = build_span("cuda_runtime", "launch", 100, 5, correlation=1)
    assert from_events(launch, build_kernel("k", 0, 0, correlation=1)).spans["name"].tolist() == ["launch"]


def test_mark_with_lost_timestamp_does_not_move_the_origin(from_events):
    trace = from_events(build_span("cpu_op", "op", EPOCH_US, 5), build_span("cuda_sync", "sync", 0, 0, pid=0))
    assert (trace.extent, get_note_codes(trace)) == ((0, 5e-6), ["invalid-marks-dropped"])


def test_late_end_is_clipped_at_next_kernel():
    summary = pg.read_trace(FORMAT_CASES / "same-stream-overlap").gpu_summary()
    assert summary.table.set_index("name").loc["attn", ["time", "share"]].tolist() == approx([100e-6, 0.25])
    assert "late-ends-clipped" in get_note_codes(summary)


@pytest.mark.parametrize(
    "second_kernel",
    [
        build_kernel("dependent launch", 90, 30, correlation=2),
        build_kernel("other stream", 20, 30, stream=8, correlation=2),
        build_kernel("same graph", 20, 30, correlation=1),
    ],
    ids=lambda kernel: kernel["name"],
)
def test_concurrent_kernels_keep_their_durations(from_events, second_kernel):
    trace = from_events(build_kernel("first", 10, 100, correlation=1), second_kernel)
    assert trace.spans["duration"].tolist() == approx([100e-6, 30e-6])


@pytest.mark.parametrize(
    ("name", "gpu_microseconds"),
    [("with_stack_rocm.json.gz", 9778.614), ("late_events_h100.json.gz", 309.437)],
)
def test_real_trace_with_stacks_is_one_process(name, gpu_microseconds):
    trace = pg.read_trace(get_public_path("pytorch-trace") / name)
    gf = trace.fold()
    assert (gf.runs["ranks"].tolist(), gf.data["gpu time"].sum() * 1e6) == ([1], approx(gpu_microseconds))
    assert "spans-moved-to-extra-lanes" not in get_note_codes(trace)


def test_real_thread_time_equals_its_wall_time():
    gf = pg.read(get_public_path("pytorch-trace/with_stack_rocm.json.gz"))
    assert gf.data["time"].sum() == approx(0.466, abs=5e-4)


def test_imbalance_treats_gpu_collectives_as_waiting(tmp_path):
    for rank, compute_time in enumerate((100, 400)):
        events = []
        for step, (name, duration) in itertools.product(
            (0, 1), (("gemm", compute_time), ("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 410 - compute_time))
        ):
            start, launch_id = 1000 * step + (name != "gemm") * compute_time, len(events)
            events += [
                build_span("cpu_op", f"nccl:layer{step}", start, 2),
                build_span("cuda_runtime", "launch", start, 1, correlation=launch_id),
                build_kernel(name, start + 5, duration, correlation=launch_id),
            ]
        job = {"distributedInfo": {"rank": rank, "world_size": 2}, "traceEvents": events}
        (tmp_path / f"{rank}.json").write_text(json.dumps(job))
    result = pg.imbalance(tmp_path)
    is_collective = result.table["path"].str.contains("ncclDevKernel")
    assert (set(result.table["kind"][is_collective]), set(result.table["kind"][~is_collective])) == (
        {"wait"},
        {"work"},
    )
    assert result.table["cause"][is_collective].str.endswith("gemm").all()
    assert "320 µs in GPU collectives, over 2 call paths; 300 µs of it is for rank 1" in result.findings[-1]
    assert "mpi-calls-not-timed" not in get_note_codes(result)
