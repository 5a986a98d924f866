"""A recurrent layer on the CPU kernel: the loop over its layers, and the op's rules.

The op is one direction of one layer. It has places for `h` and `c`. A cell without `c` takes None
for it, and gives an empty tensor.
"""

import importlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cover_fast.ops import kernels, reference
from cover_fast.ops.arguments import check_one_device
from cover_fast.ops.autograd import reference_gradients
from cover_fast.ops.cells import CELL_NUMBERS, CELLS, Cell
from cover_fast.ops.dropout import dropout
from cover_fast.ops.libraries import CPU
from cover_fast.ops.mixed_precision import autocasts_on_kernels
from cover_fast.ops.packing import present
from cover_fast.system.backend import BackendError, resolve_backend


def has_kernel(layer: nn.RNNBase, x: Tensor, backend: str | None) -> bool:
    """Whether our kernel serves `layer` on `x`. On a GPU, cuDNN is the kernel."""
    if not kernels.KERNELS["recurrent_layer"].get(x.device.type):
        return False
    weight: Any = layer.weight_hh_l0
    if kernels.choose("recurrent_layer", weight, backend) is None:
        return False
    if layer.proj_size and resolve_backend(backend) == "fused":
        raise BackendError("the fused back end cannot run an LSTM with proj_size on the CPU")
    # Torch has the words for an input of the wrong shape.
    return not layer.proj_size and x.dim() in (2, 3) and x.size(-1) == layer.input_size


def run_layers(
    layer: nn.RNNBase, x: Tensor, lengths: Tensor, first: Sequence[Tensor] | None
) -> tuple[Tensor, list[Tensor]]:
    """The outputs and last states of `layer` on the packed rows `x`, which are float32."""
    number, directions = CELL_NUMBERS[layer.mode], 2 if layer.bidirectional else 1
    bfloat16, kernel = autocasts_on_kernels(), CPU.ops.recurrent_layer.default
    # Read anew at each call, since a parametrization or `functional_call` may supply them.
    all_weights = layer.all_weights
    last: list[list[Tensor]] = []
    for depth in range(layer.num_layers):
        if depth and layer.training and layer.dropout:
            x = dropout(x, layer.dropout)
        outputs = []
        for direction in range(directions):
            index = depth * directions + direction
            states = [state[index] for state in first or ()]
            tensors = *_padded(states, 2), *_padded(all_weights[index], 4)
            training = torch.is_grad_enabled() and any(
                t is not None and t.requires_grad for t in (x, *tensors)
            )
            y, *states, _ = kernel(x, lengths, *tensors, number, direction == 1, training, bfloat16)
            outputs.append(y)
            last.append(states[: CELLS[number].states])
        x = torch.cat(outputs, dim=1) if directions == 2 else outputs[0]
    return x, [torch.stack(states) for states in zip(*last, strict=True)]


def _padded(tensors: Sequence[Tensor], count: int) -> list[Tensor | None]:
    return [*tensors, *[None] * (count - len(tensors))]


def _in_reference(
    x: Tensor, *tensors: Any, cell: Cell, lengths: Tensor, reverse: bool
) -> tuple[Tensor, ...]:
    """What the op computes, from its two first states and its four weights."""
    zeros = x.new_zeros(len(lengths), tensors[3].size(1))
    first = [zeros if state is None else state for state in tensors[: cell.states]]
    sizes = present(lengths).sum(1).tolist()
    return reference.recurrent_layer(cell.step, x, sizes, first, *tensors[2:], reverse=reverse)


def _state_shapes(number: int, lengths: Tensor, weight_hh: Tensor) -> list[tuple[int, ...]]:
    shape = lengths.size(0), weight_hh.size(1)
    return [shape, shape if CELLS[number].states == 2 else (0,)]


def _fake(x: Tensor, lengths: Tensor, *others: Any) -> Any:
    *tensors, number, _reverse, save, _bfloat16 = others
    check_one_device(x, lengths, *tensors)
    weight_hh = tensors[3]
    rows, size = x.size(0), weight_hh.size(1)
    per_unit = importlib.import_module(CPU.module).saved_per_unit(number)
    saved = (rows, per_unit * size) if save else (0,)
    shapes = (rows, size), *_state_shapes(number, lengths, weight_hh), saved
    return tuple(map(x.new_empty, shapes))


def _fake_backward(*arguments: Any) -> Any:
    *tensors, number, _reverse, for_x, for_weights, _bfloat16 = arguments
    check_one_device(*tensors)
    x, lengths, _, weight_ih, weight_hh = tensors[4:]
    bias = weight_hh.shape[:1]
    weights = [weight_ih.shape, weight_hh.shape, bias, bias] if for_weights else [(0,)] * 4
    shapes = x.shape if for_x else (0,), *_state_shapes(number, lengths, weight_hh), *weights
    return tuple(map(x.new_empty, shapes))


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    *tensors, ctx.number, ctx.reverse, _, ctx.bfloat16 = inputs
    ctx.save_for_backward(output[3], *tensors)
    ctx.mark_non_differentiable(*output[1 + CELLS[ctx.number].states :])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, *grads: Any) -> Any:
    saved, x, lengths, h_0, c_0, *weights = ctx.saved_tensors
    needed, cell = ctx.needs_input_grad, CELLS[ctx.number]
    if torch.is_grad_enabled():
        run = partial(_in_reference, cell=cell, lengths=lengths, reverse=ctx.reverse)
        grad_x, *others = reference_gradients(
            run, (x, h_0, c_0, *weights), grads[: 1 + cell.states]
        )
    else:
        inputs = saved, x, lengths, h_0, *weights[:2], ctx.number, ctx.reverse
        grad_x, *others = CPU.ops.recurrent_layer_backward.default(
            *grads[:3], *inputs, needed[0], any(needed[4:8]), ctx.bfloat16
        )
    found = grad_x, None, *others, None, None, None, None
    return tuple(grad if wanted else None for grad, wanted in zip(found, needed, strict=True))


if not CPU.problem:
    torch.library.register_fake(CPU.ops.recurrent_layer.default, _fake)
    torch.library.register_fake(CPU.ops.recurrent_layer_backward.default, _fake_backward)
    torch.library.register_autograd(CPU.ops.recurrent_layer.default, _backward, setup_context=_save)
