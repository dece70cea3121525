"""The notebooks use vtlib as any user must: by the names that the manual lists."""

import ast
import re
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
import seaborn as sns
import torch
from pandas.io.formats.style import Styler

ROOT = Path(__file__).parents[1]
MANUAL = {path.stem: path.read_text("utf-8") for path in ROOT.glob("docs/*.md")}
PAGES = "".join(MANUAL[page] for page in ("api", "study", "risks"))
QUOTED = " ".join(re.findall("`(.*?)`", PAGES) + re.findall(r"\.(\w+)", MANUAL["algorithms"]))
LISTED = set(re.findall(r"\w+", QUOTED))
OTHERS = (str, list, dict, Path, np.ndarray, np.random.Generator, pd.DataFrame, pd.Series)
OTHERS += (Styler, plt.Axes, plt.Figure, sns.FacetGrid, torch.Tensor, torch.optim.Adam)
OTHERS += (torch.nn.Embedding(1, 1),)
FOREIGN = {name for kind in OTHERS for name in dir(kind)}


def members(tree):
    """The methods, fields and attributes of the classes in some code."""
    for kind in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        yield from (node.name for node in kind.body if isinstance(node, ast.FunctionDef))
        yield from (node.target.id for node in kind.body if isinstance(node, ast.AnnAssign))
        for node in ast.walk(kind):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                yield node.attr


OURS = {
    name for file in ROOT.glob("vtlib/**/*.py") for name in members(ast.parse(file.read_bytes()))
}


def unlisted(code):
    """Types are not known here, so a member that pandas or the like also has goes unjudged."""
    tree, found, libraries = ast.parse(code), set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            line = ast.unparse(node)
            if "vtlib" not in line:
                libraries |= {alias.asname or alias.name for alias in node.names}
            elif line != "import vtlib as vt":
                found.add(line)
    # A column that the notebook makes, by a name in quotes or by `assign`, is its own too.
    texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    keywords = {node.arg for node in ast.walk(tree) if isinstance(node, ast.keyword)}
    own = {*members(tree), *texts, *keywords}
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Attribute)):
        *path, name = ast.unparse(node).split(".")
        if path[0] == "vt" and all(map(str.isidentifier, path)):
            inside = path[1:] in (["paper"], ["plot"])
            known = re.search(rf"\b{path[-1]}\.{name}\b", QUOTED) if inside else name in LISTED
        else:
            private = re.match("_[^_]", name) and name not in own
            theirs = name in FOREIGN | own or (len(path) == 1 and path[0] in libraries)
            known = not private and (name in LISTED or theirs or name not in OURS)
        if not known:
            found.add(name)
    return found


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_a_notebook_uses_only_listed_names(path):
    cells = nbformat.read(path, 4).cells
    assert unlisted("\n".join(cell.source for cell in cells if cell.cell_type == "code")) == set()


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("from vtlib.core.cache import digest", {"from vtlib.core.cache import digest"}),
        ("import vtlib.core.cache", {"import vtlib.core.cache"}),
        ("vt.cache.digest", {"cache", "digest"}),
        ("vt.paper.claims", {"claims"}),
        ("vt.plot.Laplace", {"Laplace"}),
        ("vt.LP(eps_per_km=5).tile_of", {"tile_of"}),
        ("mechanism._fitted()", {"_fitted"}),
        ("import vtlib as vt\nvt.plot.frontier(vt.evaluate().head())", set()),
    ],
)
def test_what_counts_as_unlisted(code, names):
    assert unlisted(code) == names
