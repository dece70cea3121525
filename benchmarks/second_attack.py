"""Does a trained network beat the smoother against noise with memory? On validation vehicles.

    python benchmarks/second_attack.py CITY [SPEC ...]

The frontier's lead for `drift` rests on the smoother, the one attack that knows of the noise's
memory. This gives VehiTrack's BiLSTM the smoother's beliefs and inputs that suit such noise, and
trains it to correct the smoother. It is trained on history's training vehicles. Half of the
validation vehicles stop its training, and the other half are scored.
"""

import sys

import numpy as np
import pandas as pd
from common import real_split

import vtlib as vt
from vtlib.algorithms.bilstm.features import NO_NODE, SHORTLIST
from vtlib.core.attacks.base import batches
from vtlib.core.attacks.vehitrack import training
from vtlib.core.beliefs import Beliefs, least_distance, middle_km
from vtlib.core.models.training import one_thread

TRIED = ["drift(eps_per_km=5)", "laplace(eps_per_km=5)"]
TRAINING_SLOTS, STOPPING_SLOTS, SCORED_SLOTS = 80_000, 5000, 10_000
STEPS = 800


def features(reports: vt.Trips, beliefs: Beliefs, rho: float) -> dict[str, np.ndarray]:
    """What the BiLSTM reads, as in `slot_features`, but relative to the smoother's estimate."""
    roads, slot = reports.roads, np.arange(reports.n_slots)
    first, last = reports.offsets[reports.owner], reports.offsets[reports.owner + 1] - 1
    before, after = np.maximum(slot - 1, first), np.minimum(slot + 1, last)
    middle, table = middle_km(beliefs, roads), beliefs.table(roads)
    mean_km = table @ roads.xy_km
    variance_km2 = table @ (roads.xy_km**2).sum(axis=1) - (mean_km**2).sum(axis=1)
    noise_km = reports.xy_km - middle
    points_km = (
        mean_km - middle,
        noise_km,
        noise_km - rho * noise_km[before],  # What is new in this report's noise.
        noise_km[after] - rho * noise_km,
        middle[before] - middle,
        middle[after] - middle,
    )
    log_spread = np.log(np.sqrt(np.abs(variance_km2)) + 0.03) + 1.5
    flags = np.column_stack([np.log1p(slot - first) / 3, slot == first, slot == last, log_spread])

    # The likeliest nodes, and those nearest the estimate, which need not be likely themselves.
    own = least_distance(beliefs, roads)
    near = roads.tree.query(middle, SHORTLIST // 2)[1]
    shortlist = np.full((len(slot), SHORTLIST), NO_NODE, np.int32)
    evidence = np.zeros((len(slot), SHORTLIST, 3), np.float16)
    for n in slot:
        nodes, chances = beliefs.at(n)
        listed = pd.unique(np.r_[own[n], near[n], nodes[np.argsort(-chances)[:SHORTLIST]]])
        listed = listed[:SHORTLIST]
        chance = (listed[:, None] == nodes) @ chances + 1e-6
        shortlist[n, : len(listed)] = listed
        evidence[n, : len(listed)] = np.c_[
            np.log(chance / chance.max()), chance, chance / sum(chance)
        ]
    return {
        "average_km": middle.astype(np.float32),
        "relative_km": np.hstack(points_km).astype(np.float32),
        "flags": flags.astype(np.float32),
        "shortlist": shortlist,
        "evidence": evidence,
    }


def examples(smoother: vt.Smoother, trips: vt.Trips, seed: int) -> training.Examples:
    reports = smoother.mechanism.obfuscate(trips, seed)
    rho = smoother.mechanism.settings().get("rho", 0.0)
    parts = [features(batch, smoother.beliefs(batch), rho) for batch in batches(reports)]
    slots = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return training.Examples(slots | {"true": trips.node}, reports.offsets)


def contest(history: vt.Trips, mechanism: vt.Mechanism) -> dict[str, float]:
    """Both attacks' mean errors in metres, and a paired 95% interval for their difference."""
    rng, (learned, validation) = np.random.default_rng(0), history.parts
    stops = np.unique(validation.vehicle, return_inverse=True)[1] % 2 == 0
    scored = validation[np.flatnonzero(~stops)].sample(SCORED_SLOTS, rng)
    stopping = validation[np.flatnonzero(stops)].sample(STOPPING_SLOTS, rng)
    smoother = vt.Smoother().fit(history, mechanism.fit(history), seed=0)
    taught = examples(smoother, learned.sample(TRAINING_SLOTS, rng), seed=1)
    held_out, tested = examples(smoother, stopping, seed=2), examples(smoother, scored, seed=3)

    xy_km = history.roads.xy_km
    miss_km = np.hypot(*(xy_km[taught.slots["true"]] - taught.slots["average_km"]).T).mean()
    with one_thread(0):
        network = training.network_of(history, None)
        network.scale_km.fill_(training.SCALE_FACTOR * miss_km)
        training._fit(network, taught, held_out, STEPS, training.LEARNING_RATE, rng)
        network.eval()
        guesses = {"smoother": tested.slots["shortlist"][:, 0]}
        guesses["likeliest"] = network.decode(tested.slots, tested.offsets)
        guesses["middle"] = middle_nodes(network, tested, history.roads)
    errors_m = pd.DataFrame(
        {name: 1000 * history.roads.distance_km(scored.node, g) for name, g in guesses.items()}
    )
    by_vehicle = errors_m.assign(n=1).groupby(scored.vehicle[scored.owner]).sum()
    draws = rng.multinomial(len(by_vehicle), np.full(len(by_vehicle), 1 / len(by_vehicle)), 2000)
    best = errors_m[["likeliest", "middle"]].mean().idxmin()
    change_m = draws @ (by_vehicle[best] - by_vehicle["smoother"]) / (draws @ by_vehicle["n"])
    low_m, high_m = np.quantile(change_m, [0.025, 0.975])
    return dict(errors_m.mean()) | {"low": low_m, "high": high_m, "vehicles": len(by_vehicle)}


def middle_nodes(
    network: vt.algorithms.BiLSTM, tested: training.Examples, roads: vt.RoadNetwork
) -> np.ndarray:
    """The nodes nearest the network's predicted positions, which suit a mean error best."""
    positions = []
    for first, length in zip(tested.offsets[:-1], np.diff(tested.offsets), strict=True):
        _, position, _ = network(network.batch(tested.slots, [first], [length]))
        positions.append((position[:, 0] * network.scale_km).detach().cpu().numpy())
    return roads.snap(tested.slots["average_km"] + np.concatenate(positions))


if __name__ == "__main__":
    history = real_split(sys.argv[1])[0]
    for mechanism in vt.mechanisms_of(sys.argv[2:] or TRIED):
        figures = contest(history, mechanism)
        print(
            repr(mechanism), *(f"{name} {value:.1f}" for name, value in figures.items()), flush=True
        )
