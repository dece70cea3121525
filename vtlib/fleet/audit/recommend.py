"""Which of the settings tried to deploy, given limits on error, loss and risk."""

import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from vtlib.errors import InputError, one_of
from vtlib.fleet.risks.measure import MEANINGS, RISKS, SETTING, SIGHTINGS

MaxShare = float | Mapping[str, float] | None
_OF_RESULTS = [
    *("attack", "aware", "eie_km", "eie_low_km", "attack_fit"),
    *("utility_loss_km", "utility_loss_high_km"),
]
_OF_RISKS = [
    "risk",
    "sightings",
    "share",
    "share_low",
    "share_high",
    "control",
    "n",
    "crowd",
    "reason",
]
OVERCONFIDENT = "Its attacker is overconfident, so its privacy is not known."


@dataclass(frozen=True, eq=False, repr=False)
class Recommendation:
    """The setting of least loss that meets the limits, or if none has `met` them, the nearest."""

    met: bool
    choice: pd.Series | None  # Its row of `table`. None if every attacker is overconfident.
    table: pd.DataFrame  # One row a setting, best first.
    unmet: tuple[str, ...]
    leaks: pd.DataFrame  # The choice's rows of the risks that are clearly above chance.
    untested: tuple[str, ...]
    limits: dict[str, Any]

    @property
    def label(self) -> str:
        return "" if self.choice is None else str(self.choice["label"])

    def __str__(self) -> str:
        if self.choice is None:
            return (
                "Nothing can be recommended: the attacker is overconfident against every setting."
            )
        if self.met:
            said = [f"Of the settings tried, {self.label} meets the limits at the least loss."]
        else:
            said = [f"No setting tried meets the limits. The nearest is {self.label}.", *self.unmet]
        error_km, loss_km = self.choice["eie_km"], self.choice["loss_km"]
        said.append(
            f"The strongest attack is {1000 * error_km:.0f} m off on average, and the service "
            f"loses {1000 * loss_km:.0f} m."
        )
        leaks = [
            f"{_subject(row['risk'])}, {row['share']:.0%} (control {row['control']:.0%})"
            for row in self.leaks.to_dict("records")
        ]
        said += [f"It still leaks: {'; '.join(leaks)}."] * bool(leaks)
        return " ".join([*said, *self.untested])

    __repr__ = __str__


def recommend(
    results: pd.DataFrame,
    risks: pd.DataFrame | None = None,
    *,
    min_error_km: float | None = None,
    max_loss_km: float | None = None,
    max_share: MaxShare = None,
) -> Recommendation:
    """Of the settings in `results`, the one of least loss that meets every limit.

    Each limit is judged on the cautious end of its 95% interval, and the error is the strongest
    attack's. A setting whose attacker is overconfident is never chosen. `max_share` is the highest
    share for every risk that `risks` can show, or a mapping from some risks to theirs.
    """
    limits = checked_limits(min_error_km, max_loss_km, max_share)
    by_setting = dict(_settings("results", results, _OF_RESULTS, "vt.evaluate"))
    shown = {} if risks is None else dict(_settings("risks", risks, _OF_RISKS, "vt.risks"))
    if max_share is not None and risks is None:
        raise InputError("max_share (--max-share) needs the risks. Measure them, or leave it out.")
    rows, details = [], []
    for key, attacks in by_setting.items():
        own = shown.get(key, pd.DataFrame(columns=_OF_RISKS))
        own = own[own["sightings"].isna() | (own["sightings"] == SIGHTINGS)]
        row = _summary(attacks, own[own["n"] > 0])
        misses = list(_misses(row, own, limits))
        unmet = [sentence for _, sentence in misses]
        unmet += [OVERCONFIDENT] * (row["attack_fit"] == "overconfident")
        shortfall = float(sum(size for size, _ in misses))
        rows.append(row | {"meets": not unmet, "shortfall": shortfall, "unmet": " ".join(unmet)})
        details.append((tuple(unmet), own))
    table = pd.DataFrame(rows)
    table = table.assign(unsound=table["attack_fit"] == "overconfident")
    table = table.sort_values(["unsound", "shortfall", "loss_km"], kind="stable")
    (unmet_by_best, own), unsound = details[table.index[0]], table.pop("unsound").iloc[0]
    table = table.reset_index(drop=True)
    if unsound:
        return Recommendation(False, None, table, (OVERCONFIDENT,), own[:0], (), limits)
    choice = table.iloc[0]
    # Times alone can rejoin pseudonyms. The control keeps them, so there it is no measure of luck.
    chance = own["control"].where(own["risk"] != "rejoined", 1 / own["crowd"])
    untested = tuple(_untested(choice, own))
    leaks = own[own["share_low"] > chance]
    return Recommendation(
        bool(choice["meets"]), choice, table, unmet_by_best, leaks, untested, limits
    )


def checked_limits(min_error_km: Any, max_loss_km: Any, max_share: Any) -> dict[str, Any]:
    """The limits that are set, by name."""

    def number(name: str, value: Any, most: float = math.inf) -> float:
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not real or not 0 <= value <= most or math.isinf(value):
            span = "a share from 0 to 1" if most == 1 else "a finite number of 0 or more"
            raise InputError(f"{name} must be {span}, not {value!r}.")
        return float(value)

    given = {"min_error_km": min_error_km, "max_loss_km": max_loss_km}
    limits: dict[str, Any] = {k: number(k, v) for k, v in given.items() if v is not None}
    if isinstance(max_share, Mapping):
        each = {
            one_of("risk", k, RISKS): number(f"max_share of {k}", v, 1)
            for k, v in max_share.items()
        }
        limits |= {"max_share": each} if each else {}
    elif max_share is not None:
        limits["max_share"] = number("max_share", max_share, 1)
    if not limits:
        raise InputError("There is no limit to meet. Give min_error_km, max_loss_km or max_share.")
    return limits


def label_of(row: Mapping[str, Any]) -> str:
    """A setting in a few words."""
    named = {"ε": row["eps_per_km"], "K": row["k"], "α": row["alpha"]}
    values = [f"{name} = {value:g}" for name, value in named.items() if not pd.isna(value)]
    return ", ".join(filter(None, [row["mechanism"], *values, row["setting"]]))


def _settings(
    what: str, frame: Any, columns: list[str], source: str
) -> Iterator[tuple[tuple[Any, ...], pd.DataFrame]]:
    if not isinstance(frame, pd.DataFrame) or {*SETTING, *columns} - set(frame) or frame.empty:
        raise InputError(f"{what} must be one or more rows of {source}, with all their columns.")
    frame = pd.DataFrame(frame[frame["subset"] == "all"] if "subset" in frame else frame)
    for column in {"setting", "attack_fit", "reason"} & set(frame):  # A CSV file reads "" as NaN.
        frame[column] = frame[column].astype(object).fillna("").astype(str)
    keys = frame[SETTING].map(lambda v: f"{v:.9g}" if isinstance(v, numbers.Real) else v)
    return ((key, frame.iloc[at]) for key, at in keys.groupby(SETTING, sort=False).indices.items())


def _summary(attacks: pd.DataFrame, risks: pd.DataFrame) -> dict[str, Any]:
    """As in `strongest`: an attacker who knows more than reports counts only if it is alone."""
    fair = attacks[attacks["attack"] != "given-candidates"]
    attacks = fair if len(fair) else attacks
    best = attacks.iloc[attacks["eie_km"].argmin()]
    fits = set(attacks.loc[attacks["aware"].astype(bool), "attack_fit"]) - {""}
    fits = fits or set(attacks["attack_fit"]) - {""}
    # An attack without beliefs that wins only because the tracker's model is wrong proves nothing.
    fit = "ok" if "ok" in fits else "".join(fits)
    worst = risks.iloc[risks["share_high"].argmax()] if len(risks) else {}
    return {column: best[column] for column in SETTING} | {
        "label": label_of(best),
        "attack": best["attack"],
        "eie_km": best["eie_km"],
        "eie_low_km": attacks["eie_low_km"].min(),
        "loss_km": attacks["utility_loss_km"].max(),
        "loss_high_km": attacks["utility_loss_high_km"].max(),
        "attack_fit": fit,
        "worst_risk": worst.get("risk", ""),
        "worst_share_high": worst.get("share_high", math.nan),
    }


def _misses(
    row: Mapping[str, Any], risks: pd.DataFrame, limits: Mapping[str, Any]
) -> Iterator[tuple[float, str]]:
    """Each limit that a setting misses: by what share of the larger figure, and in words."""

    def apart(a: float, b: float, scale: float) -> tuple[float, str, str]:
        digits = next((d for d in range(6) if f"{a * scale:.{d}f}" != f"{b * scale:.{d}f}"), 6)
        size = 1.0 if math.isnan(a) else abs(a - b) / max(a, b)
        return size, f"{a * scale:.{digits}f}", f"{b * scale:.{digits}f}"

    if "min_error_km" in limits and not row["eie_low_km"] >= limits["min_error_km"]:
        size, low, limit = apart(row["eie_low_km"], limits["min_error_km"], 1000)
        yield size, f"The attacker's error may be as low as {low} m, under the {limit} m asked."
    if "max_loss_km" in limits and not row["loss_high_km"] <= limits["max_loss_km"]:
        size, high, limit = apart(row["loss_high_km"], limits["max_loss_km"], 1000)
        yield size, f"The service's loss may be as high as {high} m, over the {limit} m allowed."
    highest, shown = limits.get("max_share", {}), risks[risks["n"] > 0]
    if not isinstance(highest, dict):
        highest = dict.fromkeys(shown["risk"], highest)
        if shown.empty:
            yield 1.0, "None of its risks was measured, so the highest share cannot be judged."
    for risk, most in highest.items():
        if not len(shares := shown.loc[shown["risk"] == risk, "share_high"]):
            yield 1.0, f"The share of {_subject(risk)} was not measured, so it cannot be judged."
        elif not shares.max() <= most:
            size, high, limit = apart(shares.max(), most, 100)
            yield (
                size,
                f"The share of {_subject(risk)} may be as high as {high}%, over the {limit}% "
                "allowed.",
            )


def _subject(risk: str) -> str:
    return MEANINGS[risk] + f" by {SIGHTINGS} sightings" * (risk == "singled_out")


def _untested(choice: pd.Series, risks: pd.DataFrame) -> Iterator[str]:
    if not choice["attack_fit"]:
        yield "No attack that was run holds beliefs, so none was checked for a wrong model."
    if absent := [risk for risk in RISKS if risk not in set(risks["risk"])]:
        yield f"Not tested: {', '.join(absent)}."
    for risk, reason in risks.loc[risks["n"] == 0, ["risk", "reason"]].to_numpy():
        yield f"The data cannot show {risk}. {reason}"
