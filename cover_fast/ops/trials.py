"""What a GPU kernel goes through before its first use: a comparison with the reference, and a race.

A trial runs on a thread of its own. The caller may be inside autocast, inference mode, a checkpoint
or a compiler's trace; all of these are thread-local, so the trial and they never meet.
"""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from cover_fast.ops import reference

# Batch, steps and width.
_TINY, _TYPICAL = (2, 5, 24), (64, 32, 1024)
# Wide enough for bfloat16 and TF32. A kernel that is broken is off by far more.
_TOLERANCE = 3e-2

Run = Callable[[], Sequence[Tensor]]


class _Sample:
    """Draws the same inputs for every device and dtype, and leaves torch's own generator alone."""

    def __init__(self, device: torch.device | str, dtype: torch.dtype, size: Sequence[int]) -> None:
        self.device, self.dtype, self.size = device, dtype, size
        self.generator = torch.Generator().manual_seed(0)

    def floats(self, *shape: int, scale: float = 1) -> Tensor:
        x = torch.randn(shape, generator=self.generator, dtype=torch.float32) * scale
        return x.bfloat16().to(self.device, self.dtype)

    def lengths(self) -> Tensor:
        batch, steps, _ = self.size
        return torch.linspace(steps, 2, batch).long().to(self.device)


def _with_gradients(function: Any, inputs: Sequence[Tensor], *grads: Tensor) -> list[Tensor]:
    outputs = function(*(x.requires_grad_() for x in inputs))
    outputs = [outputs] if isinstance(outputs, Tensor) else outputs
    return [*outputs, *torch.autograd.grad(outputs, inputs, grads)]


def _conv_layer(ops: Any, draw: _Sample) -> Run:
    width, lengths = draw.size[2], draw.lengths()
    x, grad = draw.floats(*draw.size), draw.floats(*draw.size)
    inputs = x, draw.floats(width, width, 3, scale=0.5 * width**-0.5), draw.floats(width)

    def run() -> Sequence[Tensor]:
        if ops is reference:
            return _with_gradients(lambda *x: ops.conv_layer(*x, lengths, "tanh"), inputs, grad)
        y, slope = ops.conv_layer(*inputs, lengths, "tanh", True)
        return y, *ops.conv_layer_backward(grad, slope, *inputs[:2], lengths)

    return run


def _additive_attention(ops: Any, draw: _Sample) -> Run:
    batch, steps, width = draw.size
    mask = reference.length_mask(draw.lengths(), steps)
    inputs = *(draw.floats(*draw.size) for _ in range(3)), draw.floats(width, scale=width**-0.5)
    grads = draw.floats(*draw.size), draw.floats(batch, steps, steps)

    def run() -> Sequence[Tensor]:
        if ops is reference:
            return _with_gradients(lambda *x: ops.additive_attention(*x, mask), inputs, *grads)
        outputs = ops.additive_attention(*inputs, mask)
        return *outputs, *ops.additive_attention_backward(*grads, outputs[1], *inputs, mask, False)

    return run


def _lstm_cell(ops: Any, draw: _Sample) -> Run:
    _, rows, width = draw.size
    gates, grad_gates = draw.floats(rows, 4 * width), draw.floats(rows, 4 * width)
    previous_c, h, c, grad_h, grad_c = (draw.floats(rows, width) for _ in range(5))

    def run() -> Sequence[Tensor]:
        ops.lstm_cell(gates, previous_c, h, c)
        ops.lstm_cell_backward(gates, previous_c, c, grad_h, grad_c, grad_gates)
        return h, c, grad_c, grad_gates

    return run


def _beam_cell(ops: Any, draw: _Sample) -> Run:
    _, rows, width = draw.size
    gates = draw.floats(rows, 4 * width), draw.floats(rows, 4 * width)
    parents = torch.arange(rows, device=draw.device).flip(0) // 2
    previous_c, h, c = (draw.floats(rows, width) for _ in range(3))
    state = h, c.float()

    def run() -> Sequence[Tensor]:
        ops.beam_cell(*gates, previous_c.float(), parents, *state)
        return state

    return run


def _advance_beams(ops: Any, draw: _Sample) -> Run:
    _, places, vocabulary = draw.size
    # Ties may be broken either way, so no two continuations come near each other.
    logits = draw.floats(*draw.size).cpu().argsort(stable=True).to(draw.device, draw.dtype) / 4
    banned = torch.arange(vocabulary, device=draw.device) % 3 == 0
    beams = reference.Beams.start(draw.lengths() - 1, places)
    beams.totals.copy_(torch.arange(places) / (4 * places))

    def run() -> Sequence[Tensor]:
        ops.advance_beams(logits, banned, 1, *beams)
        return [x.clamp(min=-10) for x in beams]

    return run


_TRIALS = {
    "conv_layer": _conv_layer,
    "additive_attention": _additive_attention,
    "lstm_cell": _lstm_cell,
    "beam_cell": _beam_cell,
    "advance_beams": _advance_beams,
}


def fault(ops: Any, op: str, device: torch.device, dtype: torch.dtype) -> str | None:
    """What is wrong with this kernel, if anything: it does not build, does not run, or differs."""

    def compare() -> None:
        expected = _TRIALS[op](reference, _Sample("cpu", torch.float64, _TINY))()
        actual = _TRIALS[op](ops, _Sample(device, dtype, _TINY))()
        for ours, exact in zip(actual, expected, strict=True):
            bound = _TOLERANCE * exact.abs().max() if exact.is_floating_point() else 0
            if not (ours.cpu() - exact).abs().max() <= bound:
                raise ArithmeticError("it differs from the reference")

    with ThreadPoolExecutor(1) as thread:
        error = thread.submit(compare).exception()
    if error is None:
        return None
    return " ".join(str(error).split())[-300:] or type(error).__name__


def seconds(ops: Any, op: str, device: torch.device, dtype: torch.dtype) -> float:
    """The best of a few passes, forward and backward, over a batch of typical size."""

    def measure() -> float:
        run, best = _TRIALS[op](ops, _Sample(device, dtype, _TYPICAL)), math.inf
        for _ in range(5):
            start = time.perf_counter()
            run()[-1].cpu()  # waits for the device
            best = min(best, time.perf_counter() - start)
        return best

    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(measure)
    return math.inf if result.exception() else result.result()
