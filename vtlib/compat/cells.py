"""The design of the study: which attacks meet which mechanisms in each experiment."""

import itertools
from collections.abc import Iterable

from vtlib.attacks.base import Attack
from vtlib.attacks.candidates import GivenCandidates
from vtlib.attacks.names import make_attack
from vtlib.attacks.smoother import Smoother
from vtlib.evaluation.cell import Cell, with_unaware
from vtlib.mechanisms.base import Mechanism
from vtlib.mechanisms.laplace import PaperLaplace
from vtlib.mechanisms.less_often import LessOften
from vtlib.mechanisms.names import make_base, make_mechanism
from vtlib.mechanisms.transprotect import TransProtect
from vtlib.paper.measured import BASES, PAPER_ATTACKS, PAPER_BASES, PROTECTED, TABLE_ATTACKS
from vtlib.run.study_params import StudyParams

QUICK_ATTACKS = ("report", "kalman", "smoother")


def mechanism(
    p: StudyParams, name: str, eps: float | None = None, k: int | None = None
) -> Mechanism:
    """A mechanism at the settings of Tables 1 to 3 and their least ε, unless others are given."""
    eps = eps or p.eps_per_km[0]
    return make_mechanism(name, eps_per_km=eps, k=k or p.k, alpha=p.alpha, steps=p.predictor_steps)


def _cell(p: StudyParams, defence: Mechanism, names: Iterable[str], *others: Attack) -> Cell:
    """These attacks, each both aware and unaware where that differs."""
    attacks = [make_attack(name, steps=p.vehitrack_steps) for name in names]
    return Cell(defence, [*with_unaware(defence, attacks), *others])


def utility(p: StudyParams) -> list[Cell]:
    """Every mechanism, with no attack but believing its reports."""
    # A protected cell comes first, so that its predictor trains while other workers solve tiles.
    first = [mechanism(p, "laplace" + PROTECTED)]
    names = (*BASES, "remapped-laplace", "decoy")
    plain = [mechanism(p, name, eps) for name in names for eps in p.eps_per_km]
    last = [mechanism(p, base + PROTECTED) for base in PAPER_BASES]
    return [Cell(each, [make_attack("report")]) for each in (*first, *plain, *last)]


def experiment_1(p: StudyParams) -> list[Cell]:
    """Every attack, and the live smoother, against the three bases."""
    grid = itertools.product(p.eps_per_km, BASES)
    return [_cell(p, mechanism(p, b, eps), TABLE_ATTACKS, Smoother(live=True)) for eps, b in grid]


def sparse_reports(p: StudyParams) -> list[Cell]:
    """For longer slots: every attack that trains no network."""
    return [_cell(p, mechanism(p, "laplace"), (a for a in TABLE_ATTACKS if a != "vehitrack"))]


def experiment_2(p: StudyParams) -> list[Cell]:
    """The same with TransProtect, and the attacker who is given its candidate sets."""
    return [
        _cell(p, mechanism(p, base + PROTECTED, eps), TABLE_ATTACKS, GivenCandidates())
        for eps, base in itertools.product(p.eps_per_km, BASES)
    ]


def control(p: StudyParams) -> list[Cell]:
    """TransProtect with h = 0, so that utility loss alone picks the candidates."""
    bases = (make_base(name, p.eps_per_km[0]) for name in BASES)
    blind = (
        TransProtect(base, k=p.k, alpha=p.alpha, steps=p.predictor_steps, predict=False)
        for base in bases
    )
    return [_cell(p, each, QUICK_ATTACKS) for each in blind]


def base_sweeps(p: StudyParams) -> list[Cell]:
    """Both kinds of Laplace over a wide span of utility loss, to compare defences with."""
    noise = [mechanism(p, "laplace", eps) for eps in p.frontier_laplace_eps]
    ranges = [PaperLaplace(eps_per_km=p.eps_per_km[0], range_km=r) for r in p.frontier_range_km]
    return [
        *(_cell(p, each, (*QUICK_ATTACKS, "vehitrack")) for each in noise),
        *(_cell(p, each, QUICK_ATTACKS) for each in ranges),
    ]


def frontier(p: StudyParams) -> list[Cell]:
    """Every mechanism over its own setting, with the cells that the tables already have."""
    eps = p.eps_per_km[0]
    tabled = [
        *(mechanism(p, b, e) for b in ("laplace", "lp", "lp" + PROTECTED) for e in p.eps_per_km),
        *(mechanism(p, name) for name in ("paper-laplace", "paper-laplace" + PROTECTED)),
        mechanism(p, "laplace" + PROTECTED),
    ]
    swept = [
        *(
            mechanism(p, base + PROTECTED, eps, k)
            for k in reversed(p.frontier_k)
            for base in ("laplace", "paper-laplace")
            if k != p.k
        ),
        *(mechanism(p, "remapped-laplace", e) for e in p.frontier_remapped_eps),
        *(LessOften(every=every) for every in p.frontier_every),
    ]
    decoys = [mechanism(p, "decoy", e) for e in p.frontier_decoy_eps]
    network = make_attack("vehitrack", steps=p.vehitrack_steps)
    return [
        *(_cell(p, each, TABLE_ATTACKS) for each in tabled),
        *base_sweeps(p),
        *(_cell(p, each, QUICK_ATTACKS, network) for each in decoys),
        *(_cell(p, each, QUICK_ATTACKS) for each in swept),
    ]


def swept_mechanism(p: StudyParams, base: str, eps: float, k: int, alpha: float) -> TransProtect:
    steps = p.sweep_predictor_steps or p.predictor_steps
    return TransProtect(make_base(base, eps), k=k, alpha=alpha, steps=steps)


def k_and_alpha(p: StudyParams) -> list[Cell]:
    """The unaware VehiTrack against K at every ε, and against K and α at the least ε."""
    settings = [(eps, p.alpha) for eps in p.eps_per_km]
    settings += [(p.eps_per_km[0], alpha) for alpha in p.sweep_alpha if alpha != p.alpha]
    # Neighbouring cells attack with different networks, so no worker waits for another's.
    return [
        Cell(
            swept_mechanism(p, base, eps, k, alpha),
            [make_attack("vehitrack", aware=False, steps=p.vehitrack_steps)],
        )
        for k, (eps, alpha), base in itertools.product(p.sweep_k[::-1], settings, PAPER_BASES)
    ]


def published(p: StudyParams) -> list[Cell]:
    """The part of both experiments that the paper's Tables 1 to 3 and its claims cover."""
    names = [*PAPER_BASES, *(base + PROTECTED for base in PAPER_BASES)]
    return [
        _cell(p, mechanism(p, name, eps), (*PAPER_ATTACKS, "report"))
        for eps, name in itertools.product(p.eps_per_km, names)
    ]
