"""The ε or the cell size that just meets some limits. It is chosen on vehicles of history."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from vtlib.core.cache import stream
from vtlib.core.evaluation.evaluate import _check, evaluate
from vtlib.core.evaluation.frontier import OverconfidenceWarning
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.spec import mechanisms_of
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError, whole
from vtlib.fleet.audit import wording
from vtlib.fleet.audit.judge import Cause, Judgement, judge
from vtlib.fleet.audit.limits import Limits, MaxShare
from vtlib.fleet.audit.recommend import Recommendation
from vtlib.fleet.audit.uses import LIVE
from vtlib.fleet.risks import measure

FIRST_EPS, LEAST_EPS, MOST_EPS = 5.0, 0.625, 160.0
HALVINGS = 3  # Of the last doubling, which leaves ε within 9% of the edge.
FIRST_CELL_NODES, FEWEST_CELL_NODES = 50, 6
Measured = tuple[pd.DataFrame, pd.DataFrame | None]  # The results and the risks.


@dataclass(frozen=True, eq=False, repr=False)
class Search:
    """What `search_eps` found. It prints as a paragraph."""

    eps_per_km: float  # NaN if no ε tried meets the limits on validation vehicles.
    tried: pd.DataFrame  # As a recommendation's table, on validation vehicles, in order of ε.
    nearest: Recommendation  # On validation vehicles.
    results: pd.DataFrame | None = None  # These three are on the targets, if they were run.
    risks: pd.DataFrame | None = None
    verdict: Recommendation | None = None

    @property
    def confirmed(self) -> bool:
        return self.verdict is not None and self.verdict.met

    def __repr__(self) -> str:
        eps = self.tried["eps_per_km"]
        if math.isnan(self.eps_per_km):
            span = " to ".join(dict.fromkeys(f"{each:g}" for each in (eps.min(), eps.max())))
            said = [f"No ε tried ({span} per km) meets the limits on validation vehicles."]
            if self.nearest.label:
                said.append(f"The nearest is {self.nearest.label}.")
            return " ".join([*said, *self.nearest.unmet])
        label = self.tried.loc[eps == self.eps_per_km, "label"].iloc[0]
        said = [f"On validation vehicles, {label} just meets the limits."]
        if self.eps_per_km in (LEAST_EPS, MOST_EPS):
            said = [f"On validation vehicles, {label} meets the limits, and ends the range."]
        if self.verdict is None:
            return f"{said[0]} That is tuning, and no verdict."
        said.append(f"The targets {'confirm' if self.confirmed else 'do not confirm'} it.")
        return " ".join([*said, *self.verdict.unmet])


def search_eps(
    history: Trips,
    targets: Trips,
    mechanism: str | Callable[[float], Mechanism],
    attacks: Any = "smoother",
    *,
    min_error_km: float | None = None,
    max_loss_km: float | None = None,
    max_share: MaxShare = None,
    risks: Sequence[str] | None = None,
    confirm: bool = True,
    seed: int | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    service: Any = None,
    radius_km: float = 0.2,
) -> Search:
    """The largest ε, and so the least loss, that meets the limits as `recommend` judges them.

    It doubles or halves ε from 5 per km and then bisects, on history's validation vehicles. With a
    limit on loss alone, it finds the smallest ε.

    Parameters
    ----------
    mechanism : str or callable
        A spec that leaves ε out, or a function from ε to a mechanism.
    min_error_km, max_loss_km, max_share
        As for `recommend`.
    risks : list of str, optional
        The risks to measure and to limit. By default, those that `max_share` is given for.
    confirm : bool
        Whether to run the targets, once, at the ε that is found. Only they give a verdict.
    history, targets, attacks, seed, jobs, scheduler, service, radius_km
        As for `evaluate` and `risks`.
    """
    limits = Limits.checked(min_error_km, max_loss_km, max_share)
    if risks is None:
        risks = [] if limits.max_share is None else limits.named_risks or measure.RISKS
    limits.check_judgeable(with_risks=bool(risks))
    _check(history, targets, service)
    seed = None if seed is None else whole("seed", seed, 0)
    options: dict[str, Any] = {
        "seed": seed,
        "jobs": jobs,
        "scheduler": scheduler,
        "service": service,
    }
    train, validation = _validation_split(history, len(targets), seed)
    limits_privacy = limits.min_error_km is not None or bool(risks)
    tried: list[Measured] = []

    def measured(known: Trips, attacked: Trips, eps: float) -> Measured:
        made = _made(mechanism, eps)
        results = evaluate(known, attacked, made, attacks, **options)
        if not risks:
            return results, None
        return results, measure.risks(known, attacked, made, risks, radius_km=radius_km, **options)

    def should_rise(eps: float) -> bool | None:
        """None if this ε is both too revealing and too costly, so that no other can do."""
        with warnings.catch_warnings(action="ignore", category=OverconfidenceWarning):
            tried.append(measured(train, validation, eps))  # The table says so.
        (setting,) = _judge_for_tuning(tried[-1:], limits).settings
        causes = setting.causes
        if not limits_privacy:
            return Cause.COSTLY in causes
        if not causes - {Cause.COSTLY, Cause.OVERCONFIDENT}:
            return True
        most_km = math.inf if limits.max_loss_km is None else limits.max_loss_km
        return None if setting.row["utility_loss_km"] > most_km else False

    find_edge(should_rise)
    nearest = Recommendation(_judge_for_tuning(tried, limits))
    table = nearest.table.sort_values("eps_per_km", ignore_index=True)
    met = table.loc[table["meets"], "eps_per_km"]
    eps = float(met.max() if limits_privacy else met.min())
    if math.isnan(eps) or not confirm:
        return Search(eps, table, nearest)
    on_targets = measured(history, targets, eps)
    return Search(eps, table, nearest, *on_targets, Recommendation(judge(*on_targets, limits)))


def search_cell_nodes(
    make: Callable[[int], Mechanism],
    measured: Callable[[Mechanism], Measured],
    limits: Limits,
    use: str,
    most_nodes: int,
) -> tuple[int | None, str]:
    """The smallest cells that meet the limits, if any do, and what was found in words.

    Cells are made by halving, so only a size that is twice as large gives other cells.

    Parameters
    ----------
    make : callable
        From `cell_nodes` to the mechanism.
    measured : callable
        A mechanism's results and risks, on vehicles of history.
    limits, use
        As for `judge`.
    most_nodes : int
        The largest size to try.
    """
    tried: dict[int, Measured] = {}
    met: dict[int, str] = {}
    size = min(FIRST_CELL_NODES, most_nodes)
    while FEWEST_CELL_NODES <= size <= most_nodes and size not in tried:
        with warnings.catch_warnings(action="ignore", category=OverconfidenceWarning):
            tried[size] = measured(make(size))
        (setting,) = _judge_for_tuning([tried[size]], limits, use).settings
        if setting.meets:
            met[size] = wording.label(setting)
        if met and not setting.meets:
            break
        size = size // 2 if setting.meets else 2 * size
    if met:
        said = (
            f"On vehicles of history, {met[min(met)]} has the smallest cells that meet the limits."
        )
        return min(met), f"{said} That is tuning, and no verdict."
    if not tried:
        return None, "These roads have too few junctions to search for a cell size."
    nearest = Recommendation(_judge_for_tuning(list(tried.values()), limits, use))
    said = (
        f"No cell size tried ({min(tried)} to {max(tried)} junctions) meets the limits on vehicles "
        f"of history. The nearest is {wording.label(nearest.judgement.ranked[0])}."
    )
    return None, " ".join([said, *nearest.unmet])


def _validation_split(history: Trips, n_trips: int, seed: int | None) -> tuple[Trips, Trips]:
    """History's trips to learn from, and up to `n_trips` of its validation vehicles, in turns."""
    train, held = history.parts
    if train.n_vehicles < 2:
        raise InputError("A search needs trips of at least 3 vehicles in history. Add some.")
    order = stream(seed, "search").permutation(len(held))
    turn = pd.Series(order).groupby(held.vehicle[order]).cumcount().to_numpy()
    return train, held[sorted(order[turn.argsort(kind="stable")[:n_trips]])]


def _judge_for_tuning(tried: Sequence[Measured], limits: Limits, use: str = LIVE) -> Judgement:
    """The judgement less its misses for lack of vehicles, as few are ever kept to validate on."""
    results = pd.concat([each for each, _ in tried])
    risks = [each for _, each in tried if each is not None]
    judgement = judge(results, pd.concat(risks) if risks else None, limits, use)
    settings = [
        dataclasses.replace(each, misses=[m for m in each.misses if not m.is_for_lack_of_vehicles])
        for each in judgement.settings
    ]
    return dataclasses.replace(judgement, settings=settings)


def find_edge(should_rise: Callable[[float], bool | None]) -> None:
    """Ask about each ε until the answer's change is closely bracketed, or one is None."""
    low, high, eps, halvings = 0.0, math.inf, FIRST_EPS, 0
    while LEAST_EPS <= eps <= MOST_EPS and halvings <= HALVINGS:
        if (rise := should_rise(eps)) is None:
            return
        low, high = (eps, high) if rise else (low, eps)
        if low and high < math.inf:
            eps, halvings = float(f"{math.sqrt(low * high):.3g}"), halvings + 1
        else:
            eps *= 2 if rise else 0.5


def _made(mechanism: Any, eps: float) -> Mechanism:
    is_function = callable(mechanism) and not isinstance(mechanism, type | Mechanism)
    if isinstance(mechanism, str) or is_function:
        made = mechanisms_of(mechanism(eps) if is_function else mechanism, eps)
        if len(made) == 1 and made[0].eps_per_km == eps:
            return made[0]
    raise InputError(
        'A search needs one mechanism whose ε is left open. Give a spec such as "laplace", with no '
        "eps_per_km and no list, or a function from ε to a mechanism."
    )
