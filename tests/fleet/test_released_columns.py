"""The other columns of a released file, which its recipient sees too."""

import numpy as np
import pandas as pd
import pytest
from pyproj import Transformer

import vtlib as vt

TO_UTM = Transformer.from_crs(4326, 32632).transform


@pytest.fixture(scope="module", params=["taxis", "commuters"])
def raw(request, city):
    commuters = request.param == "commuters"
    size = {"commuters": True, "weeks": 1} if commuters else {"trips_per_vehicle": 12}
    rows = vt.simulate_fleet(city, n_vehicles=16, seed=1, **size).to_frame()
    if commuters:  # A trip sets out as the receiver wakes from its slow rate.
        gap_s = rows["time"].diff().dt.total_seconds()
        rows["fare"] = ((gap_s.shift(-1) < 20) & ~gap_s.between(14.9, 15.1)).cumsum()
    return rows


@pytest.fixture(scope="module")
def fixes(raw):
    return vt.read_traces(raw)


@pytest.fixture(scope="module")
def sent(raw):
    north, east = np.random.default_rng(0).normal(0, 0.003, (2, len(raw)))
    return raw.drop(columns="fare").assign(lat=raw["lat"] + north, lon=raw["lon"] + east)


def of_trip(raw, which):
    return raw.groupby("fare")[["lat", "lon"]].transform(which)


def quadkey(rows):
    """A code whose every further digit halves the cell, as a geohash's does."""
    north, east = (np.floor(rows[axis] % 1 * 2**14).to_numpy(int) for axis in ("lat", "lon"))
    digits = [2 * (north >> bit & 1) + (east >> bit & 1) for bit in range(13, -1, -1)]
    return ["".join("abcd"[digit] for digit in code) for code in zip(*digits, strict=True)]


def zone(rows):
    """A name for each square of about 300 m, which says nothing by itself."""
    code = rows.groupby([rows["lat"] // 0.003, rows["lon"] // 0.004]).ngroup()
    return "zone " + pd.util.hash_pandas_object(code, index=False).astype(str)


LEAKS = {
    "destination": lambda raw, sent: of_trip(raw, "last")["lat"],
    "origin, projected": lambda raw, sent: TO_UTM(*of_trip(raw, "first").T.to_numpy())[0],
    "mostly missing": lambda raw, sent: (raw["lon"] * 1e7).round().where(raw.index % 4 == 0, 0),
    "the noise": lambda raw, sent: sent["lat"] - raw["lat"],
    "point": lambda raw, sent: "POINT (" + raw["lon"].astype(str) + " " + raw["lat"].astype(str),
    "cell's code": lambda raw, sent: quadkey(raw),
    "destination's zone": lambda raw, sent: zone(of_trip(raw, "last")),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_column_that_follows_the_truth_is_refused_whatever_its_name(raw, fixes, sent, leak):
    with pytest.raises(vt.InputError, match="'extra' follows the"):
        vt.Released(sent.assign(extra=LEAKS[leak](raw, sent)), fixes)


def test_a_lasting_id_beside_changing_pseudonyms_is_refused(raw, fixes, sent):
    rows = sent.assign(plate="plate of " + sent["vehicle"])
    assert vt.Released(rows, fixes).untested_columns == ["plate"]
    with pytest.raises(vt.InputError, match="'plate' names the vehicle"):
        vt.Released(rows.assign(pseudonym=raw["fare"]), fixes)


def test_other_columns_pass_and_are_named_as_untested(raw, fixes, sent):
    rng, vehicle = np.random.default_rng(0), pd.factorize(sent["vehicle"])[0]
    others = {
        "row": sent.index,
        "trip_id": raw["fare"],
        "battery": rng.random(len(sent)),
        "model_year": rng.integers(1990, 2025, 16)[vehicle],
        "odometer": sent.groupby("vehicle").cumcount() + 1000 * vehicle,
        "received": sent["time"].astype(str),
        "hour_of_day": sent["time"].dt.hour,
        "city": "Springfield",
        "sent_east": TO_UTM(sent["lat"], sent["lon"])[0],
        "sent_code": quadkey(sent),
        "sent_zone": zone(sent),
    }
    released = vt.Released(sent.assign(**others, empty=""), fixes)
    assert released.untested_columns == list(others)
    assert "not tested: 'row', 'trip_id'" in released.guarantee().reason


def test_evaluate_and_risks_refuse_such_a_file_too(city):
    raw = vt.simulate_fleet(city, n_vehicles=10, trips_per_vehicle=8, seed=1).to_frame()
    scene = vt.match(vt.read_traces(raw), city, on_ground=True).split(16, seed=0)
    ends = of_trip(raw, "last")
    rows = raw.round({"lat": 2, "lon": 2}).assign(end_lat=ends["lat"], end_lon=ends["lon"])
    for measure, what in (vt.evaluate, "report"), (vt.risks, "home"):
        with pytest.raises(vt.InputError, match="'end_lat' follows the true end .*'end_lon'"):
            measure(*scene, vt.Released(rows), what)
