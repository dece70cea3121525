"""What a notebook's parameters cell says, and what papermill injected after it.

A kernel is sent code, not a notebook, so the cell is looked for in the kernel's history. JupyterLab
also sends each cell's tags, which settle the matter from the first look on. Until then, and under
other front ends, the cell is known by the keys that it sets.
"""

import ast
import io
import os
import tokenize
import warnings
from collections.abc import Collection, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

from vtlib.errors import AuditWarning, InputError

_PLAIN = (type(None), bool, int, float, str, list, tuple, dict, os.PathLike)
_TAGS = "_vtlib_tags"  # In the notebook's namespace: the tags of cells, by their place in `In`.


@dataclass(frozen=True)
class _Cell:
    source: str
    names: frozenset[str]  # Those that it assigns.
    checks: bool  # It calls `from_notebook`, and `source` is only what stands above that.
    tags: Collection[str] | None

    @property
    def looks_injected(self) -> bool:
        if self.tags is not None:
            return "injected-parameters" in self.tags
        if self.checks or not self.source.startswith("# Parameters\n"):
            return False
        tokens = tokenize.generate_tokens(io.StringIO(self.source).readline)
        return sum(token.type == tokenize.COMMENT for token in tokens) == 1

    def replaces(self, earlier: "_Cell | None", keys: Collection[str]) -> bool:
        """Whether this is the parameters cell, given the best guess so far."""
        if self.tags is not None and "parameters" in self.tags:
            return True
        if self.checks and earlier and not earlier.checks:
            return False
        if self.tags is not None and (earlier is None or "parameters" in (earlier.tags or ())):
            return False
        before = earlier.names if earlier else frozenset()
        more_keys = len(self.names.intersection(keys)) > len(before.intersection(keys))
        is_edit = 2 * len(self.names & before) > len(before)
        # A cell seen without its tag is the parameters cell only if that tag was lost.
        return is_edit or (more_keys and self.tags is None)

    def values(self, namespace: Mapping[str, Any]) -> dict[str, Any]:
        """Later cells may have reused the names, so the cell is run again, on a copy."""
        scratch = {name: value for name, value in namespace.items() if name not in self.names}
        exec(self.source, scratch)
        return {name: value for name, value in scratch.items() if name in self.names}


def read_parameters(
    namespace: MutableMapping[str, Any], keys: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values of the parameters cell as it last ran, and those that papermill injected.

    A namespace with no history, such as a script's, counts as one parameters cell.
    """
    if "In" not in namespace:
        return _settings(namespace, keys), {}
    live = _watch_tags(namespace)
    tags = namespace.get(_TAGS, {})
    cells = [_cell(text, tags.get(n)) for n, text in enumerate(namespace["In"]) if text]
    own = injected = None
    for n, cell in enumerate(cells):
        # In a live session, a cell of the user's that is headed like papermill's may run twice.
        if n and cell.looks_injected and not (live and own and own.looks_injected):
            injected = cell
            own = own if live else cells[n - 1]
        elif cell.replaces(own, keys):
            own, injected = cell, None
    if not live and injected is None and cells and cells[0].looks_injected:
        _check_tag(cells, keys)
        own = cells[0]
    declared = own.values(namespace) if own else {}
    given = injected.values({**namespace, **declared}) if injected else {}
    _warn_of_strays(cells, injected or own, keys)
    return _settings(declared, keys), _settings(given, keys)


def _settings(values: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {
        name: value
        for name, value in values.items()
        if name in keys or (isinstance(value, _PLAIN) and not name.startswith(("_", "PAPERMILL_")))
    }


def _cell(source: str, tags: Collection[str] | None) -> _Cell:
    above, checks, _ = source.partition(".from_notebook(")
    source = above.rpartition("\n")[0] if checks else source
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return _Cell("", frozenset(), bool(checks), None)
    targets = [
        target
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign | ast.AnnAssign)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
    ]
    parts = (part for target in targets for part in getattr(target, "elts", [target]))
    names = frozenset(part.id for part in parts if isinstance(part, ast.Name))
    return _Cell(source, names, bool(checks), tags)


def _watch_tags(namespace: MutableMapping[str, Any]) -> bool:
    """Whether a person is running the cells. If so, note the tags of those that run from now."""
    shell = namespace.get("get_ipython", lambda: None)()

    def request() -> dict[str, Any]:
        return dict(getattr(shell, "parent_header", {}).get("metadata", {}))

    def note(info: Any) -> None:
        if "deletedCells" in request():  # JupyterLab's mark. Other editors send no tags.
            namespace.setdefault(_TAGS, {})[len(namespace["In"])] = request().get("tags", [])

    if (live := "cellId" in request()) and _TAGS not in namespace:
        namespace[_TAGS] = {}
        shell.events.register("pre_run_cell", note)
    return live


def _until_checked(cells: list[_Cell]) -> list[_Cell]:
    end = next((n for n, cell in enumerate(cells) if cell.checks), len(cells))
    return cells[: end + 1]


def _check_tag(cells: list[_Cell], keys: Collection[str]) -> None:
    """With no tag to go by, papermill injects at the top, where the defaults then overwrite it."""
    given = cells[0].names
    if any(cell.names & {*given, *keys} for cell in _until_checked(cells[1:])):
        raise InputError(
            f"No cell is tagged `parameters`, so {', '.join(sorted(given))} would have no effect. "
            "Give the cell of defaults that tag, in JupyterLab's property inspector."
        )


def _warn_of_strays(cells: list[_Cell], last: _Cell | None, keys: Collection[str]) -> None:
    """A key set between the parameters cell and its check was probably meant as a parameter."""
    start = next((n + 1 for n, cell in enumerate(cells) if cell is last), 0)
    between = [] if last and last.checks else _until_checked(cells[start:])
    if strays := {name for cell in between for name in cell.names if name in keys}:
        warnings.warn(
            f"Only the parameters cell holds parameters, so {', '.join(sorted(strays))} set below "
            "it has no effect on the run. Move it into that cell, or give it another name.",
            AuditWarning,
            stacklevel=2,
        )
