"""What the report says of its input and of the settings, as JSON that holds no vehicle id."""

import datetime
import re
from collections.abc import Collection, Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from vtlib.core.evaluation.frame import Results
from vtlib.errors import InputError
from vtlib.fleet.audit.recommend import Recommendation
from vtlib.fleet.audit.report.mechanisms import explained
from vtlib.fleet.released import Released
from vtlib.plot.names import setting_name, setting_names
from vtlib.readers.cells import shown
from vtlib.readers.traces.times import PLAUSIBLE_S

if TYPE_CHECKING:
    from vtlib.run.scene import Scene

NOT_RECORDED: dict[str, Any] = {
    **dict.fromkeys(["made", "version", "period", "seed"]),
    **{"inputs": [], "warnings": [], "searches": []},
}
_KINDS = {"roads": "Roads", "traces": "Traces", "released": "Released", "mechanisms": "Own code"}


def of_scene(scene: "Scene", warnings: Sequence[str]) -> dict[str, Any]:
    trips, ids = scene.trips, set(np.unique(scene.trips.vehicle).tolist())
    ends_s = trips.start_s.min(), (trips.start_s + (trips.lengths - 1) * trips.interval_s).max()
    dated = not trips.simulated and ends_s[0] > PLAUSIBLE_S[0]
    notes = _each_once([*warnings, *trips.notes, *scene.roads.notes])
    dropped = scene.dropped.assign(cause=[without_ids(c, ids) for c in scene.dropped["cause"]])
    return {
        "label": scene.label,
        "region": scene.region,
        "simulated_fleet": scene.simulated,
        "simulated_roads": scene.roads.simulated,
        "n_nodes": scene.roads.n_nodes,
        "n_edges": scene.roads.n_edges,
        "interpolated_share": float(1 - scene.targets.near_fix.mean()),
        "parts": scene.summary().to_dict("index"),
        "dropped": dropped.to_dict("records"),
        "made": _day(datetime.datetime.now(datetime.UTC)),
        "version": metadata.version("vtlib"),
        "seed": scene.params.seed,
        "period": [_day(pd.Timestamp(s, unit="s")) for s in ends_s] if dated else None,
        "inputs": _inputs(scene),
        "warnings": [without_ids(note, ids) for note in notes],
    }


def _day(time: datetime.datetime) -> str:
    return f"{time.day} {time:%B %Y}"


def _each_once(notes: Sequence[str]) -> list[str]:
    """Less those that repeat another but for its figures or its file's name."""
    kept: dict[str, str] = {}
    for note in dict.fromkeys(notes):
        words = re.sub(r"[\d,]", "", note)
        if words in kept or not any(words in other for other in kept):
            kept.setdefault(words, note)
    return list(kept.values())


def without_ids(text: str, ids: Collection[str]) -> str:
    """A message less the vehicle ids that it quotes, or that name a file in it."""
    quoted = {shown(name, width) for name in ids for width in (30, 60)}
    for each in quoted:
        text = text.replace(each, "(an id)")
    name = r"[^\s/\\'\"(]+(?=\.[A-Za-z]\w*\b|[/\\])"
    return re.sub(name, lambda m: "(an id)" if m[0].removeprefix("new_") in ids else m[0], text)


def _inputs(scene: "Scene") -> list[tuple[str, str]]:
    """Each kind of input by name. Three or more trace files may be named by vehicle."""
    found, params = [], scene.params
    for kind, title in _KINDS.items():
        files = {n: sha for n, sha in scene.checksums.items() if n.startswith(f"{kind}/")}
        typed = list(files) if len(files) < 3 else getattr(params, kind, None) or []
        typed = (
            [typed] if isinstance(typed, str) else typed if kind != "mechanisms" else list(files)
        )
        names = [Path(path).name for path in typed] if len(typed) < 3 else []
        if kind == "roads" and params.place:
            names = [f"{params.place}, from OpenStreetMap"]
        if files:
            size = f"{len(files):,} files"
            about = size if len(files) > 1 else f"SHA-256 {next(iter(files.values()))[:16]}…"
            found.append((title, f"{', '.join(names)} ({about})" if names else about))
    return found


def of_settings(
    front: pd.DataFrame, found: Recommendation, trials: Results | None = None
) -> dict[str, Any]:
    """The advice, the setting that the verdicts are about, and what each mechanism does."""
    advice: dict[str, Any] = {
        "met": found.met,
        "setting": None if found.choice is None else setting_name(found.choice),
        "limits": found.limits,
        "unmet": dict(zip(setting_names(found.table), found.table["unmet"], strict=True)),
    }
    if advice["unmet"].keys() != set(front.index):
        raise InputError("The recommendation is of other settings. Make it from these results.")
    made = {}
    if trials is not None:
        each = zip(setting_names(trials), trials._each_trials(), strict=True)
        made = {name: trial.sending.mechanism for name, (trial, *_) in each}
    # A released file is what the fleet sends today, so it matters most.
    files = [name for name in front.index if isinstance(made.get(name), Released)]
    among = files or list(front.index)
    subject = advice["setting"] if advice["setting"] in among else among[0]
    return {
        "advice": advice,
        "subject": subject,
        "subject_does": explained(front.loc[[subject]], made)[0][1],
        "mechanisms": explained(front, made),
    }
