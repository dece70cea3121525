"""One simulated drive through a study's city, for its maps.

Every drive here is simulated, even on real streets, so no map shows or stores anybody's trip.
"""

import math
import time
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from vtlib.algorithms.geoind import check_geo_ind
from vtlib.algorithms.lp.solver import solve_lp
from vtlib.core.attacks.vehitrack.phase1 import VehiTrack1
from vtlib.core.attacks.vehitrack.phase2 import VehiTrack
from vtlib.core.cache import stream
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.spec import mechanisms_of
from vtlib.core.mechanisms.transprotect import TransProtect
from vtlib.core.models.drives import simulate_trips
from vtlib.core.models.prior import prior_of
from vtlib.core.models.service import Service
from vtlib.core.models.speeds import hourly_times_s
from vtlib.core.roads.geo import to_plane_km
from vtlib.core.roads.search import reachable
from vtlib.core.store import Arrays, pack
from vtlib.core.traces.trips import Trips
from vtlib.matching.fleet import simulate_fleet
from vtlib.matching.match import match
from vtlib.plot.maps import draw_streets, streets_km, window_around
from vtlib.plot.style import BLUE, INK, ORANGE, RED, plain, styled, subplots

DRIVE_SLOTS = 16
SHOWN_SLOT = 6  # Far enough into the drive for its past to matter.
_N_DRIVES = 400  # To choose a long enough one from.
_MARGIN_KM = 0.08  # Around what a map shows.
_SLACK = 1.5  # On the time of a slot, because slots are snapped to nodes.


class Place(Protocol):
    """What an example needs of a `Scene`."""

    @property
    def label(self) -> str: ...
    @property
    def trips(self) -> Trips: ...
    @property
    def history(self) -> Trips: ...


class Example:
    """One simulated drive through a scene, and one slot of it to look at closely.

    The first four methods draw figures. The next four give the *sketch* of one of the paper's maps:
    its streets and its named points in km, which `study.keep_sketch` stores for a cell to draw.
    """

    def __init__(self, scene: Place, seed: int = 0) -> None:
        self.scene, self.history, self.seed = scene, scene.history, seed
        self.roads = self.history.roads
        self._time_s = hourly_times_s(self.history)[0]  # The drive starts at time 0.
        rng = stream(seed, "example")
        drives = simulate_trips(self.history, prior_of(self.history), self._time_s, _N_DRIVES, rng)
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

    @property
    def _credit(self) -> str | None:
        return None if self.roads.simulated else "© OpenStreetMap contributors"

    def _draw_streets(self, axes: Sequence[Axes], shown_km: np.ndarray) -> None:
        window = window_around(shown_km, _MARGIN_KM)
        streets = streets_km(self.roads, window)
        for ax in axes:
            draw_streets(ax, streets, window, credit=self._credit)
            ax.label_outer()

    def _sketch(self, shown_km: np.ndarray, points: Arrays, **notes: Any) -> Arrays:
        window = window_around(shown_km, _MARGIN_KM)
        notes |= {"city": self.scene.label, "window": window, "credit": self._credit}
        sketch = {name: np.asarray(array, np.float32) for name, array in points.items()}
        return sketch | {"streets": streets_km(self.roads, window), "notes": pack(notes)}

    @styled()
    def trip_shapes(self) -> Figure:
        """Histograms of the scene's own trips: their lengths, speeds and gaps between fixes."""
        trips = self.scene.trips
        moves_km = trips.roads.distance_km(trips.node[:-1], trips.node[1:])[trips.step[1:] > 0]
        panels = [  # The values, the width of a bin, and the two labels.
            (trips.lengths, 2, "Reports in a trip", "Trips (%)"),
            (1000 * moves_km, 25, "Distance between slots (m)", "Slots (%)"),
            (trips.fix_gap_s, 1, "Time to the nearest fix (s)", "Slots (%)"),
        ]
        figure, axes = subplots(1, len(panels), size=(10, 3.1))
        for ax, (values, width, x_label, y_label) in zip(axes, panels, strict=True):
            edges = np.arange(0, np.quantile(values, 0.995) + 2 * width, width)
            shares = 100 * np.histogram(values, edges)[0] / len(values)
            ax.stairs(shares, edges, fill=True, color=BLUE)
            ax.set(xlabel=x_label, ylabel=y_label)
        figure.suptitle(plain(self.scene.label))
        return figure

    @styled()
    def network(self) -> Figure:
        """All streets, and how often history visits each node."""
        prior = prior_of(self.history)
        order = np.argsort(prior)  # The busiest last, so that they lie on top.
        figure, ax = subplots(size=(7, 6))
        self._draw_streets([ax], self.roads.xy_km)
        area = np.clip(15_000 / len(order), 1, 25)
        east, north = self.roads.xy_km[order].T
        dots = ax.scatter(east, north, area, prior[order], norm=LogNorm(), cmap="viridis_r", lw=0)
        figure.colorbar(dots, label="Prior probability of a node", shrink=0.8)
        figure.suptitle(plain(f"{self.scene.label}: where the fleet drives"))
        return figure

    @styled()
    def matching(self) -> Figure:
        """The noisy fixes of another simulated drive, and the slots that they become."""
        fixes = simulate_fleet(self.roads, n_vehicles=1, trips_per_vehicle=5, seed=self.seed)
        trips = match(fixes, self.roads, interval_s=self.history.interval_s)
        trip = trips[np.argmin(np.abs(trips.lengths - DRIVE_SLOTS))]
        during = (fixes.time_s >= trip.time_s[0]) & (fixes.time_s <= trip.time_s[-1])
        fixes_km = to_plane_km(self.roads.centre, fixes.lat[during], fixes.lon[during])
        slots_km = self.roads.xy_km[trip.node]

        figure, ax = subplots(size=(5.5, 5.8))
        self._draw_streets([ax], np.concatenate([fixes_km, slots_km]))
        ax.plot(*slots_km.T, "o-", color=BLUE, lw=1, label="Slots, at their nearest nodes")
        ax.plot(*fixes_km.T, "X", color=ORANGE, label="GPS fixes")
        figure.legend(loc="outside lower center", ncols=2)
        figure.suptitle(plain(f"{self.scene.label}: a simulated drive, matched"))
        return figure

    @styled()
    def distributions(self, mechanisms: Sequence[Mechanism], n_draws: int = 1000) -> Figure:
        """Where each mechanism sends the report of one slot, over many repeats of the drive."""
        past = self.drive.node[: self.slot + 1]
        past_km = self.roads.xy_km[past]
        repeats = self._trips([past] * n_draws)
        mechanisms = [self._fitted(each) for each in mechanisms_of(mechanisms)]

        n_rows = math.ceil(len(mechanisms) / 3)
        figure, grid = subplots(n_rows, 3, size=(10.5, 3.4 * n_rows + 0.9), squeeze=False)
        self._draw_streets(grid.ravel(), past_km[-1] + [[-1, -1], [1, 1]])
        for ax, mechanism in zip(grid.flat, mechanisms, strict=False):
            last = self._reports(mechanism, repeats).node[repeats.offsets[1:] - 1]
            nodes, counts = np.unique(last, return_counts=True)
            area, label = 1200 * counts / n_draws, "Report (area is probability)"
            ax.scatter(*self.roads.xy_km[nodes].T, area, BLUE, alpha=0.6, lw=0, label=label)
            ax.plot(*past_km.T, ".-", color=INK, lw=1, ms=4, label="Earlier slots")
            ax.plot(*past_km[-1], "*", color=RED, mec="white", ms=14, label="True location")
            ax.set_title(plain(_name(mechanism)))
        for ax in grid.flat[len(mechanisms) :]:
            ax.set_visible(False)
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.suptitle(plain(f"{self.scene.label}: the reports of one slot of a simulated drive"))
        return figure

    def attack_and_defence(self, defence: TransProtect, steps: int | None = None) -> Arrays:
        """Figure 1: VehiTrack against a base mechanism, and the same attack against its defence."""
        defence, nodes = self._fitted(defence), {"true": self.drive.node}
        for i, mechanism in enumerate((defence.unaware, defence)):
            reports = self._reports(mechanism, self.drive)
            attack = VehiTrack(steps=steps, aware=mechanism is not defence)
            estimate = attack.fit(self.history, mechanism, seed=self.seed).estimate(reports)
            nodes |= {f"reported_{i}": reports.node, f"estimated_{i}": estimate.node}
        points = {name: self.roads.xy_km[n] for name, n in nodes.items()}
        shown, names = np.concatenate(list(points.values())), [defence.unaware.name, defence.name]
        return self._sketch(shown, points, names=names)

    def limit_of_geo_ind(self, gamma_km: float = 0.5) -> Arrays:
        """Figure 2: the nodes within γ of the vehicle, and those that it can have driven to."""
        before, here = self.drive.node[[max(self.slot - 1, 0), self.slot]]
        near = np.array(self.roads.tree.query_ball_point(self.roads.xy_km[here], gamma_km))
        limit_s = _SLACK * self.drive.interval_s
        reached = reachable(self.roads, [before], limit_s, time_s=self._time_s)[0]
        nodes = {"true": np.r_[before, here], "near": near}
        nodes["possible"] = np.intersect1d(near, reached)
        points = {name: self.roads.xy_km[n] for name, n in nodes.items()}
        corners = points["true"][1] + gamma_km * np.array([[-1, -1], [1, 1]])
        return self._sketch(corners, points, gamma_km=gamma_km, limit_s=limit_s)

    def phase_1_steps(self, mechanism: Mechanism, n_steps: int = 3) -> Arrays:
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
        return self._sketch(np.concatenate(shown), points, name=name, **notes)

    def candidate_sets(self, defences: Sequence[TransProtect]) -> Arrays:
        """Figure 15: each defence's candidates at one slot, over the loss of reporting a node."""
        xy_km, past = self.roads.xy_km, self.drive.node[: self.slot + 1]
        sets = [self._fitted(d).candidates(self.drive)[self.slot] for d in defences]
        loss_km = Service.of(self.history).loss_from_km(past[-1])
        half_km = max(np.abs(xy_km[np.concatenate(sets)] - xy_km[past[-1]]).max(), 0.25)
        around = np.flatnonzero(np.abs(xy_km - xy_km[past[-1]]).max(axis=1) <= half_km + _MARGIN_KM)
        arrays = {"true": xy_km[past], "nodes": xy_km[around], "loss": loss_km[around]}
        for i, nodes in enumerate(sets):
            arrays |= {f"candidates_{i}": xy_km[nodes], f"loss_{i}": loss_km[nodes]}
        corners = xy_km[past[-1]] + half_km * np.array([[-1, -1], [1, 1]])
        return self._sketch(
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
