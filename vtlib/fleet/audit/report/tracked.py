"""What the report takes from the tracks: a few more measures, and one trip to draw."""

import math
from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.evaluation.frontier import strongest
from vtlib.core.roads.geo import haversine_km, to_plane_km
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.store import Arrays
from vtlib.errors import InputError
from vtlib.plot.explorer.data import lines, metres, ranked_trips, seen
from vtlib.plot.maps import streets_km, window_around
from vtlib.plot.names import LABELS, attack_name, dagger, setting_name, setting_names

MAP_SLOTS = 40  # More would hide the streets.
_ROW = [*LABELS, "attack", "aware"]
_LATER = ("worst_tenth_km", "sent_share", "filtered_loss_km", "dispatch_delay_s")


def by_setting(results: pd.DataFrame) -> pd.DataFrame:
    """The strongest attack on each setting, by the setting's name and in the order asked for."""
    front = strongest(results)
    front = front.assign(**{name: np.nan for name in _LATER if name not in front})
    front.index = pd.Index(setting_names(front))
    # Whatever the others do, the error that is quoted may be an overconfident attack's.
    wrong = results[results.reindex(columns=["attack_fit"])["attack_fit"] == "overconfident"]
    doubted = set(map(_key, wrong.to_dict("records")))
    front.loc[[_key(row) in doubted for row in front.to_dict("records")], "attack_fit"] = (
        "overconfident"
    )
    if front.empty:
        raise InputError("No attack saw reports alone. Add one, such as smoother (--attack).")
    asked = setting_names(results).drop_duplicates()
    return front[~front.index.duplicated()].loc[asked[asked.isin(front.index)]]


def _error_km(tracks: pd.DataFrame, kind: str) -> pd.Series:
    places = (tracks[f"{who}_{axis}"] for who in ("true", kind) for axis in ("lat", "lon"))
    return pd.Series(np.asarray(haversine_km(*places)), tracks.index)


def _key(row: Any) -> tuple[str, ...]:
    return setting_name(row), attack_name(row)


def _each_row(tracks: pd.DataFrame) -> dict[tuple[str, ...], pd.DataFrame]:
    groups = tracks.groupby(list(tracks.filter(_ROW)), dropna=False, sort=False, observed=True)
    return {_key(rows.iloc[0]): rows for _, rows in groups}


def with_track_measures(results: pd.DataFrame, tracks: pd.DataFrame) -> pd.DataFrame:
    """Add how far off the reports are, and the error for the tenth of vehicles tracked best."""
    found = {}
    for key, rows in _each_row(tracks).items():
        each_km = _error_km(rows, "estimated").groupby(rows["vehicle"], observed=True).mean()
        worst_km = each_km.nsmallest(math.ceil(len(each_km) / 10)).mean()
        found[key] = _error_km(rows, "reported").mean(), worst_km
    reported_km, worst_km = np.transpose([found[_key(row)] for row in results.to_dict("records")])
    whole = results["subset"] == "all"
    return results.assign(
        report_error_km=reported_km, worst_tenth_km=np.where(whole, worst_km, np.nan)
    )


def typical_trip(roads: RoadNetwork, best: pd.Series, tracks: pd.DataFrame) -> Arrays:
    """Among the longer half of the trips, the one with this attack's median error."""
    rows = _each_row(tracks)[_key(best)]
    trips = _error_km(rows, "estimated").groupby(rows["trip"]).agg(["mean", "size"])
    ranked = ranked_trips(trips["mean"], trips["size"])
    rows = rows[rows["trip"] == ranked[len(ranked) // 2]].head(MAP_SLOTS)
    places = {
        kind: to_plane_km(roads.centre, *rows[[f"{kind}_lat", f"{kind}_lon"]].to_numpy().T)
        for kind in ("true", "reported", "estimated")
    }
    window = window_around(np.concatenate(list(places.values())))
    return places | {"streets": streets_km(roads, window)}


def map_of_trip(trip: Arrays, best: pd.Series) -> dict[str, Any]:
    """The interactive map of that trip alone, for results that came without their trials."""
    about = {"name": f"{best.name}{dagger(best)}", "attack": attack_name(best), "believer": None}
    cut = len(trip["true"]) == MAP_SLOTS
    return {
        "streets": lines(trip["streets"]),
        "interval_s": float(best["interval_s"]),
        "credit": None,
        "trips": [{"name": "A typical trip", "true": metres(trip["true"]), "cut": cut}],
        "settings": [about | {"trips": [seen(trip["reported"], trip["estimated"])]}],
    }
