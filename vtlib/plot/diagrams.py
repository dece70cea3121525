"""Block diagrams, such as the paper's Figures 4 to 7."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import FancyBboxPatch

from vtlib.core.checks import check_type
from vtlib.errors import one_of
from vtlib.plot.style import BLUE, GREY, INK, ORANGE, drawing

_COLOURS = {"data": GREY, "fixed step": BLUE, "learned": ORANGE}  # By the kind of box.
_HALF_BOX = np.array([0.41, 0.33])  # Its width and height, on a grid of unit cells.
_ARROW = {"arrowstyle": "-|>", "color": INK, "shrinkA": 1, "shrinkB": 1}


def diagram(
    boxes: Mapping[str, tuple[int, int, str, str]],
    paths: Sequence[str],
    *,
    title: str = "",
    lanes: Sequence[str] = (),
    ax: Axes | None = None,
) -> Axes:
    """Boxes on a grid, joined by arrows.

    Parameters
    ----------
    boxes
        By name, each box's column, row, kind and text. The kind is "data", "fixed step" or
        "learned", and gives it its colour.
    paths
        Each names, with spaces between them, the boxes that arrows join in turn.
    lanes
        A name for each row.
    """
    check_type("boxes", boxes, dict, "Give each name a column, a row, a kind and a text.")
    centres = {name: np.array([column, -row]) for name, (column, row, *_) in boxes.items()}
    n_columns, n_rows = 1 + np.abs(list(centres.values())).max(axis=0)
    with drawing(ax, size=(2.25 * n_columns, 1.35 * n_rows + 0.8)) as ax:
        keys = {}
        for name, (_, _, kind, text) in boxes.items():
            colour = _COLOURS[one_of("kind", kind, _COLOURS)]
            corner = tuple(centres[name] - _HALF_BOX)
            width, height = 2 * _HALF_BOX
            box = FancyBboxPatch(corner, width, height, "round,pad=0,rounding_size=0.04")
            box.set(edgecolor=colour, facecolor=to_rgba(colour, 0.18))
            keys[kind] = ax.add_patch(box)
            x, y = centres[name]
            ax.text(x, y, text, ha="center", va="center", size=9)
        for path in paths:
            points = [centres[one_of("box", name, boxes)] for name in path.split()]
            for start, end in itertools.pairwise(points):
                to_rim = (end - start) / np.max(np.abs(end - start) / _HALF_BOX)
                ax.annotate("", end - to_rim, start + to_rim, arrowprops=_ARROW)
        for row, lane in enumerate(lanes):
            ax.text(-0.5, -row, lane, rotation=90, ha="center", va="center", weight="bold")
        ax.set(xlim=(-0.56, n_columns - 0.55), ylim=(0.6 - n_rows, 0.4), title=title)
        ax.set_axis_off()
        kinds = [kind for kind in _COLOURS if kind in keys]
        handles = [keys[kind] for kind in kinds]
        ax.legend(handles, kinds, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=len(kinds))
    return ax
