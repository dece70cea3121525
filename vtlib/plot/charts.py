"""Attacks' errors, and a model's training."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from vtlib.core.evaluation.frontier import check_results, in_words, setting_values, short
from vtlib.core.evaluation.trial import Trial
from vtlib.core.models.configured import check_type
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
    names, x_label = _places(rows, x)
    ticks = list(names.drop_duplicates().itertuples(index=False, name=None))
    rows = rows.assign(_at=pd.Series(map(ticks.index, map(tuple, names.to_numpy())), names.index))
    series = list(rows.groupby([_attack_names(rows), "aware"], sort=False))
    spread = min(0.07, 0.5 / len(series)) * (np.arange(len(series)) - (len(series) - 1) / 2)
    with drawing(ax, size=(7.6, 4)) as ax:
        keys, rings = [], []
        for ((name, aware), own), shift in zip(series, spread, strict=True):
            hue, at = colour(str(own["attack"].iloc[0])), own["_at"].sort_values() + shift
            look: dict[str, Any] = {"color": hue, "marker": marker(str(name)), "mec": hue}
            look |= {"ls": "-", "mfc": hue} if aware else {"ls": "--", "mfc": "white"}
            own = own.loc[at.index]
            for _, line in own.groupby("mechanism"):
                ax.plot(at[line.index], line["eie_km"], **look)
            ax.vlines(at, own["eie_low_km"], own["eie_high_km"], color=hue, linewidth=0.8)
            label = f"{name}{'' if aware else ', unaware'}"
            keys.append(Line2D([], [], label=label, **look))
            rings += ring_overconfident(ax, at, own)
        words = [plain("\n".join(filter(None, tick))) for tick in ticks]
        ax.set_xticks(range(len(ticks)), words)
        if max(len(line) for tick in ticks for line in tick) * len(ticks) > 55:
            slanted = [text.replace("\n", ", ") for text in words]
            ax.set_xticklabels(slanted, rotation=35, ha="right", rotation_mode="anchor")
        ax.set(xlabel=plain(x_label), ylabel="Mean error (km)", xlim=(-0.5, len(ticks) - 0.5))
        if rows["mechanism"].nunique() == 1:
            ax.set_title(plain(str(rows["mechanism"].iloc[0])))
        ax.grid(False, axis="x")
        from_zero(ax)
        legend(ax, keys + rings[:1], "Attack")
    return ax


def _places(rows: pd.DataFrame, x: str | None) -> tuple[pd.DataFrame, str]:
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
            words, x_label = (
                list(values.iloc[:, 0]),
                _AXES.get(values.columns[0], values.columns[0]),
            )
        parts.append(pd.DataFrame({0: str(mechanism) * several, 1: words}, values.index))
    return pd.concat(parts), x_label


def _attack_names(rows: pd.DataFrame) -> pd.Series:
    """Each row's attack, with the settings that tell it from others of its name."""
    names = rows["attack"].astype(str)
    settings = rows.filter(regex="^attack_(?!fit$)").rename(columns=lambda name: name[7:])
    for name, own in settings.map(short).groupby(rows["attack"]):
        if len((varied := own.loc[:, own.nunique() > 1]).columns):
            names[own.index] = [f"{name}, {words}" for words in in_words(varied)]
    return names


def _distribution(trial: Trial, ax: Axes | None) -> Axes:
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
