"""How closely can a vehicle that obfuscates its location still be tracked, and at what cost?

The names in `__all__` are the public interface. Everything else may change.
"""

# ruff: noqa: F401
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vtlib.attacks.base import Attack
    from vtlib.attacks.baselines import Bayes, Kalman, Report
    from vtlib.attacks.hmm import HMM
    from vtlib.attacks.phase1 import VehiTrack1
    from vtlib.attacks.smoother import Smoother
    from vtlib.attacks.vehitrack import VehiTrack
    from vtlib.errors import InputError
    from vtlib.mechanisms.base import Guarantee, Mechanism
    from vtlib.mechanisms.decoy import Decoy
    from vtlib.mechanisms.geoind import check_geo_ind
    from vtlib.mechanisms.laplace import Laplace, PaperLaplace
    from vtlib.mechanisms.less_often import LessOften
    from vtlib.mechanisms.lp import LP
    from vtlib.mechanisms.lp_solver import solve_lp
    from vtlib.mechanisms.remapped import RemappedLaplace
    from vtlib.mechanisms.transprotect import TransProtect
    from vtlib.models.predictor import Predictor
    from vtlib.roads.download import download_roads
    from vtlib.roads.network import RoadNetwork
    from vtlib.roads.read import read_roads
    from vtlib.roads.search import reachable
    from vtlib.study.evaluate import evaluate
    from vtlib.traces.city import simulate_city
    from vtlib.traces.fleet import simulate_fleet
    from vtlib.traces.matching import match
    from vtlib.traces.read import read_traces
    from vtlib.traces.trips import Trips

# Names load on first use, so that commands and workers start quickly.
_HOMES = {
    "attacks.base": ["Attack"],
    "attacks.baselines": ["Bayes", "Kalman", "Report"],
    "attacks.hmm": ["HMM"],
    "attacks.phase1": ["VehiTrack1"],
    "attacks.smoother": ["Smoother"],
    "attacks.vehitrack": ["VehiTrack"],
    "errors": ["InputError"],
    "mechanisms.base": ["Guarantee", "Mechanism"],
    "mechanisms.decoy": ["Decoy"],
    "mechanisms.geoind": ["check_geo_ind"],
    "mechanisms.laplace": ["Laplace", "PaperLaplace"],
    "mechanisms.less_often": ["LessOften"],
    "mechanisms.lp": ["LP"],
    "mechanisms.lp_solver": ["solve_lp"],
    "mechanisms.remapped": ["RemappedLaplace"],
    "mechanisms.transprotect": ["TransProtect"],
    "models.predictor": ["Predictor"],
    "roads.download": ["download_roads"],
    "roads.network": ["RoadNetwork"],
    "roads.read": ["read_roads"],
    "roads.search": ["reachable"],
    "study.evaluate": ["evaluate"],
    "traces.city": ["simulate_city"],
    "traces.fleet": ["simulate_fleet"],
    "traces.matching": ["match"],
    "traces.read": ["read_traces"],
    "traces.trips": ["Trips"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"vtlib.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'vtlib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
