"""The part of a search that keeps the books: parents, sums and finished hypotheses.

They stay on the device, and a step adds to their history without the host's help. At the end the
host follows the parents back from each hypothesis that has ended.
"""

import math
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cover_fast.config import END, START
from cover_fast.decoding.hypothesis import AttentionMap, Decoded
from cover_fast.decoding.options import NOT_FINITE, Request, SearchOptions
from cover_fast.ops import step
from cover_fast.ops.reference import Beams


class Beam:
    """K places for each of B sentences. Place k of sentence b is row b * K + k."""

    def __init__(
        self, sentences: int, places: int, max_steps: int, device: torch.device, backend: str
    ) -> None:
        self.places, self._backend = places, backend
        self.books = Beams.empty(sentences, places, max_steps, device)

    def configure(self, requests: Sequence[Request], options: SearchOptions) -> None:
        """Sentences past the last request stay empty."""
        limits = [request.limit for request in requests]
        limits += [0] * (len(self.books.limits) - len(limits))
        self.books.limits.copy_(torch.tensor(limits))
        self.books.margin.fill_(math.inf if options.beam_margin is None else options.beam_margin)
        # Under the other endings, hypotheses that end never use the places up.
        self.books.free.fill_(self.places if options.ending == "all" else 2**62)

    def start(self) -> None:
        self.books.start(START)

    def advance(self, logits: Tensor, barred: Tensor, ids: Tensor) -> None:
        step.advance_beams(logits, barred, ids, END, self.books, backend=self._backend)

    def is_done(self, steps: int, options: SearchOptions) -> bool:
        """Waits for the device."""
        done = np.isneginf(self.books.totals.cpu().numpy()).all(axis=1)
        if options.ending != "all":
            done |= _stopped(self.books.finals[:steps].cpu().numpy(), options)[-1]
        return bool(done.all())

    def live(self) -> list[list[int]]:
        """The row, the parent's row and the last token of each live hypothesis."""
        books = self.books
        rows = torch.arange(books.parents.numel(), device=books.parents.device)
        table = torch.stack([rows, books.parents.view(-1), books.tokens.view(-1)], dim=1).cpu()
        return table[books.totals.view(-1).cpu().isfinite()].tolist()

    def results(
        self, steps: int, attention: list[Tensor], requests: list[Request], options: SearchOptions
    ) -> list[list[Decoded]]:
        """The `n_best` of each sentence. `attention` is empty, or has each step's [B, K, S]."""
        endings = _Endings(self.books, steps, options)
        sentences, terms = endings.rows // self.places, endings.terms.tolist()
        widths = np.array([len(request.source) for request in requests])[sentences].tolist()
        coverage: list[Any] = [None] * len(terms)
        if attention and options.coverage_penalty:
            pairs = zip(endings.coverage(attention), widths, strict=True)
            coverage = [total[None, :width] for total, width in pairs]
        scores = list(map(options.score, endings.log_probs, terms, coverage))
        chosen = _best_of_each(sentences, np.array(scores), options.n_best)

        maps: list[AttentionMap | None] = [None] * len(chosen)
        if attention and options.return_attention:
            stacked = torch.stack(list(endings.attention(attention, chosen)), dim=1).cpu().numpy()
            for n, i in enumerate(chosen):
                own = stacked[n, : terms[i], : widths[i]]
                maps[n] = AttentionMap(widths[i], array("f", own.tobytes()))

        results: list[list[Decoded]] = [[] for _ in requests]
        for i, tokens, weights in zip(chosen, endings.tokens(chosen), maps, strict=True):
            finished = tokens[terms[i] - 1] == END
            del tokens[terms[i] - finished :]
            found = Decoded(tokens, endings.log_probs[i], scores[i], finished, weights)
            results[sentences[i]].append(found)
        return results


def _best_of_each(sentences: NDArray[Any], scores: NDArray[Any], count: int) -> list[int]:
    """The indices of each sentence's `count` highest scores, best first."""
    order = np.lexsort((-scores, sentences))
    grouped = sentences[order]
    ranks = np.arange(len(order)) - grouped.searchsorted(grouped)
    return order[ranks < count].tolist()


def _stopped(finals: NDArray[Any], options: SearchOptions) -> NDArray[np.bool_]:
    """[T, B]: whether `options.ending` has stopped a sentence by each step."""
    ended = np.isfinite(finals)
    top = ended[..., 0] if options.ending == "top" else ended[..., 0].cumsum(0) > 0
    wanted = options.n_best if options.ending in ("top", "top-once") else options.beam_size
    return (top & (ended.sum(2).cumsum(0) >= wanted)).cumsum(0) > 0


class _Endings:
    """The N hypotheses that have ended, each followed back through the history."""

    def __init__(self, books: Beams, steps: int, options: SearchOptions) -> None:
        finals = books.finals[:steps].cpu().numpy().copy()
        if options.ending != "all":  # the device has gone on regardless
            finals[1:][_stopped(finals, options)[:-1]] = -math.inf
        finals = finals.reshape(steps, -1)
        if np.isnan(finals).any():
            raise ValueError(NOT_FINITE)
        history = books.history[:steps].flatten(1, 2).cpu().numpy()
        last_steps, self.rows = np.isfinite(finals).nonzero()
        self.terms = last_steps + 1
        self.log_probs: list[float] = finals[last_steps, self.rows].tolist()

        paths = np.empty((steps, len(self.rows), 2), dtype=np.int64)
        self._parents, self._tokens = paths[..., 0], paths[..., 1]
        self._going = np.arange(steps)[:, None] < self.terms
        rows = self.rows.copy()
        for t in reversed(range(steps)):
            history[t].take(rows, axis=0, out=paths[t])
            np.copyto(rows, self._parents[t], where=self._going[t])

    def tokens(self, which: list[int]) -> list[list[int]]:
        """For each of these, a token from every step. Only its first `terms` are its own."""
        return self._tokens[:, which].T.tolist()

    def attention(self, steps: list[Tensor], which: Any) -> Iterator[Tensor]:
        """For each step, the attention [len(which), S] with which these chose their next token."""
        parents = torch.from_numpy(self._parents[:, which].copy()).to(steps[0].device)
        for weights, rows in zip(steps, parents, strict=True):
            yield weights.flatten(0, 1).index_select(0, rows).float()

    def coverage(self, steps: list[Tensor]) -> NDArray[Any]:
        """The attention [N, S] that each gave in all."""
        going = torch.from_numpy(self._going).to(steps[0].device)
        pairs = zip(self.attention(steps, slice(None)), going, strict=True)
        total: Any = sum(weights.where(live[:, None], 0) for weights, live in pairs)
        return total.cpu().numpy()
