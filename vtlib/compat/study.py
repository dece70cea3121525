"""`Study` and `Example`, as the old study notebooks call them."""

from collections.abc import Sequence

import pandas as pd

from vtlib.evaluation.cell import Cell
from vtlib.evaluation.evaluate import evaluate_cells
from vtlib.evaluation.results import SETTING
from vtlib.mechanisms.base import Mechanism
from vtlib.paper import examples
from vtlib.paper.measured import Measured
from vtlib.run import study
from vtlib.run.scene import Scene


class Example(examples.Example):
    def _fitted(self, mechanism: Mechanism) -> Mechanism:
        """The old notebooks count on their own object being fitted too."""
        return super()._fitted(mechanism.fit(self.history))


class Study(study.Study):
    def run(
        self,
        cells: Sequence[Cell],
        scene: Scene | None = None,
        *,
        subsets: Sequence[str] = ("all",),
    ) -> Measured:
        """Evaluate cells, and add them to what is kept."""
        p, on = self.params, scene or self.scene
        results = evaluate_cells(
            on.history, on.targets, cells, seed=p.seed, jobs=p.jobs, scheduler=p.scheduler
        )
        rows = self._rows(results, subsets).assign(region=on.region)
        rows = pd.concat([self.measured.results, rows]) if self._kept else rows
        self._store([rows.drop_duplicates([*SETTING, "subset", "attack", "aware"])])
        return self.measured

    @property
    def measured(self) -> Measured:
        return self._measured

    def summary(self, name: str) -> str:
        return self.table(name)._repr_markdown_()
