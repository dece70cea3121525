"""Mechanisms one after another: `A + B` gives what A sends to B, and sends what B makes of it."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from vtlib.algorithms.ragged import offsets_of
from vtlib.core.checks import check_type
from vtlib.core.configured import Configured
from vtlib.core.mechanisms.anonymiser import FromFunction
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.guarantees import of_chain
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.mechanisms.sender import Stage
from vtlib.core.mechanisms.traits import HOLDS, Guarantee, Traits, TripGuarantee
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError


class Chain(Mechanism):
    """Links in a row. Its settings are theirs, and its guarantee follows from their traits.

    If any link works on coordinates, they all run on the real fixes.
    """

    _spells_defaults = True

    def __init__(self, links: Sequence[Mechanism]) -> None:
        for link in links:
            if link.traits.final:
                raise InputError(f"{link.name} is what was sent in the end, so it joins no chain.")
        _check_order([stage for link in links for stage in link._stages()])
        self.name = "+".join(link.name for link in links)
        stated = (link.eps_per_km for link in links if not math.isnan(link.eps_per_km))
        self.eps_per_km = next(stated, math.nan)
        traits = [link.traits for link in links]
        self._traits = Traits(
            on_fixes=any(own.on_fixes for own in traits),
            needs_nodes=any(own.needs_nodes for own in traits),
            every=math.prod(own.every for own in traits),
        )
        self._join(links)

    def _join(self, links: Sequence[Mechanism]) -> None:
        """Take these links, and tell each how far apart the fixes that reach it are."""
        gap_s, spaced = self._gap_s, []
        for link in links:
            spaced.append(link._spaced(gap_s) if link.built_in() else link)
            gap_s *= link.traits.every
        self.links = tuple(spaced)
        self._run_slots = min(link._run_slots for link in links)

    def _spaced(self, gap_s: float) -> Self:
        twin = super()._spaced(gap_s)
        twin._join(self.links)
        return twin

    def fit(self, history: Trips) -> Self:
        super().fit(history)
        self._join(
            [link._fitted(history, self._run_seed, self._run_service) for link in self.links]
        )
        return self

    def _stages(self, passed: Collection[str] = ()) -> list[Stage]:
        stages = [stage for link in self.links for stage in link._stages()]
        return sorted(stages, key=lambda stage: not stage.traits.goes_first)

    def settings(self) -> dict[str, Any]:
        """Its links' settings. A key that several have takes the link's name: `cell_size_km`."""
        each = [_flat_settings(link) for link in self.links]
        n_links_with = Counter(itertools.chain(*each))
        names = [link.name for link in self.links]
        found: dict[str, Any] = {}
        for i, (name, settings) in enumerate(zip(names, each, strict=True)):
            label = name.replace("-", "_").replace("+", "_")
            if names.count(name) > 1:
                label += f"_{names[: i + 1].count(name)}"
            for key, value in settings.items():
                found[f"{label}_{key}" if n_links_with[key] > 1 else key] = value
        return found

    def _stream_label(self) -> list[Any]:
        return [self.name, [link._stream_label() for link in self.links], None]

    def identity(self) -> list[Any]:
        links = [link.identity() for link in self.links]
        return [self.name, links, self._inputs(), self._spacing_s]

    def modules(self) -> list[str] | None:
        modules = super().modules()
        for link in self.links:
            if modules is None or (theirs := link.modules()) is None:
                return None
            modules += theirs
        return modules

    def likelihood(self, reports: Trips) -> Likelihood:
        """Noise beside mere thinning keeps its own likelihood, at the slots that were sent."""
        if self.traits.on_fixes:
            return super().likelihood(reports)
        noisy = [link for link in self.links if link.traits.adds_noise]
        if len(noisy) == 1 and (not noisy[0].traits.recalls or noisy[0] is self.links[-1]):
            own = of_sent_slots(noisy[0], reports)
            if own.moves is None and own.drifting is None:
                return own
        return _blanked(super().likelihood(reports), reports.sent)

    def guarantee(self) -> Guarantee:
        return of_chain(self._stages(), on_fixes=self.traits.on_fixes)

    def trip_guarantee(self, duration_s: float = 600) -> TripGuarantee:
        """That of the first noisy link, for as many reports as reach it."""
        noisy = [stage.mechanism for stage in self._stages() if stage.traits.adds_noise]
        if self.guarantee().status not in HOLDS or not noisy[0].built_in():
            return TripGuarantee()
        return noisy[0].trip_guarantee(duration_s)

    def _shown_links(self) -> tuple[Mechanism, ...]:
        """The links that its spec names."""
        return self.links

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.links))


def _check_order(stages: list[Stage]) -> None:
    """Refuse a link that would keep a later one from seeing where the vehicle stays."""
    for earlier, later in itertools.combinations(stages, 2):
        if later.traits.holds_s and (earlier.traits.moves or earlier.traits.holds_s):
            raise InputError(
                f"{later.mechanism.name} must see where the vehicle really stays, so it cannot "
                f"follow {earlier.mechanism.name}. Put it first, or use it alone."
            )


def as_mechanism(given: Any) -> Mechanism:
    """A mechanism as it is, and a function of fixes as a mechanism."""
    if callable(given) and not isinstance(given, type | Mechanism):
        return FromFunction(given)
    mend = 'Give one such as vt.Laplace(eps_per_km=5), or a spec such as "round(decimals=3)".'
    check_type("A mechanism", given, Mechanism, mend)
    return given


def links_of(mechanism: Mechanism) -> list[Mechanism]:
    """The links of a plain chain. Any other mechanism is its own only link."""
    return list(mechanism.links) if type(mechanism) is Chain else [mechanism]


def joined(links: Sequence[Mechanism]) -> Mechanism:
    """The inverse of `links_of`."""
    return links[0] if len(links) == 1 else Chain(links)


def of_sent_slots(mechanism: Mechanism, reports: Trips) -> Likelihood:
    """A mechanism's likelihood of the reports that were sent, as if no slot lay between them."""
    kept = reports.sent | (reports.step == 0)
    offsets = offsets_of(np.bincount(reports.owner[kept], minlength=len(reports)))
    sent = reports._rebuilt(np.arange(len(reports)), offsets, np.flatnonzero(kept))
    own = mechanism.likelihood(replace(sent, sent_mask=None))
    latest = np.cumsum(kept) - 1
    return _blanked(own._replace(row=own.row[latest]), reports.sent)


def _blanked(likelihood: Likelihood, sent: np.ndarray) -> Likelihood:
    """With an empty row, which says nothing, at each slot that was not sent."""
    offsets, moves = likelihood.offsets, likelihood.moves
    return likelihood._replace(
        offsets=np.r_[offsets, offsets[-1]],
        row=np.where(sent, likelihood.row, len(offsets) - 1),
        moves=moves and moves._replace(offsets=np.r_[moves.offsets, moves.offsets[-1]]),
    )


def _flat_settings(item: Configured) -> dict[str, Any]:
    """Its settings, with those of its parts in place of the parts."""
    of_parts: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for name, value in item.settings().items():
        if isinstance(value, Configured):
            of_parts |= _flat_settings(value)
        else:
            own[name] = value
    return of_parts | own
