"""The invariants that every reader must satisfy, on every real profile.

The call tree adds up, no thread runs longer than the program, the rank count is the one in the raw file, and
two formats of one run agree.
"""

import functools
import gzip
import json
import re
import tarfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import perfgrove as pg
from support import ROOT, SAMPLES, SHARED, get_campaign_directory, get_first_column, get_public_path

RECORDED = ROOT / "tests" / "data" / "caliper"
ROOTS = {"samples": SAMPLES, "recorded": RECORDED, "public": SHARED / "public"}

# Each directory that matches is one input: its files form one run, or are too many to read one by one.
DIRECTORY_INPUTS = re.compile(
    r"samples/(rajaperf/[^/]+|heat/trace)"
    r"|public/((thicket|hpctoolkit-v4|rajaperf|rocprof-compute)/[^/]+|hatchet/(tau|hpctoolkit)[^/]+)"
)
NOT_PROFILES = re.compile(
    r".*\.(md|c|cu|go|py|toml)|public/(advisor-roofs-csv|ert-json)/.*"
    r"|public/caliper/damaged.*|public/rocprof/v1-stats-only/results\.json"
)
# The parents in this excerpt have children that it omits.
EXCERPTS = {"public/advisor-topdown-csv/topdown_2025_excerpt.csv"}
# From the provenance of files that have no explicit rank count.
DOCUMENTED_RANK_COUNTS = {
    "public/caliper/lulesh-region-profile-8rank-2.8.cali": 8,
    "public/hatchet/caliper-cpi-json/cpi-callpath-profile.json": 4,
    "public/hatchet/caliper-lulesh-json/lulesh-annotation-profile.json": 8,
    "public/hatchet/caliper-sw4-cuda-activity-cali/caliper_cuda_activity_profile.cali": 4,
    "public/hpctoolkit-v4/cpi": 4,
    "public/hpctoolkit-v4/ping-pong": 2,
    "public/likwid-csv/mem_dp_mpirun_8ranks.csv": 8,
    "recorded/sample-report-3-ranks.txt": 3,
    "recorded/spot-tree.txt": 4,
    "samples/heat/formats/per-rank-records.json": 4,
}
NOT_HOST_CATEGORY = re.compile("kernel|gpu_|memcpy|memset|cuda_sync|trace", re.IGNORECASE)
RANK_COUNT_PATTERNS = (
    r'"(?:mpi\.world\.size|world_size|mpi_size|jobsize)"\s*:\s*"?(\d+)',
    r"run on (\d+) MPI ranks",
)


def list_inputs():
    names = {}
    for root_name, root in ROOTS.items():
        for path in sorted(root.rglob("*")):
            name = f"{root_name}/{path.relative_to(root).as_posix()}"
            if path.is_file() and not NOT_PROFILES.fullmatch(name):
                match = DIRECTORY_INPUTS.match(name)
                names[match[0] if match else name] = None
    return list(names)


def resolve_input(name):
    root_name, _, relative_path = name.partition("/")
    if root_name != "public":
        return ROOTS[root_name] / relative_path
    if relative_path.startswith("campaigns/"):
        return get_campaign_directory(Path(relative_path).name.removesuffix(".tar.xz"))
    return get_public_path(relative_path)


@pytest.fixture(scope="module", params=list_inputs())
def profile(request):
    """Return the input's name and its GraphFrame."""
    if request.param.endswith(".cubex"):
        pytest.importorskip("pycubexr")
    return request.param, pg.read(resolve_input(request.param))


@functools.lru_cache(maxsize=1)
def read_raw_text(path):
    content = Path(path).read_bytes()
    return (gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content).decode("latin-1")


def find_cali_value(text, attribute):
    """Return the first value of a Caliper attribute that is stored in a node, or None."""
    definition = re.search(rf"id=(\d+),attr=8,data={re.escape(attribute)}[,\n]", text)
    value = definition and re.search(rf",attr={definition[1]},data=([^,\n]*)", text)
    return value[1] if value else None


def find_raw_rank_count(source):
    """Return the rank count that the raw file or directory `source` states, or None."""
    path = Path(source)
    if path.is_dir():
        return len({file.name.split(".")[1] for file in path.glob("profile.*.*.*")})
    if path.suffix == ".cubex":
        with tarfile.open(path) as archive:
            return archive.extractfile("anchor.xml").read().count(b"<type>process</type>")
    if path.name == "experiment.xml":
        return len({file.name.split("-")[1] for file in path.parent.glob("*.metric-db")})
    if path.name.endswith("-timing-Average.csv"):
        prefix = path.name.removesuffix("timing-Average.csv")
        path = next(path.parent.glob(f"{prefix}kernel*.csv"), path)
    text = read_raw_text(path)
    if text.startswith("__rec="):
        count = find_cali_value(text, "mpi.world.size") or find_cali_value(text, "jobsize")
    else:
        count = next(
            (match[1] for pattern in RANK_COUNT_PATTERNS if (match := re.search(pattern, text))), None
        )
    return int(count) if count else None


def find_raw_thread_durations(source):
    """Return the seconds from the first to the last timestamp of each thread, if `source` has them."""
    path = Path(source)
    if path.is_dir():
        pattern = re.compile(r'^"\.TAU application" \d+ \d+ \S+ (\S+)', re.MULTILINE)
        return [float(pattern.search(file.read_text())[1]) / 1e6 for file in path.glob("profile.*.*.*")]
    text = read_raw_text(path)
    if '"traceEvents"' not in text:
        return []
    times_by_thread = defaultdict(list)
    for event in json.loads(text)["traceEvents"]:
        if event.get("ph") in ("X", "B", "E") and not NOT_HOST_CATEGORY.match(event.get("cat", "")):
            start = float(event["ts"])
            times_by_thread[event.get("pid"), event.get("tid")] += [start, start + float(event.get("dur", 0))]
    return [(max(times) - min(times)) / 1e6 for times in times_by_thread.values()]


def sum_root_times(gf, table, keys):
    roots = table[gf.nodes["parent"].to_numpy()[table["node"]] < 0]
    return roots.groupby(keys, dropna=False)["time (inc)"].sum()


def test_call_tree_adds_up(profile):
    name, gf = profile
    keys = gf.data[["run", "rank", "node"]].fillna(-1).astype("int64")
    parent = gf.nodes["parent"].to_numpy()[keys["node"]]
    metrics = gf.metrics[(gf.metrics["merge"] == "subtree") & (gf.metrics["source"] != "")]
    mismatches = []
    for metric, source in metrics["source"].items():
        rows = keys.assign(inclusive=gf.data[metric], exclusive=gf.data[source], parent=parent)
        children = rows.groupby(["run", "rank", "parent"])["inclusive"].sum().rename("children")
        rows = rows.join(children, on=["run", "rank", "node"]).join(
            children.xs(-1, level="parent").rename("total"), on=["run", "rank"]
        )
        residual = rows["inclusive"].fillna(0) - rows["children"].fillna(0) - rows["exclusive"].fillna(0)
        # A missing exclusive value may be anything that is not negative. Text formats round to 6 decimals.
        error = np.where(rows["exclusive"].isna(), -residual, residual.abs())
        is_mismatch = error > 1e-3 * rows["total"].abs() + 1e-5
        mismatches += [(metric, path) for path in gf.paths[rows["node"][is_mismatch]][:3]]
        assert not (gf.metric(metric).unit == "s" and (rows["exclusive"] < 0).any())
    if name in EXCERPTS:
        assert "inconsistent-call-tree" in [note.code for note in gf.notes]
    else:
        assert mismatches == []


def test_rank_count_matches_raw_file(profile):
    name, gf = profile
    # A sample of a campaign's runs suffices to cover its layouts.
    runs = gf.runs.iloc[:: max(len(gf.runs) // 50, 1)]
    for source, rank_count in zip(runs["source"], runs["ranks"].fillna(0), strict=True):
        expected = DOCUMENTED_RANK_COUNTS.get(name) or find_raw_rank_count(source)
        assert rank_count == expected if expected else rank_count in (0, 1), source
    rank_counts = gf.runs["ranks"].fillna(1).to_numpy(int)[gf.data["run"]]
    assert (gf.data["rank"].fillna(0).to_numpy(int) < rank_counts).all()


def test_thread_time_does_not_exceed_wall_time(profile):
    name, gf = profile
    if "time (inc)" not in gf.data or gf.metric("time (inc)").merge != "subtree":
        return
    rank_times = sum_root_times(gf, gf.data, ["run", "rank"])
    thread_times = rank_times
    if gf.threads is not None and "time (inc)" in gf.threads:
        thread_times = sum_root_times(gf, gf.threads, ["run", "rank", "thread"])
        assert thread_times.sum() == pytest.approx(rank_times.sum())
    if len(gf.runs) > 1:
        return
    wall_times = find_raw_thread_durations(gf.runs["source"][0])
    if wall_times:
        assert rank_times.sum() <= 1.001 * sum(wall_times)
    else:
        try:
            start, end = pg.read_trace(resolve_input(name)).extent
            wall_times = [end - start]
        except pg.ReadError:
            return  # A profile has no clock other than its regions.
    assert thread_times.max() <= 1.001 * max(wall_times)


HEAT = "samples/heat/formats/"


# Each Caliper channel reads the clock separately, so the tolerance grows with the number of calls.
@pytest.mark.parametrize(
    ("first", "second", "tolerance"),
    [
        (HEAT + "per-rank.cali", HEAT + "per-rank-split.json", 3e-4),
        (HEAT + "per-rank.cali", HEAT + "per-rank-records.json", 3e-4),
        (HEAT + "per-rank.cali", HEAT + "spot.cali", 3e-4),
        (HEAT + "per-rank.cali", HEAT + "runtime-report.txt", 3e-4),
        (HEAT + "spot.cali", "recorded/spot-tree.txt", 1e-5),
        ("recorded/options.cali", "recorded/options.json", 0.01),
        ("recorded/options.cali", "recorded/options.txt", 0.02),
    ],
)
@pytest.mark.parametrize("metric", ["time", "time (inc)"])
def test_caliper_formats_of_one_run_agree(first, second, tolerance, metric):
    expected, actual = (get_first_column(pg.read(resolve_input(name)), metric) for name in (first, second))
    assert actual == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("directory", ["ranks/1", "ranks/2", "passes"])
def test_rajaperf_profile_and_report_agree(directory):
    def get_time_per_rep(gf):
        kernels = gf.data[gf.data["reps"] > 0]
        return dict(zip(gf.paths[kernels["node"]], kernels["time (inc)"] / kernels["reps"], strict=True))

    directory = SAMPLES / "rajaperf" / directory
    report = pg.read(directory / "RAJAPerf-timing-Average.csv").where(variant="Base_Seq", tuning="default")
    profile = pg.read(directory / "Base_Seq-default.cali")
    # The Suite's timer and Caliper's region start and stop at slightly different points.
    assert get_time_per_rep(profile) == pytest.approx(get_time_per_rep(report), rel=0.05)
    assert profile.runs["ranks"].tolist() == report.runs["ranks"].tolist()


@pytest.mark.parametrize(
    ("trace", "summary"),
    [
        ("v1-2021-roctx/results.json", "v1-2021-roctx/results.stats.csv"),
        ("v1-2025/results.json", "v1-2025/results.stats.csv"),
        ("v1-stats-only/results.csv", "v1-stats-only/results.stats.csv"),
    ],
)
def test_rocprof_trace_and_summary_agree(trace, summary):
    actual, expected = (
        get_first_column(pg.read(get_public_path(f"rocprof/{name}")).flat(), "gpu time")
        for name in (trace, summary)
    )
    # The trace rounds each launch to a microsecond.
    assert {kernel: actual.get(kernel) for kernel in expected} == pytest.approx(expected, rel=0.02, abs=2e-5)
