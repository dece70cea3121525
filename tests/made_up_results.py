"""Rows of results whose losses and errors are known."""

import numpy as np

SCALE = np.random.default_rng(0).uniform(0.8, 1.2, 200)  # Of everything, in each resample.


def row(mechanism, eps, loss_km, error_km, *, filtered_km=None, settings=None, **columns):
    found = {
        **{"mechanism": mechanism, "eps_per_km": eps, "k": np.nan, "alpha": np.nan, "setting": ""},
        **{"attack": "smoother", "aware": True, "attack_fit": "ok", "n_reports": 100},
        **{"interval_s": 20, "region": "whole", "subset": "all"},
        **{"guarantee": "proved", "guarantee_eps_per_km": eps},
        **{"median_km": error_km / 2, "within_100m": 0.5},
    }
    for stem, draws, km in [
        ("eie", "eie", error_km),
        ("utility_loss", "loss", loss_km),
        ("filtered_loss", "filtered", filtered_km or loss_km / 2),
    ]:
        found |= {f"{stem}_km": km, f"{stem}_low_km": 0.9 * km, f"{stem}_high_km": 1.1 * km}
        found[f"{draws}_draws_km"] = km * SCALE
    if settings:
        spelt = ", ".join(f"{name}={value}" for name, value in settings.items())
        found |= settings | {"setting": spelt, "setting_columns": " ".join(settings)}
    return found | columns
