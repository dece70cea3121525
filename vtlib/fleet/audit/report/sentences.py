"""The report's sentences about tracking, the service, the advice and what to doubt."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from vtlib.fleet.audit.report.verdicts import (
    EXPOSED,
    PARTLY,
    UNTESTED,
    WORDS,
    Verdict,
    in_a_row,
    titles,
)
from vtlib.plot.names import DAGGER, attack_name, distance, percent, setting_name, setting_names

FEW_VEHICLES = 10  # Below this, a bootstrap over vehicles gives intervals that are too narrow.
ATTACKS = {
    "report": "believes the report",
    "kalman": "smooths the reports, with no map",
    "bayes": "weighs each report by where vehicles usually are",
    "vehitrack-1": "rules out places that the vehicle could not have reached",
    "hmm": "finds the likeliest route",
    "vehitrack": "rules out unreachable places, then asks a neural network",
    "smoother": "weighs every route",
    "smoother-live": "weighs every route, using no later report",
    "given-candidates": "also sees the defence's candidates, so it is not counted as the best",
}
EACH = "each tested risk"
Row = Any


def named(row: Row) -> str:
    has_unit = pd.notna(row["eps_per_km"]) and "delta-set" not in row["mechanism"]
    return setting_name(row) + " per km" * has_unit


def seconds(value: float) -> str:
    return f"{value:,.0f} s"


def tracking(row: Row, simulated: bool) -> list[str]:
    whose = "On a simulated fleet, with" if simulated else "With"
    return [
        f"{whose} {named(row)}, {reports_are_off(row)}.",
        best_attack(row),
        "The service's estimate of a driving distance is off by "
        f"{distance(row['utility_loss_km'])} on average.",
    ]


def reports_are_off(row: Row) -> str:
    if pd.isna(row["report_error_km"]):
        return "nothing is sent during the scored trips"
    return f"a report is {distance(row['report_error_km'])} from the vehicle on average"


def best_attack(row: Row) -> str:
    doubt = " It is overconfident, so a better attack may come much closer."
    return (
        f"The best attack tried ({attack_name(row)}) gets within {distance(row['eie_km'])} on "
        f"average. It is at most 100 m off {percent(row['within_100m'])} of the time."
    ) + doubt * (row["attack_fit"] == "overconfident")


def service(row: Row) -> list[str]:
    """What one setting costs the service, in its own terms."""
    loss = distance(row["utility_loss_km"])
    time = f", and of a driving time by {seconds(s)}" if (s := row["utility_loss_s"]) >= 0 else ""
    said = [f"The service's estimate of a driving distance is off by {loss} on average{time}."]
    if pd.notna(delay_s := row["dispatch_delay_s"]):
        said.append(
            f"Sending the vehicle that looks nearest delays a pick-up by {seconds(delay_s)}."
        )
    if row["sent_share"] < 1:
        said.append(f"It receives {percent(row['sent_share'])} of the positions.")
    if pd.notna(filtered_km := row["filtered_loss_km"]):
        helps = filtered_km < row["utility_loss_km"] and distance(filtered_km) != loss
        gain = (
            f"cuts the error of a distance to {distance(filtered_km)}" if helps else "gains nothing"
        )
        said.append(f"Filtering the reports as they arrive {gain}.")
    return said


def limits(given: Mapping[str, Any]) -> list[str]:
    """Each limit, as what a setting that meets it does."""
    said = []
    if km := given.get("min_error_km"):
        said.append(f"keeps every attack at least {distance(km)} away on average")
    if (km := given.get("max_loss_km")) is not None:
        said.append(f"costs the service at most {distance(km)}")
    shares = given.get("max_share")
    shares = shares if isinstance(shares, Mapping) else {} if shares is None else {"": shares}
    by_share: dict[float, list[str]] = {}
    for risk, share in shares.items():
        by_share.setdefault(share, []).append(WORDS[risk].title.lower() if risk else EACH)
    for share, risks in by_share.items():
        said.append(f"holds {in_a_row(risks)} to at most {100 * share:g}%")
    return said


def advice(found: Mapping[str, Any], front: pd.DataFrame) -> list[str]:
    if found["setting"] is None:
        return ["No tried setting can be judged, as the attacker is overconfident against each."]
    goal, row = in_a_row(limits(found["limits"])) or "can be judged", front.loc[found["setting"]]
    figures = (
        f"The best attack is {distance(row['eie_km'])} off, and the service's loss is "
        f"{distance(row['utility_loss_km'])}."
    )
    if found["met"]:
        return [f"The cheapest tried setting that {goal} is {named(row)}.", figures]
    return [
        f"No tried setting {goal}, judged on the cautious end of each interval.",
        *["Try more noise, or another mechanism."] * ("max_loss_km" not in found["limits"]),
        f"The nearest is {named(row)}." if len(front) > 1 else f"Only {named(row)} was tried.",
        figures,
        found["unmet"][row.name],
    ]


def heading(found: Mapping[str, Any], front: pd.DataFrame, its: Sequence[Verdict]) -> str:
    """The advice in a few words, which must not read as a pass."""
    if not found["met"]:
        return "none of the settings tried" if len(front) > 1 else "not this setting"
    leaks = any(verdict.level in (EXPOSED, PARTLY) for verdict in its)
    return named(front.loc[found["setting"]]) + ", though it still leaks" * leaks


def unlimited(found: Sequence[Verdict], given: Mapping[str, Any]) -> str:
    """The leaks that the recommendation took no account of."""
    shares = given.get("max_share", {})
    leaking = [v for v in found if v.level in (EXPOSED, PARTLY)]
    free = [v for v in leaking if isinstance(shares, Mapping) and v.row["risk"] not in shares]
    which = "these leaks" if len(free) == len(leaking) else titles(free)
    return f"No limit was set on {which}, so the advice ignores them." if free else ""


def promise(row: Row) -> str:
    """What a guarantee that holds is worth, on one report and on ten minutes of them."""
    eps = row["guarantee_eps_per_km"]
    if row["guarantee"] not in ("proved", "checked") or not eps > 0:
        return ""
    said = (
        f"Under {named(row)}, one report can shift the odds between two places 100 m apart by a "
        f"factor of {_factor(0.1 * eps)}."
    )
    if pd.notna(trip_eps := row.get("shift_eps_per_km")):
        said += f" Between two ten-minute trips 100 m apart, it is {_factor(0.1 * trip_eps)}."
    return said


def _factor(exponent: float) -> str:
    if exponent > math.log(1e6):
        return "over a million, which is no protection"
    return f"up to {math.exp(exponent):,.{2 if exponent < 2.3 else 0}f}"


def warnings(facts: Mapping[str, Any], results: pd.DataFrame, front: pd.DataFrame) -> list[str]:
    """All that may make the figures mislead, the gravest first."""
    said = []
    if wrong := list(front.index[front["attack_fit"] == "overconfident"]):
        said.append(
            f"The attacker is overconfident against {in_a_row(wrong)}: on other vehicles, it was "
            "wrong far more often than it expected to be. It has the wrong model, so the figures "
            f"marked {DAGGER} may overstate privacy, and nothing is recommended on them."
        )
    rows = results[results.reindex(columns=["attack_fit"])["attack_fit"] == "overconfident"]
    rows = rows[rows["aware"] & ~setting_names(rows).isin(wrong)]
    if pairs := list(dict.fromkeys(rows["attack"] + " against " + setting_names(rows))):
        said.append(
            f"Some attacks are overconfident ({in_a_row(pairs)}), so their errors, marked "
            f"{DAGGER}, may overstate privacy. Another attack on the same reports is not."
        )
    if (n := facts["parts"]["targets"]["vehicles"]) < FEW_VEHICLES:
        said.append(
            f"Only {n} vehicle{' was' if n == 1 else 's were'} scored, so the figures may not hold "
            "for the fleet, and the intervals are too narrow. Give the traces of more vehicles."
        )
    # Python's own warnings of overconfidence are said above.
    return said + [note for note in facts["warnings"] if " is overconfident against " not in note]


def untested(
    facts: Mapping[str, Any], results: pd.DataFrame, front: pd.DataFrame, found: Sequence[Verdict]
) -> list[str]:
    """What this audit leaves open, beyond what every audit does."""
    said = [f"{v.words.title}. {v.row['reason']}" for v in found if v.level == UNTESTED]
    measured = {verdict.row["risk"] for verdict in found}
    if skipped := [words.title.lower() for risk, words in WORDS.items() if risk not in measured]:
        said.append(f"These risks were not measured: {in_a_row(skipped)}.")
    if any(verdict.row["risk"] == "rejoined" and verdict.row["n"] for verdict in found):
        said.append(
            "An attacker who rejoins the pseudonyms first, or links them by a driver's usual "
            "routes. It may find more starts, ends, stops and homes."
        )
    if "smoother" not in set(results["attack"]):
        said.append("The smoother, which is usually the strongest tracker, was not run.")
    if (front["attack_fit"] == "").any():
        said.append("Whether the attackers understood the noise was not checked.")
    if facts["simulated_fleet"]:
        said.append("Real drivers. The fleet is simulated.")
    return said


def near_fix(results: pd.DataFrame, best: pd.Series) -> str:
    """How the best attack does on the positions that were measured, not interpolated."""
    rows = results[(results["subset"] == "near_fix") & (setting_names(results) == best.name)]
    rows = rows[(rows["attack"] == best["attack"]) & (rows["aware"] == best["aware"])]
    if rows.empty:
        return ""
    near, overall = distance(rows["eie_km"].iloc[0]), distance(best["eie_km"])
    error = "the same" if near == overall else f"{near} instead of {overall}"
    return f"On the other positions alone, the best attack's error under {named(best)} is {error}."
