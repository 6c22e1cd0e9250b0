"""Write one synthetic rocprofv3 run in each of its formats, after the source of rocprofiler-sdk."""

import json
import sqlite3
from contextlib import closing

START_NS = 9_100_000_000_000_001
PID, TID = 7, 9
# domain, API function, ROCTx message, correlation id, start, end
CALLS = [
    ("MARKER_CORE_RANGE_API", "roctxThreadRangeA", "solve", 1, START_NS, START_NS + 9000),
    ("HIP_RUNTIME_API_EXT", "hipLaunchKernel", "", 2, START_NS + 100, START_NS + 200),
    ("HIP_RUNTIME_API_EXT", "hipMemcpy", "", 3, START_NS + 300, START_NS + 8000),
    ("MARKER_CORE_RANGE_API", "roctxMarkA", "done", 4, START_NS + 8500, START_NS + 8500),
]
KERNEL_TIMES, COPY_TIMES = (START_NS + 1000, START_NS + 6000), (START_NS + 6500, START_NS + 7500)
COPY_NAME = "MEMORY_COPY_DEVICE_TO_HOST"
COUNTER_NAMES = ["SQ_WAVES", "FETCH_SIZE", "WRITE_SIZE"]
# Counter index and value. SQ_WAVES has two hardware instances.
COUNTER_VALUES = [(0, 3.0), (0, 4.0), (1, 2.5), (2, 1.0)]


def add_counters(path):
    """Add the kernel's counters to the output that one of the `write_` functions returned."""
    if path.is_dir():
        header = "Dispatch_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp"
        rows = [(1, "daxpy", COUNTER_NAMES[index], value, *KERNEL_TIMES) for index, value in COUNTER_VALUES]
        lines = [header, *(",".join(map(str, row)) for row in rows)]
        (path / f"{PID}_counter_collection.csv").write_text("\n".join(lines) + "\n")
    elif path.suffix == ".json":
        document = json.loads(path.read_text())
        (process,) = document["rocprofiler-sdk-tool"]
        process["counters"] = [
            {"id": {"handle": index}, "name": name} for index, name in enumerate(COUNTER_NAMES)
        ]
        records = [{"counter_id": {"handle": index}, "value": value} for index, value in COUNTER_VALUES]
        launch = {"dispatch_data": process["buffer_records"]["kernel_dispatch"][0], "records": records}
        process["callback_records"] = {"counter_collection": [launch]}
        path.write_text(json.dumps(document))
    else:
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("CREATE TABLE rocpd_info_pmc_0a(id, name)")
            connection.executemany("INSERT INTO rocpd_info_pmc_0a VALUES (?, ?)", enumerate(COUNTER_NAMES))
            connection.execute("CREATE TABLE rocpd_pmc_event_0a(event_id, pmc_id, value)")
            connection.executemany("INSERT INTO rocpd_pmc_event_0a VALUES (20, ?, ?)", COUNTER_VALUES)


def write_csv(directory):
    tables = {
        "regions": (
            "Domain,Function,Process_Id,Thread_Id",
            [(domain, message or name, PID, TID, *rest) for domain, name, message, *rest in CALLS],
        ),
        "kernel": (
            "Kind,Agent_Id,Queue_Id,Stream_Id,Thread_Id,Kernel_Name",
            [("KERNEL_DISPATCH", "Agent 2", 1, 3, TID, "daxpy", 2, *KERNEL_TIMES)],
        ),
        "memory_copy": (
            "Direction,Source_Agent_Id,Destination_Agent_Id",
            [(COPY_NAME, "Agent 2", "Agent 0", 3, *COPY_TIMES)],
        ),
    }
    for name, (header, rows) in tables.items():
        lines = [
            f"{header},Correlation_Id,Start_Timestamp,End_Timestamp",
            *(",".join(map(str, row)) for row in rows),
        ]
        (directory / f"{PID}_{name}_trace.csv").write_text("\n".join(lines) + "\n")
    return directory


def write_json(directory):
    kinds = {"MEMORY_COPY": ["MEMORY_COPY_NONE", COPY_NAME]}
    for domain, name, *_ in CALLS:
        kinds.setdefault(domain, []).append(name)

    def build_record(correlation, start, end, domain=None, name=None, **fields):
        record = {"kind": list(kinds).index(domain), "operation": kinds[domain].index(name)} if domain else {}
        record |= {"thread_id": TID, "correlation_id": {"internal": correlation, "external": 0}}
        return record | {"start_timestamp": start, "end_timestamp": end, **fields}

    cpu, gpu = {"handle": 100}, {"handle": 105}
    dispatch = {"agent_id": gpu, "queue_id": {"handle": 1}, "kernel_id": 10}
    records = {
        "kernel_dispatch": [build_record(2, *KERNEL_TIMES, dispatch_info=dispatch, stream_id={"handle": 3})],
        "memory_copy": [
            build_record(
                3, *COPY_TIMES, "MEMORY_COPY", COPY_NAME, src_agent_id=gpu, dst_agent_id=cpu, bytes=4096
            )
        ],
    }
    for domain, name, message, *rest in CALLS:
        records.setdefault("marker_api" if message else "hip_api", []).append(
            build_record(*rest, domain, name)
        )
    process = {
        "metadata": {"pid": PID, "command": ["synthetic", "--token=secret"]},
        "agents": [
            {"id": cpu, "type": 1, "node_id": 0, "logical_node_id": 0, "product_name": "Synthetic CPU"},
            {"id": gpu, "type": 2, "node_id": 5, "logical_node_id": 2, "product_name": "Synthetic GPU"},
        ],
        "strings": {
            "buffer_records": [{"kind": kind, "operations": names} for kind, names in kinds.items()],
            "marker_api": [{"key": call[3], "value": call[2]} for call in CALLS if call[2]],
        },
        "kernel_symbols": [{"kernel_id": 10, "formatted_kernel_name": "daxpy"}],
        "buffer_records": records,
    }
    (path := directory / f"{PID}_results.json").write_text(json.dumps({"rocprofiler-sdk-tool": [process]}))
    return path


def write_database(directory, uuid="_0a"):
    """Add the tables of one process to the database in `directory`."""
    strings = list(dict.fromkeys([COPY_NAME, *(text for call in CALLS for text in call[:2])]))
    events = [
        (
            correlation,
            strings.index(domain),
            correlation,
            0,
            json.dumps({"message": message} if message else {}),
        )
        for domain, _, message, correlation, *_ in CALLS
    ]
    activity = "pid, tid, start, end, event_id"
    tables = {
        "string(id, string)": list(enumerate(strings)),
        "info_process(id, pid, environment)": [(1, PID, '{"TOKEN": "secret"}')],
        "info_thread(id, tid)": [(1, TID)],
        "info_agent(id, type, logical_index, product_name)": [
            (0, "CPU", 0, "x"),
            (5, "GPU", 2, "Synthetic GPU"),
        ],
        "info_kernel_symbol(id, display_name)": [(10, "daxpy")],
        "event(id, category_id, stack_id, correlation_id, extdata)": [
            *events,
            (20, None, 2, 0, "{}"),
            (21, None, 3, 0, "{}"),
        ],
        f"region({activity}, name_id)": [
            (1, 1, start, end, correlation, strings.index(name))
            for _, name, _, correlation, start, end in CALLS[:3]
        ],
        "track(id, pid, tid)": [(1, 1, 1)],
        "sample(timestamp, track_id, event_id)": [(CALLS[3][4], 1, 4)],
        f"kernel_dispatch({activity}, kernel_id, agent_id, queue_id, stream_id, dispatch_id)": [
            (1, 1, *KERNEL_TIMES, 20, 10, 5, 1, 3, 1)
        ],
        f"memory_copy({activity}, name_id, src_agent_id, dst_agent_id, size)": [
            (1, 1, *COPY_TIMES, 21, 0, 5, 0, 4096)
        ],
    }
    path = directory / f"{PID}_results.db"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA page_size=512")
        for definition, rows in tables.items():
            name, _, columns = definition.partition("(")
            connection.execute(f"CREATE TABLE rocpd_{name}{uuid}({columns}")
            connection.executemany(
                f"INSERT INTO rocpd_{name}{uuid} VALUES ({','.join('?' * len(rows[0]))})", rows
            )
    return path
