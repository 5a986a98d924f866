"""Additive attention: its checks, its choice of kernel and its autograd rule."""

from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cover_fast.ops import kernels, libraries, reference
from cover_fast.ops.arguments import (
    check_mask,
    check_one_device,
    check_shape,
    unify,
    without_autocast,
)
from cover_fast.ops.autograd import reference_gradients


def additive_attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    backend: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Bahdanau's attention: `weights = softmax(v . tanh(query + keys))`, `weights @ values`.

    The kernels never store the [B, Q, T, A] tensor of sums. Masked keys and values may hold
    anything. Their weights are exactly zero, and a sentence masked whole has a context of zero.

    Args:
        query: [B, Q, A]. Q is beams, or target steps.
        keys: [B, T, A].
        values: [B, T, D].
        v: [A].
        mask: [B, T] bool, true to attend.
        backend: for this call, in place of the one in force (see `use_backend`).

    Returns:
        The context [B, Q, D] and the weights [B, Q, T], both differentiable.
    """
    if kernels.is_cpu_inference("additive_attention", query, backend):
        # On one decoding step, the checks below and autograd's wrapper take as long as the kernel.
        # The kernel has checks of its own, and what they refuse is converted or explained below.
        with suppress(RuntimeError, ValueError):
            return libraries.CPU.ops.additive_attention.bare(query, keys, values, v, mask)

    check_shape("query", query, "B", "Q", "A")
    batch, _, width = query.shape
    check_shape("keys", keys, batch, "T", width)
    check_shape("values", values, batch, keys.size(1), "D")
    check_shape("v", v, width)
    query, keys, values, v = unify({"query": query, "keys": keys, "values": values, "v": v})
    if mask is not None:
        check_mask(mask, keys)

    wanted = query.requires_grad or keys.requires_grad or values.requires_grad or v.requires_grad
    training = wanted and torch.is_grad_enabled()
    if training and mask is not None:
        mask = mask.clone()  # so that the caller may change its own before the backward pass
    library = kernels.choose(
        "additive_attention",
        query,
        backend,
        width=width,
        value_width=values.size(2),
        masked=mask is not None,
        training=training,
    )
    run = reference.additive_attention if library is None else library.additive_attention.default
    with without_autocast(query.device):
        return run(query, keys, values, v, mask)


def register_rules(library: Any) -> None:
    """Gives a library's `additive_attention` its fake-tensor and autograd rules."""

    def fake(query: Tensor, keys: Tensor, values: Tensor, v: Tensor, mask: Tensor | None) -> Any:
        check_one_device(query, keys, values, v, mask)
        batch, queries, _ = query.shape
        _, steps, value_width = values.shape
        return query.new_empty(batch, queries, value_width), query.new_empty(batch, queries, steps)

    def fake_backward(*arguments: Any) -> Any:
        check_one_device(*arguments[:-1])
        query, *others, _mask, query_only = arguments[3:]
        grads = (x.new_empty(0 if query_only else x.shape) for x in others)
        return query.new_empty(query.shape), *grads

    def save(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(output[1], *inputs)

    def backward(ctx: Any, *grad_outputs: Tensor) -> Any:
        weights, *inputs, mask = ctx.saved_tensors
        if torch.is_grad_enabled():
            run = partial(reference.additive_attention, mask=mask)
            return *reference_gradients(run, inputs, grad_outputs), None
        kernel = library.additive_attention_backward.default
        return *kernel(*grad_outputs, weights, *inputs, mask, False), None

    torch.library.register_fake(library.additive_attention.default, fake)
    torch.library.register_fake(library.additive_attention_backward.default, fake_backward)
    torch.library.register_autograd(
        library.additive_attention.default, backward, setup_context=save
    )


libraries.on_load(register_rules)
