"""The ops of a search's step. They write into tensors that they are given, and have no gradients.

Their inputs are [..., width], with a row for each hypothesis, and are joined along that width.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from cover_fast.ops import kernels, reference
from cover_fast.ops.reference import Beams
from cover_fast.ops.size_classes import output_class, row_class

# The kernel gives each place in a beam one lane of a warp.
_MAX_KERNEL_PLACES = 32


class Inherited(NamedTuple):
    """An input of the last step, of which row i of this step reads row `parents[i]`."""

    rows: Tensor


Inputs = Sequence[Tensor | Inherited]


def linear(
    inputs: Inputs,
    weight: Tensor,
    bias: Tensor | None,
    out: Tensor,
    *,
    tanh: bool = False,
    parents: Tensor | None = None,
    backend: str | None = None,
) -> None:
    """`out` has the inputs' dtype, or float32. `bias` is [N], or has a row for each sentence."""
    matrices, inherited, parents = _flattened(inputs, parents)
    library = kernels.choose(
        "step_linear",
        weight,
        backend,
        rows=row_class(len(matrices[0])),
        widths=tuple(x.size(1) for x in matrices),
        inherited=inherited,
        has_parents=parents is not None,
        outputs=output_class(len(weight)),
        biased=bias is not None,
        tanh=tanh,
        widened=out.dtype != weight.dtype,
    )
    bias = None if bias is None else bias.view(-1, len(weight))
    arguments = matrices, inherited, parents, weight, bias, tanh, out.view(-1, len(weight))
    (library or reference).step_linear(*arguments)


def lstm(
    inputs: Inputs,
    weights: Sequence[Tensor],
    before: tuple[Tensor, Tensor],
    after: tuple[Tensor, Tensor],
    *,
    parents: Tensor | None = None,
    backend: str | None = None,
) -> None:
    """From the parents' (h, c) to their children's. `weights` are an `nn.LSTMCell`'s four."""
    matrices, inherited, parents = _flattened(inputs, parents)
    states = [x.view(-1, x.size(-1)) for x in (*before, *after)]
    library = kernels.choose(
        "step_lstm",
        weights[0],
        backend,
        rows=row_class(len(states[0])),
        widths=tuple(x.size(1) for x in matrices),
        inherited=inherited,
        has_parents=parents is not None,
        size=states[0].size(1),
    )
    (library or reference).step_lstm(matrices, inherited, parents, *weights, *states)


def recurrence(
    input_sums: Tensor,
    weight_hh: Tensor,
    bias_hh: Tensor,
    before: tuple[Tensor, Tensor],
    after: tuple[Tensor, Tensor],
    *,
    backend: str | None = None,
) -> None:
    """`lstm` on states [R, H], given the float32 `input_sums` [R, 4H] that `linear` has made."""
    rows, size = before[0].shape
    library = kernels.choose("step_recurrence", weight_hh, backend, rows=row_class(rows), size=size)
    (library or reference).step_recurrence(input_sums, weight_hh, bias_hh, *before, *after)


def advance_beams(
    logits: Tensor, barred: Tensor, ids: Tensor, end: int, beams: Beams, *, backend: str | None
) -> None:
    fits = logits.size(1) <= _MAX_KERNEL_PLACES
    library = kernels.choose("advance_beams", logits, backend) if fits else None
    (library or reference).advance_beams(logits, barred, ids, end, *beams)


def _flattened(
    inputs: Inputs, parents: Tensor | None
) -> tuple[list[Tensor], tuple[bool, ...], Tensor | None]:
    matrices = [(x.rows if isinstance(x, Inherited) else x).flatten(0, -2) for x in inputs]
    inherited = tuple(isinstance(x, Inherited) for x in inputs)
    return matrices, inherited, None if parents is None else parents.view(-1)
