"""Names beside points, placed at each drawing, when the figure's size and limits are known."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.path import Path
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
        """Name a point, given in the data's units."""
        text = Text(text=plain(name), color=colour, size="x-small", ha="center", va="center")
        text.set(figure=self._ax.figure, transform=IdentityTransform())
        self._named.append((point, text))

    def draw(self, renderer: RendererBase) -> None:
        gap = float(np.asarray(renderer.points_to_pixels(_GAP_POINTS)))
        taken, lines = self._obstacles(renderer, gap)
        self.shown = []
        for point, text in self._named:
            at = self._ax.transData.transform(point)
            half_size = np.divide(text.get_window_extent(renderer).size, 2)
            for side in _SIDES:
                is_corner = all(side)
                middle = at + np.multiply(side, half_size + gap * (0.75 if is_corner else 1.2))
                box = Bbox([middle - half_size, middle + half_size])
                is_inside = self._ax.bbox.count_contains([at, *box.get_points()]) == 3
                if not is_inside or box.count_overlaps(taken):
                    continue
                if not any(line.intersects_bbox(box, filled=False) for line in lines):
                    text.set_position(tuple(middle))
                    text.draw(renderer)
                    taken.append(box.padded(0.3 * gap))
                    self.shown.append(text)
                    break

    def _obstacles(self, renderer: RendererBase, gap: float) -> tuple[list[Bbox], list[Path]]:
        """In pixels, the boxes of the markers and the legend, and the lines and error bars."""
        boxes, lines = [], []
        for line in self._ax.lines:
            path = line.get_transform().transform_path(line.get_path())
            boxes += [Bbox([xy, xy]).padded(0.7 * gap) for xy in np.asarray(path.vertices)]
            if line.get_linestyle() != "None":
                lines.append(path)
        for bars in self._ax.collections:
            lines += map(bars.get_transform().transform_path, bars.get_paths())
        if legend := self._ax.get_legend():
            boxes.append(legend.get_window_extent(renderer))
        return boxes, lines
