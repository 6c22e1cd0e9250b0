"""`portability`, and `compare` between a CPU and a GPU."""

import math

import pytest

import perfgrove as pg
from perfgrove.errors import NotApplicableError
from support import SAMPLES, get_campaign_directory, write_cali


def write_suite_run(directory, seconds, *, size=1000, reps=10, flops=None, ranks=1, **metadata):
    """Write a synthetic run of the Suite. By default a kernel does 2 flops and moves 24 bytes per element."""
    records = [
        (
            f"RAJAPerf/{kernel.partition('_')[0]}/{kernel}",
            {
                "avg#inclusive#sum#time.duration": time,
                "any#any#max#Reps": reps,
                "ProblemSize": size,
                "Flops/Rep": (flops or {}).get(kernel, 2 * size),
                "Bytes/Rep": 24 * size,
            },
        )
        for kernel, time in seconds.items()
    ]
    metadata = {
        "variant": "RAJA_CUDA",
        "tuning": "default",
        "problem_size": size,
        "jobsize": ranks,
    } | metadata
    return write_cali(directory / f"{len(list(directory.iterdir()))}.cali", records, **metadata)


def get_column(result, name, *keys):
    table = result.table.assign(path=result.table["path"].str.rpartition("/")[2])
    return table.set_index(list(keys))[name].to_dict()


@pytest.fixture(scope="module")
def four_machines():
    return pg.read(get_campaign_directory("rajaperf-four-machines"))


@pytest.fixture
def tuned_runs(tmp_path):
    times = {
        ("a", "small"): 4.0,
        ("a", "large"): 5.0,
        ("b", "small"): 3.0,
        ("b", "large"): 1.0,
        ("b", "huge"): 2.0,
    }
    for (machine, tuning), time in times.items():
        write_suite_run(tmp_path, {"Stream_ADD": time}, cluster=machine, tuning=tuning)
    return pg.read(tmp_path)


def test_four_machine_table_is_reproduced_without_options(four_machines):
    result = pg.portability(four_machines)
    time, speedup = (get_column(result, name, "path", "directory") for name in ("time", "speedup"))
    machines = ["spr-ddr", "spr-hbm", "p9-v100", "epyc-mi250x"]
    for values, kernel, expected in [
        (time, "Stream_TRIAD", [8.639, 3.618, 1.208, 0.3955]),
        (speedup, "Stream_TRIAD", [1, 2.388, 7.149, 21.84]),
        (time, "Basic_PI_REDUCE", [0.2015, 0.2338, 0.01077, 0.006489]),
    ]:
        assert [values[kernel, machine] for machine in machines] == pytest.approx(expected, rel=5e-4)
    assert math.isnan(speedup["Polybench_GEMM", "p9-v100"])
    assert speedup["Polybench_GEMM", "spr-hbm"] > 0
    assert set(result.table["n"]) == {10}
    assert "instrumented-runs-excluded" in [note.code for note in result.notes]


def test_compare_pairs_gpu_tunings_with_the_cpu_and_shows_speedups(four_machines):
    cpu = four_machines.where(directory="spr-ddr", instrumentation="plain", tuning="default")
    result = pg.compare(cpu, four_machines.where(directory="p9-v100"))
    assert get_column(result, "speedup", "path", "tuning")["Stream_TRIAD", "block_256"] == pytest.approx(
        7.149, 1e-3
    )


def test_compare_shows_speedup_from_cpu_to_gpu(tmp_path):
    cpu = write_suite_run(tmp_path, {"Stream_ADD": 23.1}, variant="RAJA_Seq")
    result = pg.compare(cpu, write_suite_run(tmp_path, {"Stream_ADD": 2.0}, tuning="block_256"))
    assert "11.55×" in repr(result) and "0.0866×" not in repr(result)
    assert get_column(result, "ratio", "path")["Stream_ADD"] == pytest.approx(2 / 23.1)
    assert result.plot().data[0].x[0] == pytest.approx(11.55)


def test_best_tuning_and_pennycook_metric(tuned_runs):
    result = pg.portability(tuned_runs)
    assert get_column(result, "tuning", "cluster") == {"a": "small", "b": "large"}
    assert get_column(result, "speedup", "cluster") == {"a": 1, "b": 4}
    assert result.scores.set_index("tuning")["portability"].to_dict() == pytest.approx(
        {"best on each": 1, "small": 2 / (1 + 3), "large": 2 / (5 / 4 + 1), "huge": 0}
    )
    assert "costs 25.0% on a" in result.findings[-1] and "with large" in result.findings[-1]
    lines = [
        trace
        for trace in result.plot("cascade").data
        if trace.name == "RAJA small (1)" and trace.mode != "text"
    ]
    assert [list(line.y) for line in lines] == [pytest.approx([1, 1 / 3]), pytest.approx([1, 0.5])]
    assert get_column(pg.portability(tuned_runs, baseline="b"), "speedup", "cluster") == {"a": 0.25, "b": 1}


def test_architectural_efficiency_is_the_fraction_of_the_roofline(tuned_runs, tmp_path, cli):
    # 240,000 bytes and 20,000 flops: memory bounds a (2 s), and compute bounds b (0.25 s).
    rates = {"a": (1.2e-4, 1.0), "b": (1.0, 8e-5)}
    roofs = {
        name: pg.Roofs((pg.Roof("memory", "DRAM", bandwidth), pg.Roof("compute", "fp64", peak)))
        for name, (bandwidth, peak) in rates.items()
    }
    result = pg.portability(tuned_runs, roofs=roofs)
    assert get_column(result, "efficiency", "cluster") == pytest.approx({"a": 0.5, "b": 0.25})
    assert result.overall["portability"].max() == pytest.approx(2 / (2 + 4))
    with pytest.raises(pg.PerfgroveError, match="roofs lacks b"):
        pg.portability(tuned_runs, roofs={"a": roofs["a"]})
    for name in roofs:
        pg.write(roofs[name], tmp_path / f"{name}.toml")
    flags = [f"--roofs={name}={tmp_path / name}.toml" for name in roofs]
    assert "33.3%" in cli("portability", tmp_path / "*.cali", *flags).out


def test_application_efficiency_compares_programming_models(tmp_path):
    for variant, time in {"Base_CUDA": 2.0, "RAJA_CUDA": 4.0, "Base_HIP": 1.0, "RAJA_HIP": 1.0}.items():
        write_suite_run(tmp_path, {"Stream_ADD": time}, variant=variant)
    result = pg.portability(tmp_path)
    assert get_column(result, "efficiency", "variant") == {
        "Base_CUDA": 1,
        "Base_HIP": 1,
        "RAJA_CUDA": 0.5,
        "RAJA_HIP": 1,
    }
    assert get_column(result, "speedup", "variant")["RAJA_HIP"] == 4
    assert "Base 100.0%, RAJA 66.7%" in result.findings[1]


def test_machines_pair_by_total_size_and_rates_cover_a_host(tmp_path):
    for size, time in ((100, 1.0), (1000, 12.0)):
        write_suite_run(tmp_path, {"Stream_ADD": time}, cluster="cpu", size=size, ranks=40, numhosts=2)
        write_suite_run(tmp_path, {"Stream_ADD": 1.5}, cluster="gpu", size=10 * size, ranks=4, reps=20)
    result = pg.portability(tmp_path, baseline="cpu")
    speedup = get_column(result, "speedup", "cluster", "total_size")
    assert [speedup["gpu", 4000], speedup["gpu", 40000]] == pytest.approx([1 / 0.75, 12 / 0.75])
    assert get_column(result, "gbytes_per_s", "cluster", "total_size")["cpu", 4000] == pytest.approx(
        24 * 2000 * 10 / 1e9
    )


def test_unequal_sizes_are_normalized_only_for_linear_kernels(tmp_path):
    for machine, size in (("a", 100), ("b", 400)):
        seconds = {"Stream_ADD": 2.0, "Polybench_GEMM": 2.0}
        write_suite_run(tmp_path, seconds, cluster=machine, size=size, flops={"Polybench_GEMM": size**1.5})
    result = pg.portability(tmp_path, baseline="a")
    speedup, flag = (get_column(result, name, "path", "cluster") for name in ("speedup", "flag"))
    assert (speedup["Stream_ADD", "b"], flag["Stream_ADD", "b"]) == (pytest.approx(4), "size normalised")
    assert math.isnan(speedup["Polybench_GEMM", "b"]) and flag["Polybench_GEMM", "b"] == "unequal work"


def test_application_runs_pair_by_input_with_an_added_key(tmp_path):
    times = {("old", "sorted"): 2.0, ("old", "random"): 9.0, ("new", "sorted"): 1.0, ("new", "random"): 3.0}
    for (machine, order), time in times.items():
        records = [("main", 0.0), ("main/sort", time)]
        write_cali(tmp_path / machine / f"{order}.cali", records, order=order, compiler=f"{machine}-cc")
    with pytest.raises(NotApplicableError, match="add_metadata"):
        pg.portability(tmp_path)
    result = pg.portability(pg.add_metadata(pg.read(tmp_path), pattern="{machine}/*.cali"))
    speedup = get_column(result, "speedup", "path", "machine", "order")
    assert (speedup["main", "new", "sorted"], speedup["main", "new", "random"]) == (2, 3)


def test_counter_runs_are_never_compared_with_plain_runs(tmp_path):
    write_suite_run(tmp_path, {"Stream_ADD": 1.0}, cluster="a", **{"spot:topdown.all": "true"})
    write_suite_run(
        tmp_path, {"Stream_ADD": 2.0}, cluster="b", **{"spot:node.order": "true", "cali.channel": "spot"}
    )
    with pytest.raises(NotApplicableError, match="same CALI_CONFIG"):
        pg.portability(tmp_path)


def test_back_ends_of_one_cpu_are_machines_only_on_request():
    suite = pg.read(SAMPLES / "rajaperf" / "sizes")
    with pytest.raises(NotApplicableError, match="over"):
        pg.portability(suite)
    assert set(pg.portability(suite, over="backend").machines["backend"]) == {"Seq", "OpenMP"}
