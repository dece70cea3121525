"""Attacks' errors, and a model's training."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from vtlib.core.checks import check_type
from vtlib.core.evaluation.frontier import check_results, in_words, setting_values, short
from vtlib.core.evaluation.trial import Trial
from vtlib.errors import InputError, one_of
from vtlib.plot.style import (
    BLUE,
    GREY,
    ORANGE,
    colour,
    drawing,
    from_zero,
    legend,
    marker,
    plain,
    ring_overconfident,
)

_AXES = {"eps_per_km": "ε (per km)", "k": "K", "alpha": "α", "interval_s": "Interval (s)"}
_LETTERS_ACROSS = 55  # Ticks that need more than this in all are slanted.


def errors(results: pd.DataFrame | Trial, *, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Each attack's mean error at each setting, with its 95% interval.

    `x` names a column to go along in place of the settings. An unaware attacker is hollow, and an
    overconfident one ringed. For one trial, it draws how the errors of its slots are distributed.
    """
    if isinstance(results, Trial):
        return _distribution(results, ax)
    check_results(results, "eie_low_km", "eie_high_km", "aware")
    rows = pd.DataFrame(results).reset_index(drop=True)
    if rows.empty:
        raise InputError("The results have no rows. Check the selection.")
    if rows["subset"].nunique() > 1:
        rows = rows[rows["subset"] == "all"]
    ticks, x_label = _ticks(rows, x)
    tick_names = list(ticks.unique())
    rows = rows.assign(tick=ticks.map(tick_names.index))
    series = list(rows.groupby([attack_names(rows), "aware"], sort=False))
    gap = min(0.07, 0.5 / len(series))  # Between the series at one tick, so that none hides.
    with drawing(ax, size=(7.6, 4)) as ax:
        keys, rings = [], []
        for i, ((name, aware), own) in enumerate(series):
            own = own.sort_values("tick")
            at = own["tick"] + gap * (i - (len(series) - 1) / 2)
            keys.append(_draw_attack(ax, at, own, str(name), aware=bool(aware)))
            rings += ring_overconfident(ax, at, own)
        _name_ticks(ax, tick_names)
        ax.set(xlabel=plain(x_label), ylabel="Mean error (km)", xlim=(-0.5, len(tick_names) - 0.5))
        if rows["mechanism"].nunique() == 1:
            ax.set_title(plain(str(rows["mechanism"].iloc[0])))
        ax.grid(False, axis="x")
        from_zero(ax)
        legend(ax, keys + rings[:1], "Attack")
    return ax


def _draw_attack(ax: Axes, at: pd.Series, rows: pd.DataFrame, name: str, *, aware: bool) -> Line2D:
    """Draw one attack's errors, with a line for each mechanism. Returns its key for the legend."""
    hue = colour(str(rows["attack"].iloc[0]))
    look: dict[str, Any] = {"color": hue, "marker": marker(name), "mec": hue}
    look |= {"ls": "-", "mfc": hue} if aware else {"ls": "--", "mfc": "white"}
    for _, line in rows.groupby("mechanism"):
        ax.plot(at[line.index], line["eie_km"], **look)
    ax.vlines(at, rows["eie_low_km"], rows["eie_high_km"], color=hue, linewidth=0.8)
    return Line2D([], [], label=name if aware else f"{name}, unaware", **look)


def _name_ticks(ax: Axes, names: list[str]) -> None:
    ax.set_xticks(range(len(names)), map(plain, names))
    widest = max((len(line) for name in names for line in name.splitlines()), default=0)
    if widest * len(names) > _LETTERS_ACROSS:
        slanted = [plain(name.replace("\n", ", ")) for name in names]
        ax.set_xticklabels(slanted, rotation=35, ha="right", rotation_mode="anchor")


def _ticks(rows: pd.DataFrame, x: str | None) -> tuple[pd.Series, str]:
    """Each row's mechanism and setting in words, in the axis's order, and the axis's label."""
    several = rows["mechanism"].nunique() > 1
    parts, x_label = [], ""
    for mechanism, own in rows.groupby("mechanism", sort=False):
        if x is None:
            values = setting_values(own).join(own.filter(["interval_s", "region"]).map(short))
            varied = values.loc[:, values.nunique() > 1]
            values = varied if varied.shape[1] else setting_values(own)
        else:
            values = own[[one_of("column", x, rows)]].map(short)
        by_number = values.apply(pd.to_numeric, errors="coerce")
        values = values.loc[by_number.sort_values(list(values), kind="stable").index]
        words = in_words(values)
        if values.shape[1] == 1 and (x or not several):
            (column,) = values.columns  # The axis names it, so the ticks need only its values.
            words, x_label = list(values[column]), _AXES.get(column, column)
        if several:
            words = [f"{mechanism}\n{setting}".strip() for setting in words]
        parts.append(pd.Series(words, values.index))
    return pd.concat(parts), x_label


def attack_names(rows: pd.DataFrame) -> pd.Series:
    """Each row's attack, with the settings that tell it from others of its name."""
    names = rows["attack"].astype(str)
    settings = rows.filter(regex="^attack_(?!fit$)")
    settings = settings.rename(columns=lambda name: name.removeprefix("attack_"))
    for name, own in settings.map(short).groupby(rows["attack"]):
        varied = own.loc[:, own.nunique() > 1]
        if len(varied.columns):
            names[own.index] = [f"{name}, {words}" for words in in_words(varied)]
    return names


def _distribution(trial: Trial, ax: Axes | None) -> Axes:
    """How the errors of one trial's slots are distributed, beside those of its reports."""
    reported_km = trial.truth.distance_km(trial.reports)
    with drawing(ax, size=(7, 3.6)) as ax:
        name = trial.attack.name
        keys = [
            ax.ecdf(reported_km, color=GREY, ls="--", label="Reports as they come"),
            ax.ecdf(trial.errors_km, color=colour(name), label=name),
        ]
        furthest_km = np.quantile([reported_km, trial.errors_km], 0.99, axis=1).max()
        ax.set(xlabel="Error (km)", ylabel="Slots with at most this error")
        ax.set(xlim=(0, max(furthest_km, 0.01)), ylim=(0, 1.01))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        legend(ax, keys)
    return ax


def loss_curve(curve: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The training and validation loss in the `.curve` of a `Predictor` or a fitted `VehiTrack`."""
    mend = "Give the .curve of a Predictor, or of a fitted VehiTrack."
    check_type("curve", curve, pd.DataFrame, mend)
    if not {"step", "train_loss", "validation_loss"} <= set(curve):
        raise InputError(f"curve needs the columns step, train_loss and validation_loss. {mend}")
    with drawing(ax, size=(7, 3.4)) as ax:
        step = curve["step"]
        keys = ax.plot(step, curve["train_loss"], ".-", color=BLUE, label="Training vehicles")
        label = "Validation vehicles"
        keys += ax.plot(step, curve["validation_loss"], ".--", color=ORANGE, label=label)
        ax.set(xlabel="Training step", ylabel="Mean loss of a slot")
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        legend(ax, keys)
    return ax
