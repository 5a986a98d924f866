"""Bahdanau's additive attention."""

import torch
from torch import Tensor, nn

from cover_fast import ops
from cover_fast.ops.arguments import check_mask, check_shape
from cover_fast.ops.reference import keep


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
        check_shape("memory", memory, "B", "T", self.key.in_features)
        if mask is not None:
            check_mask(mask, memory)
        return self.key(keep(memory, mask))

    def forward(
        self,
        query: Tensor,
        memory: Tensor,
        mask: Tensor | None = None,
        *,
        keys: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns the context [B, Q, memory_size] and the weights [B, Q, T].

        Args:
            query: [B, Q, query_size]; or [B, query_size], and then the results have no Q either.
            memory: [B, T, memory_size].
            mask: [B, T] bool, true to attend.
            keys: what `project` returned for this memory.
        """
        if query.dim() == 2:
            check_shape("query", query, "B", self.query.in_features)
            context, weights = self.forward(query[:, None], memory, mask, keys=keys)
            return context[:, 0], weights[:, 0]
        check_shape("query", query, "B", "Q", self.query.in_features)
        check_shape("memory", memory, query.size(0), "T", self.key.in_features)
        keys = self.project(memory, mask) if keys is None else keys
        return ops.additive_attention(
            self.query(query), keys, memory, self.v, mask, backend=self.backend
        )
