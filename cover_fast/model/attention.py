"""Bahdanau's additive attention."""

import torch
from torch import Tensor, nn

from cover_fast import ops
from cover_fast.ops import reference
from cover_fast.ops.arguments import check_mask, check_shape


class AdditiveAttention(nn.Module):
    """Weights `softmax_j(v . tanh(W query + U memory_j + b))`, and the memory summed by them."""

    # Set to pin a back end, whatever `use_backend` says.
    backend: str | None = None

    def __init__(
        self,
        query_size: int,
        memory_size: int,
        attention_size: int,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.query = nn.Linear(query_size, attention_size, bias=False, device=device, dtype=dtype)
        self.key = nn.Linear(memory_size, attention_size, device=device, dtype=dtype)
        self.v = nn.Parameter(torch.empty(attention_size, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.query.reset_parameters()
        self.key.reset_parameters()
        bound = len(self.v) ** -0.5
        nn.init.uniform_(self.v, -bound, bound)

    def project(self, memory: Tensor, mask: Tensor | None = None) -> Tensor:
        """The keys [B, T, attention_size] of `memory` [B, T, memory_size], once a sentence.

        With `mask` [B, T], whatever stands in masked memory stays out of the gradients.
        """
        if not torch.jit.is_scripting():
            check_shape("memory", memory, "B", "T", self.key.in_features)
            if mask is not None:
                check_mask(mask, memory)
        return self.key(reference.masked(memory, mask))

    def scores(self, query: Tensor, keys: Tensor) -> Tensor:
        """The scores before the softmax, to which any mask, bias or loss can be applied.

        Args:
            query: [B, Q, query_size], for scores [B, Q, T]; or [B, query_size], for [B, T].
            keys: what `project` returned for the memory.
        """
        queries = self._queries(query)
        if not torch.jit.is_scripting():
            scores = ops.additive_scores(queries, keys, self.v, backend=self.backend)
        else:
            scores = reference.additive_scores(queries, keys, self.v)
        return scores[:, 0] if query.dim() == 2 else scores

    def forward(
        self,
        query: Tensor,
        memory: Tensor,
        mask: Tensor | None = None,
        keys: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns the context [B, Q, memory_size] and the weights [B, Q, T].

        Args:
            query: [B, Q, query_size]; or [B, query_size], and then the results have no Q either.
            memory: [B, T, memory_size].
            mask: [B, T] bool, true to attend.
            keys: what `project` returned for this memory.
        """
        queries = self._queries(query)
        if not torch.jit.is_scripting():
            check_shape("memory", memory, query.size(0), "T", self.key.in_features)
        if keys is None:
            keys = self.project(memory, mask)
        if not torch.jit.is_scripting():
            context, weights = ops.additive_attention(
                queries, keys, memory, self.v, mask, backend=self.backend
            )
        else:
            context, weights = reference.additive_attention(queries, keys, memory, self.v, mask)
        return (context[:, 0], weights[:, 0]) if query.dim() == 2 else (context, weights)

    def _queries(self, query: Tensor) -> Tensor:
        """[B, Q, attention_size]."""
        if not torch.jit.is_scripting():
            axes = "B" if query.dim() == 2 else "BQ"
            check_shape("query", query, *axes, self.query.in_features)
        return self.query(query[:, None] if query.dim() == 2 else query)

    @property
    def _scripted_methods(self) -> None:
        """TorchScript compiles every property, and so `scores`, which `forward` does not call.

        With `torch.jit.export` on it, tracing would script the layer too, hooks and all.
        """
        if torch.jit.is_scripting():
            self.scores(torch.empty(0), torch.empty(0))
