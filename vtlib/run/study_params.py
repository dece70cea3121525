"""The parameters of the paper's study. docs/study.md describes each."""

from typing import Annotated, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from vtlib.algorithms.lp.solver import MAX_LOCATIONS
from vtlib.run.params import (
    Count,
    Counts,
    ParameterError,
    Positive,
    Positives,
    SceneParams,
    as_list,
)

_ASCENDING = AfterValidator(lambda values: sorted(set(values)))
Values = Annotated[Positives, _ASCENDING]
Sizes = Annotated[Counts, _ASCENDING]
Texts = Annotated[list[str], BeforeValidator(as_list)]
_SPECS = [
    "laplace(eps_per_km=1.8)",
    "laplace(eps_per_km=[1.8, 2.5, 5, 10])+filter",
    "drift(eps_per_km=[3.5, 5, 10])",
    "drift(eps_per_km=[3.5, 5, 10])+filter",
    "clustering(eps_per_km=[2.5, 4, 10])",
    "predictive(eps_per_km=[2, 3, 7])",
    "graph-exponential(eps_per_km=[3.5, 6, 10])",
    "delta-set(eps_per_km=[9, 14])",
]


class StudyParams(SceneParams):
    """The keys of notebooks 01 to 09. The defaults are the paper's grid."""

    paper_city: Literal["rome", "sf"] | None = None

    eps_per_km: Values = Field(default=[5.0, 7.5, 10.0])
    k: Count = 10
    alpha: Positive = 100.0
    sparse_interval_s: Positive = 60.0
    lp_sizes: Sizes = Field(default=[10, 20, 40, 80])

    sweep_k: Sizes = Field(default=[5, 10, 15, 20, 25])
    sweep_alpha: Values = Field(default=[1e2, 1e3, 1e4, 1e5])
    sweep_radius_km: Positive | None = None
    sweep_targets: Count | None = None
    sweep_predictor_steps: Count | None = None

    frontier_laplace_eps: Values = Field(default=[2.5, 3.5, 15.0, 20.0, 30.0])
    frontier_remapped_eps: Values = Field(default=[2.5, 5.0, 10.0, 20.0])
    frontier_decoy_eps: Values = Field(default=[12.0, 16.0, 20.0, 28.0, 40.0])
    frontier_range_km: Values = Field(default=[0.125, 0.25, 0.5])
    frontier_k: Sizes = Field(default=[5, 25, 50, 100])
    frontier_every: Sizes = Field(default=[2, 3, 5, 8, 12])
    frontier_specs: Texts = Field(default=_SPECS)
    frontier_seeds: Count = 3
    frontier_skip: Texts = Field(default=[])
    equal_loss_km: Positive = 0.35

    operating_range_km: Values = Field(default=[0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6])
    operating_k: Sizes = Field(default=[25, 35, 50, 60, 70, 85, 100, 120, 140])
    operating_tile_nodes: Sizes = Field(default=[6, 8, 10, 13, 16, 20])

    risk_mechanisms: Texts | None = None
    risk_radius_km: Positive = 0.2

    release_mechanisms: Texts | None = None
    release_commuters: Count | None = None
    release_weeks: Count | None = None

    @pydantic.model_validator(mode="after")
    def _check_study(self) -> Self:
        for key in ("k", "sweep_k", "lp_sizes", "operating_tile_nodes"):
            if (most := max(as_list(getattr(self, key)))) > MAX_LOCATIONS:
                raise ParameterError(
                    f"Parameter {key} cannot be {most}: the exact LP takes at most "
                    f"{MAX_LOCATIONS} locations.",
                    key,
                )
        own_disc = self.sweep_radius_km not in (None, self.region_radius_km)
        for key in ("sweep_targets", "sweep_predictor_steps"):
            if getattr(self, key) and not own_disc:
                raise ParameterError(
                    f"{key} applies only to a disc of the sweeps' own. Give a sweep_radius_km "
                    f"other than region_radius_km, or leave {key} out.",
                    key,
                    "sweep_radius_km",
                )
        return self
