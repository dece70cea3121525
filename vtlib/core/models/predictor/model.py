"""The next-location model that a vehicle downloads: h(j) = P(at j | the trip's earlier slots)."""

import os
from collections import deque
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from vtlib.algorithms.next_location.node2vec import node2vec
from vtlib.algorithms.ragged import offsets_of, owners
from vtlib.core.cache import stream
from vtlib.core.models.predictor.counts import Counts
from vtlib.core.models.predictor.shortlist import LAGS
from vtlib.core.models.predictor.successors import Successors
from vtlib.core.roads.network import RoadNetwork
from vtlib.core.roads.search import graph_of
from vtlib.core.store import Arrays, load_arrays, pack, save_arrays, unpack
from vtlib.core.traces.trips import Trips
from vtlib.errors import InputError, whole

if TYPE_CHECKING:
    from vtlib.core.models.predictor.scorer import Scorer

MODEL_VERSION = 1  # Raise it when the features or the layers change.
_KIND = "next-location model"
# By default about five passes over thin history, and a minute or two of one core at most.
SLOTS_PER_STEP, FEWEST_STEPS, MOST_STEPS = 150, 100, 2000


class Scores(NamedTuple):
    """Each slot's distribution over the nodes, as a sparse row and a share of the prior.

    h(j) is j's `probability` in the slot's row, if it is there, plus `rest * prior[j]`.
    """

    offsets: np.ndarray  # (slots + 1,). A trip's first slot has an empty row.
    node: np.ndarray  # Rising within a row.
    probability: np.ndarray
    rest: np.ndarray  # (slots,)


class Design(NamedTuple):
    """The parts that an ablation can take out."""

    node2vec: bool = True  # Otherwise the embeddings start at random.
    gcn: bool = True
    order: int = 3  # Of the Markov terms; 0 leaves them out.


class Predictor:
    """TransProtect's model of where a vehicle is, given the earlier slots of its trip.

    It is `vt.algorithms.Transformer` on top of smoothed Markov counts. Make one with `fit` or
    `load`. It holds counts of short runs of history's nodes, rare ones included, so share it only
    with those who may see such fragments.

    Attributes
    ----------
    roads : RoadNetwork
    prior : (nodes,) float array
        Its prediction for a trip's first slot.
    design : Design
    curve : DataFrame
        The `train_loss` and `validation_loss` by `step`, in nats.
    """

    def __init__(self, scorer: "Scorer", design: Design, curve: pd.DataFrame) -> None:
        self._scorer, self.design, self.curve = scorer, design, curve
        self.prior, self.roads = scorer.prior, scorer.counts.successors.roads

    @classmethod
    def fit(
        cls,
        train: Trips,
        validation: Trips,
        prior: np.ndarray,
        *,
        steps: int | None = None,
        seed: int | None = 0,
        design: Design | None = None,
    ) -> "Predictor":
        """Learn from `train`, and keep the weights that do best on `validation`.

        Parameters
        ----------
        train, validation : Trips
            Trips of different vehicles, such as `history.parts`.
        prior : (nodes,) float array
            How often vehicles are at each node. It is above 0 everywhere, and sums to 1.
        steps : int, optional
            The most steps of training. By default from 100 to 2,000, by the size of `train`.
        seed : int or None
            None takes the system's entropy.
        design : Design, optional
            Parts to leave out, for an ablation.

        Returns
        -------
        Predictor
        """
        design, roads = design or Design(), train.roads
        if steps is None:
            steps = int(np.clip(train.n_slots // SLOTS_PER_STEP, FEWEST_STEPS, MOST_STEPS))
        steps = whole("steps", steps, 0)
        if whole("order", design.order, 0) > LAGS:
            raise InputError(f"order must be at most {LAGS}, not {design.order}.")
        prior = _checked_prior(prior, roads)
        _check_roads(validation, roads)
        _check_steps(train, "Training")
        _check_steps(validation, "Validation")

        from vtlib.algorithms.next_location.transformer import DIMENSION
        from vtlib.core.models.predictor.scorer import Scorer
        from vtlib.core.models.training import one_thread

        counts = Counts.fit(Successors.fit(train), train, design.order)
        rng = stream(seed, "node2vec")
        if design.node2vec:
            vectors = node2vec(graph_of(roads), rng, dimension=DIMENSION)
        else:
            vectors = rng.standard_normal((roads.n_nodes, DIMENSION), np.float32)
        unlisted_share = _unlisted_share(counts.successors, validation)
        rng = stream(seed, "predictor")
        with one_thread(int(rng.integers(2**63))):
            scorer = Scorer(counts, prior, unlisted_share, gcn=design.gcn)
            scorer.network.start_from(vectors)
            curve = scorer.fit(train, validation, steps, rng)
        # The round trip frees the counts that only training needed.
        return cls.from_arrays(cls(scorer, design, curve).to_arrays(), roads)

    def scores(self, trips: Trips) -> Scores:
        """The distribution of each slot's node, given the earlier slots of its trip."""
        _check_roads(trips, self.roads)
        return self.scores_from(trips.node, trips.step)

    def scores_from(self, node: np.ndarray, step: np.ndarray, first: int = 0) -> Scores:
        """As `scores`, for slots from `first` on. `step` is each slot's position in its trip."""
        lengths, *rows = self._scorer.rows(node, step, first)
        return Scores(offsets_of(lengths), *rows)

    def start(self) -> "Stepper":
        """Begin a trip that is scored one slot at a time."""
        return Stepper(self._scorer)

    def slot_losses(self, trips: Trips) -> np.ndarray:
        """-ln h of each slot's true node."""
        offsets, node, probability, rest = self.scores(trips)
        slot = owners(offsets)
        is_true = node == trips.node[slot]
        listed = np.bincount(slot[is_true], probability[is_true], trips.n_slots)
        return -np.log(listed + rest * self.prior[trips.node])

    def log_loss(self, trips: Trips) -> float:
        """The mean of `slot_losses` in nats, less first slots, where there is only the prior."""
        _check_steps(trips, "The log loss")
        return float(self.slot_losses(trips)[trips.step > 0].mean())

    def to_arrays(self) -> Arrays:
        """All that `from_arrays` needs, beside the roads."""
        from vtlib.core.models.training import weights_to_arrays

        scorer = self._scorer
        notes = {
            "version": MODEL_VERSION,
            "roads": self.roads.fingerprint,
            "design": self.design._asdict(),
            "miss": scorer.unlisted_share,
        }
        own = {"notes": pack(notes), "prior": self.prior, "curve": self.curve.to_numpy(float)}
        return own | scorer.counts.to_arrays() | weights_to_arrays(scorer.network)

    @classmethod
    def from_arrays(cls, arrays: Arrays, roads: RoadNetwork) -> "Predictor":
        """The model that `to_arrays` gave."""
        notes = unpack(arrays["notes"])
        if notes["version"] != MODEL_VERSION:
            raise InputError(
                f"The model has version {notes['version']}, and this vtlib reads version "
                f"{MODEL_VERSION}. Use the vtlib that saved it, or train it again."
            )
        if notes["roads"] != roads.fingerprint:
            raise InputError("The model was trained on other roads. Give the same network.")

        from vtlib.core.models.predictor.scorer import Scorer
        from vtlib.core.models.training import curve_frame, one_thread, weights_from_arrays

        design = Design(**notes["design"])
        counts = Counts.from_arrays(arrays, Successors.from_arrays(arrays, roads))
        with one_thread(0):  # Building layers draws weights; not from the caller's stream.
            scorer = Scorer(counts, arrays["prior"], notes["miss"], gcn=design.gcn)
            weights_from_arrays(scorer.network, arrays)
        return cls(scorer, design, curve_frame(arrays["curve"]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to an .npz file."""
        save_arrays(path, _KIND, self.to_arrays())

    @classmethod
    def load(cls, path: str | os.PathLike[str], roads: RoadNetwork) -> "Predictor":
        """Read a saved model, for the roads that it was trained on."""
        arrays = load_arrays(path, _KIND)
        try:
            return cls.from_arrays(arrays, roads)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path} is not a whole {_KIND}. Save it again.") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_arrays, (self.to_arrays(), self.roads)

    def __repr__(self) -> str:
        best = self.curve.loc[self.curve.validation_loss.idxmin()]
        return (
            f"<Predictor on {self.roads.n_nodes:,} nodes: validation log loss "
            f"{best.validation_loss:.3f} at step {best.step:,.0f} of {self.curve.step.max():,}>"
        )


class Stepper:
    """One trip under way. It remembers a bounded past, so every slot costs the same."""

    def __init__(self, scorer: "Scorer") -> None:
        from vtlib.core.models.predictor.scorer import LOOKBACK

        self._scorer, self._step = scorer, 0
        self._recent: deque[int] = deque(maxlen=LOOKBACK)

    def scores(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The coming slot's row of `Scores`: node, probability and rest."""
        node = np.array([*self._recent, 0], np.int32)  # The coming node itself is never read.
        step = np.arange(self._step - len(self._recent), self._step + 1)
        _, nodes, probability, rest = self._scorer.rows(node, step, len(self._recent))
        return nodes, probability, float(rest[0])

    def advance(self, node: int) -> None:
        """Record where the vehicle was in the coming slot."""
        if whole("node", node, 0) >= (n := len(self._scorer.prior)):
            raise InputError(f"Nodes are numbered from 0 to {n - 1}; got {node}.")
        self._recent.append(int(node))
        self._step += 1


def _unlisted_share(successors: Successors, validation: Trips) -> float:
    """The share of the validation steps that go to no listed successor, kept clear of 0 and 1."""
    later = np.flatnonzero(validation.step > 0)
    entry = successors.entry(validation.node[later - 1], validation.node[later])
    return float(((entry < 0).sum() + 1) / (len(entry) + 2))


def _checked_prior(prior: np.ndarray, roads: RoadNetwork) -> np.ndarray:
    prior = np.array(prior, float)
    if prior.shape != (roads.n_nodes,) or not (prior > 0).all() or abs(prior.sum() - 1) > 1e-4:
        raise InputError(f"The prior must be {roads.n_nodes} positive numbers that sum to 1.")
    return prior


def _check_roads(trips: Trips, roads: RoadNetwork) -> None:
    if trips.roads.fingerprint != roads.fingerprint:
        raise InputError("These trips lie on other roads than the model's. Match them to its own.")


def _check_steps(trips: Trips, what: str) -> None:
    if trips.n_slots == len(trips):
        raise InputError(f"{what} needs a trip of at least 2 slots. Give more or longer trips.")
