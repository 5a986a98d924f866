"""Gradients that can be differentiated again, for ops whose backward kernel cannot."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cover_fast.ops.arguments import without_autocast


def reference_gradients(
    reference: Callable[..., Tensor | tuple[Tensor, ...]],
    inputs: Sequence[Tensor | None],
    grad_outputs: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """Runs `reference` on `inputs` again, and differentiates that with a graph.

    None stands for an input that was left out, or for a gradient of zero.
    """
    # Fresh views, or an input that was computed from another would be counted twice.
    views = {
        i: x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
        for i, x in enumerate(inputs)
        if x is not None
    }
    with without_autocast(views[0].device):
        result = reference(*map(views.get, range(len(inputs))))
        outputs = [result] if isinstance(result, Tensor) else result
        pairs = zip(outputs, grad_outputs, strict=True)
        seeds = [torch.zeros_like(y) if grad is None else grad for y, grad in pairs]
        found = torch.autograd.grad(
            outputs, list(views.values()), seeds, create_graph=True, allow_unused=True
        )
    grads = dict(zip(views, found, strict=True))
    return [grads.get(i) for i in range(len(inputs))]
