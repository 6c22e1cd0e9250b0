"""Runs the examples of the README and the manual.

Every `python` block runs, in one namespace per page, and so does every `perfgrove` line of an `sh`
block. A line that ends in `# exit N` must exit so. `<!-- not run: REASON -->` exempts the next block.
"""

import re
import shlex
import shutil
import subprocess

import pytest

from perfgrove.collect.regions import build_compiler_arguments
from support import ROOT, SAMPLES

PAGES = sorted([*ROOT.glob("README.md"), ROOT / "CONTRIBUTING.md", *(ROOT / "docs").glob("*.md")])
BLOCK = re.compile(r"^(<!-- not run: [^\n]*-->\s*)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def extract_examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [
        (language, code) for exempt, language, code in blocks if not exempt and language in ("python", "sh")
    ]


@pytest.fixture
def counted_program(tmp_path, require_program):
    """Create the `app` and `roofs.toml` that the examples of counting.md use."""
    for module in ("capstone", "elftools"):
        pytest.importorskip(module, reason="needs the count extra")
    require_program("valgrind")
    source = ROOT / "tests/collect/programs/count/product.c"
    subprocess.run(
        [require_program("gcc"), "-O2", "-g", *build_compiler_arguments(), source, "-o", tmp_path / "app"],
        check=True,
    )
    shutil.copy(SAMPLES / "roofline/roofs.toml", tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch, cli, request):
    if page.name == "counting.md":
        request.getfixturevalue("counted_program")
    (tmp_path / "sample_data").symlink_to(SAMPLES)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in extract_examples(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("perfgrove "):
                words = shlex.split(re.split(r" [>|] ", line)[0] if "'" not in line else line, comments=True)
                expected = re.search(r"# exit (\d)", line)
                result = cli(*words[1:])
                assert result.code == (int(expected[1]) if expected else 0), f"{line}\n{result.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_links_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name}" not in readme] == []
