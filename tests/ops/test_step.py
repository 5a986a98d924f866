"""The GPU kernels of one step: the LSTM cell, the fused layers, and a beam's bookkeeping."""

import math

import pytest
import torch
from ops.harness import REFERENCE, Target, assert_close, differentiate

from cover_fast.ops import reference, size_classes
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


@pytest.mark.parametrize("reduced", [torch.float16, torch.bfloat16], ids=str)
@each_size
def test_the_cell_writes_reduced_copies(cuda_library, rows, size, reduced):
    gates, grad_gates = (cuda_library.randn(rows, 4 * size) for _ in range(2))
    previous_c, h, c, grad_h, grad_c = (cuda_library.randn(rows, size) for _ in range(5))
    reduced_h, reduced_grad = h.to(reduced), grad_gates.to(reduced)
    kernels = cuda_library.ops
    kernels.lstm_cell(gates, previous_c, h, c, reduced_h)
    kernels.lstm_cell_backward(gates, previous_c, c, grad_h, grad_c, grad_gates, reduced_grad)
    assert torch.equal(reduced_h, h.to(reduced))
    assert torch.equal(reduced_grad, grad_gates.to(reduced))


def step_inputs(target, rows, widths):
    """Inputs of which every other one is inherited, their parents, and the row that they make."""
    inputs, inherited = [target.randn(rows, n) for n in widths], [True, False, True][: len(widths)]
    parents = torch.randint(-1, rows + 1, (rows,), device=target.device)
    clamped = parents.clamp(0, rows - 1)
    joined = torch.cat(
        [x[clamped] if flag else x for x, flag in zip(inputs, inherited, strict=True)], 1
    )
    return (inputs, inherited, parents), clamped, joined.double()


def each_product(test):
    """One for each size of tile, with widths that end inside a tile or pass it."""
    sizes = [(10, [1030, 1, 7], 9), (6, [530, 9], 17), (34, [130, 8], 9), (66, [33, 8], 17)]
    test = pytest.mark.parametrize(("rows", "widths", "size"), [*sizes, (514, [5], 3)])(test)
    return pytest.mark.usefixtures("wide_from_64_outputs")(test)


@pytest.fixture
def wide_from_64_outputs(monkeypatch):
    monkeypatch.setattr(size_classes, "WIDE", 64)


@each_product
def test_a_layer_reads_its_inputs_where_they_lie(triton_variant, rows, widths, size):
    inputs, _, joined = step_inputs(triton_variant, rows, widths)
    weight = triton_variant.randn(4 * size, sum(widths), scale=sum(widths) ** -0.5)
    bias, out = triton_variant.randn(2, 4 * size), triton_variant.randn(rows, 4 * size)
    sums = joined @ weight.double().T
    triton_variant.ops.step_linear(*inputs, weight, bias, True, out)
    assert_close(out, (sums + bias.repeat_interleave(rows // 2, 0)).tanh())
    triton_variant.ops.step_linear(*inputs, weight, None, False, out := out.float())
    assert_close(out, sums)  # to float32's tolerance


@each_product
def test_an_lstm_continues_from_each_rows_parent(triton_variant, rows, widths, size):
    inputs, parents, joined = step_inputs(triton_variant, rows, widths)
    lstm = torch.nn.LSTMCell(sum(widths), size).to(triton_variant.device, triton_variant.dtype)
    h, c, next_h, next_c = (triton_variant.randn(rows, size) for _ in range(4))
    weights, after = [x.detach() for x in lstm.parameters()], (next_h, next_c.float())
    triton_variant.ops.step_lstm(*inputs, *weights, h, c.float(), *after)
    assert_close(after, lstm.double()(joined, (h[parents].double(), c[parents].double())))


@each_product
def test_a_recurrence_starts_from_its_inputs_sums(triton_variant, rows, widths, size):
    input_sums, bias = triton_variant.randn(rows, 4 * size).float(), triton_variant.randn(4 * size)
    weight = triton_variant.randn(4 * size, size, scale=size**-0.5)
    h, c, next_h, next_c = (triton_variant.randn(rows, size) for _ in range(4))
    after = next_h, next_c.float()
    triton_variant.ops.step_recurrence(input_sums, weight, bias, h, c.float(), *after)
    assert_close(after, cell(input_sums + h.double() @ weight.double().T + bias, c))


def logits_without_ties(target, batch, places, columns):
    return (-torch.rand(batch, places, columns).argsort() / 16).to(target.device)


def started(target, limits, places, margin=math.inf):
    beams = Beams.empty(len(limits), places, 3, target.device)
    beams.limits.copy_(torch.tensor(limits))
    beams.margin.fill_(margin)
    beams.start(2)
    return beams


def advance_both(target, logits, beams, barred=None):
    barred = torch.zeros_like(logits[0, :1]).bool() if barred is None else barred
    ids = torch.arange(logits.size(2), device=target.device) + 1
    expected = Beams(*(x.clone() for x in beams))
    reference.advance_beams(logits, barred, ids, END, *expected)
    target.ops.advance_beams(logits, barred, ids, END, *beams)
    torch.testing.assert_close(beams, expected, rtol=1e-5, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("places", "columns", "margin"),
    [(1, 5, 0), (5, 7, 0.3), (9, 4, math.inf), (5, 1024, 9), (3, 2049, math.inf), (32, 40, 0.9)],
)
def test_beams_advance_as_in_the_reference(cuda_library, places, columns, margin):
    beams = started(cuda_library, [3, 0, 2], places, margin)
    for step in range(4):  # one more than the history has room for
        barred = torch.rand(3 * places if step % 2 else 1, columns) < 0.2
        logits = logits_without_ties(cuda_library, 3, places, columns)
        advance_both(cuda_library, logits, beams, barred.to(cuda_library.device))
        beams.totals.sub_(torch.rand_like(beams.totals) / 4)  # or two paths could sum to the same
    assert beams.totals.isneginf().all()


def test_a_vocabulary_with_more_chunks_than_a_warp_has_lanes(cuda_library):
    logits, beams = logits_without_ties(cuda_library, 1, 2, 40_000), started(cuda_library, [9], 2)
    logits[..., :2048], logits[..., -1] = -math.inf, 1
    advance_both(cuda_library, logits, beams)
    assert beams.tokens[0, 0] == 40_000


@pytest.mark.parametrize("fault", [math.nan, math.inf])
def test_scores_that_are_not_finite_matter_only_in_a_live_hypothesis(cuda_library, fault):
    logits, beams = logits_without_ties(cuda_library, 2, 3, 9), started(cuda_library, [4, 4], 3)
    logits[0, 0, 5] = logits[1, 2, 5] = fault
    advance_both(cuda_library, logits, beams)
    assert beams.finals[0].isnan().tolist() == [[True] * 3, [False] * 3]


def test_a_beam_wider_than_a_warp_is_refused(cuda_library):
    with pytest.raises(ValueError, match=r"1 to 32 places .* got \[1, 33, 7\]"):
        advance_both(cuda_library, cuda_library.randn(1, 33, 7), started(cuda_library, [3], 33))


@pytest.fixture(
    params=[
        "lstm_cell",
        "lstm_cell_backward",
        "advance_beams",
        "step_linear",
        "step_lstm",
        "step_recurrence",
    ]
)
def call(request):
    """A kernel, and good arguments by their names."""
    library = "triton" if request.param.startswith("step") else "cuda"
    with Target(library, REFERENCE.device).active() as target:
        shapes = dict.fromkeys(["gates", "grad_gates", "out", "input_sums"], (6, 16))
        shapes |= dict.fromkeys(
            ["previous_c", "h", "c", "grad_h", "grad_c", "next_h", "next_c"], (6, 4)
        )
        shapes |= dict.fromkeys(["weight", "weight_ih", "weight_hh"], (16, 4))
        shapes |= {"bias": (1, 16), "bias_ih": (16,), "bias_hh": (16,), "logits": (2, 3, 7)}
        known = {name: target.randn(*shape) for name, shape in shapes.items()}
        known |= {f"reduced_{name}": known[name].bfloat16() for name in ("h", "grad_gates")}
        known |= started(target, [3, 2], 3)._asdict()
        known |= {"barred": target.randn(1, 7) > 1, "ids": target.randn(7).long(), "end": END}
        known |= {"inputs": [target.randn(6, 4)], "inherited": [True], "tanh": True}
        if library == "triton":
            known["parents"] = known["parents"].flatten()
        kernel = getattr(target.ops, request.param).default
        yield kernel, {argument.name: known[argument.name] for argument in kernel._schema.arguments}


def test_every_wrong_tensor_is_refused(call):
    kernel, good = call
    for name, x in good.items():
        for wrong in (x[None], x[1:], x.double()) if isinstance(x, torch.Tensor) else ():
            with pytest.raises(ValueError, match=r"must .* got"):
                kernel(**good | {name: wrong})


def test_opcheck(call):
    kernel, good = call
    assert set(torch.library.opcheck(kernel, list(good.values())).values()) == {"SUCCESS"}
