"""What an audit's report and manifest say of its input, with every vehicle id left out.

Files are often named after number plates, and warnings quote both files and ids. Not every id is
known here, as a vehicle may have lost all its fixes. So whatever could be one is left out.
"""

import datetime
import re
from collections.abc import Collection, Sequence
from importlib import metadata
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from vtlib.fleet.audit.facts import Facts
from vtlib.readers.traces.times import PLAUSIBLE_S
from vtlib.run.scene import Scene, road_path

LEFT_OUT = "(left out)"
_BY_VEHICLE = ("traces", "released")  # The inputs whose files may be named after vehicles.
_TITLES = {
    "roads": "Roads",
    "traces": "Traces",
    "released": "Released",
    "mechanisms": "Own mechanisms",
    "attacks": "Own attacks",
}
# A value as `repr` quotes it. A column's name is no id, and it is needed to mend the input.
_QUOTED = re.compile(r"""(column )?(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)""")
# A whole path, which may hold spaces. It ends with its suffix, or where a message goes on.
_PATH = re.compile(
    r"(?<!\S)(?:[A-Za-z]:)?[/\\].*?(?:\.[A-Za-z]\w*(?=[\s,;)]|[.:]\s|\.?$)|(?=: )|$)"
)


def facts_of(scene: Scene, warnings: Sequence[str], **more: Any) -> Facts:
    """The facts of a scene and of the run's warnings. `more` are the other fields of `Facts`."""
    trips = scene.trips
    first_s = trips.start_s.min()
    last_s = (trips.start_s + (trips.lengths - 1) * trips.interval_s).max()
    period = None
    if not trips.simulated and first_s > PLAUSIBLE_S[0]:
        period = [_day(pd.Timestamp(time_s, unit="s")) for time_s in (first_s, last_s)]
    names = list(filter(None, (_name_to_show(scene, kind) for kind in _BY_VEHICLE)))
    notes = [without_ids(note, names) for note in (*warnings, *trips.notes)]
    causes = [without_ids(cause, names) for cause in scene.dropped["cause"]]
    return Facts(
        label=scene.label,
        region=scene.region,
        simulated_fleet=scene.simulated,
        simulated_roads=scene.roads.simulated,
        n_nodes=scene.roads.n_nodes,
        n_edges=scene.roads.n_edges,
        interpolated_share=float(1 - scene.targets.near_fix.mean()),
        parts=scene.summary().to_dict("index"),
        dropped=scene.dropped.assign(cause=causes).to_dict("records"),
        made=_day(datetime.datetime.now(datetime.UTC)),
        version=metadata.version("vtlib"),
        seed=scene.params.seed,
        period=period,
        inputs=_inputs(scene),
        paths=_paths(scene),
        reading=_reading(scene),
        warnings=_each_once([*notes, *(without_ids(note) for note in scene.roads.notes)]),
        **more,
    )


def _day(time: datetime.datetime) -> str:
    return f"{time.day} {time:%B %Y}"


def _each_once(notes: Sequence[str]) -> list[str]:
    """Less those that repeat another but for its figures."""
    kept: dict[str, str] = {}
    for note in notes:
        kept.setdefault(re.sub(r"[\d,]", "", note), note)
    return list(kept.values())


def without_ids(message: str, names: Collection[str] = ()) -> str:
    """A message less the values that it quotes and its paths. Files of these `names` stay."""

    def value(found: re.Match[str]) -> str:
        return found[0] if found[1] else LEFT_OUT

    def file(found: re.Match[str]) -> str:
        name = PurePath(found[0]).name
        return name if name in names else "(a file)"

    return _PATH.sub(file, _QUOTED.sub(value, message))


def _typed(scene: Scene, kind: str) -> list[str]:
    typed = getattr(scene.params, kind, None) or []
    return [typed] if isinstance(typed, str) else typed


def _name_to_show(scene: Scene, kind: str) -> str | None:
    """The name of the one file or folder that holds all vehicles, if it is so."""
    typed = [PurePath(path) for path in _typed(scene, kind)]
    if len(typed) != 1 or typed[0].stem in set(scene.trips.vehicle.tolist()):
        return None
    return typed[0].name


def _checksums(scene: Scene, kind: str) -> dict[str, str]:
    prefix = f"{kind}/"
    return {name: sha for name, sha in scene.checksums.items() if name.startswith(prefix)}


def _inputs(scene: Scene) -> list[tuple[str, str]]:
    """Each kind of input: its name, and its checksum or its number of files."""
    found = []
    for kind, title in _TITLES.items():
        if not (files := _checksums(scene, kind)):
            continue
        if kind in _BY_VEHICLE:
            name = _name_to_show(scene, kind)
        elif kind == "roads":
            place = scene.params.place
            name = f"{place}, from OpenStreetMap" if place else _name_to_show(scene, kind)
        else:
            name = ", ".join(PurePath(file).name for file in files)
        sha, *others = files.values()
        about = f"{len(files):,} files" if others else f"SHA-256 {sha[:16]}…"
        found.append((title, f"{name} ({about})" if name else about))
    return found


def _paths(scene: Scene) -> dict[str, str]:
    """The roads and the traces as a command would name them from here, unless by vehicles' ids."""
    paths = {"roads": scene.params.roads or road_path(scene.params)}
    if _name_to_show(scene, "traces"):
        paths["traces"] = _typed(scene, "traces")[0]
    return {kind: _from_here(Path(path).expanduser()) for kind, path in paths.items() if path}


def _from_here(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _reading(scene: Scene) -> list[str]:
    """The reader's options as they are typed."""
    words = []
    for name, value in scene.params.reader_options.items():
        if value is not None:
            text = ",".join(value) if isinstance(value, list) else value
            words += [f"--{name.replace('_', '-')}", text]
    return words


def paths_without_ids(scene: Scene) -> dict[str, str]:
    """What a manifest records in place of the parameters whose paths may be vehicles' names."""
    named = (kind for kind in _BY_VEHICLE if _typed(scene, kind))
    return {kind: LEFT_OUT for kind in named if not _name_to_show(scene, kind)}


def checksums_without_ids(scene: Scene) -> dict[str, str]:
    """The inputs' checksums. Files that may be named after vehicles are numbered instead."""
    checksums = dict(scene.checksums)
    for kind in _BY_VEHICLE:
        files = _checksums(scene, kind)
        if list(files) != [f"{kind}/{_name_to_show(scene, kind)}"]:
            shas = sorted(checksums.pop(name) for name in files)
            checksums |= {f"{kind}/{number}": sha for number, sha in enumerate(shas, 1)}
    return checksums
