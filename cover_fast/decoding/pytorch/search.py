"""The loop of a search, and the recorded steps that it replays."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cover_fast.decoding.hypothesis import Decoded
from cover_fast.decoding.options import Request, SearchOptions
from cover_fast.decoding.pytorch.candidates import Candidates
from cover_fast.decoding.pytorch.cuda_graphs import Recorder, recorder_for
from cover_fast.decoding.pytorch.decoder import mean_probability
from cover_fast.decoding.pytorch.forced import force
from cover_fast.decoding.pytorch.rules import Rules
from cover_fast.decoding.pytorch.snapshot import snapshot
from cover_fast.decoding.pytorch.workspace import Shape, Workspace
from cover_fast.model.seq2seq import Seq2Seq
from cover_fast.ops.arguments import without_autocast
from cover_fast.store.shortlist import Shortlist
from cover_fast.system.backend import resolve_backend

_MAX_RECORDINGS = 32
_MAX_RECORDED_SOURCE = 256  # the encoder's graph grows with the source's length
_STEPS_BETWEEN_WAITS = 4


class _Recording(NamedTuple):
    workspace: Workspace
    start: Callable[[], None]
    steps: list[Callable[[], Tensor | None]]  # even and odd


def _record(models: list[Seq2Seq], backend: str, recorder: Recorder, shape: Shape) -> _Recording:
    workspace = Workspace(models, shape, backend)
    start: Callable[[], None] = workspace.start
    if shape.source_length <= _MAX_RECORDED_SOURCE:
        start = recorder.record(start)
    elif recorder.captures:
        start()  # a step cannot be recorded before there is a memory
    steps = [recorder.record(functools.partial(workspace.step, odd)) for odd in (False, True)]
    return _Recording(workspace, start, steps)


class PyTorchSearch:
    """Searches on frozen copies of one model or several. On a GPU, threads take turns."""

    def __init__(self, models: list[Seq2Seq], precision: str, shortlist: Shortlist | None) -> None:
        backend = resolve_backend()
        dtype = getattr(torch, precision)
        self._device = models[0].embedding.weight.device
        self._shortlist = shortlist
        self._vocabulary = Candidates(np.arange(models[0].config.target_vocab_size))
        self._recorder = Recorder() if backend == "reference" else recorder_for(self._device)
        fixed_shapes = self._recorder.captures or self._device.type != "cpu"
        with torch.inference_mode(False):
            self._models = [snapshot(x, dtype, backend, fixed_shapes=fixed_shapes) for x in models]
        self._recording: Callable[[Shape], _Recording]
        self._recording = functools.partial(_record, self._models, backend, self._recorder)
        if self._recorder.captures:
            self._recording = functools.lru_cache(_MAX_RECORDINGS)(self._recording)
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()  # any stream may read the copy

    def __getstate__(self) -> object:
        if self._recorder.captures:
            raise TypeError(
                "an Engine that was made from a model on a GPU cannot be pickled, since it holds "
                "CUDA graphs: pickle the model, or save it and use Engine.load"
            )
        return vars(self)

    def search(self, requests: list[Request], options: SearchOptions) -> list[list[Decoded]]:
        candidates = self._candidates(requests)
        rules = Rules(requests, options, candidates)
        limit = max(request.limit for request in requests)
        # To learn whether all have ended, the host must wait for the device.
        period = _STEPS_BETWEEN_WAITS if self._recorder.captures and not rules.per_hypothesis else 1
        with self._loaded(requests, options.beam_size, candidates, rules.per_hypothesis) as loaded:
            workspace, start, steps = loaded
            attention = []
            length = 0
            workspace.beam.configure(requests, options)
            start()
            while length < limit:
                surplus = length - options.min_length
                is_time_to_look = surplus > 0 and surplus % period == 0
                if is_time_to_look and workspace.beam.is_done(length, options):
                    break
                odd = length % 2 == 1
                rules.bar(workspace.barred, length, workspace.beam)
                weights = workspace.step(odd, rules.draw) if options.sampling else steps[odd]()
                if options.needs_attention and weights is not None:
                    attention.append(weights.clone())  # a replay would overwrite it
                length += 1
            return workspace.beam.results(length, attention, requests, options)

    def score(self, sources: list[list[int]], targets: list[list[int]]) -> list[float]:
        with torch.no_grad(), without_autocast(self._device):
            terms = [force(model, sources, targets)[0] for model in self._models]
            return mean_probability(terms).sum(1).tolist()

    def encode(self, sources: list[list[int]]) -> None:
        requests = [Request(source) for source in sources]
        with self._loaded(requests, 1, self._candidates(requests), False) as loaded:
            loaded.start()

    def _candidates(self, requests: list[Request]) -> Candidates:
        if self._shortlist is None:
            return self._vocabulary
        return Candidates.shortlisted(self._shortlist, requests, len(self._vocabulary.ids))

    @contextmanager
    def _loaded(
        self, requests: list[Request], places: int, candidates: Candidates, per_hypothesis: bool
    ) -> Iterator[_Recording]:
        """A turn on the device, with a recording whose workspace holds the batch."""
        shape = Shape(
            sentences=len(requests),
            source_length=max(len(request.source) for request in requests),
            places=places,
            max_steps=max(request.limit for request in requests),
            columns=len(candidates.ids),
            shortlisted=candidates.listed is not None,
            per_hypothesis=per_hypothesis,
        )
        if self._recorder.captures:
            shape = shape.bucket(len(self._vocabulary.ids))
        # Tensors made in inference mode could not be written to by a later call outside it.
        with (
            self._recorder.turn(),
            torch.inference_mode(False),
            torch.no_grad(),
            without_autocast(self._device),
        ):
            recording = self._recording(shape)
            recording.workspace.load([request.source for request in requests], candidates)
            yield recording
