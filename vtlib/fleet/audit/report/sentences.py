"""The sentences that only a whole audit has: about tracking, the service and the guarantee."""

import math

import pandas as pd

from vtlib.fleet.audit import wording
from vtlib.fleet.audit.conclusions import Conclusions
from vtlib.fleet.audit.judge import Cause, Row, SettingVerdict
from vtlib.plot.names import attack_name, distance, percent, setting_name, setting_names

_ATTACKS = {
    "report": "believes the report",
    "kalman": "averages over all the reports, with no map",
    "bayes": "weighs each report by where vehicles usually are",
    "vehitrack-1": "rules out places that the vehicle could not have reached",
    "hmm": "finds the likeliest route",
    "vehitrack": "rules out unreachable places, then asks a neural network",
    "smoother": "weighs every route",
    "smoother-live": "weighs every route, using no later report",
    "similar-trips": "follows other vehicles' trips that began and ended alike",
    "given-candidates": "also sees the defence's candidates, so it is not counted as the best",
}
_APART_KM = 0.1  # The two places between which a guarantee's odds are shown.
_USELESS_ODDS = 1e6
TRUE_KM = 0.1  # A report this near on average differs only by the driving within its slot.


def named(row: Row) -> str:
    """A setting's name, with the unit of its ε."""
    if setting_name(row) == "released":  # Its name in the results, which is no noun.
        return "the released file"
    has_unit = pd.notna(row["eps_per_km"]) and "delta-set" not in row["mechanism"]
    return setting_name(row) + (" per km" if has_unit else "")


def seconds(value: float) -> str:
    return f"{value:,.0f} s"


def attack_does(row: Row) -> str:
    if not row["aware"]:
        return "does not know of the defence"
    return _ATTACKS.get(row["attack"], "is your own")


def result(conclusions: Conclusions) -> str:
    """The whole audit in a few words, which must not read as a pass."""
    subject, is_alone = conclusions.subject, len(conclusions.judgement.settings) == 1
    if subject.name in conclusions.facts.released:
        met, missed = "the released file meets", "the released file does not meet"
    elif is_alone:
        met, missed = "the setting tried meets", "the setting tried does not meet"
    else:
        met, missed = "a setting meets", "no setting tried meets"
    if subject.causes == {Cause.FEW_VEHICLES}:
        return "no verdict, as too few vehicles were scored"
    if not subject.meets and subject is conclusions.judgement.to_send:
        return f"{missed} the limits, and drivers can still be picked out"
    if not subject.meets:
        return f"{missed} the limits"
    if any(verdict.leaks for verdict in subject.risks):
        return f"{met} the limits, though it still leaks"
    if any(verdict.is_untested for verdict in subject.risks):
        return f"{met} the limits on what was tested"
    return f"{met} the limits"


def answer(conclusions: Conclusions) -> list[str]:
    """The paragraphs for a terminal."""
    subject, judgement = conclusions.subject, conclusions.judgement
    whose = "On a simulated fleet, with" if conclusions.facts.simulated_fleet else "With"
    said = [
        f"{whose} {named(subject.row)}, {_reports_are_off(subject.row)}.",
        *conclusions.untested_columns,
        f"Tracking: {subject.tracking}. {best_attack(subject)} {told(subject)}".strip(),
        *(wording.risk_line(verdict) for verdict in subject.risks if verdict.row),
        *wording.cells(subject),
        *wording.untested_attacks(subject),
        *conclusions.facts.searches,
        *(f"Warning: {warning}" for warning in wording.warnings(judgement)),
        f"Result: {result(conclusions)}.",
        *wording.advice(judgement),
    ]
    return said + [line for step in conclusions.protect_steps for line in step]


def _reports_are_off(row: Row) -> str:
    if pd.isna(row["report_error_km"]):
        return "nothing is sent during the scored trips"
    return f"a report is {distance(row['report_error_km'])} from the vehicle on average"


def best_attack(setting: SettingVerdict) -> str:
    row = setting.row
    said = (
        f"The best attack tried, which {attack_does(row)} ({attack_name(row)}), gets within "
        f"{distance(row['eie_km'])} on average. It is at most 100 m off "
        f"{percent(row['within_100m'])} of the time."
    )
    if setting.is_overconfident:
        said += " The attacker is overconfident, so a better attack may come much closer."
    return said


def sending(conclusions: Conclusions) -> str:
    """When the vehicles send, under any setting but a released file and `none`."""
    if conclusions.facts.send_parked is None or conclusions.subject.held_s:
        return ""
    said = f"A vehicle sends at most one report every {conclusions.subject.row['interval_s']:g} s"
    if conclusions.facts.send_parked:
        return f"{said}, even while it is parked."
    return f"{said}, and nothing once it has stood for three minutes."


def told(setting: SettingVerdict) -> str:
    """What the tracking attacks are given for free, and so what their error means."""
    if not setting.held_s:
        return ""
    if setting.row["report_error_km"] < TRUE_KM:
        sends = "This setting sends true positions, so the attacks err only where it is silent."
    else:
        sends = "This setting sends no route, so the attacks have to guess one."
    return (
        f"{sends} They are told which reports are one vehicle's and when each was made, so "
        "that short pseudonyms and changed times cannot pass for distance. The limit is the same "
        "as for any setting."
    )


def service(row: Row) -> list[str]:
    """What one setting costs the service, in its own terms."""
    loss = distance(row["utility_loss_km"])
    said = [f"The service's estimate of a driving distance is off by {loss} on average."]
    if pd.notna(loss_s := row["utility_loss_s"]):
        said.append(f"That of a driving time is off by {seconds(loss_s)}.")
    if pd.notna(delay_s := row.get("dispatch_delay_s", math.nan)):
        said.append(
            f"Sending the vehicle that looks nearest delays a pick-up by {seconds(delay_s)}."
        )
    if row.get("sent_share", 1) < 1:
        said.append(f"It receives {percent(row['sent_share'])} of the positions.")
    if pd.notna(filtered_km := row.get("filtered_loss_km", math.nan)):
        gain = "gains nothing"
        if filtered_km < row["utility_loss_km"] and distance(filtered_km) != loss:
            gain = f"cuts the error of a distance to {distance(filtered_km)}"
        said.append(f"Filtering the reports as they arrive {gain}.")
    return said


def promise(row: Row) -> str:
    """What a guarantee that holds is worth, on one report and on ten minutes of them."""
    eps_per_km = row["guarantee_eps_per_km"]
    if row["guarantee"] not in ("proved", "checked") or not eps_per_km > 0:
        return ""
    said = (
        f"Under {named(row)}, one report can shift the odds between two places 100 m apart by a "
        f"factor of {_odds(eps_per_km)}."
    )
    if pd.notna(trip_eps_per_km := row.get("shift_eps_per_km", math.nan)):
        said += f" Between two ten-minute trips 100 m apart, it is {_odds(trip_eps_per_km)}."
    return said


def _odds(eps_per_km: float) -> str:
    exponent = eps_per_km * _APART_KM
    if exponent > math.log(_USELESS_ODDS):
        return "over a million, which is no protection"
    factor = math.exp(exponent)
    return f"up to {factor:.2f}" if factor < 10 else f"up to {factor:,.0f}"


def near_fix(results: pd.DataFrame, best: Row) -> str:
    """How the best attack does on the positions that were measured, not interpolated."""
    rows = results[results["subset"] == "near_fix"]
    rows = rows[(setting_names(rows) == setting_name(best)) & (rows["attack"] == best["attack"])]
    rows = rows[rows["aware"] == best["aware"]]
    if rows.empty:
        return ""
    near, overall = distance(rows["eie_km"].iloc[0]), distance(best["eie_km"])
    error = "the same" if near == overall else f"{near} instead of {overall}"
    return f"On the other positions alone, the best attack's error under {named(best)} is {error}."
