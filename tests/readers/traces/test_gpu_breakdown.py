import json

import pytest
from pytest import approx

import perfgrove as pg
from support import get_public_path

BUSY_COLUMNS = ["compute", "exposed_communication", "exposed_copy"]
IDLE_COLUMNS = ["idle_host", "idle_stream", "idle_latency", "idle_unknown"]


@pytest.fixture
def trace(from_events):
    """A synthetic GPU whose gaps are 200-204, 300-303, 400-455 and 500-520 microseconds."""
    operations = [
        # name, category, stream, end of the launch call, start, end
        ("gemm", "kernel", 7, 2, 100, 160),
        ("ncclKernel_AllReduce_RING_LL_Sum_float(ncclWorkElem)", "kernel", 20, 4, 140, 200),
        ("void scale<ncclFloat>(float*)", "kernel", 7, 6, 204, 300),
        ("gemm", "kernel", 7, 8, 303, 380),
        ("Memcpy DtoH", "gpu_memcpy", 21, 10, 370, 400),
        ("gemm", "kernel", 7, 450, 455, 500),
        ("gemm", "kernel", 7, None, 520, 600),
    ]
    events = []
    for index, (name, category, stream, launch_end, start, end) in enumerate(operations):
        arguments = {"correlation": index, "device": 0, "stream": stream}
        events.append(
            {"ph": "X", "cat": category, "name": name, "ts": start, "dur": end - start, "args": arguments}
        )
        if launch_end:
            call = {"ph": "X", "cat": "cuda_runtime", "name": "launch", "ts": launch_end - 1, "dur": 1}
            events.append(call | {"args": {"correlation": index}})
    return from_events(*events)


def test_gpu_time_is_partitioned(trace):
    gpu = trace.gpu_summary().devices.iloc[0]
    assert (gpu[BUSY_COLUMNS] * 1e6).tolist() == approx([60 + 96 + 77 + 45 + 80, 40, 20])
    assert (gpu[IDLE_COLUMNS] * 1e6).tolist() == approx([50, 4, 3 + 5, 20])
    assert (gpu["communication"], gpu["overlap"]) == approx((60e-6, 1 / 3))


def test_stream_waits_for_collective_on_another_stream(trace):
    stream = trace.gpu_summary(by="stream").table.set_index("stream").loc["GPU 0 stream 7"]
    assert (stream[IDLE_COLUMNS] * 1e6).tolist() == approx([70, 40, 4 + 3 + 5, 20])


def test_parts_add_up_to_the_window(trace):
    gpu = trace.window(50e-6, 510e-6).gpu_summary().devices.iloc[0]
    assert gpu[BUSY_COLUMNS + IDLE_COLUMNS].sum() == approx(460e-6)


def test_breakdown_chart_has_a_segment_per_part(trace):
    segments = {bar.name: bar.x[0] for bar in trace.gpu_summary().plot_breakdown().data}
    assert (len(segments), segments["exposed communication"]) == (7, approx(40e-6))


def test_command_exports_the_gpu_table(trace, cli):
    (row,) = json.loads(cli("gpu", trace.metadata["source"], "--by", "gpu", "--format", "json").out)["rows"]
    assert row["idle_host"] == approx(50e-6)
    with pytest.raises(pg.PerfgroveError, match="grouping"):
        trace.gpu_summary(by="gpus")


def test_real_breakdown_matches_reference_values():
    summary = pg.read_trace(get_public_path("pytorch-trace/nccl_overlap.json.gz")).gpu_summary()
    gpu = summary.devices.iloc[0]
    assert (gpu[["idle", "compute", "communication"]] * 1e6).tolist() == approx([76_007, 281_336, 163_535])
    assert (gpu[BUSY_COLUMNS + IDLE_COLUMNS].sum(), gpu["idle_unknown"]) == (approx(0.464594), 0)
    assert "Communication takes 164 ms, of which 46.2% overlaps compute." in summary.findings
