"""Figures of roads, trips, beliefs and results. Each draws on `ax=` and returns the Axes.

Without `ax`, a figure is made outside pyplot. It shows as a notebook cell's last value, and
`ax.figure.savefig` writes it. `explore` alone is interactive, and takes no axes.
"""

from vtlib.plot.charts import errors, loss_curve
from vtlib.plot.explorer import explore
from vtlib.plot.frontiers import frontier
from vtlib.plot.maps import belief, roads, trip
from vtlib.plot.shares import risks

__all__ = ["belief", "errors", "explore", "frontier", "loss_curve", "risks", "roads", "trip"]
