"""Test data locations, and builders of synthetic profiles."""

import functools
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ROOT / "sample_data"
CASES = ROOT / "tests" / "data" / "cases"
SHARED = ROOT.parent / "shared" / "data"


def get_shared_path(relative_path):
    """Return a path in the external data collection beside the repository. Skip the test if it is absent."""
    if not SHARED.is_dir():
        pytest.skip("needs the external data collection in ../shared/data")
    return SHARED / relative_path


def get_public_path(relative_path):
    return get_shared_path("public") / relative_path


def build_child_environment(**variables):
    """Return an environment in which a subprocess imports this checkout and prints no colour."""
    path = os.pathsep.join(filter(None, [str(ROOT / "analysis"), os.environ.get("PYTHONPATH")]))
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("FORCE_COLOR", "NO_COLOR", "COLUMNS")
    }
    return inherited | {"PYTHONPATH": path, "PYTHONUTF8": "1"} | variables


def run_process(*arguments, cwd=None, **variables):
    """Run the command line in a subprocess. The in-process `cli` fixture is faster."""
    command = [sys.executable, "-m", "perfgrove", *map(str, arguments)]
    environment = build_child_environment(**variables)
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", cwd=cwd, env=environment, timeout=300
    )


def format_cali(records, **metadata):
    """Return the text of a synthetic .cali file.

    A record is `(path, values)`. The path is `"main/solve"` or a tuple of names. The values are
    exclusive seconds, or a dict by attribute name, such as `{"sum#time.duration": 1, "mpi.rank": 0}`.
    A text value becomes a label.
    """
    lines, nodes = [], {}

    def escape_value(value):
        text = str(value).replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
        return text.replace("\n", "\\n")

    def intern_node(attribute, value, parent=None):
        key = (attribute, str(value), parent)
        if key not in nodes:
            nodes[key] = 20 + len(nodes)
            parent_field = "" if parent is None else f",parent={parent}"
            lines.append(
                f"__rec=node,id={nodes[key]},attr={attribute},data={escape_value(value)}{parent_field}"
            )
        return nodes[key]

    def intern_attribute(name, value, properties):
        return intern_node(8, name, intern_node(10, properties, {int: 1, float: 5}.get(type(value), 3)))

    for path, values in records:
        values = values if isinstance(values, dict) else {"sum#time.duration": values}
        region = None
        for name in filter(None, path.split("/")) if isinstance(path, str) else path:
            region = intern_node(intern_attribute("region", "", 276), name, region)
        labels = [intern_node(intern_attribute(k, v, 84), v) for k, v in values.items() if isinstance(v, str)]
        numbers = {intern_attribute(k, 0.0, 65): v for k, v in values.items() if not isinstance(v, str)}
        fields = {"ref": [*filter(None, [region]), *labels], "attr": numbers, "data": numbers.values()}
        lines.append(",".join(["__rec=ctx", *("=".join([k, *map(str, v)]) for k, v in fields.items() if v)]))
    last_global = None
    for key, value in {"origin": "synthetic", **metadata}.items():
        last_global = intern_node(intern_attribute(key, value, 524), value, last_global)
    return "\n".join([*lines, f"__rec=globals,ref={last_global}", ""])


def write_cali(path, records, **metadata):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(format_cali(records, **metadata).encode())
    return path


def get_first_column(gf, metric="time (inc)", **options):
    """Return the first column of `gf.table` as a dict keyed by path."""
    return gf.table(metric, **options).iloc[:, 0].to_dict()


@functools.cache
def _extract_campaign(archive):
    directory = tempfile.TemporaryDirectory(prefix="perfgrove-campaign-")
    with tarfile.open(archive) as tar:
        tar.extractall(directory.name, filter="data")
    return directory


def get_campaign_directory(name):
    """Extract a public campaign, once per process, and return its directory."""
    return Path(_extract_campaign(get_public_path(f"campaigns/{name}.tar.xz")).name) / name
