"""The one judge: from measurements and limits to each verdict, and to the setting to deploy.

`strongest` says which attack counts and whether it is trusted. Every other decision is made here,
and the answer is plain data. `recommend`, the terminal, the report and the notebook only word it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import pandas as pd

from vtlib.core.evaluation.frontier import OVERCONFIDENT, report_only_rows, strongest
from vtlib.errors import InputError, one_of
from vtlib.fleet.audit.limits import Limits
from vtlib.fleet.audit.uses import LIVE, USES
from vtlib.fleet.risks.cases import NO_CHANGE, SIGHTINGS
from vtlib.fleet.risks.measure import PLACES, RISKS, SETTING, STEPS
from vtlib.plot.names import setting_names

BASELINE = "none"  # The setting whose risks are those with no protection.
TIMED_RISKS = (*STEPS, "followed")  # Their controls keep the reports' times.
MIN_VEHICLES = 10  # With fewer, a bootstrap's interval is too narrow and there is no verdict.
EXPOSED_SHARE = 0.5  # From this share on, a risk is exposed and not partly so.
UNCLEAR_MARGIN = 0.1  # An interval that reaches this far above chance has not ruled out a leak.

_RESULT_COLUMNS = (
    *("attack", "aware", "eie_km", "eie_low_km", "utility_loss_km", "utility_loss_high_km"),
)
_RISK_COLUMNS = (
    *("risk", "sightings", "share", "share_low", "share_high", "control", "n", "crowd", "reason"),
)
Row = Mapping[Any, Any]


class Level(StrEnum):
    """A verdict. None of them is a pass."""

    EXPOSED = "exposed"
    PARTLY_EXPOSED = "partly exposed"
    UNCLEAR = "unclear"
    GUESSING = "no better than guessing"
    TOO_FEW = "too few vehicles"
    UNTESTED = "not tested"
    NOT_APPLICABLE = "does not apply"
    # Of tracking alone:
    CLOSER = "closer than the limit"
    BEYOND = "beyond the limit on average"
    NO_LIMIT = "no limit set"


class Reason(StrEnum):
    """Why a risk has its level."""

    NOT_RUN = "not_run"
    NO_CASES = "no_cases"
    FEW_VEHICLES = "few_vehicles"
    ABOVE_CHANCE = "above_chance"
    TIMES_SUFFICE = "times_suffice"
    AS_UNPROTECTED = "as_unprotected"
    BELOW_UNPROTECTED = "below_unprotected"
    EASY_TO_GUESS = "easy_to_guess"
    WRONG_MODEL = "wrong_model"
    WIDE_INTERVAL = "wide_interval"
    FAILS_UNPROTECTED = "fails_unprotected"
    AT_CHANCE = "at_chance"


class Cause(StrEnum):
    """Why a setting misses the limits."""

    OVERCONFIDENT = "overconfident"  # Its privacy is not known.
    FEW_VEHICLES = "few_vehicles"
    TRACKED = "tracked"  # The attacker may come closer than the limit.
    COSTLY = "costly"  # The service may lose more than the limit.
    FOUND = "found"  # A risk's share may be over its limit.
    EXPOSED = "exposed"  # A place is within its limit, and yet exposed.
    NOT_MEASURED = "not_measured"  # A limit was given for a risk that was not tested.
    GUESSED = "guessed"  # The control breaks the limit too, so no noise can meet it.
    UNRESOLVED = "unresolved"  # The control's interval does, so that it takes more vehicles.
    LATE = "late"  # It holds its rows back, which a live service cannot wait for.
    SILENT = "silent"  # It sends nothing, which no buyer can use.
    SCREENED = "screened"  # It misses nothing so far, but has not faced every attack.


class Miss(NamedTuple):
    """One limit that a setting misses. The figures are in km, or shares if there is a `risk`."""

    cause: Cause
    risk: str = ""
    limit: float = math.nan
    measured: float = math.nan
    cautious: float = math.nan  # The end of the interval that the limit is judged on.
    control: float = math.nan

    @property
    def size(self) -> float:
        """By how much, from 0 to 1, as a share of the larger figure."""
        if math.isnan(self.cautious):
            return 0.0 if self.cause == Cause.SCREENED else 1.0
        if self.cause == Cause.EXPOSED:
            return 1 - EXPOSED_SHARE / self.cautious
        return abs(self.cautious - self.limit) / max(self.cautious, self.limit)

    @property
    def is_for_lack_of_vehicles(self) -> bool:
        """Whether the figure itself is within the limit, and only more vehicles could show that."""
        if self.cause == Cause.UNRESOLVED:
            return self.measured <= self.limit
        return self.cause == Cause.FEW_VEHICLES


@dataclass(frozen=True)
class RiskVerdict:
    """The verdict on one risk under one setting."""

    risk: str
    level: Level
    reason: Reason
    row: Row  # Of the risks' table. It is empty if the risk was not run.
    baseline: Row | None = None  # The same risk with no protection, if that is another setting.
    by_sightings: Sequence[Row] = ()  # For `singled_out`, its row for each number of sightings.

    @property
    def is_measured(self) -> bool:
        return self.level not in (Level.UNTESTED, Level.NOT_APPLICABLE)

    @property
    def is_untested(self) -> bool:
        """Whether a leak could have gone unseen, for lack of cases or of an attack that works."""
        if self.is_measured and self.level != Level.EXPOSED:
            return _is_weak(self.baseline)
        return self.level == Level.UNTESTED

    @property
    def leaks(self) -> bool:
        return self.level in (Level.EXPOSED, Level.PARTLY_EXPOSED)


@dataclass(frozen=True)
class SettingVerdict:
    """All that is decided about one setting."""

    name: str
    row: Row  # Of `strongest`.
    attacks: Sequence[Row]  # The rows of all attacks that count.
    tracking: Level
    risks: Sequence[RiskVerdict]  # One for each of `RISKS`.
    misses: Sequence[Miss]
    loss: float  # To the use that it is judged for.

    @property
    def spec(self) -> str | None:
        """The text that makes this setting again, if there is one."""
        spec = self.row.get("spec")
        return spec if isinstance(spec, str) and spec else None

    @property
    def is_overconfident(self) -> bool:
        return bool(self.row["attack_fit"] == OVERCONFIDENT)

    @property
    def is_screened(self) -> bool:
        """Whether the slow attacks were left out, so that an attacker may come closer."""
        return _is_screened(self.row)

    @property
    def held_s(self) -> float:
        """How long it may hold a row back."""
        return _held_s(self.row)

    @property
    def causes(self) -> set[Cause]:
        return {miss.cause for miss in self.misses}

    @property
    def meets(self) -> bool:
        return not self.misses

    @property
    def shortfall(self) -> float:
        return float(sum(miss.size for miss in self.misses))


@dataclass(frozen=True)
class Judgement:
    """The judge's whole answer."""

    limits: Limits
    settings: Sequence[SettingVerdict]  # In the order in which they were asked for.
    unprotected: Sequence[RiskVerdict]
    use: str = LIVE

    @property
    def ranked(self) -> list[SettingVerdict]:
        """The best first: trusted, then nearest to the limits, then of least loss."""
        return sorted(self.settings, key=lambda each: (not each.meets, _promise(each)))

    @property
    def choice(self) -> SettingVerdict | None:
        """The setting to deploy or, unless it is `met`, the nearest. None if none is trusted."""
        best = self.ranked[0]
        return None if best.is_overconfident else best

    @property
    def met(self) -> bool:
        return self.ranked[0].meets

    @property
    def best_against_tracking(self) -> SettingVerdict | None:
        """Where no live setting hides who drives, the one that keeps the attacker furthest off."""
        live = [each for each in self.settings if Cause.LATE not in each.causes]
        if self.use != LIVE or not all(map(_shows_who_drives, live)):
            return None
        unfit = {Cause.OVERCONFIDENT, Cause.FEW_VEHICLES, Cause.COSTLY}
        fit = [each for each in live if not each.causes & unfit and each.name != BASELINE]
        return max(fit, key=lambda each: each.row["eie_km"], default=None)

    @property
    def to_send(self) -> SettingVerdict | None:
        """The setting that meets the limits, or else the best against tracking."""
        best = self.choice if self.met else self.best_against_tracking
        return None if best is None or best.is_screened else best

    @property
    def next_to_attack(self) -> SettingVerdict | None:
        """The screened setting that the answer would rest on, if it stood up to every attack."""
        best = self.best_against_tracking or min(self.settings, key=_promise)
        return best if best.is_screened else None

    @property
    def applied_limits(self) -> dict[str, Any]:
        """The limits that are set, with the default for each other harm that was measured."""
        limits = self.limits
        if limits.max_share is not None and not limits.named_risks:
            return limits.given
        measured = {
            verdict.risk
            for each in self.settings
            for verdict in each.risks
            if verdict.is_measured and verdict.risk in _limited(each.risks, limits)
        }
        limited = [risk for risk in RISKS if risk in measured or risk in limits.named_risks]
        shares = {risk: limits.share(risk) for risk in limited}
        return limits.given | ({"max_share": shares} if shares else {})


def _promise(setting: SettingVerdict) -> tuple[bool, bool, float, float]:
    """A key that ranks a screened setting as if the other attacks would do no better."""
    misses = bool(setting.causes - {Cause.SCREENED})
    loss = math.inf if math.isnan(setting.loss) else setting.loss
    return setting.is_overconfident, misses, setting.shortfall, loss


def _shows_who_drives(setting: SettingVerdict) -> bool:
    """Whether it misses a limit on identity, and an attack on identity clearly works."""
    misses = any(miss.risk in TIMED_RISKS for miss in setting.misses)
    return misses and any(each.leaks for each in setting.risks if each.risk in TIMED_RISKS)


def judge(
    results: pd.DataFrame, risks: pd.DataFrame | None, limits: Limits, use: str = LIVE
) -> Judgement:
    """Judge every setting of `results`, which is from `evaluate`, with its rows of `risks`.

    Each limit is judged on the cautious end of its 95% interval.
    """
    _check_table("results", results, _RESULT_COLUMNS, "vt.evaluate")
    if not set(USES[one_of("use", use, USES)].columns) <= set(results):
        raise InputError(
            f"The use {use} is judged by what its buyer loses. Give "
            "results.merge(vt.buyer_measures(...)), for the same mechanisms."
        )
    if "subset" not in results:
        results = results.assign(subset="all")
    attacks = _by_setting(report_only_rows(results))
    if not attacks:
        raise InputError("No attack saw reports alone. Add one, such as smoother (--attack).")
    front = _by_setting(strongest(results).sort_values("eie_km", kind="stable"))
    shares: dict[str, list[Row]] = {}
    if risks is not None:
        _check_table("risks", risks, _RISK_COLUMNS, "vt.risks")
        shares = _by_setting(risks)
    run = {row["risk"] for name in attacks for row in shares.get(name, [])}

    settings = []
    for name, own in attacks.items():
        best = front[name][0]
        is_trusted = best["attack_fit"] != OVERCONFIDENT
        unprotected = shares.get(BASELINE, []) if name != BASELINE else []
        verdicts = _risk_verdicts(shares.get(name, []), unprotected, is_trusted)
        misses = [*_tracking_misses(best, own, limits), *_risk_misses(verdicts, run, limits)]
        misses += _use_misses(best, use)
        if _is_screened(best) and not misses:
            misses.append(Miss(Cause.SCREENED))
        tracking, loss = _tracking_level(best, misses, limits), USES[use].loss(best)
        settings.append(SettingVerdict(name, best, own, tracking, verdicts, misses, loss))
    return Judgement(limits, settings, _risk_verdicts(shares.get(BASELINE, []), [], True), use)


def _check_table(what: str, table: Any, columns: Sequence[str], source: str) -> None:
    if not isinstance(table, pd.DataFrame) or {*SETTING, *columns} - set(table) or table.empty:
        raise InputError(f"{what} must be one or more rows of {source}, with all their columns.")


def _by_setting(table: pd.DataFrame) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {}
    for name, row in zip(setting_names(table), table.to_dict("records"), strict=True):
        rows.setdefault(name, []).append(row)
    return rows


def has_few_vehicles(row: Row) -> bool:
    """Whether a row of the results or the risks rests on too few vehicles for a verdict."""
    return bool(row.get("n_vehicles", MIN_VEHICLES) < MIN_VEHICLES)


def _is_screened(row: Row) -> bool:
    return bool(row.get("screened", False) == 1)  # A table that lacks the column joins as NaN.


def _held_s(row: Row) -> float:
    held_s = row.get("held_s", 0.0)
    return 0.0 if pd.isna(held_s) else float(held_s)


def beats_history(row: Row, use: str) -> bool:
    """Whether a buyer clearly does better with the reports than without, on some measure."""
    if use == "demand":
        return bool(row["od_overlap_low"] > row["od_overlap_control"])
    return any(row[f"{name}_high"] < row[f"{name}_control"] for name in USES[use].columns)


def _use_misses(best: Row, use: str) -> Iterator[Miss]:
    """What makes a setting useless, however well it protects."""
    if use == LIVE and _held_s(best):
        yield Miss(Cause.LATE, measured=_held_s(best))
    if use != LIVE and best.get("sent_share") == 0:
        yield Miss(Cause.SILENT)


def _tracking_misses(best: Row, attacks: Sequence[Row], limits: Limits) -> Iterator[Miss]:
    """What speaks against a setting in its results, whose strongest attack is `best`."""
    if best["attack_fit"] == OVERCONFIDENT:
        yield Miss(Cause.OVERCONFIDENT)
    if has_few_vehicles(best):
        yield Miss(Cause.FEW_VEHICLES, limit=MIN_VEHICLES, measured=best["n_vehicles"])
    if least_km := limits.min_error_km:
        # Another attack's interval may reach lower than the strongest one's.
        low_km = min(attack["eie_low_km"] for attack in attacks)
        control_km = best.get("control_error_km", math.nan)
        if control_km < least_km:
            low_km = min(low_km, control_km)
            yield Miss(Cause.GUESSED, "", least_km, best["eie_km"], low_km, control_km)
        elif not low_km >= least_km:
            yield Miss(Cause.TRACKED, "", least_km, best["eie_km"], low_km)
    loss_km, high_km = best["utility_loss_km"], best["utility_loss_high_km"]
    if limits.max_loss_km is not None and not high_km <= limits.max_loss_km:
        yield Miss(Cause.COSTLY, "", limits.max_loss_km, loss_km, high_km)


def _tracking_level(best: Row, misses: Sequence[Miss], limits: Limits) -> Level:
    if has_few_vehicles(best):
        return Level.TOO_FEW
    if best["eie_km"] < (limits.min_error_km or 0):
        return Level.CLOSER
    doubts = Cause.OVERCONFIDENT, Cause.TRACKED, Cause.GUESSED
    if any(miss.cause in doubts and not miss.risk for miss in misses):
        return Level.UNCLEAR
    return Level.BEYOND if limits.min_error_km else Level.NO_LIMIT


def _risk_verdicts(
    rows: Sequence[Row], unprotected: Sequence[Row], is_trusted: bool
) -> list[RiskVerdict]:
    """A verdict on each of `RISKS`, from one setting's rows and those with no protection."""
    verdicts = []
    for risk in RISKS:
        row, baseline = _row_to_judge(rows, risk), _row_to_judge(unprotected, risk)
        if row is None:
            verdicts.append(RiskVerdict(risk, Level.UNTESTED, Reason.NOT_RUN, {}))
            continue
        if baseline is not None and not baseline["n"]:
            baseline = None
        level, reason = _risk_level(row, baseline, is_trusted)
        same_risk = [each for each in rows if each["risk"] == risk]
        by_sightings = same_risk if len(same_risk) > 1 else []
        verdicts.append(RiskVerdict(risk, level, reason, row, baseline, by_sightings))
    return verdicts


def _row_to_judge(rows: Sequence[Row], risk: str) -> Row | None:
    for row in rows:
        if row["risk"] == risk and (pd.isna(row["sightings"]) or row["sightings"] == SIGHTINGS):
            return row
    return None


def _risk_level(row: Row, baseline: Row | None, is_trusted: bool) -> tuple[Level, Reason]:
    if not row["n"]:
        is_gap = row["reason"] != NO_CHANGE  # Under one pseudonym, there is nothing to rejoin.
        return Level.UNTESTED if is_gap else Level.NOT_APPLICABLE, Reason.NO_CASES
    if has_few_vehicles(row):
        return Level.TOO_FEW, Reason.FEW_VEHICLES
    is_mostly_found = row["share"] >= EXPOSED_SHARE
    if _beats_chance(row):
        level = Level.EXPOSED if is_mostly_found else Level.PARTLY_EXPOSED
        if row["share_low"] <= row["control"]:
            return level, Reason.TIMES_SUFFICE
        if baseline is None:
            return level, Reason.ABOVE_CHANCE
        if row["share_high"] >= baseline["share_low"]:
            return level, Reason.AS_UNPROTECTED
        return level, Reason.BELOW_UNPROTECTED
    if is_mostly_found:
        return Level.EXPOSED, Reason.EASY_TO_GUESS
    # No leak was shown. A failed attack is no privacy, so look for what else made it fail.
    if not is_trusted:
        return Level.UNCLEAR, Reason.WRONG_MODEL
    if _is_weak(baseline):
        return Level.UNCLEAR, Reason.FAILS_UNPROTECTED
    if row["share_high"] > _chance(row) + UNCLEAR_MARGIN:
        return Level.UNCLEAR, Reason.WIDE_INTERVAL
    return Level.GUESSING, Reason.AT_CHANCE


def _chance(row: Row) -> float:
    """The share that luck gives. A control that keeps the times can be a leak itself."""
    return float(1 / row["crowd"] if row["risk"] in TIMED_RISKS else row["control"])


def _beats_chance(row: Row) -> bool:
    return bool(row["share_low"] > _chance(row))


def _is_weak(baseline: Row | None) -> bool:
    """Whether an attack fails even with no protection. Harms should then be mostly done."""
    if baseline is None:
        return False
    if baseline["risk"] not in STEPS:
        return bool(baseline["share"] < EXPOSED_SHARE)
    return not _beats_chance(baseline)


def _limited(verdicts: Sequence[RiskVerdict], limits: Limits) -> list[str]:
    """The risks that have a limit. By default the steps have none, unless `followed` is unknown."""
    is_one_share = limits.max_share is not None and not limits.named_risks
    if is_one_share or any(v.risk == "followed" and v.is_untested for v in verdicts):
        return list(RISKS)
    return [risk for risk in RISKS if risk not in STEPS or risk in limits.named_risks]


def _risk_misses(verdicts: Sequence[RiskVerdict], run: set[str], limits: Limits) -> Iterator[Miss]:
    """What speaks against a setting in its risks. `run` are those that were run on any setting."""
    is_one_share = limits.max_share is not None and not limits.named_risks
    if is_one_share and not any(verdict.is_measured for verdict in verdicts):
        yield Miss(Cause.NOT_MEASURED)
        return
    limited = _limited(verdicts, limits)
    for verdict in (each for each in verdicts if each.risk in limited):
        risk, limit = verdict.risk, limits.share(verdict.risk)
        has_no_answer = verdict.is_untested or not verdict.is_measured
        was_skipped = verdict.reason == Reason.NOT_RUN and risk in run  # Unlike by its rivals.
        if verdict.is_measured and (cause := _cause_of_miss(verdict.row, limit)):
            figures = (verdict.row[column] for column in ("share", "share_high", "control"))
            yield Miss(cause, risk, limit, *figures)
        elif was_skipped or (has_no_answer and risk in limits.named_risks):
            yield Miss(Cause.NOT_MEASURED, risk, limit)


def _cause_of_miss(row: Row, limit: float) -> Cause | None:
    if row["share_high"] <= limit:
        is_exposed = row["risk"] in PLACES and row["share"] >= EXPOSED_SHARE  # No limit excuses it.
        return Cause.EXPOSED if is_exposed else None
    # Ever more noise brings a share down to its control, and no further.
    if row["control"] > limit:
        return Cause.GUESSED
    if row["share_low"] <= limit < row.get("control_high", 0):
        return Cause.UNRESOLVED
    return Cause.FOUND
