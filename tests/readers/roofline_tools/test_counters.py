"""GPU and CPU counters agree with their producers. All inputs but the public files are synthetic."""

import csv

import pytest

import perfgrove as pg
from support import CASES, get_public_path

FORMATS = CASES / "formats"
FP64_COUNTERS = [f"SQ_INSTS_VALU_{operation}_F64" for operation in ("ADD", "MUL", "FMA", "TRANS")]


def get_values(gf, *metrics):
    return gf.data.loc[0, list(metrics)].tolist()


def get_note_codes(gf):
    return [note.code for note in gf.notes]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return path


def read_nsight_details(tmp_path, *metrics):
    header = ["ID", "Process ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value"]
    clock = [("Duration", "s", "1"), ("SM Frequency", "hz", "1000000000")]
    return pg.read(
        write_rows(tmp_path / "ncu.csv", [header, *(["0", "1", "k", *row] for row in (*clock, *metrics))])
    )


def write_rocprofv3(path, rows, process=7):
    """Write rows of dispatch id, counter, value, start and end."""
    header = ["Dispatch_Id", "Process_Id", "Kernel_Name", "Counter_Name", "Counter_Value"]
    header += ["Start_Timestamp", "End_Timestamp"][: len(rows[0]) - 3]
    return write_rows(path, [header, *([row[0], process, "daxpy", *row[1:]] for row in rows)])


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("ncu-derived-unit", {"gpu time": 1e-4, "flops": 2e9, "bytes (L1)": 1e8}),
        ("ncu-half-precision", {"flops (fp16)": 4.4e9}),
        ("rocprof-compute-f6f4", {"flops": 512_128_000, "matrix flops (fp6)": 512e6}),
        ("rocprof-compute-mean-timestamps/half", {"gpu time": 1e-3, "flops": 128_000}),
        ("rocprof-compute-mean-timestamps/whole", {"gpu time": 1e-3, "flops": 128_000}),
        ("rocprof-compute-rocpd", {"gpu time": 1e-3, "flops": 320_000, "calls": 1}),
        ("likwid-grace-flops", {"flops": 2e9, "bytes (DRAM)": 1e10}),
        ("likwid-zen3-channels", {"flops": 2e9, "bytes (DRAM)": 2e10}),
    ],
)
def test_cases_have_their_producers_values(case, expected):
    gf = pg.read(FORMATS / case)
    assert get_values(gf, *expected) == pytest.approx(list(expected.values()))
    assert not gf.notes


def test_half_precision_roof_counts_pairs():
    assert pg.read_roofs(FORMATS / "ncu-half-precision/raw.csv").find("fp16").rate == pytest.approx(67_584)


@pytest.mark.parametrize(("unit", "add_value"), [("inst/cycle", "100"), ("inst", "200"), ("thread", "200")])
def test_half_precision_labels_of_details_page(tmp_path, unit, add_value):
    gf = read_nsight_details(
        tmp_path,
        ("Predicated-On HADD Thread Instructions Executed Per Cycle", unit, add_value),
        ("Predicated-On HMUL Thread Instructions Executed Per Cycle", unit, add_value),
        ("Predicated-On HFMA Operations Per Cycle", "inst", "4000"),
    )
    assert get_values(gf, "flops (fp16)") == [4.4e12]


def test_packed_single_precision_instructions_are_added(tmp_path):
    counts = {"fadd": 1, "fmul": 10, "ffma": 100, "fadd2": 1000, "fmul2": "n/a", "ffma2": 10_000}
    name = "sm__sass_thread_inst_executed_op_{}_pred_on.sum"
    gf = read_nsight_details(
        tmp_path, *((name.format(key), "inst", str(count)) for key, count in counts.items())
    )
    assert get_values(gf, "flops (fp32)") == [1 + 10 + 200 + 2000 + 40_000]


def test_traffic_comes_from_the_counter_of_its_roof(tmp_path):
    other_counter = ("lts__t_bytes.sum", "byte", "999")
    peak = [("derived__lts__lts2xbar_bytes.sum.peak_sustained", "", "8"), ("L2 Cache Frequency", "Ghz", "1")]
    gf = read_nsight_details(
        tmp_path, other_counter, *peak, ("derived__lts__lts2xbar_bytes.sum.per_second", "Gbyte", "2")
    )
    assert get_values(gf, "bytes (L2)") == [2e9] and pg.read_roofs(tmp_path / "ncu.csv").find("L2").rate == 8
    gf = read_nsight_details(tmp_path, other_counter, *peak)
    assert get_values(gf, "bytes (L2)") == [999] and "roofs" not in gf.runs


def test_counter_with_unknown_unit_is_dropped_with_note(tmp_path):
    gf = read_nsight_details(tmp_path, ("lts__t_bytes.sum", "sector", "5"), ("dram__bytes.sum", "byte", "7"))
    assert "bytes (L2)" not in gf.data and get_values(gf, "bytes (DRAM)") == [7]
    assert get_note_codes(gf) == ["counter-dropped"]


def test_b300_rates_agree_with_percentages_of_nsight_compute():
    path = get_public_path("ncu-csv/raw_2025_b300_tensor.csv")
    header, _, cells = [row for row in csv.reader(path.read_text().splitlines()) if len(row) > 20]
    reported, gf, roofs = dict(zip(header, cells, strict=True)), pg.read(path), pg.read_roofs(path)
    for metric, roof, counters in [
        (
            "matrix flops (bf16)",
            roofs.find("bf16", None, "matrix"),
            ["sm__ops_path_tensor_op_utchmma_src_bf16_dst_fp32_sparsity_off"],
        ),
        ("bytes (L1)", roofs.find("L1"), ["l1tex__lsu_writeback_active_mem_lgds"]),
        ("bytes (L2)", roofs.find("L2"), ["lts__lts2xbar_cycles_active"]),
        ("bytes (DRAM)", roofs.find("DRAM"), ["dram__bytes_read", "dram__bytes_write"]),
    ]:
        work, seconds = get_values(gf, metric, "gpu time")
        expected = sum(
            float(reported[f"{counter}.sum.pct_of_peak_sustained_elapsed"]) for counter in counters
        )
        assert 100 * work / seconds / (roof.rate * 1e9) == pytest.approx(expected, rel=1e-4), metric
    assert get_values(gf, "flops (bf16)") == [2 * 4096**3]


def test_mi350_has_mean_timestamps():
    gf = pg.read(get_public_path("rocprof-compute/mi350-vcopy"))
    read_count, write_count = 65_640 + 2 * 65_612, 3 * 131_072
    assert get_values(gf, "gpu time", "calls", "flops", "bytes (DRAM)") == pytest.approx(
        [(21_762 + 16_919.8 + 16_864) * 1e-9, 3, 0, 128 * read_count + 64 * write_count], rel=1e-5
    )
    # Each of the 3 launches reads and writes 2**20 doubles.
    assert get_values(gf, "bytes (DRAM)") == pytest.approx([3 * 2 * 8 * 2**20], rel=1e-3)
    assert "dram-reads-estimated" in get_note_codes(gf)


@pytest.mark.parametrize("omitted_size", ["", "_64B", "_128B"])
def test_mi350_reads_are_exact_with_three_of_four_counters(tmp_path, omitted_size):
    reads = {"": 111, "_32B": 1, "_64B": 10, "_128B": 100}
    counts = {f"RDREQ{size}": count for size, count in reads.items() if size != omitted_size}
    counts |= {"WRREQ": 5, "WRREQ_64B": 4}
    rows = [(1, f"TCC_EA0_{name}_sum", count, 0, 500) for name, count in counts.items()]
    gf = pg.read(write_rocprofv3(tmp_path / "counters.csv", rows))
    assert get_values(gf, "bytes (DRAM)") == [32 + 640 + 12_800 + 32 + 4 * 64] and not gf.notes


def test_mi350_fetch_size_is_not_dram_traffic(tmp_path):
    write_rows(tmp_path / "7_agent_info.csv", [["Node_Id", "Name"], [2, "gfx950"]])
    rows = [(1, name, 3.0, 0, 500) for name in ("FETCH_SIZE", "WRITE_SIZE")]
    gf = pg.read(write_rocprofv3(tmp_path / "7_counter_collection.csv", rows))
    assert "bytes (DRAM)" not in gf.data and get_note_codes(gf) == ["dram-traffic-omitted"]


def test_mean_timestamps_in_exponent_notation(tmp_path):
    (tmp_path / "pmc_perf.csv").write_text(
        "Kernel_Name,SQ_WAVES,Start_Timestamp,End_Timestamp\nk,1,1.2482277926173864e+16,1.2482277927173864e+16\n"
    )
    assert get_values(pg.read(tmp_path), "gpu time") == pytest.approx([1e-3])


def test_rocprofv3_passes_are_one_run(tmp_path):
    for number, (counters, duration) in enumerate(
        [(FP64_COUNTERS, 1000), (["FETCH_SIZE", "WRITE_SIZE"], 3000)], 1
    ):
        rows = [
            (dispatch, name, 10.0, 10_000 * dispatch, 10_000 * dispatch + duration)
            for dispatch in (1, 2)
            for name in [*counters, "SQ_WAVES"]
        ]
        write_rocprofv3(tmp_path / f"pass_{number}" / f"{number}00_counter_collection.csv", rows, number)
    gf = pg.read(tmp_path)
    assert len(gf.runs) == 1
    assert get_values(gf, "calls", "gpu time", "flops", "bytes (DRAM)", "SQ_WAVES") == pytest.approx(
        [2, 4e-6, 2 * 10 * 64 * 5, 2 * 20 * 1024, 20]
    )


def test_rocprofv3_keeps_other_counters_and_never_sums_ratios(tmp_path):
    rows = [
        (1, "OccupancyPercent", 60.0),
        (2, "OccupancyPercent", 80.0),
        *[(1, "SQ_WAVES", 3.0)] * 2,
        (2, "SQ_WAVES", 4.0),
    ]
    gf = pg.read(write_rocprofv3(tmp_path / "counters.csv", rows))
    assert get_values(gf, "OccupancyPercent", "SQ_WAVES", "calls") == [70, 10, 2]
    assert get_note_codes(gf) == ["counters-averaged", "launches-without-duration"]


@pytest.mark.parametrize("timestamps", [(2 * 10**15, 10**15), (0, 10**15)], ids=["reversed", "lost"])
def test_launch_with_invalid_timestamps_is_dropped_with_note(tmp_path, timestamps):
    rows = [(1, "SQ_WAVES", 3.0, 10**15, 10**15 + 500), (2, "SQ_WAVES", 4.0, *timestamps)]
    gf = pg.read(write_rocprofv3(tmp_path / "counters.csv", rows))
    assert get_values(gf, "gpu time", "SQ_WAVES", "calls") == pytest.approx([5e-7, 3, 1])
    assert get_note_codes(gf) == ["launches-dropped"]


def test_omitted_operations_are_reported(tmp_path):
    rows = [(1, name, 3.0, 0, 500) for name in (FP64_COUNTERS[2], "SQ_INSTS_VALU_MFMA_MOPS_XF32")]
    gf = pg.read(write_rocprofv3(tmp_path / "counters.csv", rows))
    assert "flops" not in gf.data
    assert get_note_codes(gf) == ["missing-flop-counters", "tensor-instructions-excluded"]


def test_likwid_half_of_the_channels_is_not_the_memory_traffic(tmp_path):
    text = (FORMATS / "likwid-zen3-channels/all.csv").read_text()
    (tmp_path / "mem1.csv").write_text(text[: text.rindex("STRUCT")])
    gf = pg.read(tmp_path)
    assert "bytes (DRAM)" not in gf.data and get_note_codes(gf) == ["partial-memory-traffic"]
