"""The comparisons that go beyond the paper's tables, each under the strongest attack."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from vtlib.evaluation.compare import compare
from vtlib.evaluation.frontier import at_loss, curve_name, curves, strongest
from vtlib.evaluation.measures import Estimate
from vtlib.paper.findings import readable
from vtlib.paper.measured import (
    BASES,
    CONTROL,
    MISSING,
    PROTECTED,
    Measured,
    between,
    change,
    error_of,
    loss_of,
)
from vtlib.paper.typeset import DAGGER, Shown

UNTRIED = "outside the losses tried"
_HOW = "under the strongest attack. Brackets hold 95% intervals."


def front(m: Measured) -> pd.DataFrame:
    """The strongest attack on each setting, less the h = 0 control."""
    return strongest(m.main[m.main.setting != CONTROL])


def error_at(points: pd.DataFrame, mechanism: str, loss: float | Estimate) -> Estimate:
    """A mechanism's strongest attack's error, interpolated at a utility loss."""
    curve = points[points.mechanism == mechanism]
    return at_loss(curve, loss) if len(curve) else MISSING


def _percent(moved: Estimate) -> str:
    return UNTRIED if np.isnan(moved.value) else f"{moved:+.0%}"


def protection(m: Measured, base: str, eps: float) -> dict[str, Estimate]:
    """The relative change that TransProtect makes to the loss and the strongest attack's error."""
    points, grid = front(m), m.grid
    usual = points[(points.setting == "") & (points.k.fillna(grid.k) == grid.k)]
    usual = usual[(usual.eps_per_km == eps) & (usual.alpha.fillna(grid.alpha) == grid.alpha)]
    found = {row.mechanism: row for _, row in usual.iterrows()}
    plain, guarded = found.get(base), found.get(base + PROTECTED)
    error, loss = error_of(guarded), loss_of(guarded)
    # The paper's Laplace hardly responds to ε, so its curve is the sweep over its range.
    by_range = points.mechanism == "paper-laplace"
    points = points[
        np.where(by_range, points.eps_per_km == grid.eps_per_km[0], points.setting == "")
    ]
    return {
        "loss": change(loss, loss_of(plain)),
        "equal ε": change(error, error_of(plain)),
        "equal loss, its base": change(error, error_at(points, base, loss)),
        "equal loss, laplace": change(error, error_at(points, "laplace", loss)),
    }


def _protection(m: Measured) -> Shown:
    points, rows = front(m), []
    doubted = points[points.attack_fit == "overconfident"]
    for base in BASES:
        for eps in m.grid.eps_per_km:
            effect = protection(m, base, eps)
            if np.isnan((loss := effect.pop("loss")).value):
                continue
            own = doubted.mechanism.isin([base, base + PROTECTED]) & (doubted.eps_per_km == eps)
            rows.append(
                {"base": base + DAGGER * bool(own.any()), "ε (1/km)": f"{eps:g}"}
                | {"loss": _percent(loss)}
                | {f"error at {name}": _percent(moved) for name, moved in effect.items()}
            )
    return Shown(pd.DataFrame(rows), f"{m.grid.name}: the change that TransProtect makes, {_HOW}")


def _equal_loss(m: Measured, filtered: bool = False) -> Shown:
    """Every mechanism that spans `equal_loss_km`, against laplace or else the first one run."""
    points, loss_km, rows = front(m), m.grid.equal_loss_km, []
    first = "laplace" if (points.mechanism == "laplace").any() else m.main.mechanism.iloc[0]
    lines = curves(points[points.mechanism == first], filtered=filtered)
    baseline = curve_name(first, lines.held.mode()[0])
    compared = compare(points, loss_km, baseline=baseline, filtered=filtered).dropna(
        subset="eie_km"
    )
    for at, r in compared.sort_values("mechanism", kind="stable").iterrows():
        eps = f", ε ≈ {r.guarantee_eps_per_km:.1f}/km" * bool(np.isfinite(r.guarantee_eps_per_km))
        several = (compared.mechanism == r.mechanism).sum() > 1
        gain = _percent(between(r.gain, r.gain_low, r.gain_high))
        rows.append(
            {
                "mechanism": curve_name(r.mechanism, several and r.setting),
                "Geo-Ind": r.guarantee + eps,
                "mean error (km)": f"{between(r.eie_km, r.eie_low_km, r.eie_high_km):.3f}"
                + DAGGER * (r.attack_fit == "overconfident"),
                f"against {baseline}": gain if at else "",  # The baseline's row comes first.
                "median (km)": f"{r.median_km:.3f}",
                "within 100 m": f"{r.within_100m:.0%}",
            }
        )
    about = f"each mechanism at a loss of {loss_km:g} km" + " to a service that filters" * filtered
    return Shown(pd.DataFrame(rows), f"{m.grid.name}: {about}, {_HOW}")


def _operating_point(m: Measured) -> Shown:
    caption = f"{m.grid.name}: Experiment II at the paper's operating point."
    return Shown(readable(m.operating_point).text, f"{caption} Brackets hold 95% intervals.")


SUMMARIES: dict[str, Callable[[Measured], Shown]] = {
    "transprotect": _protection,
    "equal_loss": _equal_loss,
    "equal_loss_filtered": lambda m: _equal_loss(m, filtered=True),
    "operating_point": _operating_point,
}
