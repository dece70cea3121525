"""One notebook's run: its scenes, its results, and the files that it leaves."""

from collections.abc import Sequence
from functools import cached_property

import pandas as pd
from matplotlib.figure import Figure

from vtlib.evaluation.cell import Cell
from vtlib.evaluation.evaluate import evaluate_cells
from vtlib.evaluation.frame import with_draws
from vtlib.evaluation.results import SETTING
from vtlib.paper import exhibits, folder
from vtlib.paper.measured import Grid, Measured
from vtlib.paper.scorecard import scorecard
from vtlib.paper.tables import Table, table
from vtlib.run.manifest import record
from vtlib.run.scene import Scene, load_scene
from vtlib.run.study_params import StudyParams
from vtlib.store import Arrays


class Study:
    """Runs cells for a notebook. What it shows, it also writes to the output folder."""

    def __init__(self, params: StudyParams, notebook: str) -> None:
        self.params, self.notebook, self.out = params, notebook, params.out_dir
        self.scene = load_scene(params)
        self._results: list[pd.DataFrame] = []

    @cached_property
    def sweep_scene(self) -> Scene:
        """Where K and α are swept: a central disc if one is given, or else the study's region."""
        p = self.params
        if p.sweep_radius_km in (None, p.region_radius_km):
            return self.scene
        fewer = p.model_copy(update={"n_targets": p.sweep_targets or p.n_targets})
        return load_scene(fewer, disc=p.sweep_radius_km)

    @cached_property
    def grid(self) -> Grid:
        scenes = {"region": self.scene.region, "sweep_region": self.sweep_scene.region}
        shown = {"label": self.scene.label, "simulated": self.scene.simulated}
        return Grid.model_validate(self.params.model_dump() | scenes | shown)

    @property
    def measured(self) -> Measured:
        """All that this notebook has run so far."""
        results = pd.concat(self._results, ignore_index=True)
        once = results.drop_duplicates([*SETTING, "subset", "attack", "aware"], ignore_index=True)
        return Measured(self.grid, once)

    def run(
        self,
        cells: Sequence[Cell],
        scene: Scene | None = None,
        *,
        subsets: Sequence[str] = ("all",),
    ) -> Measured:
        """Evaluate cells, or take them from the cache, and store these subsets of the results."""
        p, scene = self.params, scene or self.scene
        results = evaluate_cells(
            scene.history, scene.targets, cells, seed=p.seed, jobs=p.jobs, scheduler=p.scheduler
        )
        kept = with_draws(results, subsets).assign(region=scene.region)
        self._results.append(folder.rounded(kept))
        measured = self.measured
        folder.write_measured(self.out, self.notebook, measured)
        return measured

    def table(self, number: int) -> Table:
        made = table(number, [self.measured])
        exhibits.write_table(self.out / "tables", made)
        return made

    def summary(self, name: str) -> str:
        """A comparison that goes beyond the paper's tables, as Markdown."""
        return exhibits.write_summary(self.out, name, self.measured).read_text(encoding="utf-8")

    def figure(self, which: int | str, sketch: Arrays | None = None) -> Figure:
        """A figure by its name or its number for Rome. A map is drawn from its `sketch`."""
        if sketch is not None:
            folder.write_sketch(self.out, int(which), sketch)
            figure = exhibits.MAPS[int(which)](sketch)
        elif which in exhibits.DIAGRAMS:
            figure = exhibits.DIAGRAMS[which]()
        else:
            figure = exhibits.CHARTS[which](self.measured)
        exhibits.write_figure(self.out, which, figure, self.params.paper_city)
        return figure

    def scorecard(self) -> pd.DataFrame:
        exhibits.write_scorecard(self.out, self.measured)
        return scorecard(self.measured)

    def finish(self) -> None:
        """Enter the notebook, its parameters and the package versions in the manifest."""
        print(f"Recorded in {record(self.params, self.notebook).name}.")
