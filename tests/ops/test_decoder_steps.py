"""The decoder's loops as CPU kernels, against the same loops in Python."""

from dataclasses import replace

import pytest
import torch
from ops.harness import KernelLog, assert_close
from toy import random_model

from cover_fast.model.state import Memory
from cover_fast.ops.fused_loss import primitives_for
from cover_fast.ops.reference import length_mask

OPS = torch.ops.cover_fast_cpu
REFUSAL = ValueError, RuntimeError  # which of them depends on torch's version


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize(
    "lengths", [[1], [5, 2, 2], [9] * 3 + [8] * 40 + [3] * 20], ids=["one", "few", "many"]
)
def test_the_kernels_equal_the_loops_in_python(layers, dropout, lengths):
    sizes = {"hidden_size": 40, "embedding_size": 17, "decoder_layers": layers}
    decoder = random_model("bidirectional", dropout=dropout, **sizes).decoder.train()
    batch = len(lengths)
    shapes = (batch, 6, 80), (batch, 6, 40), (layers, batch, 40), (layers, batch, 40)
    values, keys, h, c = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    # The first source is whole. With one query and two keys, the keys' whole gradient hangs on a
    # single difference, which can cancel down to its rounding error.
    source_lengths = 6 - torch.arange(batch) % 6
    memory = Memory(values, keys, length_mask(source_lengths, 6))
    tokens = torch.randint(4, 10, (batch, lengths[0], 2))

    def run(primitives):
        torch.manual_seed(0)
        with KernelLog() as log:
            loss = decoder._summed_loss(
                primitives, memory, (h, c), tokens, torch.tensor(lengths), 0
            )
            leaves = [*inputs, *decoder.parameters()]
            grads = torch.autograd.grad(loss, leaves, materialize_grads=True)
        return [loss, *grads], {op for op in log.seen if "decoder_steps" in op}

    kernels = primitives_for(keys, "fused")
    (actual, used), (expected, unused) = run(kernels), run(replace(kernels, cpu=None))
    assert used == {"cpu.decoder_steps", "cpu.decoder_steps_backward"}
    assert not unused
    assert_close(actual, expected)


def ones(*shapes):
    return [torch.ones(shape) for shape in shapes]


def arguments():
    """Good ones for the backward op: 2 layers of 3 units, 2 sentences of 5 rows in all."""
    h_0, c_0, keys, values, v = ones((2, 2, 3), (2, 2, 3), (2, 4, 6), (2, 4, 7), (6,))
    return {
        "lengths": torch.tensor([3, 2]),
        **{"h_0": h_0, "c_0": c_0, "keys": keys, "values": values, "v": v},
        "weights": ones((6, 3), (12, 7), (12, 3), (12, 3), (12, 3)),
        "mask": torch.ones(2, 4, dtype=torch.bool),
        "dropout": torch.ones(1, 5, 3),
        "saved": ones((2, 5, 12), (2, 5, 3), (2, 5, 3), (5, 6), (5, 4), (5, 7)),
        "grads": ones((2, 5, 12), (2, 5, 3), (5, 7), (2, 2, 3), (2, 2, 3)),
    }


def spoilt(argument):
    if isinstance(argument, torch.Tensor):
        return [argument[None], argument[1:], argument.double()]
    lists = [argument[1:]]
    for i, tensor in enumerate(argument):
        lists += [[*argument[:i], wrong, *argument[i + 1 :]] for wrong in spoilt(tensor)]
    return lists


def test_every_wrong_tensor_is_refused():
    good = arguments()
    OPS.decoder_steps_backward(**good, bfloat16=False)
    for name, argument in good.items():
        for wrong in spoilt(argument):
            with pytest.raises(REFUSAL, match=r"must .* got"):
                OPS.decoder_steps_backward(**good | {name: wrong}, bfloat16=False)
