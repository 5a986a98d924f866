"""The frozen copy of a model that a search runs on."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from cover_fast.model.encoder import CoveREncoder
from cover_fast.model.seq2seq import Seq2Seq
from cover_fast.ops import step
from cover_fast.ops.conv import laid_out


def snapshot(model: Seq2Seq, dtype: torch.dtype, backend: str, *, fixed_shapes: bool) -> Seq2Seq:
    """With `fixed_shapes`, the copy encodes without reading its sentences' lengths on the host."""
    weights = {}
    for name, weight in model.weights().items():
        weights[name] = weight.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)
        if not _is_finite(weights[name]):
            raise ValueError(f"the model's {name} holds NaN or infinity")
    copy: Any = Seq2Seq.skeleton(model.config)
    if model.has_own_decoder:
        copy.decoder = deepcopy(model.decoder)
    copy.load_state_dict(weights, assign=True)
    copy.encoder._backend = copy.encoder.convs.backend = backend
    decoder = copy.decoder
    if decoder.attention is not None:
        decoder.attention.backend = backend
    if fixed_shapes:
        copy.encoder = _FixedShapeEncoder(copy.encoder, backend)
        if decoder.embedding_scale != 1:  # scaled once here, which saves a launch at each step
            tied = decoder.output_matrix
            decoder.output_weight = tied
            decoder.embedding.weight = nn.Parameter(tied.detach() * decoder.embedding_scale)
            decoder.embedding_scale = 1
    return copy.requires_grad_(False).eval()


def _is_finite(weight: Tensor) -> bool:
    return bool(torch.stack(weight.aminmax()).isfinite().all())


class _FixedShapeEncoder(nn.Module):
    """A `CoveREncoder` that a CUDA graph can hold.

    cuDNN must be told the lengths by the host. Here the LSTM runs on through the padding, and each
    sentence's final state is picked out afterwards. A layer takes one launch for the product of all
    its inputs, and then one for each step.
    """

    def __init__(self, encoder: CoveREncoder, backend: str) -> None:
        super().__init__()
        self.encoder, self.backend = encoder, backend
        conv: Any
        for conv in encoder.convs:
            conv.weight = nn.Parameter(laid_out(conv.weight.detach(), encoder.activation, backend))

    def forward(self, x: Tensor, *, lengths: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        encoder = self.encoder
        x = x.transpose(0, 1).contiguous()  # [T, B, E]
        steps, sentences = (torch.arange(size, device=x.device) for size in x.shape[:2])
        backwards = (lengths - 1 - steps[:, None]) % len(x), sentences  # its own inverse
        directions = (False, True) if encoder.bidirectional else (False,)
        weights = iter(encoder.all_weights)
        last_h, last_c = [], []
        for _ in range(encoder.num_layers):
            outputs = []
            for reverse in directions:
                h, c = self._states(x[backwards] if reverse else x, next(weights))
                outputs.append(h[1:][backwards] if reverse else h[1:])
                last_h.append(h[lengths, sentences])
                last_c.append(c[lengths, sentences])
            x = torch.cat(outputs, dim=2)
        memory = encoder.convs(x.transpose(0, 1), lengths, encoder.activation)
        return memory, (torch.stack(last_h), torch.stack(last_c).to(x.dtype))

    def _states(self, x: Tensor, weights: Any) -> tuple[Tensor, Tensor]:
        """h and c [1 + T, B, H] of one layer and direction, starting with zeros."""
        weight_ih, weight_hh, bias_ih, bias_hh = weights
        steps, batch, _ = x.shape
        input_sums = x.new_empty(steps, batch, len(weight_ih), dtype=torch.float32)
        step.linear([x], weight_ih, bias_ih, input_sums, backend=self.backend)
        h = x.new_zeros(1 + steps, batch, self.encoder.hidden_size)
        c = torch.zeros_like(h, dtype=torch.float32)
        for t, sums in enumerate(input_sums):
            before, after = (h[t], c[t]), (h[t + 1], c[t + 1])
            step.recurrence(sums, weight_hh, bias_hh, before, after, backend=self.backend)
        return h, c
