import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from support import ROOT, SAMPLES, build_child_environment

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebook_has_no_outputs_and_executes(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)

    (tmp_path / "sample_data").symlink_to(SAMPLES)
    shutil.copytree(path.parent, tmp_path / "notebooks")
    monkeypatch.setenv("PYTHONPATH", build_child_environment()["PYTHONPATH"])
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path / "notebooks"}}).execute()
    outputs = [output for cell in code for output in cell.outputs]
    assert outputs
    assert [
        output.text for output in outputs if output.get("name") == "stderr" and "Warning" in output.text
    ] == []
    if path.name.startswith("00"):
        assert "\x1b[" in code[0].outputs[0].text
        assert "stencil" in code[0].outputs[0].text
        assert "<details" in code[1].outputs[0].data["text/html"]
