"""Notes keep their codes through operations, deduplication and export."""

import json

import pandas as pd

import perfgrove as pg
from perfgrove.model.privacy.sharing import Scrubber
from perfgrove.model.result import Result
from perfgrove.utils.notes import Note
from support import SAMPLES


def test_operations_add_coded_notes():
    gf = pg.read(SAMPLES / "heat/strong")
    derived = gf.select("main/timestep/**").groupby("application").mean().callers(depth=1).flat()
    assert [note.code for note in derived.notes[len(gf.notes) :]] == [
        "nodes-selected",
        "repeats-merged",
        "configurations-not-merged",
        "inverted-tree",
        "callers-truncated",
        "flat-profile",
    ]


def test_concat_deduplicates_notes_and_preserves_codes():
    gf = pg.read(SAMPLES / "heat/strong/ranks-2.cali")
    merged = pg.concat([gf.with_notes(Note("example", "Text."))] * 2)
    assert [note.code for note in merged.notes if note == "Text."] == ["example"]


def test_scrubbing_and_json_preserve_note_codes():
    note = Note("example", "Read /home/testuser/run.cali.")
    result = Result(title="Synthetic", table=pd.DataFrame({"time": [1.0]}), notes=[note, note])
    [scrubbed] = result.scrub_personal_data(Scrubber()).notes
    assert scrubbed.code == "example"
    assert "testuser" not in scrubbed
    assert json.loads(result.formatted("json"))["notes"] == [{"code": "example", "text": scrubbed}]
