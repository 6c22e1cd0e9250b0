import threading

import numpy as np
import pytest

import perfgrove as pg
from perfgrove.collect import recorder as recorder_module
from support import get_first_column


@pytest.fixture
def advance_clock(monkeypatch):
    """Replace the clock with a thread-local fake, and return the function that advances it."""
    clock = threading.local()
    monkeypatch.setattr(recorder_module, "perf_counter", lambda: getattr(clock, "now", 0.0))
    return lambda seconds: setattr(clock, "now", getattr(clock, "now", 0.0) + seconds)


def run_in_threads(*targets):
    threads = [threading.Thread(target=target) for target in targets]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def test_nested_regions_accumulate_time_and_work(advance_clock):
    recorder = pg.Recorder(variant="plain", n=np.int64(8), shape=(2, 4))
    with recorder.region("main"):
        advance_clock(1)
        for _ in range(3):
            with recorder.region("a/b", flops=np.int32(10), bytes={"l2": 4, "DRAM": 2}, precision="single"):
                advance_clock(2)
                recorder.declare(flops=1, precision="fp64")
    gf = recorder.graphframe()
    assert get_first_column(gf, "time (inc)") == {"main": 7, r"main/a\/b": 6}
    assert get_first_column(gf, "time")["main"] == 1
    names = ("calls", "flops", "flops (fp32)", "flops (fp64)", "bytes (L2)", "bytes (DRAM)")
    assert [get_first_column(gf, name)[r"main/a\/b"] for name in names] == [3, 33, 30, 3, 12, 6]
    assert gf.runs.loc[0, ["variant", "n", "shape"]].tolist() == ["plain", 8, "(2, 4)"]


def test_decorator_evaluates_callable_amounts_per_call():
    recorder = pg.Recorder()

    @recorder.region("count", intops=lambda n, step=1: n * step, bytes=8, threads=4)
    def sum_recursively(n, step=1):
        return n + (sum_recursively(n - step, step=step) if n > step else 0)

    assert (sum_recursively(4, step=2), sum_recursively.__name__) == (6, "sum_recursively")
    gf = recorder.graphframe()
    assert get_first_column(gf, "intops") == {"count": 8, "count/count": 4}
    assert gf.runs["threads"].tolist() == [4]


def test_elapsed_is_maximum_over_threads(advance_clock):
    recorder, barrier = pg.Recorder(), threading.Barrier(3)
    region = recorder.region("solve", flops=4e9, bytes=1e9)

    def run_region(seconds):
        with region:
            barrier.wait()
            advance_clock(seconds)

    run_in_threads(*(lambda seconds=seconds: run_region(seconds) for seconds in (1, 2, 6)))
    gf = recorder.graphframe()
    assert [get_first_column(gf, name)["solve"] for name in ("elapsed", "time", "flops")] == [6, 9, 12e9]
    assert sorted(gf.threads["time"]) == [1, 2, 6]
    assert pg.roofline(gf).table["gflops"].tolist() == [2]


def test_consecutive_threads_accumulate_elapsed_time(advance_clock):
    recorder = pg.Recorder()
    for _ in range(3):
        run_in_threads(recorder.region("solve")(lambda: advance_clock(2)))
    assert get_first_column(recorder.graphframe(), "elapsed") == {"solve": 6}


def test_exception_closes_regions_and_discards_work(advance_clock):
    recorder = pg.Recorder()
    with recorder.region("solve", flops=5):
        advance_clock(1)
    with pytest.raises(KeyError), recorder.region("solve", flops=5):
        recorder.start("inner")
        advance_clock(2)
        raise KeyError
    gf = recorder.graphframe()
    assert get_first_column(gf) == {"solve": 3, "solve/inner": 2}
    assert get_first_column(gf, "flops")["solve"] == 5
    assert "ended in an exception" in gf.notes[0]
    assert gf.notes[0].code == "region-raised-exception"


def test_overlapping_regions_raise_on_stop_and_on_graphframe():
    recorder = pg.Recorder()
    recorder.start("a")
    recorder.start("b")
    with pytest.raises(pg.PerfgroveError, match="'a' stops, but the innermost open region is 'b'"):
        recorder.stop("a")
    recorder.stop("b")
    recorder.stop("a")
    with pytest.raises(pg.PerfgroveError, match="overlap"):
        recorder.graphframe()


def test_unclosed_region_in_any_thread_raises():
    recorder = pg.Recorder()
    run_in_threads(lambda: recorder.start("forgotten"))
    with recorder.region("fine"):
        pass
    with pytest.raises(pg.PerfgroveError, match="'forgotten' is still open"):
        recorder.graphframe()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda recorder: recorder.graphframe(), "no region was recorded"),
        (lambda recorder: recorder.stop("a"), "no region is open"),
        (lambda recorder: recorder.declare(flops=1), "outside every region"),
        (lambda recorder: recorder.region(len), "needs a name"),
        (lambda recorder: recorder.region("a", flops=-1), "flops must be a non-negative number"),
        (lambda recorder: recorder.region("a", bytes=float("nan")), "bytes must be a non-negative number"),
        (lambda recorder: recorder.region("a", bytes="8"), "bytes must be a non-negative number"),
        (lambda recorder: recorder.region("a", flops=1, precision="quad"), "no precision 'quad'"),
        (lambda recorder: recorder.region("a", threads=0), "threads must be"),
        (lambda recorder: recorder.region("a", flops=len).__enter__(), "only a decorator"),
        (lambda recorder: recorder.region("a")(lambda: (yield)), "generator"),
    ],
)
def test_invalid_usage_raises_descriptive_error(misuse, message):
    with pytest.raises(pg.PerfgroveError, match=message):
        misuse(pg.Recorder())
