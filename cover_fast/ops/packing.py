"""Batches as packed rows, the form in which a recurrent layer takes them.

The layout is that of a `PackedSequence`: sentences stand longest first, and the rows hold the first
token of each, then the second of each that has one, and so on. Here a sentence may be empty.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from cover_fast.ops.arguments import checked_lengths
from cover_fast.ops.devices import sent_to


def present(lengths: Tensor) -> Tensor:
    """[T, B], true where a sentence has a token. Packed rows are the true places, in order."""
    return torch.arange(max([0, *lengths.tolist()]), device="cpu")[:, None] < lengths


class Packing:
    """Packs any input of a recurrent layer, and gives results back in the input's own form.

    Attributes:
        rows: [N, C], the input's tokens.
        lengths: [B], longest first.
        shape: (B,), or () for one sequence that is not in a batch.
    """

    def __init__(
        self,
        input: Tensor | PackedSequence,
        lengths: Tensor | Sequence[int] | None,
        batch_first: bool,
    ) -> None:
        self._input = input
        self._order: Tensor | None = None  # the input's sentences, longest first
        self._places: Tensor | None = None  # of the rows in the flattened input, if it has padding
        if isinstance(input, PackedSequence):
            sizes = input.batch_sizes
            self.lengths = (torch.arange(int(sizes[0]), device="cpu")[:, None] < sizes).sum(1)
            self.rows, self._order = input.data, input.sorted_indices
            self.shape = self.lengths.shape
            return

        self._batch_first = batch_first and input.dim() == 3
        by_step = input.transpose(0, 1) if self._batch_first else input
        self.shape = by_step.shape[1:-1]
        steps, batch = by_step.size(0), self.shape.numel()
        if lengths is None:
            self.lengths = torch.full((batch,), steps, device="cpu")
        else:
            self.lengths = checked_lengths(lengths, batch, steps)
        if lengths is None or self.lengths.tolist() == [steps] * batch:
            self.rows = by_step.flatten(0, -2)
            return
        self.lengths, order = self.lengths.sort(descending=True, stable=True)
        step, rank = present(self.lengths).nonzero(as_tuple=True)
        sentence = order[rank]
        places = sentence * steps + step if self._batch_first else step * batch + sentence
        self._order, self._places = sent_to(input.device, order), sent_to(input.device, places)
        self.rows = input.flatten(0, -2).index_select(0, self._places)

    def unpack(self, rows: Tensor) -> Any:
        """With zeros for padding. A tensor need not be contiguous."""
        if isinstance(self._input, PackedSequence):
            return self._input._replace(data=rows)
        shape, width = self._input.shape[:-1], rows.size(1)
        if self._places is not None:
            rows = rows.new_zeros(shape.numel(), width).index_copy_(0, self._places, rows)
        elif self._batch_first and shape[0] != 1:
            return rows.view(shape[1], shape[0], width).transpose(0, 1)
        return rows.view(*shape, width)

    def sort(self, state: Tensor) -> Tensor:
        """From the shape and order of the input's `hx` to [L, B, H], longest first."""
        if not self.shape:
            return state[:, None]
        return state if self._order is None else state.index_select(1, self._order)

    def unsort(self, state: Tensor) -> Tensor:
        if not self.shape:
            return state[:, 0]
        return state if self._order is None else state.index_select(1, self._order.argsort())
