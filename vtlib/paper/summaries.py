"""The comparisons that go beyond the paper's tables, each under the strongest attack."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from vtlib.core.evaluation.compare import compare
from vtlib.core.evaluation.frontier import at_loss, curve_name, curves, promises, strongest
from vtlib.core.evaluation.measures import Estimate
from vtlib.core.evaluation.results import SETTING
from vtlib.paper.findings import readable
from vtlib.paper.measured import (
    BASES,
    CONTROL,
    MISSING,
    PROTECTED,
    STARTS,
    Measured,
    between,
    change,
    error_of,
    loss_of,
)
from vtlib.paper.typeset import DAGGER, Shown

UNTRIED = "outside the losses tried"
_FILTERED = ["filtered_loss_km", "filtered_loss_low_km", "filtered_loss_high_km"]
_HOW = "under the strongest attack. Brackets hold 95% intervals."


def front(m: Measured) -> pd.DataFrame:
    """The strongest attack on each setting, less the h = 0 control."""
    rows = m.main[(m.main.setting != CONTROL) & (m.main.subset == "all")]
    if STARTS[0] not in rows:
        return strongest(rows)
    # The attack that finds most trip starts need not be the one that errs least.
    most = rows[rows.attack != "given-candidates"].sort_values(STARTS[0], na_position="first")
    most = most.drop_duplicates(SETTING, keep="last")[[*SETTING, *STARTS]]
    return strongest(rows.drop(columns=STARTS)).merge(most, on=list(SETTING))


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


def at_equal_loss(m: Measured, filtered: bool = False) -> pd.DataFrame:
    """`compare` at `equal_loss_km`. The first row is the baseline: laplace, or the first run."""
    points = front(m)
    first = "laplace" if (points.mechanism == "laplace").any() else m.main.mechanism.iloc[0]
    lines = curves(points[points.mechanism == first], filtered=filtered)
    baseline = curve_name(first, lines.held.mode()[0])
    rows = compare(points, m.grid.equal_loss_km, baseline=baseline, filtered=filtered)
    if STARTS[0] not in points:  # An older folder redraws as it was, with ε and not 1/ε straight.
        own = (points[points.mechanism == name] for name in rows.mechanism)
        column = "guarantee_eps_per_km"
        rows[column] = [at_loss(curve, m.grid.equal_loss_km, column).value for curve in own]
    held = rows.setting.where(rows.mechanism.duplicated(keep=False), "")
    return rows.assign(curve=list(map(curve_name, rows.mechanism, held)))


def promise(row: pd.Series) -> str:
    """A guarantee in a few words, with its ε for one report if it holds."""
    holds = row.guarantee in ("proved", "checked") and np.isfinite(row.guarantee_eps_per_km)
    return row.guarantee + f", ε ≈ {row.guarantee_eps_per_km:.1f}/km" * bool(holds)


def _beside(row: pd.Series) -> dict[str, str]:
    """What a mean can hide. Older folders have none of it."""
    if STARTS[0] not in row:
        return {}
    trip = row.reindex(["point_eps_per_km", "shift_eps_per_km"]).dropna()
    return {
        "trip starts found": f"{between(*row[STARTS]):.0%}",
        "90th percentile of loss (km)": f"{row.utility_loss_p90_km:.3f}",
        "ε to move a point, and to shift a trip": ", ".join(f"{eps:.1f}" for eps in trip),
    }


def _error(row: pd.Series) -> str:
    error = between(row.eie_km, row.eie_low_km, row.eie_high_km)
    return f"{error:.3f}" + DAGGER * (row.attack_fit == "overconfident")


def _equal_loss(m: Measured, filtered: bool = False) -> Shown:
    compared = at_equal_loss(m, filtered)
    spanning = compared.dropna(subset="eie_km").sort_values("mechanism", kind="stable")
    rows = [
        {
            "mechanism": r.curve,
            "Geo-Ind": promise(r),
            "mean error (km)": _error(r),
            f"against {compared.curve[0]}": _percent(between(r.gain, r.gain_low, r.gain_high))
            * (at != 0),
            "median (km)": f"{r.median_km:.3f}",
            "within 100 m": f"{r.within_100m:.0%}",
        }
        | _beside(r)
        for at, r in spanning.iterrows()
    ]
    about = f"each mechanism at a loss of {m.grid.equal_loss_km:g} km"
    about += " to a service that filters" * filtered
    unfiltered = " The 90th percentile is of the loss before filtering." * filtered
    return Shown(pd.DataFrame(rows), f"{m.grid.name}: {about}, {_HOW}{unfiltered}")


def _frontier(m: Measured) -> Shown:
    points = curves(front(m))
    rows = [
        {
            "mechanism": curve_name(r.mechanism, ", ".join(filter(None, [r.swept, r.held]))),
            "Geo-Ind": promise(r),
            "loss (km)": f"{loss_of(r):.3f}",
            "filtered (km)": f"{between(*r.reindex(_FILTERED)):.3f}",
            "attack": r.attack,
            "mean error (km)": _error(r),
        }
        | _beside(r)
        for _, r in points.assign(guarantee=promises(points))
        .sort_values("mechanism", kind="stable")
        .iterrows()
    ]
    return Shown(pd.DataFrame(rows), f"{m.grid.name}: each setting, {_HOW}")


def _operating_point(m: Measured) -> Shown:
    caption = f"{m.grid.name}: Experiment II at the paper's operating point."
    return Shown(readable(m.operating_point).text, f"{caption} Brackets hold 95% intervals.")


SUMMARIES: dict[str, Callable[[Measured], Shown]] = {
    "transprotect": _protection,
    "frontier": _frontier,
    "equal_loss": _equal_loss,
    "equal_loss_filtered": lambda m: _equal_loss(m, filtered=True),
    "operating_point": _operating_point,
}
