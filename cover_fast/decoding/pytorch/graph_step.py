"""One step of beam search on tensors that never change their shape or address.

It asks the device nothing, so a CUDA graph can hold it. `Decoder.step` and `beam.py` define what it
computes.
"""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cover_fast.config import END, START
from cover_fast.model.decoder import Decoder, Memory
from cover_fast.ops import kernels, reference
from cover_fast.ops.lstm import State
from cover_fast.ops.reference import Beams

# The kernel gives each place in a beam one lane of a warp.
_MAX_KERNEL_PLACES = 32


class Shape(NamedTuple):
    """What a graph is captured for."""

    sentences: int
    source_length: int
    places: int
    keeps_attention: bool

    @classmethod
    def fitting(cls, sentences: int, length: int, places: int, keeps_attention: bool) -> "Shape":
        """Batches grow by halves and thirds. Lengths double, since masked steps cost little."""
        power = 1 << (sentences - 1).bit_length()
        rounded = power * 3 // 4 if sentences <= power * 3 // 4 else power
        return cls(rounded, max(16, 1 << (length - 1).bit_length()), places, keeps_attention)


class Step:
    """The state of a search, and `advance`, which takes it one token further in place.

    `h` and `c` are never reordered: row i of the beams continues from their row `parents[i]`.
    """

    def __init__(self, decoder: Decoder, shape: Shape, listed: bool, backend: str) -> None:
        self.decoder, like = decoder, decoder.output_bias
        self._cell_ops = kernels.choose("beam_cell", like, backend) or reference
        self._beam_ops: Any = reference
        if shape.places <= _MAX_KERNEL_PLACES:
            self._beam_ops = kernels.choose("advance_beams", like, backend) or reference

        self._cells: list[Any] = list(decoder.cells)
        self._biases = [cell.bias_ih + cell.bias_hh for cell in self._cells]
        hidden, vocabulary = self._cells[0].hidden_size, len(like)
        memory_size = self._cells[0].input_size - decoder.embedding.embedding_dim
        batch, length, places, keeps_attention = shape

        def flags(*size: int) -> Tensor:
            return like.new_zeros(size, dtype=torch.bool)

        steps = 1 if decoder.attention is None else length
        values, keys = (like.new_zeros(batch, steps, width) for width in (memory_size, hidden))
        self._memory = Memory(values, keys, flags(batch, steps))
        self._h = like.new_zeros(len(self._cells), batch * places, hidden)
        self._c = torch.zeros_like(self._h, dtype=torch.float32)
        self.beams = Beams.start(like.new_zeros(batch, dtype=torch.int64), places)
        self.banned = flags(vocabulary)
        self.unlisted = flags(batch, 1, vocabulary) if listed else None
        self.attention = self._c.new_zeros(batch, places, length) if keeps_attention else None

    def start(self, memory: Memory, state: State, limits: Tensor) -> None:
        """Takes in a batch, which may be smaller than the shape. The spare rows stay empty."""
        count, length, _ = memory.values.shape
        batch, places = self.beams.totals.shape
        self._memory.values[:count, :length] = memory.values
        if self.decoder.attention is not None:
            self._memory.keys[:count, :length] = memory.keys
            self._memory.mask.zero_()[:count, :length] = memory.mask
        for ours, first in zip((self._h, self._c), state, strict=True):
            ours.unflatten(1, (batch, places))[:, :count] = first[:, :, None]
        fresh = Beams.start(F.pad(limits, (0, batch - count)), places)
        for ours, first in zip(self.beams, fresh, strict=True):
            ours.copy_(first)
        self.beams.tokens.fill_(START)

    def advance(self) -> None:
        decoder, memory, beams = self.decoder, self._memory, self.beams
        parents, places = beams.parents.view(-1), beams.parents.size(1)
        e = decoder.embedding(beams.tokens)  # [B, K, E]
        if decoder.embedding_scale != 1:
            e *= decoder.embedding_scale
        if decoder.attention is None:
            context = memory.values.expand(-1, places, -1)
        else:
            s = F.embedding(beams.parents, self._h[-1])
            context, weights = decoder.attention(s, memory.values, memory.mask, keys=memory.keys)
            if self.attention is not None:
                self.attention.copy_(weights)

        x = torch.cat([e, context], dim=2).flatten(0, 1)  # [B * K, E + D]
        layers = zip(self._cells, self._biases, self._h, self._c, self._c.clone(), strict=True)
        for cell, bias, h, c, previous_c in layers:
            gates, recurrent = F.linear(x, cell.weight_ih, bias), F.linear(h, cell.weight_hh)
            self._cell_ops.beam_cell(gates, recurrent, previous_c, parents, h, c)
            x = h
        joined = torch.cat([x.unflatten(0, (-1, places)), context, e], dim=2)
        logits = decoder.logits(decoder.readout(joined).tanh_())  # [B, K, V]
        if self.unlisted is not None:
            logits.masked_fill_(self.unlisted, -math.inf)
        self._beam_ops.advance_beams(logits, self.banned, END, *beams)
