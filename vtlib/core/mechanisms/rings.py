"""A rough likelihood for any mechanism on coordinates: a report's density by its distance."""

from dataclasses import replace

import numpy as np

from vtlib.core.mechanisms.likelihood import BLUR_KM, Likelihood, around
from vtlib.core.store import Arrays
from vtlib.core.traces.trips import Trips

RING_SLOTS = 30_000  # Of history, to count reports on.
N_RINGS = 24
REACH_SHARE = 0.995  # Of the reports, which the rings reach a little beyond.


def fit_rings(truth: Trips, reports: Trips) -> Arrays:
    """Count reports in rings around their true nodes: each ring's radius `km`, and `density`."""
    off_km = replace(truth, placed_km=None).distance_km(reports)[reports.sent]
    reach_km = 1.1 * np.quantile(np.r_[off_km, 0], REACH_SHARE) + BLUR_KM
    edges_km = reach_km * np.linspace(0, 1, N_RINGS + 1)
    counts = np.histogram(off_km, edges_km)[0] + 0.1  # No ring is ruled out.
    density = counts / np.diff(edges_km**2)
    return {"km": (edges_km[1:] + edges_km[:-1]) / 2, "density": density / density.max()}


def ring_likelihood(rings: Arrays, reports: Trips) -> Likelihood:
    """Each report's likelihood under what `fit_rings` found."""
    km, density = rings["km"], rings["density"]
    return around(reports, km[-1], lambda d: np.interp(d, km, density), exact=False)
