"""Before a GPU kernel's first use, it is compared with its reference on a few short sentences.

GPU kernels meet drivers and devices that they were never tested on. Each function here runs one op,
given either a library's namespace or the module `reference`. Its keywords are the op's variant:
whatever a kernel is compiled for, and so nothing that grows with the batch.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from cover_fast.config import ACTIVATIONS
from cover_fast.ops import reference
from cover_fast.ops.libraries import Library
from cover_fast.ops.size_classes import FEW_ROWS, FEW_TOKENS

# Wide enough for bfloat16 and TF32. A kernel that is broken is off by far more.
_TOLERANCE = 3e-2
_BATCH, _STEPS = 2, 5
_QUERIES = 1, 9  # a decoder's step and a whole target take different kernels

_BUILD_FOR_IT = "reinstall cover_fast with this GPU's architecture in TORCH_CUDA_ARCH_LIST"
# By what CUDA says. A driver refuses the PTX of a toolkit that is newer than itself.
_FIXES = {
    "no kernel image": _BUILD_FOR_IT,
    "unsupported toolchain": _BUILD_FOR_IT,
    "PTX JIT": _BUILD_FOR_IT,
    "driver version is insufficient": "update the driver, or reinstall with an older nvcc",
}

Results = Sequence[Tensor]


class _Draw:
    """Gives the same inputs for every device and dtype, and leaves torch's own generator alone."""

    def __init__(self, device: torch.device | str, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.generator = torch.Generator().manual_seed(0)

    def floats(self, *shape: int, scale: float = 1) -> Tensor:
        x = torch.randn(shape, generator=self.generator, dtype=torch.float32) * scale
        return x.bfloat16().to(self.device, self.dtype)

    def lengths(self) -> Tensor:
        return torch.linspace(_STEPS, 2, _BATCH).long().to(self.device)


def _with_gradients(function: Any, inputs: Results, *grads: Tensor) -> list[Tensor]:
    outputs = function(*(x.requires_grad_(bool(grads)) for x in inputs))
    outputs = [outputs] if isinstance(outputs, Tensor) else outputs
    return [*outputs, *(torch.autograd.grad(outputs, inputs, grads) if grads else ())]


def conv_layer(
    ops: Any,
    draw: _Draw,
    *,
    width: int = 24,
    taps: int = 3,
    activation: str = "tanh",
    causal: bool = False,
    ragged: bool = True,
    training: bool = True,
) -> Results:
    lengths, number = draw.lengths() if ragged else None, ACTIVATIONS.index(activation)
    weight = draw.floats(width, width, taps, scale=0.5 * (width * taps) ** -0.5)
    bias = draw.floats(width, scale=0.5)
    if activation == "relu":  # rounding would flip its slope where a sum is near zero
        bias = torch.where(torch.arange(width, device=draw.device) % 3 == 2, -4, 4).to(bias)

    def run(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if ops is reference:
            return ops.conv_layer(x, weight, bias, lengths, activation, causal)
        return ops.conv_layer(x, weight, bias, lengths, number, False, causal)[0]

    if not training:  # few tokens and many take different kernels
        sizes = _STEPS, FEW_TOKENS // _BATCH + 1
        return [run(draw.floats(_BATCH, steps, width), weight, bias) for steps in sizes]
    x, grad = (draw.floats(_BATCH, _STEPS, width) for _ in range(2))
    if ops is reference:
        return _with_gradients(run, (x, weight, bias), grad)
    y, slope = ops.conv_layer(x, weight, bias, lengths, number, True, causal)
    return y, *ops.conv_layer_backward(grad, slope, x, weight, lengths, causal)


def additive_attention(
    ops: Any,
    draw: _Draw,
    *,
    width: int = 24,
    value_width: int = 24,
    masked: bool = True,
    training: bool = True,
) -> Results:
    mask = reference.length_mask(draw.lengths(), _STEPS) if masked else None
    memory = [draw.floats(_BATCH, _STEPS, size) for size in (width, value_width)]
    v = draw.floats(width, scale=max(width, 1) ** -0.5)
    results: list[Tensor] = []
    for queries in _QUERIES:
        inputs = [draw.floats(_BATCH, queries, width), *memory, v]
        grads = []
        if training:
            grads = [draw.floats(_BATCH, queries, size) for size in (value_width, _STEPS)]
        results += _attend(ops, inputs, mask, grads)
    return results


def _attend(ops: Any, inputs: Results, mask: Tensor | None, grads: Results) -> Results:
    """The outputs. With `grads`, also the inputs' gradients, and then the query's by itself."""
    if ops is reference:
        results = _with_gradients(lambda *x: ops.additive_attention(*x, mask), inputs, *grads)
        return results + results[2:3]
    context, weights = ops.additive_attention(*inputs, mask)
    if not grads:
        return context, weights
    whole = ops.additive_attention_backward(*grads, weights, *inputs, mask, False)
    query_only = ops.additive_attention_backward(*grads, weights, *inputs, mask, True)
    return context, weights, *whole, query_only[0]


def additive_scores(ops: Any, draw: _Draw, *, width: int = 24, training: bool = True) -> Results:
    queries = _QUERIES[-1]
    v = draw.floats(width, scale=max(width, 1) ** -0.5)
    inputs = draw.floats(_BATCH, queries, width), draw.floats(_BATCH, _STEPS, width), v
    if not training:
        return [ops.additive_scores(*inputs)]
    grad = draw.floats(_BATCH, queries, _STEPS)
    if ops is reference:
        return _with_gradients(ops.additive_scores, inputs, grad)
    return ops.additive_scores(*inputs), *ops.additive_scores_backward(grad, *inputs)


def lstm_cell(
    ops: Any, draw: _Draw, *, width: int = 24, reduced: torch.dtype | None = None
) -> Results:
    """With `reduced`, also the copies in that dtype, and the product for which they are made."""
    gates, grad_gates = draw.floats(_STEPS, 4 * width), draw.floats(_STEPS, 4 * width)
    previous_c, h, c, grad_h, grad_c = (draw.floats(_STEPS, width) for _ in range(5))
    sums = draw.floats(width, 4 * width, scale=0.1)
    forward = [gates, previous_c, h, c]
    backward = [gates, previous_c, c, grad_h, grad_c, grad_gates]
    if reduced is None or ops is reference:
        ops.lstm_cell(*forward)
        ops.lstm_cell_backward(*backward)
        sums += h.T @ grad_gates
    else:
        reduced_h, reduced_grad = (torch.zeros_like(x, dtype=reduced) for x in (h, grad_gates))
        ops.lstm_cell(*forward, reduced_h)
        ops.lstm_cell_backward(*backward, reduced_grad)
        torch.addmm(sums, reduced_h.T, reduced_grad, out_dtype=sums.dtype, out=sums)
    return h, c, grad_c, grad_gates, sums


def _step_inputs(
    draw: _Draw, rows: int, widths: Sequence[int], has_parents: bool
) -> tuple[list[Tensor], Tensor | None]:
    parents = torch.arange(rows, device=draw.device).flip(0) // 2
    return [draw.floats(rows, width) for width in widths], parents if has_parents else None


def step_linear(
    ops: Any,
    draw: _Draw,
    *,
    rows: int = FEW_ROWS,
    widths: Sequence[int] = (24, 8),
    inherited: Sequence[bool] = (True, False),
    has_parents: bool = True,
    outputs: int = 40,
    biased: bool = True,
    tanh: bool = True,
    widened: bool = False,
) -> Results:
    inputs, parents = _step_inputs(draw, rows, widths, has_parents)
    weight = draw.floats(outputs, sum(widths), scale=sum(widths) ** -0.5)
    bias, out = draw.floats(1, outputs) if biased else None, draw.floats(rows, outputs)
    out = out.float() if widened else out
    ops.step_linear(inputs, inherited, parents, weight, bias, tanh, out)
    return [out]


def step_lstm(
    ops: Any,
    draw: _Draw,
    *,
    rows: int = FEW_ROWS,
    widths: Sequence[int] = (24, 8),
    inherited: Sequence[bool] = (True, False),
    has_parents: bool = True,
    size: int = 24,
) -> Results:
    inputs, parents = _step_inputs(draw, rows, widths, has_parents)
    weights = [draw.floats(4 * size, width, scale=width**-0.5) for width in (sum(widths), size)]
    weights += [draw.floats(4 * size) for _ in range(2)]
    h, c, next_h, next_c = (draw.floats(rows, size) for _ in range(4))
    after = next_h, next_c.float()
    ops.step_lstm(inputs, inherited, parents, *weights, h, c.float(), *after)
    return after


def step_recurrence(ops: Any, draw: _Draw, *, rows: int = FEW_ROWS, size: int = 24) -> Results:
    input_sums = draw.floats(rows, 4 * size).float()
    weight, bias = draw.floats(4 * size, size, scale=size**-0.5), draw.floats(4 * size)
    h, c, next_h, next_c = (draw.floats(rows, size) for _ in range(4))
    after = next_h, next_c.float()
    ops.step_recurrence(input_sums, weight, bias, h, c.float(), *after)
    return after


def advance_beams(ops: Any, draw: _Draw, *, width: int = 24) -> Results:
    places = _STEPS
    # Ties may be broken either way, so no two continuations come near each other.
    ranks = draw.floats(_BATCH, places, width).cpu().argsort(stable=True)
    logits = ranks.to(draw.device, torch.float32) / 4
    ids = torch.arange(width, device=draw.device)
    beams = reference.Beams.empty(_BATCH, places, 1, draw.device)
    beams.limits.copy_(draw.lengths() - 1)
    beams.totals.copy_(torch.arange(places) / (4 * places))
    ops.advance_beams(logits, (ids % 3 == 0)[None], ids + 1, 2, *beams)
    return [x.clamp(-10, 100) for x in beams._replace(margin=beams.limits)]


_TESTS: dict[str, Callable[..., Results]] = {
    test.__name__: test
    for test in (
        conv_layer,
        additive_attention,
        additive_scores,
        lstm_cell,
        step_linear,
        step_lstm,
        step_recurrence,
        advance_beams,
    )
}


def failure(
    library: Library, op: str, device: torch.device, dtype: torch.dtype, **variant: Any
) -> str | None:
    """What is wrong with this kernel, if anything: it does not build, does not run, or differs."""
    errors = []

    def compare() -> None:
        try:
            expected = _TESTS[op](reference, _Draw("cpu", torch.float64), **variant)
            actual = _TESTS[op](library.ops, _Draw(device, dtype), **variant)
            if not all(map(_is_close, actual, expected)):
                errors.append("it differs from the reference")
        except Exception as error:
            errors.append(" ".join(str(error).split())[-300:] or type(error).__name__)

    # The caller may be inside autocast, inference mode, a checkpoint or a compiler's trace. All of
    # these are thread-local. An executor would refuse the work once the main thread has ended.
    thread = threading.Thread(target=compare)
    thread.start()
    thread.join()
    if not errors:
        return None
    fix = next((fix for sign, fix in _FIXES.items() if sign in errors[0]), "please report this")
    return f"the {library.name} kernel of {op} failed its check in {dtype} ({errors[0]}); {fix}"


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    if actual.shape != expected.shape or not expected.numel():
        return actual.shape == expected.shape
    bound = _TOLERANCE * expected.abs().max() if expected.is_floating_point() else 0
    return bool((actual.cpu() - expected).abs().max() <= bound)
