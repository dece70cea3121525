"""Cells that hold several facts about a street, as columns with OpenStreetMap's names."""

import ast
import json
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vtlib.errors import InputError
from vtlib.readers.cells import plain, shown, to_text
from vtlib.readers.roads.road_table import RoadTable

Rules = list[dict[str, Any]]
_OSM_TAGS = ("oneway", "maxspeed", "junction", "access", "vehicle", "motor_vehicle", "motorcar")
_CAR_MODES = {"car", "motor_vehicle", "vehicle"}
_ONEWAY = {(True, False): "yes", (False, True): "-1"}  # By whether each heading is open.


def unpack_tags(edges: RoadTable) -> RoadTable:
    """Unpack GDAL's `other_tags`, and Overture's lists of rules. A column that is there stays."""
    unpacked = {}
    if (packed := edges.get(("othertags",))) is not None:
        for tag in _OSM_TAGS:
            found = pc.extract_regex(to_text(packed), f'"{tag}"=>"(?P<value>[^"]*)"')
            unpacked[tag] = found.flatten()[0]
    for name, tag, read in (
        ("speedlimits", "maxspeed", _maxspeed),
        ("accessrestrictions", "oneway", _oneway),
        ("accessrestrictions", "motorcar", _motorcar),
    ):
        if (cells := _from_rules(edges, name, read)) is not None:
            unpacked[tag] = cells
    for tag, cells in unpacked.items():
        if edges.get((plain(tag),)) is None:
            edges = edges.with_column(tag, cells)
    return edges


def _from_rules(edges: RoadTable, name: str, read: Callable[[Rules], str]) -> pa.Array | None:
    """A tag for each row, from a column of lists of rules. None if it holds something else."""
    if (cells := edges.get((name,))) is None:
        return None
    encoded = to_text(cells).dictionary_encode()
    texts = encoded.dictionary.to_pylist()
    if not all(text.startswith("[") for text in texts if text):
        return None
    tags = []
    for code, text in enumerate(texts):
        try:
            tags.append(read(_parse(text or "[]")))
        except (ValueError, SyntaxError, TypeError, AttributeError, KeyError, RecursionError):
            row = pc.index(encoded.indices, code).as_py()
            raise InputError(
                f"{edges.place(row)}: cannot read {shown(text)} as a list of Overture's rules. "
                "Export the roads as GeoParquet or GeoJSON, or remove that column."
            ) from None
    return pa.array(tags, pa.string()).take(encoded.indices)


def _parse(text: str) -> Rules:
    """As JSON, or as Python writes a list."""
    rules: Rules = json.loads(text) if '"' in text else ast.literal_eval(text)
    return rules


def _conditions(rule: dict[str, Any]) -> dict[str, Any]:
    """What a rule depends on, beyond the heading and beyond being for cars."""
    conditions = (rule.get("when") or {}) | {"between": rule.get("between"), "heading": None}
    if _CAR_MODES.intersection(conditions.get("mode") or ()):
        del conditions["mode"]
    return {name: value for name, value in conditions.items() if value}


def _maxspeed(rules: Rules) -> str:
    """The limits that hold for cars at all times, on any part of the street."""
    limits = [rule.get("max_speed") for rule in rules if _conditions(rule).keys() <= {"between"}]
    return ";".join(f"{limit['value']} {limit['unit']}" for limit in limits if limit)


def _oneway(rules: Rules) -> str:
    return _ONEWAY.get(_open_headings(rules), "no")


def _motorcar(rules: Rules) -> str:
    return "" if any(_open_headings(rules)) else "no"


def _open_headings(rules: Rules) -> tuple[bool, bool]:
    """Whether any car may drive forward, and backward. A later rule overrides an earlier one."""
    is_open = {"forward": True, "backward": True}
    for rule in rules:
        if not _conditions(rule):
            heading = (rule.get("when") or {}).get("heading")
            headings = [heading] if heading else list(is_open)
            is_open |= dict.fromkeys(headings, rule["access_type"] != "denied")
    return is_open["forward"], is_open["backward"]
