"""One notebook of the paper's study: its scenes, the results that it keeps, and its files."""

from collections.abc import MutableMapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from vtlib.core.evaluation.frame import SUBSETS, Results, with_draws
from vtlib.core.evaluation.measures import Bootstrap
from vtlib.core.evaluation.rows import measures
from vtlib.core.evaluation.shares import share_of
from vtlib.core.evaluation.trial import Trial
from vtlib.core.models.configured import check_type, listed
from vtlib.core.store import Arrays
from vtlib.errors import InputError, one_of, positive
from vtlib.paper import exhibits, folder
from vtlib.paper.measured import START_KM, STARTS, Grid, Measured
from vtlib.paper.redraw import EXHIBITS
from vtlib.paper.scorecard import scorecard
from vtlib.paper.summaries import SUMMARIES
from vtlib.paper.tables import Table, table
from vtlib.paper.typeset import Shown
from vtlib.run.manifest import record
from vtlib.run.parameters_cell import read_parameters
from vtlib.run.scene import Scene, load_scene
from vtlib.run.study_params import StudyParams


def _starts_found(runs: Sequence[Trial]) -> tuple[float, float, float]:
    truth = runs[0].truth
    found = [trial.errors_km[truth.offsets[:-1]] <= START_KM for trial in runs]
    return share_of(np.mean(found, axis=0), truth.vehicle)


class Study:
    """Loads a notebook's `scene` and keeps its results. What it shows, it also writes to `out`."""

    def __init__(self, params: StudyParams, notebook: str) -> None:
        self.params, self.notebook, self.out = params, notebook, params.out_dir
        self.scene = load_scene(params, on_ground=notebook == "08_risks")
        self._kept: Measured | None = None

    @classmethod
    def from_notebook(cls, namespace: MutableMapping[str, Any], name: str) -> Self:
        """The study that a notebook's parameters describe. Pass `globals()`, and its `name`."""
        return cls(read_parameters(StudyParams, namespace), one_of("notebook", name, EXHIBITS))

    @cached_property
    def sweep_scene(self) -> Scene:
        """Where K and α are swept: a central disc if one is given, or else the study's region."""
        p = self.params
        if p.sweep_radius_km in (None, p.region_radius_km):
            return self.scene
        fewer = p.model_copy(update={"n_targets": p.sweep_targets or p.n_targets})
        return load_scene(fewer, disc=p.sweep_radius_km)

    def scene_at(self, interval_s: float) -> Scene:
        """The same fixes, cut into slots of another length and split anew."""
        return load_scene(self.params, interval_s=positive("interval_s", interval_s))

    def keep(self, *results: pd.DataFrame, subsets: Sequence[str] = ("all",)) -> None:
        """Store what `vt.evaluate` returned, in place of all that this notebook stored before.

        `subsets` may add rows for the `long` trips alone, and for the slots `near_fix`.
        """
        wanted = ["all", *(one_of("subset", name, SUBSETS) for name in listed("subsets", subsets))]
        self._store([self._rows(each, wanted) for each in listed("results", results)])

    def keep_risks(self, **fleets: pd.DataFrame) -> None:
        """Store what `vt.risks` returned for each fleet, and write its table and charts."""
        for name, risks in fleets.items():
            check_type(name, risks, pd.DataFrame, "Give what vt.risks returned.")
        risks = pd.concat([rows.assign(fleet=name) for name, rows in fleets.items()])
        risks = risks.assign(city=self.scene.label)
        exhibits.write_risks(self.out, risks.reset_index(drop=True))
        folder.write_risks(self.out, risks)

    def _rows(self, results: Any, subsets: Sequence[str]) -> pd.DataFrame:
        check_type("results", results, Results, "Give what vt.evaluate returned.")
        trials = results._each_trials()
        swept = [first.truth.roads is self.sweep_scene.roads for first, *_ in trials]
        results = results.assign(region=np.where(swept, self.sweep_scene.region, self.scene.region))
        results[STARTS] = [_starts_found(runs) for runs in trials]
        rows = with_draws(results, subsets)
        if "long" not in subsets or (rows["subset"] == "long").any():
            return rows
        longest = []  # No trip is long by the paper's rule, so Figure 9 shows the longest quarter.
        for row, runs in zip(results.to_dict("records"), trials, strict=True):
            truth = runs[0].truth
            among = (truth.lengths >= np.quantile(truth.lengths, 0.75))[truth.owner]
            longest.append(row | measures(runs, among, Bootstrap(truth)) | {"subset": "longest"})
        return pd.concat([rows, pd.DataFrame(longest)], ignore_index=True)

    def _store(self, tables: Sequence[pd.DataFrame]) -> None:
        scenes = {"region": self.scene.region, "sweep_region": self.sweep_scene.region}
        shown = {"label": self.scene.label, "simulated": self.scene.simulated}
        grid = Grid.model_validate(self.params.model_dump() | scenes | shown)
        measured = Measured(grid, folder.storable(pd.concat(tables, ignore_index=True)))
        folder.write_measured(self.out, self.notebook, measured)
        self._kept = measured

    @property
    def _measured(self) -> Measured:
        if self._kept is None:
            raise InputError("The study has no results yet. Give it some with keep(results).")
        return self._kept

    def table(self, which: int | str) -> Table | Shown:
        """A table by its number in the paper, or by its name."""
        one_of("table", str(which), [*"12345", *SUMMARIES, *exhibits.VERDICTS])
        if which in exhibits.VERDICTS:
            return exhibits.verdicts(self._measured, str(which))
        if which in SUMMARIES:
            exhibits.write_summary(self.out, str(which), shown := SUMMARIES[which](self._measured))
            return shown
        exhibits.write_table(self.out / "tables", made := table(int(which), [self._measured]))
        return made

    def figure(self, which: int | str, sketch: Arrays | None = None) -> Figure:
        """A figure by its name or its number for Rome. A map is drawn from an example's sketch."""
        known = {str(key): key for key in (*exhibits.MAPS, *exhibits.DIAGRAMS, *exhibits.CHARTS)}
        which = known[one_of("figure", str(which), known)]
        if which in exhibits.MAPS:
            check_type("sketch", sketch, dict, f"Figure {which} is a map: see vt.paper.Example.")
            figure = exhibits.MAPS[int(which)](sketch or {})
            folder.write_sketch(self.out, int(which), sketch or {})
        elif which in exhibits.DIAGRAMS:
            figure = exhibits.DIAGRAMS[which]()
        else:
            figure = exhibits.CHARTS[which](self._measured)
        exhibits.write_figure(self.out, which, figure, self.params.paper_city)
        return figure

    def scorecard(self) -> pd.DataFrame:
        """Each published value and claim beside ours, with a verdict."""
        exhibits.write_scorecard(self.out, self._measured)
        return scorecard(self._measured)

    def finish(self) -> None:
        """Enter the notebook, its parameters and the package versions in the manifest."""
        print(f"Recorded in {record(self.params, self.notebook).name}.")

    def __repr__(self) -> str:
        return f"<Study: {self.notebook} on {self.scene.label}, written to {self.out}>"
