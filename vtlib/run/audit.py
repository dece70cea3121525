"""The audit: a notebook's steps from its parameters to its output folder."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, Self, TypeVar

import pandas as pd

from vtlib.core.attacks.base import Attack
from vtlib.core.attacks.vehitrack.phase2 import VehiTrack
from vtlib.core.cache import digest
from vtlib.core.evaluation.cell import Cell, with_unaware
from vtlib.core.evaluation.evaluate import evaluate_cells
from vtlib.core.evaluation.frontier import OverconfidenceWarning
from vtlib.core.evaluation.results import Results
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.models.mobility import chain_of
from vtlib.core.progress import noting_warnings
from vtlib.core.traces.trips import Trips
from vtlib.defences.probe import ROAD_USERS
from vtlib.defences.public_cells import cells_of
from vtlib.errors import InputError
from vtlib.fleet.as_sent import AsSent, as_sent
from vtlib.fleet.audit.findings import Findings
from vtlib.fleet.audit.judge import BASELINE, MIN_VEHICLES, judge
from vtlib.fleet.audit.measures import audit_table
from vtlib.fleet.audit.recommend import Recommendation
from vtlib.fleet.audit.report.mechanisms import describe
from vtlib.fleet.audit.search import FIRST_CELL_NODES, Measured, search_cell_nodes, search_eps
from vtlib.fleet.audit.uses import LIVE
from vtlib.fleet.buyer.measure import buyer_measures
from vtlib.fleet.protect.deploy import shared_history
from vtlib.fleet.protect.saved import needs_history, needs_roads, parts_of
from vtlib.fleet.released import Released
from vtlib.fleet.risks.measure import SETTING, risks, setting_of
from vtlib.plot.explorer.data import map_data
from vtlib.plot.explorer.page import Explorer
from vtlib.plot.names import setting_name, setting_names
from vtlib.readers.traces.read import read_traces
from vtlib.run import manifest
from vtlib.run.audit_facts import facts_of
from vtlib.run.audit_folder import Written, write_folder
from vtlib.run.audit_params import FLOOR, LIMITS, NOTHING, AuditParams, read_released
from vtlib.run.parameters_cell import read_parameters, reread
from vtlib.run.params import as_list
from vtlib.run.scene import Scene, load_scene, trace_paths
from vtlib.tracker.similar_trips import SimilarTrips
from vtlib.tracker.smoother import Smoother

TARGET_VEHICLES = 30  # Even if nothing is found, it takes 17 to meet the default share.
# A buyer's releases come near that share. Among 40 vehicles, three found homes may be over it.
# Among 100, it takes twelve.
BUYERS_TARGET_VEHICLES = 100
FEWEST_CELLS = 4  # A search tries no cells so large that there would be fewer.
_NOT_MEASURED = {*LIMITS, "with_map", "out", "jobs", "scheduler"}  # No measurement depends on them.
Table = TypeVar("Table", bound=pd.DataFrame)


class Audit:
    """The steps of an audit. In a notebook, each takes the parameters as they are at that time."""

    def __init__(self, params: AuditParams, namespace: Mapping[str, Any] | None = None) -> None:
        self.params = params
        self._namespace = namespace or {}
        self._warnings: list[str] = []
        self._searches: list[str] = []

    @classmethod
    def from_notebook(cls, namespace: MutableMapping[str, Any]) -> Self:
        """Check a notebook's parameters, before any work. Pass `globals()`.

        A variable with a key's name is that parameter, so a deleted line keeps its value until the
        kernel restarts. If only the last cells are run again, they follow the limits, `with_map`
        and `out` as those are now, and refuse results that were measured under other parameters.
        """
        params = read_parameters(AuditParams, namespace)
        manifest.check_folder(params.out_dir, is_audit=True)
        return cls(params, namespace)

    @functools.cached_property
    def scene(self) -> Scene:
        """The roads, history and targets, with true positions on the routes that were driven."""
        self._released  # noqa: B018  A file that is refused should not wait for the matching.
        with self._noting():
            scene = load_scene(self.params)
        if scene.trips.n_vehicles < 3 * MIN_VEHICLES:  # A third could not give a verdict anyway.
            return scene
        history, targets = self._split(scene.trips)
        return dataclasses.replace(scene, history=history, targets=targets)

    def _split(self, trips: Trips) -> tuple[Trips, Trips]:
        wanted = TARGET_VEHICLES if self.params.use == LIVE else BUYERS_TARGET_VEHICLES
        return trips.split(self.params.n_targets, seed=self.params.seed, min_vehicles=wanted)

    @functools.cached_property
    def _released(self) -> list[Mechanism]:
        if not self.params.released:
            return []
        with self._noting():
            released = read_released(self.params)
            released.check(read_traces(trace_paths(self.params), **self.params.reader_options))
        return [released]

    def settings(self, mechanisms: Any) -> list[Mechanism]:
        """A mechanism for each setting: the released file, then specs, objects or functions."""
        self._reread()
        return [*self._released, *self.params.made_mechanisms(mechanisms)]

    def search(self, mechanisms: Any, attacks: Any) -> list[Mechanism]:
        """Each spec at the ε or the cell size that just meets the limits on vehicles of history.

        If the smoother is among the attacks, it asks only that and the floor. `evaluate` then
        judges on the targets.

        It measures the risks at each step, so it is much quicker without them. Cell sizes are
        halved or doubled from 50 junctions.
        """
        self._reread()
        params, attacks = self.params, self.params.made_attacks(attacks)
        if any(isinstance(attack, Smoother) for attack in attacks):
            attacks = [attack for attack in attacks if isinstance(attack, Smoother | FLOOR)]
        options = params.limits.given | self._running
        options |= {"risks": params.risks, "radius_km": params.risk_radius_km, "confirm": False}
        found, trips, self._searches = [], self._trips, []
        for make in params.open_to_search(mechanisms):
            with self._noting():
                sent = functools.partial(self._sent_at, make)
                search = search_eps(*trips, sent, attacks, **options)
            self._searches.append(str(search))
            if not math.isnan(search.eps_per_km):
                found.append(make(search.eps_per_km))
        for sized in params.sized_by_cells(mechanisms):
            measured = functools.partial(self._on_history, self._split(trips[0]), attacks)
            most_nodes = len(cells_of(trips[0], FIRST_CELL_NODES).junctions_km) // FEWEST_CELLS
            size, said = search_cell_nodes(sized, measured, params.limits, params.use, most_nodes)
            self._searches.append(said)
            found += [sized(size)] if size else []
        return found

    def _on_history(
        self, trips: tuple[Trips, Trips], attacks: list[Attack], mechanism: Mechanism
    ) -> Measured:
        sent, names = self._as_sent(mechanism), self.params.risks
        results = self._evaluated(trips, [_cell(sent, attacks, trips[0])])
        return results, self._risks(trips, [sent], names) if names else None

    def evaluate(self, mechanisms: Any, attacks: Any = None) -> Results:
        """As `vt.evaluate` and `vt.buyer_measures`, on the rows that `protect` would send.

        The floor attack always runs, and a defence also faces attackers who do not know of it.
        With no attacks named, the settings are *screened*: those that train a network are left to
        `confirm`. A released file faces them all at once.
        """
        self._reread()
        every = self.params.made_attacks(attacks)
        quick = [each for each in every if attacks is not None or not isinstance(each, VehiTrack)]
        settings = self._distinct(mechanisms)
        history = self.scene.history
        cells = [_cell(each, every if each.traits.final else quick, history) for each in settings]
        results = self._evaluated(self._trips, cells)
        screened = [_name(each) for each in settings if quick != every and not each.traits.final]
        return self._stamped(results.assign(screened=setting_names(results).isin(screened)))

    def confirm(self, results: Results, risks: pd.DataFrame | None) -> Results:
        """The results, with every attack on the screened setting that the report would open on.

        If that one then fails, the next is attacked, and so on. Other settings stay screened.
        """
        self._reread()
        self._warnings = list(dict.fromkeys([*self._warnings, *self._check_stamps(results, risks)]))
        params, mechanisms = self.params, _mechanisms_by_name(results)
        while setting := judge(results, risks, params.limits, params.use).next_to_attack:
            cell = _cell(mechanisms[setting.name], params.made_attacks(None), self.scene.history)
            attacked = self._evaluated(self._trips, [cell]).assign(screened=False)
            names = setting_names(results)
            parts = [attacked if n == setting.name else results[names == n] for n in mechanisms]
            results = pd.concat(parts, ignore_index=True)
        return self._stamped(results)

    def _evaluated(self, trips: tuple[Trips, Trips], cells: list[Cell]) -> Results:
        history, settings = trips[0], [cell.mechanism for cell in cells]
        with self._noting():
            if any(_learns_habits(part) for each in settings for part in parts_of(each)):
                shared_history(history)  # Here, as a worker's warning would be lost.
            chain_of(history)  # It takes most memory, so before a network holds more.
            is_live = self.params.use == LIVE
            results = evaluate_cells(*trips, cells, filtered=is_live, **self._running)
            buyers = buyer_measures(*trips, settings, **self._running)
        buyers = buyers.drop(columns=SETTING).groupby(setting_names(buyers)).first()
        names = setting_names(results)
        return results.assign(**{column: names.map(buyers[column]) for column in buyers})

    def risks(self, mechanisms: Any, names: Any) -> pd.DataFrame | None:
        """As `vt.risks`, beside the unprotected baseline `none`. With no names, it is None."""
        self._reread()
        if not names:
            return None
        return self._stamped(self._risks(self._trips, self._distinct(mechanisms, BASELINE), names))

    def _risks(
        self, trips: tuple[Trips, Trips], mechanisms: list[Mechanism], names: Any
    ) -> pd.DataFrame:
        options: dict[str, Any] = self._running | {
            "radius_km": self.params.risk_radius_km,
            "send_parked": self.params.send_parked,
        }
        with self._noting():
            return risks(*trips, mechanisms, names, **options)

    def findings(
        self, results: Results, risks: pd.DataFrame | None, recommendation: Recommendation
    ) -> Findings:
        """All that the report shows, under the recommendation's limits."""
        self._reread()
        earlier_warnings = self._check_stamps(results, risks)
        scene, mechanisms = self.scene, _mechanisms_by_name(results)
        facts = facts_of(
            scene,
            [*self._warnings, *earlier_warnings],
            limits=recommendation.judgement.limits.given,
            searches=self._searches,
            descriptions={name: describe(each) for name, each in mechanisms.items()},
            released={
                name: each.untested_columns
                for name, each in mechanisms.items()
                if isinstance(each, Released)
            },
            send_parked=self.params.send_parked,
            use=recommendation.judgement.use,
            needs={name: _needs(each) for name, each in mechanisms.items()},
        )
        findings = Findings(audit_table(results, scene.history), risks, facts)
        if not self.params.with_map:
            return findings
        data = map_data(results, first=findings.conclusions.subject.name)
        return dataclasses.replace(findings, explorer=Explorer(data))

    def write(self, results: Results, findings: Findings) -> Written:
        """Write the output folder, and link to the report."""
        self._reread()
        self._check_stamps(results, findings.risks)
        if not self.params.with_map:
            findings = dataclasses.replace(findings, explorer=None)
        manifest.check_folder(self.params.out_dir, is_audit=True)
        as_shown = self.params.model_copy(update=dict.fromkeys(LIMITS) | findings.facts.limits)
        write_folder(as_shown, self.scene, findings, results.tracks())
        return Written(self.params.out_dir)

    @property
    def _running(self) -> dict[str, Any]:
        return self.params.model_dump(include={"seed", "jobs", "scheduler"})

    @property
    def _trips(self) -> tuple[Trips, Trips]:
        return self.scene.history, self.scene.targets

    def _distinct(self, mechanisms: Any, *more: str) -> list[Mechanism]:
        """Each setting once, sending the rows that `protect` would."""
        if not (made := self.params.made_mechanisms(mechanisms)):
            raise InputError(NOTHING)
        made += self.params.made_mechanisms(more)
        distinct = {digest(each.identity()) if each.built_in() else id(each): each for each in made}
        return [self._as_sent(each) for each in distinct.values()]

    def _as_sent(self, mechanism: Mechanism) -> Mechanism:
        return as_sent(mechanism, self.params.interval_s, self.params.send_parked)

    def _sent_at(self, make: Callable[[float], Mechanism], eps_per_km: float) -> Mechanism:
        return self._as_sent(make(eps_per_km))

    def _noting(self) -> contextlib.AbstractContextManager[None]:
        """Keep warnings for the report. The judge has its own words for overconfidence."""
        return noting_warnings(self._warnings, ignoring=OverconfidenceWarning)

    def _reread(self) -> None:
        """Take the parameters anew, and forget what was made under others."""
        before = self._measured_under
        keys = set(AuditParams.model_fields)
        for key in "mechanisms", "attacks":  # A later cell may add objects, which are no parameter.
            if not all(isinstance(item, str) for item in as_list(self._namespace.get(key) or [])):
                keys.remove(key)
        self.params = reread(self.params, self._namespace, keys)
        if self._measured_under != before:
            self._warnings, self._searches = [], []
            for cached in "scene", "_released":
                vars(self).pop(cached, None)

    @property
    def _measured_under(self) -> dict[str, Any]:
        return self.params.model_dump(exclude=_NOT_MEASURED)

    def _stamped(self, table: Table) -> Table:
        """A table may outlive this object in a notebook, so it carries what it was made under."""
        table.attrs["audit"] = {"params": self._measured_under, "warnings": list(self._warnings)}
        return table

    def _check_stamps(self, *tables: pd.DataFrame | None) -> list[str]:
        """Refuse tables that were made under other parameters. Returns their warnings."""
        stamps = [t.attrs["audit"] for t in tables if t is not None and "audit" in t.attrs]
        for stamp in stamps:
            for key, value in self._measured_under.items():
                if stamp["params"][key] != value:
                    raise InputError(
                        f"The parameter {key} has changed since the measurements. Run the notebook "
                        "again from its parameters cell."
                    )
        return [warning for stamp in stamps for warning in stamp["warnings"]]

    def __repr__(self) -> str:
        return f"<Audit of {self.params.traces or 'a simulated fleet'}, into {self.params.out_dir}>"


def _cell(mechanism: Mechanism, attacks: list[Attack], history: Trips) -> Cell:
    """With one more attack on a mechanism that holds rows back, and so may send no route."""
    # Of a released file, only history can tell.
    known = mechanism._fitted(history, None, None) if mechanism.traits.final else mechanism
    if known._held_s and not any(isinstance(each, SimilarTrips) for each in attacks):
        attacks = [*attacks, SimilarTrips()]
    return Cell(mechanism, with_unaware(mechanism, attacks))


def _name(mechanism: Mechanism) -> str:
    return setting_name(setting_of(mechanism))


def _learns_habits(part: Mechanism) -> bool:
    return bool(set(part.traits.learns) - {ROAD_USERS})


def _needs(mechanism: Mechanism) -> list[str]:
    """What `protect` must be given beside the traces."""
    parts = list(parts_of(mechanism.mechanism if isinstance(mechanism, AsSent) else mechanism))
    needed = {"roads": needs_roads, "history": needs_history}
    return [kind for kind, needs in needed.items() if any(map(needs, parts))]


def _mechanisms_by_name(results: Results) -> dict[str, Mechanism]:
    results = results.reset_index(drop=True)
    return {
        setting_name(row): results.trial(index).sending.mechanism
        for index, row in results.iterrows()
    }
