"""The training pass on a GPU's kernels. tests/model/test_seq2seq.py has it on the CPU's."""

import copy

import pytest
import torch
import torch.nn.functional as F
from gpu.launches import count_launches
from gpu.replay import Tape
from ops.harness import HAS_GPU, KernelLog, assert_close
from toy import random_model, random_sources

from cover_fast import use_backend
from cover_fast.model.decoder import Memory
from cover_fast.model.seq2seq import pad_ids
from cover_fast.ops.fused_loss import Primitives, primitives_for


@pytest.mark.parametrize("autocast", [False, True], ids=["float32", "autocast"])
def test_the_loss_and_its_gradients(gpu_library, autocast):
    model = random_model(activation="tanh", conv_layers=1).to(gpu_library.device).train()
    source, target = (pad_ids(random_sources(*n), gpu_library.device) for n in [(3, 5), (2, 3)])
    exact = copy.deepcopy(model).double()
    with use_backend("reference"):
        expected = F.cross_entropy(exact(source, target).mT, target, ignore_index=0)
    expected.backward()

    with KernelLog() as log:
        with torch.autocast(gpu_library.device, torch.bfloat16, enabled=autocast):
            loss = model.loss(source, target)
        loss.backward()
    name = gpu_library.library
    ops = ["cuda.lstm_cell", f"{name}.conv_layer", f"{name}.additive_attention"]
    assert log.seen == {op + way for op in ops for way in ("", "_backward")}
    assert_close(loss, expected, 2e-2 if autocast else None)
    for ours, theirs in zip(model.parameters(), exact.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < (0.1 if autocast else 1e-4) * theirs.grad.norm()


@pytest.mark.skipif(HAS_GPU, reason="cuBLAS may take several kernels for one call of the host's")
@pytest.mark.parametrize(("dropout", "launches"), [(0, 18), (0.1, 20)])
def test_a_target_position_takes_at_most_20_launches(cuda_library, dropout, launches):
    """Forward and backward under autocast, with a sentence ending at every position."""
    decoder = random_model(dropout=dropout).decoder.train()
    values, keys, h, c = (torch.randn(*n, 12) for n in [(4, 3), (4, 3), (2, 4), (2, 4)])
    memory = Memory(values, keys, torch.ones(4, 3, dtype=torch.bool))

    def count(lengths):
        tokens, lengths = torch.ones(4, lengths[0], 2, dtype=torch.int64), torch.tensor(lengths)
        decoder.zero_grad()
        with Tape(captures=False) as tape:
            with torch.autocast("cpu", torch.bfloat16):
                primitives = primitives_for(keys, "fused")
                loss = decoder._summed_loss(primitives, memory, (h, c), tokens, lengths, 0.1)
            loss.backward()
        with torch.no_grad():
            return count_launches(tape)

    assert count([4, 3, 2, 1]) - count([2, 2, 1, 1]) == 2 * launches


@pytest.mark.parametrize("preset", ["cover", "no-attention"])
def test_the_fused_loss_makes_its_tensors_on_the_device_of_the_weights(preset):
    """The meta device, like a GPU, refuses to mix with the CPU."""
    decoder = random_model(preset, dropout=0.1).decoder.to("meta").train()
    values, keys, h, c = (torch.empty(2, n, 12, device="meta") for n in (5, 5, 2, 2))
    memory = Memory(values, keys, values[..., 0] > 0)
    tokens, lengths = torch.zeros(2, 3, 2, dtype=torch.int64, device="meta"), torch.tensor([3, 2])
    decoder._summed_loss(Primitives(), memory, (h, c), tokens, lengths, 0.1).backward()
    assert decoder.cells[0].weight_hh.grad.is_meta
