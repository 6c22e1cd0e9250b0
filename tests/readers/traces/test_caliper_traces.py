import gzip
import shutil
from collections import Counter

import caliperreader
import pytest
from pytest import approx

import perfgrove as pg
from support import CASES, SAMPLES, get_first_column, get_public_path, get_shared_path, write_cali

HEAT = SAMPLES / "heat" / "trace"
THREADS = SAMPLES / "caliper" / "threads-trace.cali"


def test_heat_folds_to_the_planned_times():
    gf = pg.read(HEAT)
    assert gf.runs["ranks"].tolist() == [4]
    stencil = [get_first_column(gf, "time", rank=rank)["main/timestep/stencil"] for rank in range(4)]
    assert stencil == approx([0.8, 0.8, 0.8, 1.2], rel=0.02)
    exclusive_times = get_first_column(gf, "time")
    assert exclusive_times["main/setup/read_mesh"] == approx(0.1 / 4, rel=0.02)
    assert exclusive_times["main/timestep/residual"] == approx(0.1, rel=0.05)
    assert exclusive_times["main/write_output"] == approx(0.02, rel=0.05)
    assert get_first_column(gf, "calls")["main/timestep/stencil"] == 10
    assert "main/setup/refine/refine/refine" in exclusive_times


@pytest.mark.parametrize(
    "source",
    [
        lambda: HEAT / "rank-2.cali",
        lambda: THREADS,
        lambda: SAMPLES / "caliper" / "names-trace.cali",
        lambda: SAMPLES / "rajaperf" / "trace" / "trace.cali",
        lambda: get_public_path("caliper/md-event-trace-rank0-2.11dev.cali"),
    ],
)
def test_exclusive_times_are_the_durations_that_caliper_recorded(source):
    expected = Counter()
    for record in caliperreader.read_caliper_contents(str(source()))[0]:
        if "path" in record:
            expected[tuple(record["path"])[-1]] += int(record["time.duration.ns"]) / 1e9
    gf = pg.read(source())
    actual = gf.data["time"].groupby(gf.nodes["name"].to_numpy()[gf.data["node"]]).sum()
    assert actual.to_dict() == approx(dict(expected), abs=1e-12)


def test_two_ranks_of_four_are_one_run():
    gf = pg.read(str(get_public_path("caliper") / "md-event-trace-*"))
    assert (len(gf.nodes), gf.runs[["ranks", "ranks recorded"]].to_numpy().tolist()) == (176, [[4, 2]])


def test_threads_without_ids_get_a_lane_each():
    trace = pg.read_trace(THREADS)
    assert (len(trace.spans), trace.lanes["spans"].tolist(), trace.notes) == (181, [61, 60, 60], ())
    assert trace.fold().threads["thread"].unique().tolist() == [0, 1, 2]


def test_a_million_records_in_reversed_buffers_are_one_thread():
    trace = pg.read_trace(get_shared_path("measured/large/trace-1m.cali.gz"))
    assert (len(trace.spans), len(trace.lanes), trace.notes) == (499_981, 1, ())


@pytest.mark.parametrize("with_durations", [True, False])
def test_reversed_buffers_are_assigned_to_their_thread(cali, rows, tmp_path, with_durations):
    def build_duration(nanoseconds):
        return {"time.duration.ns": nanoseconds} if with_durations else {}

    file = cali().begin("work", 15, **build_duration(15)).end(45, **build_duration(30))
    file.stack = [("region", "main")]
    file.begin("late", 50, **build_duration(20)).end(60, **build_duration(10)).end(70, **build_duration(10))
    file.begin("main", 10, **build_duration(10)).begin("early", 20, **build_duration(10)).end(
        30, **build_duration(10)
    )
    trace = pg.read_trace(file.write(tmp_path / "t.cali"))
    assert rows(trace) == [("main", 10, 60), ("work", 15, 30), ("main/early", 20, 10), ("main/late", 50, 10)]
    assert trace.spans["lane"].tolist() == ["thread 0", "thread 1", "thread 0", "thread 0"]


@pytest.mark.parametrize("attribute", ["pthread.id", "omp.thread.id", "worker"])
def test_interleaved_threads_are_separated_by_id(cali, rows, tmp_path, attribute):
    file = cali()
    for event, thread, time in [("begin", 7, 1), ("begin", 9, 2), ("end", 7, 4), ("end", 9, 8)]:
        values = {f"event.{event}#region": "work", file.clock: time, attribute: thread}
        file.record(values, ["work"] if event == "end" else [])
    thread_attributes = ["worker"] if attribute == "worker" else None
    trace = pg.read_trace(file.write(tmp_path / "t.cali"), thread_attributes=thread_attributes)
    assert rows(trace) == [("work", 1, 3), ("work", 2, 6)]
    assert trace.spans["lane"].tolist() == ["thread 7", "thread 9"]
    assert get_first_column(trace.fold(), "elapsed") == approx({"work": 6e-9})


def test_process_attributes_identify_processes(cali, tmp_path):
    path = cali().add_span("a", 1, 5, task=0).add_span("a", 2, 9, task=4711).write(tmp_path / "t.cali")
    trace = pg.read_trace(path, process_attributes=["task"])
    assert (trace.spans["rank"].tolist(), trace.processes) == ([0, 1], {0: "task 0", 1: "task 4711"})
    with pytest.raises(pg.ReadError, match="no attribute 'tasks'. Did you mean 'task'"):
        pg.read_trace(path, process_attributes=["tasks"])


def test_an_end_without_a_begin_is_skipped_and_reported(rows):
    trace = pg.read_trace(CASES / "trace-unmatched-end")
    assert rows(trace) == [("a", 1000, 4000)]
    assert "1 end ('b') without a begin" in trace.notes[0]
    assert trace.fold().notes == trace.notes


def test_regions_keep_call_path_when_parent_has_no_begin_event(cali, rows, tmp_path):
    file = cali()
    file.stack = [("region", "main")]
    trace = pg.read_trace(file.add_span("solve", 1, 5).end(9).write(tmp_path / "t.cali"))
    pg.write(trace, tmp_path / "t.json")
    assert rows(trace) == rows(pg.read_trace(tmp_path / "t.json")) == [("main/solve", 1, 4)]


def test_unclosed_regions_end_with_enclosing_region(cali, rows, tmp_path):
    file = cali().begin("main", 0).begin("step", 1).begin("lost", 2).add_span("inner", 3, 4)
    file.stack.pop()
    trace = pg.read_trace(file.end(6).add_span("last", 7, 9).write(tmp_path / "t.cali"))
    inner = ("main/step/lost/inner", 3, 1)
    assert rows(trace) == [
        ("main", 0, 9),
        ("main/step", 1, 5),
        ("main/step/lost", 2, 4),
        inner,
        ("main/last", 7, 2),
    ]
    assert "2 regions ('main', 'lost') still open" in trace.notes[0]


def measure_barrier_spread(**options):
    spans = pg.read_trace(HEAT, **options).spans.query("name == 'MPI_Barrier'")
    ends = spans["start"] + spans["duration"]
    return ends.max() - ends.min()


def test_clocks_are_aligned_on_a_collective():
    assert measure_barrier_spread() < 1e-9
    assert measure_barrier_spread(sync="MPI_Allreduce") < 1e-3 < measure_barrier_spread(sync="none")
    with pytest.raises(pg.PerfgroveError, match="equally often"):
        pg.read_trace(HEAT, sync="read_mesh")


@pytest.mark.parametrize(("marked", "starts"), [(True, [130, 110]), (False, [100, 115])])
def test_clocks_follow_sync_records_or_else_start_times(cali, tmp_path, marked, starts):
    for rank in (0, 1):
        file = cali(**{"mpi.rank": rank})
        if marked:
            file.record({"ts.sync": 1, file.clock: 10 + 30 * rank})
        clock = {"starttime.sec": 1_700_000_000, "starttime.nsec": 5 * rank}
        file.add_span("a", 100 + 10 * rank, 200).write(tmp_path / f"{rank}.cali", **clock)
    assert (pg.read_trace(tmp_path).spans.sort_values("rank")["start"] * 1e9).tolist() == approx(starts)


def test_each_job_is_a_run(tmp_path):
    for job in ("a", "b"):
        shutil.copytree(HEAT, tmp_path / job)
    for name in ("x.cali", "y.cali"):
        shutil.copy(THREADS, tmp_path / name)
    assert pg.read(tmp_path).runs[["ranks", "copies"]].to_numpy().tolist() == [[1, 1], [4, 1]]
    merged = pg.read_trace([tmp_path / "x.cali", tmp_path / "y.cali"])
    assert merged.processes == {0: "x.cali: rank 0", 1: "y.cali: rank 0"}


def test_a_damaged_rank_can_be_skipped(tmp_path):
    for rank in range(4):
        (tmp_path / f"{rank}.cali").write_bytes(
            (HEAT / f"rank-{rank}.cali").read_bytes()[: 5000 if rank == 1 else None]
        )
    with pytest.raises(pg.ReadError, match="1.cali"):
        pg.read(tmp_path)
    assert list(pg.read_trace(tmp_path, on_error="skip").processes) == [0, 2, 3]
    gf = pg.read(tmp_path, on_error="skip")
    assert gf.runs["ranks recorded"].tolist() == [3] and "1.cali" in gf.notes[-1]


def test_cuda_activities_are_children_of_launch_with_exact_times(cali, rows, tmp_path):
    t = 1_700_000_000_000_000_001
    file = cali("cupti.timestamp").begin("solve", t)
    file.add_span("launch", t + 10, t + 20, "cupti.runtimeAPI").add_span(
        "launch", t + 30, t + 40, "cupti.runtimeAPI"
    )
    file.end(t + 50).add_span("other", t + 60, t + 900)
    for start, kernel_attributes in [(301, {"cupti.kernel.name": "k"}), (101, {"cupti.kernel.name": "k"})]:
        times = {"cupti.activity.start": t + start, "cupti.activity.duration": 77}
        file.record({"cupti.activity.kind": "kernel", **times, **kernel_attributes}, ["solve", "launch"])
    times = {"cupti.activity.start": t + 150, "cupti.activity.duration": 5, "cupti.memcpy.bytes": 64}
    file.record({"cupti.activity.kind": "memcpy", **times}, [])
    trace = pg.read_trace(file.write(tmp_path / "t.cali"))
    assert rows(trace)[4:] == [("solve/launch/k", 101, 77), ("memcpy", 150, 5), ("solve/launch/k", 301, 77)]
    assert trace.spans["parent"].tolist()[4:] == [1, -1, 2]
    assert trace.lanes["lane"].tolist() == ["thread 0", "GPU 0", "GPU 0 (2)"]
    gf = trace.fold()
    assert (get_first_column(gf)["solve"], get_first_column(gf, "gpu time (inc)")["solve"]) == approx(
        (50e-9, 154e-9)
    )
    assert get_first_column(gf, "bytes copied")["memcpy"] == 64


def test_rocm_activities_have_lane_per_device_and_queue(cali, rows, tmp_path):
    file = cali("rocm.host.timestamp").add_span("solve", 10, 20)
    device_attributes = {"rocm.activity.device": 2, "rocm.activity.queue": 1}
    times = {"rocm.starttime": 40, "rocm.activity.duration": 9}
    file.record(
        {"rocm.activity": "KernelExecution", "rocm.kernel.name": "k", **device_attributes, **times}, ["solve"]
    )
    trace = pg.read_trace(file.write(tmp_path / "t.cali"))
    assert rows(trace)[1] == ("solve/k", 40, 9)
    assert trace.spans.loc[1, ["lane", "category", "parent"]].tolist() == ["GPU 2 queue 1", "kernel", 0]


@pytest.mark.parametrize(
    ("start", "duration"), [(0, 5), (10**15, 2**64 - 7), (2**64 - 1, 5), (10**15, 10**18)]
)
@pytest.mark.parametrize("valid_count", [1, 2])
def test_activity_with_invalid_times_is_dropped_with_note(cali, tmp_path, start, duration, valid_count):
    file = cali("cupti.timestamp").add_span("solve", 10**15, 10**15 + 900)
    for name, *times in [("invalid", start, duration), *[("valid", 10**15 + 10, 70)] * valid_count]:
        attributes = dict(zip(("cupti.activity.start", "cupti.activity.duration"), times, strict=True))
        file.record({"cupti.activity.kind": "kernel", "cupti.kernel.name": name, **attributes}, ["solve"])
    trace = pg.read_trace(file.write(tmp_path / "t.cali"))
    assert get_first_column(trace.fold(), "gpu time (inc)")["solve"] == approx(70e-9 * valid_count)
    assert "dropped 1 span ('invalid')" in trace.notes[0]


def test_numeric_attributes_become_counters(cali, tmp_path):
    file = cali().begin("a", 1, mem=5, **{"mpi.msg.size": 8}).end(3, mem=7, power=1.5)
    path = file.write(tmp_path / "t.cali")
    assert pg.read_trace(path).counters[["name", "value"]].to_numpy().tolist() == [
        ["mem", 5],
        ["mem", 7],
        ["power", 1.5],
    ]
    assert pg.read_trace(path, counters=["mpi.msg.size"]).counters["value"].tolist() == [8]
    with pytest.raises(pg.PerfgroveError, match="no counter 'pwer'. Did you mean 'power'"):
        pg.read_trace(path, counters=["pwer"])


def test_trace_with_late_first_event_is_detected(cali, tmp_path):
    file = cali()
    for _ in range(2000):
        file.record({"time.duration.ns": 1}, ["idle"])
    content = file.add_span("a", 1, 5).write(tmp_path / "late.cali").read_bytes()
    (tmp_path / "late.cali.gz").write_bytes(gzip.compress(content))
    for name in ("late.cali", "late.cali.gz"):
        assert get_first_column(pg.read(tmp_path / name)) == approx({"a": 4e-9})


def test_non_trace_input_raises_read_error(cali, tmp_path):
    with pytest.raises(pg.ReadError, match="p.cali: this is a profile"):
        pg.read_trace(write_cali(tmp_path / "p.cali", [("main", 1.0)]))
    with pytest.raises(pg.ReadError, match="no trace among 1 file"):
        pg.read_trace(tmp_path)
    with pytest.raises(pg.ReadError, match=r"line \d+: this event has no timestamp"):
        pg.read(cali("count.of.things").add_span("a", 1, 2).write(tmp_path / "t.cali"))
    with pytest.raises(pg.ReadError, match=r"line \d+: time.offset cannot be -1"):
        pg.read(cali("time.offset").add_span("a", -1.0, 2.0).write(tmp_path / "t.cali"))


def test_call_depth_of_ten_thousand_is_read(tmp_path):
    lines = [
        "id=12,attr=10,data=276,parent=3",
        "id=13,attr=8,data=region,parent=12",
        "id=14,attr=10,data=84,parent=3",
    ]
    lines += [
        "id=15,attr=8,data=event.begin#region,parent=14",
        "id=16,attr=8,data=event.end#region,parent=14",
    ]
    lines += ["id=17,attr=8,data=time.offset.ns,parent=2", "id=18,attr=15,data=f", "id=19,attr=16,data=f"]
    lines += ["id=20,attr=13,data=f", *(f"id={n},attr=13,data=f,parent={n - 1}" for n in range(21, 10_020))]
    refs = ["18", *(f"18={n}" for n in range(20, 10_019)), *(f"19={n}" for n in range(10_019, 19, -1))]
    records = [f"__rec=ctx,ref={ref},attr=17,data={time}\n" for time, ref in enumerate(refs)]
    (tmp_path / "t.cali").write_text(
        "".join([*(f"__rec=node,{line}\n" for line in lines), *records, "__rec=globals\n"])
    )
    gf = pg.read(tmp_path / "t.cali")
    assert (gf.nodes["depth"].max(), gf.data["time (inc)"][0]) == (9_999, approx(19_999e-9))


def test_corrupt_trace_raises_read_error(damaged):
    assert damaged(HEAT / "rank-1.cali") == []
