"""The audit's chart of every attack on every setting."""

import pandas as pd
from matplotlib.figure import Figure

from vtlib.plot.charts import errors
from vtlib.plot.style import figure_of, plain


def attack_chart(results: pd.DataFrame, *, title: str = "") -> Figure:
    figure = figure_of(errors(results))
    figure.set_size_inches(9, 4.6)
    figure.suptitle(plain(title), size="medium")
    return figure
