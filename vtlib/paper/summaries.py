"""The comparisons that the notebooks' findings rest on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from vtlib.evaluation.frontier import Estimate, at_loss, strongest
from vtlib.paper.measured import (
    BASES,
    CONTROL,
    MISSING,
    PROTECTED,
    Interval,
    Measured,
    Quantity,
    change,
    error_of,
    loss_of,
)

UNTRIED = "outside the losses tried"


def front(m: Measured) -> pd.DataFrame:
    """The strongest attack on each setting, less the h = 0 control."""
    return strongest(m.main[~m.main.setting.str.contains(CONTROL)])


def own_setting(points: pd.DataFrame) -> pd.Series:
    """For each point of the frontier, the setting that its mechanism is swept over."""

    def label(row: pd.Series) -> str:
        if row.mechanism == "less-often":
            return row.setting.replace("every=", "every ") or "every 3"
        if row.mechanism == "paper-laplace":
            return f"{row.setting.removeprefix('range_km=') or 1} km"
        swept_over_k = row.mechanism.endswith("laplace" + PROTECTED)
        return f"K={row.k:g}" if swept_over_k else f"ε={row.eps_per_km:g}"

    return points.apply(label, axis=1)


def error_at(points: pd.DataFrame, mechanism: str, loss: float | Quantity) -> Quantity:
    """A mechanism's strongest attack's error, interpolated at a utility loss."""
    curve = points[points.mechanism == mechanism]
    if curve.empty:
        return MISSING
    at = Estimate(loss[0], loss[1:]) if isinstance(loss, np.ndarray) else loss
    return np.r_[at_loss(curve, at)]


def _percent(quantity: Quantity) -> str:
    return UNTRIED if np.isnan(quantity[0]) else f"{Interval.of(quantity):+.0%}"


def direction(quantity: Quantity) -> str:
    """Which way a relative change falls, in words, with its interval."""
    moved = Interval.of(quantity)
    if np.isnan(moved.value):
        return f"not comparable ({UNTRIED})"
    word = "higher" if moved.low > 0 else "lower" if moved.high < 0 else "not clearly different"
    return f"**{word}** ({moved:+.0%})"


def guarantees(m: Measured) -> pd.DataFrame:
    """What each mechanism promises of one report, at the least ε."""
    rows = m.main[m.main.eps_per_km == m.grid.eps_per_km[0]].drop_duplicates("mechanism")
    columns = {"mechanism": "mechanism", "guarantee": "Geo-Ind", "guarantee_reason": "because"}
    return rows.sort_values("mechanism")[list(columns)].rename(columns=columns)


def by_attack(
    m: Measured, mechanism: str, attacks: Sequence[str], *, interval_s: float | None = None
) -> pd.DataFrame:
    """Each aware attack at the least ε: its errors on all slots, and on those near a real fix."""
    records = []
    for attack in attacks:
        cell = mechanism, m.grid.eps_per_km[0], attack
        if (row := m.row(*cell, interval_s=interval_s)) is not None:
            near = m.row(*cell, subset="near_fix", interval_s=interval_s)
            records.append(
                {
                    "attack": attack,
                    "mean (km)": f"{Interval.of(error_of(row)):.3f}",
                    "median (km)": f"{row.median_km:.3f}",
                    "90th percentile (km)": f"{row.p90_km:.3f}",
                    "within 100 m": f"{row.within_100m:.0%}",
                    "mean near a fix (km)": f"{Interval.of(error_of(near)):.3f}",
                }
            )
    return pd.DataFrame(records)


def protection(m: Measured, base: str, eps: float) -> dict[str, Quantity]:
    """The relative change that TransProtect makes to the strongest attack's error."""
    points = front(m)
    at_eps = points[(points.eps_per_km == eps) & ~points.setting.str.contains("range_km")]
    plain, guarded = (at_eps[at_eps.mechanism == n].iloc[0] for n in (base, base + PROTECTED))
    error, loss = error_of(guarded), loss_of(guarded)
    # The paper's Laplace hardly responds to ε, so its curve is the sweep over its range.
    other_eps = (points.mechanism == "paper-laplace") & (points.eps_per_km != m.grid.eps_per_km[0])
    return {
        "loss": change(loss, loss_of(plain)),
        "equal ε": change(error, error_of(plain)),
        "equal loss, its base": change(error, error_at(points[~other_eps], base, loss)),
        "equal loss, laplace": change(error, error_at(points, "laplace", loss)),
    }


def protection_table(m: Measured) -> pd.DataFrame:
    return pd.DataFrame(
        {"base": base, "ε (1/km)": f"{eps:g}"}
        | {
            name if name == "loss" else f"error at {name}": _percent(quantity)
            for name, quantity in protection(m, base, eps).items()
        }
        for base in BASES
        for eps in m.grid.eps_per_km
    )


def knowledge_table(m: Measured) -> pd.DataFrame:
    """The error in km as the attacker learns more of TransProtect, at the least ε."""
    attackers = {
        "believes the report": ("report", True),
        "unaware smoother": ("smoother", False),
        "aware smoother": ("smoother", True),
        "given the candidates": ("given-candidates", True),
    }
    eps = m.grid.eps_per_km[0]
    return pd.DataFrame(
        {"mechanism": base + PROTECTED}
        | {
            name: f"{Interval.of(m.error(base + PROTECTED, attack, eps, aware=aware)):.3f}"
            for name, (attack, aware) in attackers.items()
        }
        for base in BASES
    )


def without_h(m: Measured, base: str) -> tuple[float, Quantity, Quantity]:
    """The share of candidates that h changes, and what that does to error and loss, relatively."""
    cell = base + PROTECTED, m.grid.eps_per_km[0], "smoother"
    full, control = m.row(*cell), m.row(*cell, control=True)
    share = np.nan if full is None else full.h_changed_share
    return share, change(error_of(full), error_of(control)), change(loss_of(full), loss_of(control))


def control_table(m: Measured) -> pd.DataFrame:
    effects = {base + PROTECTED: without_h(m, base) for base in BASES}
    rows = [(name, f"{s:.0%}", _percent(e), _percent(c)) for name, (s, e, c) in effects.items()]
    columns = ["mechanism", "candidates that h changes", "aware smoother's error", "utility loss"]
    return pd.DataFrame(rows, columns=columns)


def frontier_table(m: Measured) -> pd.DataFrame:
    points = front(m).sort_values("mechanism", kind="stable")
    rows = [row for _, row in points.iterrows()]
    return pd.DataFrame(
        {
            "mechanism": points.mechanism,
            "setting": own_setting(points),
            "Geo-Ind": points.guarantee,
            "loss (km)": [f"{Interval.of(loss_of(row)):.3f}" for row in rows],
            "strongest attack": points.attack + np.where(points.aware, "", ", unaware"),
            "its error (km)": [f"{Interval.of(error_of(row)):.3f}" for row in rows],
        }
    )


def at_equal_loss(m: Measured) -> pd.DataFrame:
    """Every mechanism that spans `equal_loss_km`, interpolated there and set against laplace."""
    points, loss_km = front(m), m.grid.equal_loss_km
    laplace = error_at(points, "laplace", loss_km)
    rows = []
    for name, curve in points.groupby("mechanism"):
        if np.isfinite((error := error_at(points, str(name), loss_km))[0]):
            eps, median, close = (
                at_loss(curve, loss_km, column).value
                for column in ("guarantee_eps_per_km", "median_km", "within_100m")
            )
            status = ", ".join(sorted(set(curve.guarantee)))
            promise = f"{status}, ε ≈ {eps:.1f}/km" if status in ("proved", "checked") else status
            gain = "" if name == "laplace" else _percent(change(error, laplace))
            mean = f"{Interval.of(error):.3f}"
            rows.append((name, promise, mean, gain, f"{median:.3f}", f"{close:.0%}"))
    columns = ["Geo-Ind", "mean error (km)", "against laplace", "median (km)", "within 100 m"]
    return pd.DataFrame(rows, columns=["mechanism", *columns])
