"""The part of a search that knows its options: which tokens may come next.

`decoding/options.py` defines each rule. They reach the step as data, a tensor of barred columns
that the host updates between steps, so a recorded step serves for all of them but sampling.
"""

import math
import random
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cover_fast.config import END
from cover_fast.decoding.options import Request, SearchOptions
from cover_fast.decoding.pytorch.beam import Beam
from cover_fast.decoding.pytorch.candidates import Candidates
from cover_fast.ops.devices import sent_to


def next_tokens(
    request: Request, options: SearchOptions, tokens: list[int]
) -> tuple[int | None, set[int]]:
    """What may follow `tokens`: the token that is forced, if any, and otherwise those barred."""
    if len(tokens) < len(request.prefix):
        return request.prefix[len(tokens)], set()
    if request.closed:
        return END, set()
    missing = [token for token in request.required if token not in tokens]
    unready = _unready_brackets(request.brackets, tokens)
    unready.update([token for token in request.ordered if token in missing][1:])
    ready = [token for token in missing if token not in unready]
    if ready and request.limit - len(tokens) <= len(missing):
        return ready[0], set()

    barred = {*options.banned, *request.required}.difference(ready)
    if missing or len(tokens) < options.min_length:
        barred.add(END)
    if size := options.no_repeat_ngram_size:
        head = tokens[len(tokens) - size + 1 :]
        starts = range(len(tokens) - size + 1)
        barred.update(tokens[i + size - 1] for i in starts if tokens[i : i + size - 1] == head)
    return None, barred


def _unready_brackets(brackets: Sequence[tuple[int, int]], tokens: list[int]) -> set[int]:
    """Every closing token but that of the innermost bracket which is open."""
    closing, awaited = dict(brackets), []
    for token in tokens if brackets else ():
        if token in closing:
            awaited.append(closing[token])
        elif token in awaited:
            awaited.remove(token)
    return set(closing.values()).difference(awaited[-1:])


class Rules:
    """The rules of one batch, as it goes along."""

    def __init__(
        self, requests: list[Request], options: SearchOptions, candidates: Candidates
    ) -> None:
        self._requests, self._options, self._candidates = requests, options, candidates
        # Whether the host must follow each hypothesis, which makes it wait for every step.
        self.per_hypothesis = options.no_repeat_ngram_size > 0 or any(
            request.prefix or request.required for request in requests
        )
        self._tokens: dict[int, list[int]] = {}  # of the live hypotheses, by their rows
        self._chances = [random.Random(request.stream) for request in requests if options.sampling]

    def bar(self, barred: Tensor, length: int, beam: Beam) -> None:
        """Sets `barred` for hypotheses of `length` tokens: [B * K, C], or [1, C] for all alike."""
        if self.per_hypothesis:
            self._tokens = {
                row: [*self._tokens[parent], token] if length else []
                for row, parent, token in beam.live()
            }
            hypotheses = self._tokens
        elif length in (0, self._options.min_length):
            hypotheses = {0: [END] * length}  # only their length matters
        else:
            return

        forced_rows, rows = [], []
        tokens: list[int] = []
        for row, before in hypotheses.items():
            forced, others = next_tokens(self._requests[row // beam.places], self._options, before)
            if forced is not None:
                forced_rows.append(row)
                others = {forced}
            rows += [row] * len(others)
            tokens += others
        columns, present = self._candidates.find(tokens)
        places = np.array(rows, dtype=np.int64)[present] * barred.size(1) + columns
        barred.zero_()
        barred.view(-1).index_fill_(0, sent_to(barred.device, torch.from_numpy(places)), True)
        if forced_rows:
            inverted = sent_to(barred.device, torch.tensor(forced_rows, device="cpu"))
            barred[inverted] = ~barred[inverted]

    def draw(self, logits: Tensor, barred: Tensor) -> Tensor:
        """Samples from `logits` [B, 1, C], and returns `barred` with all but the draws added."""
        sampling = self._options.sampling
        assert sampling is not None
        allowed = logits[:, 0].masked_fill(barred, -math.inf).double()
        weights = ((allowed - allowed.amax(dim=1, keepdim=True)) / sampling.temperature).exp()
        if sampling.top_k or sampling.top_p:
            columns = allowed.argsort(dim=1, descending=True, stable=True)[:, : sampling.top_k]
            ranked = weights.gather(1, columns)
            sums = ranked.cumsum(dim=1)
            kept = ranked * (sums - ranked < (sampling.top_p or 1) * sums[:, -1:])
            weights = torch.zeros_like(weights).scatter_(1, columns, kept)
        # In the order of the ids. In that of the scores, rounding could swap two near ties.
        sums = weights.cumsum(dim=1)
        chances = np.ones((len(weights), 1))
        chances[: len(self._chances), 0] = [1 - x.random() for x in self._chances]
        shares = sent_to(logits.device, torch.from_numpy(chances))
        drawn = (sums < shares * sums[:, -1:]).sum(dim=1, keepdim=True)
        return barred | torch.ones_like(allowed, dtype=torch.bool).scatter_(1, drawn, False)
