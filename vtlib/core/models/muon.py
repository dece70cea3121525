"""Muon (Jordan et al. 2024), an optimiser for the weight matrices of a network's hidden layers.

It makes each step orthogonal, so that a matrix learns in all directions at one pace. The BiLSTM
then needs well under half of the steps that Adam takes. `torch.optim.Muon` does the same a matrix
at a time and in bfloat16, which on a CPU costs about as much as it saves.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ_STEPS = 5
QUINTIC = 3.4445, -4.7750, 2.0315  # Jordan's polynomial, which takes singular values to about 1.
ADAM_STEP_SIZE = 0.2  # The usual root mean square of Adam's step, so that one rate suits both.


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonal steps. Matrices of one shape take their step together."""

    def __init__(self, matrices: Sequence[Tensor], learning_rate: float) -> None:
        shapes = dict.fromkeys(matrix.shape for matrix in matrices)
        groups = [{"params": [m for m in matrices if m.shape == shape]} for shape in shapes]
        super().__init__(groups, {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            gradients = torch.stack([matrix.grad for matrix in group["params"]])
            momentum = group.setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 1 - MOMENTUM)
            steps = orthogonalised(gradients.lerp(momentum, MOMENTUM))
            size = group["lr"] * ADAM_STEP_SIZE * max(steps.shape[1:]) ** 0.5
            for matrix, step in zip(group["params"], steps, strict=True):
                matrix.sub_(step, alpha=size)


def orthogonalised(matrices: Tensor) -> Tensor:
    """A stack of matrices with the same singular vectors, and singular values of about 1."""
    if matrices.shape[1] > matrices.shape[2]:  # The smaller Gram matrix is quicker.
        return orthogonalised(matrices.mT).mT
    a, b, c = QUINTIC
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x
