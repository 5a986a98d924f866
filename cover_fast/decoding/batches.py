"""Fixed batches for the PyTorch search. The native engine forms and refills its own."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cover_fast.decoding.hypothesis import Decoded
from cover_fast.decoding.options import Request, SearchOptions

if TYPE_CHECKING:
    from cover_fast.decoding.pytorch.search import PyTorchSearch

# Whatever `batch_size` says, a batch stays within these.
_MAX_BEAMS, _MAX_TOKENS = 2048, 16_384


class BatchedSearch:
    def __init__(self, backend: "PyTorchSearch") -> None:
        self.backend = backend

    def search(self, requests: list[Request], options: SearchOptions) -> list[list[Decoded]]:
        results: list[list[Decoded]] = [[] for _ in requests]
        lengths = [len(request.source) for request in requests]
        for batch in _batches(lengths, min(options.batch_size, _MAX_BEAMS // options.beam_size)):
            found = self.backend.search([requests[i] for i in batch], options)
            for i, hypotheses in zip(batch, found, strict=True):
                results[i] = hypotheses
        return results

    def score(
        self, sources: list[list[int]], targets: list[list[int]], options: SearchOptions
    ) -> list[float]:
        lengths = [max(len(s), len(t)) for s, t in zip(sources, targets, strict=True)]
        scores = [0.0] * len(lengths)
        for batch in _batches(lengths, min(options.batch_size, _MAX_BEAMS)):
            pairs = [sources[i] for i in batch], [targets[i] for i in batch]
            for i, total in zip(batch, self.backend.score(*pairs), strict=True):
                scores[i] = total
        return scores

    def encode(self, sources: list[list[int]]) -> None:
        """The encoder's part of a search, for timing."""
        self.backend.encode(sources)


def _batches(lengths: list[int], size: int) -> Iterator[list[int]]:
    """Indices in groups of like length, longest first."""
    order = sorted(range(len(lengths)), key=lambda i: -lengths[i])
    first = 0
    while first < len(order):
        count = min(size, _MAX_TOKENS // lengths[order[first]])
        yield order[first : first + count]
        first += count
