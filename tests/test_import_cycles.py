"""No module imports itself indirectly, except through the facade methods of the model's classes."""

import ast
import graphlib

from support import ROOT

FACADE_MODULES = {
    "perfgrove.model.graphframe",
    "perfgrove.model.result",
    "perfgrove.model.roofs",
    "perfgrove.model.trace.trace",
}


def iterate_imports(node, is_facade):
    """Yield the dotted names that `node` imports at run time."""
    for child in ast.iter_child_nodes(node):
        is_type_only = isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"
        if isinstance(child, ast.ImportFrom):
            yield child.module
            yield from (f"{child.module}.{alias.name}" for alias in child.names)
        elif not is_type_only and not (is_facade and isinstance(child, ast.ClassDef)):
            yield from iterate_imports(child, is_facade)


def test_import_graph_is_acyclic():
    graph = {}
    for path in (ROOT / "analysis").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT / "analysis").with_suffix("").parts)
        tree = ast.parse(path.read_text(encoding="utf-8"))
        graph[module] = set(iterate_imports(tree, module in FACADE_MODULES))
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= FACADE_MODULES
