"""One real file of every format, truncated at 100 offsets and mutated at random.

Whatever happens to a file, reading it ends in a graph-frame or in an error that names it.
"""

import contextlib
import functools
import gzip
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import perfgrove as pg
from perfgrove.readers import registry
from perfgrove.utils.files import HEADER_SIZE, read_bytes
from support import SAMPLES, get_campaign_directory, get_public_path

# By format: the file to damage. "+" brings the files beside it, and reads their directory.
REAL_FILES = {
    "advisor_csv": ["public/advisor-survey-csv/survey_2025_cachesim_excerpt.csv"],
    "advisor_html": ["public/advisor-html-data/gpu_gen9_matmul.txt"],
    "cali": ["heat/strong/ranks-2.cali", "rajaperf/ranks/1/RAJA_Seq-new.cali"],
    "cali_trace": ["heat/trace/rank-1.cali"],
    "caliper_json": ["heat/formats/per-rank-split.json", "heat/formats/per-rank-records.json"],
    "caliper_report": [
        "caliper/names-report.txt",
        "heat/formats/runtime-report.txt",
        "../tests/data/caliper/sample-report-3-ranks.txt",
    ],
    "callgrind": ["profilers/callgrind/threads/callgrind.out-02.gz"],
    "cprofile": ["public/hatchet/cprofile/cprofile-cycle.pstats"],
    "cubex": ["public/cubex/call_tree_test.cubex"],
    "folded": ["public/folded/perf-vertx-stacks.txt"],
    "google_benchmark": ["public/google-benchmark/bellmanford-complexity.json"],
    "gprof_dot": ["public/hatchet/gprof2dot-cpi/callgrind.dot.64042.0.1"],
    "hatchet_json": ["public/hatchet/json/hatchet-graph-literal.json"],
    "hpctoolkit": [
        "+public/hatchet/hpctoolkit-cpi-database/experiment.xml",
        "+public/hpctoolkit-v4/ping-pong/meta.db",
    ],
    "likwid": ["public/likwid-csv/mem_dp_icelake_1thread.csv"],
    "nsight_compute": ["public/ncu-csv/details_2020_gene_v100.csv"],
    "nsys": ["public/nsys/power_iteration__baseline.sqlite"],
    "perf_script": ["profilers/perf/inlined.txt", "profilers/perf/no-stacks.txt"],
    "pprof": ["profilers/pprof/heap.pprof"],
    "pyinstrument": ["public/hatchet/pyinstrument-hatchet-json/pyinstrument-hatchet-profile.json"],
    "rajaperf_combined_table": ["campaign/RPBenchmark_H100_tier1/Output/combined_table.csv"],
    "rajaperf_reports": [
        "+public/rajaperf/2026-mi300a/MASSVEC3DPA_factor_32-kernel-run-data.csv",
        "rajaperf/passes/RAJAPerf-timing-Average.csv",
    ],
    "region_table": ["roofline/regions.csv"],
    "rocprof": [
        "public/rocprof/v1-2025/results.json",
        "public/rocprof/v1-2021-roctx/results.stats.csv",
        "public/rocprof/v3-2024-manual/kernel_trace.csv",
        "public/rocprof-compute/vcopy_2024/pmc_perf.csv",
        "../tests/data/cases/formats/rocprof-compute-rocpd/w/pmc_perf.csv",
    ],
    "speedscope": [
        "profilers/python/py-spy.speedscope.json",
        "profilers/python/pyinstrument.speedscope.json",
    ],
    "tau": ["+public/hatchet/tau-cpi-mpi/profile.0.0.0"],
    "timemory": ["public/hatchet/timemory/wall.tree.json"],
    "trace_json": ["public/pytorch-trace/event_sync.json.gz", "public/perfflowaspect/ams_test1.pfw"],
    "grove": ["snapshot"],
}
# No real file of the first is available, and the others only explain what cannot be read.
FORMATS_WITHOUT_SAMPLE = {"advisor_gpu_text", "roofline_leftovers", "gpu_unexported", "cpu_unexported"}
FILE_PARAMETERS = [
    pytest.param(format, name, id=Path(name).name) for format, names in REAL_FILES.items() for name in names
]
INVALID_TOKENS = [
    b"-1",
    b"nan",
    b"1e999",
    b"9" * 25,
    b"",
    b"null",
    b'"',
    b",",
    b"\n",
    b"\xff",
    b"[]",
    b"{}",
    b"0",
]


class MutableSample:
    """A copy of a real file that can be overwritten and read again."""

    def __init__(self, format, name, directory):
        if format == "cubex":
            pytest.importorskip("pycubexr")
        self.path = self.source = directory / Path(name).name.removesuffix(".gz")
        if name == "snapshot":
            self.path = self.source = directory / "runs.grove"
            pg.write(pg.read(SAMPLES / "heat/strong/ranks-2.cali"), self.path)
            self.content = self.path.read_bytes()
            return
        relative = name.removeprefix("+")
        original = (
            get_public_path(relative.removeprefix("public/")) if "public/" in name else SAMPLES / relative
        )
        if name.startswith("campaign/"):
            original = get_campaign_directory("rajaperf-throughput") / name.removeprefix("campaign/")
        if name.startswith("+"):
            shutil.copytree(original.parent, directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
            directory.chmod(0o755)
            self.source = directory
        self.content = (gzip.decompress if name.endswith(".gz") else bytes)(original.read_bytes())
        if format == "advisor_html":
            self.content = (
                b"<html><title>Roofline by Intel Advisor</title><script>copyObject(a,window)}("
                + self.content
                + b")</script></html>"
            )

    def read(self, content, reader=pg.read):
        """Return what was read, or None after an error that names the file."""
        self.path.write_bytes(content)
        try:
            return reader(self.source)
        except pg.PerfgroveError as error:
            assert str(self.source) in str(error)
            return None


def test_every_format_has_a_sample():
    assert {name for name, _ in registry.iterate_formats()} == REAL_FILES.keys() | FORMATS_WITHOUT_SAMPLE


@pytest.mark.parametrize(("format", "name"), FILE_PARAMETERS)
def test_truncation_raises_or_drops_only_complete_lines(format, name, tmp_path):
    sample = MutableSample(format, name, tmp_path)
    intact = sample.read(sample.content)
    assert registry.detect_format(str(sample.path), read_bytes(sample.path, HEADER_SIZE)) == format
    for offset in np.linspace(0, len(sample.content) - 1, 100).astype(int):
        truncated = sample.read(sample.content[:offset])
        if truncated is not None and not truncated.table().equals(intact.table()):
            # A format of independent lines cannot show that some are gone, but no line may be half read.
            end_of_line = sample.content.find(b"\n", offset) + 1
            neighbours = [
                sample.content[: sample.content.rfind(b"\n", 0, offset) + 1],
                sample.content[:end_of_line],
            ]
            assert any(
                (other := sample.read(lines)) and truncated.table().equals(other.table())
                for lines in neighbours
            ), offset
            assert format in (
                "advisor_csv",
                "caliper_report",
                "folded",
                "likwid",
                "nsight_compute",
                "perf_script",
                "rajaperf_combined_table",
                "rajaperf_reports",
                "region_table",
                "rocprof",
            ), offset


def mutate_content(content, rng):
    """Delete or duplicate one line, or replace one token by another or by an invalid one."""
    words = list(re.finditer(rb"[\w.]+", content[:200_000]))
    word = rng.choice(words)
    lines = content.splitlines(keepends=True)
    match rng.randrange(5):
        case 0 if len(lines) > 1:
            del lines[rng.randrange(len(lines))]
        case 1:
            lines.insert(rng.randrange(len(lines)), rng.choice(lines))
        case 2:
            return content[: word.start()] + rng.choice(words)[0] + content[word.end() :]
        case _:
            return content[: word.start()] + rng.choice(INVALID_TOKENS) + content[word.end() :]
    return b"".join(lines)


@pytest.fixture
def run_fuzzer(request):
    """Return a function that checks copies of some content, each mutated up to three times."""

    def fuzz_content(content, check_content):
        @seed(request.node.name)
        @settings(max_examples=request.config.getoption("--damage"), suppress_health_check=list(HealthCheck))
        @given(st.lists(st.randoms(use_true_random=True), min_size=1, max_size=3))
        def check_mutation(generators):
            check_content(functools.reduce(mutate_content, generators, content))

        check_mutation()

    return fuzz_content


@pytest.mark.parametrize(("format", "name"), FILE_PARAMETERS)
def test_mutated_file_raises_or_has_valid_times(format, name, tmp_path, run_fuzzer):
    sample = MutableSample(format, name, tmp_path)

    def check_content(content):
        if (gf := sample.read(content)) is not None:
            times = gf.data.filter(["time", "time (inc)", "gpu time", "elapsed"]).to_numpy()
            assert not np.isinf(times).any()
            # Hatchet also saves the difference of two profiles.
            assert format == "hatchet_json" or not (times < 0).any()
            assert gf.tree().caption

    run_fuzzer(sample.content, check_content)


@pytest.mark.parametrize(
    "name",
    ["roofline/roofs.toml", "public/ert-json/edison_cpu.json", "public/advisor-roofs-csv/roofs_2019.csv"],
)
def test_mutated_roofs_raise_or_are_positive(name, tmp_path, run_fuzzer):
    sample = MutableSample("roofs", name, tmp_path)

    def check_content(content):
        if (roofs := sample.read(content, pg.read_roofs)) is not None:
            assert all(0 < roof.rate < np.inf for roof in roofs.roofs)

    run_fuzzer(sample.content, check_content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("policy.toml", b'margin = "5%"\nnoise_floor = 0.001\nignore = ["io"]\n[margins]\n"main" = 0.15\n'),
        ("builds.csv", b"ranks,flags,nodes\n2,-O3,1\n4,-O2,2\n"),
    ],
    ids=["policy", "metadata"],
)
def test_mutated_settings_raise_or_change_no_value(name, content, tmp_path, run_fuzzer):
    gf, path = pg.read(SAMPLES / "heat/strong/ranks-[24].cali"), tmp_path / name

    def check_content(content):
        path.write_bytes(content)
        with contextlib.suppress(pg.PerfgroveError):
            if name == "policy.toml":
                assert pg.check(gf, gf, policy=path).verdict == "undecided"
            else:
                assert pg.add_metadata(gf, path).data.equals(gf.data)

    run_fuzzer(content, check_content)
