"""What a mechanism needs, what it does, and what it can claim."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

HOLDS = ("proved", "checked")


@dataclass(frozen=True)
class Traits:
    """The facts about a mechanism that chains, streams and guarantees go by.

    The defaults assume the least: noise on nodes, which may remember a good deal.
    """

    # What it needs.
    on_fixes: bool = False  # It is evaluated on the real fixes, and not on the slots of trips.
    needs_nodes: bool = True  # It takes each fix to its nearest node, so it needs roads.
    learns: tuple[str, ...] = ()  # The models of history that it uses.
    reads_trips: bool = False  # It uses the trips' numbers, which come from the true positions.
    whole_track: bool = False  # It looks at later fixes, so it cannot run in a stream.
    goes_first: bool = False  # It must see the true positions, wherever it stands in a chain.

    # What it does.
    adds_noise: bool = True  # Each report has fresh randomness.
    shifts: bool = False  # It moves many points alike, by a shift that lasts.
    on_grid: bool = False  # Two close points can come out far apart, every time.
    silent: bool = False  # It withholds some fixes.
    every: int = 1  # It sends one fix of so many, counted from each trip's start.
    shows_trips: bool = False  # Its silences or pseudonyms show where the true trips end.
    # It finds stays itself, and holds rows back. Each is settled by this long after its stamp.
    holds_s: float = 0.0

    # What it remembers.
    recalls: int = 8  # How many earlier reports the likelihood of a report needs.
    composes: bool = False  # Given the earlier reports, a report depends on no earlier position.
    in_closure: bool = False  # Its memory is inside a function, where it cannot be saved.
    lasting: tuple[str, ...] = ()  # The keys of its memory that go on from one file to the next.

    # Where it comes from.
    own_code: bool = False  # A user wrote some of it.
    final: bool = False  # It is a file that was sent, and can run on nothing else.

    @property
    def moves(self) -> bool:
        """Whether it is meant to send another position than the true one."""
        return self.adds_noise or self.shifts or self.on_grid


class Guarantee(NamedTuple):
    """Geo-indistinguishability of one report, given the trip so far.

    Attributes
    ----------
    status : "proved", "checked", "violated" or "unknown"
        How it is known.
    eps_per_km : float
        Moving the vehicle by d km changes a report's probability by at most a factor exp(ε·d).
    reason : str
        The argument and what it covers, or a witness of the violation.
    """

    status: Literal["proved", "checked", "violated", "unknown"]
    eps_per_km: float
    reason: str


class TripGuarantee(NamedTuple):
    """How well all of a trip's reports together can tell it from another. NaN where none holds."""

    point_eps_per_km: float = math.nan  # The other trip differs in any one position.
    shift_eps_per_km: float = math.nan  # The other is the whole trip, shifted.
