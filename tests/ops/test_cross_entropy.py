"""The CPU kernel that takes logits to their losses and gradients."""

import pytest
import torch
import torch.nn.functional as F
from ops.harness import Target, assert_close, differentiate

from cover_fast import _cpu

OPS = torch.ops.cover_fast_cpu


def assert_equals_torch(sums, bias, target, smoothing):
    def losses(logits):
        return F.cross_entropy(logits, target, reduction="none", label_smoothing=smoothing)

    expected = differentiate(losses, [sums.double() + bias], [torch.ones(len(sums))])
    assert_close([OPS.cross_entropy(sums, bias, target, smoothing), sums], expected)


@pytest.mark.parametrize("isa", _cpu.supported_isas())
@pytest.mark.parametrize("smoothing", [0, 0.1, 1])
def test_losses_and_gradients(isa, smoothing):
    with Target("cpu", isa=isa).active():
        for size, scale, offset in [(2, 1, 0), (16, 1, -20), (37, 300, 0), (4001, 3, 0)]:
            sums, bias = torch.randn(9, size) * scale, torch.randn(size) + offset
            assert_equals_torch(sums, bias, torch.randint(size, (9,)), smoothing)


def test_a_banned_token_adds_nothing_and_a_nan_spoils_its_own_row():
    bias, target = torch.tensor([0, -torch.inf, 1]), torch.tensor([0, 2])
    assert_equals_torch(torch.randn(2, 3), bias, target, 0)
    sums = torch.tensor([[0, 0, torch.nan], [0, 0, 0]])
    assert OPS.cross_entropy(sums, bias, target, 0).isnan().tolist() == [True, False]
    assert sums.isnan().all(1).tolist() == [True, False]


@pytest.mark.parametrize("target", [-1, 3])
def test_a_target_outside_the_vocabulary_is_refused(target):
    with pytest.raises((ValueError, RuntimeError), match=f"must be from 0 to 2, got {target}"):
        OPS.cross_entropy(torch.ones(1, 3), torch.ones(3), torch.tensor([target]), 0)
