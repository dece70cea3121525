"""Redraw a study's tables, figures and scorecard from its output folder alone."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from vtlib.core.evaluation.stored import join_parts, part_paths, write_csv
from vtlib.errors import InputError
from vtlib.paper.exhibits import exhibits_of, study_notebooks
from vtlib.paper.findings import NAMES
from vtlib.paper.folder import FLEET_TABLES, Folder, NothingKept, load
from vtlib.paper.measured import CITY_NAMES
from vtlib.paper.typeset import Table

_STACKED = (4, 5)  # In the paper's other tables, the two cities lie side by side.


def redraw(folders: Sequence[Path]) -> list[Path]:
    """Run the notebooks' figure and table cells on each folder, and return the files written.

    Given both Rome and San Francisco, each also gets the two-city tables, in tables/both_cities.
    """
    studies = [study for out in folders for study in _load_all(Path(out))]
    written = [join_parts(out) for out in folders if part_paths(out)]
    for study in studies:
        if name := FLEET_TABLES.get(study.notebook):
            written.append(write_csv(study.out / f"{name}.csv", study.risks.drop(columns=NAMES)))
        for exhibit in exhibits_of(study.notebook):
            with contextlib.suppress(NothingKept):  # A map that the notebook never came to.
                exhibit.run(study)
        written += study.written
    for notebook in study_notebooks():
        written += _write_both_cities([s for s in studies if s.notebook == notebook])
    return list(dict.fromkeys(written))


def _load_all(out: Path) -> list[Folder]:
    """Each exhibit is drawn from one notebook's results, so that it never mixes two runs."""
    studies = []
    for notebook in study_notebooks():
        with contextlib.suppress(NothingKept):
            studies.append(load(out, notebook))
    if not studies:
        raise InputError(f"{out} holds no study's results. Name a folder that `vtlib run` filled.")
    return studies


def _write_both_cities(studies: Sequence[Folder]) -> list[Path]:
    """The numbered tables of one notebook, if it ran for both of the paper's cities."""
    numbered = [s for s in studies if any(table.number for table in s.tables.values())]
    by_city = {str(study.settings.paper_city): study for study in numbered}
    if not by_city.keys() >= CITY_NAMES.keys():
        return []
    both = [by_city[city] for city in CITY_NAMES]
    written = []
    for name in (name for name, table in both[0].tables.items() if table.number):
        joint = _joined({study.city: study.tables[name] for study in both})
        for study in both:
            written += joint.write(study.out / "tables" / "both_cities", name)
    return written


def _joined(by_city: dict[str, Table]) -> Table:
    first, *_ = tables = list(by_city.values())
    if first.number in _STACKED:
        text = pd.concat({city: table.text for city, table in by_city.items()}, names=["City"])
    else:
        columns = [table.text.add_prefix(f"{city}, ") for city, table in by_city.items()]
        text = pd.concat(columns, axis=1, sort=False)
    values = None if first.values is None else pd.concat([table.values for table in tables])
    note = " ".join(table.note for table in tables)
    return Table(text.fillna("not measured"), first.caption, note, first.number, values)
