"""A mechanism made ready to protect real fixes: fitted if it must be, to stream or to save."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from vtlib.core.mechanisms.base import Guarantee, Mechanism
from vtlib.core.mechanisms.chain import links_of
from vtlib.core.mechanisms.guarantees import of_chain
from vtlib.core.mechanisms.spec import files_of, mechanisms_of
from vtlib.core.mechanisms.stream import stages_of
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.pieces import cut_into_pieces
from vtlib.core.roads.subdivide import subdivide
from vtlib.core.store import load_arrays, save_arrays
from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.trips import Trips
from vtlib.errors import AuditWarning, InputError
from vtlib.fleet.protect import saved
from vtlib.fleet.protect.deploy import fit_for_deployment, on_evenly_cut_roads
from vtlib.fleet.protect.files import PathLike, checked_target
from vtlib.fleet.protect.overlap import SAVED_EVERY_MIN, Sketch
from vtlib.fleet.protect.reporter import Reporter, generator
from vtlib.readers.traces.read import read_traces, trace_files


class Protector:
    """One setting of a mechanism, with the roads and history that it needs, if any.

    Args:
        mechanism: A spec, a mechanism, a function of one vehicle's fixes, or a saved `.npz` file.
        eps_per_km: For a spec that takes one and leaves it out.
        roads: A `RoadNetwork`, or whatever `read_roads` takes.
        history: `Trips`, or other traces than those to protect, read with `options`.
    """

    def __init__(
        self,
        mechanism: Any,
        *,
        eps_per_km: Any = None,
        roads: Any = None,
        history: Any = None,
        **options: Any,
    ) -> None:
        self._inputs = input_files(mechanism, roads, history)
        if isinstance(mechanism, Protector) or _is_saved(mechanism):
            if any(given is not None for given in (eps_per_km, roads, history)):
                raise InputError(
                    "This mechanism is fitted already, so leave out eps_per_km (--eps), roads "
                    "(--roads) and history (--history)."
                )
            if isinstance(mechanism, Protector):
                ready, sketches = mechanism.mechanism, mechanism._sketches
            else:
                ready, sketches = _load(mechanism)
        else:
            ready, sketches = _fitted(_the_one(mechanism, eps_per_km), roads, history, options)
        self.mechanism: Mechanism = ready
        self._sketches: list[Sketch] = sketches  # Of history, finest first. The last is saved.

    def refuse_overlap(self, fixes: Fixes) -> None:
        """Raise `InputError` if the mechanism learned from some of these very fixes."""
        if self._sketches:
            self._sketches[0].refuse_overlap(fixes)

    def guarantee(self) -> Guarantee:
        """What holds on real fixes, which can be less than on an audit's slots."""
        whole = self.mechanism
        return whole.guarantee() if whole._on_fixes else of_chain(links_of(whole), on_fixes=True)

    def reporter(self, seed: int | None = None) -> Reporter:
        """Begin one vehicle's stream. Call the result with each `time, lat, lon` in turn."""
        return Reporter(stages_of(self.mechanism), generator(seed))

    def save(self, path: PathLike) -> None:
        """Write a new .npz file, with mode 600. Its models hold only what many vehicles share."""
        path = checked_target("save (--save)", path, (".npz",), self._inputs)
        arrays = saved.to_arrays(self.mechanism)
        if self._sketches:
            arrays |= {f"sketch.{name}": a for name, a in self._sketches[-1]._asdict().items()}
        save_arrays(path, saved.KIND, arrays, new=True)

    def __repr__(self) -> str:
        return f"<Protector: {self.mechanism!r}>"


def input_files(mechanism: Any, roads: Any, *traces: Any) -> list[Path]:
    """Every file that these arguments name."""
    if isinstance(mechanism, Protector):
        found = list(mechanism._inputs)
    else:
        found = (
            [Path(os.path.expanduser(mechanism))] if _is_saved(mechanism) else files_of(mechanism)
        )
    if isinstance(roads, str | os.PathLike):
        from vtlib.readers.roads.read import road_files

        found += road_files(roads)
    for source in traces:
        if source is not None and not isinstance(source, Fixes | Trips):
            found += trace_files(source)
    return [path.absolute() for path in found]


def fixes_of(source: Any, options: dict[str, Any]) -> Fixes:
    return source if isinstance(source, Fixes) else read_traces(source, **options)


def _is_saved(given: Any) -> bool:
    return isinstance(given, os.PathLike) or (
        isinstance(given, str) and given.lower().endswith(".npz")
    )


def _load(path: PathLike) -> tuple[Mechanism, list[Sketch]]:
    arrays = load_arrays(os.path.expanduser(path), saved.KIND)
    try:
        mechanism = saved.from_arrays(arrays)
        if "sketch.bits" in arrays:
            return mechanism, [Sketch(arrays["sketch.bits"], arrays["sketch.every_min"])]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole {saved.KIND}. Save it again.") from error
    if any(map(saved.needs_history, saved.parts_of(mechanism))):
        warnings.warn(
            f"{path} was saved by an earlier vtlib. It may hold single drivers' routes and homes, "
            "and cannot tell its history from the traces that it protects. Fit and save it again.",
            AuditWarning,
            stacklevel=3,
        )
    return mechanism, []


def _the_one(given: Any, eps_per_km: Any) -> Mechanism:
    mechanism, *others = mechanisms_of(given, eps_per_km)
    if others:
        raise InputError(
            f"That is a sweep of {1 + len(others)} settings, and a release takes one. Choose "
            "among them with an audit."
        )
    if getattr(mechanism, "_stands_alone", False):
        raise InputError(f"{mechanism.name} is a file that was sent, and protects nothing else.")
    # An ε that is typed and then ignored would pass for a guarantee.
    used = [part.eps_per_km for part in saved.parts_of(mechanism)]
    if eps_per_km is not None and np.ravel(eps_per_km)[0] not in used:
        raise InputError(
            f"{mechanism.name} has its own ε or takes none, so eps_per_km (--eps) would do "
            "nothing. Leave it out."
        )
    return mechanism


def _fitted(
    mechanism: Mechanism, roads: Any, history: Any, options: dict[str, Any]
) -> tuple[Mechanism, list[Sketch]]:
    """The mechanism as it is deployed, and sketches of the history that it learned from."""
    parts = list(saved.parts_of(mechanism))
    on_roads, learning = (list(filter(f, parts)) for f in (saved.needs_roads, saved.needs_history))
    given = roads is not None or history is not None
    if not given and mechanism._history is not None:
        if isinstance(mechanism._history, saved.NoHistory):
            return mechanism, []
        history = mechanism._history  # It is fitted anew, as it may have learned from all of it.
    elif not on_roads and (not given or all(part.built_in() for part in parts)):
        return mechanism, []
    if learning and history is None:
        raise InputError(
            f"{learning[0].name} learns how vehicles drive. Give roads (--roads), and history "
            "(--history): traces of other vehicles or of earlier days. A model of the very fixes "
            "that it protects would leak them."
        )
    if not isinstance(history, Trips):
        if roads is None:
            raise InputError(f"{(on_roads or parts)[0].name} needs roads (--roads).")
        history = _history_on(roads, history, options)
    # A user's own code, predictor or service may count on the nodes' numbers.
    ours = all(part.built_in() and not getattr(part, "_given", None) for part in parts)
    if ours and mechanism._run_service is None and len(history):
        history = on_evenly_cut_roads(history)
    sketches = [Sketch.of(history), Sketch.of(history, SAVED_EVERY_MIN)] if learning else []
    ready = fit_for_deployment(mechanism, history, mechanism._run_seed, mechanism._run_service)
    return ready, sketches


def _history_on(roads: Any, traces: Any, options: dict[str, Any]) -> Trips:
    """As in an audit, the roads get a node at least every 120 m."""
    from vtlib.matching.match import match
    from vtlib.readers.roads.read import read_roads

    roads = roads if isinstance(roads, RoadNetwork) else read_roads(roads)
    if traces is not None:
        return match(fixes_of(traces, options), roads, on_ground=True)
    every_edge = np.ones(roads.n_edges, bool)
    return saved.NoHistory.on(subdivide(roads, cut_into_pieces(roads), every_edge).roads)
