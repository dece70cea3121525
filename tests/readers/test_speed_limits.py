from collections import Counter
from math import nan

import numpy as np
import pytest

from vtlib.readers.roads.speed_limits import fill_by_class, parse_speed_kph

MPH = 1.609344


@pytest.mark.parametrize(
    ("tag", "kph"),
    [
        *[("50", 50), ("45.0", 45), ("45,0", 45), ("50 km/h", 50), ("30 MPH", 30 * MPH)],
        *[("50;70", 60), ("70|100", 85), ("80-110", 95), ("50,70", 60), ("[50, 70]", 60)],
        *[("25-35 mph", 30 * MPH), ("['50', '25 mph']", (50 + 25 * MPH) / 2), ("0;50", 50)],
        *[("IT:urban", 50), ("DE:rural", 100), ("DE:zone:30", 30), ("GB:nsl_single", 60 * MPH)],
        *[("none", 130), ("walk", 7), ("0", nan), ("-1", nan), ("signals", nan), ("", nan)],
        *[("999", nan), ("nan", nan)],
    ],
)
def test_limits_as_tagged(tag, kph):
    assert parse_speed_kph(tag) == pytest.approx(kph, nan_ok=True)


def test_gaps_take_the_median_of_their_class_whatever_the_order_of_a_list():
    classes = ["primary"] * 3 + ["['primary', 'trunk']", "['trunk', 'primary']", "road", "", ""]
    counts = Counter()
    filled = fill_by_class(np.array([30, 50, 90, nan, nan, nan, 20, nan]), classes, counts)
    np.testing.assert_array_equal(filled, [30, 50, 90, 50, 50, nan, 20, nan])
    assert counts.total() == 2
