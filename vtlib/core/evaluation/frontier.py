"""Privacy against utility loss: the strongest attack on each setting, and what follows from it."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from vtlib.core.checks import check_type, listed
from vtlib.core.evaluation.measures import Estimate
from vtlib.core.evaluation.stored import SETTING
from vtlib.core.mechanisms.traits import HOLDS
from vtlib.errors import AuditWarning, InputError, one_of

OVERCONFIDENT = "overconfident"  # The `attack_fit` of an attacker with the wrong model.
# An end of a 95% interval rests on this share of the resamples, so no more may be missing.
_MOST_MISSING = 0.025
_NEEDED = ("mechanism", "eps_per_km", "setting", "subset", "attack", "eie_km", "utility_loss_km")
_SCENE = ("interval_s", "region", "n_reports")  # Rows that differ in these had other targets.
_FILTERED = {
    "utility_loss_km": "filtered_loss_km",
    "utility_loss_low_km": "filtered_loss_low_km",
    "utility_loss_high_km": "filtered_loss_high_km",
    "loss_draws_km": "filtered_draws_km",
}
_SYMBOLS = {"eps_per_km": "ε", "k": "K", "alpha": "α"}


class OverconfidenceWarning(AuditWarning):
    """An attacker was wrong far more often than it expected, so its error may overstate privacy."""


def check_results(results: pd.DataFrame, *columns: str) -> None:
    """Refuse what is not a table of results, or lacks one of these further columns."""
    mend = "Give the table that vt.evaluate returned, or some of its rows."
    check_type("results", results, pd.DataFrame, mend)
    if missing := [name for name in (*_NEEDED, *columns) if name not in results]:
        raise InputError(f"The results have no column {missing[0]!r}. {mend}")


def report_only_rows(results: pd.DataFrame) -> pd.DataFrame:
    """The rows that privacy is judged by: all slots, and attacks that see nothing but reports."""
    counts = (results["subset"] == "all") & (results["attack"] != "given-candidates")
    return results[counts].reset_index(drop=True)


def strongest(results: pd.DataFrame) -> pd.DataFrame:
    """The strongest attack on each setting, and whether its error can be trusted.

    This is the one rule behind every plot, comparison, verdict and recommendation.

    Parameters
    ----------
    results : DataFrame
        What `evaluate` returned, or some of its rows.

    Returns
    -------
    DataFrame
        Each setting's row of least mean error, in order of utility loss. The attacker who is given
        TransProtect's candidates knows more than reports, so it does not count.

        `attack_fit` then speaks for the setting. It is `overconfident` if the strongest attack is,
        or if the strongest of those that hold beliefs and know the mechanism is: the noise was
        not understood, so a better attack may exist. A weaker attack that is `ok` does not lift
        that doubt. It is empty if no attack holds beliefs that could be checked.
    """
    check_results(results)
    rows = report_only_rows(results)
    key = rows.filter(dict.fromkeys([*SETTING, *_SCENE])).replace("", np.nan)
    setting = key.groupby(list(key), dropna=False).ngroup()
    ranked = rows.reindex(columns=["eie_km", "attack_fit", "aware"])
    ranked = ranked.sort_values("eie_km", kind="stable")
    fits = {attacks.index[0]: _fit_of_setting(attacks) for _, attacks in ranked.groupby(setting)}
    front = rows[rows.index.isin(list(fits))]
    front = front.assign(attack_fit=[fits[row] for row in front.index])
    return front.sort_values("utility_loss_km", kind="stable").reset_index(drop=True)


def _fit_of_setting(attacks: pd.DataFrame) -> str:
    """The `attack_fit` of one setting, from its attacks in order of error."""
    checked = attacks[attacks["attack_fit"].isin(["ok", OVERCONFIDENT])]
    if checked.empty:
        return ""
    if attacks["attack_fit"].iloc[0] == OVERCONFIDENT:
        return OVERCONFIDENT
    aware = checked[checked["aware"].astype(bool)]  # An unaware attacker is wrong on purpose.
    return str((checked if aware.empty else aware)["attack_fit"].iloc[0])


def curves(
    results: pd.DataFrame, *, filtered: bool = False, along: str | Sequence[str] | None = None
) -> pd.DataFrame:
    """`strongest`, with the settings `held` along each point's curve, and those `swept`, in words.

    A mechanism has one curve for each value of the settings that it is not swept `along`. With
    `filtered`, the columns of the utility loss hold the filtering service's.
    """
    front = strongest(results).assign(held="", swept="")
    if front.empty:
        raise InputError("There are no rows of subset 'all' whose attack sees reports alone.")
    if mixed := [name for name in _SCENE if name in front and front[name].nunique() > 1]:
        raise InputError(
            f"The rows differ in {mixed[0]}, so they had different targets. Select those of one."
        )
    if filtered:
        if front.reindex(columns=["filtered_loss_km"]).isna().any(axis=None):
            raise InputError("The filtered loss was not measured. Give vt.evaluate filtered=True.")
        front = front.assign(**{to: front[of] for to, of in _FILTERED.items() if of in front})
    settings = [setting_values(rows) for _, rows in front.groupby("mechanism")]
    known = dict.fromkeys(name for values in settings for name in values)
    asked = [] if along is None else [one_of("setting", n, known) for n in listed("along", along)]
    for values in settings:
        swept, held = _sweep(values, front["utility_loss_km"][values.index], asked)
        front.loc[values.index, "swept"] = in_words(values[swept])
        front.loc[values.index, "held"] = in_words(values[held])
    return front.sort_values("utility_loss_km", kind="stable").reset_index(drop=True)


def setting_values(rows: pd.DataFrame) -> pd.DataFrame:
    """One mechanism's settings as text, a column each. Those always at their default are left out.

    Tables from before each setting had a column have only `setting`, which then counts as one.
    """
    values = rows.filter(_SYMBOLS).dropna(axis=1, how="all").map(short)
    if "setting_columns" not in rows or rows["setting_columns"].isna().all():
        texts = rows["setting"].fillna("")
        return values.assign(setting=texts.replace("", "default")) if any(texts) else values
    for column in dict.fromkeys(" ".join(rows["setting_columns"].fillna("")).split()):
        values[column.removeprefix("mechanism_")] = rows[column].map(short)
    return values


def short(value: object) -> str:
    """A value as text, without the tail that a float's arithmetic leaves."""
    text = str(value)
    if re.fullmatch(r"-?\d+\.\d+", text):
        return f"{float(text):.6g}"
    return "default" if text in ("nan", "None") else text


def in_words(values: pd.DataFrame) -> list[str]:
    """Each row of `setting_values` as a label, such as `ε=5, K=10`."""
    names = ["" if name == "setting" else f"{_SYMBOLS.get(name, name)}=" for name in values]
    return [", ".join(map("{}{}".format, names, row)) for row in values.to_numpy()]


def _sweep(
    values: pd.DataFrame, loss_km: pd.Series, asked: list[str]
) -> tuple[list[str], list[str]]:
    """The settings to sweep, by default the one that moves the loss most, and those to hold."""
    together: dict[tuple[int, ...], list[str]] = {}  # Settings that change in step count as one.
    for name in values:
        if values[name].nunique() > 1:
            together.setdefault(tuple(pd.factorize(values[name])[0]), []).append(name)
    axes = list(together.values())
    if len(axes) <= 1:
        return axes[0] if axes else list(values), []

    def others(swept: list[str]) -> list[str]:
        return [name for axis in axes for name in axis if name not in swept]

    def span_km(swept: list[str]) -> float:
        return loss_km.groupby([values[name] for name in others(swept)]).agg(np.ptp).max()

    chosen = [name for axis in axes if set(axis) & set(asked) for name in axis]
    swept = chosen or max(axes, key=span_km)
    return swept, others(swept)


def promises(rows: pd.DataFrame) -> pd.Series:
    """Each row's guarantee. One that holds with no ε per km, as along roads, says so."""
    no_eps = rows.reindex(columns=["guarantee_eps_per_km"], fill_value=0).isna().all(axis=1)
    weaker = no_eps & rows["guarantee"].isin(HOLDS)
    return rows["guarantee"].mask(weaker, rows["guarantee"] + " in its own metric")


def curve_name(mechanism: object, held: object) -> str:
    """A mechanism, with the settings that are held along one of its curves."""
    return f"{mechanism} ({held})" if held else str(mechanism)


def at_loss(curve: pd.DataFrame, loss: float | Estimate, column: str = "eie_km") -> Estimate:
    """Interpolate one mechanism's rows of `strongest` at a utility loss in km.

    Nothing is extrapolated. The value is NaN outside the losses tried. Only `eie_km` has an
    interval, for which each resample is interpolated between its own losses. So near an end of the
    curve, where many resamples fall beyond it, there is a value and no interval.
    """
    curve = curve.sort_values("utility_loss_km")
    loss_km = loss.value if isinstance(loss, Estimate) else loss
    value = _interpolate(loss_km, curve["utility_loss_km"], curve[column])
    losses_km = np.column_stack(list(curve["loss_draws_km"]))  # (resamples, settings)
    errors_km = np.column_stack(list(curve["eie_draws_km"]))
    no_interval = Estimate(value, np.full(len(losses_km), np.nan))
    if column != "eie_km" or np.isnan(value):
        return no_interval
    at_km = np.broadcast_to(loss.draws if isinstance(loss, Estimate) else loss, len(losses_km))
    order = np.argsort(losses_km, axis=1)
    losses_km = np.take_along_axis(losses_km, order, axis=1)
    errors_km = np.take_along_axis(errors_km, order, axis=1)
    draws = np.array(list(map(_interpolate, at_km, losses_km, errors_km)))
    return no_interval if np.isnan(draws).mean() > _MOST_MISSING else Estimate(value, draws)


def _interpolate(x: float, known_x: np.ndarray, known_y: np.ndarray) -> float:
    return float(np.interp(x, known_x, known_y, left=np.nan, right=np.nan))
