"""The paper's claims, each as a measured quantity and the range that the claim puts it in."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vtlib.core.evaluation.frontier import OVERCONFIDENT, strongest
from vtlib.core.evaluation.measures import Estimate
from vtlib.paper.findings import error, loss
from vtlib.paper.measured import (
    PAPER_ATTACKS,
    PAPER_BASES,
    PROTECTED,
    Measured,
    between,
    combined,
    mean,
    percent,
    relative,
)
from vtlib.paper.typeset import DAGGER

TOLERANCE = 0.2  # A published figure stands for any value within this share of it.
NO_IMPACT = 0.05  # The largest relative change that counts as insignificant.
ACCEPTABLE_LOSS = 1.30  # The largest ratio of utility loss that the paper calls acceptable.
PLATEAU_ALPHA = 1e4  # From here on, the appendix says, α changes nothing.
POSITIVE = (0.0, math.inf)
KNOWLEDGE = {False: "unaware", True: "aware"}
RIVALS = ("bayes", "vehitrack-1", "hmm")

# The figures quoted in the paper's text, in percent: (Rome, San Francisco).
BAYES_ABOVE = {
    ("paper-laplace", "vehitrack"): (199.19, 131.81),
    ("paper-laplace", "vehitrack-1"): (2.97, 64.51),
    ("paper-laplace", "hmm"): (156.33, 70.00),
    ("lp", "vehitrack"): (76.10, 95.23),
    ("lp", "vehitrack-1"): (36.60, 28.12),
    ("lp", "hmm"): (36.65, 36.66),
}
VEHITRACK_BELOW = {
    ("3.4", "paper-laplace", "bayes"): (65.54, 56.86),
    ("3.4", "lp", "bayes"): (45.93, 48.78),
    ("5.2 (2)", "paper-laplace", "hmm"): (14.34, 26.66),
    ("5.2 (2)", "lp", "hmm"): (22.22, 38.23),
    ("5.2 (3)", "paper-laplace", "vehitrack-1"): (65.58, 29.03),
    ("5.2 (3)", "lp", "vehitrack-1"): (24.12, 34.37),
}
LONG_BELOW = {"bayes": (51.36, 41.93), "vehitrack-1": (33.33, 25.0), "hmm": (48.56, 29.16)}
ALL_BELOW_IN_ROME = {"bayes": 49.77, "vehitrack-1": 41.41, "hmm": 41.52}
ELIMINATED, ELIMINATED_PROTECTED = (81.69, 89.39), (1.45, 1.59)
RAISED = {"vehitrack": (40.28, 65.77), "vehitrack-1": (18.39, 70.74), "hmm": (119.41, 125.0)}
RAISED_IN_ABSTRACT = {"paper-laplace": (57.75, 57.75), "lp": (27.21, 27.21)}
LOSS_PERCENT = {5.0: (104.0, 107.0), 7.5: (102.0, 107.0), 10.0: (130.0, 107.0)}


class Claim(NamedTuple):
    """One claim of the paper: the quantity that we measured, and the range that it should lie in.

    `source` is the section of the paper, and `measure` says what `ours` is. `bounds` is None for a
    figure published of a city other than the study's.
    """

    source: str
    text: str
    measure: str
    ours: Estimate
    bounds: tuple[float, float] | None = POSITIVE
    published: float = math.nan


def near(published: float) -> tuple[float, float]:
    """The range that a published figure stands for."""
    return published * (1 - TOLERANCE), published * (1 + TOLERANCE)


def verdict(ours: Estimate, bounds: tuple[float, float] | None) -> str:
    """Holds if our whole interval is inside the bounds, and does not if all of it is outside."""
    if math.isnan(ours.value):
        return "not measured"
    if bounds is None:
        return "other city"
    if bounds[0] < ours.low and ours.high < bounds[1]:
        return "holds"
    if ours.high <= bounds[0] or ours.low >= bounds[1]:
        return "does not hold"
    return "unclear"


def claims(measured: Measured) -> list[Claim]:
    """Every claim, in the order of the paper."""
    parts = (_tracking, _long_trips, _budget, _protection, _utility, _operating_point, _sweeps)
    return [claim for part in parts for claim in part(measured)]


def _of_whole(moved: Estimate) -> Estimate:
    """A relative change as a percentage of what it changed from."""
    return combined(lambda share: 100 * (1 + share), moved)


def _sized(
    m: Measured, source: str, text: str, ours: Estimate, published: tuple[float, float]
) -> Claim:
    """The claim that a quantity has the size that the paper gives for the study's city."""
    if m.settings.paper_city is None:
        return Claim(source, text, "size, %", ours, None)
    figure = published[m.settings.paper_city == "sf"]
    return Claim(source, text, "size, %", ours, near(figure), figure)


def _lead(m: Measured, bases: tuple[str, ...], rival: str, subset: str = "all") -> Estimate:
    """The percentage by which VehiTrack errs less than a rival."""
    pairs = [[m.error(b, a, subset=subset) for a in ("vehitrack", rival)] for b in bases]
    return percent(mean([relative(*pair) for pair in pairs]), -1)


def _tracking(m: Measured) -> Iterator[Claim]:
    """How the four attacks rank (sections 3.4 and 5.2)."""
    for base in PAPER_BASES:
        others = [m.error(base, attack) for attack in PAPER_ATTACKS if attack != "bayes"]
        margin = relative(m.error(base, "bayes"), combined(lambda *e: np.max(e, axis=0), *others))
        text = f"Under {base}, bayes has the highest error of the four attacks"
        yield Claim("5.2 (1)", text, "its excess over the next, %", percent(margin))
    for (base, attack), published in BAYES_ABOVE.items():
        excess = percent(relative(m.error(base, "bayes"), m.error(base, attack)))
        text = f"Under {base}, how much more bayes errs than {attack}"
        yield _sized(m, "5.2 (1)", text, excess, published)
    share = percent(m.eliminated(list(PAPER_BASES)))
    text = "Phase 1 eliminates most of the obfuscation range"
    yield Claim("5.2 (1)", text, "share eliminated, %", share, (50, math.inf))
    yield _sized(m, "5.2 (1)", "How much of the range Phase 1 eliminates", share, ELIMINATED)
    for (source, base, rival), published in VEHITRACK_BELOW.items():
        lead = _lead(m, (base,), rival)
        yield Claim(source, f"Under {base}, vehitrack errs less than {rival}", "less by, %", lead)
        text = f"Under {base}, how much less vehitrack errs than {rival}"
        yield _sized(m, source, text, lead, published)


def _long_trips(m: Measured) -> Iterator[Claim]:
    """Whether VehiTrack's lead grows with the length of a trip (section 5.2)."""
    for rival in RIVALS:
        long, overall = _lead(m, PAPER_BASES, rival, "long"), _lead(m, PAPER_BASES, rival)
        text = f"The lead of vehitrack over {rival} is greater on long trips"
        yield Claim("5.2 (3)", text, "greater by, points", combined(np.subtract, long, overall))
        text = f"On long trips, how much less vehitrack errs than {rival}"
        yield _sized(m, "5.2 (3)", text, long, LONG_BELOW[rival])
        if m.settings.paper_city == "rome":
            text = f"On all trips, how much less vehitrack errs than {rival}"
            yield _sized(m, "5.2 (3)", text, overall, (ALL_BELOW_IN_ROME[rival], math.nan))


def _ends(values: tuple[float, ...]) -> tuple[float, float]:
    """The least and greatest value. One value shows no trend, so it is paired with no cell."""
    return min(values), max(values) if len(values) > 1 else -1


def _budget(m: Measured) -> Iterator[Claim]:
    """How error and loss depend on ε (section 5.2)."""
    # The heading of observation (4) says "increase"; its tables and its reasoning say "fall".
    least, most = _ends(m.settings.eps_per_km)
    measure = "fall from the least ε to the greatest, %"
    for base in PAPER_BASES:
        for attack in PAPER_ATTACKS:
            fall = relative(m.error(base, attack, most), m.error(base, attack, least))
            text = f"Under {base}, the error of {attack} falls as ε grows"
            yield Claim("5.2 (4)", text, measure, percent(fall, -1))
        fall = relative(m.loss(base, most), m.loss(base, least))
        yield Claim("5.2 (4)", f"The loss of {base} falls as ε grows", measure, percent(fall, -1))


def _rise(m: Measured, bases: tuple[str, ...], attack: str, aware: bool) -> Estimate:
    """The percentage by which TransProtect raises an attack's error, as a mean over the bases."""
    pairs = [(m.error(b + PROTECTED, attack, aware=aware), m.error(b, attack)) for b in bases]
    return percent(mean([relative(*pair) for pair in pairs]))


def _protection(m: Measured) -> Iterator[Claim]:
    """What TransProtect does to each attack (section 5.3 and the abstract)."""
    # The paper's Rome figures are means of Tables 1 and 2; San Francisco's, of Table 1 alone.
    averaged = PAPER_BASES[:1] if m.settings.paper_city == "sf" else PAPER_BASES
    for aware, knowledge in KNOWLEDGE.items():
        for attack, published in RAISED.items():
            error = f"the error of the {knowledge} {attack}"
            for base in PAPER_BASES:
                text = f"Around {base}, TransProtect raises {error}"
                yield Claim("5.3 (1)", text, "rise, %", _rise(m, (base,), attack, aware))
            text = f"Around {' and '.join(averaged)}, how much TransProtect raises {error}"
            yield _sized(m, "5.3 (1)", text, _rise(m, averaged, attack, aware), published)
        for base, published in RAISED_IN_ABSTRACT.items():
            text = (
                f"Around {base}, how much TransProtect raises the error of the {knowledge} "
                "vehitrack (published as the mean of both cities)"
            )
            yield _sized(m, "abstract", text, _rise(m, (base,), "vehitrack", aware), published)
        share = percent(m.eliminated([base + PROTECTED for base in PAPER_BASES], aware=aware))
        plain = percent(m.eliminated(list(PAPER_BASES)))
        fall = between(plain.value - share.value, plain.low - share.high, plain.high - share.low)
        text = f"With TransProtect, the {knowledge} Phase 1 eliminates less of the range"
        yield Claim("5.3 (1)", text, "less by, points", fall)
        text = f"With TransProtect, how much of the range the {knowledge} Phase 1 eliminates"
        yield _sized(m, "5.3 (1)", text, share, ELIMINATED_PROTECTED)


def _utility(m: Measured) -> Iterator[Claim]:
    """What TransProtect costs the service (section 5.3)."""
    for base in PAPER_BASES:
        ratio = _of_whole(relative(m.loss(base + PROTECTED), m.loss(base)))
        text = f"Around {base}, TransProtect keeps the utility loss acceptable"
        bounds = (-math.inf, 100 * ACCEPTABLE_LOSS)
        yield Claim("5.3 (2)", text, "loss as % of the base's", ratio, bounds)
        text = f"Around {base}, TransProtect reports locations farther from the true one"
        yield Claim("5.3 (2)", text, "farther by, %", _rise(m, (base,), "report", True))
    for eps, published in LOSS_PERCENT.items():
        rises = [relative(m.loss(b + PROTECTED, eps), m.loss(b, eps)) for b in PAPER_BASES]
        text = f"At ε = {eps:g}, the loss with TransProtect as a share of its base's"
        yield _sized(m, "5.3 (2)", text, _of_whole(mean(rises)), published)


def _operating_point(m: Measured) -> Iterator[Claim]:
    """Experiment II again, at settings chosen so that the utility losses are like the paper's."""
    rows, source = m.operating_point, "operating point"
    for base in (base for base in PAPER_BASES if (rows.mechanism == base).any()):
        around = f"At the paper's operating point around {base},"
        plain, guarded = rows[rows.mechanism == base], rows[rows.mechanism == base + PROTECTED]
        for aware, knowledge in KNOWLEDGE.items():
            theirs = error(guarded, attack="vehitrack", aware=aware)
            rise = percent(relative(theirs, error(plain, attack="vehitrack")))
            text = f"TransProtect raises the error of the {knowledge} vehitrack"
            yield Claim(source, f"{around} {text}", "rise, %", rise)
            yield _sized(m, source, f"{around} how much {text}", rise, RAISED_IN_ABSTRACT[base])
        best = strongest(rows)
        rise = percent(
            relative(error(best, mechanism=base + PROTECTED), error(best, mechanism=base))
        )
        doubted = best.mechanism[best.attack_fit == OVERCONFIDENT].isin([base, base + PROTECTED])
        text = f"{around} TransProtect raises the error of the strongest attack"
        yield Claim(source, text + (DAGGER if doubted.any() else ""), "rise, %", rise)
        text = f"{around} TransProtect keeps the utility loss acceptable"
        ratio, bounds = relative(loss(guarded), loss(plain)), (-math.inf, 100 * ACCEPTABLE_LOSS)
        yield Claim(source, text, "loss as % of the base's", _of_whole(ratio), bounds)


def _sweeps(m: Measured) -> Iterator[Claim]:
    """What K and α do (the appendix)."""
    settings = m.settings
    few, many = map(int, _ends(settings.sweep_k))
    light, heavy = _ends(settings.sweep_alpha)

    def with_k(metric: str, base: str, old: int, new: int) -> Estimate:
        ends = [
            mean([m.swept(metric, base, eps, k, settings.alpha) for eps in settings.eps_per_km])
            for k in (new, old)
        ]
        return percent(relative(*ends))

    def with_alpha(metric: str, base: str, old: float, new: float) -> Estimate:
        ends = [
            mean(
                [m.swept(metric, base, settings.eps_per_km[0], k, alpha) for k in settings.sweep_k]
            )
            for alpha in (new, old)
        ]
        return relative(*ends)

    for base in PAPER_BASES:
        name = base + PROTECTED
        for metric, what in (("utility_loss_km", "loss"), ("eie_km", "error")):
            measure = "rise from the least K to the greatest, %"
            rise = with_k(metric, base, few, many)
            yield Claim("appendix", f"The {what} under {name} rises with K", measure, rise)
            measure = "fall from the least α to the greatest, %"
            fall = percent(with_alpha(metric, base, light, heavy), -1)
            yield Claim("appendix", f"The {what} under {name} falls as α grows", measure, fall)
        text = f"Under {name}, K = 15 lets in costlier locations than K = 10"
        yield Claim("appendix", text, "rise in loss, %", with_k("utility_loss_km", base, 10, 15))
        text = f"Under {name}, α = 100 lets in costlier locations than α = 10,000"
        rise = percent(with_alpha("utility_loss_km", base, PLATEAU_ALPHA, 100))
        yield Claim("appendix", text, "rise in loss, %", rise)
        text = f"Under {name}, α beyond 10,000 hardly changes the loss"
        drift = percent(with_alpha("utility_loss_km", base, PLATEAU_ALPHA, 10 * PLATEAU_ALPHA))
        bounds = (-100 * NO_IMPACT, 100 * NO_IMPACT)
        yield Claim("appendix", text, "change up to α = 100,000, %", drift, bounds)
