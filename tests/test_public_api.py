"""The lazy exports, their stub, their docstrings and the API reference agree."""

import ast
import inspect
import re

import pytest

import perfgrove as pg
from support import ROOT

FUNCTION_NAMES = [name for name in pg.__all__ if name[0].islower()]


def test_stub_declares_every_export():
    statements = ast.parse((ROOT / "analysis/perfgrove/__init__.pyi").read_text()).body
    modules = {
        alias.asname: statement.module
        for statement in statements
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
    }
    assert modules == {name: getattr(pg, name).__module__ for name in pg.__all__}


def test_api_reference_lists_every_export():
    listed_names = re.findall(r"^::: [\w.]+\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(listed_names) == sorted(pg.__all__)


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_docstring_lists_arguments_result_and_errors(name):
    function = getattr(pg, name)
    signature, docstring = inspect.signature(function), inspect.getdoc(function)
    assert set(signature.parameters) <= set(re.findall(r"^    \**(\w+):", docstring, re.MULTILINE))
    assert "Raises:" in docstring
    assert "Returns:" in docstring or signature.return_annotation == "None"
