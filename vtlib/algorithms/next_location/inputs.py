"""What the transformer is told about each slot. This file needs no torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vtlib.algorithms.checks import flattened
from vtlib.algorithms.ragged import owners
from vtlib.errors import whole


class Slots(NamedTuple):
    """The slots of some trips, laid end to end. Each row depends on that slot's past alone.

    The transformer rescores a *shortlist* of nodes for each slot, starting from the probabilities
    of a simpler model. `plain_slots` lists every node, as the paper does. In a city, vtlib lists
    the 24 likeliest under a Markov model.

    Attributes
    ----------
    previous : (slots,) int array
        The node of the slot before, or -1 at the start of a trip.
    step : (slots,) int array
        The slot's position in its trip, from 0.
    motion : (slots, motion features) float32 array
        A description of the last few moves.
    node : (slots, shortlist) int array
        The nodes to score.
    features : (slots, shortlist, move features) float32 array
        A description of the move to each.
    base : (slots, shortlist + 1) float32 array
        The simpler model's probability of each, then that of all its other nodes together.
    """

    previous: np.ndarray
    step: np.ndarray
    motion: np.ndarray
    node: np.ndarray
    features: np.ndarray
    base: np.ndarray


def plain_slots(trips: Sequence[ArrayLike], n_nodes: int) -> Slots:
    """Describe trips as the paper does: by their nodes alone, with every node equally likely next.

    This takes memory for every node at every slot, so it suits small networks.

    Parameters
    ----------
    trips : list of (slots,) int arrays
        Each trip's nodes. For a single trip, give a list of one.
    n_nodes : int
        How many nodes the roads have.

    Returns
    -------
    Slots
        Column j of the transformer's output is then node j.
    """
    offsets, node = flattened(trips, whole("n_nodes", n_nodes))
    n_slots = len(node)
    step = np.arange(n_slots) - offsets[owners(offsets)]
    uniform = np.append(np.full(n_nodes, 1 / n_nodes), 0).astype(np.float32)
    return Slots(
        previous=np.where(step > 0, np.roll(node, 1), -1),
        step=step,
        motion=np.zeros((n_slots, 1), np.float32),
        node=np.tile(np.arange(n_nodes), (n_slots, 1)),
        features=np.zeros((n_slots, n_nodes, 1), np.float32),
        base=np.tile(uniform, (n_slots, 1)),
    )
