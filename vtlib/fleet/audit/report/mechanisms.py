"""What each mechanism does, in a sentence that needs no mathematics."""

import inspect
import string
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from vtlib.core.mechanisms.base import Mechanism
from vtlib.fleet.as_sent import AsSent
from vtlib.fleet.released import Released
from vtlib.plot.names import distance

_NOISE = "moves each position in a fresh random direction, by {noise} on average"
DOES = {
    "none": "sends the true position, with no protection",
    "round": "rounds the coordinates to {decimals} decimal places, a step of about {step}",
    "cell": "sends the middle of the vehicle's square, on a grid of {size_km}",
    "h3": "sends the middle of the vehicle's hexagon, on the H3 grid of resolution {resolution}",
    "offset": "shifts all positions of a {per} by the same {km}, in one random direction",
    "coarse": "adds a lasting random shift and sends the middle of a square of {size_km}",
    "trim": "sends nothing while parked, nor within {ends_km} of where a trip starts or ends",
    "split": "cuts the track into pieces of {piece_s} under fresh pseudonyms, {gap_s} apart",
    "pseudonym": "takes a fresh pseudonym for each {per}, and moves no position",
    "probe": (
        "sends true positions in pieces of {piece_s} under fresh pseudonyms, {gap_s} apart and "
        "each shifted in time by up to {shift_s}, only on roads that {min_vehicles} vehicles use, "
        "and never from the area of {cell_nodes} or more junctions where a trip starts or ends"
    ),
    "departures": (
        "sends one report for each departure, with the middle of an area of {cell_nodes} or more "
        "junctions and a time rounded to {slot_s}, under a pseudonym that lasts {pseudonym_days} "
        "day(s)"
    ),
    "less-often": "sends only one position in {every}, and holds back the rest",
    "laplace": _NOISE,
    "paper-laplace": "sends a random point of the roads nearby, almost whatever ε is",
    "remapped-laplace": f"{_NOISE}, and sends the place near that which suits the service best",
    "lp": "draws each report from a table that is worked out to cost the service least",
    "transprotect": "limits each report to the {k} most plausible and useful places",
    "decoy": "sends random places near the vehicle that join up into a plausible drive",
    "drift": "adds a random shift of about {noise} that changes slowly, so it does not average out",
    "filter": "smooths those reports on the vehicle, and sends what suits the service best",
    "clustering": f"repeats its report until the vehicle has gone {{radius_km}}, and then {_NOISE}",
    "predictive": f"repeats a report that is within about {{threshold_km}}, and else {_NOISE}",
    "graph-exponential": "sends a random point of the roads, those nearer by road more often",
    "delta-set": "adds noise that is shaped to cover the places where the vehicle could well be",
}
_RELEASED = (
    "is a file of what your own system sent, whose ways the attacker learns from other vehicles"
)
_OWN = "runs your own code, which vtlib attacks but cannot explain"
_DERIVED: dict[str, tuple[str, Callable[[float], float]]] = {  # Distances, from a setting.
    "noise": ("eps_per_km", lambda eps: 2 / eps),
    "step": ("decimals", lambda decimals: 111.2 / 10**decimals),
}


def describe(mechanism: Mechanism) -> str:
    """What one setting does, with its values."""
    return f"It {'; then it '.join(_steps(mechanism))}."


def _steps(mechanism: Mechanism) -> Iterator[str]:
    if isinstance(mechanism, AsSent):
        yield from _steps(mechanism.mechanism)
    elif isinstance(mechanism, Released):
        yield _RELEASED
    elif not mechanism.built_in():
        own = getattr(mechanism, "_function", type(mechanism))
        docstring = inspect.cleandoc(getattr(own, "func", own).__doc__ or "")
        summary = " ".join(docstring.split("\n\n")[0].split())
        yield f"{_OWN} (it says: “{summary}”)" if summary else _OWN
    else:
        values = mechanism.settings()
        wrapped = [value for value in values.values() if isinstance(value, Mechanism)]
        for link in getattr(mechanism, "links", wrapped):
            yield from _steps(link)
        if does := DOES.get(type(mechanism).name):  # A plain chain adds nothing of its own.
            fields = [field for _, field, _, _ in string.Formatter().parse(does) if field]
            yield does.format(**{field: _in_words(field, values) for field in fields})


def _in_words(field: str, values: Mapping[str, Any]) -> str:
    setting, to_km = _DERIVED.get(field, (field, None))
    value = values.get(setting, "a set amount")
    if isinstance(value, str):
        return value
    if to_km or field.endswith("km"):
        return distance(to_km(value) if to_km else value)
    return f"{value:g} s" if field.endswith("_s") else f"{value:g}"
