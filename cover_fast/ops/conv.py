"""The residual convolution stack: its checks, its choice of kernel and its autograd rule."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cover_fast.config import ACTIVATIONS, check_activation
from cover_fast.ops import kernels, libraries, reference
from cover_fast.ops.arguments import (
    check_one_device,
    check_shape,
    checked_lengths,
    is_autocasting,
    unify,
    without_autocast,
)
from cover_fast.ops.autograd import reference_gradients
from cover_fast.ops.devices import sent_to
from cover_fast.ops.packing import present


def conv_stack(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor | Sequence[int] | None = None,
    *,
    activation: str = "relu",
    causal: bool = False,
    backend: str | None = None,
) -> Tensor:
    """Applies `x = x + activation(conv1d(x, weight, bias))` once for each weight.

    Positions past a sentence's end count as zero before and after every layer, whatever they hold,
    so a sentence gives the same result alone and in any batch.

    Args:
        x: [B, T, C].
        weights: each [C, C, K] as in `nn.Conv1d`, with K odd.
        biases: each [C].
        lengths: [B] integers from 0 to T, in any order, on any device. None means T for all.
        activation: `relu`, `tanh` or `sigmoid`.
        causal: puts all the padding on the left, so that no output depends on a later input.
        backend: for this call, in place of the one in force (see `use_backend`).

    Returns:
        [B, T, C], zero past each length.
    """
    check_activation(activation)
    x, *parameters = unify(_checked_tensors(x, weights, biases))
    if lengths is not None:
        lengths = sent_to(x.device, checked_lengths(lengths, x.size(0), x.size(1)))
        if not parameters:
            return reference.masked(x, reference.length_mask(lengths, x.size(1)))

    with without_autocast(x.device):
        for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
            options = {"ragged": lengths is not None, "training": _is_training(x, weight, bias)}
            library = _library(weight, activation, backend, causal=causal, **options)
            if library is None:
                x = reference.conv_layer(x, weight, bias, lengths, activation, causal)
            else:
                x = _on_kernel(library, x, weight, bias, lengths, activation, causal)
    return x


def packed_conv_stack(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    lengths: Tensor,
    activation: str,
) -> Tensor:
    """`conv_stack` on packed rows [N, C] (see `packing`), which only the CPU kernel takes."""
    for weight, bias in zip(weights, biases, strict=True):
        if is_autocasting(x.device):
            weight, bias = weight.float(), bias.float()
        x = _on_kernel(libraries.CPU.ops, x, weight, bias, lengths, activation, False)
    return x


def laid_out(weight: Tensor, activation: str, backend: str | None) -> Tensor:
    """`weight` with the strides that its kernel reads, for inference on batches with lengths.

    The Triton kernel reads one tap at a time, and copies any other layout at each call.
    """
    library = _library(weight, activation, backend, causal=False, ragged=True, training=False)
    if library is not libraries.TRITON.ops:
        return weight
    return weight.permute(2, 0, 1).contiguous().permute(1, 2, 0)


def _library(weight: Tensor, activation: str, backend: str | None, **options: bool) -> Any:
    sizes = {"width": weight.size(0), "taps": weight.size(2)}
    return kernels.choose("conv_layer", weight, backend, **sizes, activation=activation, **options)


def _is_training(x: Tensor, weight: Tensor, bias: Tensor) -> bool:
    wanted = x.requires_grad or weight.requires_grad or bias.requires_grad
    return wanted and torch.is_grad_enabled()


def _on_kernel(
    library: Any,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    lengths: Tensor | None,
    activation: str,
    causal: bool,
) -> Tensor:
    training = _is_training(x, weight, bias)
    inputs = x, weight, bias, lengths, ACTIVATIONS.index(activation), training, causal
    if torch.compiler.is_compiling():
        return library.conv_layer.default(*inputs)[0]
    # Torch's wrapper for the op's autograd rule can take longer than a small layer's kernel.
    return _Layer.apply(library, *inputs) if training else library.conv_layer.bare(*inputs)[0]


class _Layer(torch.autograd.Function):
    """The op's autograd rule, around its bare overload."""

    @staticmethod
    def forward(ctx: Any, library: Any, *inputs: Any) -> Tensor:
        y, slope = library.conv_layer.bare(*inputs)
        _save(ctx, library, inputs, slope)
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_gradients(ctx, grad_y)


def _save(ctx: Any, library: Any, inputs: Sequence[Any], slope: Tensor) -> None:
    x, weight, bias, lengths, activation, _, ctx.causal = inputs
    ctx.library, ctx.activation = library, ACTIVATIONS[activation]
    ctx.save_for_backward(x, weight, bias, lengths, slope)
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad_y: Tensor | None, _: None = None) -> tuple[Tensor | None, ...]:
    x, weight, bias, lengths, slope = ctx.saved_tensors
    if grad_y is None:
        return (None,) * 7
    if torch.is_grad_enabled():
        run = partial(_reference, lengths=lengths, activation=ctx.activation, causal=ctx.causal)
        grads = reference_gradients(run, (x, weight, bias), (grad_y,))
    else:
        with without_autocast(x.device):
            kernel = ctx.library.conv_layer_backward.default
            grads = kernel(grad_y, slope, x, weight, lengths, ctx.causal)
    return *grads, None, None, None, None


def _reference(
    x: Tensor, weight: Tensor, bias: Tensor, lengths: Any, activation: str, causal: bool
) -> Tensor:
    """On a padded batch or on packed rows."""
    if x.dim() == 3:
        return reference.conv_layer(x, weight, bias, lengths, activation, causal)
    places = present(lengths)
    padded = x.new_zeros(*places.shape, x.size(1)).index_put((places,), x).transpose(0, 1)
    y = reference.conv_layer(padded, weight, bias, lengths, activation, causal)
    return y.transpose(0, 1)[places]


def _checked_tensors(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]
) -> dict[str, Tensor]:
    check_shape("x", x, "B", "T", "C")
    channels = x.size(2)
    if channels == 0:
        raise ValueError(f"x must have at least one channel, got {list(x.shape)}")
    if len(weights) != len(biases):
        raise ValueError(f"biases must number {len(weights)} like weights, got {len(biases)}")
    tensors = {"x": x}
    for i, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        check_shape(f"weights[{i}]", weight, channels, channels, "K")
        check_shape(f"biases[{i}]", bias, channels)
        if weight.size(2) % 2 == 0:
            raise ValueError(f"weights[{i}] must have an odd kernel size, got {weight.size(2)}")
        tensors[f"weights[{i}]"], tensors[f"biases[{i}]"] = weight, bias
    return tensors


def register_rules(library: Any) -> None:
    """Gives a library's `conv_layer` its fake-tensor and autograd rules.

    The op's second result is the activation's slope, kept for the backward kernel on request.
    """

    def fake(
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        lengths: Any,
        _activation: int,
        keep: bool,
        causal: bool = False,
    ) -> Any:
        check_one_device(x, weight, bias, lengths)
        return x.new_empty(x.shape), x.new_empty(x.shape if keep else 0)

    def fake_backward(
        grad_y: Tensor, slope: Tensor, x: Tensor, weight: Tensor, lengths: Any, causal: bool = False
    ) -> Any:
        check_one_device(grad_y, slope, x, weight, lengths)
        return x.new_empty(x.shape), x.new_empty(weight.shape), x.new_empty(x.size(-1))

    def save(ctx: Any, inputs: Any, output: Any) -> None:
        _save(ctx, library, inputs, output[1])
        ctx.mark_non_differentiable(output[1])

    torch.library.register_fake(library.conv_layer.default, fake)
    torch.library.register_fake(library.conv_layer.bare, fake)
    torch.library.register_fake(library.conv_layer_backward.default, fake_backward)
    torch.library.register_autograd(library.conv_layer.default, _gradients, setup_context=save)


libraries.on_load(register_rules)
