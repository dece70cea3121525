"""An audit's findings: what is stored of it, and each view of that."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd
from matplotlib.figure import Figure

from vtlib.core.evaluation.stored import read_results, write_csv, write_part
from vtlib.core.store import Arrays, atomic, load_arrays, pack, save_arrays, unpack
from vtlib.fleet.audit import wording
from vtlib.fleet.audit.conclusions import Conclusions
from vtlib.fleet.audit.facts import Facts
from vtlib.fleet.audit.judge import Judgement, SettingVerdict, judge
from vtlib.fleet.audit.limits import Limits
from vtlib.fleet.audit.report import page, sentences, tables
from vtlib.plot.audit import attack_chart
from vtlib.plot.explorer.data import map_of_one_trip
from vtlib.plot.explorer.page import Explorer, write_page
from vtlib.plot.frontiers import frontier_chart
from vtlib.plot.names import setting_names
from vtlib.plot.shares import risks as draw_risks
from vtlib.plot.style import figure_of

NO_MAP = "There is no map, as with_map is off."
NO_RISKS = "No risk was measured."
STORE = Path("parts", "audit.npz")


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """All that the report shows. It holds no vehicle id, and true positions only in `explorer`.

    Attributes
    ----------
    results
        The table of `audit_table`.
    risks
        What `vt.risks` returned, if any was measured. Its rows of `none` are the baseline.
    facts
        The input, the limits and the run's warnings.
    explorer
        The interactive map, if there is one.
    """

    results: pd.DataFrame
    risks: pd.DataFrame | None
    facts: Facts
    explorer: Explorer | None = None

    @cached_property
    def conclusions(self) -> Conclusions:
        """They are drawn anew from the measurements, so an old folder gets today's judge."""
        judgement = judge(self.results, self.risks, Limits(**self.facts.limits), self.facts.use)
        return Conclusions(judgement, self.facts)

    @property
    def _judgement(self) -> Judgement:
        return self.conclusions.judgement

    def save(self, out: Path) -> None:
        """Write results.csv, risks.csv, and in parts/ what `load` reads."""
        write_part(out, "audit", self.results)
        arrays = {"facts": pack(self.facts.to_json())}
        if self.risks is not None:
            write_csv(out / "risks.csv", self.risks)
            arrays["risks"] = pack(self.risks.to_dict("list"))
        if self.explorer:
            arrays["map"] = pack(self.explorer.data)
        save_arrays(out / STORE, "audit", arrays)

    @classmethod
    def load(cls, out: Path) -> Self:
        """The findings in an audit's folder, whichever vtlib wrote it."""
        arrays, results = load_arrays(out / STORE, "audit"), read_results(out)
        risks = pd.DataFrame(unpack(arrays["risks"])) if "risks" in arrays else None
        facts = Facts.from_json(unpack(arrays["facts"]), results)
        first = cls(results, risks, facts)._judgement.settings[0]
        return cls(results, risks, facts, _stored_map(arrays, first))

    def write_pages(self, out: Path) -> list[Path]:
        """Write report.html and verdict.json, which hold no position, and map.html, which does."""
        report = page.whole(self.conclusions, self.results, with_map=self.explorer is not None)
        verdict = json.dumps(self.conclusions.to_json(), indent=2, allow_nan=False)
        written = [self.explorer.save(out / "map.html")] if self.explorer else []
        with atomic(out / "verdict.json") as scratch:
            scratch.write_text(verdict + "\n")
        return [*written, out / "verdict.json", write_page(out / "report.html", report)]

    def answer(self) -> list[str]:
        """What the terminal prints: the result, the verdicts on one setting, and the advice."""
        return sentences.answer(self.conclusions)

    def advice(self) -> str:
        """The cheapest setting that meets the limits, or the nearest, and what it still leaks."""
        return " ".join(wording.advice(self._judgement))

    def risks_table(self) -> pd.DataFrame:
        return tables.risks(self._judgement)

    def settings_table(self) -> pd.DataFrame:
        return tables.settings(self._judgement)

    def service_table(self) -> pd.DataFrame:
        return tables.service(self._judgement)

    def buyer_table(self) -> pd.DataFrame:
        return tables.buyers(self._judgement)

    def attacks_table(self) -> pd.DataFrame:
        return tables.attacks(self.results)

    def guarantee_table(self) -> pd.DataFrame:
        return tables.guarantees(self._judgement)

    def risks_chart(self) -> Figure | str:
        if self.risks is None:
            return NO_RISKS
        fits = {each.name: each.row["attack_fit"] for each in self._judgement.settings}
        marked = self.risks.assign(attack_fit=setting_names(self.risks).map(fits))
        return figure_of(draw_risks(marked))

    def attack_chart(self) -> Figure:
        return attack_chart(self.results, title=self.facts.label)

    def frontier_chart(self) -> Figure:
        wanted_km = self._judgement.limits.min_error_km
        return frontier_chart(self.results, min_error_km=wanted_km, title=self.facts.label)

    def trip_map(self) -> Figure | str:
        """The start of a typical trip, with its true positions."""
        return self.explorer.picture() if self.explorer else NO_MAP

    def map(self) -> Explorer | str:
        """The interactive map."""
        return self.explorer or NO_MAP

    def _repr_html_(self) -> str:
        return page.opening(self.conclusions)

    def __repr__(self) -> str:
        return "\n".join(self.answer())


def _stored_map(arrays: Arrays, first: SettingVerdict) -> Explorer | None:
    if "map" in arrays:
        return Explorer(unpack(arrays["map"]))
    if "true" in arrays:  # The first release stored one trip, under the first setting.
        layers = (arrays[name] for name in ("streets", "true", "reported", "estimated"))
        return Explorer(map_of_one_trip(first.row, *layers))
    return None
