"""The risks end to end, on simulated commuters."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.evaluation.cell import Setup
from vtlib.core.traces.batch import Batch
from vtlib.fleet.risks import measure as risks_module
from vtlib.fleet.risks import places, segments
from vtlib.fleet.risks.cases import mark_events
from vtlib.fleet.risks.events import START, STOP
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.measure import FIGURES, RISKS
from vtlib.fleet.risks.singling_out import SinglingOutAttack
from vtlib.fleet.risks.trial import MOST_PSEUDONYMS, RiskTrial

PLACES = list(RISKS[:4])


def track_frame(track):
    return Batch.of_track(track).to_frame()


@pytest.fixture(scope="module")
def commuters(city):
    fixes = vt.simulate_fleet(city, n_vehicles=36, commuters=True, weeks=1, seed=0)
    trips = vt.match(fixes, city, on_ground=True)
    held = np.isin(trips.vehicle, np.unique(trips.vehicle)[:12])
    return trips[~held], trips[held]


def by_risk(frame):
    return frame[frame["sightings"].isna() | (frame["sightings"] == 3)].set_index("risk")


@pytest.fixture(scope="module")
def unprotected(commuters):
    return vt.risks(*commuters, "none", seed=0)


def test_with_no_protection_all_is_found_and_the_control_finds_little(unprotected):
    found = by_risk(unprotected).drop("rejoined")
    assert (found["share"] >= 0.95).all() and (found["control"] < 0.25).all()
    assert (found["share_low"] < 0.9).all()  # Twelve vehicles prove little.
    assert (found["worst_tenth"] >= found["share"]).all()
    assert list(unprotected["sightings"].dropna()) == [1, 2, 3, 4, 5, 6]
    assert found.loc["singled_out", "crowd"] == 36


def test_under_one_pseudonym_a_sighting_unlocks_all_the_driving(commuters, unprotected):
    targets = commuters[1]
    steps_km = np.hypot(*np.diff(targets.xy_km, axis=0).T)[targets.step[1:] > 0]
    unlocked_km = by_risk(unprotected).loc["followed", "unlocked_km"]
    assert unlocked_km == pytest.approx(steps_km.sum() / targets.n_vehicles, rel=0.15)


def test_claiming_every_pseudonym_unlocks_nothing(commuters, monkeypatch):
    monkeypatch.setattr(SinglingOutAttack, "follow", lambda *_: np.arange(36))
    found = vt.risks(*commuters, "none", "followed").iloc[0]
    assert found["share"] == found["unlocked_km"] == 0 < found["n"]


def test_a_vehicle_that_drives_too_little_to_be_followed_is_not_called_safe(commuters):
    short = [replace(t, tracks={v: own[:8] for v, own in t.tracks.items()}) for t in commuters]
    found = vt.risks(*short, "none", "followed", seed=0).iloc[0]
    assert found["n"] == 0 and "5 km" in found["reason"]


def test_shifted_times_are_laid_back_on_the_true_track(commuters):
    def by_trip(shift_s):
        def send(fixes):
            fixes = fixes[fixes["trip"] >= 0]
            late = pd.to_timedelta(shift_s * (fixes["trip"] % 5 - 2), unit="s")
            return fixes.assign(time=fixes["time"] + late, pseudonym=fixes["trip"]).sort_values(
                "time"
            )

        mechanism = vt.mechanisms_of(send)[0].fit(commuters[0])
        return LabelledReports.of(
            mechanism, commuters[0], commuters[1].tracks, np.random.default_rng(0)
        )

    on_time, shifted = by_trip(0), by_trip(150)
    assert not on_time.shift_s.any() and set(shifted.shift_s) == {-300, -150, 0, 150, 300}
    assert np.sort(shifted.driven_km) == pytest.approx(np.sort(on_time.driven_km), abs=0.01)


def test_a_loggers_milliseconds_link_what_nothing_else_does(commuters):
    """Each trip is sent from a random place, and only one of the two files keeps the clock."""

    def released(with_clock):
        rng, tables = np.random.default_rng(0), []
        for name, track in (commuters[0].tracks | commuters[1].tracks).items():
            rows = track_frame(track[track["trip"] >= 0]).assign(vehicle=name)
            rows["time"] += pd.Timedelta(milliseconds=int(rng.integers(1000)) * with_clock)
            rows[["lat", "lon"]] += rng.normal(0, 0.01, (100, 2))[rows["trip"]]
            tables.append(rows.rename(columns={"trip": "pseudonym"}))
        return vt.Released(pd.concat(tables), lag_s=0)

    precisions = []
    for with_clock in False, True:
        trial = RiskTrial(Setup(*commuters, None), released(with_clock), 0)
        crowd, links = trial._crowd(commuters[1].tracks)
        linked = links.groups(np.arange(len(crowd.vehicle)), 0.5).toarray() > 0
        same = crowd.vehicle[:, None] == crowd.vehicle
        precisions.append((linked & same).sum() / (linked | same).sum())
    assert precisions[0] < 0.5 and precisions[1] > 0.8


def test_homes_are_sought_in_the_whole_record(commuters, monkeypatch):
    """Only the first days are sent, which the sample of starts and stops does not reach."""
    monkeypatch.setattr("vtlib.fleet.risks.trial.TARGET_SPAN", (1, 100, 60_000))

    def early(fixes):
        return fixes[fixes["time"] < "2024-01-05"]

    found = by_risk(vt.risks(*commuters, early, ["trip_start", "home"]))
    assert found.loc["trip_start", "share"] < 0.3 and found.loc["home", "share"] > 0.9
    assert found.loc["trip_start", "days"] < 3 and 6 < found.loc["home", "days"] < 7


def test_the_first_part_of_a_record_is_attacked_without_the_rest(commuters):
    def late(fixes):
        return fixes[fixes["time"] > "2024-01-03 04:00Z"]

    homes = pd.concat(vt.risks(*commuters, late, "home", seed=seed) for seed in range(4))
    assert (homes["share"] > 0.9).all() and (homes["share_quarter"] < 0.2).all()
    # Half holds two visits: the first report, and one night. On so few, training's luck counts.
    assert homes["share_half"].mean() > 0.7
    assert homes["share_eighth"].isna().all()  # It is under a day.


def test_a_risk_that_cannot_show_has_a_reason_and_no_figure(unprotected, fleet):
    homes = vt.risks(*fleet, "none", "home", seed=0)
    for row, words in (by_risk(unprotected).loc["rejoined"], "pseudonym"), (homes.iloc[0], "home"):
        assert row["n"] == 0 and words in row["reason"] and row[FIGURES].isna().all()
    assert (unprotected.loc[unprotected["n"] > 0, "reason"] == "").all()


@pytest.mark.parametrize("per", ["trip", "report"])
def test_one_fixed_point_under_fresh_pseudonyms_does_no_better_than_each_control(commuters, per):
    lat, lon = commuters[0].roads.centre

    def fixed(fixes):
        fixes = fixes[:: 1 if per == "trip" else 8]
        return fixes.assign(
            lat=lat, lon=lon, pseudonym=fixes["trip"] if per == "trip" else fixes.index
        )

    found = vt.risks(*commuters, fixed, seed=0)
    assert (found["n"] > 0).all()
    assert (found["share_low"] <= found["control"]).all()
    assert (found["share"] <= found["control_high"]).all()


def test_silence_leaves_the_attacker_its_control(commuters):
    found = vt.risks(*commuters, lambda fixes: fixes[:0], seed=0)
    shown = found[found["n"] > 0]
    assert set(shown["risk"]) == set(RISKS) - {"rejoined"}
    assert list(shown["share"]) == pytest.approx(list(shown["control"]))


def test_behind_trim_the_roads_lead_back_to_places_that_no_report_is_near(commuters):
    found = by_risk(vt.risks(*commuters, "trim(ends_km=0.2)", PLACES, seed=0, radius_km=0.1))
    assert (found["share_low"] > found["control"]).all()
    assert found.loc["home", "share"] >= 0.5


@pytest.mark.parametrize(("spec", "radius_km"), [("split", 0.1), ("trim+pseudonym", 0.4)])
def test_new_pseudonyms_do_not_hide_which_place_is_home(commuters, spec, radius_km):
    (home,) = vt.risks(*commuters, spec, "home", seed=0, radius_km=radius_km).itertuples()
    assert home.share >= 0.75 and home.control < 0.3


def test_places_that_are_never_reported_from_do_not_blunt_the_attack_on_the_rest(commuters):
    """Every vehicle also drives to a depot 15 km away, and is silent there."""
    lat, lon = commuters[0].roads.centre

    def with_depot(track):
        track = track.copy()
        there = (track["trip"] >= 0) & (track["trip"] % 4 == 1)
        track["lat"][there], track["lon"][there] = lat + 0.135, lon
        return track

    def noisy(fixes, rng):
        fixes = fixes[fixes["lat"] < lat + 0.1]
        return fixes.assign(lat=fixes["lat"] + rng.normal(0, 0.001, len(fixes)))

    scene = [replace(t, tracks={v: with_depot(t.tracks[v]) for v in t.tracks}) for t in commuters]
    trial = RiskTrial(Setup(*scene, None), vt.mechanisms_of(noisy)[0], 0)
    truth, guesses = trial.attacked(scene[1].tracks, MOST_PSEUDONYMS)
    sample = truth.events
    assert guesses.attack.search.cell_km < 0.2
    found = mark_events(truth, sample, guesses, START, np.zeros(2), 0.2).rows["found"]
    at_depot = sample[sample["kind"] == START]["xy_km"][:, 1] > 10
    assert found[~at_depot].mean() > 0.8 and found[at_depot].mean() > 0.5


def test_noise_averages_out_and_pseudonyms_are_rejoined(commuters):
    noisy = vt.risks(*commuters, "laplace(eps_per_km=5)+pseudonym(per='trip')", seed=0)
    found = by_risk(noisy)
    assert found.loc["stop", "error_km"] < 0.12  # One report is 0.4 km off.
    assert found.loc["rejoined", "share_low"] > max(0.2, found.loc["rejoined", "control"])


def test_a_silent_stay_hides_neither_where_the_next_pseudonym_starts_nor_whose_it_is(commuters):
    found = by_risk(vt.risks(*commuters, "pseudonym", seed=0, radius_km=0.05))
    assert (found["share"] >= 0.7).all() and (found["control"] < 0.25).all()


def test_a_released_file_is_attacked_as_its_mechanism_is(commuters, unprotected):
    tracks = commuters[0].tracks | commuters[1].tracks
    rows = pd.concat(track_frame(track).assign(vehicle=name) for name, track in tracks.items())
    found = vt.risks(*commuters, vt.Released(rows.drop(columns="trip")), seed=0)
    assert set(found["mechanism"]) == {"released"}
    assert list(found["share"]) == pytest.approx(list(unprotected["share"]), abs=0.03, nan_ok=True)


def asleep_while_parked(track, after_s):
    """What a logger keeps that sleeps after standing so long, and wakes 400 m into a drive."""
    xy_m = 111_200 * np.c_[track["lat"], track["lon"] * np.cos(np.radians(track["lat"].iloc[0]))]
    time_s = (track["time"] - track["time"].iloc[0]).dt.total_seconds().to_numpy()
    kept, awake, moved = [], False, 0
    for i in range(len(track)):
        if math.dist(xy_m[i], xy_m[moved]) > (50 if awake else 400):
            awake, moved = True, i
        awake &= time_s[i] - time_s[moved] <= after_s
        kept.append(awake)
    return track[kept]


@pytest.mark.parametrize("after_s", [60, 300])
def test_a_logger_that_sleeps_while_parked_hides_no_home_and_no_stop(city, after_s):
    rows = vt.simulate_fleet(city, n_vehicles=20, commuters=True, weeks=1, seed=0).to_frame()
    rows = pd.concat(asleep_while_parked(own, after_s) for _, own in rows.groupby("vehicle"))
    trips = vt.match(vt.read_traces(rows), city, on_ground=True)
    assert len(trips.stops) > 0.85 * len(trips)
    found = vt.risks(*trips.split(100, seed=0), "none", PLACES, seed=0)
    assert (found["share"] >= 0.9).all() and (found["n"] >= 6).all()


def test_claiming_a_stop_everywhere_gains_nothing(commuters):
    trial = RiskTrial(Setup(*commuters, None), vt.mechanisms_of("none")[0], 0)
    truth, guesses = trial.attacked(commuters[1].tracks, MOST_PSEUDONYMS)
    sample = truth.events
    rng = np.random.default_rng(0)
    honest = mark_events(truth, sample, guesses, STOP, np.zeros(2), 0.2).rows["found"].mean()
    reports, at = truth.reports, np.arange(len(truth.reports))
    claims = segments.new_segments(
        segments.STAY, at, reports.step(at, 1), reports, rng.random(len(at)), reports.xy_km
    )
    guesses.segmentation = guesses.segmentation._replace(pauses=claims, nearest_stay=0 * at - 1)
    everywhere = mark_events(truth, sample, guesses, STOP, np.zeros(2), 0.2).rows["found"].mean()
    assert honest >= 0.95 and everywhere < 0.2


def test_no_attack_is_given_a_targets_truth(commuters, monkeypatch):
    """Move the targets' true fixes and keep their reports: every guess stays where it was."""
    history, targets = commuters
    moved = {name: track.copy() for name, track in targets.tracks.items()}
    for track in moved.values():
        track["lat"] += 0.02
    tracks = history.tracks | targets.tracks
    sent = {tuple(track["lon"][:3]): track_frame(track) for track in tracks.values()}
    assert len(sent) == len(tracks)
    guesses, best_point_km = [], places.best_point_km

    def spy(*arguments):
        guesses[-1].append(best_point_km(*arguments))
        return guesses[-1][-1]

    def replay(fixes):
        return next(rows for rows in sent.values() if fixes["lon"].iloc[:3].isin(rows["lon"]).all())

    monkeypatch.setattr(places, "best_point_km", spy)
    shares = []
    for truth in targets, replace(targets, tracks=moved):
        guesses.append([])
        shares.append(vt.risks(history, truth, replay, "trip_start", seed=0)["share"].item())
    assert np.array_equal(*map(np.concatenate, guesses))
    assert shares[0] >= 0.95 and shares[1] == 0


def test_a_seeded_result_comes_from_the_cache_whatever_else_is_asked(
    commuters, unprotected, monkeypatch
):
    monkeypatch.setattr(risks_module, "_run", None)
    again = vt.risks(*commuters, "none", ["stop", "singled_out"], seed=0)
    expected = unprotected[unprotected["risk"].isin(["stop", "singled_out"])]
    pd.testing.assert_frame_equal(again, expected.reset_index(drop=True))


def test_the_search_chooses_without_the_targets_and_then_confirms_on_them(fleet):
    history, targets = fleet
    options = {"attacks": "report", "min_error_km": 0.25, "seed": 0}
    found = vt.search_eps(history, targets, "laplace", **options)
    assert 6 < found.eps_per_km < 9  # A report is off by 2 / ε on average.
    assert not found.tried.loc[found.tried["eps_per_km"] > found.eps_per_km, "meets"].any()
    assert found.confirmed == (
        found.results["eie_low_km"].item() >= 0.25 and found.results["n_vehicles"].item() >= 10
    )
    others = targets.with_nodes(targets.node[::-1])
    blind = vt.search_eps(
        history, others, lambda e: vt.Laplace(eps_per_km=e), confirm=False, **options
    )
    assert (blind.eps_per_km, blind.results) == (found.eps_per_km, None)
    assert "targets" not in str(blind)
    hopeless = vt.search_eps(history, targets, "laplace", max_loss_km=0.01, **options)
    assert math.isnan(hopeless.eps_per_km) and "No ε tried" in str(hopeless)
    with pytest.raises(vt.InputError, match="left open"):
        vt.search_eps(history, targets, "laplace(eps_per_km=3)", **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"names": "homes"}, "Did you mean 'home'"),
        ({"radius_km": 0}, "radius_km"),
        ({"seed": [1]}, "seed"),
    ],
)
def test_bad_input_is_named(fleet, options, words):
    with pytest.raises(vt.InputError, match=words):
        vt.risks(*fleet, "none", **options)


def test_a_flood_of_pseudonyms_is_linked_over_a_shorter_time(commuters, monkeypatch):
    monkeypatch.setattr("vtlib.fleet.risks.trial.MOST_PSEUDONYMS", 3000)
    found = vt.risks(*commuters, lambda fixes: fixes.assign(pseudonym=fixes.index), "rejoined")
    assert 100 < found["n"].item() < 6000 and found["share"].item() > 0.8


def trip_table(tracks):
    """A row a trip, as cities publish."""
    rows = pd.concat(track_frame(track).assign(device_id=name) for name, track in tracks.items())
    trips = rows[rows["trip"] >= 0].groupby(["device_id", "trip"])
    table = trips.first().add_prefix("start_").join(trips.last().add_prefix("end_"))
    return table.reset_index().drop(columns="trip").rename_axis("trip_id").reset_index()


@pytest.mark.parametrize("lasting_id", [True, False])
def test_a_table_with_a_row_a_trip_gives_away_its_starts_ends_and_homes(commuters, lasting_id):
    table = trip_table(commuters[0].tracks | commuters[1].tracks)
    released = vt.Released(table if lasting_id else table.assign(pseudonym=table["trip_id"]))
    assert released.untested_columns == ["trip_id"]
    n_pseudonyms = len(released.fit(commuters[0]).release(commuters[1], 0).reports.tracks)
    assert n_pseudonyms == 12 if lasting_id else n_pseudonyms > 150
    found = vt.risks(*commuters, released, ["trip_start", "trip_end", "home"], seed=0)
    # With no lasting id, two drivers of so small a town can be taken for one.
    least = [0.9, 0.9, 0.9 if lasting_id else 0.8]
    assert (found["share"] >= least).all() and (found["control"] < 0.25).all()


def test_one_false_link_does_not_lead_to_a_strangers_home():
    city = vt.simulate_city(seed=5)
    fixes = vt.simulate_fleet(city, commuters=True, n_vehicles=150, weeks=2, seed=5)
    trips = vt.match(fixes, city, on_ground=True)
    found = vt.risks(*trips.split(len(trips) // 3, seed=5), "pseudonym", "home", seed=5)
    assert found["share"].item() > 0.95
