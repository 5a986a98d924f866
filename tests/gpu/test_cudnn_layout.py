"""cuDNN takes an LSTM's weights as one buffer, and makes one at every call if they are not."""

import warnings
from unittest import mock

import pytest
import torch
from ops.harness import HAS_GPU
from stock import plain_lstm
from torch import nn

from cover_fast import LSTM, CoveREncoder


def flatten_as_torch_does(lstm):
    """Like `_cudnn_rnn_flatten_weight` behind `nn.LSTM`'s check of the dtype, but on the CPU."""
    weights = list(lstm.parameters(recurse=False))
    if weights[0].dtype not in (torch.float16, torch.float32, torch.float64):
        return
    with torch.no_grad():
        buffer = torch.cat([weight.flatten() for weight in weights])
        for weight, part in zip(weights, buffer.split([w.numel() for w in weights]), strict=True):
            weight.set_(part.view_as(weight))


@pytest.fixture
def device():
    if HAS_GPU:
        yield "cuda"
        return
    with (
        mock.patch.object(nn.LSTM, "flatten_parameters", flatten_as_torch_does),
        mock.patch.object(nn.Parameter, "is_cuda", True),
    ):
        yield "cpu"


def count_buffers(lstm):
    return len({w.untyped_storage().data_ptr() for w in lstm.parameters(recurse=False)})


@pytest.mark.parametrize("kind", [LSTM, CoveREncoder])
def test_in_bfloat16_the_weights_are_laid_out_once_and_keep_their_values(device, kind):
    layer = kind(8, 8, 2, device=device)
    parameters = list(layer.parameters())
    with torch.no_grad():
        layer.weight_hh_l0[0, 0] = 3e38  # whose bits are a NaN in float16
    expected = [weight.detach().bfloat16() for weight in parameters]
    layer.bfloat16()
    assert count_buffers(layer) == 1
    assert list(map(id, layer.parameters())) == list(map(id, parameters))
    torch.testing.assert_close(parameters, expected, rtol=0, atol=0)


def test_the_benchmarks_rival_has_the_same_layout(device):
    assert count_buffers(plain_lstm(CoveREncoder(8, 8, 2, device=device).bfloat16())) == 1


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_cudnn_takes_that_layout_without_a_warning():
    encoder = CoveREncoder(8, 8, 2, device="cuda", dtype=torch.bfloat16)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "RNN module weights are not part of single contiguous")
        output, _ = encoder(torch.randn(5, 3, 8, device="cuda", dtype=torch.bfloat16))
    assert output.isfinite().all()
