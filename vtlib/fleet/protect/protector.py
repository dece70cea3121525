"""A mechanism made ready to protect real fixes: fitted if it must be, to stream or to save."""

import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vtlib.core.cache import digest
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.spec import files_of, mechanisms_of
from vtlib.core.mechanisms.traits import Guarantee
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.pieces import cut_into_pieces
from vtlib.core.roads.subdivide import subdivide
from vtlib.core.store import load_arrays, pack, save_arrays, unpack
from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.trips import Trips
from vtlib.errors import AuditWarning, InputError
from vtlib.fleet.as_sent import INTERVAL_S, as_sent
from vtlib.fleet.protect import saved
from vtlib.fleet.protect.deploy import fit_for_deployment, on_evenly_cut_roads
from vtlib.fleet.protect.dry_run import refuse_missing_noise
from vtlib.fleet.protect.files import PathLike, checked_target
from vtlib.fleet.protect.overlap import SAVED_EVERY_MIN, Sketch
from vtlib.fleet.protect.randomness import generator
from vtlib.fleet.protect.reporter import Reporter
from vtlib.readers.traces.read import read_traces, trace_files


class _Fitted(NamedTuple):
    mechanism: Mechanism
    sketches: list[Sketch]  # Of its history, finest first. The last is saved.
    interval_s: float = INTERVAL_S
    send_parked: bool = False


class Protector:
    """One setting of a mechanism, with the roads and history that it needs, if any.

    Parameters
    ----------
    mechanism : str, Mechanism, function or path
        A spec, a mechanism, a function of one vehicle's fixes, or a saved `.npz` file.
    eps_per_km : float, optional
        For a spec that takes one and leaves it out.
    roads : RoadNetwork, or whatever `read_roads` takes
    history : Trips, or whatever `read_traces` takes
        Other traces than those to protect. They are read with the further `options`.
    interval_s : float, default 20
        At most one report in each slot this long, of a clock that all vehicles share, stamped
        with the slot's start. 0 sends every fix at its own time.
    send_parked : bool, default False
        Without it, a vehicle that has stood for three minutes sends nothing until it moves.
        A saved file or another `Protector` keeps its own value of this and of `interval_s`.
    """

    def __init__(
        self,
        mechanism: Any,
        *,
        eps_per_km: Any = None,
        roads: Any = None,
        history: Any = None,
        interval_s: float | None = None,
        send_parked: bool | None = None,
        **options: Any,
    ) -> None:
        self._inputs = input_files(mechanism, roads, history)
        if isinstance(mechanism, Protector) or _is_saved(mechanism):
            if any(given is not None for given in (eps_per_km, roads, history)):
                raise InputError(
                    "This mechanism is fitted already, so leave out eps_per_km (--eps), roads "
                    "(--roads) and history (--history)."
                )
            fitted = mechanism._fitted if isinstance(mechanism, Protector) else _load(mechanism)
        else:
            fitted = _fitted(_the_one(mechanism, eps_per_km), roads, history, options)
        self.mechanism: Mechanism = fitted.mechanism
        self.interval_s: float = fitted.interval_s if interval_s is None else interval_s
        self.send_parked: bool = fitted.send_parked if send_parked is None else send_parked
        self._as_sent = as_sent(self.mechanism, self.interval_s, self.send_parked)
        self._fitted: _Fitted = fitted._replace(
            interval_s=float(self.interval_s), send_parked=bool(self.send_parked)
        )
        if not isinstance(mechanism, Protector):
            refuse_missing_noise(self.mechanism)
        self._setting = _setting_of(self._fitted)

    def refuse_overlap(self, fixes: Fixes) -> None:
        """Raise `InputError` if the mechanism learned from some of these very fixes."""
        if self._fitted.sketches:
            self._fitted.sketches[0].refuse_overlap(fixes)

    def guarantee(self) -> Guarantee:
        """What holds for the rows that it sends. An audit of this setting states the same."""
        return self._as_sent.guarantee()

    def reporter(self, seed: int | None = None, *, state: Any = None) -> Reporter:
        """Begin one vehicle's stream. Call the result with each `time, lat, lon` in turn.

        Parameters
        ----------
        seed : int, optional
            For tests only, as it undoes the protection.
        state : dict or str, optional
            Go on from what an earlier reporter's `state()` gave, or from that as JSON text.
        """
        rng = generator(seed, self._setting, str(state))
        return Reporter(self._as_sent, self._setting, rng, state)

    def save(self, path: PathLike) -> None:
        """Write a new .npz file, with mode 600. Its models hold only what many vehicles share.

        It holds plain arrays under a format version: the settings, the interval and the parking
        rule, the roads and the models. It holds no pickle and no code, so a mechanism of your own
        is not saved. The models are the same whether or not they are saved:

        - The first and last 100 to 500 m of every trip are cut off, and nothing is learned of where
          trips start or end.
        - A node that fewer than five vehicles pass is left out. At any other, no vehicle counts for
          more passes than the fifth most frequent one makes.
        - If little is left, simulated trips are added, with a warning.
        - `probe` learns only how many vehicles pass each node, from whole trips, and counts under
          five as none.
        - The roads have extra nodes everywhere, so they do not show where history drove.

        To refuse traces that history held, the file also has a Bloom filter: a table of hashed
        minutes of driving, from which no position can be read.
        """
        path = checked_target("save (--save)", path, (".npz",), self._inputs)
        mechanism, sketches, *gates = self._fitted
        arrays = saved.to_arrays(mechanism) | {"gates.settings": pack(gates)}
        if sketches:
            arrays |= {f"sketch.{name}": array for name, array in sketches[-1]._asdict().items()}
        save_arrays(path, saved.KIND, arrays, new=True)

    def __repr__(self) -> str:
        return f"<Protector: {self.mechanism!r}>"


def _setting_of(fitted: _Fitted) -> str:
    """A hash of the settings and the map, which is the same after a restart or a save."""
    mechanism, _, *gates = fitted
    parts = list(saved.parts_of(mechanism))
    on_roads = any(part.built_in() and saved.needs_roads(part) for part in parts)
    labels = [[part.name, part._stream_label()] for part in parts]
    return digest(labels, gates, on_roads and mechanism.roads.fingerprint)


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


def _load(path: PathLike) -> _Fitted:
    arrays = load_arrays(os.path.expanduser(path), saved.KIND)
    try:
        mechanism = saved.from_arrays(arrays)
        gates = unpack(arrays["gates.settings"]) if "gates.settings" in arrays else []
        if "sketch.bits" in arrays:
            sketch = Sketch(arrays["sketch.bits"], arrays["sketch.every_min"])
            return _Fitted(mechanism, [sketch], *gates)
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
    return _Fitted(mechanism, [], *gates)


def _the_one(given: Any, eps_per_km: Any) -> Mechanism:
    mechanism, *others = mechanisms_of(given, eps_per_km)
    if others:
        raise InputError(
            f"That is a sweep of {1 + len(others)} settings, and a release takes one. Choose "
            "among them with an audit."
        )
    if mechanism.traits.final:
        raise InputError(f"{mechanism.name} is a file that was sent, and protects nothing else.")
    # An ε that is typed and then ignored would pass for a guarantee.
    used = [part.eps_per_km for part in saved.parts_of(mechanism)]
    if eps_per_km is not None and np.ravel(eps_per_km)[0] not in used:
        raise InputError(
            f"{mechanism.name} has its own ε or takes none, so eps_per_km (--eps) would do "
            "nothing. Leave it out."
        )
    return mechanism


def _fitted(mechanism: Mechanism, roads: Any, history: Any, options: dict[str, Any]) -> _Fitted:
    """The mechanism as it is deployed, and sketches of the history that it learned from."""
    parts = list(saved.parts_of(mechanism))
    on_roads, learning = (list(filter(f, parts)) for f in (saved.needs_roads, saved.needs_history))
    given = roads is not None or history is not None
    if not given and mechanism._history is not None:
        if isinstance(mechanism._history, saved.NoHistory):
            return _Fitted(mechanism, [])
        history = mechanism._history  # It is fitted anew, as it may have learned from all of it.
    elif not on_roads and (not given or all(part.built_in() for part in parts)):
        return _Fitted(mechanism, [])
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
    return _Fitted(ready, sketches)


def _history_on(roads: Any, traces: Any, options: dict[str, Any]) -> Trips:
    """As in an audit, the roads get a node at least every 120 m."""
    from vtlib.matching.match import match
    from vtlib.readers.roads.read import read_roads

    roads = roads if isinstance(roads, RoadNetwork) else read_roads(roads)
    if traces is not None:
        return match(fixes_of(traces, options), roads, on_ground=True)
    every_edge = np.ones(roads.n_edges, bool)
    return saved.NoHistory.on(subdivide(roads, cut_into_pieces(roads), every_edge).roads)
