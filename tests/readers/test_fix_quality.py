"""Fixes from cell towers, and frozen ones, make no false stops."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vtlib as vt

pytestmark = pytest.mark.filterwarnings("ignore:.*dropped while reading")

EXPORTS = Path(__file__).parent / "exports"


def drive(**columns):
    step = np.arange(40)
    place = {"lat": 46.0, "lon": 11 + step / 1e3}
    return pd.DataFrame({"vehicle": "a", "time": 1715760000 + 10 * step, **place, **columns})


@pytest.mark.parametrize(
    ("name", "title", "n_dropped", "stops_min"),
    [
        ("cell_tower.csv", "accuracy", 10, [20]),
        ("frozen_satellites.csv", "satellites", 24, []),
        ("frozen_outdated.csv", "outdated", 24, []),
    ],
)
def test_poor_fixes_are_counted_and_make_no_stop(name, title, n_dropped, stops_min):
    fixes = vt.read_traces(EXPORTS / name)
    [(cause, count)] = fixes.dropped.items()
    assert count == n_dropped and title in cause and fixes.columns[title] == "quality"
    stops = vt.match(fixes, vt.read_roads(EXPORTS / "grid"), on_ground=True).stops
    minutes = (stops.end - stops.start).dt.total_seconds() / 60
    assert list(minutes) == pytest.approx(stops_min, abs=1)


@pytest.mark.parametrize(
    ("title", "good", "poor"),
    [
        ("horizontalAccuracy", 12, 1414),
        ("Accuracy (m)", "4,5", "900"),
        ("accuracy", "8", "2,000"),
        ("accuracy", "8", "1.414"),
        ("acc", None, 2000),
        ("h_acc_mm", 3000, 600_000),
        ("location.uncertainty", 20, 500),
        ("est_error_m", 20, 500),
        ("satellites_visible", 9, 0),
        ("HDOP", 0.9, 99.99),
        ("fix_age", 1, 300),
        ("num_sats", 7, 0),
        ("Satellites in use", -1, 2),
        ("is_stale", False, True),
        ("gps_lock", 1, 0),
        ("provider", "gps", "network"),
        ("location_type", "WIFI", "LBS"),
    ],
)
def test_measures_of_quality(title, good, poor):
    values = [good] * 30 + [poor] * 5 + [good] * 5
    fixes = vt.read_traces(drive(**{title: values}))
    assert len(fixes) == 35 and list(fixes.dropped.values()) == [5]


@pytest.mark.parametrize(
    "columns",
    [
        {"accuracy": [2000, 3000] * 20},
        {"accuracy": [0, -1] * 20},
        {"hdop": [9, 25] * 20},  # In tenths.
        {"accuracy": ["3.216", "12.500"] * 19 + ["4", "5"]},
        {"satellites": 0},
        {"satellites": [0] * 20 + [8] * 20, "vehicle": ["a"] * 20 + ["b"] * 20},
        {"speed_accuracy": [1, 900] * 20, "age": [30, 700] * 20, "error": [1, 404] * 20},
        {"provider": ["gps", "network"] * 20, "accuracy": 15},
    ],
)
def test_placeholders_and_other_units_drop_nothing(columns):
    assert len(vt.read_traces(drive(**columns))) == 40
