"""Synthetic files that follow the source of RAJAPerf, TAU, HPCToolkit, Score-P, timemory and FlameGraph."""

import io
import json
import tarfile

import pytest

import perfgrove as pg
from support import CASES, get_public_path

FORMATS = CASES / "formats"
approx = pytest.approx


def get_values(gf, metric, **options):
    return gf.table(metric, **options).iloc[:, 0].dropna().to_dict()


def test_rajaperf_report_with_only_a_custom_variant_is_read():
    gf = pg.read(FORMATS / "rajaperf-own-variant")
    assert gf.runs["variant"].tolist() == ["RAJA_SVE"]
    assert get_values(gf, "time") == {"RAJAPerf/Stream/Stream_ADD": 2.5}


@pytest.mark.parametrize(("directory", "run_count"), [("few", 6), ("many", 48)])
def test_rajaperf_per_kernel_files_are_passed_over(directory, run_count):
    assert len(pg.read(FORMATS / "rajaperf-per-kernel-out" / directory).runs) == run_count


def test_rajaperf_size_factor_comes_from_the_command_line():
    directory = FORMATS / "rajaperf-sizefact"
    gf = pg.read(directory / "runs")
    assert gf.runs["sizefact"].tolist() == [0.1, 0.5, 0.9]
    assert "3 configurations" in pg.hotspots(gf).title
    assert pg.read(directory / "size-times-factor.cali").runs["problem_size"].tolist() == [4_000_000]
    with pytest.raises(pg.PerfgroveError, match="sizefact 1 → 1.5"):
        pg.check(directory / "old", directory / "new")


def test_topdown_uses_rajaperf_subkernel_regions():
    table = pg.topdown(FORMATS / "rajaperf-subkernel-topdown").table.set_index("path")
    kernel = table.loc["RAJAPerf/Basic/Basic_DAXPY"]
    assert kernel[["backend_bound", "coverage"]].tolist() == approx([0.88, 0.999])


def test_folded_comments_are_not_stacks(tmp_path):
    times = get_values(pg.read(FORMATS / "folded-comment-counted"), "samples (inc)")
    assert {path: count for path, count in times.items() if "/" not in path} == {"P1": 400}
    assert len(pg.read(FORMATS / "folded-comment-first").runs) == 2
    (tmp_path / "stacks.txt").write_text("# a;b 7\n#1;solve 5\n")
    assert get_values(pg.read(tmp_path), "samples (inc)") == {"#1": 5, "#1/solve": 5}


def test_differential_folded_file_is_two_runs():
    gf = pg.read(FORMATS / "folded-two-counts")
    assert get_values(gf.where(side="baseline"), "samples") == {"main": 0, "main/solve": 100, "main/io": 20}
    assert get_values(gf.where(side="candidate"), "samples") == {"main": 0, "main/solve": 150, "main/io": 10}


@pytest.mark.parametrize("text", ["main;step 1 4\nmain;step 2 6\n", "main;step 1 4\nmain;step 1;loop 2 6\n"])
def test_folded_names_may_end_in_a_number(text, tmp_path):
    (tmp_path / "stacks.folded").write_text(text)
    gf = pg.read(tmp_path)
    assert (len(gf.runs), get_values(gf, "samples (inc)")["main"]) == (1, 10)


@pytest.mark.parametrize("start", ["# comment\n" * 2000, "idle 0\n" * 3000, "x" * 20_000 + " 0\n"], ids=len)
def test_folded_stacks_are_detected_after_the_first_bytes(start, tmp_path):
    (tmp_path / "stacks.txt").write_text(start + "main;solve 3\n")
    assert get_values(pg.read(tmp_path), "samples")["main/solve"] == 3


def test_utf16_error_names_the_encoding():
    with pytest.raises(pg.ReadError, match="encoded as UTF-16"):
        pg.read(FORMATS / "folded-utf16")


@pytest.mark.parametrize(
    ("replacements", "host_time", "gpu_time"),
    [
        ({}, 2, 0.75),
        ({"GXCOPY": "GPUOP"}, 2, 0.5),
        ({"GKER": "GPUOP", "GXCOPY": "GSYNC"}, 2, 0.5),
        ({"CPUTIME (s)": "perf::cpu-clock"}, 2e-9, 0.75),
    ],
)
def test_hpctoolkit_events_map_to_host_and_gpu_time(replacements, host_time, gpu_time, tmp_path):
    text = (FORMATS / "hpctoolkit-no-gpuop" / "db" / "experiment.xml").read_text()
    for original, replacement in replacements.items():
        text = text.replace(original, replacement)
    (tmp_path / "experiment.xml").write_text(text)
    gf = pg.read(tmp_path)
    assert get_values(gf, "time (inc)")["main"] == approx(host_time)
    assert get_values(gf, "gpu time (inc)")["main"] == gpu_time


def test_hpctoolkit_main_thread_is_thread_zero():
    gf = pg.read(get_public_path("hpctoolkit-v4/cpi"))
    assert set(gf.threads["thread"][gf.paths[gf.threads["node"]] == "main thread"]) == {0}


def write_cubex(path, replacements):
    """Copy the accelerator case, with text replaced in its anchor.xml."""
    pytest.importorskip("pycubexr")
    with tarfile.open(FORMATS / "scorep-accelerator-ranks" / "profile.cubex") as source:
        contents = {member.name: source.extractfile(member).read() for member in source}
    for original, replacement in replacements.items():
        contents["anchor.xml"] = contents["anchor.xml"].replace(original, replacement)
    with tarfile.open(path, "w") as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


INTERLEAVED_GROUPS = {
    b"<rank>1</rank><type>process": b"<rank>2</rank><type>process",
    b"<rank>2</rank><type>accelerator<": b"<rank>1</rank><type>accelerator<",
}


@pytest.mark.parametrize("replacements", [{}, INTERLEAVED_GROUPS], ids=["appended", "interleaved"])
def test_scorep_gpu_context_belongs_to_its_process(replacements, tmp_path):
    gf = pg.read(write_cubex(tmp_path / "profile.cubex", replacements))
    assert gf.runs["ranks"].tolist() == [2]
    for rank in (0, 1):
        assert [get_values(gf, name, rank=rank)["main"] for name in ("time (inc)", "gpu time (inc)")] == [
            10,
            8,
        ]


def test_scorep_idle_region_is_not_gpu_time(tmp_path):
    gf = pg.read(write_cubex(tmp_path / "profile.cubex", {b"daxpy": b"COMPUTE IDLE"}))
    assert gf.data["gpu time (inc)"].sum() == 0


def test_scorep_context_without_a_process_is_reported(tmp_path):
    gf = pg.read(write_cubex(tmp_path / "profile.cubex", {b'value="MPI Rank 1"': b'value=""'}))
    assert (gf.runs["ranks"][0], [note.code for note in gf.notes]) == (2, ["cubex-locations-omitted"])


def write_tau_thread(directory, thread, timers, attributes=()):
    """`timers` maps a name to its exclusive and inclusive seconds, and optionally its group."""
    metadata = "".join(f"<attribute><name>{name}</name><value>0</value></attribute>" for name in attributes)
    lines = [
        f'"{name}" 1 0 {exclusive * 1e6:G} {inclusive * 1e6:G} 0 GROUP="{"".join(group)}" '
        for name, (exclusive, inclusive, *group) in timers.items()
    ]
    header = f"{len(lines)} templated_functions_MULTI_TAUGPU_TIME\n# Name # <metadata>{metadata}</metadata>"
    (directory / f"profile.0.0.{thread}").write_text("\n".join([header, *lines, "0 aggregates\n"]))


@pytest.mark.parametrize("key", ["CUDA Device", "ROCM_GPU_ID", "L0_GPU_ID"])
def test_tau_gpu_threads_are_not_host_time(key, tmp_path):
    root = ".TAU application"
    write_tau_thread(tmp_path, 0, {root: (4, 10), "solve": (6, 6), f"{root} => solve": (6, 6)})
    gpu_timers = {
        root: (2, 10),
        f"{root} => solve": (0, 7),
        f"{root} => solve => daxpy": (7, 7),
        f"{root} => Context Synchronize": (1, 1),
    }
    write_tau_thread(tmp_path, 1, gpu_timers, [key])
    write_tau_thread(tmp_path, 2, {root: (7, 10), f"{root} => AllReduce": (3, 3)}, ["TAU_TASK_ID"])
    gf = pg.read(tmp_path)
    names = ("time", "gpu time", "gpu wait time", "virtual thread time")
    assert [get_values(gf, f"{name} (inc)")[root] for name in names] == [10, 7, 1, 3]
    assert set(get_values(gf, "calls").values()) == {1}


def test_tau_throttled_and_parameter_timers_count_once(tmp_path):
    timers = {
        "main": (1, 6),
        "dot [THROTTLED]": (2, 2),
        "main => dot": (2, 2),
        "MPI_Send()": (3, 3),
        "main => MPI_Send()": (3, 3),
        "MPI_Send() [ <message size> = <8> ]": (3, 3, "TAU_PARAM | MPI"),
    }
    write_tau_thread(tmp_path, 0, timers)
    assert get_values(pg.read(tmp_path), "time") == {"main": 1, "main/dot": 2, "main/MPI_Send()": 3}


def build_timemory_roots(value):
    entry = {"entry": {"laps": 1, "repr_data": value}}
    return [{"node": {"hash": 1, "prefix": "main", "tid": [0], "inclusive": entry}}]


def test_timemory_units_ranks_and_merge_rules(tmp_path):
    graph = [build_timemory_roots(1), build_timemory_roots(3)]
    components = {
        name: {"description": "x" * 20_000, "type": name, "unit_repr": unit, "graph": graph}
        for name, unit in {"wall_clock": "min", "trip_count": "", "data_tracker": ""}.items()
    }
    (tmp_path / "profile.json").write_text(json.dumps({"timemory": components}))
    gf = pg.read(tmp_path)
    assert gf.data["time"].tolist() == [60, 180]
    assert [gf.metric(name).merge for name in ("trip_count", "data_tracker")] == ["sum", "none"]
