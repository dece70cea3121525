"""The geometry behind the study's maps.

Every drive here is simulated, even on real streets, so no map shows or stores anybody's trip.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from vtlib.algorithms.geoind import check_geo_ind
from vtlib.algorithms.lp.solver import solve_lp
from vtlib.core.attacks.vehitrack.phase1 import VehiTrack1
from vtlib.core.attacks.vehitrack.phase2 import VehiTrack
from vtlib.core.cache import stream
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.spec import mechanisms_of
from vtlib.core.mechanisms.transprotect import TransProtect
from vtlib.core.models.prior import prior_of
from vtlib.core.models.service import Service
from vtlib.core.models.speeds import hourly_times_s
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.roads.search import reachable
from vtlib.core.store import Arrays, pack
from vtlib.core.traces.trips import Trips
from vtlib.matching.fleet import simulate_fleet, simulate_trips
from vtlib.matching.match import match
from vtlib.paper import charts, maps
from vtlib.plot.maps import streets_km, window_around
from vtlib.plot.style import png

DRIVE_SLOTS = 16
SHOWN_SLOT = 6  # Far enough into the drive for its past to matter.


class Place(Protocol):
    """What an example needs of a `Scene`."""

    @property
    def label(self) -> str: ...
    @property
    def trips(self) -> Trips: ...
    @property
    def history(self) -> Trips: ...


class Sketch(dict[str, np.ndarray]):
    """The streets and points of one map. A notebook shows it as that map."""

    def __init__(self, draw: Callable[[Arrays], Figure], arrays: Arrays) -> None:
        super().__init__(arrays)
        self._draw = draw

    def _repr_png_(self) -> bytes:
        return png(self._draw(self), dpi=110)

    def __repr__(self) -> str:
        return f"<Sketch: {self._draw.__name__}>"


class Example:
    """One simulated drive through a scene. Each method gives the sketch of one map."""

    def __init__(self, scene: Place, seed: int = 0) -> None:
        self.scene, self.history, self.seed = scene, scene.history, seed
        self.roads = self.history.roads
        self._time_s = hourly_times_s(self.history)[0]  # The drive starts at time 0.
        rng = stream(seed, "example")
        drives = simulate_trips(self.history, prior_of(self.history), self._time_s, 400, rng)
        nodes = drives[np.argmax(np.minimum(drives.lengths, DRIVE_SLOTS))].node[:DRIVE_SLOTS]
        self.drive = self._trips([nodes])
        moved = np.flatnonzero(np.diff(nodes, prepend=-1))  # A wait would hide the previous node.
        self.slot = int(moved[np.argmin(np.abs(moved - SHOWN_SLOT))])

    def _trips(self, nodes: list[np.ndarray]) -> Trips:
        return Trips.from_nodes(self.roads, nodes, interval_s=self.history.interval_s)

    def _fitted(self, mechanism: Any) -> Any:
        """As `evaluate` fits it under this seed, so that both use one trained model."""
        (only,) = mechanisms_of(mechanism)
        return only._fitted(self.history, self.seed, None)

    def _reports(self, mechanism: Mechanism, trips: Trips) -> Trips:
        rng = stream(self.seed, "example", mechanism.name)
        return mechanism._observe(trips, rng).reports

    def _sketch(self, draw: Any, shown_km: np.ndarray, arrays: Arrays, **notes: Any) -> Sketch:
        window = window_around(shown_km, 0.08)
        credit = None if self.roads.simulated else "© OpenStreetMap contributors"
        notes |= {"city": self.scene.label, "window": window, "credit": credit}
        single = {name: np.asarray(array, np.float32) for name, array in arrays.items()}
        single |= {"streets": streets_km(self.roads, window), "notes": pack(notes)}
        return Sketch(draw, single)

    def trip_shapes(self) -> Figure:
        """Histograms of the scene's own trips: their lengths, speeds and gaps between fixes."""
        return charts.trip_shapes(self.scene.trips, self.scene.label)

    def network(self) -> Sketch:
        """All streets, and how often history visits each node."""
        xy_km = self.roads.xy_km
        return self._sketch(maps.network, xy_km, {"nodes": xy_km, "prior": prior_of(self.history)})

    def matching(self) -> Sketch:
        """The noisy fixes of another simulated drive, and the slots that they become."""
        fixes = simulate_fleet(self.roads, n_vehicles=1, trips_per_vehicle=5, seed=self.seed)
        trips = match(fixes, self.roads, interval_s=self.history.interval_s)
        trip = trips[np.argmin(np.abs(trips.lengths - DRIVE_SLOTS))]
        during = (fixes.time_s >= trip.time_s[0]) & (fixes.time_s <= trip.time_s[-1])
        fixes_km = to_plane_km(self.roads.centre, fixes.lat[during], fixes.lon[during])
        points = {"fixes": fixes_km, "slots": self.roads.xy_km[trip.node]}
        return self._sketch(maps.matching, np.concatenate(list(points.values())), points)

    def distributions(self, mechanisms: Sequence[Mechanism], n_draws: int = 1000) -> Sketch:
        """Where each mechanism sends the report of one slot, over many repeats of the drive."""
        past = self.drive.node[: self.slot + 1]
        repeats = self._trips([past] * n_draws)
        arrays = {"true": self.roads.xy_km[past]}
        mechanisms = [self._fitted(each) for each in mechanisms_of(mechanisms)]
        for i, mechanism in enumerate(mechanisms):
            last = self._reports(mechanism, repeats).node[repeats.offsets[1:] - 1]
            nodes, counts = np.unique(last, return_counts=True)
            arrays |= {f"nodes_{i}": self.roads.xy_km[nodes], f"share_{i}": counts / n_draws}
        corners = arrays["true"][-1] + [[-1, -1], [1, 1]]
        return self._sketch(maps.distributions, corners, arrays, names=list(map(_name, mechanisms)))

    def attack_and_defence(self, defence: TransProtect, steps: int | None = None) -> Sketch:
        """Figure 1: VehiTrack against a base mechanism, and the same attack against its defence."""
        defence, nodes = self._fitted(defence), {"true": self.drive.node}
        for i, mechanism in enumerate((defence.unaware, defence)):
            reports = self._reports(mechanism, self.drive)
            attack = VehiTrack(steps=steps, aware=mechanism is not defence)
            estimate = attack.fit(self.history, mechanism, seed=self.seed).estimate(reports)
            nodes |= {f"reported_{i}": reports.node, f"estimated_{i}": estimate.node}
        points = {name: self.roads.xy_km[n] for name, n in nodes.items()}
        shown, names = np.concatenate(list(points.values())), [defence.unaware.name, defence.name]
        return self._sketch(maps.attack_and_defence, shown, points, names=names)

    def limit_of_geo_ind(self, gamma_km: float = 0.5) -> Sketch:
        """Figure 2: the nodes within γ of the vehicle, and those that it can have driven to."""
        before, here = self.drive.node[[max(self.slot - 1, 0), self.slot]]
        near = np.array(self.roads.tree.query_ball_point(self.roads.xy_km[here], gamma_km))
        limit_s = 1.5 * self.drive.interval_s  # Slack, because slots are snapped to nodes.
        reached = reachable(self.roads, [before], limit_s, time_s=self._time_s)[0]
        nodes = {"true": np.r_[before, here], "near": near}
        nodes["possible"] = np.intersect1d(near, reached)
        points = {name: self.roads.xy_km[n] for name, n in nodes.items()}
        corners = points["true"][1] + gamma_km * np.array([[-1, -1], [1, 1]])
        return self._sketch(
            maps.limit_of_geo_ind, corners, points, gamma_km=gamma_km, limit_s=limit_s
        )

    def phase_1_steps(self, mechanism: Mechanism, n_steps: int = 3) -> Sketch:
        """Figure 3: Phase 1's sets at successive slots."""
        mechanism = self._fitted(mechanism)
        reports = self._reports(mechanism, self.drive)
        steps = VehiTrack1().fit(self.history, mechanism, seed=self.seed).steps(reports)
        slots = range(max(self.slot - n_steps + 1, 0), self.slot + 1)
        nodes: dict[str, Any] = {}
        for i, slot in enumerate(slots):
            step = steps[slot]
            nodes |= {
                f"true_{i}": self.drive.node[slot],
                f"report_{i}": reports.node[slot],
                f"range_{i}": step.range,
                f"before_{i}": steps[slot - 1].surviving if slot else step.range[:0],
                f"reachable_{i}": step.reachable,
                f"surviving_{i}": step.surviving,
                f"estimate_{i}": step.estimate,
            }
        points = {name: self.roads.xy_km[np.atleast_1d(n)] for name, n in nodes.items()}
        shown = [xy for name, xy in points.items() if not name.startswith("reachable")]
        name = _name(mechanism)
        notes = {"slots": list(slots), "restarted": [bool(steps[s].restarted) for s in slots]}
        return self._sketch(maps.phase_1_steps, np.concatenate(shown), points, name=name, **notes)

    def candidate_sets(self, defences: Sequence[TransProtect]) -> Sketch:
        """Figure 15: each defence's candidates at one slot, over the loss of reporting a node."""
        xy_km, past = self.roads.xy_km, self.drive.node[: self.slot + 1]
        sets = [self._fitted(d).candidates(self.drive)[self.slot] for d in defences]
        loss_km = Service.of(self.history).loss_from_km(past[-1])
        half_km = max(np.abs(xy_km[np.concatenate(sets)] - xy_km[past[-1]]).max(), 0.25)
        around = np.flatnonzero(np.abs(xy_km - xy_km[past[-1]]).max(axis=1) <= half_km + 0.08)
        arrays = {"true": xy_km[past], "nodes": xy_km[around], "loss": loss_km[around]}
        for i, nodes in enumerate(sets):
            arrays |= {f"candidates_{i}": xy_km[nodes], f"loss_{i}": loss_km[nodes]}
        corners = xy_km[past[-1]] + half_km * np.array([[-1, -1], [1, 1]])
        return self._sketch(
            maps.candidate_sets,
            corners,
            arrays,
            names=[f"K = {d.k}, α = {d.alpha:,g}" for d in defences],
        )

    def lp_growth(self, sizes: Sequence[int], eps_per_km: float) -> pd.DataFrame:
        """Solve and check the exact LP on ever more nodes around the vehicle."""
        roads, service = self.roads, Service.of(self.history)
        ranked = np.argsort(roads.distance_km(self.drive.node[self.slot], np.arange(roads.n_nodes)))
        rows = []
        for nodes in (ranked[:n] for n in (sizes[0], *sizes)):  # The first also loads the solver.
            distance_km = roads.distance_km(nodes[:, None], nodes)
            problem = service.loss_km(nodes[:, None], nodes), distance_km
            started_s = time.process_time()
            answer = solve_lp(*problem, prior_of(self.history)[nodes], eps_per_km=eps_per_km)
            seconds = time.process_time() - started_s
            holds = check_geo_ind(answer.matrix, distance_km, eps_per_km=eps_per_km).holds
            n = len(nodes)
            rows.append((n, n * n * (n - 1), seconds, answer.loss_km, answer.gap, holds))
        columns = ["locations", "inequalities", "cpu_s", "loss_km", "duality_gap", "geo_ind_holds"]
        return pd.DataFrame(rows[1:], columns=columns)


def _name(mechanism: Mechanism) -> str:
    eps = mechanism.eps_per_km
    return f"{mechanism.name}, ε = {eps:g}/km" if np.isfinite(eps) else mechanism.name
