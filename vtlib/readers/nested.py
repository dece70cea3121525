"""JSON as tables: GeoJSON features, and records however deeply they are nested."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import pandas as pd

from vtlib.errors import InputError
from vtlib.readers.archives import Member, parsing
from vtlib.readers.table import check_width
from vtlib.readers.text import read_text

# How much of what is sought a table with these column names holds. 0 is nothing.
Score = Callable[[Sequence[str]], int]
_SAMPLE_RECORDS = 20  # These tell what a list of records holds.


def read_json(member: Member, **options: Any) -> Any:
    """A JSON document, or the list of those in a file that has one a line."""
    text = read_text(member)
    decoder = json.JSONDecoder(**options)
    with parsing(member.label, "JSON"):
        try:
            return decoder.decode(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
        return [decoder.decode(line) for line in re.split("[\r\n]", text) if line.strip()]


def json_frames(member: Member, score: Score) -> dict[str, pd.DataFrame]:
    """The tables in a JSON file, by the name of the list that holds each. Mostly there is one."""
    document = read_json(member, parse_int=str)  # As a float, a long id would lose digits.
    records = document.get("features", [document]) if isinstance(document, dict) else document
    if not isinstance(records, list) or not all(isinstance(one, dict) for one in records):
        raise InputError(
            f"{member.label} is neither a GeoJSON FeatureCollection nor a list of records. "
            "Export it as one, or as CSV."
        )
    is_collection = isinstance(document, dict) and "features" in document
    if is_collection or any(one.get("type") == "Feature" for one in records[:_SAMPLE_RECORDS]):
        with parsing(member.label, "GeoJSON"):
            return {"": _feature_frame(document, records, member.label)}
    with parsing(member.label, "JSON"):
        return dict(_unnest(_record_frame(records, member.label), "", score, member.label))


def flatten(frame: pd.DataFrame, label: str) -> pd.DataFrame:
    """Give the fields of nested objects columns of their own, as in `location.lat`."""
    for name in _columns_of(dict, frame.loc[:, ~frame.columns.duplicated(keep=False)]):
        cells = frame[name].reset_index(drop=True).dropna()
        keys = chain.from_iterable(cell for cell in cells if isinstance(cell, dict))
        check_width(label, len(set(keys)))
        fields = pd.json_normalize([{str(name): cell} for cell in cells]).set_axis(cells.index)
        # As objects, or the gaps would turn long ids into floats.
        fields = fields.astype(object).reindex(range(len(frame))).set_axis(frame.index)
        frame = pd.concat([frame.drop(columns=name), fields], axis=1)
    return frame


def _columns_of(kind: type, frame: pd.DataFrame) -> list[Any]:
    """The columns whose first value is of this type."""
    return [
        name
        for name, cells in frame.items()
        if cells.dtype == object and isinstance(next(iter(cells.dropna()), None), kind)
    ]


def _record_frame(records: list[dict[str, Any]], label: str) -> pd.DataFrame:
    check_width(label, len(set(chain.from_iterable(records))))
    return flatten(pd.DataFrame(records, dtype=object), label)


def _unnest(
    frame: pd.DataFrame, name: str, score: Score, label: str
) -> Iterator[tuple[str, pd.DataFrame]]:
    """The frame itself, or the lists of records in it if those are what is sought.

    Each of these records gets a row, with the fields of the record that holds it.
    """
    own_score = score(list(frame.columns))
    lists = {}
    for column in _columns_of(list, frame):
        cells = frame[column].explode()
        records = cells[[isinstance(cell, dict) for cell in cells]]
        inner_score = score(list(_paths(list(records[:_SAMPLE_RECORDS]))))
        is_longer = inner_score >= own_score and len(records) > len(frame)
        if inner_score > 0 and (own_score == 0 or is_longer):
            lists[column] = records
    if not lists:
        yield name, frame
    for column, records in lists.items():
        inner = _record_frame(list(records), label)
        outer = frame.drop(columns=list(lists)).loc[records.index].reset_index(drop=True)
        outer = outer.rename(columns={key: f"parent {key}" for key in inner.columns})
        inner_name = f"{name}.{column}".lstrip(".")
        yield from _unnest(pd.concat([inner, outer], axis=1), inner_name, score, label)


def _paths(value: Any, path: str = "") -> set[str]:
    """The names of the columns that a JSON value would give, at any depth."""
    if isinstance(value, list):
        return set().union(*(_paths(item) for item in value[:_SAMPLE_RECORDS]), {path})
    if isinstance(value, dict):
        return set().union(*(_paths(v, f"{path}.{k}".lstrip(".")) for k, v in value.items()))
    return {path}


def _feature_frame(document: Any, features: list[Any], label: str) -> pd.DataFrame:
    # Not `read_file`: GDAL renumbers features that share an id, and may fetch a linked system.
    import geopandas

    rows = [({"id": f["id"]} if "id" in f else {}) | (f.get("properties") or {}) for f in features]
    frame = _record_frame(rows, label)
    shapes = [feature.get("geometry") or {} for feature in features]
    stated = document.get("crs") if isinstance(document, dict) else None
    crs = stated["properties"]["name"] if stated else "EPSG:4326"
    if not any(shapes):
        return frame
    if all(shape.get("type", "Point") == "Point" for shape in shapes):  # several times as fast
        xy = pd.DataFrame([*(shape.get("coordinates") or ()), None, None][:2] for shape in shapes)
        x, y = (pd.to_numeric(xy[axis], errors="coerce") for axis in (0, 1))
        return geopandas.GeoDataFrame(frame, geometry=geopandas.points_from_xy(x, y), crs=crs)
    bare = [{"geometry": shape, "properties": {}} for shape in shapes]
    geometry = geopandas.GeoDataFrame.from_features(bare, crs).geometry
    return geopandas.GeoDataFrame(frame, geometry=geometry)
