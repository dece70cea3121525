"""Imports run one way."""

import ast
from pathlib import Path

import vtlib

ORDER = [
    "io",
    "roads",
    "traces",
    "models",
    "mechanisms",
    "attacks",
    "evaluation",
    "plot",
    "paper",
    "run",
]
PACKAGE = Path(vtlib.__file__).parent


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_a_folder_uses_only_those_above_it():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for rank, folder in enumerate(ORDER)
        for path in (PACKAGE / folder).rglob("*.py")
        for name in imported(path)
        if name.startswith(tuple(f"vtlib.{later}." for later in ORDER[rank + 1 :]))
    ]
    assert upward == []
