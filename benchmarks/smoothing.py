"""First-order forward-backward beside hmmlearn, on the same model of San Francisco, on one core.

    python benchmarks/smoothing.py

Both get their emission probabilities ready made, and both estimate the node of least expected
distance. The peer needs about 3 GB, and is slow enough to get only the first few trips. Our
unpruned run must match it there, and then stands in for it on the rest.
"""

from functools import partial

import numpy as np
from common import real_split, timed
from hmmlearn.hmm import CategoricalHMM
from threadpoolctl import threadpool_limits

import vtlib as vt
from vtlib.algorithms.ragged import owners
from vtlib.core.beliefs import Beliefs, least_distance
from vtlib.core.inference.beam import BEAM
from vtlib.core.inference.forward_backward import forward_backward
from vtlib.core.models.mobility import first_order
from vtlib.core.models.moves import moves_of
from vtlib.core.models.prior import prior_of

PEER_SLOTS = 120
COARSE_BEAMS = (1e-4, 3e-5)  # To show what the default beam's speed is traded for.


def peer_of(history: vt.Trips, mechanism: vt.Mechanism, symbols: np.ndarray) -> CategoricalHMM:
    """Its symbols are the reports that occur, and one for all others."""
    moves, n = moves_of(history), history.roads.n_nodes
    peer = CategoricalHMM(n, implementation="scaling")  # The faster of its two.
    peer.startprob_, peer.transmat_ = prior_of(history), np.zeros((n, n))
    peer.transmat_[owners(moves.offsets), moves.node] = moves.probability
    peer.transmat_ /= peer.transmat_.sum(axis=1, keepdims=True)
    rows = mechanism.likelihood(vt.Trips.from_nodes(history.roads, [symbols]))
    emission = np.zeros((n, len(symbols) + 1))
    emission[rows.node, owners(rows.offsets)] = rows.value / 2
    emission[:, -1] = 1 - emission.sum(axis=1)
    peer.emissionprob_ = emission
    return peer


def main() -> None:
    history, targets = real_split("sf")
    roads, mechanism = history.roads, vt.Laplace(eps_per_km=5).fit(history)
    reports = mechanism.obfuscate(targets, 0)
    few = reports[: np.searchsorted(reports.offsets, PEER_SLOTS)]
    model = first_order(moves_of(history)), prior_of(history)
    ready = mechanism.likelihood(reports), reports.offsets
    forward_backward(*model, mechanism.likelihood(few), few.offsets)  # Loads the kernels.
    settings = {f"vtlib, beam {beam:g}": {"beam": beam} for beam in COARSE_BEAMS}
    settings |= {f"vtlib, beam {BEAM:g} (default)": {}, "vtlib, unpruned": {"beam": 0, "jump": 0}}
    runs = {
        name: timed(partial(forward_backward, *model, *ready, **options))
        for name, options in settings.items()
    }

    symbols, seen = np.unique(few.node, return_inverse=True)
    peer = peer_of(history, mechanism, symbols)
    table, their_s = timed(lambda: peer.predict_proba(seen[:, None], few.lengths))
    offsets, nodes = np.arange(few.n_slots + 1) * roads.n_nodes, np.indices(table.shape, "i4")[1]
    runs["hmmlearn"] = Beliefs(offsets, nodes.ravel(), table.ravel(), 0), their_s

    print(f"{roads.n_nodes:,} states, and {reports.n_slots:,} slots. Errors are in km.\n")
    print(
        f"| Smoother | Slots a second | Times as fast | Error, first {few.n_slots} | Error, all |"
    )
    print("|---|--:|--:|--:|--:|")
    for name, (beliefs, seconds) in runs.items():
        n = len(beliefs.offsets) - 1
        error_km = roads.distance_km(least_distance(beliefs, roads), targets.node[:n])
        overall = f"{error_km.mean():.4f}" if n == reports.n_slots else ""
        speed = f"{n / seconds:,.1f} | {n / seconds * their_s / few.n_slots:,.0f}"
        print(f"| {name} | {speed} | {error_km[: few.n_slots].mean():.4f} | {overall} |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
