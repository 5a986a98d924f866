"""`ConvStack` and `AdditiveAttention`."""

import pytest
import torch
from ops.harness import KernelLog, assert_close
from torch import nn
from torch.nn.utils import prune

from cover_fast import AdditiveAttention, ConvStack, use_backend


@pytest.fixture(autouse=True)
def _fused():
    with use_backend("fused"):
        yield


@pytest.mark.parametrize("kernel_size", [1, 3, 5])
def test_a_conv_stack_is_its_conv1d_modules_with_residuals(device, kernel_size):
    stack = ConvStack(7, 2, kernel_size=kernel_size, activation="sigmoid", device=device)
    x = torch.randn(3, 6, 7, device=device)
    expected = x.mT
    for conv in stack.convs:
        expected = expected + conv(expected).sigmoid()
    with KernelLog() as log:
        assert_close(stack(x), expected.mT)
    assert {name.split(".")[1] for name in log.seen} == {"conv_layer"}


def test_a_conv_stack_starts_as_conv1d_does():
    torch.manual_seed(1)
    stack = ConvStack(5, 1)
    torch.manual_seed(1)
    conv = nn.Conv1d(5, 5, 3)
    assert list(stack.state_dict()) == ["convs._extra_state", "convs.0.weight", "convs.0.bias"]
    assert all(map(torch.equal, stack.parameters(), conv.parameters()))


def test_a_conv_stack_keeps_sentences_apart_from_their_padding(device):
    stack, x = ConvStack(7, device=device), torch.randn(2, 6, 7, device=device)
    x[1, 2:] = torch.nan
    y = stack(x, torch.tensor([6, 2]))
    assert_close(y[1:, :2], stack(x[1:, :2]))
    assert not y[1, 2:].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel_size": 4}, "kernel_size must be odd and positive, got 4"),
        ({"kernel_size": -1}, "kernel_size must be odd and positive, got -1"),
        ({"num_layers": -1}, "must be at least 0, got -1"),
        ({"activation": "gelu"}, "activation must be one of relu, tanh, sigmoid, got 'gelu'"),
    ],
)
def test_a_conv_stack_names_a_wrong_option(options, message):
    with pytest.raises(ValueError, match=message):
        ConvStack(4, **options)


def test_attention_is_bahdanaus_formula(device):
    layer = AdditiveAttention(4, 6, 9, device=device)
    query, memory = torch.randn(2, 3, 4, device=device), torch.randn(2, 5, 6, device=device)
    hidden = torch.tanh(layer.query(query)[:, :, None] + layer.key(memory)[:, None])
    weights = (hidden @ layer.v).softmax(dim=2)
    with KernelLog() as log:
        assert_close(layer(query, memory), [weights @ memory, weights])
    assert {name.split(".")[1] for name in log.seen} == {"additive_attention"}


def test_attention_takes_one_query_and_projected_keys(device):
    layer = AdditiveAttention(4, 6, 9, device=device)
    query, memory = torch.randn(2, 3, 4, device=device), torch.randn(2, 5, 6, device=device)
    mask = torch.tensor([[1, 1, 0, 1, 0], [1, 1, 1, 1, 1]], device=device).bool()
    context, weights = layer(query, memory, mask)
    single = layer(query[:, 1], memory, mask, keys=layer.project(memory, mask))
    assert_close(single, [context[:, 1], weights[:, 1]])


@pytest.mark.parametrize("backend", ["fused", "reference"])
def test_nan_in_masked_memory_stays_out_of_every_gradient(device, backend):
    layer = AdditiveAttention(4, 6, 9, device=device)
    query, memory = torch.randn(2, 3, 4, device=device), torch.randn(2, 5, 6, device=device)
    mask = torch.tensor([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0]], device=device).bool()

    def gradients(filler):
        filled = memory.masked_fill(~mask[..., None], filler).requires_grad_()
        with use_backend(backend):
            context, _ = layer(query, filled, mask)
        return torch.autograd.grad(context.square().sum(), [filled, *layer.parameters()])

    assert all(map(torch.equal, gradients(torch.nan), gradients(0)))


@pytest.mark.parametrize(
    ("query", "memory", "message"),
    [
        ((2, 3, 5), (2, 5, 6), r"query must have shape \[B, Q, 4\], got \[2, 3, 5\]"),
        ((2, 5), (2, 5, 6), r"query must have shape \[B, 4\], got \[2, 5\]"),
        ((2, 3, 4), (3, 5, 6), r"memory must have shape \[2, T, 6\], got \[3, 5, 6\]"),
    ],
)
def test_attention_names_a_wrong_shape(query, memory, message):
    with pytest.raises(ValueError, match=message):
        AdditiveAttention(4, 6, 9)(torch.ones(query), torch.ones(memory))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("tool", ["prune", "weight_norm", "spectral_norm"])
def test_tools_that_make_a_weight_in_a_hook_train_it(tool):
    stack = ConvStack(6, 1)
    [conv] = stack.convs
    prune.identity(conv, "weight") if tool == "prune" else getattr(torch.nn.utils, tool)(conv)
    for _ in range(2):
        stack(torch.randn(2, 5, 6)).square().sum().backward()
    assert all(parameter.grad.any() for parameter in conv.parameters())
