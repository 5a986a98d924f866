"""The kernels that only the CUDA library has on a GPU: the LSTM cells, and a beam's bookkeeping."""

import math

import pytest
import torch
from ops.harness import assert_close, differentiate

from cover_fast.ops import reference
from cover_fast.ops.reference import Beams

END = 3


def cell(sums, c):
    entry, forget, candidate, output = sums.chunk(4, dim=1)
    c = forget.sigmoid() * c + entry.sigmoid() * candidate.tanh()
    return output.sigmoid() * c.tanh(), c


each_size = pytest.mark.parametrize(("rows", "size"), [(0, 4), (3, 1), (5, 33), (2, 257)])


@each_size
def test_the_cell_and_its_gradients(cuda_variant, rows, size):
    gates, grad_gates = (cuda_variant.randn(rows, 4 * size) for _ in range(2))
    previous_c, h, c, grad_h, grad_c = (cuda_variant.randn(rows, size) for _ in range(5))
    expected = differentiate(cell, [gates.double(), previous_c.double()], [grad_h, grad_c])
    cuda_variant.ops.lstm_cell(gates, previous_c, h, c)
    cuda_variant.ops.lstm_cell_backward(gates, previous_c, c, grad_h, grad_c, grad_gates)
    assert_close([h, c, grad_gates, grad_c], expected)


@each_size
def test_a_beams_cell_continues_from_its_parent(cuda_variant, rows, size):
    gates, recurrent = (cuda_variant.randn(rows, 4 * size) for _ in range(2))
    previous_c, h, c = (cuda_variant.randn(rows, size) for _ in range(3))
    previous_c, c = previous_c.float(), c.float()
    parents = torch.randint(-1, rows + 1, (rows,), device=cuda_variant.device)
    cuda_variant.ops.beam_cell(gates, recurrent, previous_c, parents, h, c)
    parents = parents.clamp(0, rows - 1)
    assert_close([h, c], cell(gates.double() + recurrent[parents], previous_c[parents].double()))


def logits_without_ties(target, batch, places, vocabulary):
    """At most 250 of a row stand out, since bfloat16 tells few numbers apart."""
    ranks = torch.rand(batch, places, vocabulary).argsort()
    return (-ranks.clamp(max=250) / 16).to(target.device, target.dtype)


def advance_both(target, logits, banned, beams):
    expected = Beams(*(x.clone() for x in beams))
    reference.advance_beams(logits, banned, END, *expected)
    target.ops.advance_beams(logits, banned, END, *beams)
    torch.testing.assert_close(beams, expected, rtol=1e-5, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("places", "vocabulary"), [(1, 5), (5, 7), (9, 4), (5, 1024), (3, 2049), (32, 40)]
)
def test_beams_advance_as_in_the_reference(cuda_variant, places, vocabulary):
    beams = Beams.start(torch.tensor([3, 0, 2], device=cuda_variant.device), places)
    banned = torch.arange(vocabulary, device=cuda_variant.device) % 5 == 0
    for _ in range(4):
        logits = logits_without_ties(cuda_variant, 3, places, vocabulary)
        advance_both(cuda_variant, logits, banned, beams)
        beams.totals.sub_(torch.rand_like(beams.totals))  # or two paths could sum to the same
    assert beams.totals.isneginf().all()


def test_a_vocabulary_with_more_chunks_than_a_warp_has_lanes(cuda_variant):
    logits = logits_without_ties(cuda_variant, 1, 2, 40_000)
    logits[..., :2048], logits[..., -1] = -math.inf, 1
    beams = Beams.start(torch.tensor([9], device=cuda_variant.device), 2)
    advance_both(cuda_variant, logits, torch.zeros_like(logits[0, 0]).bool(), beams)
    assert beams.tokens[0, 0] == 39_999


@pytest.mark.parametrize("fault", [math.nan, math.inf])
def test_scores_that_are_not_finite_matter_only_in_a_live_hypothesis(cuda_variant, fault):
    logits = logits_without_ties(cuda_variant, 2, 3, 9)
    logits[0, 0, 5] = logits[1, 2, 5] = fault
    beams = Beams.start(torch.tensor([4, 4], device=cuda_variant.device), 3)
    advance_both(cuda_variant, logits, torch.zeros_like(logits[0, 0]).bool(), beams)
    assert beams.finals.isnan().tolist() == [[True] * 3, [False] * 3]


def arguments(target, op):
    known = {name: target.randn(6, 16) for name in ("gates", "recurrent", "grad_gates")}
    known |= {name: target.randn(6, 4) for name in ("previous_c", "h", "c", "grad_h", "grad_c")}
    known |= Beams.start(torch.tensor([3, 2], device=target.device), 3)._asdict()
    known |= {"logits": target.randn(2, 3, 7), "banned": target.randn(7) > 1, "end": END}
    if op == "beam_cell":
        known |= {name: known[name].float() for name in ("previous_c", "c")}
        known["parents"] = known["parents"].flatten()
    schema = getattr(target.ops, op).default._schema
    return {argument.name: known[argument.name] for argument in schema.arguments}


each_op = pytest.mark.parametrize(
    "op", ["lstm_cell", "lstm_cell_backward", "beam_cell", "advance_beams"]
)


@each_op
def test_every_wrong_tensor_is_refused(cuda_variant, op):
    good, kernel = arguments(cuda_variant, op), getattr(cuda_variant.ops, op)
    for name, x in good.items():
        for wrong in (x[None], x[1:], x.double()) if isinstance(x, torch.Tensor) else ():
            with pytest.raises(ValueError, match=r"must .* got"):
                kernel(**good | {name: wrong})


def test_a_beam_wider_than_a_warp_is_refused(cuda_variant):
    logits = cuda_variant.randn(1, 33, 7)
    beams = Beams.start(torch.tensor([3], device=cuda_variant.device), 33)
    with pytest.raises(ValueError, match=r"1 to 32 places .* got \[1, 33, 7\]"):
        cuda_variant.ops.advance_beams(logits, logits[0, 0] > 9, END, *beams)


@each_op
def test_opcheck(cuda_variant, op):
    inputs = list(arguments(cuda_variant, op).values())
    results = torch.library.opcheck(getattr(cuda_variant.ops, op).default, inputs)
    assert set(results.values()) == {"SUCCESS"}
