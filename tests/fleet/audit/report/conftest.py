import types
import warnings

import numpy as np
import pandas as pd
import pytest
from made_up_risks import risk_rows

import vtlib as vt
from vtlib.fleet.audit.report import Findings
from vtlib.run.params import SceneParams
from vtlib.run.scene import load_scene

MARKUP = "=</script><img src=x onerror=document.title=1><!--$\\x{$ {{7*7}}"


class Mine(vt.Anonymiser):
    """Drops <b>every</b> second {fix}."""

    name, cache_key = MARKUP, 1

    def __init__(self, note):
        self.note = note

    def send(self, fixes, rng):
        return fixes[::2]


@pytest.fixture(scope="session")
def audited():
    """A small audit whose city and one of whose mechanisms are named with markup."""
    sizes = {"blocks": 10, "n_vehicles": 14, "trips_per_vehicle": 8, "n_targets": 12}
    scene = load_scene(SceneParams(city=MARKUP, **sizes), on_ground=True)
    mechanisms = ["laplace(eps_per_km=[12, 3])", Mine(MARKUP)]
    with warnings.catch_warnings(action="ignore", category=vt.AuditWarning):
        results = vt.evaluate(
            scene.history, scene.targets, mechanisms, ["report", "smoother"], seed=0, filtered=True
        )
    risks = pd.DataFrame(
        risk_rows("none", np.nan, 1)
        + risk_rows("laplace", 12, 0.8)
        + risk_rows("laplace", 3, 0.3)
        + risk_rows(MARKUP, np.nan, 0.9, setting=f"note={MARKUP}")
    )
    findings = Findings.of(scene, results, min_error_km=0.11, risks=risks, warnings=[MARKUP])
    return types.SimpleNamespace(
        scene=scene, results=results, risks=risks, findings=findings, markup=MARKUP
    )


@pytest.fixture(scope="session")
def folder(audited, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    audited.findings.save(folder)
    audited.findings.write_report(folder)
    return folder
