"""How often each risk comes true under each setting."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from vtlib.core.checks import check_type
from vtlib.core.evaluation.frontier import OVERCONFIDENT
from vtlib.core.evaluation.shares import PARTS_OF_RECORD
from vtlib.errors import InputError, whole
from vtlib.plot.names import setting_names
from vtlib.plot.style import BLUE, INK, RED, drawing, legend, plain

_NEEDED = ("mechanism", "eps_per_km", "risk", "sightings", "share", "share_low", "share_high")
_PANEL = 1.3  # From one panel's 0% to the next one's.
_MARKS: dict[str, dict[str, Any]] = {
    "control": {"label": "control: guessing", "marker": "|", "ms": 11, "mew": 2, "c": "#777777"},
    "worst_tenth": {"label": "worst-off tenth", "marker": "D", "mfc": "none", "mew": 1, "c": RED},
    "share": {"label": "share, with 95% interval", "marker": "o", "c": BLUE},
}
_RING: dict[str, Any] = {
    "label": "overconfident attacker",
    "ms": 11,
    "mfc": "none",
    "mec": INK,
    "mew": 0.9,
}


def risks(risks: pd.DataFrame, *, sightings: int = 3, ax: Axes | None = None) -> Axes:
    """A panel for each risk and a row for each setting. Further left is more private.

    Beside each share stand its control and the worst-off tenth of vehicles. A share is ringed if
    its attacker was overconfident.

    Parameters
    ----------
    risks : DataFrame
        What `vt.risks` returned, or some of its rows.
    sightings : int
        The number of sightings that `singled_out` is drawn for.
    ax : Axes, optional
        Where to draw. By default a new figure.
    """
    rows = _rows_to_draw(risks, sightings)
    y, settings = pd.factorize(setting_names(rows))
    panel, panel_risks = pd.factorize(rows["risk"])
    if pd.Series(list(zip(y, panel, strict=True))).duplicated().any():
        raise InputError("A setting has several rows for one risk. Select those of one run.")
    labels = [textwrap.fill(name.replace(" = ", "\xa0=\xa0"), 34) for name in settings]
    row_inches = 0.12 + 0.15 * max(label.count("\n") + 1 for label in labels)
    size = 2.8 + 1.3 * max(len(panel_risks), 3), 1.3 + row_inches * len(settings)
    with drawing(ax, size=size) as ax:
        keys = _draw_shares(ax, rows, _PANEL * panel, y)
        _draw_panels(ax, list(panel_risks), sightings)
        ax.set_yticks(range(len(settings)), map(plain, labels))
        ax.set_ylim(len(settings) - 0.5, -0.5)
        below = ax.transAxes + ScaledTranslation(0, -0.45, ax.figure.dpi_scale_trans)  # Inches.
        ax.legend(
            handles=keys,
            ncols=len(keys),
            fontsize="small",
            frameon=False,
            loc="upper right",
            bbox_to_anchor=(1, 0),
            bbox_transform=below,
        )
    return ax


def homes(risks: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The share of homes that are found against the days of data, with a line for each setting.

    Parameters
    ----------
    risks : DataFrame
        What `vt.risks` returned, or some of its rows.
    ax : Axes, optional
        Where to draw. By default a new figure.
    """
    check_type("risks", risks, pd.DataFrame, "Give the table that vt.risks returned.")
    asked = risks.reindex(columns=["risk", "days"])
    rows = risks[(asked["risk"] == "home") & asked["days"].notna()]
    if rows.empty:
        raise InputError("No row of the risks has homes and their days. Measure the risk home.")
    with drawing(ax, size=(7.5, 4)) as ax:
        keys = []
        for name, row in zip(setting_names(rows), rows.to_dict("records"), strict=True):
            days, share = np.transpose(by_days(row))
            keys += ax.plot(days, 100 * share, "o-", label=name, clip_on=False)
        ax.set(xlim=0, ylim=(0, 100), xlabel="Days of data", ylabel="Homes found (%)")
        legend(ax, keys)
    return ax


def by_days(row: Mapping[Any, Any]) -> list[tuple[float, float]]:
    """From a row of `home`: each length of record in days, with the share of homes found on it."""
    parts = (PARTS_OF_RECORD | {"share": 1}).items()
    return [(part * row["days"], row[name]) for name, part in parts if pd.notna(row.get(name))]


def _rows_to_draw(risks: pd.DataFrame, sightings: int) -> pd.DataFrame:
    mend = "Give the table that vt.risks returned, or some of its rows."
    check_type("risks", risks, pd.DataFrame, mend)
    if missing := [name for name in (*_NEEDED, "control") if name not in risks]:
        raise InputError(f"The risks have no column {missing[0]!r}. {mend}")
    if risks.empty:
        raise InputError("The risks have no rows. Check the selection.")
    given = sorted(risks["sightings"].dropna().astype(int).unique().tolist())
    if whole("sightings", sightings) not in given and given:
        raise InputError(f"There is no row for {sightings} sightings. Choose from {given}.")
    return risks[risks["sightings"].isna() | (risks["sightings"] == sightings)]


def _draw_shares(ax: Axes, rows: pd.DataFrame, left: np.ndarray, y: np.ndarray) -> list[Line2D]:
    """Draw each row from its panel's `left` edge, and return the keys for the legend."""
    ax.hlines(y, left + rows["share_low"], left + rows["share_high"], color=BLUE)
    keys: list[Line2D] = []
    for column, look in _MARKS.items():
        if column in rows:
            keys = [*ax.plot(left + rows[column], y, ls="None", **look), *keys]
    doubted = rows.reindex(columns=["attack_fit"])["attack_fit"] == OVERCONFIDENT
    if doubted.any():
        keys += ax.plot((left + rows["share"])[doubted], y[doubted], "o", **_RING)
    untested = rows["share"].isna().to_numpy()
    for middle in zip(left[untested] + 0.5, y[untested], strict=True):
        ax.text(*middle, "not tested", ha="center", va="center", size="small", color="#555555")
    return keys


def _draw_panels(ax: Axes, panel_risks: list[str], sightings: int) -> None:
    lefts = _PANEL * np.arange(len(panel_risks))
    for left in lefts:
        ax.axvspan(left, left + 1, color="#f3f3f3", lw=0, zorder=0)
    ticks = [left + share for left in lefts for share in (0, 0.5, 1)]
    ax.set_xticks(ticks, ["0", "50", "100"] * len(lefts))
    ax.set(xlim=(-0.1, ticks[-1] + 0.1), xlabel="Share that the attacker gets right (%)")
    titles = [f"{r}\n{sightings} sightings" if r == "singled_out" else r for r in panel_risks]
    top = ax.secondary_xaxis("top")
    top.set_xticks(lefts + 0.5, [plain(title.replace("_", " ")) for title in titles])
    top.tick_params(length=0)
    top.spines["top"].set_visible(False)
