"""A fitted mechanism as plain arrays: its settings, its roads and its models, but no trip."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any, NoReturn

import numpy as np

from vtlib.core.cache import digest
from vtlib.core.configured import Configured
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.chain import Chain, joined
from vtlib.core.mechanisms.transprotect import TransProtect
from vtlib.core.models import mobility
from vtlib.core.models.mobility import chain_of
from vtlib.core.models.moves import Moves, moves_of
from vtlib.core.models.predictor.model import Predictor
from vtlib.core.models.prior import prior_of
from vtlib.core.models.service import Service
from vtlib.core.names import MECHANISMS
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.store import Arrays, pack, unpack
from vtlib.core.traces.trips import Trips
from vtlib.defences.filtered import Filtered
from vtlib.defences.probe import ROAD_USERS, road_users_of
from vtlib.errors import InputError

KIND, VERSION = "mechanism", 1


class NoHistory(Trips):
    """Roads with no trips on them. It stands in where models are given, or none is needed."""

    @classmethod
    def on(
        cls, roads: RoadNetwork, models: str = "", interval_s: float = 20.0, on_ground: bool = True
    ) -> Trips:
        made = cls.from_nodes(roads, [], interval_s=interval_s)
        made = replace(made, placed_km=np.empty((0, 2)) if on_ground else None)
        vars(made)["fingerprint"] = digest(roads.fingerprint, models, interval_s, on_ground)
        return made

    @property
    def parts(self) -> NoReturn:  # type: ignore[override]
        raise InputError("The mechanism learns from trips, and has none. Give history (--history).")


def parts_of(mechanism: Mechanism) -> Iterator[Mechanism]:
    """Every mechanism inside this one, and itself unless it is a mere chain."""
    if type(mechanism) is Chain:
        for link in mechanism.links:
            yield from parts_of(link)
        return
    if isinstance(base := getattr(mechanism, "base", None), Mechanism):
        yield from parts_of(base)
    yield mechanism


def needs_history(part: Mechanism) -> bool:
    return bool(part.traits.learns) or "fit" in part._overridden()


def needs_roads(part: Mechanism) -> bool:
    return part.traits.needs_nodes or needs_history(part)


def to_arrays(mechanism: Mechanism) -> Arrays:
    notes: dict[str, Any] = {"version": VERSION, "mechanism": _described(mechanism)}
    parts, groups = list(parts_of(mechanism)), dict[str, Any]()
    if any(map(needs_roads, parts)):
        history, wanted = mechanism.history, {name for part in parts for name in part.traits.learns}
        build = {
            "prior": lambda: {"share": prior_of(history)},
            "service": lambda: _as_arrays(mechanism._used_service()),
            "moves": lambda: moves_of(history)._asdict(),
            "mobility": lambda: chain_of(history)._asdict(),
            ROAD_USERS: lambda: {"count": road_users_of(history)},
        }
        groups = {name: build[name]() for name in sorted(wanted)}
        groups["roads"] = history.roads.to_arrays()
        notes["slots"] = {
            "interval_s": history.interval_s,
            "on_ground": history.placed_km is not None,
        }
        for n, part in enumerate(part for part in parts if isinstance(part, TransProtect)):
            if part._given and not isinstance(history, NoHistory):
                raise InputError(
                    "A predictor that you trained holds routes that single vehicles drove. Leave "
                    "it out, and one is trained on what many vehicles share."
                )
            groups |= {f"predictor{n}": part.predictor.to_arrays()} if part.predict else {}
    arrays = {f"{group}.{name}": a for group, own in groups.items() for name, a in own.items()}
    arrays["notes"] = pack(notes)
    if any(isinstance(part, Filtered) for part in parts):
        _check_filters(from_arrays(arrays))
    return arrays


def _check_filters(loaded: Mechanism) -> None:
    """A filter needs its base's likelihood, which for some is learned anew from the trips."""
    reports = Trips.from_nodes(loaded.roads, [[0, 0]])
    for base in (part.base for part in parts_of(loaded) if isinstance(part, Filtered)):
        try:
            base.likelihood(reports.with_positions(reports.xy_km))
        except InputError:
            raise InputError(
                f"The filter learns what {base.name} does from history's trips, which are never "
                "saved. Put +filter straight after the noise, or fit it each time."
            ) from None


def from_arrays(arrays: Arrays) -> Mechanism:
    notes, groups = unpack(arrays["notes"]), dict[str, Any]()
    if notes["version"] > VERSION:
        raise InputError(f"The mechanism has version {notes['version']}. Upgrade vtlib to open it.")
    for name, array in arrays.items():
        group, _, field = name.partition(".")
        groups.setdefault(group, {})[field] = array
    if "roads" not in groups:
        return _built(notes["mechanism"], iter(()))
    roads = RoadNetwork.from_arrays(groups["roads"])
    history = NoHistory.on(roads, digest(*arrays.values()), **notes["slots"])
    if "prior" in groups:
        history.models.put("prior", groups["prior"]["share"])
    if ROAD_USERS in groups:
        history.models.put(ROAD_USERS, groups[ROAD_USERS]["count"])
    for name, kind in (("service", Service), ("moves", Moves), ("mobility", mobility.MarkovChain)):
        if name in groups:
            history.models.put(name, kind(**groups[name]))
    stored = (groups.get(f"predictor{n}") for n in range(len(arrays)))
    predictors = (own and Predictor.from_arrays(own, roads) for own in stored)
    return _built(notes["mechanism"], predictors).fit(history)


def _as_arrays(service: Service) -> dict[str, np.ndarray]:
    return {field.name: getattr(service, field.name) for field in fields(service)}


def _described(mechanism: Mechanism) -> Any:
    """A chain is a list, and any other mechanism its name and settings."""
    if type(mechanism) is Chain:
        return [_described(link) for link in mechanism.links]
    if MECHANISMS.get(type(mechanism).name) is not type(mechanism):
        raise InputError(
            f"{mechanism.name} is your own code, and a saved file holds no code. Name its file in "
            "the spec each time, as in mine.py:Mine."
        )
    settings = Configured.settings(mechanism)  # Its constructor's own arguments.
    base = {"base": _described(settings.pop("base"))} if "base" in settings else {}
    return {"name": type(mechanism).name, "settings": settings} | base


def _built(described: Any, predictors: Iterator[Any]) -> Mechanism:
    if isinstance(described, list) and described:  # An empty chain would send the truth.
        return joined([_built(link, predictors) for link in described])
    kind: Any = MECHANISMS[described["name"]]
    base = [_built(described["base"], predictors)] if "base" in described else []
    given = {"predictor": next(predictors)} if kind is TransProtect else {}
    return kind(*base, **described["settings"], **given)
