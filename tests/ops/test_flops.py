import pytest
import torch
from ops.harness import run_python
from torch.utils.flop_counter import FlopCounterMode

from cover_fast import ConvStack, CoveREncoder, ops, use_backend


def count(work, backend="fused"):
    """The operations of the forward pass, and those of the backward pass."""
    with use_backend(backend), FlopCounterMode(display=False) as counter:
        result = work().sum()
        forward = counter.get_total_flops()
        result.backward()
    return forward, counter.get_total_flops() - forward


def test_convolutions_count_as_conv1d_does():
    stack, x = ConvStack(6, 2, kernel_size=5), torch.randn(3, 7, 6, requires_grad=True)
    products = 2 * 2 * 3 * 7 * 6 * 6 * 5
    assert count(lambda: stack(x)) == count(lambda: stack(x), "reference")
    assert count(lambda: stack(x)) == (products, 2 * products)


def test_attention_counts_its_scores_and_its_context():
    shapes = (2, 3, 5), (2, 4, 5), (2, 4, 7), (5,)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    products = 2 * 2 * 3 * 4 * (5 + 7)
    assert count(lambda: ops.additive_attention(*inputs)[0]) == (products, 2 * products)


@pytest.mark.parametrize(("lengths", "tokens"), [(None, 21), ([7, 2, 0], 9)])
def test_the_encoder_counts_each_weight_once_a_token(lengths, tokens):
    encoder = CoveREncoder(4, 6, 2, bidirectional=True)
    x = torch.randn(7, 3, 4, requires_grad=True)
    products = 2 * tokens * sum(p.numel() for p in encoder.parameters() if p.dim() > 1)
    assert count(lambda: encoder(x, lengths=lengths)[0]) == (products, 2 * products)


def test_frozen_weights_cost_no_gradient():
    encoder = CoveREncoder(4, 6, conv_layers=0).requires_grad_(False)
    forward, backward = count(lambda: encoder(torch.randn(7, 3, 4, requires_grad=True))[0])
    assert forward == backward > 0


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "import torch.utils.flop_counter"])
def test_the_counter_may_be_imported_before_or_after_the_layers(first):
    script = f"""
import torch
{first}
from cover_fast import ConvStack
from torch.utils.flop_counter import FlopCounterMode
with FlopCounterMode(display=False) as counter:
    ConvStack(2, 1)(torch.ones(1, 5, 2))
print(counter.get_total_flops())
"""
    assert run_python("-c", script).stdout == "120\n"
