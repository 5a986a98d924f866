"""Decoding on a copy of the PyTorch model: on a GPU, and as the reference."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from cover_fast.backend import resolve_backend
from cover_fast.decoding.hypothesis import Hypothesis
from cover_fast.decoding.options import Request, SearchOptions
from cover_fast.decoding.pytorch.beam import beam_search
from cover_fast.decoding.pytorch.forced import force
from cover_fast.decoding.pytorch.graph_search import GraphSearch
from cover_fast.model.seq2seq import Seq2Seq, pad_ids
from cover_fast.ops.arguments import without_autocast
from cover_fast.shortlist import Shortlist

_GRAPHED = ("cuda",)


class PyTorchSearch:
    def __init__(self, models: list[Seq2Seq], precision: str, shortlist: Shortlist | None) -> None:
        (model,), dtype, backend = models, getattr(torch, precision), resolve_backend()
        _check_weights(model, dtype)
        self._device = model.embedding.weight.device
        with torch.inference_mode(False):
            self._model = _snapshot(model, dtype, backend)
        self._search: Callable[[list[list[int]], SearchOptions], list[list[Hypothesis]]]
        if self._device.type in _GRAPHED and backend != "reference":
            self._search = GraphSearch(self._model, shortlist, backend)
        else:
            self._search = partial(beam_search, self._model, shortlist=shortlist)
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()  # any stream may read the copy

    def search(self, requests: list[Request], options: SearchOptions) -> list[list[Hypothesis]]:
        with torch.no_grad(), without_autocast(self._device):
            return self._search([list(request.source) for request in requests], options)

    def score(self, sources: list[list[int]], targets: list[list[int]]) -> list[float]:
        with torch.no_grad(), without_autocast(self._device):
            return force(self._model, sources, targets)[0].sum(1).tolist()

    def encode(self, sources: list[list[int]]) -> None:
        with torch.no_grad(), without_autocast(self._device):
            self._model.encode(pad_ids(sources, self._device))[0].keys[0, 0, 0].item()  # and waits


def _check_weights(model: Seq2Seq, dtype: torch.dtype) -> None:
    for name, weight in model.state_dict().items():
        if not torch.stack(weight.aminmax()).to(dtype).isfinite().all():
            raise ValueError(f"the model's {name} holds NaN or infinity")


def _snapshot(model: Seq2Seq, dtype: torch.dtype, backend: str) -> Seq2Seq:
    weights = {name: x.detach().to(dtype, copy=True) for name, x in model.state_dict().items()}
    copy = Seq2Seq.skeleton(model.config)
    copy.load_state_dict(weights, assign=True)
    flatten_weights(copy.requires_grad_(False).encoder)
    copy.encoder.convs.backend = backend
    if copy.decoder.attention is not None:
        copy.decoder.attention.backend = backend
    return copy.eval()


def flatten_weights(lstm: nn.LSTM) -> None:
    """Lays the weights out for cuDNN, which would otherwise copy them at every call.

    `flatten_parameters` passes over bfloat16, so those go through it as float16 of the same bits.
    """
    weights = list(lstm.parameters(recurse=False))
    dtype = weights[0].dtype
    for weight in weights:
        weight.data = weight.data.view(torch.float16 if dtype == torch.bfloat16 else dtype)
    # It also notes which weights it has flattened, or the first call would move them again.
    lstm.to(weights[0].device)
    for weight in weights:
        weight.data = weight.data.view(dtype)
