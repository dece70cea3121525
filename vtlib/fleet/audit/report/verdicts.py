"""A verdict on each risk, from its share, its control and the unprotected baseline."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from vtlib.fleet.risks.measure import SIGHTINGS
from vtlib.plot.names import DAGGER, distance, percent, setting_names

BASELINE = "none"
MOST = 0.5  # From this share on, a risk is exposed and not partly so.
ROOM = 0.1  # An interval that reaches this far above the control has not ruled out a leak.
EXPOSED, PARTLY, UNCLEAR = "Exposed", "Partly exposed", "Unclear"
GUESSING, UNTESTED = "No better than guessing", "Not tested"
LEVELS = EXPOSED, PARTLY, UNCLEAR, GUESSING, UNTESTED
CLOSER, BEYOND, NO_LIMIT = "Closer than the limit", "Beyond the limit on average", "No limit set"
TIMES = "From times alone"


class Words(NamedTuple):
    title: str
    question: str
    finding: str
    control: str = "By guessing"


WORDS = {
    "trip_start": Words(
        "Trip starts",
        "Can someone tell where a trip began?",
        "finds the start of {share} of trips to within {radius}",
    ),
    "trip_end": Words(
        "Trip ends",
        "Can someone tell where a trip ended?",
        "finds the end of {share} of trips to within {radius}",
    ),
    "stop": Words(
        "Stops",
        "Can someone tell where a vehicle stopped?",
        "finds {share} of the stops of three minutes or more to within {radius}",
    ),
    "home": Words(
        "Homes",
        "Can someone tell where a driver lives?",
        "finds the usual place of departure of {share} of vehicles to within {radius}",
    ),
    "singled_out": Words(
        "Singling out",
        "Can someone pick one driver out of the crowd?",
        "sees a vehicle {sightings:.0f} times on the road, and then picks it out of a crowd of "
        "{crowd:,.0f} in {share} of tries",
        TIMES,
    ),
    "rejoined": Words(
        "Rejoining",
        "Can someone follow a vehicle from one pseudonym to the next?",
        "names the next pseudonym after {share} of the changes",
        TIMES,
    ),
}
Row = Mapping[Any, Any]


class Verdict(NamedTuple):
    row: Row  # Of the risks.
    baseline: Row | None  # The same risk with no protection, if that is another setting.
    overconfident: bool
    by_sightings: Sequence[Row]

    @property
    def words(self) -> Words:
        return WORDS[self.row["risk"]]

    @property
    def mark(self) -> str:
        return f" {DAGGER}" * (self.overconfident and self.level != UNTESTED)

    @property
    def level(self) -> str:
        return self._judged()[0]

    def _judged(self) -> tuple[str, str]:
        """The level, and the sentence that gives the reason for it."""
        row, baseline = self.row, self.baseline
        if not row["n"]:
            return UNTESTED, row["reason"]
        if _beats_chance(row):
            level = EXPOSED if row["share"] >= MOST else PARTLY
            if row["share_low"] <= row["control"]:
                return level, "The times of the reports may be enough for that."
            if baseline is None:
                return level, ""
            if row["share_high"] >= baseline["share_low"]:
                return level, "That is not clearly less than with no protection."
            return level, "That is less than with no protection, but more than by chance."
        if row["share"] >= MOST:
            return EXPOSED, "Guessing may do as well, so the reports are not shown to be the cause."
        if self.overconfident:
            return UNCLEAR, "The attacker has the wrong model, so its failure shows nothing."
        if row["share_high"] > _chance(row) + ROOM:
            return UNCLEAR, "There are too few cases to tell that from guessing, or from a leak."
        if baseline is not None and not _beats_chance(baseline):
            return UNCLEAR, "The attack fails with no protection too, so its failure shows nothing."
        return GUESSING, "Guessing does about as well. A better attack may do more."

    def text(self) -> str:
        row, (level, reason) = self.row, self._judged()
        if level == UNTESTED:
            return reason
        figures = {"share": percent(row["share"]), "radius": distance(row["radius_km"])}
        finding = self.words.finding.format(**{**row, **figures})
        return f"The attacker {finding}. {reason}".strip()

    def line(self) -> str:
        """For a terminal."""
        opening = f"{self.words.title}: {self.level.lower()}."
        if self.level == UNTESTED:
            return f"{opening} {self.row['reason']}"
        figures = [f"Found: {share_span(self.row)}", f"control: {percent(self.row['control'])}"]
        figures += [f"unprotected: {percent(row['share'])}" for row in [self.baseline] if row]
        doubt = " The attacker is overconfident." * self.overconfident
        return f"{opening} {'; '.join(figures)}.{doubt}"


def _chance(row: Row) -> float:
    """The controls on identity keep the reports' times, and those can be a leak themselves."""
    return float(1 / row["crowd"] if WORDS[row["risk"]].control == TIMES else row["control"])


def _beats_chance(row: Row) -> bool:
    return bool(row["share_low"] > _chance(row))


def of_tracking(best: pd.Series, limit_km: float | None) -> str:
    """The verdict on the strongest attack's mean error."""
    if limit_km and best["eie_km"] < limit_km:
        return CLOSER
    if best["attack_fit"] == "overconfident" or best["eie_low_km"] < (limit_km or 0):
        return UNCLEAR
    return BEYOND if limit_km else NO_LIMIT


def share_span(row: Row) -> str:
    """A share with its interval."""
    low, high = percent(row["share_low"]), percent(row["share_high"])
    return percent(row["share"]) + f" ({low} to {high})" * (low != high)


def by_setting(front: pd.DataFrame, risks: pd.DataFrame | None) -> dict[str, list[Verdict]]:
    """The verdicts on each setting of `front`, and on the baseline, which comes first."""
    found: dict[str, list[Verdict]] = {name: [] for name in (BASELINE, *front.index)}
    rows: dict[tuple[str, str], list[Row]] = {}
    if risks is not None:
        for name, row in zip(setting_names(risks), risks.to_dict("records"), strict=True):
            rows.setdefault((name, row["risk"]), []).append(row)

    def judged(each: list[Row]) -> Row:
        return next((row for row in each if row["sightings"] == SIGHTINGS), each[-1])

    for (name, risk), each in rows.items():
        row, unprotected = judged(each), rows.get((BASELINE, risk))
        baseline = judged(unprotected) if unprotected and name != BASELINE else None
        fits = row.get("attack_fit"), front["attack_fit"].get(name)
        baseline = baseline if baseline and baseline["n"] else None
        verdict = Verdict(row, baseline, "overconfident" in fits, each if each[1:] else [])
        found.setdefault(name, []).append(verdict)
    return found


def leaks(verdicts: Sequence[Verdict]) -> list[str]:
    """What one setting still gives away, and where that is not known."""
    if not verdicts:
        return ["No risk to places or identity was measured for it."]
    found = [v for v in verdicts if v.level in (EXPOSED, PARTLY)]
    named = [f"{v.words.title.lower()} ({percent(v.row['share'])})" for v in found]
    said = [f"It still leaks: {in_a_row(named)}."] if named else []
    if not named and (quiet := titles([v for v in verdicts if v.level == GUESSING])):
        said.append(f"The attacks tried showed no leak of {quiet}, but better ones may.")
    return said + summary(verdicts, (UNCLEAR, UNTESTED))


def summary(verdicts: Sequence[Verdict], levels: Sequence[str] = LEVELS) -> list[str]:
    """The risks at each of these levels."""
    found = {level: titles([v for v in verdicts if v.level == level]) for level in levels}
    return [f"{level}: {risks}." for level, risks in found.items() if risks]


def titles(verdicts: Sequence[Verdict]) -> str:
    return in_a_row([verdict.words.title.lower() for verdict in verdicts])


def in_a_row(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if items[1:] else "".join(items)
