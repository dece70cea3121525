"""The audit: its parameters, its cells and its output folder."""

from collections.abc import MutableMapping
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pydantic

from vtlib.attacks.names import ATTACKS, make_attack
from vtlib.errors import one_of
from vtlib.evaluation.cell import Cell, with_unaware
from vtlib.evaluation.results import write_parquet
from vtlib.mechanisms.names import MECHANISMS, make_mechanism
from vtlib.run import manifest
from vtlib.run.params import Count, Names, Positive, Positives, SceneParams
from vtlib.run.report import Findings
from vtlib.run.staging import staged


class AuditParams(SceneParams):
    """The keys of the audit notebook."""

    mechanisms: Names = ["laplace"]
    eps_per_km: Positives = [5.0, 7.5, 10.0]
    attacks: Names = list(ATTACKS)
    k: Count = 10
    alpha: Positive = 100.0
    min_error_km: Positive = 0.2

    @pydantic.field_validator("mechanisms", "attacks", "eps_per_km")
    @classmethod
    def _each_once(cls, values: list[Any], info: pydantic.ValidationInfo) -> list[Any]:
        if known := {"mechanisms": MECHANISMS, "attacks": ATTACKS}.get(str(info.field_name)):
            values = [one_of(str(info.field_name)[:-1], name, known) for name in values]
        return list(dict.fromkeys(values))

    @property
    def out_name(self) -> str:
        return "audit"  # Not the study's own folder, even with its parameter file.

    @classmethod
    def foreign_keys(cls) -> set[str]:
        from vtlib.run.study_params import StudyParams

        return set(StudyParams.model_fields) - set(cls.model_fields)

    @classmethod
    def from_notebook(cls, namespace: MutableMapping[str, Any]) -> Self:
        params = super().from_notebook(namespace)
        manifest.check_folder(params.out_dir, is_audit=True)
        return params


def audit_cells(params: AuditParams) -> list[Cell]:
    """Every mechanism at every ε. A defence also faces attackers who do not know of it."""
    cells = []
    for name in params.mechanisms:
        for eps in params.eps_per_km:
            mechanism = make_mechanism(
                name, eps_per_km=eps, k=params.k, alpha=params.alpha, steps=params.predictor_steps
            )
            attacks = [make_attack(a, steps=params.vehitrack_steps) for a in params.attacks]
            cells.append(Cell(mechanism, with_unaware(mechanism, attacks)))
    return cells


def write_audit(params: AuditParams, findings: Findings, tracks: pd.DataFrame) -> list[str]:
    """Write the output folder, all of it or nothing, and name the files to look at."""
    out: Path = params.out_dir
    with staged(out) as stage:
        findings.save(stage.folder)
        findings.write_report(stage.folder)
        write_parquet(stage.folder / "tracks.parquet", tracks)
        manifest.record(params, "audit", out=stage.folder)
        stage.publish()
    return ["report.html", "results.csv", "tracks.parquet", "manifest.json"]
