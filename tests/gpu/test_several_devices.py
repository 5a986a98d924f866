"""What FSDP, DDP and `nn.DataParallel` do to a layer, with CPU tensors in the place of a GPU's."""

from unittest import mock

import pytest
import torch
from ops.harness import assert_close
from torch import nn

from cover_fast import GRU, LSTM, CoveREncoder, use_backend

each_kind = pytest.mark.parametrize("kind", [LSTM, GRU, CoveREncoder])


@each_kind
def test_flattening_leaves_bfloat16_weights_where_torch_does(kind):
    """FSDP needs them on its own buffer, and DDP its hooks on their accumulators."""
    layer = kind(4, 6, dtype=torch.bfloat16)

    def places():
        return [
            (w.data_ptr(), w.view_as(w).grad_fn.next_functions[0][0]) for w in layer.parameters()
        ]

    before = places()
    with mock.patch.object(nn.Parameter, "is_cuda", True), torch.inference_mode():
        layer.flatten_parameters()
    assert places() == before
    assert not any(weight.is_inference() for weight in layer.parameters())


def replica_of(module):
    """As `torch.nn.parallel.replicate` makes it: with plain tensors, and no parameters."""
    replica = module._replicate_for_data_parallel()
    for name, child in module.named_children():
        replica.add_module(name, replica_of(child))
    for name, weight in module.named_parameters(recurse=False):
        setattr(replica, name, weight.clone())
    return replica


@each_kind
@pytest.mark.parametrize("backend", ["fused", "reference"])
@pytest.mark.parametrize("lengths", [None, [5, 0, 2]])
def test_a_replica_trains_the_original(kind, backend, lengths):
    layer, x = kind(4, 6, 2), torch.randn(5, 3, 4)
    replica = replica_of(layer)
    assert not list(replica.parameters())
    with use_backend(backend):
        losses = [run(x, lengths=lengths)[0].square().sum() for run in (replica, layer)]
    assert_close(*(torch.autograd.grad(loss, list(layer.parameters())) for loss in losses))
