"""Redraw a study's tables, figures and scorecard from its output folder alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vtlib.core.evaluation.results import join_parts
from vtlib.errors import InputError
from vtlib.paper.exhibits import (
    CHARTS,
    DIAGRAMS,
    MAPS,
    write_figure,
    write_risks,
    write_scorecard,
    write_summary,
    write_table,
)
from vtlib.paper.folder import read_measured, read_risks, read_sketch
from vtlib.paper.measured import CITY_NAMES, Measured
from vtlib.paper.summaries import SUMMARIES
from vtlib.paper.tables import table


class Exhibits(NamedTuple):
    figures: tuple[int | str, ...]
    tables: tuple[int, ...] = ()
    summaries: tuple[str, ...] = ()


# Each exhibit is drawn from one notebook's results, so that it never mixes two runs.
EXHIBITS = {
    "01_data": Exhibits(()),
    "02_mechanisms": Exhibits(("loss_against_eps",)),
    "03_vehitrack": Exhibits((2, 3, 4, 5, "errors", 9)),
    "04_transprotect": Exhibits((1, 6, 7, 8), (1, 2, 3), ("transprotect",)),
    "05_k_and_alpha": Exhibits((11, 12, 15), (4, 5)),
    "06_frontier": Exhibits(
        ("frontier", "equal_loss"), (), ("frontier", "equal_loss", "equal_loss_filtered")
    ),
    "07_scorecard": Exhibits(("scorecard",), (), ("operating_point",)),
    "08_risks": Exhibits(()),
}


def redraw(folders: Sequence[Path]) -> list[Path]:
    """Rewrite all that each folder's notebooks have drawn, and return the files.

    Given both Rome and San Francisco, each also gets the two-city tables, in tables/both_cities.
    """
    studies = {Path(folder): _read(Path(folder)) for folder in folders}
    written = [path for out, parts in studies.items() for path in _redraw(out, parts)]
    for notebook, exhibits in EXHIBITS.items():
        cities = {
            str(parts[notebook].grid.paper_city): (out, parts[notebook])
            for out, parts in studies.items()
            if notebook in parts
        }
        if cities.keys() >= CITY_NAMES.keys():
            outs, both = zip(*(cities[city] for city in CITY_NAMES), strict=True)
            for joint in (table(number, both) for number in exhibits.tables):
                for out in outs:
                    written += write_table(out / "tables" / "both_cities", joint)
    return written


def _read(out: Path) -> dict[str, Measured]:
    parts = {name: m for name in EXHIBITS if (m := read_measured(out, name)) is not None}
    if not parts and read_risks(out) is None:
        raise InputError(f"{out} holds no study's results. Name a folder that `vtlib run` filled.")
    return parts


def _measured_part(exhibits: Exhibits, m: Measured) -> Exhibits:
    """Older notebooks ran neither the service that filters nor the paper's operating point."""
    filtered = m.main.reindex(columns=["filtered_loss_km"]).notna().all(axis=None)
    ran = {"equal_loss_filtered": filtered, "operating_point": len(m.operating_point)}
    return exhibits._replace(
        figures=tuple(which for which in exhibits.figures if filtered or which != "equal_loss"),
        summaries=tuple(name for name in exhibits.summaries if ran.get(name, True)),
    )


def _redraw(out: Path, parts: dict[str, Measured]) -> list[Path]:
    written = [join_parts(out)] if parts else []
    if (risks := read_risks(out)) is not None:
        written += write_risks(out, risks)
    for notebook, m in parts.items():
        figures, tables, summaries = _measured_part(EXHIBITS[notebook], m)
        for number in tables:
            written += write_table(out / "tables", table(number, [m]))
        for name in summaries:
            written.append(write_summary(out, name, SUMMARIES[name](m)))
        for which in figures:
            if which in CHARTS:
                figure = CHARTS[which](m)
            elif which in DIAGRAMS:
                figure = DIAGRAMS[which]()
            elif sketch := read_sketch(out, int(which)):
                figure = MAPS[int(which)](sketch)
            else:
                continue  # The notebook was stopped before it came to this map.
            written += write_figure(out, which, figure, m.grid.paper_city)
    if "07_scorecard" in parts:
        written += write_scorecard(out, parts["07_scorecard"])
    return written
