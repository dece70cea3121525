"""What a mechanism must remember of each vehicle from one protected file to the next.

A fleet protects a file a day. If each began afresh, a home on a border would flicker between two
cells, and a vehicle's one shift would be averaged out.
"""

from pathlib import Path
from typing import Any

import numpy as np

from vtlib.core.cache import Entry
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.sender import Sender
from vtlib.core.store import Arrays, pack, unpack
from vtlib.core.traces.batch import Batch
from vtlib.errors import InputError

VERSION = 1
Past = tuple[float, list[Any]]  # The time of a file's last fix, and the memories by then.


class Carried:
    """The `lasting` memories of one setting's vehicles, kept privately in the cache.

    A file goes on only from one that ended before it began, so protecting it again gives the same.
    A seeded run is a test, and shares nothing with a real release.
    """

    def __init__(self, mechanism: Mechanism, setting: str, seed: int | None) -> None:
        self._mechanism, self._entry = mechanism, None
        if any(stage.traits.lasting for stage in mechanism._stages()):
            self._entry = Entry("memory", [VERSION, setting, seed is None], modules=[])
        self._earlier = _stored_pasts(self._entry) if self._entry else {}
        self._now: dict[str, list[Past]] = {}

    def send(self, vehicle: str, fixes: Batch, rng: np.random.Generator) -> tuple[Batch, Sender]:
        """What is sent for all of a vehicle's fixes in this file, and the sender that did it."""
        began_s, ended_s = fixes.time_s[[0, -1]].tolist()
        before = [past for past in self._earlier.get(vehicle, []) if past[0] < began_s][-1:]
        sender = self._mechanism.begin(rng, before[0][1] if before else None)
        sent = sender(fixes, until_s=np.inf)
        if self._entry:
            self._now[vehicle] = [*before, (ended_s, sender.state(only_lasting=True))]
        return sent, sender

    def save(self) -> Path | None:
        """Store the memories, if there are any, and say where. A later file's are kept."""
        if self._entry is None:
            return None

        def merged(stored: Arrays | None) -> Arrays:
            pasts = _pasts_in(stored)
            for vehicle, own in self._now.items():
                later = [past for past in pasts.get(vehicle, []) if past[0] > own[-1][0]]
                pasts[vehicle] = own + later[-2:]
            return {"vehicles": pack(pasts)}

        self._entry.update(merged)
        return self._entry.path


def _stored_pasts(entry: Entry) -> dict[str, list[Past]]:
    """Unlike the rest of the cache, a memory cannot be built again, so its damage is an error."""
    existed, stored = entry.path.exists(), entry.read()
    if existed and stored is None:
        raise InputError(
            f"{entry.path} holds what earlier files sent for each vehicle, and cannot be read. "
            "Restore it from a backup. Or delete it, and every vehicle starts afresh."
        )
    return _pasts_in(stored)


def _pasts_in(stored: Arrays | None) -> dict[str, list[Past]]:
    """By vehicle, in order of time: what its last file began and ended with, and any later."""
    return unpack(stored["vehicles"]) if stored else {}
