"""Which of the settings tried to deploy: the judge's answer, as `vt.recommend` gives it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from vtlib.fleet.audit import wording
from vtlib.fleet.audit.judge import Judgement, SettingVerdict, judge
from vtlib.fleet.audit.limits import Limits, MaxShare
from vtlib.fleet.audit.uses import LIVE
from vtlib.fleet.buyer.measure import MEASURES
from vtlib.fleet.risks.measure import SETTING

_LEAK_COLUMNS = ("risk", "sightings", "share", "share_low", "share_high", "control", "n")


@dataclass(frozen=True, eq=False, repr=False)
class Recommendation:
    """The setting of least loss that meets the limits or, if none has `met` them, the nearest."""

    judgement: Judgement

    @property
    def met(self) -> bool:
        """Whether any setting meets the limits."""
        return self.judgement.met

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each setting, the best first."""
        return pd.DataFrame([_summary(setting) for setting in self.judgement.ranked])

    @property
    def choice(self) -> pd.Series | None:
        """The setting's row of `table`. None if every attacker is overconfident."""
        return self.table.iloc[0] if self.judgement.choice else None

    @property
    def label(self) -> str:
        """The setting's spec, which can be pasted. One that has no spec goes by its name."""
        choice = self.judgement.choice
        return wording.label(choice) if choice else ""

    @property
    def unmet(self) -> tuple[str, ...]:
        """Each limit that the setting misses, in words."""
        return tuple(wording.unmet(self.judgement.ranked[0]))

    @property
    def leaks(self) -> pd.DataFrame:
        """The setting's rows of the risks that are exposed or partly exposed."""
        choice = self.judgement.choice
        rows = [verdict.row for verdict in choice.risks if verdict.leaks] if choice else []
        return pd.DataFrame(rows, columns=list(rows[0] if rows else [*SETTING, *_LEAK_COLUMNS]))

    @property
    def untested(self) -> tuple[str, ...]:
        """What the measurements of the setting leave open, in words."""
        return tuple(wording.untested(self.judgement.ranked[0]))

    @property
    def limits(self) -> dict[str, Any]:
        """The limits that were applied, defaults included."""
        return self.judgement.applied_limits

    def __repr__(self) -> str:
        return " ".join([*wording.advice(self.judgement), *self.untested])


def recommend(
    results: pd.DataFrame,
    risks: pd.DataFrame | None = None,
    *,
    min_error_km: float | None = None,
    max_loss_km: float | None = None,
    max_share: MaxShare = None,
    use: str = LIVE,
) -> Recommendation:
    """Of the settings in `results`, the one of least loss that meets every limit.

    Each limit is judged on the cautious end of its 95% interval. Whatever the limits, a setting
    does not meet them if its attacker is overconfident, if it was scored on under ten vehicles, or
    if at least half of the starts, ends, stops or homes are found.

    Parameters
    ----------
    results : DataFrame
        What `evaluate` returned, or some of its rows.
    risks : DataFrame, optional
        What `risks` returned for the same settings. Without it, the answer says that none was
        tested.
    min_error_km : float, optional
        The least mean error of the strongest attack.
    max_loss_km : float, optional
        The most that the service may lose.
    max_share : float or dict, optional
        The highest share of every risk that was measured. The default is 0.2 for the places and
        `followed`, and for `singled_out` and `rejoined` only if `followed` was not tested. A dict
        gives some risks their own, which must then have been measured, and leaves the others at
        the default.
    use : "live", "traffic" or "demand"
        Whose loss ranks the settings: the service's, the mean of `speed_error` and `flow_error`, or
        what `od_overlap` lacks of 1. For the last two, merge `buyer_measures` into the results.

    Returns
    -------
    Recommendation
        It prints as a paragraph. Check `met` before you use its `choice`.
    """
    limits = Limits.checked(min_error_km, max_loss_km, max_share)
    limits.check_judgeable(with_risks=risks is not None)
    return Recommendation(judge(results, risks, limits, use))


def _summary(setting: SettingVerdict) -> dict[str, Any]:
    row = setting.row
    measured = [verdict.row for verdict in setting.risks if verdict.is_measured]
    worst = max(measured, key=lambda risk: risk["share_high"], default={})
    return {column: row[column] for column in SETTING} | {
        "label": wording.label(setting),
        "attack": row["attack"],
        "eie_km": row["eie_km"],
        "eie_low_km": min(attack["eie_low_km"] for attack in setting.attacks),
        "loss_km": row["utility_loss_km"],
        "loss_high_km": row["utility_loss_high_km"],
        **{name: row[name] for name in MEASURES if name in row},
        "attack_fit": row["attack_fit"],
        "screened": setting.is_screened,
        "worst_risk": worst.get("risk", ""),
        "worst_share_high": worst.get("share_high", math.nan),
        "meets": setting.meets,
        "shortfall": setting.shortfall,
        "unmet": " ".join(wording.unmet(setting)),
    }
