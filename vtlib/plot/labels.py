"""Names beside points, placed at each drawing, when the figure's size and limits are known."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Text
from matplotlib.transforms import Bbox, IdentityTransform

from vtlib.plot.style import plain

_SIDES = ((1, -1), (-1, 1), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1))
_GAP_POINTS = 5.5


class Labels(Artist):
    """Each name takes the first free side of its point. One with no room is left out."""

    zorder = 4

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self._ax = ax
        self._named: list[tuple[tuple[float, float], Text]] = []
        self.shown: list[Text] = []
        ax.add_artist(self).set_in_layout(False)

    def add(self, point: tuple[float, float], name: str, colour: str) -> None:
        text = Text(text=plain(name), color=colour, size="x-small", ha="center", va="center")
        text.set(figure=self._ax.figure, transform=IdentityTransform())
        self._named.append((point, text))

    def draw(self, renderer: RendererBase) -> None:
        ax, gap = self._ax, float(np.asarray(renderer.points_to_pixels(_GAP_POINTS)))
        paths = [line.get_transform().transform_path(line.get_path()) for line in ax.lines]
        marks = [xy for path in paths for xy in np.asarray(path.vertices)]
        taken = [Bbox([xy, xy]).padded(0.7 * gap) for xy in marks]
        taken += [legend.get_window_extent(renderer) for legend in [ax.get_legend()] if legend]
        lines = [
            p for p, line in zip(paths, ax.lines, strict=True) if line.get_linestyle() != "None"
        ]
        lines += [
            c.get_transform().transform_path(p) for c in ax.collections for p in c.get_paths()
        ]
        self.shown = []
        for point, text in self._named:
            at, half = (
                ax.transData.transform(point),
                np.divide(text.get_window_extent(renderer).size, 2),
            )
            for side in _SIDES:
                middle = at + np.multiply(side, half + gap * (0.75 if all(side) else 1.2))
                box = Bbox([middle - half, middle + half])
                if ax.bbox.count_contains([at, *box.get_points()]) < 3 or box.count_overlaps(taken):
                    continue
                if not any(line.intersects_bbox(box, filled=False) for line in lines):
                    text.set_position(tuple(middle))
                    text.draw(renderer)
                    taken.append(box.padded(0.3 * gap))
                    self.shown.append(text)
                    break
