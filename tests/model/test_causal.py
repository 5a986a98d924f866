"""`causal=True` on the modules. The kernels' own tests are in tests/ops/test_causal_conv.py."""

import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from cover_fast import ConvStack, CoveREncoder, use_backend


def packed(layer, x):
    output, _ = layer(pack_padded_sequence(x, [9, 40], batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(output, batch_first=True)[0]


@pytest.mark.parametrize("backend", ["fused", "reference"])
@pytest.mark.parametrize("taps", [1, 3, 5])
@pytest.mark.parametrize("form", ["padded", "lengths", "packed", "upgraded", "convolutions"])
def test_no_output_changes_before_the_input_does(backend, taps, form):
    options = {"kernel_size": taps, "causal": True}
    encoder = CoveREncoder(4, 4, batch_first=True, **options)
    upgraded = CoveREncoder.from_lstm(nn.LSTM(4, 4, batch_first=True), **options)
    run = {
        "padded": lambda x: encoder(x)[0],
        "lengths": lambda x: encoder(x, lengths=[9, 40])[0],
        "packed": lambda x: packed(encoder, x),
        "upgraded": lambda x: upgraded(x)[0],
        "convolutions": ConvStack(4, **options),
    }[form]
    x = torch.randn(2, 40, 4)
    with use_backend(backend):
        y = run(x)
        for step in 1, 6, 39:
            changed = run(x.index_fill(1, torch.tensor(step), 5))
            assert torch.equal(changed[:, :step], y[:, :step])
            assert not torch.equal(changed[1, step], y[1, step])


def test_two_directions_are_refused():
    with pytest.raises(ValueError, match="causal=True needs bidirectional=False"):
        CoveREncoder(4, 4, bidirectional=True, causal=True)
    with pytest.raises(ValueError, match="causal=True needs bidirectional=False"):
        CoveREncoder.from_lstm(nn.LSTM(4, 4, bidirectional=True), causal=True)


@pytest.mark.parametrize("layer", [CoveREncoder(4, 4), ConvStack(4)])
def test_a_pickle_from_before_the_option_looks_both_ways(layer):
    del layer.causal
    assert pickle.loads(pickle.dumps(layer)).causal is False
