"""Figures of roads, trips, beliefs and results. Each draws on `ax=` and returns the Axes.

Without `ax`, a figure is made outside pyplot. It shows as a notebook cell's last value, and
`ax.figure.savefig` writes it. `explore` alone is interactive, and takes no axes. `STYLE` and
`palette` give your own Matplotlib and seaborn figures the same look.
"""

from vtlib.plot.charts import errors, loss_curve
from vtlib.plot.diagrams import diagram
from vtlib.plot.explorer import explore
from vtlib.plot.frontiers import frontier
from vtlib.plot.maps import belief, roads, streets, trip
from vtlib.plot.shares import homes, risks
from vtlib.plot.style import STYLE, palette

__all__ = [
    "STYLE",
    "belief",
    "diagram",
    "errors",
    "explore",
    "frontier",
    "homes",
    "loss_curve",
    "palette",
    "risks",
    "roads",
    "streets",
    "trip",
]
