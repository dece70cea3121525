"""The audit: a notebook's steps from its parameters to its output folder."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, Self, TypeVar

import pandas as pd

from vtlib.core.cache import digest
from vtlib.core.evaluation.cell import Cell, with_unaware
from vtlib.core.evaluation.evaluate import evaluate_cells
from vtlib.core.evaluation.frontier import OverconfidenceWarning
from vtlib.core.evaluation.results import Results
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.models.mobility import chain_of
from vtlib.core.progress import noting_warnings
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError
from vtlib.fleet.as_sent import as_sent
from vtlib.fleet.audit.findings import Findings
from vtlib.fleet.audit.judge import BASELINE, MIN_VEHICLES
from vtlib.fleet.audit.measures import audit_table
from vtlib.fleet.audit.recommend import Recommendation
from vtlib.fleet.audit.report.mechanisms import describe
from vtlib.fleet.audit.search import search_eps
from vtlib.fleet.protect.deploy import shared_history
from vtlib.fleet.protect.saved import parts_of
from vtlib.fleet.released import Released
from vtlib.fleet.risks.measure import risks
from vtlib.plot.explorer.data import map_data
from vtlib.plot.explorer.page import Explorer
from vtlib.plot.names import setting_name
from vtlib.readers.traces.read import read_traces
from vtlib.run import manifest
from vtlib.run.audit_facts import facts_of
from vtlib.run.audit_folder import Written, write_folder
from vtlib.run.audit_params import FLOOR, LIMITS, NOTHING, AuditParams, read_released
from vtlib.run.parameters_cell import read_parameters, reread
from vtlib.run.params import as_list
from vtlib.run.scene import Scene, load_scene, trace_paths
from vtlib.tracker.smoother import Smoother

TARGET_VEHICLES = 30  # Even if nothing is found, it takes 17 to meet the default share.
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
        """Check a notebook's parameters, before any work. Pass `globals()`."""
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
        history, targets = scene.trips.split(
            self.params.n_targets, seed=self.params.seed, min_vehicles=TARGET_VEHICLES
        )
        return dataclasses.replace(scene, history=history, targets=targets)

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
        """Each spec that leaves ε open, at the ε that just meets the limits on validation vehicles.

        If the smoother is among the attacks, it asks only that and the floor. `evaluate` then
        confirms with all.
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
        return found

    def evaluate(self, mechanisms: Any, attacks: Any) -> Results:
        """As `vt.evaluate`, on the rows that `protect` would send.

        The floor attack always runs, and a defence also faces attackers who do not know of it.
        """
        self._reread()
        attacks = self.params.made_attacks(attacks)
        cells = [Cell(each, with_unaware(each, attacks)) for each in self._distinct(mechanisms)]
        trips = self._trips
        with self._noting():
            if any(part.traits.learns for cell in cells for part in parts_of(cell.mechanism)):
                shared_history(self.scene.history)  # Here, as a worker's warning would be lost.
            chain_of(self.scene.history)  # It takes most memory, so before a network holds more.
            results = evaluate_cells(*trips, cells, filtered=True, **self._running)
        return self._stamped(results)

    def risks(self, mechanisms: Any, names: Any) -> pd.DataFrame | None:
        """As `vt.risks`, beside the unprotected baseline `none`. With no names, it is None."""
        self._reread()
        if not names:
            return None
        trips, mechanisms = self._trips, self._distinct(mechanisms, BASELINE)
        options: dict[str, Any] = self._running | {
            "radius_km": self.params.risk_radius_km,
            "send_parked": self.params.send_parked,
        }
        with self._noting():
            shares = risks(*trips, mechanisms, names, **options)
        return self._stamped(shares)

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
            if not all(isinstance(item, str) for item in as_list(self._namespace.get(key, []))):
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


def _mechanisms_by_name(results: Results) -> dict[str, Mechanism]:
    results = results.reset_index(drop=True)
    return {
        setting_name(row): results.trial(index).sending.mechanism
        for index, row in results.iterrows()
    }
