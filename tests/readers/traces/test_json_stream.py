"""Reading trace JSON in chunks gives the same result wherever the chunks end."""

import json

import pytest

import perfgrove as pg
from perfgrove.readers.common import json_stream

NAMES = ["plain", '}, {"ph": "X"}, {', "größe ✓", "]}", "back\\slash"]


@pytest.fixture(params=[7, 64, 333, 2**19], autouse=True)
def chunk_size(request, monkeypatch):
    monkeypatch.setattr(json_stream, "CHUNK_SIZE", request.param)


def build_events(event_count):
    return [
        {
            "ph": "X",
            "name": NAMES[index % 5],
            "ts": 10 * index,
            "dur": 2.5,
            "args": {"list": [{}, {}] * (index % 2)},
        }
        for index in range(event_count)
    ]


@pytest.mark.parametrize("indent", [None, 2])
def test_every_event_is_read_once(tmp_path, indent):
    counter = {"ph": "C", "name": "heap", "ts": 1, "args": {"value": 3}}
    document = {
        "before": [{"a": 1}, {"a": 2}],
        "baseTimeNanoseconds": 1234567890123456789,
        "traceEvents": [*build_events(60), counter],
        "after": [{"ph": "X", "name": "other", "ts": 0, "dur": 1}] * 3,
        "distributedInfo": {"rank": 3},
    }
    text = json.dumps(document, indent=indent, ensure_ascii=False)
    (tmp_path / "t.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    trace = pg.read_trace(tmp_path / "t.json")
    assert trace.spans["name"].tolist() == NAMES * 12
    assert (trace.counters["value"].tolist(), list(trace.processes), trace.notes) == ([3], [3], ())


def test_invalid_json_that_profilers_write_is_accepted(tmp_path):
    events = [
        b'{"ph": "X", "name": "tab\there", "ts": 1, "dur": 1, "args": {"bandwidth": NaN}}',
        b'{"ph": "X", "name": "gr\xf6\\ud800", "ts": "3", "dur": 1, "args": null}',
        b'{"ph": "X", "name": "odd", "ts": 5, "dur": 1, "id": [1], "args": {"bytes": "x", "device": {}}}',
        b'{"ph": "X", "name": "huge", "ts": 7, "dur": 1, "args": {"bytes": 99999999999999999999999}}',
    ]
    (tmp_path / "t.json").write_bytes(b"[" + b",".join(events) + b"]")
    names = pg.read_trace(tmp_path / "t.json").spans["name"].tolist()
    assert names == ["tab\there", "gr\\xf6\\ud800", "odd", "huge"]


def test_syntax_error_has_line_and_column(tmp_path):
    lines = [json.dumps(event) + "," for event in build_events(40)]
    lines[30] = '{"ph": "X", "ts": ?},'
    (tmp_path / "t.json").write_text("\n".join(["[", *lines, "{}]"]))
    with pytest.raises(pg.ReadError, match="line 32: .*Expecting value at column 19"):
        pg.read_trace(tmp_path / "t.json")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"traceEvents": [{"args": ' + "[" * 100_000, "nested too deeply"),
        ('{"traceEvents": [{"name": "' + "x" * 2**21, "exceeds the limit"),
        ('{"traceEvents": []} []', "Extra data"),
        ('{"traceEvents": [{}, {},', "cut short"),
        ('{"traceEvents": 5}', "no list of events"),
    ],
    ids=["depth", "length", "trailer", "truncation", "type"],
)
def test_invalid_document_is_rejected(tmp_path, monkeypatch, text, cause):
    monkeypatch.setattr(json_stream, "MAX_VALUE_LENGTH", 2**18)
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(pg.ReadError, match=cause):
        pg.read_trace(tmp_path / "t.json")
