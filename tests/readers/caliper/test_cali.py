import math

import pytest

import perfgrove as pg
from support import CASES, SAMPLES, format_cali, get_first_column, get_public_path, write_cali

approx = pytest.approx


def test_inclusive_metric_is_not_summed_again():
    gf = pg.read(CASES / "inclusive-resummed")
    assert list(get_first_column(gf).values()) == [10, 8, 3]
    assert list(get_first_column(gf, "time").values()) == [2, 5, 3]


def test_mean_includes_ranks_that_did_not_enter_region():
    gf = pg.read(CASES / "subset-of-ranks")
    assert get_first_column(gf, "time") == {"main": 2, "main/io": 2}
    assert get_first_column(gf, rank="max")["main/io"] == 8
    assert get_first_column(gf, "ranks present") == {"main": 4, "main/io": 1}
    assert "1/4 ranks" in gf.tree()


def test_time_outside_regions_is_reported():
    gf = pg.read(CASES / "time-outside-regions")
    assert get_first_column(gf) == {"main": 4}
    assert gf.runs["time outside regions"].tolist() == [6]
    assert "6.00 s outside all regions" in gf.tree()


def test_raw_time_series_sums_to_profile_and_is_kept_in_series():
    gf = pg.read(CASES / "timeseries-collapse")
    assert get_first_column(gf) == {"main": 6}
    assert "loop.start_iteration" not in gf.data
    assert gf.series.groupby("iteration")["time"].sum().to_dict() == {0: 1, 10: 2, 20: 3}


def test_the_time_series_of_a_spot_file_is_not_added_to_its_profile():
    gf = pg.read(SAMPLES / "heat/timeseries")
    assert "timestep" not in get_first_column(gf)
    assert gf.series["step"].tolist() == [0, 2, 4, 6, 8]
    assert gf.series["Time (s)"].tolist() == [0.262257, 0.263032, 0.261879, 0.261896, 0.262055]
    assert set(gf.paths[gf.series["node"].to_numpy(int)]) == {"main/timestep"}


def test_special_characters_in_names_are_preserved():
    gf = pg.read(SAMPLES / "caliper/names.cali")
    names = set(gf.nodes["name"])
    assert {
        "std::map<int, float>::operator=",
        "C:\\temp\\x",
        "two\nlines",
        ",parent=7",
        " padded ",
        "NaN",
        "42",
    } <= names
    assert get_first_column(gf)["main/a\\/b"] == 0.0041346
    assert get_first_column(gf)["main/a/b"] == 0.00529873


def test_metadata_keeps_its_declared_type(tmp_path):
    write_cali(tmp_path / "a.cali", [("main", 1)], build="007", version="1.10", steps=10, cfl=0.5)
    write_cali(tmp_path / "b.cali", [("main", 1)], build="8")
    runs = pg.read(tmp_path).runs
    assert runs.loc[0, ["build", "version", "steps", "cfl"]].tolist() == ["007", "1.10", 10, 0.5]
    assert runs["steps"].dtype == "Int64"


def test_a_parent_without_a_record_has_an_inclusive_value(tmp_path):
    gf = pg.read(write_cali(tmp_path / "a.cali", [("main/solve/dot", 3), ("main/io", 1)]))
    assert get_first_column(gf) == {"main": 4, "main/solve": 3, "main/solve/dot": 3, "main/io": 1}
    assert math.isnan(get_first_column(gf, "time")["main"])


def test_rocm_kernels_are_leaves_with_separate_gpu_time(tmp_path):
    host, device = "scale#sum#rocm.host.duration", "scale#rocm.activity.duration"
    records = [
        ("main", {host: 1}),
        ("main/hipLaunchKernel", {host: 0.5}),
        ("main/hipLaunchKernel", {device: 4, "rocm.activity": "KernelExecution", "rocm.kernel.name": "axpy"}),
        ("main/hipMemcpy", {device: 2, "rocm.activity": "CopyHostToDevice"}),
        ("", {device: 1, "rocm.kernel.name": "stray"}),
    ]
    gf = pg.read(write_cali(tmp_path / "rocm.cali", records))
    assert gf.table("gpu time").iloc[:, 0].dropna().to_dict() == {
        "main/hipLaunchKernel/axpy": 4,
        "main/hipMemcpy/CopyHostToDevice": 2,
        "stray": 1,
    }
    assert (get_first_column(gf)["main"], get_first_column(gf, "gpu time (inc)")["main"]) == (1.5, 6)


def test_sampled_functions_are_children_of_their_region(tmp_path):
    function = "source.function#cali.sampler.pc"
    records = [("main", {"count": 30, function: "dgemm"}), ("main", {"count": 10, function: "memcpy"})]
    gf = pg.read(write_cali(tmp_path / "sampled.cali", records, **{"sample.frequency": 200}))
    assert get_first_column(gf) == approx({"main": 0.2, "main/dgemm": 0.15, "main/memcpy": 0.05})


def test_threads_are_summed_and_the_slowest_is_the_elapsed_time(tmp_path):
    records = [
        ("work", {"sum#time.duration": seconds, "omp.thread.id": thread})
        for thread, seconds in enumerate([1, 3])
    ]
    gf = pg.read(write_cali(tmp_path / "threads.cali", records))
    assert (get_first_column(gf)["work"], get_first_column(gf, "elapsed")["work"]) == (4, 3)
    assert gf.threads["time"].tolist() == [1, 3]


def test_one_process_of_a_job_is_not_divided_by_the_job_size(tmp_path):
    gf = pg.read(
        write_cali(
            tmp_path / "a.cali", [("main", {"sum#time.duration": 8, "mpi.rank": 2})], **{"mpi.world.size": 4}
        )
    )
    assert get_first_column(gf) == {"main": 8}
    assert gf.runs["ranks"].tolist() == [4]


def test_alias_with_two_units_gives_two_columns():
    files = [
        get_public_path("caliper/rajaperf-topdown-channel-2.9dev.cali"),
        *get_public_path("thicket/quartz-gcc-O3").glob("*01.cali"),
    ]
    assert {"time (exc) [s]", "time (exc) [ns]"} <= set(pg.read(files).metrics.index)


def test_work_rolls_up_from_leaves_not_from_the_maxima_of_groups():
    gf = pg.read(CASES / "group-rows-not-totals")
    assert get_first_column(gf, "bytes (inc)") == {"suite": 2000, "suite/big": 1000, "suite/small": 1000}


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("data=2.5", "data=2.5x", 8, "'2.5x' is not a number"),
        ("data=2.5", "data=-2.5", 8, "cannot be -2.5"),
        ("data=2.5", "data=2.5=1", 8, "1 attributes but 2 values"),
        ("ref=25", "ref=99", 8, "node 99 is not defined"),
        ("data=a,parent=22", "data=a,parent=25", 7, "node 25 is not defined before"),
        ("id=25", "id=22", 7, "already defined"),
        ("id=25", "id=99999999999999999999", 7, "is not a node id"),
        ("id=25,attr=21", "id=25,attr=22", 7, "not defined as one"),
        ("__rec=ctx,ref=25", "ctx,ref=25", 8, "not a Caliper record"),
    ],
)
def test_corrupt_record_raises_read_error_with_line_number(tmp_path, old, new, line, cause):
    text = format_cali([("main", 1), ("main/a", 2.5)])
    assert text.count(old) == 1
    write_cali(tmp_path / "a-good.cali", [("main", 1)])
    (tmp_path / "bad.cali").write_text(text.replace(old, new))
    with pytest.raises(pg.PerfgroveError, match=f"bad.cali, line {line}: .*{cause}"):
        pg.read(tmp_path)


def test_partly_overwritten_file_raises_read_error(tmp_path):
    older = format_cali([("main", 1), ("main/a", 2)])
    (tmp_path / "a.cali").write_text(
        format_cali([("main", 1)]) + "".join(older.splitlines(keepends=True)[-5:])
    )
    with pytest.raises(pg.PerfgroveError, match="a.cali, line"):
        pg.read(tmp_path / "a.cali")


def test_negative_rank_count_raises_read_error(tmp_path):
    values = {"avg#sum#time.duration": 1.0, "avg.count#sum#time.duration": -2}
    with pytest.raises(pg.PerfgroveError, match=r"bad.cali, line \d+: a mean cannot be over -2 ranks"):
        pg.read(write_cali(tmp_path / "bad.cali", [("main", values)], jobsize=2))
