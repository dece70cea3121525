import numpy as np
import pytest
import torch

from vtlib.core.models import training
from vtlib.core.models.training import (
    device,
    one_thread,
    train,
    weights_from_arrays,
    weights_to_arrays,
)
from vtlib.errors import InputError


def fit(slope, validation_slope, *, steps=300, seed=0, spoil=()):
    """Fit y = w x from w = 0, and validate against another slope."""
    with one_thread(seed):
        line = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(line.weight)
        calls = iter(range(steps))

        def batch_loss():
            assert line.training
            x = torch.randn(16, 1)
            loss = (line(x) - slope * x).square().mean()
            return loss * torch.inf if next(calls) in spoil else loss

        def validation_loss():
            assert not line.training and not torch.is_grad_enabled()
            return abs(line.weight.item() - validation_slope)

        curve = train(line, batch_loss, validation_loss, steps=steps, learning_rate=0.03, label="")
    assert not line.training
    return line.weight.item(), curve


def test_training_finds_the_least_squares_answer():
    weight, curve = fit(2, 2)
    assert weight == pytest.approx(2, abs=0.01)
    assert list(curve) == ["step", "train_loss", "validation_loss"]
    assert curve.step.tolist()[:3] == [0, 30, 60]


def test_training_stops_early_and_restores_the_best_weights():
    weight, curve = fit(5, 1.5)
    assert 0 < curve.validation_loss.idxmin() == len(curve) - 4
    assert abs(weight - 1.5) == curve.validation_loss.min()


def test_the_starting_weights_can_win():
    weight, curve = fit(2, -1)
    assert weight == 0 and len(curve) == 4


def test_an_overflowing_batch_is_passed_over():
    assert fit(2, 2, spoil={5})[0] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_few_steps_are_each_validated(steps):
    assert fit(2, 2, steps=steps)[1].step.tolist() == list(range(steps + 1))


def test_negative_steps_are_refused():
    with pytest.raises(InputError, match="steps"):
        fit(2, 2, steps=-1)


def test_a_seed_repeats_and_leaves_the_caller_alone():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    first, again, other = (fit(2, 2, steps=20, seed=seed)[0] for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()


def test_weights_survive_as_arrays():
    source, copy = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    weights_from_arrays(copy, weights_to_arrays(source) | {"other": np.zeros(1)})
    assert torch.equal(source.weight, copy.weight) and torch.equal(source.bias, copy.bias)


@pytest.mark.parametrize(
    ("available", "setting"),
    [(False, ""), (True, ""), (True, "CPU")],
    ids=["old driver", "old card", "forced"],
)
def test_a_card_that_cannot_be_used_leaves_the_cpu(monkeypatch, available, setting):
    def fail(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    works = (lambda: True) if setting else training._cuda_works.__wrapped__
    monkeypatch.setattr(training, "_cuda_works", works)
    monkeypatch.setenv("VTLIB_DEVICE", setting)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch.cuda, "get_rng_state", fail)
    monkeypatch.setattr(torch, "ones", fail)
    with one_thread(0):
        assert device().type == "cpu"
        assert torch.equal(torch.rand(3), torch.rand(3, generator=torch.Generator().manual_seed(0)))
