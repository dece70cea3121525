"""Pruned forward-backward inference, given a driving model, a prior and a likelihood alone.

As is usual, alpha is a state's probability given the reports so far, and beta is the likelihood of
the later reports given that state. A vehicle leaves a state by an arc that history has seen, or
backs off to a state with a shorter memory. From the shortest it moves by road geometry and
momentum (see `MarkovChain`).

Each transition is weighed as it is found, by looking up its node and its move. That makes this
search faster than tracker/lattice.py, which lists the transitions first.
"""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from vtlib.compiled import kernel
from vtlib.core.beliefs import Beliefs, joined
from vtlib.core.inference.backward import backward
from vtlib.core.inference.beam import (
    BEAM,
    JUMP,
    Search,
    node_marginals,
)
from vtlib.core.inference.emissions import Emissions, emissions_of
from vtlib.core.inference.forward import Scratch, forward, new_scratch
from vtlib.core.mechanisms.likelihood import Likelihood
from vtlib.core.models.mobility import MarkovChain
from vtlib.errors import InputError


def forward_backward(
    chain: MarkovChain,
    prior: np.ndarray,
    likelihood: Likelihood,
    offsets: np.ndarray,
    *,
    live: bool = False,
    beam: float = BEAM,
    jump: float = JUMP,
    width: float = 1,
    fold: bool = False,
) -> Beliefs:
    """Each slot's posterior over the nodes.

    Parameters
    ----------
    chain : MarkovChain
        The driving model.
    prior : (n_nodes,) float array
        Where vehicles tend to be.
    likelihood : Likelihood
        What each slot's report says.
    offsets : (n_trips + 1,) int array
        The first slot of each trip, and then the number of slots.
    live : bool
        Whether a slot may use only the reports up to it, and not all of its trip's.
    beam, jump, width, fold
        See `Search`. With `beam=0` and `jump=0`, a small model is solved exactly.
    """
    emissions = emissions_of(likelihood, len(prior), len(chain.move_node))
    search = Search(beam=beam, jump=jump, fold=fold).widened(width)
    scratch = new_scratch(chain, prior)
    trips = [
        Beliefs(*_trip(chain, prior, emissions, first, end, live, search, scratch))
        for first, end in itertools.pairwise(offsets.tolist())
    ]
    return joined(trips)


class LiveFilter:
    """`forward_backward(live=True)`, a slot at a time. One serves any number of vehicles.

    A vehicle's belief is a pair of plain arrays: states of the chain, and their probabilities.
    """

    START = np.empty(0, np.int32), np.empty(0)  # The belief before a trip's first report.

    def __init__(self, chain: MarkovChain, prior: np.ndarray) -> None:
        self._chain, self._prior = chain, prior
        self._scratch = new_scratch(chain, prior)

    def step(
        self, belief: tuple[ArrayLike, ArrayLike], likelihood: Likelihood, slot: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The belief after one more slot. The one before may be lists, as JSON restores them."""
        chain, prior = self._chain, self._prior
        states, alpha = np.array(belief[0], np.int32), np.array(belief[1], float)
        # Compiled code checks no index, and a restored belief may be another model's.
        in_model = (states >= 0) & (states < len(chain.node))
        if states.shape != alpha.shape or not (in_model & (alpha >= 0) & (alpha <= 1)).all():
            raise InputError("The filter's saved state does not fit its model. Start a new one.")
        emissions = emissions_of(likelihood, len(prior), len(chain.move_node))
        search = Search()
        return forward(chain, prior, emissions, slot, states, alpha, search, self._scratch)[:2]


@kernel(error_model="numpy")
def _trip(
    chain: MarkovChain,
    prior: np.ndarray,
    emissions: Emissions,
    first: int,
    end: int,
    live: bool,
    search: Search,
    scratch: Scratch,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The fields of `Beliefs`, for the slots from `first` up to `end`."""
    states, alphas = [np.empty(0, np.int32)], [np.empty(0)]
    cuts, restarts = np.zeros(end - first), 0
    for slot in range(first, end):
        found = forward(chain, prior, emissions, slot, states[-1], alphas[-1], search, scratch)
        kept, alpha, cuts[slot - first], restarted = found
        states.append(kept)
        alphas.append(alpha)
        restarts += restarted
    states, alphas = states[1:], alphas[1:]
    if not live:
        backward(chain, prior, emissions, first, states, alphas, cuts, search, scratch)
    offsets, nodes, probability = node_marginals(
        chain.node, states, alphas, 0.0, scratch.new, scratch.new_states
    )
    return offsets, nodes, probability, restarts
