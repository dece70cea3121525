"""A study's output folder: the results that it stores, and the figures and tables made of them."""

import json
import os
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from vtlib.core.checks import check_type
from vtlib.core.evaluation.stored import (
    DRAW_COLUMNS,
    read_parquet,
    write_csv,
    write_parquet,
    write_part,
)
from vtlib.core.store import FORMAT_VERSION, Arrays, atomic, load_arrays, save_arrays, unpack
from vtlib.errors import InputError, one_of
from vtlib.paper.exhibits import find_exhibit, study_notebooks
from vtlib.paper.findings import named
from vtlib.paper.measured import STARTS, Measured, Settings
from vtlib.paper.scorecard import scorecard
from vtlib.paper.typeset import Table, write_text
from vtlib.plot.style import save

# The notebooks that measure risks on whole fleets, and the name of the table that each keeps.
FLEET_TABLES = {"08_risks": "risks", "09_releases": "releases"}
MAPS = (1, 2, 3, 15)  # The figures that are drawn from a sketch of one simulated drive.
_IN_SAN_FRANCISCO = {9: 10, 11: 13, 12: 14}  # The paper numbers these once for each city.
_SCORECARD_PAGE = ("claims", "sizes")  # The tables of scorecard.md.
_DECIMALS = 5  # Draws are kept to a centimetre, which lets them compress.
_NOT_IN_EVERY_FOLDER = {  # Columns, with what their absence means.
    "attack_fit": "",
    "operating_point": False,
    **dict.fromkeys(["filtered_loss_km", "filtered_loss_low_km", "filtered_loss_high_km"], np.nan),
    **dict.fromkeys(["utility_loss_p90_km", "point_eps_per_km", "shift_eps_per_km"], np.nan),
    **dict.fromkeys(STARTS, np.nan),
}


class NothingKept(InputError):
    """A figure or a table needs results that the study does not have."""


class Folder:
    """One notebook's part of a study's output folder. Its figures and tables know it as `study`.

    `vt.paper.load` opens one, and a `vt.Study` is one that a running notebook fills.
    """

    def __init__(self, out: Path, notebook: str) -> None:
        self.out = out
        self.notebook = one_of("notebook", notebook, study_notebooks())
        self.tables: dict[str, Table] = {}  # Those saved so far, by name.
        self.written: list[Path] = []
        self._kept: Measured | None = None
        self._risks: pd.DataFrame | None = None
        self._sketches: dict[int, Arrays] = {}

    # What the cells read.

    @property
    def _measured(self) -> Measured:
        if self._kept is None:
            raise NothingKept("The study has no results yet. Give it some with keep(results).")
        return self._kept

    @property
    def results(self) -> pd.DataFrame:
        """The kept rows with their bootstrap draws, and with names to draw them by.

        `variant` is the mechanism with all its settings but ε, and `eps` is ε as text. An `attack`
        that ran with several settings is named with them.
        """
        rows = self._measured.results
        absent = {name: value for name, value in _NOT_IN_EVERY_FOLDER.items() if name not in rows}
        rows = named(rows.assign(**absent))
        return rows.assign(operating_point=rows["operating_point"].isin([True]))

    @property
    def settings(self) -> Settings:
        """The parameters that the paper's tables are laid out by."""
        return self._measured.settings

    @property
    def city(self) -> str:
        """The city's name for titles, which says so if anything is simulated."""
        return self.settings.city if self._risks is None else str(self._risks["city"].iloc[0])

    @property
    def risks(self) -> pd.DataFrame:
        """The kept rows of `vt.risks`, with the columns `fleet`, `send_parked` and `variant`.

        A folder that stores no `send_parked` was measured with reports while parked.
        """
        if self._risks is None:
            raise NothingKept("The study has no risks yet. Give it some with keep_risks(...).")
        return named(self._risks)

    def sketch(self, number: int) -> dict[str, Any]:
        """The streets, points and notes of one of the `MAPS`. Points are (n, 2) arrays in km."""
        if number not in self._sketches:
            raise NothingKept(f"Figure {number} is a map. Give its sketch: see vt.paper.Example.")
        arrays = dict(self._sketches[number])
        return dict(unpack(arrays.pop("notes"))) | arrays

    def scorecard(self) -> pd.DataFrame:
        """Each published value and claim beside ours, with a verdict. It writes scorecard.csv.

        A row's `kind` is `value`, `claim` or `size`, and its `source` is the place in the paper.
        `measure` says what `ours` is, which is judged against the range from `holds_above` to
        `holds_below`. Rows of the source `operating point` rest on the results that have
        `operating_point` set. For those, a city other than the paper's two aims at the mean of
        their losses.
        """
        card = scorecard(self._measured)
        self.written.append(write_csv(self.out / "scorecard.csv", card.round(6)))
        return card

    # What the cells write.

    def save_figure(self, which: int | str, figure: Figure) -> Figure:
        """Write a figure as PNG and PDF, under its name or its number for Rome, and return it.

        San Francisco's figures get their own numbers, and any other city's get both.
        """
        check_type("figure", figure, Figure, "Give ax.figure, or grid.figure for seaborn's grids.")
        plt.close(figure)  # Or a notebook would show it twice.
        if self._kept is not None or self._risks is not None:
            for title in figure.texts:
                if "$" in self.city and self.city in title.get_text():
                    title.set_parse_math(False)
        for name in self._figure_names(which):
            self.written += save(figure, self.out / "figures" / _file_name(name))
        return figure

    def _figure_names(self, which: int | str) -> list[str]:
        if isinstance(which, str):
            return [which]
        if which not in _IN_SAN_FRANCISCO:
            return [f"figure_{which}"]
        numbers = {"rome": which, "sf": _IN_SAN_FRANCISCO[which]}
        ours = self.settings.paper_city
        return [f"figure_{number}" for city, number in numbers.items() if ours in (city, None)]

    def save_table(
        self,
        which: int | str,
        text: pd.DataFrame,
        caption: str,
        *,
        note: str = "",
        values: pd.DataFrame | None = None,
        compact: bool = False,
    ) -> Table:
        """Write a table, and return it to be shown.

        Parameters
        ----------
        which
            A name, or its number in the paper. A numbered table comes as LaTeX too.
        text
            The table as it is to be read. A named index is shown.
        caption, note
            What it shows, and then what holds for this city alone.
        values
            Its numbers, one a row, for a CSV file.
        compact
            Whether it is the form that keeps to the paper's layout.
        """
        check_type("text", text, pd.DataFrame, "Give the table as a DataFrame.")
        number = which if isinstance(which, int) else None
        name = f"table_{which}" if number else _file_name(str(which))
        name += "_compact" if compact else ""
        table = self.tables[name] = Table(text, caption, note, number, values)
        self.written += table.write(self.out / "tables", name)
        if name in _SCORECARD_PAGE:
            paths = [self.out / "tables" / f"{part}.md" for part in _SCORECARD_PAGE]
            page = "\n".join(path.read_text("utf-8") for path in paths if path.exists())
            self.written.append(write_text(self.out / "scorecard.md", page))
        return table

    # The cells of vtlib's own notebooks, from outside them.

    def figure(self, which: int | str, sketch: Arrays | None = None) -> Any:
        """Run the cell of a figure, by its name or its number for Rome. A map takes a sketch."""
        exhibit = find_exhibit("figure", which)
        if sketch is not None:
            self.keep_sketch(which, sketch)
        return exhibit.run(self)

    def table(self, which: int | str) -> Table:
        """Run the cell of a table, by its name or its number in the paper."""
        return find_exhibit("table", which).run(self)

    # Storing and loading.

    def keep_sketch(self, which: int | str, sketch: Arrays) -> None:
        """Store what a method of `vt.paper.Example` returned for the map of this number."""
        number = int(one_of("map", str(which), map(str, MAPS)))
        check_type("sketch", sketch, dict, f"Figure {number} is a map: see vt.paper.Example.")
        save_arrays(self._sketch_path(number), "map", sketch)
        self._sketches[number] = sketch

    def _keep(self, settings: Settings, results: pd.DataFrame) -> None:
        for name in results.filter(DRAW_COLUMNS):
            results = results.assign(**{name: [np.round(d, _DECIMALS) for d in results[name]]})
        # Read back, so that a cell sees the same now as when it is run on the folder.
        stored = read_parquet(write_part(self.out, self.notebook, results))
        record = {"format_version": FORMAT_VERSION, **settings.model_dump()}
        with atomic(self._settings_path) as scratch:
            scratch.write_text(json.dumps(record, indent=2) + "\n")
        self._kept = Measured(settings, stored)

    def _keep_risks(self, risks: pd.DataFrame) -> None:
        write_parquet(self._risks_path, risks)
        write_csv(self.out / f"{self._fleet_table}.csv", risks)
        self._risks = risks

    def _load(self) -> bool:
        """Read what the notebook stored, and tell whether it has run."""
        results_path = self._settings_path.with_suffix(".parquet")
        if self.notebook in FLEET_TABLES and self._risks_path.exists():
            risks = read_parquet(self._risks_path)
            # A folder that does not say was measured with reports from parked vehicles.
            self._risks = risks if "send_parked" in risks else risks.assign(send_parked=True)
        elif self._settings_path.exists() or results_path.exists():
            self._kept = Measured(_read_settings(self._settings_path), read_parquet(results_path))
        else:
            return False
        paths = {number: self._sketch_path(number) for number in MAPS}
        self._sketches = {n: load_arrays(path, "map") for n, path in paths.items() if path.exists()}
        return True

    @property
    def _settings_path(self) -> Path:
        return self.out / "parts" / f"{self.notebook}.json"

    @property
    def _fleet_table(self) -> str:
        return FLEET_TABLES.get(self.notebook, "risks")

    @property
    def _risks_path(self) -> Path:
        """It lies apart from the parts of results.csv."""
        return self.out / "parts" / self._fleet_table / "fleets.parquet"

    def _sketch_path(self, number: int) -> Path:
        return self.out / "parts" / f"figure_{number}.npz"

    def __repr__(self) -> str:
        return f"<Folder: {self.notebook} in {self.out}>"


def load(out: str | os.PathLike[str], notebook: str) -> Folder:
    """What a notebook, such as "03_vehitrack", stored in a study's output folder.

    As `study`, it lets that notebook's figures and tables be drawn with no data and no experiment.
    """
    folder = Folder(Path(out).expanduser(), notebook)
    if not folder.out.is_dir():
        raise NothingKept(f"There is no folder {folder.out.absolute()}. Check the path.")
    if not folder._load():
        raise NothingKept(
            f"{out} holds no results of {notebook}. Name a folder that `vtlib run` filled."
        )
    return folder


def _file_name(name: str) -> str:
    if Path(name).name != name or not name:
        raise InputError(f"{name!r} cannot name a figure or a table. Give a name with no folders.")
    return name


def _read_settings(path: Path) -> Settings:
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] <= FORMAT_VERSION:
            return Settings.model_validate(record)
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is missing or damaged. Run its notebook again.") from None
    raise InputError(f"{path} was written by a later vtlib. Upgrade to open it.")
