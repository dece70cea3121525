"""Imports run one way: down the list of folders, and never in a circle of files."""

import ast
import subprocess
import sys
from pathlib import Path

import networkx as nx
import pytest

import vtlib

ORDER = "errors compiled algorithms core readers matching tracker defences plot paper fleet run"
PACKAGE = Path(vtlib.__file__).parent


def module_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


def imported(path, modules):
    """The modules of vtlib that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in modules else node.module for name in names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    paths = {module_of(path): path for path in PACKAGE.rglob("*.py")}
    del paths["vtlib"], paths["vtlib.__main__"]
    return nx.DiGraph(
        (module, name)
        for module, path in paths.items()
        for name in imported(path, paths)
        if name in paths
    )


def rank(module):
    return ORDER.split().index(module.split(".")[1])


def test_no_folder_imports_a_later_one(imports):
    upward = sorted(f"{a} imports {b}" for a, b in imports.edges if rank(b) > rank(a))
    assert not upward, "\n".join(upward)


def test_no_files_import_each_other(imports):
    circles = [sorted(part) for part in nx.strongly_connected_components(imports) if len(part) > 1]
    assert not circles, "\n".join(map(str, circles))


def test_the_algorithms_load_nothing_else_of_vtlib():
    modules = sorted(map(module_of, (PACKAGE / "algorithms").rglob("*.py")))
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    folders = {name.split(".")[1] for name in loaded.decode().split() if name.startswith("vtlib.")}
    assert folders == {"algorithms", "compiled", "errors"}
