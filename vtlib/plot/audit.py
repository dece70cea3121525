"""The audit's chart of every attack against ε."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vtlib.plot.style import INK, colour, marker, plain, styled, subplots


@styled()
def attack_chart(results: pd.DataFrame, *, title: str = "") -> Figure:
    """One panel a mechanism: each attack's mean error with its 95% interval."""
    results = results[results["subset"] == "all"]
    mechanisms, attacks = list(results["mechanism"].unique()), list(results["attack"].unique())
    columns = min(len(mechanisms), 2)
    rows = -(-len(mechanisms) // columns)
    figure, axes = subplots(rows, columns, size=(9, 1 + 3.3 * rows), sharey=True, squeeze=False)
    eps = sorted(results["eps_per_km"].unique())
    for ax, mechanism in zip(axes.flat, mechanisms, strict=False):
        panel = results[results["mechanism"] == mechanism].sort_values("eps_per_km")
        for (attack, aware), line in panel.groupby(["attack", "aware"]):
            # Each ε is a category, within which attacks stand apart so that intervals show.
            shift = 0.04 * (attacks.index(attack) - (len(attacks) - 1) / 2)
            x = [eps.index(value) + shift for value in line["eps_per_km"]]
            hue = colour(str(attack))
            look = {"marker": marker(str(attack)), "mec": hue, "mfc": hue if aware else "white"}
            ax.plot(x, line["eie_km"], "-" if aware else "--", color=hue, ms=6, **look)
            ax.vlines(x, line["eie_low_km"], line["eie_high_km"], color=hue, linewidth=0.8)
        ax.set_xticks(range(len(eps)), [f"{value:g}" for value in eps])
        ax.set(title=plain(mechanism), xlabel="ε (per km)", xlim=(-0.3, len(eps) - 0.7))
    for ax in axes.flat[len(mechanisms) :]:
        ax.remove()
    for ax in axes[:, 0]:
        ax.set_ylabel("Mean error (km)")
    axes[0, 0].set_ylim(bottom=0)
    keys = [Line2D([], [], color=colour(a), marker=marker(a), label=plain(a)) for a in attacks]
    if not results["aware"].all():
        keys.append(Line2D([], [], color=INK, ls="--", marker="o", mfc="white", label="unaware"))
    figure.legend(handles=keys, loc="outside right center", title="Attack", alignment="left")
    figure.suptitle(plain(title))
    return figure
