"""The training loop that the neural models share. It stops by steps, so it can be repeated."""

import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from vtlib.core.models.muon import Muon
from vtlib.core.progress import bar
from vtlib.core.store import Arrays
from vtlib.errors import one_of, whole

VALIDATIONS = 10  # Spread evenly over the steps.
LARGEST_GRADIENT = 1.0  # A longer one is scaled down to this norm.
WARM_UP_SHARE, LONGEST_WARM_UP = 0.05, 100  # Of the steps, and in steps.
DECAY_SHARE = 0.6
WEIGHT_PREFIX = "weight."  # Of the weights' names, among a model's other arrays.


def device() -> torch.device:
    """The GPU where it works. `VTLIB_DEVICE=cpu` forces the CPU."""
    wanted = (os.environ.get("VTLIB_DEVICE") or "auto").strip().lower()
    on_cpu = one_of("VTLIB_DEVICE", wanted, ("auto", "cpu")) == "cpu" or not _cuda_works()
    return torch.device("cpu" if on_cpu else "cuda")


@functools.cache
def _cuda_works() -> bool:
    try:  # A card can count as available, yet be too old for this build of torch.
        return torch.cuda.is_available() and bool(torch.ones(1, device="cuda").sum())
    except RuntimeError:
        return False


@contextmanager
def one_thread(seed: int | None = None) -> Iterator[None]:
    """Run torch on one thread and, given a seed, on a random stream of its own.

    Sums then have one order, so results on a CPU repeat bit for bit. The caller's thread count
    and stream are put back.
    """
    threads = torch.get_num_threads()
    # A card whose driver is too old is counted, but raises when it is asked for its stream.
    gpus = list(range(torch.cuda.device_count())) if device().type == "cuda" else []
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(gpus, enabled=seed is not None):
            if seed is not None:
                (torch if gpus else torch.default_generator).manual_seed(seed % 2**64)
            yield
    finally:
        torch.set_num_threads(threads)


def train(
    module: nn.Module,
    batch_loss: Callable[[], Tensor],
    validation_loss: Callable[[], float],
    *,
    steps: int,
    learning_rate: float,
    label: str,
    patience: int = 3,
    hidden_matrices: Sequence[Tensor] = (),
) -> pd.DataFrame:
    """Train `module`, and leave it in evaluation mode with its best validated weights.

    Muon trains the `hidden_matrices`, and Adam all else. The starting weights compete too. Training
    ends early after `patience` validations in a row without a new best. The curve has one row a
    validation; `train_loss` is the mean since the row before, and NaN at step 0.
    """
    steps = whole("steps", steps, 0)
    checks = {math.ceil(steps * (i + 1) / VALIDATIONS) for i in range(VALIDATIONS)}
    parameters = [p for p in module.parameters() if p.requires_grad]
    others = [p for p in parameters if not any(p is matrix for matrix in hidden_matrices)]
    optimisers: list[torch.optim.Optimizer] = [
        torch.optim.AdamW(others, learning_rate, weight_decay=0, fused=True)
    ]
    if hidden_matrices:
        optimisers.append(Muon(hidden_matrices, learning_rate))

    def validate() -> float:
        module.eval()
        with torch.no_grad():
            return float(validation_loss())

    best, best_weights, stale = validate(), weights_to_arrays(module), 0
    rows, losses = [(0, math.nan, best)], []
    with bar(None, label, steps) as progress:
        for step in range(1, steps + 1):
            if not module.training:
                module.train()
            module.zero_grad()
            loss = batch_loss()
            loss.backward()
            # One overflowing batch would otherwise turn every weight into NaN.
            if nn.utils.clip_grad_norm_(parameters, LARGEST_GRADIENT, foreach=True).isfinite():
                for optimiser in optimisers:
                    for group in optimiser.param_groups:
                        group["lr"] = learning_rate * _schedule(step, steps)
                    optimiser.step()
            losses.append(loss.item())
            progress.update()
            if step not in checks:
                continue
            score = validate()
            rows.append((step, float(np.mean(losses)), score))
            losses = []
            progress.set_postfix(validation_loss=f"{score:.3f}", refresh=False)
            if score < best:
                best, best_weights, stale = score, weights_to_arrays(module), 0
            elif (stale := stale + 1) >= patience:
                break
    module.zero_grad()
    weights_from_arrays(module, best_weights)
    return curve_frame(np.array(rows))


def curve_frame(rows: np.ndarray) -> pd.DataFrame:
    """A learning curve as a table, from the (validations, 3) array in which it is stored."""
    curve = pd.DataFrame(rows, columns=["step", "train_loss", "validation_loss"])
    return curve.astype({"step": int})


def _schedule(step: int, steps: int) -> float:
    """The share of the full learning rate: a short warm-up, a plateau, then a linear decay."""
    warming = step / (1 + min(WARM_UP_SHARE * steps, LONGEST_WARM_UP))
    decaying = (steps + 1 - step) / (DECAY_SHARE * steps)
    return min(warming, 1.0, decaying)


def weights_to_arrays(module: nn.Module) -> Arrays:
    """A copy of the module's weights."""
    weights = module.state_dict()
    return {WEIGHT_PREFIX + name: tensor.cpu().numpy().copy() for name, tensor in weights.items()}


def weights_from_arrays(module: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    """Load what `weights_to_arrays` gave. Arrays under other names are passed over."""
    names = module.state_dict()
    module.load_state_dict({name: torch.tensor(arrays[WEIGHT_PREFIX + name]) for name in names})
