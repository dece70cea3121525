"""The names that specs, commands and parameter files use, and where each one's class lives.

This is the one way in which `core` reaches later folders. A class loads on first use.
"""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any


class _Classes(Mapping[str, Any]):
    """From names to classes, which are given as `module:Class` under `vtlib`."""

    def __init__(self, homes: dict[str, str]) -> None:
        self._homes = homes

    def __getitem__(self, name: str) -> Any:
        return pkgutil.resolve_name(f"vtlib.{self._homes[name]}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)


MECHANISMS = _Classes(
    {
        "laplace": "core.mechanisms.laplace:Laplace",
        "paper-laplace": "core.mechanisms.laplace:PaperLaplace",
        "lp": "core.mechanisms.lp:LP",
        "transprotect": "core.mechanisms.transprotect:TransProtect",
        "remapped-laplace": "defences.remapped:RemappedLaplace",
        "decoy": "defences.decoy:Decoy",
        "drift": "defences.drift:Drift",
        "filter": "defences.filtered:Filtered",
        "clustering": "defences.repeating:Clustering",
        "predictive": "defences.repeating:Predictive",
        "graph-exponential": "defences.graph_exponential:GraphExponential",
        "delta-set": "defences.delta_set:DeltaSet",
        "less-often": "defences.less_often:LessOften",
        "none": "defences.unchanged:Unchanged",
        "round": "defences.grids:Round",
        "cell": "defences.grids:Cell",
        "h3": "defences.grids:H3",
        "coarse": "defences.grids:Coarse",
        "offset": "defences.offset:Offset",
        "trim": "defences.trim:Trim",
        "split": "defences.pseudonyms:Split",
        "pseudonym": "defences.pseudonyms:Pseudonym",
        "probe": "defences.probe:Probe",
        "departures": "defences.departures:Departures",
    }
)
ATTACKS = _Classes(
    {
        "report": "core.attacks.baselines:Report",
        "kalman": "core.attacks.kalman:Kalman",
        "bayes": "core.attacks.baselines:Bayes",
        "vehitrack-1": "core.attacks.vehitrack.phase1:VehiTrack1",
        "hmm": "core.attacks.hmm:HMM",
        "vehitrack": "core.attacks.vehitrack.phase2:VehiTrack",
        "smoother": "tracker.smoother:Smoother",
        "smoother-live": "tracker.smoother:Smoother",
        "similar-trips": "tracker.similar_trips:SimilarTrips",
        "given-candidates": "core.attacks.candidates:GivenCandidates",
    }
)


def chained(first: Any, second: Any) -> Any:
    """What `first + second` gives. Either may be a spec, and so name any mechanism above."""
    return pkgutil.resolve_name("vtlib.core.mechanisms.spec:chained")(first, second)
