"""The judge's answer in sentences. Nothing is decided here."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vtlib.core.evaluation.frontier import OVERCONFIDENT
from vtlib.fleet.audit.judge import (
    MIN_VEHICLES,
    TIMED_RISKS,
    Cause,
    Judgement,
    Level,
    Miss,
    Reason,
    RiskVerdict,
    Row,
    SettingVerdict,
    beats_history,
    has_few_vehicles,
)
from vtlib.fleet.audit.uses import LIVE
from vtlib.fleet.risks.cases import FOLLOWED_KM, SIGHTINGS
from vtlib.fleet.risks.measure import MEANINGS
from vtlib.plot.names import DAGGER, attack_name, distance, percent


class RiskWords(NamedTuple):
    title: str
    question: str
    finding: str  # It completes "The attacker".


RISK_WORDS = {
    "trip_start": RiskWords(
        "Trip starts",
        "Can someone tell where a trip began?",
        "finds the start of {share} of a vehicle's trips to within {radius}",
    ),
    "trip_end": RiskWords(
        "Trip ends",
        "Can someone tell where a trip ended?",
        "finds the end of {share} of a vehicle's trips to within {radius}",
    ),
    "stop": RiskWords(
        "Stops",
        "Can someone tell where a vehicle stopped?",
        "finds {share} of a vehicle's stops of three minutes or more to within {radius}",
    ),
    "home": RiskWords(
        "Homes",
        "Can someone tell where a driver lives?",
        "finds the usual place of departure of {share} of vehicles to within {radius}",
    ),
    "singled_out": RiskWords(
        "Singling out",
        "Can someone pick one driver out of the crowd?",
        "sees a vehicle {sightings:.0f} times on the road, and then picks it out of a crowd of "
        "{crowd:,.0f} in {share} of tries",
    ),
    "rejoined": RiskWords(
        "Rejoining",
        "Can someone follow a vehicle from one pseudonym to the next?",
        "names the next pseudonym after {share} of the changes",
    ),
    "followed": RiskWords(
        "Following",
        "Can someone who sees a vehicle a few times learn where else it went?",
        f"sees a vehicle {SIGHTINGS} times on the road, and in {{share}} of tries then knows over "
        f"{FOLLOWED_KM:g} km of its driving ({{unlocked_km:,.1f}} km on average)",
    ),
}
_REASONS = {
    Reason.NOT_RUN: "It was left out of the risks to measure.",
    Reason.FEW_VEHICLES: (
        f"A verdict takes {MIN_VEHICLES} vehicles, so do not read the lack of one as privacy."
    ),
    Reason.ABOVE_CHANCE: "That is clearly more than by chance.",
    Reason.TIMES_SUFFICE: "The times of the reports may be enough for that.",
    Reason.AS_UNPROTECTED: "That is not clearly less than with no protection.",
    Reason.BELOW_UNPROTECTED: "That is less than with no protection, but more than by chance.",
    Reason.EASY_TO_GUESS: "Guessing may do as well, so the reports are not shown to be the cause.",
    Reason.WRONG_MODEL: "The attacker has the wrong model, so its failure shows nothing.",
    Reason.WIDE_INTERVAL: "There are too few cases to tell that from guessing, or from a leak.",
    Reason.FAILS_UNPROTECTED: (
        "The attack mostly fails with no protection too, so its failure shows nothing."
    ),
    Reason.AT_CHANCE: "Guessing does about as well. A better attack may do more.",
}
_WITHHOLD = "Try a mechanism that withholds more, as noise averages out over many reports."
_NEXT_STEPS = {  # For the causes that more noise is not known to mend.
    Cause.FOUND: _WITHHOLD,
    Cause.EXPOSED: _WITHHOLD,
    Cause.GUESSED: "No noise can meet a limit that is broken without the vehicle's positions.",
    Cause.NOT_MEASURED: "Give traces that can show the risk, or drop the limit on it.",
    Cause.UNRESOLVED: "It takes more vehicles to show that a share is within its limit.",
    Cause.FEW_VEHICLES: "No setting can be recommended until more vehicles are scored.",
    Cause.LATE: "If the recipient can wait, audit for its use: traffic or demand (--use).",
    Cause.SILENT: "Give the traces of more vehicles, or try a mechanism that withholds less.",
    Cause.SCREENED: "Put every attack on it, with audit.confirm.",
}
_MOST_DECIMALS = 6


def in_a_row(items: Iterable[str]) -> str:
    """`a, b and c`."""
    *most, last = list(items) or [""]
    return f"{', '.join(most)} and {last}" if most else last


def vehicles(count: float) -> str:
    return "1 vehicle" if count == 1 else f"{count:,.0f} vehicles"


def titles(risks: Iterable[str]) -> str:
    return in_a_row(RISK_WORDS[risk].title.lower() for risk in risks)


def label(setting: SettingVerdict) -> str:
    """Its spec, which can be pasted, or else its name."""
    return setting.spec or setting.name


def share_with_interval(row: Row) -> str:
    return f"{percent(row['share'])} ({percent(row['share_low'])} to {percent(row['share_high'])})"


def control_name(risk: str) -> str:
    return "From times alone" if risk in TIMED_RISKS else "By guessing"


def reason(verdict: RiskVerdict) -> str:
    if verdict.reason == Reason.NO_CASES:
        return str(verdict.row["reason"])
    return _REASONS[verdict.reason]


def finding(verdict: RiskVerdict) -> str:
    """What the attacker achieved on one risk, and why that earns its verdict."""
    if not verdict.is_measured:
        return reason(verdict)
    row = verdict.row
    figures = {"share": percent(row["share"]), "radius": distance(row["radius_km"])}
    found = RISK_WORDS[verdict.risk].finding.format(**{**row, **figures})
    return f"The attacker {found}. {reason(verdict)}"


def cells(setting: SettingVerdict) -> list[str]:
    """What the public cells of a release give away, if it has any."""
    (home,) = (verdict.row for verdict in setting.risks if verdict.risk == "home")
    said = []
    if not math.isnan(told := home.get("told_cell", math.nan)):
        said.append(f"An attacker who is told the area of each home finds {percent(told)} of them.")
    if not math.isnan(unique := home.get("unique_pairs", math.nan)):
        said.append(
            f"For {percent(unique)} of drivers, no other has the same two areas of home and work, "
            "so whoever knows both may pick out their reports."
        )
    return said


def risk_line(verdict: RiskVerdict) -> str:
    """One risk's verdict and figures, for a terminal."""
    opening = f"{RISK_WORDS[verdict.risk].title}: {verdict.level}."
    if not verdict.is_measured:
        return f"{opening} {reason(verdict)}"
    row = verdict.row
    figures = [
        f"Found: {share_with_interval(row)} over {vehicles(row['n_vehicles'])}",
        f"{control_name(verdict.risk).lower()}: {percent(row['control'])}",
    ]
    if verdict.baseline:
        figures.append(f"unprotected: {percent(verdict.baseline['share'])}")
    return f"{opening} {'; '.join(figures)}."


def risks_by_level(verdicts: Sequence[RiskVerdict], levels: Iterable[Level] = Level) -> list[str]:
    """A sentence for each of these levels that some risk has."""
    named = {level: titles(v.risk for v in verdicts if v.level == level) for level in levels}
    return [f"{level.capitalize()}: {risks}." for level, risks in named.items() if risks]


def leaks(setting: SettingVerdict) -> list[str]:
    """What one setting still gives away, and where that is unclear."""
    leaking = [f"{titles([v.risk])} ({percent(v.row['share'])})" for v in setting.risks if v.leaks]
    said = []
    if leaking:
        said.append(f"It still leaks: {in_a_row(leaking)}.")
    elif quiet := titles(v.risk for v in setting.risks if v.level == Level.GUESSING):
        said.append(f"The attacks tried showed no leak of {quiet}, but better ones may.")
    return said + risks_by_level(setting.risks, [Level.UNCLEAR, Level.TOO_FEW])


def limits(judgement: Judgement) -> str:
    """The limits, as what a setting that meets them does."""
    applied, said = judgement.applied_limits, []
    if km := applied.get("min_error_km"):
        said.append(f"keeps every attack at least {distance(km)} away on average")
    if (km := applied.get("max_loss_km")) is not None:
        said.append(f"costs the service at most {distance(km)}")
    shares = applied.get("max_share", {})
    shares = shares if isinstance(shares, dict) else {"": shares}
    different = dict.fromkeys(shares.values())
    for share in different:
        risks = [risk for risk in shares if shares[risk] == share]
        which = "each tested risk" if risks == [""] else titles(risks)
        said.append(f"holds {which} to at most {100 * share:g}%")
    return in_a_row(said) or "can be judged"


def unmet(setting: SettingVerdict) -> list[str]:
    """A sentence or two for each limit that a setting misses."""
    return [_missed_share(miss) if miss.risk else _missed(miss) for miss in setting.misses]


def _missed(miss: Miss) -> str:
    if miss.cause == Cause.OVERCONFIDENT:
        return "Its attacker is overconfident, so its privacy is not known."
    if miss.cause == Cause.FEW_VEHICLES:
        return f"It was scored on {vehicles(miss.measured)}, and a verdict takes {MIN_VEHICLES}."
    if miss.cause == Cause.NOT_MEASURED:
        return "None of its risks was measured, so the highest share cannot be judged."
    if miss.cause == Cause.LATE:
        minutes = math.ceil(miss.measured / 60)
        return f"It holds reports back for up to {minutes} minutes, so it cannot serve live."
    if miss.cause == Cause.SILENT:
        return "It sends nothing of the scored vehicles, so it is of no use."
    if miss.cause == Cause.SCREENED:
        return "It misses no limit so far, but was only screened: the slow attacks did not run."
    end_m, limit_m = _told_apart(1000 * miss.cautious, 1000 * miss.limit)
    if miss.cause == Cause.COSTLY:
        return f"The service's loss may be as high as {end_m} m, over the {limit_m} m allowed."
    said = f"The attacker's error may be as low as {end_m} m, under the {limit_m} m asked."
    if miss.cause == Cause.GUESSED:
        said += f" Even a guess that uses no report is only {distance(miss.control)} off."
    return said


def _missed_share(miss: Miss) -> str:
    share = f"The share of {MEANINGS[miss.risk]}"
    if miss.risk == "singled_out":
        share += f" by {SIGHTINGS} sightings"
    if miss.cause == Cause.NOT_MEASURED:
        return f"{share} was not tested, so it cannot be judged."
    if miss.cause == Cause.EXPOSED:
        return f"{share} is {percent(miss.measured)}. That is exposed, which no limit excuses."
    end, limit = _told_apart(100 * miss.cautious, 100 * miss.limit)
    said = f"{share} is {percent(miss.measured)}, and may be {end}%. The limit is {limit}%."
    if percent(miss.measured) == f"{end}%":
        said = f"{share} is {end}%. The limit is {limit}%."
    if miss.cause == Cause.GUESSED:
        said += f" {control_name(miss.risk)} it is {percent(miss.control)}."
    return said


def _told_apart(one: float, other: float) -> tuple[str, str]:
    """Two figures, with as few decimals as show that they differ."""
    for decimals in range(_MOST_DECIMALS + 1):
        texts = f"{one:.{decimals}f}", f"{other:.{decimals}f}"
        if texts[0] != texts[1] or math.isnan(one):
            break
    return texts


def next_step(setting: SettingVerdict) -> str:
    """What may help a setting that misses the limits."""
    causes = setting.causes
    if steps := [step for cause, step in _NEXT_STEPS.items() if cause in causes]:
        return " ".join(dict.fromkeys(steps))
    if causes == {Cause.TRACKED}:
        return "Try more noise, or another mechanism."
    if causes == {Cause.COSTLY}:
        return "Try less noise, or another mechanism."
    return "Try another mechanism."


def recommendation(judgement: Judgement) -> str:
    """Which setting meets the limits or comes nearest, with what was not tested in one breath."""
    choice = judgement.choice
    if choice is None:
        return "Nothing can be recommended: the attacker is overconfident against every setting."
    absent = titles(verdict.risk for verdict in choice.risks if verdict.is_untested)
    if judgement.met:
        whose = "The" if judgement.use == LIVE else f"For a buyer of {judgement.use} data, the"
        said = f"{whose} cheapest tried setting that {limits(judgement)} is {label(choice)}"
        return f"{said}, but these risks were not tested: {absent}." if absent else f"{said}."
    said = "No tried setting is shown to meet the limits"
    said += f", and these risks were not tested: {absent}." if absent else "."
    said += f" A setting meets them if it {limits(judgement)}."
    if len(judgement.settings) == 1:
        return f"{said} Only {label(choice)} was tried."
    return f"{said} The nearest is {label(choice)}."


def hides_nobody(judgement: Judgement) -> str:
    """That no live setting hides who drives, and which does best against tracking. Or nothing."""
    if judgement.met or not (best := judgement.to_send):
        return ""
    said = (
        "No live setting tried is shown to hide who drives: someone who has seen a vehicle a few "
        "times may pick out its reports. Treat them as if they carried the driver's name."
    )
    if len(judgement.settings) == 1:
        return said
    return f"{said} Against tracking, {label(best)} does best."


def measure_with_interval(row: Row, name: str) -> str:
    """One of the buyer's measures. Too few vehicles would make its interval too narrow."""
    value, low, high = (row[name + end] for end in ("", "_low", "_high"))
    if row["buyer_vehicles"] < MIN_VEHICLES or f"{low:.0%}" == f"{high:.0%}":
        return f"{value:.0%}"
    return f"{value:.0%} ({low:.0%} to {high:.0%})"


def kept(setting: SettingVerdict, use: str) -> list[str]:
    """What the recipient can still do under one setting."""
    row = setting.row
    if use == LIVE:
        return [f"The service loses {distance(row['utility_loss_km'])}."]
    if math.isnan(setting.loss):
        return ["The scored vehicles make no trip by which to measure what the buyer keeps."]
    if use == "demand":
        said = [
            f"The buyer keeps {measure_with_interval(row, 'od_overlap')} of the pattern of trips "
            f"between zones of {row['zone_km']:g} km, at whatever hour. From other vehicles' "
            f"history alone it would have {row['od_overlap_control']:.0%}."
        ]
    else:
        said = [
            f"The buyer's speeds are off by {measure_with_interval(row, 'speed_error')}, and its "
            f"counts of vehicles on each road by {measure_with_interval(row, 'flow_error')}. From "
            f"other vehicles' history alone they would be off by {row['speed_error_control']:.0%} "
            f"and {row['flow_error_control']:.0%}."
        ]
    if not beats_history(row, use):
        said.append("So here the reports are not clearly worth more than that history.")
    if setting.held_s:
        said.append(f"A report may be held back for {math.ceil(setting.held_s / 60)} minutes.")
    return said


def advice(judgement: Judgement) -> list[str]:
    """The recommendation, what the setting misses and still leaks, and what to try next."""
    said = [recommendation(judgement), hides_nobody(judgement)]
    if setting := judgement.to_send or judgement.choice:
        said.append(f"The best attack is {distance(setting.row['eie_km'])} off on average.")
        said += [*unmet(setting), *leaks(setting), *kept(setting, judgement.use)]
        said.append(what_next(judgement))
    return list(filter(None, said))


def what_next(judgement: Judgement) -> str:
    """What may help, if no setting meets the limits."""
    if judgement.met or not judgement.choice:
        return ""
    if judgement.to_send:
        return "If the recipient wants traffic or demand, and can wait, audit for that (--use)."
    return next_step(judgement.choice)


def untested(setting: SettingVerdict) -> list[str]:
    """What the measurements of one setting leave open."""
    said = []
    if not_run := [v.risk for v in setting.risks if v.reason == Reason.NOT_RUN]:
        said.append(f"These risks were not measured: {in_a_row(not_run)}.")
    for verdict in setting.risks:
        if verdict.is_untested and verdict.row:
            why = _REASONS[Reason.FAILS_UNPROTECTED] if verdict.is_measured else reason(verdict)
            said.append(f"The data cannot show the risk {verdict.risk}. {why}")
    return said + untested_attacks(setting)


def untested_attacks(setting: SettingVerdict) -> list[str]:
    """The attacks that were not tried on one setting, or not checked."""
    said = []
    if not any(attack["attack"] == "smoother" for attack in setting.attacks):
        said.append("The attack smoother, which is usually the strongest tracker, was not run.")
    if setting.is_screened:
        said.append(f"The slow attacks were not run on {label(setting)}, which was only screened.")
    if not setting.row["attack_fit"]:
        said.append("Whether the attackers understood the noise was not checked.")
    return said


def warnings(judgement: Judgement) -> list[str]:
    """What may make the figures mislead, the gravest first."""
    said, settings = [], judgement.settings
    if doubted := [each.name for each in settings if each.is_overconfident]:
        said.append(
            f"The attacker is overconfident against {in_a_row(doubted)}: on other vehicles, it was "
            "wrong far more often than it expected to be. It has the wrong model, so the figures "
            f"marked {DAGGER} may overstate privacy, and nothing is recommended on them."
        )
    weaker = [
        f"{attack_name(attack)} against {each.name}"
        for each in settings
        for attack in each.attacks
        if not each.is_overconfident
        and attack["aware"]
        and attack.get("attack_fit") == OVERCONFIDENT
    ]
    if weaker:
        said.append(
            f"Some attacks are overconfident ({in_a_row(weaker)}), so their errors, marked "
            f"{DAGGER}, may overstate privacy. A stronger attack on the same reports is not."
        )
    if has_few_vehicles(row := settings[0].row):
        said.append(
            f"Only {vehicles(row['n_vehicles'])} could be scored, and a verdict takes "
            f"{MIN_VEHICLES}. The figures may not hold for the fleet. Give the traces of more "
            "vehicles, or attack more trips (--targets)."
        )
    return said
