"""Made-up study results whose true effects are known."""

import itertools
import zlib

import numpy as np
import pandas as pd

from vtlib.paper.folder import Folder
from vtlib.paper.measured import PAPER_ATTACKS, PAPER_BASES, PROTECTED, Measured, Settings

BASES = (*PAPER_BASES, "laplace")
TABLE_ATTACKS = (*PAPER_ATTACKS, "report", "kalman", "smoother")
ERROR_KM = dict(zip(TABLE_ATTACKS, (0.2, 0.5, 0.6, 0.3, 0.65, 0.35, 0.1), strict=True))
LOSS_KM, UNAWARE, AWARE, LOSS_RATIO = 0.3, 1.5, 0.5, 2.0
N_VEHICLES = 50
RESAMPLES = np.random.default_rng(0).multinomial(N_VEHICLES, [1 / N_VEHICLES] * N_VEHICLES, 1000)
# Vehicles differ a lot, so only paired draws can show a small difference.
VEHICLES = np.random.default_rng(1).lognormal(0, 0.3, N_VEHICLES)


def draws(mean, cell, noise):
    """Bootstrap draws around `mean`. Each vehicle also has luck of its own in each cell."""
    luck = np.random.default_rng(zlib.crc32(repr(cell).encode())).lognormal(0, noise, N_VEHICLES)
    return np.float32(mean * RESAMPLES @ (VEHICLES * luck) / (VEHICLES * luck).sum())


def grid(city="sf", **changes):
    return Settings(
        **{
            "paper_city": city,
            "label": "Made up",
            "simulated": city is None,
            "interval_s": 20,
            "region": "whole",
            "eps_per_km": (5, 7.5, 10),
            "k": 10,
            "alpha": 100,
            "sweep_region": "disc 2 km",
            "sweep_k": (5, 10, 15, 20, 25),
            "sweep_alpha": (1e2, 1e3, 1e4, 1e5),
            "equal_loss_km": 0.35,
        }
        | changes
    )


def row(mechanism, eps, attack, error, loss, noise=0.02, **changes):
    protected = mechanism.endswith(PROTECTED)
    setting = mechanism, eps, changes.get("k"), changes.get("alpha")
    return {
        "mechanism": mechanism,
        "eps_per_km": eps,
        "k": 10 if protected else np.nan,
        "alpha": 100 if protected else np.nan,
        "setting": "",
        "interval_s": 20.0,
        "region": "whole",
        "subset": "all",
        "attack": attack,
        "aware": True,
        "eie_km": error,
        "eie_low_km": 0.8 * error,
        "eie_high_km": 1.2 * error,
        "median_km": 0.7 * error,
        "within_100m": 0.3,
        "utility_loss_km": loss,
        "utility_loss_low_km": 0.8 * loss,
        "utility_loss_high_km": 1.2 * loss,
        "n_trips": 100,
        "n_vehicles": N_VEHICLES,
        "truth_eliminated_share": 0.2,
        "guarantee": "proved" if mechanism in ("laplace", "decoy") else "violated",
        "guarantee_eps_per_km": eps,
        "eliminated_share": 0.1 if protected else 0.8,
        "eliminated_low": 0.05 if protected else 0.75,
        "eliminated_high": 0.15 if protected else 0.85,
        "eie_draws_km": draws(error, (setting, attack, changes), noise),
        "loss_draws_km": draws(loss, setting, noise),
    } | changes


def measured(city="sf", scale=1.0, noise=0.02, **changes):
    """Error and loss fall 1% a step of ε. In the sweeps they grow with K, and α changes nothing."""
    shape, rows = grid(city, **changes), []
    for step, eps in enumerate(shape.eps_per_km):
        size = scale * 0.99**step
        for base, attack, subset in itertools.product(BASES, TABLE_ATTACKS, ("all", "long")):
            error, loss = ERROR_KM[attack] * size, LOSS_KM * size
            rows.append(row(base, eps, attack, error, loss, noise, subset=subset))
            for aware, factor in ((True, AWARE), (False, UNAWARE)):
                cell = base + PROTECTED, eps, attack, factor * error, LOSS_RATIO * loss, noise
                rows.append(row(*cell, subset=subset, aware=aware))
        for base, k, alpha in itertools.product(PAPER_BASES, shape.sweep_k, shape.sweep_alpha):
            cell = base + PROTECTED, eps, "vehitrack", 0.01 * k * size, 0.02 * k * size, noise
            rows.append(row(*cell, k=k, alpha=alpha, aware=False, region=shape.sweep_region))
    return Measured(shape, pd.DataFrame(rows))


def stored(out, notebook, measured):
    """A notebook's folder that holds these results."""
    folder = Folder(out, notebook)
    folder._keep(measured.settings, measured.results)
    return folder
