"""`vtlib check` reads as an audit does, and says what it found."""

import osmnx
import pytest
from click.testing import CliRunner

from vtlib.matching.fleet import simulate_fleet
from vtlib.run import check as checking
from vtlib.run.cli import main


@pytest.fixture
def gps(city, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    osmnx.save_graphml(city.to_graph(), "roads.graphml")
    return simulate_fleet(city, n_vehicles=5, trips_per_vehicle=4, seed=0).to_frame()


def check(gps, *more):
    gps.to_csv("gps.csv", index=False)
    result = CliRunner().invoke(main, ["check", "--roads=roads.graphml", "--traces=gps.csv", *more])
    return result.exit_code, " ".join(result.output.split())


def test_it_tells_columns_losses_fit_and_risks(gps, monkeypatch):
    monkeypatch.setattr(checking, "RUN_FIXES", 100)
    monkeypatch.setattr(checking, "SAMPLE_RUNS", 3)
    gps = gps.rename(columns={"vehicle": "imei"}).assign(driver=0, hdop=1, speed=30)
    gps.loc[:6, "hdop"] = 99
    code, text = check(gps)
    assert code == 0 and f"{len(gps) - 7:,} fixes of 5 vehicle(s)" in text
    for said in [
        "'imei' vehicle",
        "'driver' not read",
        "'hdop' quality",
        "7 fixes with a dilution",
        "Note: Vehicle ids come from the column 'imei'",
        "sample of 300 fixes, 100.0% lie within 150 m",
        "can show: trip_start",
        "cannot show home",
    ]:
        assert said in text


def test_a_refusal_follows_what_led_to_it(gps):
    code, text = check(gps, "--lat-column=lon", "--lon-column=lat")
    assert code == 2 and "'lon' latitude" in text and "swapped" in text
    code, text = check(gps[gps.vehicle == gps.vehicle[0]])
    assert code == 2 and "at least 3 are needed" in text


def test_a_released_file_is_paired_with_the_traces(gps):
    sent = gps[["vehicle", "time", "lat", "lon"]].round({"lat": 2, "lon": 2})
    sent[sent.vehicle != sent.vehicle[0]].assign(colour="red").to_csv("sent.csv", index=False)
    code, text = check(gps, "--released=sent.csv")
    assert code == 0 and "also sees 'colour'" in text
    assert "Warning: 1 of 5 vehicles" in text and "warning(s)." in text
    sent.assign(vehicle="x" + sent.vehicle).to_csv("sent.csv", index=False)
    assert check(gps, "--released=sent.csv")[0] == 2
