"""Rows of risks whose shares are known."""

import numpy as np

PLACES = ("trip_start", "trip_end", "stop", "home")


def risk_row(mechanism, eps, risk, share, *, control=0.02, margin=0.05, **columns):
    found = {"mechanism": mechanism, "eps_per_km": eps, "k": np.nan, "alpha": np.nan, "setting": ""}
    found |= {"risk": risk, "sightings": 3 if risk == "singled_out" else np.nan}
    for name, value in ("share", share), ("control", control):
        low, high = np.clip([value - margin, value + margin], 0, 1)
        found |= {name: value, f"{name}_low": low, f"{name}_high": high}
    error_km = 0.25 if risk in PLACES else np.nan
    found |= {"worst_tenth": min(1.5 * share, 1), "error_km": error_km, "median_km": error_km}
    found |= {"unlocked_km": 20 * share if risk == "followed" else np.nan}
    if risk == "home":
        found |= {"days": 16, "share_half": share / 2, "share_quarter": share / 4}
    found |= {"n": 200, "n_vehicles": 40, "crowd": 300, "radius_km": 0.2, "reason": ""}
    if np.isnan(share):
        found |= dict.fromkeys(["control", "worst_tenth", "error_km", "median_km"], np.nan)
        found |= {"n": 0, "n_vehicles": 0, "reason": "The data cannot show it."}
    return found | columns


def risk_rows(mechanism, eps, share, **columns):
    """Every risk at one share, but for `rejoined`, which is not tested."""
    shares = dict.fromkeys([*PLACES, "singled_out", "followed"], share) | {"rejoined": np.nan}
    return [risk_row(mechanism, eps, risk, value, **columns) for risk, value in shares.items()]
