import importlib
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import perfgrove as pg
from perfgrove.readers import parallel, planning, workers
from support import SAMPLES, build_child_environment

# Relative paths to files of many formats. Workers have another working directory.
MIXED = ["heat", "rajaperf/passes", "rajaperf/prefix", "rajaperf/ranks"]


def assert_frames_equal(actual, serial):
    for name in ("nodes", "runs", "data", "metrics", "threads", "series"):
        if getattr(serial, name) is not None or getattr(actual, name) is not None:
            pd.testing.assert_frame_equal(getattr(actual, name), getattr(serial, name), check_exact=True)
    assert actual.notes == serial.notes


@pytest.fixture
def small_batches(monkeypatch):
    """Lower the cost thresholds, so that the samples are split into several tasks."""
    monkeypatch.setattr(planning, "_MIN_TASK_COST", 20_000)
    monkeypatch.setattr(planning, "_WORKER_START_COST", 1)
    monkeypatch.setattr(workers, "can_fork", lambda: False)
    monkeypatch.setenv("PERFGROVE_PROCESSES", "1")


@pytest.fixture
def damaged_directory(tmp_path):
    shutil.copytree(SAMPLES / "heat" / "formats", tmp_path / "runs")
    for name in ("spot.cali", "per-rank-split.json"):
        path = tmp_path / "runs" / name
        path.write_bytes(path.read_bytes()[:-40])
    return tmp_path


@pytest.fixture(scope="module")
def dask_client(tmp_path_factory):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("dask")),
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module", params=["threads", "processes", "dask"])
def executor(request):
    if request.param == "dask":
        yield request.getfixturevalue("dask_client")
        return
    create_spawn_pool = partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("spawn"))
    with ThreadPoolExecutor(2) if request.param == "threads" else create_spawn_pool(1) as pool:
        pool.submit(int).result()
        yield pool


def test_executor_matches_serial_result(executor, small_batches, monkeypatch):
    monkeypatch.chdir(SAMPLES)
    assert_frames_equal(pg.read(MIXED, executor=executor), pg.read(MIXED))


def test_executor_matches_serial_errors_and_does_not_cache(
    executor, small_batches, damaged_directory, monkeypatch
):
    monkeypatch.chdir(damaged_directory)
    serial = pg.read("runs", on_error="skip")
    assert sum(note.startswith("Skipped runs") for note in serial.notes) == 2
    assert_frames_equal(pg.read("runs", on_error="skip", executor=executor), serial)
    messages = []
    for optional_executor in (None, executor):
        with pytest.raises(pg.ReadError) as raised:
            pg.read("runs", executor=optional_executor)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]
    shutil.copytree(SAMPLES / "heat" / "formats", "runs", dirs_exist_ok=True)
    assert len(pg.read("runs", executor=executor).runs) == len(serial.runs) + 2


def test_the_command_line_reads_through_a_scheduler(dask_client, cli, tmp_path):
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": dask_client.scheduler.address}))
    arguments = ("hotspots", SAMPLES / "heat" / "strong", "--format", "csv")

    def count_scheduled_tasks():
        return dask_client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    for address in (dask_client.scheduler.address, tmp_path / "scheduler.json"):
        before = count_scheduled_tasks()
        assert cli(*arguments, "--scheduler", address) == cli(*arguments)
        assert count_scheduled_tasks() > before
    assert "takes an address" in cli(*arguments, "--scheduler", "absent.json").err


def test_dask_worker_exit_does_not_change_result(dask_client, small_batches, tmp_path):
    def patch_run_job_to_exit(marker_path):
        def exit_process(*_):
            Path(marker_path).touch()
            os._exit(1)

        importlib.import_module("perfgrove.readers.tasks").run_job = exit_process

    dask_client.run(patch_run_job_to_exit, tmp_path / "died", workers=list(dask_client.nthreads())[:1])
    assert_frames_equal(pg.read(SAMPLES / "heat", executor=dask_client), pg.read(SAMPLES / "heat"))
    assert (tmp_path / "died").exists()


def test_unusable_executor_raises_error():
    with ThreadPoolExecutor(1) as closed:
        pass
    with pytest.raises(pg.PerfgroveError, match="It must be running"):
        pg.read(SAMPLES / "heat" / "strong", executor=closed)
    with pytest.raises(pg.PerfgroveError, match="executor takes"):
        pg.read(SAMPLES / "heat" / "strong", executor=4)


def test_a_small_read_starts_no_worker(monkeypatch):
    monkeypatch.setenv("PERFGROVE_PROCESSES", "8")
    monkeypatch.setattr(parallel, "start_worker", lambda: pytest.fail("a worker was started"))
    assert len(pg.read(SAMPLES / "rajaperf" / "same-build").runs) == 80


def has_dispatcher_thread():
    """Match by name, because the Dask fixture starts and stops threads too."""
    return any("_dispatch_tasks" in thread.name for thread in threading.enumerate())


def test_a_large_read_uses_a_worker_and_gives_the_serial_result(small_batches, monkeypatch):
    monkeypatch.chdir(SAMPLES)
    serial, worker_pop_calls = pg.read(MIXED), []
    pop_task = parallel._pop_task

    def pop_task_in_workers_only(pending):
        if threading.current_thread() is not threading.main_thread():
            worker_pop_calls.append(1)
        elif has_dispatcher_thread():
            return None
        return pop_task(pending)

    monkeypatch.setattr(planning, "_WORKER_START_COST", 10**6)
    monkeypatch.setattr(parallel, "_pop_task", pop_task_in_workers_only)
    monkeypatch.setenv("PERFGROVE_PROCESSES", "2")
    assert_frames_equal(pg.read(MIXED), serial)
    assert len(worker_pop_calls) > 3
    assert not has_dispatcher_thread()


def test_task_of_killed_worker_is_rerun_in_parent(tmp_path):
    marker_path = tmp_path / "died"
    wait_for_marker = partial(
        subprocess.call, ["sh", "-c", f"until test -e '{marker_path}'; do sleep 0.05; done"]
    )
    kill_worker = partial(
        subprocess.call, ["sh", "-c", f"touch '{marker_path}'; test $PPID = {os.getpid()} || kill -9 $PPID"]
    )
    assert list(parallel.run_in_processes([wait_for_marker, kill_worker, partial(pow, 2, 3)], 1)) == [0, 0, 8]


def test_read_succeeds_when_workers_cannot_start(small_batches, monkeypatch, tmp_path):
    monkeypatch.setenv("PERFGROVE_PROCESSES", "4")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    assert len(pg.read(SAMPLES / "heat" / "formats").runs) == 5


START_THREAD = (
    "import threading, time; threading.Thread(target=time.sleep, args=[600], daemon=True).start()\n"
)


def run_script(directory, source):
    completed = subprocess.run(
        [sys.executable, "-W", "error", "-c", source],
        cwd=directory,
        env=build_child_environment(),
        capture_output=True,
        text=True,
    )
    assert (completed.returncode, completed.stderr) == (0, "")
    return completed.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_a_process_with_another_thread_is_not_forked(tmp_path):
    report = "from perfgrove.readers.workers import can_fork; print(can_fork())\n"
    assert run_script(tmp_path, report + START_THREAD + report).split() == ["True", "False"]


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_forked_workers_give_the_serial_result_and_repeat_no_output_or_exit_handler(monkeypatch):
    output = run_script(
        SAMPLES,
        "import atexit, os, perfgrove as pg\n"
        "from perfgrove.readers import planning\n"
        "planning._MIN_TASK_COST, planning._WORKER_FORK_COST = 20_000, 10**6\n"
        "forks = []; os.register_at_fork(after_in_parent=lambda: forks.append(1))\n"
        "buffered = open(1, 'w', closefd=False); buffered.write('buffered\\n')\n"
        "atexit.register(os.write, 1, b'exit\\n')\n"
        f"os.environ['PERFGROVE_PROCESSES'] = '1'; serial = pg.read({MIXED})\n"
        f"os.environ['PERFGROVE_PROCESSES'] = '3'; forked = pg.read({MIXED})\n"
        "for name in 'nodes', 'runs', 'data':\n"
        "    assert getattr(serial, name).equals(getattr(forked, name))\n"
        "buffered.write(f'{len(forks)}\\n'); buffered.close()\n",
    )
    assert output.split() == ["buffered", "2", "exit"]


@pytest.mark.parametrize("prelude", ["", START_THREAD], ids=["forked", "spawned"])
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_a_script_needs_no_main_guard_and_leaves_no_worker(tmp_path, signal_number, prelude):
    (tmp_path / "script.py").write_text(
        f"{prelude}import functools, signal, subprocess\n"
        "from perfgrove.readers.parallel import run_in_processes\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "print('started', file=open('starts', 'a'), flush=True)\n"
        "task = functools.partial(subprocess.call, ['sh', '-c', 'echo $PPID >> pids; sleep 0.1'])\n"
        "list(run_in_processes([task] * 1000, 1))\n"
    )
    deadline, pids = time.monotonic() + 60, tmp_path / "pids"
    pids.touch()
    with subprocess.Popen(
        [sys.executable, "script.py"], cwd=tmp_path, env=build_child_environment()
    ) as script:
        while (
            not (worker_pids := set(pids.read_text().split()) - {str(script.pid)})
            and time.monotonic() < deadline
        ):
            time.sleep(0.05)
        script.send_signal(signal_number)
    (worker,) = worker_pids
    while (
        subprocess.run(["ps", "-o", "stat=", "-p", worker], capture_output=True).stdout.strip()[:1]
        not in b"Z"
    ):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert (tmp_path / "starts").read_text() == "started\n"
