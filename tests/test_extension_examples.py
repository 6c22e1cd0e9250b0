"""The manual's examples of a new format and a new study work once they are registered."""

import json
import re

from perfgrove.readers.registry import FORMAT_MODULES
from perfgrove.studies import registry
from support import ROOT


def test_new_format_and_study_work_as_a_command(tmp_path, monkeypatch, cli):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    format_source, study_source = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "example_format.py").write_text(format_source)
    (tmp_path / "example_study.py").write_text(study_source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(FORMAT_MODULES, "stacks", "example_format")
    study = registry.Study("longest", "example_study", "Longest")
    monkeypatch.setattr(registry, "STUDIES", (*registry.STUDIES, study))

    (tmp_path / "stacks.csv").write_text("stack,seconds\nmain>solve,3\nmain,1\n")
    result = cli("longest", tmp_path / "stacks.csv", "--top", "1", "--format", "json")
    assert json.loads(result.out)["rows"] == [{"time": 3, "path": "main/solve"}]
    assert cli("report", tmp_path / "stacks.csv", "-o", tmp_path / "report.html").code == 0
    assert "Longest regions" in (tmp_path / "report.html").read_text(encoding="utf-8")
