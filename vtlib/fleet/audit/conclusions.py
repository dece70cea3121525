"""An audit's answer: the judge's, with what only the whole run knows. It is verdict.json."""

import math
from dataclasses import dataclass
from typing import Any

from vtlib.fleet.audit import wording
from vtlib.fleet.audit.command import Step, protect_steps
from vtlib.fleet.audit.facts import Facts
from vtlib.fleet.audit.judge import Judgement, Miss, RiskVerdict, SettingVerdict
from vtlib.fleet.buyer.measure import MEASURES

VERDICT_VERSION = 1
_RISK_FIGURES = ("share", "share_low", "share_high", "control", "n", "n_vehicles")
_TRACKING_FIGURES = ("eie_km", "eie_low_km", "eie_high_km", "n_vehicles")


@dataclass(frozen=True)
class Conclusions:
    """What the terminal, the report, the notebook and verdict.json all draw on."""

    judgement: Judgement
    facts: Facts

    @property
    def subject(self) -> SettingVerdict:
        """The setting to open with. A released file is what the fleet sends today, so it leads."""
        ranked = self.judgement.ranked
        files = (each for each in ranked if each.name in self.facts.released)
        return next(files, self.judgement.to_send or ranked[0])

    @property
    def protect_steps(self) -> list[Step]:
        """The commands that apply the setting to send, if there is one and a spec can name it."""
        setting = self.judgement.to_send
        return protect_steps(setting, self.facts) if setting else []

    @property
    def untested_columns(self) -> list[str]:
        """A sentence for each released file whose other columns its recipient sees too."""
        return [
            f"The file '{name}' has other columns, which its recipient sees and which were not "
            f"tested: {wording.in_a_row(columns)}."
            for name, columns in self.facts.released.items()
            if columns
        ]

    @property
    def untested(self) -> list[str]:
        """What this audit leaves open about its subject and its choice."""
        said = [*self.untested_columns, *wording.untested(self.subject)]
        said += wording.untested(self.judgement.ranked[0])
        if self.facts.simulated_fleet:
            said.append("Real drivers were not tested, as the fleet is simulated.")
        return list(dict.fromkeys(said))

    @property
    def warnings(self) -> list[str]:
        said = [*wording.warnings(self.judgement), *self.facts.warnings]
        if self.facts.send_parked is None:  # Only earlier releases did not record it.
            said.append(
                "An earlier vtlib made these measurements. Its attacks were weaker, and it did not "
                "attack the rows that vtlib protect now sends. Run the audit again."
            )
        return said

    def to_json(self) -> dict[str, Any]:
        """The content of verdict.json. docs/report.md describes it."""
        judgement, choice = self.judgement, self.judgement.choice
        tracked_least = None if judgement.met else judgement.to_send
        return {
            "format_version": VERDICT_VERSION,
            "met": judgement.met,
            "choice": choice.spec if choice else None,
            "use": judgement.use,
            "best_against_tracking": tracked_least.spec if tracked_least else None,
            "commands": [step.command for step in self.protect_steps],
            "unmet": wording.unmet(judgement.ranked[0]),
            "untested": self.untested,
            "warnings": self.warnings,
            "limits": judgement.applied_limits,
            "interval_s": _figure(self.subject.row["interval_s"]),
            "send_parked": self.facts.send_parked,
            "settings": [_setting(setting) for setting in judgement.ranked],
        }


def _setting(setting: SettingVerdict) -> dict[str, Any]:
    row = setting.row
    tracking = {"verdict": setting.tracking, "attack": row["attack"], "fit": row["attack_fit"]}
    return {
        "name": setting.name,
        "spec": setting.spec,
        "meets": setting.meets,
        "screened": setting.is_screened,
        "misses": [_miss(miss) for miss in setting.misses],
        "tracking": tracking | {name: _figure(row[name]) for name in _TRACKING_FIGURES},
        "utility_loss_km": _figure(row["utility_loss_km"]),
        **{name: _figure(row.get(name, math.nan)) for name in MEASURES},
        "risks": {verdict.risk: _risk(verdict) for verdict in setting.risks},
    }


def _miss(miss: Miss) -> dict[str, Any]:
    figures = {name: _figure(getattr(miss, name)) for name in ("limit", "measured", "cautious")}
    return {"cause": miss.cause, "risk": miss.risk or None, **figures}


def _risk(verdict: RiskVerdict) -> dict[str, Any]:
    figures = {name: _figure(verdict.row.get(name, math.nan)) for name in _RISK_FIGURES}
    return {"verdict": verdict.level, "reason": verdict.reason, **figures}


def _figure(value: float) -> float | None:
    """JSON has no NaN."""
    return value if math.isfinite(value) else None
