import json
import sqlite3
from contextlib import closing
from math import nan

import pytest
from pytest import approx

import perfgrove as pg
from rocprofv3_files import COPY_NAME, add_counters, write_csv, write_database, write_json
from support import CASES, get_first_column

FORMAT_CASES = CASES / "formats"


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


@pytest.mark.parametrize("write_run", [write_csv, write_json, write_database])
def test_every_format_gives_the_same_spans(write_run, tmp_path, rows):
    trace = pg.read_trace(write_run(tmp_path))
    assert rows(trace) == [
        ("solve", 0, 9000),
        ("solve/hipLaunchKernel", 100, 100),
        ("solve/hipMemcpy", 300, 7700),
        ("solve/hipLaunchKernel/daxpy", 1000, 5000),
        (f"solve/hipMemcpy/{COPY_NAME}", 6500, 1000),
        ("solve/done", 8500, 0),
    ]
    assert trace.lanes["lane"].tolist() == ["thread 9", "GPU 2 copies", "GPU 2 stream 3"]
    assert (trace.processes, trace.notes) == ({0: "process 7"}, ())


@pytest.mark.parametrize("write_run", [write_json, write_database])
def test_copy_size_and_gpu_model_are_read_but_no_environment(write_run, tmp_path):
    gf = pg.read(write_run(tmp_path))
    assert (gf.data["bytes copied"].sum(), gf.runs["gpu"].tolist()) == (4096, ["Synthetic GPU"])
    assert "secret" not in gf.runs.to_csv()


def test_run_in_three_formats_counts_once(tmp_path):
    for write_run in (write_csv, write_json, write_database):
        write_run(tmp_path)
    assert (len(pg.read(tmp_path).runs), len(pg.read_trace(tmp_path).spans)) == (1, 6)


def test_merged_database_has_a_rank_per_process(tmp_path):
    write_database(tmp_path, "_0a")
    gf = pg.read(write_database(tmp_path, "_0b"))
    for rank in (0, 1):
        assert get_first_column(gf, "gpu time", rank=rank)["solve/hipLaunchKernel/daxpy"] == approx(5e-6)


def test_process_without_gpu_work_does_not_fail_the_directory(tmp_path):
    write_json(tmp_path)
    (tmp_path / "8_results.json").write_text('{"rocprofiler-sdk-tool": [{"buffer_records": {}}]}')
    assert (len(pg.read(tmp_path).runs), len(pg.read_trace(tmp_path).spans)) == (1, 6)
    assert "1 holding no measurement" in pg.read(tmp_path).notes[0]
    with pytest.raises(pg.ReadError, match="8_results.json"):
        pg.read(tmp_path / "8_results.json")


@pytest.mark.parametrize(
    "writers", [[write_csv], [write_json], [write_database], [write_csv, write_json, write_database]]
)
@pytest.mark.parametrize("directories", [["."], ["pass_1", "pass_2"]])
def test_counters_and_trace_are_one_run(writers, directories, tmp_path):
    for name in directories:
        (tmp_path / name).mkdir(exist_ok=True)
        for write_run in writers:
            add_counters(write_run(tmp_path / name))
    gf = pg.read(tmp_path)
    assert len(gf.runs) == 1 and [note.code for note in gf.notes] == ["uncounted-spans-omitted"]
    values = gf.data.loc[0, ["gpu time", "calls", "SQ_WAVES", "bytes (DRAM)"]].tolist()
    assert values == approx([5e-6, 1, 3 + 4, (2.5 + 1) * 1024])


def test_counter_csv_without_timestamps_takes_those_of_the_kernel_trace(tmp_path):
    (write_csv(tmp_path) / "7_counter_collection.csv").write_text(
        "Correlation_Id,Dispatch_Id,Kernel_Name,Counter_Name,Counter_Value\n2,1,daxpy,SQ_WAVES,7\n"
    )
    assert pg.read(tmp_path).data[["gpu time", "SQ_WAVES"]].to_numpy().tolist() == [approx([5e-6, 7])]


def test_counter_csv_with_other_headings_and_column_order(tmp_path):
    (tmp_path / "c.csv").write_text("Counter Value;Counter Name;Kernel Name;Dispatch Id\n7;SQ_WAVES;k;1\n")
    assert get_first_column(pg.read(tmp_path), "SQ_WAVES") == {"k": 7}


@pytest.mark.parametrize("name", ["kernel_trace.csv", "counter_collection.csv"])
def test_csv_without_rows_is_passed_over(tmp_path, name):
    add_counters(write_csv(tmp_path))
    (tmp_path / f"8_{name}").write_text((tmp_path / f"7_{name}").read_text().partition("\n")[0] + "\n")
    gf = pg.read(tmp_path)
    assert len(gf.runs) == 1 and "1 holding no measurement" in gf.notes[-1]


def test_counter_records_give_kernel_times(tmp_path):
    dispatch = {"start_timestamp": 10, "end_timestamp": 50, "dispatch_info": {"kernel_id": 1}}
    process = {
        "kernel_symbols": [{"kernel_id": 1, "formatted_kernel_name": "k"}],
        "buffer_records": {},
        "callback_records": {
            "counter_collection": [{"dispatch_data": dispatch, "records": [{"value": nan}]}]
        },
    }
    (tmp_path / "r.json").write_text(json.dumps({"rocprofiler-sdk-tool": [process]}))
    gf = pg.read(tmp_path)
    assert get_first_column(gf, "gpu time") == approx({"k": 40e-9})


def test_invalid_database_timestamp_drops_only_its_row(tmp_path):
    execute_sql(path := write_database(tmp_path), "UPDATE rocpd_kernel_dispatch_0a SET start = 0")
    trace = pg.read_trace(path)
    assert len(trace.spans) == 5 and "dropped 1 span ('daxpy')" in trace.notes[0]


def test_unknown_database_schema_names_the_column(tmp_path):
    execute_sql(path := write_database(tmp_path), "ALTER TABLE rocpd_region_0a RENAME COLUMN tid TO track_id")
    with pytest.raises(pg.ReadError, match="rocpd_region_0a has no column 'tid'"):
        pg.read(path)


def test_json_type_error_names_the_member(tmp_path):
    (path := write_json(tmp_path)).write_text(path.read_text().replace('"bytes": 4096', '"bytes": []'))
    with pytest.raises(pg.ReadError, match=r"memory_copy\[0\].bytes"):
        pg.read(path)


@pytest.mark.parametrize("write_run", [write_json, write_database])
def test_truncated_file_is_rejected(write_run, tmp_path, damaged):
    assert damaged(write_run(tmp_path), trial_count=40) == []


@pytest.mark.parametrize(
    ("case", "path", "seconds"),
    [
        ("amd-newer-output", "axpy", 4e-6),
        ("rocpd-regions-trace/rocpd-output-data", "solve/hipLaunchKernel/daxpy", 5e-3),
        ("rocprof-agent-type-relative", "daxpy", 5e-3),
    ],
)
def test_format_case_is_one_run_with_its_kernel(case, path, seconds):
    gf = pg.read(FORMAT_CASES / case)
    assert (len(gf.runs), get_first_column(gf, "gpu time")[path]) == (1, approx(seconds))


def test_guid_assigns_copies_to_their_process():
    devices = pg.read_trace(FORMAT_CASES / "rocpd-merged-copies").gpu_summary().devices
    assert devices[["rank", "device", "copy_time"]].to_numpy().tolist() == [[0, 4, 1e-3], [1, 5, 7e-3]]


def test_rccl_call_statistics_are_host_time(tmp_path):
    (tmp_path / "s.csv").write_text("Name,Calls,TotalDurationNs\nncclAllReduce,1,10\nncclGroupEnd,2,30\n")
    assert "gpu time" not in pg.read(tmp_path).metrics.index
