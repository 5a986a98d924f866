"""Decoding on a copy of the PyTorch model: on a GPU, and as the reference."""

import torch

from cover_fast.decoding.beam import beam_search
from cover_fast.decoding.forced import force
from cover_fast.decoding.hypothesis import Hypothesis, SearchOptions
from cover_fast.decoding.shortlist import Shortlist
from cover_fast.model.seq2seq import Seq2Seq, pad_ids
from cover_fast.ops.arguments import without_autocast


class PyTorchSearch:
    def __init__(
        self, model: Seq2Seq, dtype: torch.dtype, shortlist: Shortlist | None, backend: str
    ) -> None:
        self._model, self._shortlist = _snapshot(model, dtype, backend), shortlist
        self._device = model.embedding.weight.device

    def search(self, sources: list[list[int]], options: SearchOptions) -> list[list[Hypothesis]]:
        with torch.no_grad(), without_autocast(self._device):
            return beam_search(self._model, sources, options, self._shortlist)

    def score(self, sources: list[list[int]], targets: list[list[int]]) -> list[float]:
        with torch.no_grad(), without_autocast(self._device):
            return force(self._model, sources, targets)[0].sum(1).tolist()

    def encode(self, sources: list[list[int]]) -> None:
        with torch.no_grad(), without_autocast(self._device):
            self._model.encode(pad_ids(sources, self._device))[0].keys[0, 0, 0].item()  # and waits


def _snapshot(model: Seq2Seq, dtype: torch.dtype, backend: str) -> Seq2Seq:
    weights = {name: x.detach().to(dtype, copy=True) for name, x in model.state_dict().items()}
    copy = Seq2Seq.skeleton(model.config)
    copy.load_state_dict(weights, assign=True)
    copy.encoder.flatten_parameters()
    copy.encoder.convs.backend = backend
    if copy.decoder.attention is not None:
        copy.decoder.attention.backend = backend
    return copy.eval().requires_grad_(False)
