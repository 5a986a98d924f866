"""An `nn.LSTM` on the CPU kernel: its layers, the op's definition and its autograd rule."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cover_fast.ops import kernels, reference
from cover_fast.ops.arguments import check_one_device
from cover_fast.ops.autograd import reference_gradients
from cover_fast.ops.dropout import dropout
from cover_fast.ops.libraries import CPU
from cover_fast.ops.mixed_precision import autocasts_on_kernels
from cover_fast.ops.packing import present

State = tuple[Tensor, Tensor]


def has_kernel(lstm: nn.LSTM, x: Tensor, weight: Tensor, backend: str | None) -> bool:
    """Whether the kernel serves `lstm` on `x`. Torch's LSTM runs, or refuses, all the rest."""
    return (
        bool(kernels.KERNELS["lstm_layer"].get(x.device.type))
        and weight.dtype == torch.float32
        and not lstm.proj_size
        and kernels.choose("lstm_layer", weight, backend) is CPU.ops
        and x.dim() in (2, 3)
        and x.size(-1) == lstm.input_size
    )


def packed_lstm(
    lstm: nn.LSTM, x: Tensor, lengths: Tensor, hx: State | None
) -> tuple[Tensor, State]:
    """The outputs and last states of `lstm` on the packed rows `x`, which are float32."""
    suffixes = ("", "_reverse") if lstm.bidirectional else ("",)
    bfloat16 = autocasts_on_kernels()
    last: list[list[Tensor]] = []
    for layer in range(lstm.num_layers):
        if layer and lstm.training and lstm.dropout:
            x = dropout(x, lstm.dropout)
        outputs = []
        for suffix in suffixes:
            first = (None, None) if hx is None else (hx[0][len(last)], hx[1][len(last)])
            tensors = (*first, *_weights(lstm, f"l{layer}{suffix}"))
            training = torch.is_grad_enabled() and any(
                t is not None and t.requires_grad for t in (x, *tensors)
            )
            y, *state, _, _ = CPU.ops.lstm_layer.default(
                x, lengths, *tensors, bool(suffix), training, bfloat16
            )
            outputs.append(y)
            last.append(state)
        x = torch.cat(outputs, dim=1) if lstm.bidirectional else outputs[0]
    h_n, c_n = map(torch.stack, zip(*last, strict=True))
    return x, (h_n, c_n)


def _weights(lstm: nn.LSTM, layer: str) -> list[Tensor | None]:
    """Read anew at each call, since a parametrization or `functional_call` may supply them."""
    names = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]
    return [getattr(lstm, f"{name}_{layer}", None) for name in names]


def _in_reference(
    x: Tensor, h: Tensor | None, c: Tensor | None, *weights: Any, lengths: Tensor, reverse: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """What the op `lstm_layer` computes."""
    zeros = x.new_zeros(len(lengths), weights[1].size(1))
    first = zeros if h is None else h, zeros if c is None else c
    sizes = present(lengths).sum(1).tolist()
    return reference.lstm_layer(x, sizes, *first, *weights, reverse=reverse)


def _fake(x: Tensor, lengths: Tensor, *others: Any) -> Any:
    *tensors, _reverse, keep_gates, _bfloat16 = others
    check_one_device(x, lengths, *tensors)
    rows, batch, size = x.size(0), lengths.size(0), tensors[3].size(1)
    kept = [(rows, 4 * size), (rows, size)] if keep_gates else [(0,), (0,)]
    return tuple(map(x.new_empty, [(rows, size), (batch, size), (batch, size), *kept]))


def _fake_backward(*arguments: Any) -> Any:
    *tensors, _reverse, for_x, for_weights, _bfloat16 = arguments
    check_one_device(*tensors)
    x, lengths, _, weight_ih, weight_hh = tensors[5:]
    state = lengths.size(0), weight_hh.size(1)
    weights = [weight_ih.shape, weight_hh.shape, weight_hh.shape[:1]] if for_weights else [(0,)] * 3
    return tuple(map(x.new_empty, [x.shape if for_x else (0,), state, state, *weights]))


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    *tensors, ctx.reverse, _, ctx.bfloat16 = inputs
    ctx.save_for_backward(*output[3:], *tensors)
    ctx.mark_non_differentiable(*output[3:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, *grads: Any) -> Any:
    gates, previous_c, x, lengths, h_0, c_0, *weights = ctx.saved_tensors
    needed = ctx.needs_input_grad
    if torch.is_grad_enabled():
        run = partial(_in_reference, lengths=lengths, reverse=ctx.reverse)
        grad_x, *others = reference_gradients(run, (x, h_0, c_0, *weights), grads[:3])
    else:
        inputs = gates, previous_c, x, lengths, h_0, *weights[:2]
        grad_x, *others = CPU.ops.lstm_layer_backward.default(
            *grads[:3], *inputs, ctx.reverse, needed[0], any(needed[4:8]), ctx.bfloat16
        )
        others.append(others[-1].clone())  # the two biases have equal gradients
    found = grad_x, None, *others, None, None, None
    return tuple(grad if wanted else None for grad, wanted in zip(found, needed, strict=True))


if not CPU.problem:
    torch.library.register_fake(CPU.ops.lstm_layer.default, _fake)
    torch.library.register_fake(CPU.ops.lstm_layer_backward.default, _fake_backward)
    torch.library.register_autograd(CPU.ops.lstm_layer.default, _backward, setup_context=_save)
