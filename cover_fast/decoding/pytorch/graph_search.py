"""Beam search for a GPU: a recorded step, replayed without waiting for its results.

The beams live on the device. The host notes each step's back-pointers without reading them, looks
now and then whether any hypothesis is still alive, and follows the pointers once at the end.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from cover_fast.config import END
from cover_fast.decoding.hypothesis import Hypothesis
from cover_fast.decoding.options import SearchOptions
from cover_fast.decoding.pytorch.beam import NOT_FINITE
from cover_fast.decoding.pytorch.cuda_graphs import Work, recorder_for
from cover_fast.decoding.pytorch.graph_step import Shape, Step
from cover_fast.model.seq2seq import Seq2Seq, pad_ids
from cover_fast.shortlist import Shortlist

_MAX_GRAPHS = 16
_STEPS_BETWEEN_LOOKS = 4


class GraphSearch:
    """Gives what `beam_search` gives, from a frozen model. Threads that share one take turns."""

    def __init__(self, model: Seq2Seq, shortlist: Shortlist | None, backend: str) -> None:
        self._model, self._shortlist = model, shortlist
        self._device = model.embedding.weight.device
        self._recorder = recorder = recorder_for(self._device)

        @functools.lru_cache(_MAX_GRAPHS)
        def recorded(shape: Shape) -> tuple[Step, Work]:
            step = Step(model.decoder, shape, shortlist is not None, backend)
            return step, recorder.record(step.advance)

        self._recorded = recorded

    def __call__(self, sources: list[list[int]], options: SearchOptions) -> list[list[Hypothesis]]:
        attends = options.return_attention and self._model.config.attention
        shape = Shape.fitting(len(sources), max(map(len, sources)), options.beam_size, attends)
        limits = [options.limit(len(source)) for source in sources]
        # Tensors made in inference mode could not be written to by a later call outside it.
        with self._recorder.turn(), torch.inference_mode(False), torch.no_grad():
            step, replay = self._recorded(shape)
            self._start(step, sources, limits, [*options.banned, END])
            notes = zip(*_run(step, replay, options, max(limits)), strict=True)
            history = [torch.stack(steps).flatten(1, 2).cpu() for steps in notes]
        return _hypotheses(sources, options, *history)

    def _start(
        self, step: Step, sources: list[list[int]], limits: list[int], banned: Sequence[int]
    ) -> None:
        # A copy from the host waits for the device, so these come before the encoder's work.
        on_device = functools.partial(torch.tensor, device=self._device)
        step.banned.zero_().index_fill_(0, on_device(banned), True)
        if self._shortlist is not None and step.unlisted is not None:
            size = len(step.banned)
            rows = enumerate(map(self._shortlist.candidates, sources))
            listed = np.concatenate([np.add(ids, row * size) for row, ids in rows])
            step.unlisted.fill_(True).view(-1).index_fill_(0, on_device(listed), False)
        steps_left = on_device(limits)
        step.start(*self._model.encode(pad_ids(sources, self._device)), steps_left)


def _run(step: Step, replay: Work, options: SearchOptions, limit: int) -> Iterator[list[Tensor]]:
    """Yields each step's parents, tokens and finals [B, K], and its attention if that is kept."""
    beams = step.beams
    noted = [beams.parents, beams.tokens, beams.finals]
    noted += [] if step.attention is None else [step.attention]
    for length in range(limit):
        surplus = length - options.min_length
        if surplus == 0:
            step.banned[END].fill_(END in options.banned)
        if surplus > 0 and surplus % _STEPS_BETWEEN_LOOKS == 0 and beams.totals.isneginf().all():
            return
        replay()
        yield [x.clone() for x in noted]


def _hypotheses(
    sources: list[list[int]],
    options: SearchOptions,
    parents: Tensor,
    tokens: Tensor,
    finals: Tensor,
    attention: Tensor | None = None,
) -> list[list[Hypothesis]]:
    """Follows every ending back through a history [steps, B * K]."""
    totals, links = finals.numpy(), parents.numpy()
    if np.isnan(totals).any():
        raise ValueError(NOT_FINITE)
    last_steps, last_rows = np.isfinite(totals).nonzero()
    paths = np.empty((len(links), len(last_rows)), dtype=np.int64)  # each one's row at each step
    rows = last_rows
    for t in reversed(range(len(links))):
        paths[t] = rows
        rows = np.where(t <= last_steps, links[t, rows], rows)
    all_ids = np.take_along_axis(tokens.numpy(), paths, axis=1).T.tolist()

    results: list[list[Hypothesis]] = [[] for _ in sources]
    for i, (t, row) in enumerate(zip(last_steps.tolist(), last_rows.tolist(), strict=True)):
        sentence, finished, seen = row // options.beam_size, all_ids[i][t] == END, None
        if attention is not None:
            steps = np.arange(t + 1)
            seen = attention[steps, links[steps, paths[steps, i]], : len(sources[sentence])]
        found = all_ids[i][: t + 1 - finished], float(totals[t, row]), finished, seen
        results[sentence].append(options.hypothesis(*found))
    return results
