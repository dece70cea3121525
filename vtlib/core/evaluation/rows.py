"""From trials to the rows of the results: what was run, and what was measured."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vtlib.core.attacks.base import Attack
from vtlib.core.configured import Configured
from vtlib.core.evaluation.cell import COLUMN
from vtlib.core.evaluation.frontier import OVERCONFIDENT
from vtlib.core.evaluation.measures import Bootstrap, Estimate, summarise_errors
from vtlib.core.evaluation.trial import Trial
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.spec import spec_of
from vtlib.core.store import unpack

LEAST_COVERAGE = 0.8  # Below it on validation vehicles, an attacker has the wrong model.
_OWN_COLUMNS = ("eps_per_km", "k", "alpha")  # Settings that every row has a column for.
_ALWAYS = (  # Empty where they do not apply, so that programs can count on them.
    "eliminated_share",
    "unreachable_share",
    "truth_eliminated_share",
    "coverage_90",
    "h_changed_share",
    "eliminated_low",
    "eliminated_high",
    "restarts",
    "validation_coverage_90",
    "sent_share",
    "point_eps_per_km",
    "shift_eps_per_km",
)


def _settings(item: Configured) -> tuple[dict[str, Any], list[tuple[str, Any]]]:
    """Every setting of it and of its parts, and those that the column `setting` spells out."""
    values: dict[str, Any] = {}
    spelt = []
    parts = [value for value in item.settings().values() if isinstance(value, Configured)]
    for part in (item, *parts):
        defaults = part._arguments() if part.built_in() and not part._spells_defaults else {}
        for name, value in part.settings().items():
            if isinstance(value, Configured):
                continue
            values.setdefault(name, str(value) if isinstance(value, list | dict) else value)
            usual = name in defaults and (defaults[name] == value or name == "steps")
            if not (usual or name in _OWN_COLUMNS or value is None):
                spelt.append((name, value))
    return values, spelt


def labels(mechanism: Mechanism, attack: Attack) -> dict[str, Any]:
    """The columns that tell one row from another."""
    values, spelt = _settings(mechanism)
    return {
        "mechanism": mechanism.name,
        "eps_per_km": float(mechanism.eps_per_km),
        "k": values.get("k", math.nan),
        "alpha": values.get("alpha", math.nan),
        "setting": ", ".join(f"{name}={value}" for name, value in spelt),
        "attack": attack.name,
        "aware": attack.aware,
    }


def with_settings(row: dict[str, Any], mechanism: Mechanism, attack: Attack) -> dict[str, Any]:
    """The row, with a column for each other setting. One whose name is taken gets a prefix."""
    values, spelt = _settings(mechanism)
    row = row | {"spec": spec_of(mechanism)}
    column = {n: f"mechanism_{n}" if n in row else n for n in values if n not in _OWN_COLUMNS}
    row = row | {"setting_columns": " ".join(column[name] for name, _ in spelt)}
    row |= {column[name]: values[name] for name in column}
    for name, value in _settings(attack)[0].items():
        if name not in ("aware", "live"):
            row[f"attack_{name}" + "_" * (f"attack_{name}" in row)] = value
    return row


def measures(trials: Sequence[Trial], among: np.ndarray, bootstrap: Bootstrap) -> dict[str, Any]:
    """The measured columns of one row.

    Parameters
    ----------
    trials : list of Trial
        One attack on one mechanism, under each seed. They are pooled.
    among : (slots,) bool array
        The slots to measure.
    bootstrap : Bootstrap
        The resamples of the targets' vehicles, which all rows share.
    """
    sendings = [trial.sending for trial in trials]
    error = bootstrap.pooled([trial.errors_km for trial in trials], among)
    loss = bootstrap.pooled([sending.loss_km for sending in sendings], among)
    filtered = Estimate(math.nan, np.empty(0, np.float32))
    if sendings[0].filtered is not None:
        filtered = bootstrap.pooled([np.asarray(s.filtered_loss_km) for s in sendings], among)

    row: dict[str, Any] = _with_interval("eie", error)
    row |= summarise_errors(np.concatenate([trial.errors_km[among] for trial in trials]))
    row |= _with_interval("utility_loss", loss)
    row["utility_loss_s"] = _mean([sending.loss_s for sending in sendings], among)
    row |= _about_the_run(trials, among)
    row |= _diagnostics(trials, among, bootstrap, taken=set(row))
    row["attack_fit"] = _attack_fit(row["validation_coverage_90"])
    row |= _with_interval("filtered_loss", filtered)
    return row | {
        "utility_loss_p90_km": float(np.quantile([s.loss_km[among] for s in sendings], 0.9)),
        "dispatch_delay_s": float(np.mean([sending.dispatch_delay_s for sending in sendings])),
        "n_seeds": len(trials),
        "eie_draws_km": error.draws,
        "loss_draws_km": loss.draws,
        "filtered_draws_km": filtered.draws,
    }


def _with_interval(name: str, estimate: Estimate) -> dict[str, float]:
    low, high = estimate.interval
    return {f"{name}_km": estimate.value, f"{name}_low_km": low, f"{name}_high_km": high}


def _mean(runs: list[np.ndarray], among: np.ndarray) -> float:
    """The mean over seeds of a number, or of one number a slot."""
    return float(np.mean([run[among] if run.ndim else run for run in runs]))


def _about_the_run(trials: Sequence[Trial], among: np.ndarray) -> dict[str, Any]:
    truth = trials[0].truth
    trips = np.unique(truth.owner[among])
    status, eps_per_km, reason = unpack(trials[0].sending.arrays["guarantee"])
    exact = [trial.arrays.get("exact") for trial in trials]
    return {
        "n_trips": len(trips),
        "n_reports": int(among.sum()),
        "n_vehicles": len(np.unique(truth.vehicle[trips])),
        "guarantee": status,
        "guarantee_eps_per_km": eps_per_km,
        "guarantee_reason": reason,
        "likelihood": "none" if exact[0] is None else "exact" if all(exact) else "estimated",
        "simulated": truth.simulated,
    }


def _diagnostics(
    trials: Sequence[Trial], among: np.ndarray, bootstrap: Bootstrap, taken: set[str]
) -> dict[str, float]:
    """What the mechanism and the attack said of themselves. A `taken` name gets a prefix."""
    found = dict.fromkeys(_ALWAYS, math.nan)
    stored = [trial.sending.arrays | trial.arrays for trial in trials]
    for key in stored[0]:
        if not key.startswith(COLUMN):
            continue
        name, runs = key.removeprefix(COLUMN), [arrays[key] for arrays in stored]
        found[f"own_{name}" if name in taken else name] = _mean(runs, among)
        if name == "eliminated_share":
            interval = bootstrap.pooled(runs, among).interval
            found["eliminated_low"], found["eliminated_high"] = interval
    if not among.all():  # They are counted over all slots.
        found["restarts"] = math.nan
    return found


def _attack_fit(validation_coverage: float) -> str:
    """Whether an attacker's 90% sets hold the truth often enough. Empty if it has no such sets."""
    if math.isnan(validation_coverage):
        return ""
    return "ok" if validation_coverage >= LEAST_COVERAGE else OVERCONFIDENT
