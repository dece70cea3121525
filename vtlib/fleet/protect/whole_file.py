"""Apply a mechanism to whole traces. Whatever it cannot protect is withheld and counted."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vtlib.core.mechanisms.sender import OFF_MAP
from vtlib.core.mechanisms.traits import HOLDS, Guarantee
from vtlib.core.progress import bar
from vtlib.core.roads.geo import haversine_km
from vtlib.core.traces.batch import Batch
from vtlib.core.traces.fixes import Fixes
from vtlib.core.traces.tracks import PARKED, nearest_in_time, times_of
from vtlib.defences.filtered import NOISE_OFF_MAP
from vtlib.errors import AuditWarning, InputError, whole
from vtlib.fleet.protect.carried import Carried
from vtlib.fleet.protect.dry_run import UNMOVED_KM
from vtlib.fleet.protect.files import PathLike, checked_targets, write
from vtlib.fleet.protect.protector import Protector, fixes_of, input_files
from vtlib.fleet.protect.randomness import generator, new_pseudonyms, rounded
from vtlib.matching.cleaning import (
    IMPOSSIBLE,
    JUMP_SLACK_M,
    REPEAT,
    possible,
    sort_order,
    tracks_of,
)
from vtlib.readers.traces.doubts import LARGE_LOSS


@dataclass(frozen=True, eq=False, repr=False)
class Protected:
    """What `protect` made. Only `rows` is for the recipient."""

    rows: pd.DataFrame  # vehicle (the pseudonym), time, lat and lon, by pseudonym and time.
    key: dict[str, str]  # From pseudonym to vehicle.
    withheld: dict[str, int]  # By cause.
    shift_km: float  # The mean distance from a row to the true fix.
    guarantee: Guarantee
    memory: Path | None  # The private file from which the next run goes on, if one is needed.

    def __repr__(self) -> str:
        status, eps_per_km, reason = self.guarantee[:3]
        holds = status in HOLDS and not math.isnan(eps_per_km)
        zoneless = self.rows["time"].dt.tz is None
        lines = [
            f"{len(self.rows):,} rows under {len(self.key):,} pseudonyms, "
            f"{self.shift_km:.3f} km from the truth on average.",
            *(f"Withheld: {count:,} {cause}." for cause, count in self.withheld.items()),
            *["The times have no zone, like the input's. --timezone gives them one."] * zoneless,
            *[f"Memory for the next file, to keep to yourself: {self.memory}"] * bool(self.memory),
            f"Guarantee: {status}{f', ε = {eps_per_km:.3g} per km a report' * holds}. {reason}",
            "This is not anonymous data. An audit shows what can still be learned from it.",
        ]
        return "\n".join(lines)


def protect(
    traces: Any,
    mechanism: Any,
    *,
    out: PathLike | None = None,
    key: PathLike | None = None,
    eps_per_km: Any = None,
    roads: Any = None,
    history: Any = None,
    interval_s: float | None = None,
    send_parked: bool | None = None,
    seed: int | None = None,
    **options: Any,
) -> Protected:
    """Run a mechanism on every vehicle's fixes, and give the rows that may be sent.

    Parameters
    ----------
    traces : Fixes, or whatever `read_traces` takes
        It is read with the further `options`.
    mechanism : Protector, or what one takes
        With `eps_per_km`, `roads`, `history`, `interval_s` and `send_parked` as for a `Protector`.
        By default a vehicle reports at most every 20 s, and not while it is parked.
    out : path, optional
        Write the rows to this new .csv or .parquet file.
    key : path, optional
        Write the key to this new .csv file, which only its owner can read.
    seed : int, optional
        For tests only, as it undoes the protection.

    Notes
    -----
    The output has four columns, which are built anew. Pseudonyms are 96 random bits, and the rows
    are in their order. A `pseudonym` column in the input keeps its pieces apart. If neither the
    input nor `timezone` names a zone, the times keep the input's clock and name none.

    A fix is withheld and counted if it has an impossible value or a repeated time or, for a
    mechanism on nodes, lies over 0.5 km from every node. From 10% there is a warning, and with
    nothing left a refusal. A jump that cleaning would drop is sent with noise like any other fix,
    since a silence would speak of the truth.

    Noise comes from ChaCha20, under a fresh 256-bit key from the operating system. The setting and
    the fixes are mixed into a `seed`, so that two different releases share no draws.

    No file is overwritten, even by two runs at once. The rows and the key are both written before
    either is put in place, and the key is on the disk first. Neither may lie among the traces or
    the history, where it would later be read as more vehicles.
    """
    inputs = input_files(mechanism, roads, history, traces)
    out, key = checked_targets(out, key, inputs, traces, history)
    if seed is not None:
        whole("seed", seed, 0)
    fitting = {"eps_per_km": eps_per_km, "roads": roads, "history": history}
    ready = Protector(
        mechanism, interval_s=interval_s, send_parked=send_parked, **fitting, **options
    )
    fixes = fixes_of(traces, options)
    ready.refuse_overlap(fixes)
    order = sort_order(fixes)
    content = () if seed is None else (fixes.time_s[order], fixes.lat[order], fixes.lon[order])
    rng = generator(seed, ready._setting, *content)
    carried = Carried(ready._as_sent, ready._setting, seed)

    withheld, names = Counter(fixes.dropped), dict[str, str]()
    parts: list[tuple[np.ndarray, ...]] = []
    n_rows, n_unmoved, total_km = 0, 0, 0.0
    for vehicle, true in _by_vehicle(fixes, order, withheld):
        sent, sender = carried.send(vehicle, true, rng)
        withheld.update(sender.withheld)
        lat, lon = rounded(sent.lat, sent.lon)
        code = sent.pseudonym_codes()
        parts.append((code + len(names), sent.time_s, lat, lon))
        names |= dict.fromkeys(new_pseudonyms(rng, code.max(initial=-1) + 1), vehicle)
        shift_km = haversine_km(true.lat[sent.source], true.lon[sent.source], lat, lon)
        n_rows, total_km = n_rows + len(sent), total_km + shift_km.sum()
        n_unmoved += int(np.count_nonzero(shift_km < UNMOVED_KM))
    del order, content
    counts = dict((+withheld).most_common())
    if not n_rows:
        causes = "; ".join(f"{count:,} {cause}" for cause, count in counts.items())
        raise InputError(
            f"Nothing is left to send ({causes}). Check the columns, the roads and the mechanism."
        )
    if any(stage.traits.holds_s for stage in sender.stages):
        n_unmoved = 0  # `probe` hides people by what it leaves out, and is meant to move nothing.
    for doubt in _doubts(fixes, withheld, n_unmoved / n_rows):
        warnings.warn(doubt, AuditWarning, stacklevel=2)
    rows = _table(parts, list(names))
    if fixes.zoneless:  # To call them UTC would be a guess.
        rows["time"] = rows["time"].dt.tz_localize(None)
    del fixes
    names = {name: names[name] for name in rows["vehicle"].cat.categories.tolist()}
    mean_km = float(total_km / n_rows)
    made = Protected(rows, names, counts, mean_km, ready.guarantee(), carried.save())
    write(made.rows, out, made.key, key)
    return made


def _by_vehicle(
    fixes: Fixes, order: np.ndarray, withheld: Counter[str]
) -> Iterator[tuple[str, Batch]]:
    """Each vehicle's fixes as a mechanism takes them.

    An impossible jump stays in, marked as parked, and of two fixes at one time the first is kept.
    To choose either by position would let the silences speak of the truth.
    """
    order = order[(possible(fixes.lat, fixes.lon) & np.isfinite(fixes.time_s))[order]]
    withheld[IMPOSSIBLE] += len(fixes) - len(order)
    if not len(order):
        return
    tracks = tracks_of(fixes, order)
    each = np.split(order, np.flatnonzero(np.diff(fixes.vehicle[order])) + 1)
    for given in bar(each, "Protecting"):
        rows = given[np.diff(np.round(fixes.time_s[given] * 1000), prepend=-np.inf) > 0]
        withheld[REPEAT] += len(given) - len(rows)
        name, time_s = str(fixes.vehicle_ids[fixes.vehicle[rows[0]]]), fixes.time_s[rows]
        lat, lon, track = fixes.lat[rows], fixes.lon[rows], tracks.pop(name)
        clean = track[nearest_in_time(track["time_s"], time_s)]
        same = haversine_km(clean["lat"], clean["lon"], lat, lon) <= JUMP_SLACK_M / 1000
        trip = np.where(same, clean["trip"], PARKED)
        batch = Batch(np.round(time_s, 3), lat, lon, trip, np.arange(len(rows)))
        if fixes.pseudonym is not None:  # What the input keeps apart stays apart.
            batch = batch.renamed(pd.factorize(fixes.pseudonym[rows])[0])
        yield name, batch


def _table(parts: list[tuple[np.ndarray, ...]], names: list[str]) -> pd.DataFrame:
    """The rows in the order of their pseudonyms, which is random.

    Each part is one vehicle's columns: the pseudonym's place in `names`, time, lat and lon. The
    list is emptied, to spare memory.
    """
    ranked = np.argsort(np.array(names, bytes))
    rank = np.argsort(ranked).astype(np.int32)
    code = np.concatenate([rank[part[0]] for part in parts])
    order = np.argsort(code, kind="stable")
    time_s, lat, lon = (np.concatenate([part[i] for part in parts])[order] for i in (1, 2, 3))
    parts.clear()
    vehicle = pd.Categorical.from_codes(code[order], [names[i] for i in ranked])
    columns = {"vehicle": vehicle, "time": times_of(time_s), "lat": lat, "lon": lon}
    return pd.DataFrame(columns, copy=False)


def _doubts(fixes: Fixes, withheld: Counter[str], unmoved_share: float) -> Iterator[str]:
    if unmoved_share > 0.5:
        yield (
            f"{unmoved_share:.0%} of the rows are within {1000 * UNMOVED_KM:g} m of the true "
            "position. If that is not meant, add noise to the mechanism, or lower its ε per km."
        )
    causes = [OFF_MAP, NOISE_OFF_MAP, IMPOSSIBLE, REPEAT]
    cause = max(causes, key=withheld.__getitem__)
    if (share := sum(withheld[cause] for cause in causes) / len(fixes)) >= LARGE_LOSS:
        yield f"{share:.0%} of the fixes were withheld, most as {cause}. Check those rows."
