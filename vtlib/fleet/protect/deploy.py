"""Fit a mechanism that will be put on vehicles, on only what many vehicles of history share.

A model of all history holds each driver's habits, down to the street outside their home. Whoever
has the saved mechanism could read them off. So history is reduced before anything is learned.
"""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from vtlib.algorithms.ragged import offsets_of, take_rows
from vtlib.core.cache import stream
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.models.drives import simulate_trips
from vtlib.core.models.service import Service
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.pieces import cut_into_pieces
from vtlib.core.roads.subdivide import subdivide
from vtlib.core.traces.splitting import VALIDATION_PREFIX
from vtlib.core.traces.trips import Trips, join
from vtlib.defences.probe import ROAD_USERS, road_users_of
from vtlib.errors import AuditWarning
from vtlib.fleet.protect.saved import NoHistory, parts_of

SHARED_BY = 5  # The fewest vehicles at a node that is learned from: a usual least cell count.
END_RADIUS_KM = (0.1, 0.5)  # It is drawn anew for each end, so that the cuts form no ring.
FEWEST_SHARED_SLOTS = 1000  # With fewer, a model does not even know how fast vehicles drive.
SIMULATED_SLOTS = 5000
DECIMALS = 7  # Of a node's coordinates: 1 cm, which hides how they were computed.


def fit_for_deployment(
    mechanism: Mechanism, history: Trips, seed: int | None = 0, service: Service | None = None
) -> Mechanism:
    """A fitted copy of `mechanism`, as `Protector` deploys it and an audit should measure it.

    Parameters
    ----------
    mechanism : Mechanism
        If any built-in part of it learns from history, it is given `shared_history(history)`.
    history : Trips
        All of history.
    seed : int
        For the training of a neural model.
    service : Service, optional
        A user's own destinations. Never pass `Service.of(history)`, which holds true trip ends.
    """
    learned = {name for part in parts_of(mechanism) for name in part.traits.learns}
    if learned - {ROAD_USERS}:  # Those are counts of many vehicles already.
        history = shared_history(history)
    return mechanism._fitted(history, seed, service)


def shared_history(history: Trips) -> Trips:
    """The stretches of history that tell of many vehicles, and single out none.

    The ends of every trip are cut off. At each node, a vehicle then keeps only as many passes as
    the `SHARED_BY`-th most frequent vehicle makes there. So a node that fewer vehicles pass is left
    out, and one driver's habit stands out at no other. If little is left, simulated trips are
    added, with a warning. The same history always gives the same result.
    """
    if history.fragments or isinstance(history, NoHistory):
        return history
    return history.models.get("shared history", lambda: _reduced(history))


def _reduced(history: Trips) -> Trips:
    rng = stream(0, "shared history", history.fingerprint)  # Unknown to all who lack the history.
    train, validation = (_without_ends(part, rng) for part in history.parts)
    train = train.stretches(_within_quota(train, rng), min_slots=2)
    validation = validation.stretches(np.isin(validation.node, train.node), min_slots=2)
    if train.n_slots < FEWEST_SHARED_SLOTS or not len(validation):
        warnings.warn(
            f"Little of history lies on roads that {SHARED_BY} or more of its vehicles share, so "
            "the mechanism learns from simulated trips too. More history (--history) would lower "
            "its loss.",
            AuditWarning,
            stacklevel=2,
        )
        more_train, more_validation = _simulated(history, rng).parts
        train, validation = join(train, more_train), join(validation, more_validation)
    shared = join(_renamed(train, ""), _renamed(validation, VALIDATION_PREFIX))
    shared = replace(shared, trip=np.arange(len(shared)), dropped={}, notes=(), fragments=True)
    shared.models.put(ROAD_USERS, road_users_of(history))  # No simulated trip makes a road busy.
    return shared


def _without_ends(trips: Trips, rng: np.random.Generator) -> Trips:
    """The stretches that are some way from their trip's start and from its end."""
    xy_km, owner = trips.xy_km, trips.owner
    away = np.ones(trips.n_slots, bool)
    for end in (trips.offsets[:-1], trips.offsets[1:] - 1):
        radius_km = rng.uniform(*END_RADIUS_KM, len(trips))
        away &= np.hypot(*(xy_km - xy_km[end[owner]]).T) > radius_km[owner]
    return replace(trips, tracks={}).stretches(away, min_slots=2)


def _within_quota(trips: Trips, rng: np.random.Generator) -> np.ndarray:
    """Mark the slots of the passes that each vehicle may keep. A pass is one trip at one node."""
    # Each vehicle's trips are taken in one random order, so that those it keeps stay whole.
    order = rng.permutation(len(trips))
    place_in_order = np.argsort(order).astype(np.int64)
    n_nodes = trips.roads.n_nodes
    slot_pass, keys = pd.factorize(place_in_order[trips.owner] * n_nodes + trips.node, sort=True)
    place, node = np.divmod(keys, n_nodes)
    vehicle = pd.factorize(trips.vehicle)[0][order[place]]
    passes = pd.DataFrame({"node": node, "vehicle": vehicle}).groupby(["node", "vehicle"])

    counts = passes.size().sort_values(ascending=False)
    at_rank = counts.groupby("node").nth(SHARED_BY - 1)
    quota = np.zeros(n_nodes, int)
    quota[at_rank.index.get_level_values("node")] = at_rank
    return (passes.cumcount().to_numpy() < quota[node])[slot_pass]


def _simulated(like: Trips, rng: np.random.Generator) -> Trips:
    """Trips between random nodes, which depend on the roads alone."""
    roads = like.roads
    trips = simulate_trips(like, np.ones(roads.n_nodes), roads.time_s, SIMULATED_SLOTS, rng)
    return _renamed(trips, "simulated ")


def _renamed(trips: Trips, prefix: str) -> Trips:
    numbers = pd.factorize(trips.vehicle)[0].astype(str)
    return replace(trips, vehicle=np.char.add(prefix, numbers))


def on_evenly_cut_roads(history: Trips) -> Trips:
    """The same trips, on roads that have extra nodes everywhere.

    Matching adds nodes only around the traces, so saved roads would show where history drove.
    """
    roads = history.roads
    if history.placed_km is None:  # No node was added.
        return history
    cut = subdivide(roads, cut_into_pieces(roads), np.ones(roads.n_edges, bool)).roads
    if cut.n_nodes == roads.n_nodes:
        return history
    # The nodes that were added last must not be told from the others by their numbers.
    even, number = _numbered_by_position(cut)
    placed_km = to_plane_km(even.centre, *history.lat_lon)
    return replace(history, roads=even, node=number[history.node], placed_km=placed_km)


def _numbered_by_position(roads: RoadNetwork) -> tuple[RoadNetwork, np.ndarray]:
    """The same network with its nodes in order from south to north, and each one's new number."""
    lat, lon = np.round(roads.lat, DECIMALS), np.round(roads.lon, DECIMALS)
    nodes = np.lexsort((roads.ids, lon, lat))
    number = np.argsort(nodes).astype(np.int32)
    tail, head = number[roads.tail], number[roads.head]
    edges = np.lexsort((head, tail))
    bend_offsets, bends = take_rows(roads.bend_offsets, edges)
    renumbered = replace(
        roads,
        ids=roads.ids[nodes],
        lat=lat[nodes],
        lon=lon[nodes],
        indptr=offsets_of(np.bincount(tail)),
        head=head[edges],
        length_m=roads.length_m[edges],
        time_s=roads.time_s[edges],
        bend_offsets=bend_offsets,
        bends=roads.bends[bends],
    )
    return renumbered, number
