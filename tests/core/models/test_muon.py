import pytest
import torch

from vtlib.core.models.muon import MOMENTUM, Muon, orthogonalised


@pytest.mark.parametrize("shape", [(12, 5), (5, 12)])
def test_a_step_keeps_the_singular_vectors_and_levels_their_values(shape):
    torch.manual_seed(0)
    matrices = torch.randn(3, *shape) * torch.tensor([1e-3, 1, 1e3])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    inner = left.mT @ orthogonalised(matrices) @ right.mT
    values = inner.diagonal(dim1=1, dim2=2)
    assert ((values > 0.65) & (values < 1.25)).all()
    assert torch.allclose(inner, values.diag_embed(), atol=1e-3)


def test_it_takes_the_steps_of_torchs_own():
    torch.manual_seed(0)
    shapes = [(16, 8), (16, 8), (4, 16)]
    ours, theirs = ([torch.zeros(shape, requires_grad=True) for shape in shapes] for _ in range(2))
    options = {"weight_decay": 0, "momentum": MOMENTUM, "adjust_lr_fn": "match_rms_adamw"}
    optimisers = Muon(ours, 0.1), torch.optim.Muon(theirs, 0.1, **options)
    for _ in range(5):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() < 0.05 * other.norm()  # It rounds to bfloat16.
