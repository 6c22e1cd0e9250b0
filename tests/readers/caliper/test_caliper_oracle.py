"""Compare every real .cali profile with the output of caliper-reader, an independent parser."""

import gzip
import math
import re
from collections import defaultdict

import pandas as pd
import pytest
from caliperreader import CaliperStreamReader

import perfgrove as pg
from support import SAMPLES, SHARED, get_public_path

NOT_PROFILES = re.compile("trace|damaged")
GPU_LEAVES = ("cupti.kernel.name", "cupti.activity.kind")


def list_profiles(directory):
    paths = sorted(
        path
        for path in directory.rglob("*.cali*")
        if not NOT_PROFILES.search(str(path.relative_to(directory)))
    )
    return [str(path.relative_to(directory)) for path in paths]


def read_with_caliper_reader(path):
    """Return the records of the region profile, the globals, and each attribute's alias."""
    reader, records = CaliperStreamReader(), []
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        reader.read(file, records.append)
    names = {name: (reader.attribute(name).get("attribute.alias") or name) for name in reader.attributes()}
    return [record for record in records if record.get("spot.channel") != "timeseries"], reader.globals, names


def get_record_key(record, split_by_tuning):
    """Return a record's call path, and the tuning if its leaf name contains one."""
    names = [*record.get("path", ()), *[record[key] for key in GPU_LEAVES if key in record][:1]]
    if names and re.fullmatch("Base_(Seq|CUDA)", names[0]):
        names[0] = "RAJAPerf"
    if split_by_tuning and len(names) == 4:
        return tuple(names[:3]), names[3].partition(".")[2]
    return tuple(names), None


def index_rows_by_key(gf, split_by_tuning):
    names = []
    for name, parent in zip(gf.nodes["name"], gf.nodes["parent"], strict=True):
        names.append((*(names[parent] if parent >= 0 else ()), name))
    tunings = gf.runs["tuning"].tolist() if split_by_tuning else [None]
    return {
        (names[row["node"]], tunings[row["run"]], 0 if pd.isna(row["rank"]) else row["rank"]): row
        for row in gf.data.to_dict("records")
    }


def assert_matches_caliper_reader(path):
    gf = pg.read(path)
    records, metadata, aliases = read_with_caliper_reader(path)
    split_by_tuning = (
        any(re.fullmatch(r"\w+_\w+\.\w+", record.get("path", [""])[-1]) for record in records)
        and "reps" in gf.data
    )
    actual = index_rows_by_key(gf, split_by_tuning)
    expected, outside = defaultdict(lambda: defaultdict(list)), []
    for record in records:
        names, tuning = get_record_key(record, split_by_tuning)
        if not names:
            outside.append(record)
        elif tuning or not split_by_tuning:
            for name, value in record.items():
                if "#" in name and not name.endswith("aggregate.slot") and not name.startswith("iteration"):
                    expected[names, tuning, int(record.get("mpi.rank", 0))][name].append(float(value))

    several_passes = "passes" in gf.runs and gf.runs["passes"].max() > 1
    compared_count = 0
    for row_key, attributes in expected.items():
        for name, values in attributes.items():
            value = actual[row_key].get(name if name in gf.data else aliases[name].strip(), math.nan)
            if name.startswith("any#") and several_passes:
                continue  # the file's own constants are wrong there
            if len(values) == 1:
                assert value == values[0] or (math.isnan(value) and math.isnan(values[0])), (row_key, name)
            elif name.startswith("sum#"):
                assert value == pytest.approx(math.fsum(values), rel=1e-12), (row_key, name)
            compared_count += 1
        assert_standard_times(actual[row_key], attributes, gf.runs["ranks"].iloc[0])
    assert compared_count >= len(expected) > 0
    for key, text in metadata.items():
        value = gf.runs[key].iloc[0]
        assert value == (text if isinstance(value, str) else float(text)) or key == "tuning", key
    assert gf.nodes["name"].iloc[0][:8] in gf.tree(limit=0, depth=1)


def assert_standard_times(row, attributes, ranks):
    summary = "avg#inclusive#sum#time.duration" in attributes
    sources = {
        "sum#inclusive#sum#time.duration": ("time (inc)", 1 / ranks),
        "sum#scale#sum#time.duration.ns": ("time", 1 / ranks),
        "sum#iscale#cupti.activity.duration": ("gpu time (inc)", 1 / ranks),
        "sum#sum#time.duration": ("time", 1),
        "sum#time.duration": ("time", 1),
        "sum#sum#time.duration.ns": ("time", 1e-9),
        "sum#time.duration.ns": ("time", 1e-9),
        "inclusive#sum#time.duration": ("time (inc)", 1),
        "inclusive#sum#time.duration.ns": ("time (inc)", 1e-9),
        "scale#sum#cupti.host.duration": ("time", 1),
        "scale#cupti.activity.duration": ("gpu time", 1),
    }
    for name in attributes.keys() & sources.keys():
        metric, factor = sources[name]
        # A summary states its mean and its sum, each rounded to six digits.
        tolerance = {"rel": 1e-5, "abs": 1e-6} if summary else {"rel": 1e-12}
        assert row[metric] == pytest.approx(math.fsum(attributes[name]) * factor, **tolerance), name


@pytest.mark.parametrize("name", list_profiles(SAMPLES))
def test_sample_agrees_with_caliper_reader(name):
    assert_matches_caliper_reader(SAMPLES / name)


@pytest.mark.parametrize("name", list_profiles(SHARED / "public") or ["absent"])
def test_public_file_agrees_with_caliper_reader(name):
    assert_matches_caliper_reader(get_public_path(name))
