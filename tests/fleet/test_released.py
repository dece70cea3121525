import gc
import types
import warnings

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.errors import AuditWarning, InputError
from vtlib.fleet.released import Released
from vtlib.matching.fleet import simulate_fleet


@pytest.fixture(scope="module")
def raw(city):
    frame = simulate_fleet(city, n_vehicles=20, trips_per_vehicle=12, seed=1).to_frame()
    frame["vehicle"] = "van-" + frame["vehicle"] + "-id"
    return frame.sort_values(["vehicle", "time"], ignore_index=True)


@pytest.fixture(scope="module")
def scene(city, raw):
    return vt.match(vt.read_traces(raw), city, on_ground=True).split(20, seed=0)


def noisy(raw, degrees=0.001):
    noise = np.random.default_rng(0).normal(0, degrees, (2, len(raw)))
    return raw.assign(lat=raw["lat"] + noise[0], lon=raw["lon"] + noise[1])


def later(rows, seconds):
    return rows.assign(time=rows["time"] + pd.Timedelta(seconds=seconds))


def held(rows):
    return rows.assign(**rows.groupby(rows.index // 5)[["lat", "lon"]].transform("first"))


def test_a_file_scores_as_the_mechanism_that_made_it(scene, raw, tmp_path):
    later(raw.round({"lat": 3, "lon": 3}), 90).to_csv(tmp_path / "out.csv", index=False)
    results = vt.evaluate(*scene, [Released(tmp_path / "out.csv"), "round"], "report", seed=0)
    assert results["mechanism"].tolist() == ["released", "round"]
    assert results["released_lag_s"].iloc[0] == 90
    assert results["eie_km"].iloc[0] == pytest.approx(results["eie_km"].iloc[1], rel=0.02)
    assert results["utility_loss_km"].iloc[0] > 2 * results["utility_loss_km"].iloc[1]


@pytest.mark.parametrize(
    ("change", "lag_s", "within_s"),
    [
        (lambda rows: noisy(rows, 0.006), 0, 0),
        (lambda rows: later(noisy(rows)[::7], 1234), 1234, 0),
        (lambda rows: held(noisy(rows)), 0, 0),
        (lambda rows: rows.assign(time=rows["time"].dt.floor("min")), -30, 4),
    ],
)
@pytest.mark.filterwarnings("error::vtlib.errors.AuditWarning")
def test_the_lag_is_learned_from_history(scene, raw, change, lag_s, within_s):
    assert Released(change(raw)).fit(scene[0])._lag_s == pytest.approx(lag_s, abs=within_s)


def test_rows_that_share_a_rounded_time_are_all_used(scene, raw):
    rounded = Released(raw.assign(time=raw["time"].dt.floor("min")))
    results = vt.evaluate(*scene, [rounded, "none"], "report", seed=0)
    assert results["eie_km"].iloc[0] < results["eie_km"].iloc[1] + 0.03


def shuffled(rows):
    names = rows["vehicle"].unique()
    return rows.assign(
        vehicle=rows["vehicle"].map(dict(zip(names, np.roll(names, 1), strict=True)))
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda rows: rows.assign(vehicle="x" + rows["vehicle"]),
            "none of the raw traces' vehicles",
        ),
        (shuffled, "do not follow"),
        (lambda rows: later(rows, 7200), "time zone: its times are 2 h later"),
        (lambda rows: later(rows, -19_800), "time zone: its times are 5.5 h earlier"),
        (lambda rows: later(rows, 400 * 86_400), "another period"),
        (lambda rows: rows[rows["time"] < rows["time"].quantile(0.3)], "outside the released"),
        (lambda rows: rows.assign(lat=rows["lon"], lon=rows["lat"]), "swapped"),
        (lambda rows: rows.assign(lat=rows["lat"] - 5), "lie around"),
    ],
)
def test_a_file_that_does_not_pair_up_is_refused_with_the_cause(raw, change, cause):
    with pytest.raises(InputError, match=cause):
        Released(change(noisy(raw)), vt.read_traces(raw))


def test_evaluate_refuses_it_too_unless_the_delay_is_stated(scene, raw):
    with pytest.raises(InputError, match="lag_s=3600"):
        vt.evaluate(*scene, Released(later(raw, 3600)), "report")
    results = vt.evaluate(*scene, Released(later(raw, 3600), lag_s=3600), "report")
    assert results["eie_km"].item() < 0.05
    with pytest.raises(InputError, match="joins no chain"):
        Released(raw) + "round"


def test_missing_and_mixed_up_vehicles_are_warned_of(scene, raw):
    targets = scene[1]
    with pytest.warns(AuditWarning, match="1 of 20 vehicles"):
        partial = Released(raw[raw["vehicle"] != targets.vehicle[0]], vt.read_traces(raw))
    reports = partial.fit(scene[0]).obfuscate(targets, 0)
    assert not reports.sent[(targets.vehicle == targets.vehicle[0])[targets.owner]].any()
    assert reports.sent.any()
    some = raw["vehicle"].isin(raw["vehicle"].unique()[:4])
    with pytest.warns(AuditWarning, match="do not follow their raw fixes"):
        Released(pd.concat([shuffled(raw[some]), raw[~some]]), vt.read_traces(raw))


def test_ids_that_a_spreadsheet_changed_are_refused_and_not_taken_for_silent_vehicles(raw):
    raw = raw.assign(vehicle=raw["vehicle"].replace({raw["vehicle"][0]: "007"}))
    fixes = vt.read_traces(raw)
    with pytest.raises(InputError, match="such as '7'.*such as '007'"):
        Released(raw.replace({"vehicle": {"007": "7"}}), fixes)
    key = {name: name.replace("007", "1-Jul") for name in raw["vehicle"].unique()}
    with pytest.raises(InputError, match="such as '1-Jul'"):
        Released(raw, fixes, key=key)


def test_an_id_that_changed_in_some_rows_of_a_key_does_not_pass_in_silence(raw):
    raw = raw.assign(vehicle="van " + raw["vehicle"])
    sent = raw.assign(vehicle=raw["vehicle"] + (raw.index % 2).astype(str))
    key = {name: name[:-1] for name in sent["vehicle"].unique()}
    first = next(iter(key))
    with pytest.raises(InputError, match="in place of some"):
        Released(sent, vt.read_traces(raw), key=key | {first: key[first].replace(" ", "\xa0")})
    with pytest.warns(vt.AuditWarning, match="The key names 1 vehicle"):
        Released(sent, vt.read_traces(raw), key=key | {first: "other"})


def test_short_drives_and_wild_fixes_are_not_taken_for_mixed_up_ids(raw):
    short = raw[raw.groupby("vehicle").cumcount() < 400].assign(
        vehicle=lambda rows: rows["vehicle"] + (rows.index // 25).astype(str)
    )
    rows = noisy(short, 0.002)
    rows.loc[rows.index[3], "lat"] -= 5
    with warnings.catch_warnings():
        warnings.simplefilter("error", AuditWarning)
        Released(rows, vt.read_traces(short))
    # A few of them drive alike at some shift of time, which is no sign of a time zone.
    names = rows["vehicle"].unique()
    mixed = dict(zip(names, np.random.default_rng(0).permutation(names), strict=True))
    with pytest.raises(InputError, match="do not follow"):
        Released(rows.assign(vehicle=rows["vehicle"].map(mixed)), vt.read_traces(short))


def test_it_is_known_by_its_content_and_keeps_its_pseudonyms(scene, raw):
    same = Released(raw.sample(frac=1, random_state=0))
    assert same.identity() == Released(raw).identity() != Released(raw[1:]).identity()
    renamed = Released(raw.assign(pseudonym=raw.index // 50)).fit(scene[0])
    assert max(map(len, renamed.release(scene[1], 0).reports.tracks.values())) == 50


def reachable(*roots):
    """All data that can be reached from these objects, through closures and views too."""
    seen, waiting = {}, list(roots)
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, type | types.ModuleType):
            continue
        seen[id(item)] = item
        if isinstance(item, np.ndarray):
            waiting += [item.base, *(item.ravel() if item.dtype == object else ())]
        elif isinstance(item, types.FunctionType):
            waiting += [item.__closure__, item.__defaults__]
        else:
            waiting += [*gc.get_referents(item), *(item if isinstance(item, dict) else ())]
    return list(seen.values())


def contents(*roots):
    texts, numbers = set(), [np.empty(0)]
    for item in reachable(*roots):
        if isinstance(item, str):
            texts.add(item)
        elif isinstance(item, np.ndarray) and item.dtype.kind == "U":
            texts |= set(item.ravel().tolist())
        elif isinstance(item, np.ndarray) and item.dtype.kind in "fV":
            numbers.append((item["lat"] if item.dtype.names else item).ravel())
    return " ".join(texts), np.concatenate(numbers)


def test_no_attack_can_reach_a_targets_raw_rows_or_id(scene, raw):
    history, targets = scene
    given = {"fit": [], "locate": []}

    class Spy(vt.Attack):
        def prepare(self, history, mechanism, rng):
            mechanism.likelihood(mechanism.obfuscate(history[:2], rng))
            given["fit"] += [history, mechanism, rng]

        def locate(self, reports):
            given["locate"] += [reports, vars(self)]
            return reports.node

    rows = noisy(raw)
    released = Released(rows, vt.read_traces(raw))
    with warnings.catch_warnings():
        warnings.simplefilter("error", AuditWarning)
        vt.evaluate(history, targets, released, Spy(), seed=0)
    theirs = raw["vehicle"].isin(targets.vehicle)
    texts, numbers = contents(given)
    assert not any(name in texts for name in targets.vehicle) and history.vehicle[0] in texts
    assert not np.isin(np.r_[raw["lat"][theirs], targets.placed_km[:, 0]], numbers).any()
    assert np.isin(rows["lat"][theirs], numbers).all()
    # While it learns, it has history's released rows and none of the targets'.
    found = np.isin(rows["lat"], contents(given["fit"])[1])
    assert (found == ~theirs).all()
    assert targets.vehicle[0] in contents(released)[0]  # The walk would have found a leak.


def test_the_attacker_learns_from_the_vehicles_and_days_that_the_file_holds(scene, raw):
    train = scene[0].parts[0]
    only = raw["vehicle"] == train.vehicle[0]
    early = raw["time"] <= raw["time"][only].median()
    rows = noisy(raw)[~raw["vehicle"].isin(train.vehicle) | (only & early)]
    truth, reports = Released(rows).fit(scene[0])._public()._pairs(5000, np.random.default_rng(0))
    assert truth.n_slots > 30 and reports.sent.mean() > 0.7


def test_a_release_may_hold_more_imeis_than_the_raw_traces(raw):
    raw = raw.assign(vehicle=(352094001234501 + pd.factorize(raw["vehicle"])[0]).astype(str))
    some = vt.read_traces(raw[raw["vehicle"] != raw["vehicle"][0]])
    with pytest.warns(vt.AuditWarning, match="The key names 1 vehicle"):
        Released(raw, some, key={name: name for name in raw["vehicle"].unique()})
