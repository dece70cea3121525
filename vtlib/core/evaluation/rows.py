"""From trials to the rows of the results: what was run, and what was measured."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vtlib.core.attacks.base import Attack
from vtlib.core.evaluation.cell import COLUMN
from vtlib.core.evaluation.measures import Bootstrap, Estimate, summarise_errors
from vtlib.core.evaluation.trial import Trial
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.models.configured import Configured
from vtlib.core.store import unpack

LEAST_COVERAGE = 0.8  # Below it on validation vehicles, an attacker has the wrong model.
_OWN_COLUMNS = ("eps_per_km", "k", "alpha")
_ALWAYS = (  # Empty where they do not apply, so that programs can count on them.
    *("eliminated_share", "unreachable_share", "truth_eliminated_share", "coverage_90"),
    *("h_changed_share", "eliminated_low", "eliminated_high", "restarts"),
    *("validation_coverage_90", "sent_share", "point_eps_per_km", "shift_eps_per_km"),
)


def _settings(item: Configured) -> tuple[dict[str, Any], list[tuple[str, Any]]]:
    """Every setting, its parts' too, and those that `setting` spells out."""
    values: dict[str, Any] = {}
    spelt = []
    for part in (item, *(s for s in item.settings().values() if isinstance(s, Configured))):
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
    column = {n: f"mechanism_{n}" if n in row else n for n in values if n not in _OWN_COLUMNS}
    row = row | {"setting_columns": " ".join(column[name] for name, _ in spelt)}
    row |= {column[name]: values[name] for name in column}
    for name, value in _settings(attack)[0].items():
        if name not in ("aware", "live"):
            row[f"attack_{name}" + "_" * (f"attack_{name}" in row)] = value
    return row


def measures(trials: Sequence[Trial], among: np.ndarray, bootstrap: Bootstrap) -> dict[str, Any]:
    """One attack's results over the slots marked in `among`, pooled over its seeds' trials."""
    truth, first = trials[0].truth, trials[0]
    sendings = [trial.sending for trial in trials]

    def pooled(runs: list[Any]) -> Estimate:
        return bootstrap.pooled(runs, among)

    def mean(runs: list[np.ndarray]) -> float:
        return float(np.mean([run[among] if run.ndim else run for run in runs]))

    eie, loss = pooled([t.errors_km for t in trials]), pooled([s.loss_km for s in sendings])
    row: dict[str, Any] = {"eie_km": eie.value, "eie_low_km": eie.low, "eie_high_km": eie.high}
    row |= summarise_errors(np.concatenate([trial.errors_km[among] for trial in trials]))
    row |= {"utility_loss_km": loss.value}
    row["utility_loss_low_km"], row["utility_loss_high_km"] = loss.interval
    trips = np.unique(truth.owner[among])
    row["utility_loss_s"] = mean([sending.loss_s for sending in sendings])
    row |= {"n_trips": len(trips), "n_reports": int(among.sum())}
    row["n_vehicles"] = len(np.unique(truth.vehicle[trips]))
    row["guarantee"], row["guarantee_eps_per_km"], row["guarantee_reason"] = unpack(
        first.sending.arrays["guarantee"]
    )
    exact = [trial.arrays.get("exact") for trial in trials]
    row["likelihood"] = "none" if exact[0] is None else "exact" if all(exact) else "estimated"
    row |= {"simulated": truth.simulated} | dict.fromkeys(_ALWAYS, math.nan)

    stored = [trial.sending.arrays | trial.arrays for trial in trials]
    for name in (name for name in stored[0] if name.startswith(COLUMN)):
        column = name.removeprefix(COLUMN)
        column = column if column in _ALWAYS or column not in row else f"own_{column}"
        row[column] = mean([arrays[name] for arrays in stored])
    if (name := f"{COLUMN}eliminated_share") in stored[0]:
        row["eliminated_low"], row["eliminated_high"] = pooled([a[name] for a in stored]).interval
    if not among.all():
        row["restarts"] = math.nan
    held = row["validation_coverage_90"]
    row["attack_fit"] = (
        "" if math.isnan(held) else "ok" if held >= LEAST_COVERAGE else "overconfident"
    )

    filtered = Estimate(math.nan, np.empty(0, np.float32))
    if first.sending.filtered is not None:
        filtered = pooled([sending.filtered_loss_km for sending in sendings])
    return row | {
        "filtered_loss_km": filtered.value,
        "filtered_loss_low_km": filtered.low,
        "filtered_loss_high_km": filtered.high,
        "utility_loss_p90_km": float(np.quantile([s.loss_km[among] for s in sendings], 0.9)),
        "dispatch_delay_s": float(np.mean([sending.dispatch_delay_s for sending in sendings])),
        "n_seeds": len(trials),
        "eie_draws_km": eie.draws,
        "loss_draws_km": loss.draws,
        "filtered_draws_km": filtered.draws,
    }
