import json

import pytest

import perfgrove as pg
from support import SAMPLES, get_first_column, get_public_path

FORMATS = SAMPLES / "heat" / "formats"
approx = pytest.approx


@pytest.mark.parametrize(
    "name", ["per-rank-split.json", "per-rank-records.json", "spot.cali", "runtime-report.txt"]
)
@pytest.mark.parametrize("metric", ["time", "time (inc)"])
def test_all_formats_of_one_run_agree(name, metric):
    # Each form has its own clock readings, some microseconds apart for every call.
    assert get_first_column(pg.read(FORMATS / name), metric) == approx(
        get_first_column(pg.read(FORMATS / "per-rank.cali"), metric), abs=3e-4
    )


def test_json_record_values_match_raw_file():
    records = [
        record for record in json.loads((FORMATS / "per-rank-records.json").read_text()) if "path" in record
    ]
    gf = pg.read(FORMATS / "per-rank-records.json")
    actual = dict(
        zip(zip(gf.paths[gf.data["node"]], gf.data["rank"], strict=True), gf.data["time"], strict=True)
    )
    assert actual == {(record["path"], record["mpi.rank"]): record["time"] for record in records}


def test_json_split_sums_to_the_files_total():
    gf = pg.read(get_public_path("caliper-json/lulesh-region-profile-8rank.json"))
    assert len(gf.nodes) == 51
    assert gf.data["time"].sum() + 8 * gf.runs["time outside regions"][0] == approx(274.652514)
    assert gf.runs.loc[0, ["ranks", "Compiler Version"]].tolist() == [8, "4.9.3"]


@pytest.mark.parametrize(
    "name",
    ["caliper-lulesh-json/lulesh-annotation-profile.json", "caliper-cpi-json/cpi-callpath-profile.json"],
)
def test_json_without_metadata_is_in_microseconds(name):
    document = json.loads(get_public_path(f"hatchet/{name}").read_text())
    total = sum(row[document["columns"].index("sum#time.duration")] for row in document["data"])
    gf = pg.read(get_public_path(f"hatchet/{name}"))
    outside = gf.runs["time outside regions"].sum() * gf.runs["ranks"][0]
    assert gf.data["time"].sum() + outside == approx(total / 1e6)


def test_a_report_gives_the_mean_over_all_ranks():
    gf = pg.read(FORMATS / "runtime-report.txt")
    assert get_first_column(gf)["main/setup/read_mesh"] == approx(0.1002 / 4, rel=1e-4)
    assert get_first_column(gf)["main/timestep/stencil"] == 0.902179
    assert get_first_column(gf, rank="max")["main/timestep/stencil"] == 1.201476


def test_exclusive_report_is_detected_from_percentages(tmp_path):
    (tmp_path / "synthetic.txt").write_text(
        "Path   Min time/rank Max time/rank Avg time/rank Time %    \n"
        "main        6.000000      6.000000      6.000000 60.000000 \n"
        "  work      3.000000      5.000000      4.000000 40.000000 \n"
    )
    assert get_first_column(pg.read(tmp_path)) == {"main": 10, "main/work": 4}


def test_report_preserves_special_characters_in_names():
    times = get_first_column(pg.read(SAMPLES / "caliper/names-report.txt"))
    assert [times[f"main/{name}"] for name in ("two\nlines", "größe 热点", "42", "NaN")] == [
        0.008209,
        0.010455,
        0.020223,
        0.018175,
    ]


@pytest.mark.parametrize("label", ["", "0: "])
def test_report_is_found_in_job_log(tmp_path, label):
    report = (FORMATS / "runtime-report.txt").read_text()
    log = "step 1 took 0.250000\n" * 3000 + "Path to mesh: /data\n" + report + "Job finished\nElapsed 12\n"
    (tmp_path / "job.log").write_text("".join(label + line for line in log.splitlines(keepends=True)))
    assert get_first_column(pg.read(tmp_path)) == get_first_column(pg.read(FORMATS / "runtime-report.txt"))


def test_other_output_inside_a_report_is_an_error(tmp_path):
    lines = (FORMATS / "runtime-report.txt").read_text().splitlines(keepends=True)
    (tmp_path / "job.log").write_text(
        "".join([*lines[:4], "warning: the link to node 12 is down\n", *lines[4:]])
    )
    with pytest.raises(pg.PerfgroveError, match="job.log, line 5"):
        pg.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "nodes", "root", "seconds"),
    [
        ("umt-v100-job-1.log", 17, "Teton_Test_Driver", 3.487489),
        ("xsbench_cuda-activity-report.txt", 56, "main", 0.651019),
        ("xsbench_runtime-report.txt", 10, "main", 0.674550),
    ],
)
def test_public_reports_have_expected_nodes_and_times(name, nodes, root, seconds):
    gf = pg.read(get_public_path(f"caliper-text/{name}"))
    assert (len(gf.nodes), get_first_column(gf)[root]) == (nodes, seconds)


def test_a_kernel_repeated_at_every_level_is_counted_once():
    gf = pg.read(get_public_path("caliper-text/xsbench_cuda-activity-report_kernels.txt"))
    main_rows = [
        0.019742,
        0.001480,
        0.000997,
        0.000074,
        0.000113,
        0.000005,
        0.002255,
        0.107607,
        0.000161,
        0.000007,
    ]
    assert get_first_column(gf, "gpu time (inc)")["main"] == approx(sum(main_rows), abs=1e-5)
    assert gf.paths[gf.node("xs_lookup*")].split("/")[-3:-1] == ["lookup_kernel", "cudaLaunchKernel"]
