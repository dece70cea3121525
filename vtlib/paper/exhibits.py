"""An exhibit is a figure or a table: the notebook cell that is tagged with its name.

Such a cell, as `figure-9` or `table-1`, reads its results from the variable `study`. Beside that it
needs only its notebook's cells that are tagged `shared`, which hold the imports and any helpers.
So it can run outside its notebook. The code always comes from vtlib's own notebooks, and never
from an output folder.
"""

import ast
import contextlib
import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl

from vtlib.core.shipped import shipped
from vtlib.errors import one_of


class Exhibit(NamedTuple):
    """The code of one figure or table."""

    tag: str
    notebook: str
    code: str  # The shared cells, and then its own.

    def run(self, study: Any) -> Any:
        """Draw it from the results of `study`, and return the cell's last value."""
        steps = ast.parse(self.code)
        last = steps.body.pop() if isinstance(steps.body[-1], ast.Expr) else None
        where = f"<{self.notebook}.ipynb, {self.tag}>"
        variables = {"study": study}
        # The notebook's style ends with the cell, and what it displays is not printed.
        with mpl.rc_context(), contextlib.redirect_stdout(io.StringIO()):
            exec(compile(steps, where, "exec"), variables)
            return eval(ast.unparse(last), variables) if last else None


def study_notebooks() -> dict[str, Path]:
    """The notebooks from 01 on, by name and in order."""
    return {path.stem: path for path in sorted(shipped("notebooks").glob("0[1-9]*.ipynb"))}


def exhibits_of(notebook: str) -> list[Exhibit]:
    """A notebook's figures and tables, in order."""
    shared: list[str] = []
    exhibits = []
    for cell in json.loads(study_notebooks()[notebook].read_bytes())["cells"]:
        source = "".join(cell["source"])
        for tag in cell["metadata"].get("tags", []):
            if tag == "shared":
                shared.append(source)
            elif tag.startswith(("figure-", "table-")):
                exhibits.append(Exhibit(tag, notebook, "\n".join([*shared, source])))
    return exhibits


def find_exhibit(kind: str, which: int | str) -> Exhibit:
    """The "figure" or "table" of this number or name, in whichever notebook it stands."""
    known = {
        exhibit.tag.removeprefix(f"{kind}-"): exhibit
        for notebook in study_notebooks()
        for exhibit in exhibits_of(notebook)
        if exhibit.tag.startswith(kind)
    }
    return known[one_of(kind, str(which), known)]
