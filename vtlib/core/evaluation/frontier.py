"""Privacy against utility loss: the strongest attack on each setting, and what follows from it."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from vtlib.core.evaluation.measures import Estimate
from vtlib.core.evaluation.results import SETTING
from vtlib.core.models.configured import check_type, listed
from vtlib.errors import InputError, one_of

_NEEDED = ("mechanism", "eps_per_km", "setting", "subset", "attack", "eie_km", "utility_loss_km")
_SCENE = ("interval_s", "region", "n_reports")  # Rows that differ in these had other targets.
_FILTERED = {
    "utility_loss_km": "filtered_loss_km",
    "utility_loss_low_km": "filtered_loss_low_km",
    "utility_loss_high_km": "filtered_loss_high_km",
    "loss_draws_km": "filtered_draws_km",
}
_SYMBOLS = {"eps_per_km": "ε", "k": "K", "alpha": "α"}


def check_results(results: pd.DataFrame, *columns: str) -> None:
    mend = "Give the table that vt.evaluate returned, or some of its rows."
    check_type("results", results, pd.DataFrame, mend)
    if missing := [name for name in (*_NEEDED, *columns) if name not in results]:
        raise InputError(f"The results have no column {missing[0]!r}. {mend}")


def strongest(results: pd.DataFrame) -> pd.DataFrame:
    """Each setting's row of least mean error over all reports, in order of utility loss.

    `attack_fit` then speaks for the setting. It is `overconfident` if every aware attacker with
    beliefs was, whichever attack erred least: none understood the noise, so a better one may exist.
    The attacker who is given the candidate sets knows more than reports, so it does not count.
    """
    check_results(results)
    rows = results[(results["subset"] == "all") & (results["attack"] != "given-candidates")]
    rows = rows.reset_index(drop=True)
    key = rows.filter(dict.fromkeys([*SETTING, *_SCENE])).replace("", np.nan)
    setting = key.groupby(list(key), dropna=False).ngroup()
    judged = rows.reindex(columns=["attack_fit", "aware"])
    judged = judged[judged["attack_fit"].isin(["ok", "overconfident"])]
    # Aware before unaware, then ok before overconfident: the first of a setting is its verdict.
    judged = judged.sort_values(["aware", "attack_fit"], ascending=[False, True])
    verdict = judged["attack_fit"].groupby(setting).first().to_dict()
    rows = rows.assign(attack_fit=[verdict.get(each, "") for each in setting])
    best = setting[rows["eie_km"].sort_values(kind="stable").index].drop_duplicates().index
    front = rows[rows.index.isin(best)]
    return front.sort_values("utility_loss_km", kind="stable").reset_index(drop=True)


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
    weaker = no_eps & rows["guarantee"].isin(["proved", "checked"])
    return rows["guarantee"].mask(weaker, rows["guarantee"] + " in its own metric")


def curve_name(mechanism: object, held: object) -> str:
    return f"{mechanism} ({held})" if held else str(mechanism)


def at_loss(curve: pd.DataFrame, loss: float | Estimate, column: str = "eie_km") -> Estimate:
    """Interpolate one mechanism's rows of `strongest` at a utility loss in km.

    The value is NaN outside the losses tried. Only `eie_km` has draws; each is interpolated on its
    own losses, along the nearest segment if it falls beyond them, so that none is left out.
    """
    curve = curve.sort_values("utility_loss_km")
    loss_km = loss.value if isinstance(loss, Estimate) else loss
    value = float(np.interp(loss_km, curve["utility_loss_km"], curve[column], np.nan, np.nan))
    x, y = np.stack(list(curve["loss_draws_km"])), np.stack(list(curve["eie_draws_km"]))
    if column != "eie_km" or np.isnan(value):
        return Estimate(value, np.full(x.shape[1], np.nan))
    if len(curve) == 1:
        return Estimate(value, y[0])
    at = loss.draws if isinstance(loss, Estimate) else loss
    order = np.argsort(x, axis=0)
    x, y = np.take_along_axis(x, order, 0), np.take_along_axis(y, order, 0)
    right, draw = np.clip((x < at).sum(axis=0), 1, len(x) - 1), np.arange(x.shape[1])
    x0, x1, y0, y1 = x[right - 1, draw], x[right, draw], y[right - 1, draw], y[right, draw]
    share = np.divide(at - x0, x1 - x0, out=np.zeros(len(draw)), where=x1 > x0)
    return Estimate(value, np.maximum(y0 + share * (y1 - y0), 0))


def cheapest(front: pd.DataFrame, min_error_km: float) -> pd.Series | None:
    """The row of `strongest` with least loss whose mean error is at least `min_error_km`.

    An error that only overconfident attackers vouch for does not count.
    """
    enough = front[(front["eie_km"] >= min_error_km) & (front["attack_fit"] != "overconfident")]
    return enough.iloc[int(np.argmin(enough["utility_loss_km"]))] if len(enough) else None
