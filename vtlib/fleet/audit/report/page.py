"""The findings as HTML. Its bars are text and boxes, so they read at any width."""

import io
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from vtlib.fleet.audit import judge, wording
from vtlib.fleet.audit.conclusions import Conclusions
from vtlib.fleet.audit.judge import Level
from vtlib.fleet.audit.report import sentences, tables
from vtlib.fleet.audit.uses import LIVE
from vtlib.plot import names
from vtlib.plot.audit import page_frontier
from vtlib.plot.explorer.page import image_address, templates
from vtlib.plot.shares import by_days

_CSS_CLASSES = {Level.EXPOSED: "exposed", Level.CLOSER: "exposed", Level.PARTLY_EXPOSED: "partly"}


def opening(conclusions: Conclusions) -> str:
    """The verdicts, the recommendation and the warnings, for a notebook."""
    return _template("notebook.html.jinja").render(_context(conclusions), is_whole=False)


def whole(conclusions: Conclusions, results: pd.DataFrame, *, with_map: bool) -> str:
    """report.html. It holds no position and no script, and links to the map if there is one."""
    limits, frontiers = conclusions.judgement.limits, []
    if len(conclusions.judgement.settings) > 1 and conclusions.judgement.use == LIVE:
        for narrow in False, True:
            figure = page_frontier(results, limits.min_error_km, limits.max_loss_km, narrow=narrow)
            frontiers.append(image_address("svg+xml", _svg(figure)))
    return _template("page.html.jinja").render(
        _context(conclusions),
        results=results,
        frontiers=frontiers,
        with_map=with_map,
        is_whole=True,
    )


def _context(conclusions: Conclusions) -> dict[str, Any]:
    return {
        "conclusions": conclusions,
        "facts": conclusions.facts,
        "judgement": conclusions.judgement,
        "is_live": conclusions.judgement.use == LIVE,
        "subject": conclusions.subject,
        "best": conclusions.subject.row,
    }


def _template(name: str) -> jinja2.Template:
    environment = templates(Path(__file__).parent)
    environment.globals |= {
        "by_days": by_days,
        "judge": judge,
        "looks": _CSS_CLASSES,
        "say": sentences,
        "tables": tables,
        "wording": wording,
    }
    environment.filters |= {
        "attack": names.attack_name,
        "count": "{:,}".format,
        "dagger": names.dagger,
        "days": _days,
        "distance": names.distance,
        "percent": names.percent,
    }
    environment.tests["known"] = pd.notna
    return environment.get_template(name)


def _days(days: float) -> str:
    text = f"{days:,.0f}" if days >= 10 else f"{days:.2g}"
    return "1 day" if text == "1" else f"{text} days"


def _svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with mpl.rc_context({"svg.hashsalt": "vtlib", "svg.fonttype": "path"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
