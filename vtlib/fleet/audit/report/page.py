"""The findings as HTML. Its bars are text and boxes, so they read at any width."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from vtlib.fleet.audit.report import sentences, tables, verdicts
from vtlib.plot import names
from vtlib.plot.audit import page_frontier
from vtlib.plot.explorer.page import Explorer, scripts, templates
from vtlib.plot.style import png

if TYPE_CHECKING:
    from vtlib.fleet.audit.report.findings import Findings

_LOOKS = {verdicts.EXPOSED: "exposed", verdicts.CLOSER: "exposed", verdicts.PARTLY: "partly"}


def opening(findings: "Findings") -> str:
    """The verdicts, the recommendation and the warnings, for a notebook."""
    return _template("notebook.html.jinja").render(_context(findings))


def whole(findings: "Findings") -> str:
    front, limits = findings._front, findings.facts["advice"]["limits"]
    explorer, picture = findings.map(), findings.trip_map()
    shown: dict[str, Any] = {"map": None, "scripts": (), "frontiers": None}
    if isinstance(explorer, Explorer) and isinstance(picture, Figure):
        trip = _address("png", png(picture, dpi=130))
        shown |= {"map": explorer.data, "scripts": scripts(), "trip": trip}
    if len(front) > 1:
        lines = limits.get("min_error_km"), limits.get("max_loss_km")
        figures = (page_frontier(front, *lines, narrow=n) for n in (False, True))
        shown["frontiers"] = [_address("svg+xml", _svg(figure)) for figure in figures]
    return _template("page.html.jinja").render(_context(findings) | shown)


def _context(findings: "Findings") -> dict[str, Any]:
    facts, results, front = findings.facts, findings.results, findings._front
    best, found = front.loc[facts["subject"]], findings._verdicts
    own = results[(results["subset"] == "all") & (names.setting_names(results) == best.name)]
    return facts | {
        "findings": findings,
        "front": front,
        "best": best,
        "verdicts": found,
        "attacks": own.sort_values("eie_km", kind="stable").to_dict("records"),
        "warnings": sentences.warnings(facts, results, front),
        "untested": sentences.untested(facts, results, front, found[facts["subject"]]),
    }


def _template(name: str) -> jinja2.Template:
    found = templates(Path(__file__).parent)
    found.globals |= {"say": sentences, "judge": verdicts, "tables": tables, "looks": _LOOKS}
    found.filters |= {"distance": names.distance, "percent": names.percent, "count": "{:,}".format}
    found.filters |= {"attack": names.attack_name, "dagger": names.dagger}
    found.tests["known"] = pd.notna
    return found.get_template(name)


def _svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with mpl.rc_context({"svg.hashsalt": "vtlib", "svg.fonttype": "path"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
