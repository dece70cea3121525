"""How strong the attacks on places and identity are. Each figure stands beside its target.

    python benchmarks/risks.py [scaling homes few irregular blind cabs starts]

The commuters are the sample report's: 320 in the simulated city, for two weeks. The attacks were
tuned on other seeds. `cabs` and `starts` need San Francisco's data.
"""

import resource
import sys
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import pandas as pd
from common import city_params, timed

import vtlib as vt
from vtlib.core.evaluation.cell import Setup
from vtlib.core.traces.tracks import Tracks
from vtlib.fleet.as_sent import as_sent
from vtlib.fleet.risks.events import START
from vtlib.fleet.risks.labelled import LabelledReports
from vtlib.fleet.risks.linking import Links
from vtlib.fleet.risks.places import TRACKER_ALONE
from vtlib.fleet.risks.reports import apart_km
from vtlib.fleet.risks.sampling import sample_events
from vtlib.fleet.risks.segments import segment_for
from vtlib.fleet.risks.trial import MOST_IN_RECORDS, RiskTrial
from vtlib.run.scene import load_scene

CHAIN = "trim+drift(eps_per_km=5)+pseudonym"
N_SCORED = 80
COLUMNS = [
    *("mechanism", "risk", "share", "share_low", "share_high", "control", "n", "crowd", "days"),
    *("unlocked_km", "share_eighth", "share_quarter", "share_half"),
]


@cache
def commuters(n_vehicles: int = 320, irregular: bool = False) -> tuple[vt.Trips, vt.Trips]:
    city = vt.simulate_city(seed=0)
    options = {"commuters": True, "irregular": irregular, "weeks": 2, "seed": 0}
    trips = vt.match(
        vt.simulate_fleet(city, n_vehicles=n_vehicles, **options), city, on_ground=True
    )
    scored = np.isin(trips.vehicle, np.unique(trips.vehicle)[: min(N_SCORED, n_vehicles // 3)])
    return trips[~scored], trips[scored]


@cache
def san_francisco() -> tuple[vt.Trips, vt.Trips]:
    scene = load_scene(city_params("sf"), on_ground=True)
    return scene.history, scene.targets


def show(scene: tuple[vt.Trips, vt.Trips], mechanism: object, *names: str) -> pd.DataFrame:
    table = vt.risks(*scene, mechanism, *[names] * bool(names), seed=0)
    table = table[(table["n"] > 0) & (table["sightings"].fillna(3) == 3)]
    print(table[COLUMNS].dropna(axis=1, how="all").round(3).to_string(index=False), flush=True)
    return table.set_index("risk")


def check(what: str, value: float, least: float = -np.inf, most: float = np.inf) -> None:
    target = f"at least {least:g}" if most == np.inf else f"at most {most:g}"
    verdict = "met" if least <= value <= most else "MISSED"
    print(f"{what}: {value:.3g}, {target}: {verdict}", flush=True)


def check_homes(what: str, share: float, control: float, least: float) -> None:
    check(f"Homes {what}", share, least)
    check("Their control", control, most=0.05)


def homes() -> None:
    home = show(commuters(), CHAIN, "home", "followed").loc["home"]
    check_homes("in a crowd of 320", home["share"], home["control"], 0.45)


class AmongTargets(RiskTrial):
    """The targets are the whole crowd, and linking is learned on one of about their size."""

    def _crowd(self, tracks: Tracks) -> tuple[LabelledReports, Links]:
        return super()._crowd({name: tracks[name] for name in self.targets.tracks})

    @cached_property
    def _training_crowd(self) -> LabelledReports:
        return self.training


def few() -> None:
    history, targets = commuters()
    halves = np.array_split(np.unique(targets.vehicle), 2)
    setups = [Setup(history, targets[np.isin(targets.vehicle, half)], None) for half in halves]
    mechanism = as_sent(vt.mechanisms_of(CHAIN)[0])
    rows = np.concatenate([AmongTargets(each, mechanism, 0).home()["home"].rows for each in setups])
    check_homes("in two crowds of 40", rows["found"].mean(), rows["control"].mean(), 0.6)


def irregular() -> None:
    show(commuters(irregular=True), CHAIN, "home", "followed")


def cabs() -> None:
    for spec, least in ("drift(eps_per_km=5)", 0.9), ("trim+pseudonym", 0.6):
        found = show(san_francisco(), spec, "singled_out", "rejoined", "followed")
        check(f"Followed under {spec}", found.loc["followed", "share"], least)


def blind() -> None:
    """One place, under a fresh pseudonym for each trip, says nothing of any vehicle."""
    history, targets = commuters(60)
    lat, lon = history.roads.centre

    def fixed_point(fixes: pd.DataFrame) -> pd.DataFrame:
        return fixes.assign(lat=lat, lon=lon, pseudonym=fixes["trip"])

    found = show((history, targets), fixed_point)
    check("The widest lead over a control", (found["share"] - found["control"]).max(), most=0.05)


def starts() -> None:
    """The attack on starts against the tracker alone, on the same reports and cases."""
    mechanism = as_sent(vt.mechanisms_of("decoy(eps_per_km=20)")[0])
    trial = RiskTrial(Setup(*san_francisco(), None), mechanism, 0)
    truth, guesses = trial.attacked(trial.targets.tracks, 0)
    events = sample_events(
        truth.events[truth.events["kind"] == START], 200, np.random.default_rng(0)
    )
    answered, segments = segment_for(events, guesses.segmentation, truth)
    candidates, terms = guesses.terms(segments, START)
    by_tracker = guesses.attack.best_km(candidates, terms @ TRACKER_ALONE)
    shares = [
        (apart_km(guess_km, events["xy_km"][answered]) <= 0.2).mean()
        for guess_km in (guesses.places_km(segments, START), by_tracker)
    ]
    check("Starts under decoy, against the tracker's", *shares)


def scaling() -> None:
    """Linking ten times the pseudonyms, and finding homes in ten times the record."""
    history, _ = commuters()
    seconds = []
    for weeks in 2, 20:
        fixes = vt.simulate_fleet(
            history.roads, n_vehicles=100, commuters=True, weeks=weeks, seed=0
        )
        tracks = vt.match(fixes, history.roads, on_ground=True).tracks
        if not seconds:
            mechanism = as_sent(vt.mechanisms_of("trim+pseudonym")[0])
            trial = RiskTrial(Setup(*commuters(60), None), mechanism, 0)
            trial.home()  # This fits the attacks, and loads the kernels.
        trial.targets = replace(trial.targets, tracks=tracks)
        trial.history = replace(trial.history, tracks={})
        cases, spent_s = timed(trial.home)
        n_pseudonyms = len(trial.attacked(tracks, MOST_IN_RECORDS)[0].vehicle)
        share = cases["home"].rows["found"].mean()
        print(f"{n_pseudonyms:,} pseudonyms: {spent_s:.1f} s, {share:.0%} of homes")
        seconds.append(spent_s)
    check("Times as long", seconds[1] / seconds[0], most=15)
    check("GB of memory", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, most=4)


if __name__ == "__main__":
    for part in scaling, homes, few, irregular, blind, cabs, starts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"{part.__name__} took {timed(part)[1]:.0f} s\n", flush=True)
