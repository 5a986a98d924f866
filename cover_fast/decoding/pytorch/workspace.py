"""The tensors of a search, and its start and its step, neither of which ever asks the host."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cover_fast.config import PAD
from cover_fast.decoding.pytorch.beam import Beam
from cover_fast.decoding.pytorch.candidates import Candidates
from cover_fast.decoding.pytorch.decoder import Decoder, Ensemble
from cover_fast.model.seq2seq import Seq2Seq


class Shape(NamedTuple):
    """All that decides the sizes of a search's tensors."""

    sentences: int
    source_length: int
    places: int
    max_steps: int
    columns: int
    shortlisted: bool
    per_hypothesis: bool  # whether each hypothesis has barred tokens of its own

    def bucket(self, vocabulary: int) -> "Shape":
        """A slightly larger shape, so that a few graphs serve all batches."""
        return self._replace(
            sentences=_rounded(self.sentences),
            source_length=_rounded(max(self.source_length, 16)),
            max_steps=_rounded(max(self.max_steps, 256)),
            columns=min(_rounded(self.columns), vocabulary),
        )


def _rounded(size: int) -> int:
    """Up to a power of two, or to three quarters of one."""
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if size <= power * 3 // 4 else power


class Workspace:
    def __init__(self, models: list[Seq2Seq], shape: Shape, backend: str) -> None:
        device = models[0].embedding.weight.device
        sentences, length, places, max_steps, columns, shortlisted, per_hypothesis = shape

        def flags(rows: int) -> Tensor:
            return torch.zeros(rows, columns, dtype=torch.bool, device=device)

        self._source = torch.zeros(sentences, length, dtype=torch.int64, device=device)
        self._ids = torch.arange(columns, device=device)
        self._listed = flags(sentences) if shortlisted else None
        self.barred = flags(sentences * places if per_hypothesis else 1)
        decoders = [Decoder(model, (sentences, places, columns), backend) for model in models]
        self._decoder = decoders[0] if len(decoders) == 1 else Ensemble(decoders)
        self.beam = Beam(sentences, places, max_steps, device, backend)

    def load(self, sources: Sequence[Sequence[int]], candidates: Candidates) -> None:
        """Takes in a batch from the host. It may be smaller than the shape."""
        padded = np.full(self._source.shape, PAD)
        for row, source in zip(padded, sources, strict=False):
            row[: len(source)] = source
        self._source.copy_(torch.from_numpy(padded))
        if self._listed is not None and candidates.listed is not None:
            sentences, columns = candidates.listed.shape
            self._ids[:columns] = torch.from_numpy(candidates.ids)
            self._listed.zero_()
            self._listed[:sentences, :columns] = torch.from_numpy(candidates.listed)

    def start(self) -> None:
        self._decoder.start(self._source, self._ids, self._listed)
        self.beam.start()

    def step(
        self, odd: bool, draw: Callable[[Tensor, Tensor], Tensor] | None = None
    ) -> Tensor | None:
        """Takes every hypothesis one token further, and returns the attention."""
        logits, attention = self._decoder.step(self.beam.books.tokens, self.beam.books.parents, odd)
        barred = self.barred if draw is None else draw(logits, self.barred)
        self.beam.advance(logits, barred, self._ids)
        return attention
