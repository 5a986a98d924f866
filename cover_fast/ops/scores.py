"""The scores of additive attention alone: their checks, their kernel and their autograd rule."""

from typing import Any

import torch
from torch import Tensor

from cover_fast.ops import kernels, libraries, reference
from cover_fast.ops.arguments import check_one_device, check_shape, unify, without_autocast
from cover_fast.ops.autograd import reference_gradients


def additive_scores(
    query: Tensor, keys: Tensor, v: Tensor, *, backend: str | None = None
) -> Tensor:
    """`v . tanh(query + keys)` for every query and key, to take any mask, bias or loss.

    The kernels never store the [B, Q, T, A] tensor of sums.

    Args:
        query: [B, Q, A], or [B, A].
        keys: [B, T, A].
        v: [A].
        backend: for this call, in place of the one in force (see `use_backend`).

    Returns:
        The scores before any softmax: [B, Q, T], or [B, T].
    """
    if isinstance(query, Tensor) and query.dim() == 2:
        return additive_scores(query[:, None], keys, v, backend=backend)[:, 0]
    check_shape("query", query, "B", "Q", "A")
    batch, _, width = query.shape
    check_shape("keys", keys, batch, "T", width)
    check_shape("v", v, width)
    query, keys, v = unify({"query": query, "keys": keys, "v": v})

    wanted = query.requires_grad or keys.requires_grad or v.requires_grad
    training = wanted and torch.is_grad_enabled()
    library = kernels.choose("additive_scores", query, backend, width=width, training=training)
    run = reference.additive_scores if library is None else library.additive_scores.default
    with without_autocast(query.device):
        return run(query, keys, v)


def register_rules(library: Any) -> None:
    """Gives a library's `additive_scores` its fake-tensor and autograd rules."""

    def fake(query: Tensor, keys: Tensor, v: Tensor) -> Tensor:
        check_one_device(query, keys, v)
        return query.new_empty(*query.shape[:2], keys.size(1))

    def fake_backward(grad_scores: Tensor, *inputs: Tensor) -> Any:
        check_one_device(grad_scores, *inputs)
        return tuple(x.new_empty(x.shape) for x in inputs)

    def save(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    def backward(ctx: Any, grad_scores: Tensor) -> Any:
        if torch.is_grad_enabled():
            return tuple(
                reference_gradients(reference.additive_scores, ctx.saved_tensors, [grad_scores])
            )
        return library.additive_scores_backward.default(grad_scores, *ctx.saved_tensors)

    torch.library.register_fake(library.additive_scores.default, fake)
    torch.library.register_fake(library.additive_scores_backward.default, fake_backward)
    torch.library.register_autograd(library.additive_scores.default, backward, setup_context=save)


libraries.on_load(register_rules)
