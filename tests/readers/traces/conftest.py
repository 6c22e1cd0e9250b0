"""Builders of synthetic traces."""

import json
import random

import pytest

import perfgrove as pg

NESTED = ("region", "loop", "mpi.function", "cupti.runtimeAPI", "rocm.api")


class CaliTrace:
    """A synthetic Caliper event trace, written record by record as Caliper would."""

    def __init__(self, clock="time.offset.ns", **common_values):
        self.lines, self.nodes, self.stack = [], {}, []
        self.clock, self.common_values = clock, common_values

    def add_node(self, attribute, value, parent=None):
        key = (attribute, str(value), parent)
        if key not in self.nodes:
            self.nodes[key] = 20 + len(self.nodes)
            parent_field = "" if parent is None else f",parent={parent}"
            self.lines.append(f"__rec=node,id={self.nodes[key]},attr={attribute},data={value}{parent_field}")
        return self.nodes[key]

    def add_attribute(self, name, value):
        type_id = {int: 2, float: 5}.get(type(value), 3)
        return self.add_node(8, name, self.add_node(10, 276 if name in NESTED else 84, type_id))

    def record(self, values, path=None):
        region = None
        for attribute, name in self.stack if path is None else [("region", name) for name in path]:
            region = self.add_node(self.add_attribute(attribute, name), name, region)
        values = self.common_values | values
        labels = [self.add_node(self.add_attribute(k, v), v) for k, v in values.items() if isinstance(v, str)]
        numbers = {self.add_attribute(k, v): v for k, v in values.items() if not isinstance(v, str)}
        fields = {"ref": [*filter(None, [region]), *labels], "attr": numbers, "data": numbers.values()}
        self.lines.append(
            ",".join(["__rec=ctx", *("=".join([k, *map(str, v)]) for k, v in fields.items() if v)])
        )
        return self

    def begin(self, name, time, attribute="region", **values):
        self.record({f"event.begin#{attribute}": name, self.clock: time, **values})
        self.stack.append((attribute, name))
        return self

    def end(self, time, **values):
        attribute, name = self.stack[-1]
        self.record({f"event.end#{attribute}": name, self.clock: time, **values})
        self.stack.pop()
        return self

    def add_span(self, name, start, end, attribute="region", **values):
        return self.begin(name, start, attribute, **values).end(end, **values)

    def write(self, path, **metadata):
        last_node = None
        for key, value in {"origin": "synthetic", **metadata}.items():
            last_node = self.add_node(self.add_attribute(key, value), value, last_node)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join([*self.lines, f"__rec=globals,ref={last_node}", ""]))
        return path


@pytest.fixture
def cali():
    return CaliTrace


@pytest.fixture
def from_events(tmp_path):
    """Read synthetic trace events. A tuple is the name, `ts` and `dur` of a complete event."""

    def read_events(*events, **header):
        expanded = [
            {"ph": "X", "name": event[0], "ts": event[1], "dur": event[2]}
            if isinstance(event, tuple)
            else event
            for event in events
        ]
        path = tmp_path / "events.json"
        path.write_text(
            json.dumps({"traceEvents": [{"pid": 1, "tid": 1} | event for event in expanded], **header})
        )
        return pg.read_trace(path)

    return read_events


@pytest.fixture
def rows():
    """Return a trace's spans as tuples of path, start and duration in nanoseconds."""

    def list_span_rows(trace):
        spans = trace.spans
        times = ((spans[name] * 1e9).round().astype(int) for name in ("start", "duration"))
        return list(zip(trace.paths[spans["node"]], *times, strict=True))

    return list_span_rows


@pytest.fixture
def damaged(tmp_path):
    """Read corrupted and truncated copies of a file. Return the results of readable truncated copies."""

    def read_or_check_error(path, content):
        path.write_bytes(content)
        try:
            return pg.read(path)
        except pg.ReadError as error:
            assert path.name in str(error)

    def read_corrupted_copies(original, trial_count=25):
        content, rng = original.read_bytes(), random.Random(1)
        path = tmp_path / "damaged" / original.name
        path.parent.mkdir(exist_ok=True)
        for _ in range(trial_count):
            changed = bytearray(content)
            for _ in range(rng.choice([1, 1, 3])):
                changed[rng.randrange(len(changed))] = rng.choice(b'0199-,="\n[{e.x\xff')
            read_or_check_error(path, changed)
        truncated_results = [
            read_or_check_error(path, content[:size])
            for size in rng.sample(range(len(content) - 1), trial_count)
        ]
        return [gf for gf in truncated_results if gf is not None]

    return read_corrupted_copies
