"""Gradients that can be differentiated again, for ops whose backward kernel cannot."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cover_fast.ops.arguments import without_autocast


def reference_gradients(
    reference: Callable[..., Tensor | tuple[Tensor, ...]],
    inputs: Sequence[Tensor],
    grad_outputs: Sequence[Tensor],
) -> list[Tensor | None]:
    """Runs `reference` on `inputs` again, and differentiates that with a graph."""
    # Fresh views, or an input that was computed from another would be counted twice.
    views = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in inputs]
    with without_autocast(inputs[0].device):
        outputs = reference(*views)
        return list(
            torch.autograd.grad(outputs, views, grad_outputs, create_graph=True, allow_unused=True)
        )
