"""What only the old audit notebook calls."""

import pandas as pd

from vtlib.evaluation.cell import Cell, with_unaware
from vtlib.run.audit import write_folder
from vtlib.run.audit_params import AuditParams
from vtlib.run.report import Findings


def audit_cells(params: AuditParams) -> list[Cell]:
    attacks = params.made_attacks(params.attacks)
    return [Cell(m, with_unaware(m, attacks)) for m in params.made_mechanisms(params.mechanisms)]


def write_audit(params: AuditParams, findings: Findings, tracks: pd.DataFrame) -> list[str]:
    write_folder(params, findings, tracks)
    return ["report.html", "results.csv", "tracks.parquet", "manifest.json"]
