"""From parameters to roads and trips, split into history and targets."""

import functools
import glob
import hashlib
import html
import os
import warnings
from collections import Counter
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.cache import Entry, cache_dir, digest
from vtlib.core.progress import noting_warnings
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.subdivide import roads_from_arrays, roads_to_arrays
from vtlib.core.store import Arrays, pack, unpack
from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.splitting import MIN_VEHICLES
from vtlib.core.traces.trips import Trips
from vtlib.errors import AuditWarning, InputError
from vtlib.readers.archives import check_file, files_under
from vtlib.readers.roads.download import FILE_NAME, download_roads
from vtlib.readers.traces.read import passed_over, read_traces, trace_files
from vtlib.run.parameters_cell import read_parameters
from vtlib.run.params import SceneParams
from vtlib.run.places import locate

Disc = tuple[float, float, float]  # Latitude, longitude and radius in km.


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """What an experiment runs on: roads, and trips on them that are split by vehicle.

    In a notebook, get one with `Scene.from_notebook(globals())`.

    Attributes
    ----------
    roads : RoadNetwork
        The network of `region`.
    trips : Trips
        All the trips in `region`.
    history : Trips
        Those that attackers and defences may learn from.
    targets : Trips
        Those that are attacked. None of their vehicles is in the history.
    region : str
        "whole", or a disc such as "disc 2 km".
    label : str
        The city's name for titles, which says so if anything is simulated.
    dropped : DataFrame
        What was repaired or left out, in the columns `input`, `cause` and `count`.
    checksums : dict
        The SHA-256 of each input file, by name.
    params : SceneParams
        The parameters that the scene was made from.
    """

    roads: RoadNetwork
    trips: Trips
    history: Trips
    targets: Trips
    region: str
    label: str
    dropped: pd.DataFrame
    checksums: dict[str, str]
    params: SceneParams

    @classmethod
    def from_notebook(
        cls, namespace: MutableMapping[str, Any], *, on_ground: bool = False, **own: Any
    ) -> "Scene":
        """The scene that a notebook's parameters describe. Pass `globals()`.

        Further keys of the notebook are checked too if they are named with their types, as in
        `seeds=list[int]`.
        """
        return load_scene(read_parameters(SceneParams, namespace, **own), on_ground=on_ground)

    @property
    def simulated(self) -> bool:
        return self.trips.simulated

    def summary(self) -> pd.DataFrame:
        """The parts, which add up to `all`. The targets' vehicles have more trips: `unused`."""
        sizes = (self.history, self.targets, self.trips)
        history, targets, every = (np.array([t.n_vehicles, len(t), t.n_slots]) for t in sizes)
        return pd.DataFrame(
            [history, targets, every - history - targets, every],
            pd.Index(["history", "targets", "unused", "all"], name="part"),
            ["vehicles", "trips", "slots"],
        )

    def __repr__(self) -> str:
        return (
            f"<Scene: {self.label}, {self.region}; {self.roads.n_nodes:,} nodes, "
            f"{len(self.history):,} trips of history, {len(self.targets):,} targets>"
        )

    def _repr_html_(self) -> str:
        table = self.summary().rename({"unused": "other trips of the targets' vehicles"})
        return f"<p>{html.escape(repr(self)[8:-1])}</p>{table.rename_axis(None).to_html()}"


def load_scene(
    params: SceneParams,
    *,
    interval_s: float | None = None,
    disc: Disc | float | None = None,
    on_ground: bool = False,
) -> Scene:
    """Read or simulate, match, crop and split. Roads and matched trips are cached.

    `disc` replaces `region_radius_km`. A radius alone lies around the parameters' centre, or else
    around the network's. Trips are matched on the whole network first, so discs share that work.
    They lie at junctions, unless `on_ground` keeps their true positions and real fixes.
    """
    files = trace_paths(params)  # Missing traces are reported before any download.
    on_ground = on_ground or params.on_ground
    trips = _trips(params, files, load_roads(params), interval_s or params.interval_s, on_ground)
    region = "whole"
    if disc := disc or params.region_radius_km:
        if isinstance(disc, int | float):
            disc = (*(params.centre or trips.roads.centre), disc)
        trips, region = trips.crop(*disc), f"disc {disc[2]:g} km"
    history, targets = trips.split(params.n_targets, seed=params.seed)
    # Counted outside the cache, whose key holds only the files that are read.
    of_traces = Counter(trips.dropped) + unread_files(params)
    causes = {"roads": trips.roads.dropped, "traces": of_traces}
    rows = [
        (name, cause, count)
        for name, dropped in causes.items()
        for cause, count in sorted(dropped.items(), key=lambda item: -item[1])
    ]
    return Scene(
        roads=trips.roads,
        trips=trips,
        history=history,
        targets=targets,
        region=region,
        label=_label(params, trips),
        dropped=pd.DataFrame(rows, columns=["input", "cause", "count"]),
        checksums=input_checksums(params),
        params=params,
    )


def _label(params: SceneParams, trips: Trips) -> str:
    name = params.city or params.place or ("City" if trips.roads.simulated else "Your roads")
    if not trips.simulated or "simulated" in name.lower():
        return name
    if trips.roads.simulated:
        return f"{name} (simulated)" if params.city else "Simulated city"
    return f"{name} (simulated fleet)"


def _as_typed(params: SceneParams) -> list[str]:
    return [params.traces] if isinstance(params.traces, str) else params.traces or []


def trace_paths(params: SceneParams) -> list[Path]:
    """The trace files, or a message that says where to get them and where to put them."""
    paths = [locate(typed) for typed in _as_typed(params)]
    for path in paths:
        empty = os.path.isdir(path) and not files_under(path)
        if empty or not (os.path.exists(path) or glob.has_magic(str(path))):
            get = f"Get them from {params.traces_source} and put" if params.traces_source else "Put"
            raise InputError(
                f"There are no traces at {path}. {get} them there, name another place with traces "
                "(--traces) or VTLIB_DATA, or leave the traces out to simulate a fleet."
            )
    return trace_files(paths) if paths else []


def unread_files(params: SceneParams) -> Counter[str]:
    """The number of files in the traces' folders that are not read, by cause."""
    paths = [locate(typed) for typed in _as_typed(params)]
    return passed_over(paths) if paths else Counter()


def load_fixes(params: SceneParams) -> Fixes:
    """The traces, read with the parameters' options."""
    return read_traces(trace_paths(params), **params.reader_options)


def check_fleet_size(fixes: Fixes, params: SceneParams) -> None:
    if len(fixes.vehicle_ids) < MIN_VEHICLES:
        raise InputError(
            f"{', '.join(_as_typed(params)[:3])} holds {len(fixes.vehicle_ids)} vehicle(s), and at "
            f"least {MIN_VEHICLES} are needed so that the targets are strangers. Add vehicles, "
            "check vehicle_column (--vehicle-column), or leave the traces out to simulate a fleet."
        )


def road_path(params: SceneParams) -> Path | None:
    """Where the roads are or will be downloaded to; None for the simulated city."""
    downloads = params.place or params.download_radius_km
    if params.roads is None:
        area = [params.place or params.centre, params.download_radius_km]
        return cache_dir() / f"download-{digest(area)}" if downloads else None
    path = locate(params.roads)
    if not downloads and not _files(path):
        problem = "is empty" if os.path.isdir(path) else "does not exist"
        raise InputError(
            f"{path} {problem}. Check the path of the roads (--roads), or download them by naming "
            "a place (--place)."
        )
    return path


def _files(path: Path) -> list[Path]:
    return files_under(path) if os.path.isdir(path) else [path] if os.path.exists(path) else []


def load_roads(params: SceneParams) -> RoadNetwork:
    """The whole network: read, downloaded first if it is absent, or simulated."""
    if (path := road_path(params)) is None:
        from vtlib.matching.city import simulate_city

        return simulate_city(blocks=params.blocks, seed=params.seed)
    # Asking again for an area that is kept downloads nothing, and refuses a folder of another one.
    asked = params.place or params.download_radius_km
    if not _files(path) or (asked and (path / FILE_NAME).exists()):
        if params.place:
            download_roads(path, place=params.place, radius_km=params.download_radius_km)
        else:
            download_roads(path, centre=params.centre, radius_km=params.download_radius_km)

    def build() -> Arrays:
        from vtlib.readers.roads.read import read_roads

        return read_roads(path).to_arrays()

    entry = Entry("roads", _signature(_files(path)), ["vtlib.readers.roads.read"])
    return RoadNetwork.from_arrays(cached(entry, build))


def cached(entry: Entry, build: Callable[[], Arrays]) -> Arrays:
    """As `entry.get`. Warnings are stored too, so that a second run is told what the first was."""
    noted: list[str] = []

    def build_and_note() -> Arrays:
        with noting_warnings(noted):
            return build() | {"warnings": pack(noted)}

    arrays = entry.get(build_and_note)
    for message in unpack(arrays.pop("warnings")) if "warnings" in arrays else []:
        if message not in noted:
            warnings.warn(message, AuditWarning, stacklevel=2)
    return arrays


def _trips(
    params: SceneParams, files: list[Path], roads: RoadNetwork, interval_s: float, on_ground: bool
) -> Trips:
    """The traces or a simulated fleet, matched to the roads, or else taken from the cache."""

    def build() -> Arrays:
        from vtlib.matching.fleet import simulate_fleet
        from vtlib.matching.match import match

        if files:
            fixes = load_fixes(params)
            check_fleet_size(fixes, params)
        else:
            fixes = simulate_fleet(roads, **fleet)
        trips = match(fixes, roads, interval_s=interval_s, on_ground=on_ground)
        if on_ground:
            return trips.to_arrays() | roads_to_arrays(trips.roads)
        return replace(trips, tracks={}).to_arrays()

    fleet = params.model_dump(
        include={"n_vehicles", "trips_per_vehicle", "commuters", "irregular", "weeks", "seed"}
    )
    source = [_signature(files), params.reader_options] if files else fleet
    modules = [
        "vtlib.matching.match",
        "vtlib.readers.traces.read" if files else "vtlib.matching.fleet",
    ]
    key = [source, roads.fingerprint, roads.bends, roads.simulated, float(interval_s), on_ground]
    arrays = cached(Entry("trips", key, modules), build)
    return Trips.from_arrays(arrays, roads_from_arrays(arrays, roads) if on_ground else roads)


def _signature(files: list[Path]) -> list[tuple[str, str]]:
    """Each file's content and name. Its name, or a folder's, can be a vehicle's."""
    root = os.path.commonpath([file.absolute().parent.parent for file in files]) if files else ""
    return [(file.absolute().relative_to(root).as_posix(), _checksum(file)) for file in files]


def _checksum(file: Path) -> str:
    check_file(file)
    status = file.stat()
    return _sha256(file, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@functools.cache
def _sha256(file: Path, version: tuple[int, ...]) -> str:
    """`version` is only part of the memo's key, so that a changed file is hashed again."""
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {file} ({error.strerror}). Check its permissions.") from None


def input_checksums(params: SceneParams) -> dict[str, str]:
    """The SHA-256 of each input file, under `roads/NAME`, `traces/NAME` and so on."""
    roads = road_path(params)
    found: dict[str, str] = {}
    inputs = {"roads": _files(roads) if roads else [], "traces": trace_paths(params)}
    for kind, files in (inputs | params.other_inputs()).items():
        root = os.path.commonpath([file.parent for file in files]) if files else ""
        found |= {f"{kind}/{f.relative_to(root).as_posix()}": _checksum(f) for f in files}
    return found
