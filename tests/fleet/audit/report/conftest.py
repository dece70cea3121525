import types

import numpy as np
import pandas as pd
import pytest
from made_up_risks import risk_rows

import vtlib as vt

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
    sizes = {"blocks": 10, "n_vehicles": 36, "trips_per_vehicle": 5, "n_targets": 12}
    audit = vt.Audit.from_notebook({"city": MARKUP, **sizes})
    results = audit.evaluate(["laplace(eps_per_km=[12, 3])", Mine(MARKUP)], ["report", "smoother"])
    risks = pd.DataFrame(
        risk_rows("none", np.nan, 1)
        + risk_rows("laplace", 12, 0.8)
        + risk_rows("laplace", 3, 0.3)
        + risk_rows(MARKUP, np.nan, 0.9, setting=f"note={MARKUP}")
    )
    advice = vt.recommend(results, risks, min_error_km=0.09, max_share=0.4)
    findings = audit.findings(results, risks, advice)
    findings.facts.warnings.append(MARKUP)
    return types.SimpleNamespace(
        audit=audit, results=results, risks=risks, findings=findings, markup=MARKUP
    )


@pytest.fixture(scope="session")
def folder(audited, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    audited.findings.save(folder)
    audited.findings.write_pages(folder)
    return folder
