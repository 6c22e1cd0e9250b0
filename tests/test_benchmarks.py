"""Verify that the benchmark table covers every feature and that its jobs run. Nothing is timed."""

import importlib
import pkgutil
import re
import runpy
import sys

import pytest

import perfgrove as pg
from perfgrove.apps.cli import commands
from perfgrove.readers import registry
from perfgrove.studies.registry import get_study_names
from perfgrove.utils.files import HEADER_SIZE, read_bytes
from perfgrove.views.registry import CHART_KINDS
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore")
pytest.importorskip("pycubexr")
pytest.importorskip("caliperreader")
sys.path.append(str(ROOT / "benchmarks"))
everything, jobs, measure, table, trees = map(
    importlib.import_module,
    ["everything", *(f"workloads.{name}" for name in ("jobs", "measure", "table", "trees"))],
)
SCRIPTS = [*sorted((ROOT / "benchmarks").glob("*.py")), ROOT / "docs" / "pictures" / "make.py"]
GROUPS = everything.GROUPS
JOBS = [job for group in GROUPS.values() for job in group]


def get_job_subjects(group):
    return {job.name.partition(",")[0] for job in GROUPS[group]}


@pytest.fixture(scope="module")
def create_small_input(tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    return lambda job: measure.create_input(job, root, jobs.WARMUP_PERCENT)


def test_every_feature_has_a_job():
    readable = {name for name, module in registry.iterate_formats() if not module.is_unsupported}
    assert get_job_subjects("Readers") == readable
    assert get_job_subjects("Studies") >= set(get_study_names())
    assert get_job_subjects("Views") >= {f"plot {kind}" for kind in CHART_KINDS}
    command_names = {module.name for module in pkgutil.iter_modules(commands.__path__)}
    assert {job.command.partition(" ")[0] for job in JOBS} >= command_names | set(get_study_names())


@pytest.mark.parametrize("job", GROUPS["Readers"], ids=lambda job: job.name)
def test_input_has_expected_format(job, create_small_input):
    path, count = create_small_input(job), job.input.get_count(jobs.WARMUP_PERCENT)
    file = str(min(entry for entry in [path, *path.rglob("*")] if entry.is_file()))
    assert registry.detect_format(file, read_bytes(file, HEADER_SIZE)) == job.name.partition(",")[0]
    gf = pg.read(path)
    assert len(gf.data)
    if job.input.unit.startswith("nodes"):
        assert sorted(re.sub(r" \(app.py\)", "", entry) for entry in gf.paths) == sorted(
            "/".join(names) for names in trees.SyntheticTree(count).path
        )


@pytest.mark.parametrize("job", JOBS[len(GROUPS["Readers"]) :], ids=lambda job: job.name)
def test_job_runs_on_small_input(job, create_small_input, cli):
    with measure.enter_temporary_directory():
        if job.python:
            job.python.function(job.python.prepare(create_small_input(job)))
        if job.command and not job.command.startswith(("roofs", "count")):
            assert cli(*measure.build_arguments(job, create_small_input(job))).code == 0


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_script_imports_resolve(path):
    assert runpy.run_path(str(path))["__doc__"]


def test_replace_table_preserves_surrounding_text(tmp_path):
    page = tmp_path / "speed.md"
    page.write_text(f"above\n{table.START_MARKER}\nold\n{table.END_MARKER}\nbelow\n")
    job = jobs.Job("job", jobs.Input("", 1000, "runs", None), peer=("peer", None))
    base, large, peer = measure.Cost(0.02, 0, 5), measure.Cost(2, 0, 50), measure.Cost(0.01, 0, 7)
    table.replace_table(page, table.format_markdown({"Group": [measure.Row(job, [base, large], (), [peer])]}))
    text = page.read_text()
    assert "| job | 1,000 runs | 20 ms | 2.0 s | **100×** | 5 → 50 | peer | 10 ms, 7 | **0.5×** |" in text
    assert text.startswith(f"above\n{table.START_MARKER}\n") and text.endswith(f"{table.END_MARKER}\nbelow\n")
    assert "old" not in text.split("\n")
    assert table.read_surrounding_text(everything.SPEED_PAGE)[0].startswith("# Speed")
