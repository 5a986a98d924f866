import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from cover_fast import CoveREncoder

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def distance(encoder, lstm, x):
    ours, theirs = encoder(x)[0], lstm(x)[0]
    return (ours - theirs).norm() / theirs.norm()


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize(
    ("options", "convs"),
    [
        ({"hidden_size": 2}, {}),
        ({"hidden_size": 200, "num_layers": 3, "bias": False}, {}),
        ({"hidden_size": 7, "bidirectional": True}, {"conv_layers": 12, "kernel_size": 5}),
        ({"hidden_size": 16, "proj_size": 5}, {"conv_layers": 1, "kernel_size": 1}),
    ],
)
def test_it_starts_as_the_lstm_and_every_convolution_learns(device, options, convs, activation):
    lstm, x = nn.LSTM(8, **options, device=device), torch.randn(9, 3, 8, device=device)
    encoder = CoveREncoder.from_lstm(lstm, **convs, activation=activation)
    assert len(encoder.convs) == convs.get("conv_layers", 3)
    assert distance(encoder, lstm, x) < 0.01
    encoder(x)[0].sin().sum().backward()
    assert all(weight.grad.any() for weight in encoder.convs.parameters())


@pytest.mark.parametrize("training", [False, True])
def test_it_is_a_copy_with_the_same_options(training):
    lstm = nn.LSTM(3, 5, 2, False, True, 0.25, True, 4, dtype=torch.float64).train(training)
    lstm.weight_hh_l1.requires_grad_(False)
    encoder = CoveREncoder.from_lstm(lstm)
    assert encoder.extra_repr().startswith(lstm.extra_repr())
    assert {module.training for module in encoder.modules()} == {training}
    assert {weight.dtype for weight in encoder.parameters()} == {torch.float64}
    for name, weight in lstm.named_parameters():
        copy = encoder.get_parameter(name)
        assert torch.equal(copy, weight)
        assert copy.data_ptr() != weight.data_ptr()
        assert copy.requires_grad == weight.requires_grad


def test_on_the_meta_device():
    encoder = CoveREncoder.from_lstm(nn.LSTM(3, 5, device="meta"))
    assert all(weight.is_meta for weight in encoder.parameters())


@pytest.mark.parametrize(
    "wrap",
    [parametrizations.weight_norm, lambda lstm, name: prune.l1_unstructured(lstm, name, 0.5)],
)
def test_a_weight_that_is_computed_is_copied_as_the_lstm_would_use_it(wrap):
    lstm = wrap(nn.LSTM(3, 5), "weight_ih_l0")
    for weight in lstm.parameters():
        weight.data.mul_(2)  # as an optimiser's step after the last call
    encoder = CoveREncoder.from_lstm(lstm)
    assert distance(encoder, lstm, torch.randn(4, 2, 3)) < 0.01
    assert all(weight.requires_grad for weight in encoder.parameters())


def test_what_is_not_a_plain_lstm_is_refused():
    with pytest.raises(TypeError, match=r"lstm must be an nn\.LSTM, got GRU"):
        CoveREncoder.from_lstm(nn.GRU(3, 5))
    with pytest.raises(ValueError, match="lstm already has convolutions"):
        CoveREncoder.from_lstm(CoveREncoder(3, 5))
