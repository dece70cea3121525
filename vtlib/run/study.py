"""One notebook of the paper's study: its scenes, the results that it keeps, and its files."""

from collections.abc import MutableMapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from vtlib.core.checks import check_type, listed
from vtlib.core.evaluation.measures import Bootstrap
from vtlib.core.evaluation.results import SUBSETS, Results, with_draws
from vtlib.core.evaluation.rows import measures
from vtlib.core.evaluation.shares import share_of
from vtlib.core.evaluation.trial import Trial
from vtlib.errors import one_of, positive
from vtlib.paper.folder import FLEET_TABLES, Folder
from vtlib.paper.measured import START_KM, STARTS, Settings
from vtlib.run.manifest import record
from vtlib.run.parameters_cell import read_parameters
from vtlib.run.scene import Scene, load_scene
from vtlib.run.study_params import StudyParams


def _starts_found(runs: Sequence[Trial]) -> tuple[float, float, float]:
    """The share of trips whose first slot an attack places within `START_KM`, and its interval."""
    truth = runs[0].truth
    found = [trial.errors_km[truth.offsets[:-1]] <= START_KM for trial in runs]
    return share_of(np.mean(found, axis=0), truth.vehicle)


class Study(Folder):
    """One of the study's notebooks as it runs: its `scene`, and the folder that it fills."""

    def __init__(self, params: StudyParams, notebook: str) -> None:
        super().__init__(params.out_dir, notebook)
        self.params = params
        self.scene = load_scene(params, on_ground=notebook in FLEET_TABLES)

    @classmethod
    def from_notebook(cls, namespace: MutableMapping[str, Any], name: str) -> Self:
        """The study that a notebook's parameters describe. Pass `globals()`, and its `name`."""
        if isinstance(earlier := namespace.get("study"), Folder):  # The notebook is run again.
            namespace["study"] = getattr(earlier, "params", StudyParams()).study
        return cls(read_parameters(StudyParams, namespace), name)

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
        tables = [self._rows(each, wanted) for each in listed("results", results)]
        of_the_scene = {
            "label": self.scene.label,
            "simulated": self.scene.simulated,
            "region": self.scene.region,
            "sweep_region": self.sweep_scene.region,
        }
        settings = Settings.model_validate(self.params.model_dump() | of_the_scene)
        self._keep(settings, pd.concat(tables, ignore_index=True))

    def keep_risks(self, *, draw: bool = True, **fleets: pd.DataFrame) -> None:
        """Store what `vt.risks` returned for each fleet, write it as CSV, and `draw` the charts."""
        for name, risks in fleets.items():
            check_type(name, risks, pd.DataFrame, "Give what vt.risks returned.")
        tables = [risks.assign(fleet=name, city=self.scene.label) for name, risks in fleets.items()]
        self._keep_risks(pd.concat(tables, ignore_index=True))
        if draw:
            self.figure(self._fleet_table)

    def _rows(self, results: Any, subsets: Sequence[str]) -> pd.DataFrame:
        """Results as they are stored: with their region, their draws, and rows for subsets."""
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

    def finish(self) -> None:
        """Enter the notebook, its parameters and the package versions in the manifest."""
        print(f"Recorded in {record(self.params, self.notebook).name}.")

    def __repr__(self) -> str:
        return f"<Study: {self.notebook} on {self.scene.label}, written to {self.out}>"
