"""An audit's findings: what is stored of it, and each view of that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
from matplotlib.figure import Figure

from vtlib.core.evaluation.frame import SUBSETS, Results, with_draws
from vtlib.core.evaluation.results import read_results, write_csv, write_part
from vtlib.core.store import Arrays, load_arrays, pack, save_arrays, unpack
from vtlib.errors import InputError
from vtlib.fleet.audit.recommend import Recommendation, recommend
from vtlib.fleet.audit.report import facts as gather
from vtlib.fleet.audit.report import page, sentences, tables, verdicts
from vtlib.fleet.audit.report.tracked import (
    by_setting,
    map_of_trip,
    typical_trip,
    with_track_measures,
)
from vtlib.plot.audit import attack_chart
from vtlib.plot.explorer.data import map_data
from vtlib.plot.explorer.page import Explorer, write_page
from vtlib.plot.frontiers import frontier_chart
from vtlib.plot.maps import trip_map
from vtlib.plot.names import attack_name, dagger, setting_names
from vtlib.plot.shares import risks as draw_risks
from vtlib.plot.style import figure_of

if TYPE_CHECKING:
    from vtlib.run.scene import Scene

NO_MAP = "There is no map, as with_map is off."
NO_RISKS = "No risk was measured."


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """All that the report shows. It holds no vehicle id, and true positions only in `trip`."""

    results: pd.DataFrame
    facts: dict[str, Any]
    trip: Arrays  # One trip's streets and places in km, and the interactive `map`. Or nothing.
    risks: pd.DataFrame | None = None

    @classmethod
    def of(
        cls,
        scene: "Scene",
        results: pd.DataFrame,
        tracks: pd.DataFrame | None = None,
        *,
        min_error_km: float | None,
        risks: pd.DataFrame | None = None,
        recommendation: Recommendation | None = None,
        searches: Sequence[str] = (),
        warnings: Sequence[str] = (),
        with_map: bool = True,
    ) -> Self:
        """From what `evaluate` returned, or from its plain table and its `tracks`.

        The rows of `none` in `risks` are the unprotected baseline.
        """
        trials = results if isinstance(results, Results) else None
        if tracks is None:
            if trials is None:
                raise InputError("A plain table needs its tracks. Give what vt.evaluate returned.")
            tracks = trials.tracks()
        table = results if trials is None else with_draws(trials, SUBSETS)
        table = with_track_measures(table.assign(region=scene.region), tracks)
        front = by_setting(table)
        facts = gather.of_scene(scene, warnings) | {"min_error_km": min_error_km}
        risks = None if risks is None or risks.empty else risks
        found = recommendation or recommend(table, risks, min_error_km=min_error_km or 0)
        facts |= gather.of_settings(front, found, trials)
        facts["searches"] = list(map(str, searches))
        trip: Arrays = {}
        if with_map:
            trip = typical_trip(scene.roads, front.loc[facts["subject"]], tracks)
            if trials is not None:
                trip["map"] = pack(map_data(trials, first=str(facts["subject"])))
        return cls(table, facts, trip, risks)

    def save(self, out: Path) -> None:
        """Write results.csv, risks.csv, and in parts/ what `load` reads."""
        write_part(out, "audit", self.results)
        arrays = self.trip | {"facts": pack(self.facts)}
        if self.risks is not None:
            write_csv(out / "risks.csv", self.risks)
            arrays["risks"] = pack(self.risks.to_dict("list"))
        save_arrays(out / "parts" / "audit.npz", "audit", arrays)

    @classmethod
    def load(cls, out: Path) -> Self:
        arrays, results = load_arrays(out / "parts" / "audit.npz", "audit"), read_results(out)
        facts = unpack(arrays.pop("facts"))
        if "subject" not in facts:  # The first release stored less.
            found = recommend(results.assign(attack_fit=""), min_error_km=facts["min_error_km"])
            facts = gather.NOT_RECORDED | gather.of_settings(by_setting(results), found) | facts
        risks = pd.DataFrame(unpack(arrays.pop("risks"))) if "risks" in arrays else None
        return cls(results, facts, arrays, risks)

    @cached_property
    def _front(self) -> pd.DataFrame:
        return by_setting(self.results)

    @cached_property
    def _verdicts(self) -> dict[str, list[verdicts.Verdict]]:
        return verdicts.by_setting(self._front, self.risks)

    def answer(self) -> list[str]:
        """How the first setting fares, the verdict on each risk, and last the advice."""
        subject = self.facts["subject"]
        said = sentences.tracking(self._front.iloc[0], self.facts["simulated_fleet"])
        if found := self._verdicts[subject]:
            said.append(f"The risks under {sentences.named(self._front.loc[subject])}:")
            said += [verdict.line() for verdict in found]
        return [*said, *self.facts["searches"], self.advice()]

    def advice(self) -> str:
        """The cheapest setting that meets the limits, or the nearest, and what it still leaks."""
        advice = self.facts["advice"]
        leaks = verdicts.leaks(self._verdicts[advice["setting"]]) if advice["setting"] else []
        return " ".join([*sentences.advice(advice, self._front), *leaks])

    def risks_table(self) -> pd.DataFrame:
        return tables.risks(self._verdicts)

    def settings_table(self) -> pd.DataFrame:
        return tables.settings(self._front)

    def service_table(self) -> pd.DataFrame:
        return tables.service(self._front)

    def attacks_table(self) -> pd.DataFrame:
        return tables.attacks(self.results)

    def guarantee_table(self) -> pd.DataFrame:
        return tables.guarantees(self._front)

    def risks_chart(self) -> Figure | str:
        if self.risks is None:
            return NO_RISKS
        fit = setting_names(self.risks).map(self._front["attack_fit"])
        shown = self.risks if "attack_fit" in self.risks else self.risks.assign(attack_fit=fit)
        return figure_of(draw_risks(shown))

    def attack_chart(self) -> Figure:
        return attack_chart(self.results, title=self.facts["label"])

    def frontier_chart(self) -> Figure:
        wanted_km, label = self.facts["min_error_km"], self.facts["label"]
        return frontier_chart(
            self._front.reset_index(drop=True), min_error_km=wanted_km, title=label
        )

    def trip_map(self) -> Figure | str:
        if not self.trip:
            return NO_MAP
        row = self._front.loc[self.facts["subject"]]
        title = f"{self.facts['label']}: {sentences.named(row)}, against {attack_name(row)}"
        layers = (self.trip[name] for name in ("streets", "true", "reported", "estimated"))
        return trip_map(*layers, title=title + dagger(row))

    def map(self) -> Explorer | str:
        """The interactive map."""
        if not self.trip:
            return NO_MAP
        if "map" in self.trip:
            return Explorer(unpack(self.trip["map"]))
        return Explorer(map_of_trip(self.trip, self._front.loc[self.facts["subject"]]))

    def write_report(self, out: Path) -> Path:
        """Write report.html, which loads nothing from anywhere."""
        return write_page(out / "report.html", page.whole(self))

    def _repr_html_(self) -> str:
        return page.opening(self)

    def __repr__(self) -> str:
        return "\n".join(self.answer())
