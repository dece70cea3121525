"""How often each risk comes true under each setting."""

import textwrap
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from vtlib.core.models.configured import check_type
from vtlib.errors import InputError, whole
from vtlib.plot.names import setting_names
from vtlib.plot.style import BLUE, INK, RED, drawing, plain

_NEEDED = ("mechanism", "eps_per_km", "risk", "sightings", "share", "share_low", "share_high")
_PANEL = 1.3  # From one panel's 0% to the next one's.
_MARKS: dict[str, dict[str, Any]] = {
    "control": {"label": "control: guessing", "marker": "|", "ms": 11, "mew": 2, "c": "#777777"},
    "worst_tenth": {"label": "worst-off tenth", "marker": "D", "mfc": "none", "mew": 1, "c": RED},
    "share": {"label": "share, with 95% interval", "marker": "o", "c": BLUE},
}


def risks(risks: pd.DataFrame, *, sightings: int = 3, ax: Axes | None = None) -> Axes:
    """A panel for each risk and a row for each setting. Further left is more private.

    Beside each share stand its control and the worst-off tenth of vehicles. `singled_out` is drawn
    for this many `sightings`. A share is ringed if its attacker was overconfident.
    """
    mend = "Give the table that vt.risks returned, or some of its rows."
    check_type("risks", risks, pd.DataFrame, mend)
    if missing := [name for name in (*_NEEDED, "control") if name not in risks]:
        raise InputError(f"The risks have no column {missing[0]!r}. {mend}")
    if risks.empty:
        raise InputError("The risks have no rows. Check the selection.")
    given = sorted(risks["sightings"].dropna().astype(int).unique().tolist())
    if whole("sightings", sightings) not in given and given:
        raise InputError(f"There is no row for {sightings} sightings. Choose from {given}.")
    rows = risks[risks["sightings"].isna() | (risks["sightings"] == sightings)]
    y, names = pd.factorize(setting_names(rows))
    panel, titles = pd.factorize(rows["risk"])
    if pd.Series(list(zip(y, panel, strict=True))).duplicated().any():
        raise InputError("A setting has several rows for one risk. Select those of one run.")
    left = _PANEL * panel
    labels = [textwrap.fill(name.replace(" = ", "\xa0=\xa0"), 34) for name in names]
    row_in = 0.12 + 0.15 * max(label.count("\n") + 1 for label in labels)
    with drawing(ax, size=(2.8 + 1.3 * max(len(titles), 3), 1.3 + row_in * len(names))) as ax:
        for i in range(len(titles)):
            ax.axvspan(_PANEL * i, _PANEL * i + 1, color="#f3f3f3", lw=0, zorder=0)
        ax.hlines(y, left + rows["share_low"], left + rows["share_high"], color=BLUE)
        keys: list[Line2D] = []
        for column, look in _MARKS.items():
            if column in rows:
                keys[:0] = ax.plot(left + rows[column], y, ls="None", **look)
        if (wrong := rows.reindex(columns=["attack_fit"])["attack_fit"] == "overconfident").any():
            ring: dict[str, Any] = {"ms": 11, "mfc": "none", "mec": INK, "mew": 0.9}
            x = (left + rows["share"])[wrong]
            keys += ax.plot(x, y[wrong], "o", label="overconfident attacker", **ring)
        untested = rows["share"].isna().to_numpy()
        for at in zip(left[untested] + 0.5, y[untested], strict=True):
            ax.text(*at, "not tested", ha="center", va="center", size="small", color="#555555")
        ticks = [_PANEL * i + share for i in range(len(titles)) for share in (0, 0.5, 1)]
        ax.set_xticks(ticks, ["0", "50", "100"] * len(titles))
        ax.set_yticks(range(len(names)), map(plain, labels))
        ax.set(xlim=(-0.1, ticks[-1] + 0.1), ylim=(len(names) - 0.5, -0.5))
        ax.set_xlabel("Share that the attacker gets right (%)")
        top = ax.secondary_xaxis("top")
        words = [f"{t}\n{sightings} sightings" if t == "singled_out" else str(t) for t in titles]
        top.set_xticks(ticks[1::3], [plain(word.replace("_", " ")) for word in words])
        top.tick_params(length=0)
        top.spines["top"].set_visible(False)
        below = ax.transAxes + ScaledTranslation(0, -0.45, ax.figure.dpi_scale_trans)  # Inches.
        place: dict[str, Any] = {
            "loc": "upper right",
            "bbox_to_anchor": (1, 0),
            "bbox_transform": below,
        }
        ax.legend(handles=keys, ncols=len(keys), fontsize="small", frameon=False, **place)
    return ax
