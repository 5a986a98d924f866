"""The C++ engine, which decodes on the CPU. This lays out a model's weights for it."""

import importlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from cover_fast.backend import resolve_backend
from cover_fast.decoding.hypothesis import Hypothesis
from cover_fast.decoding.options import Request, SearchOptions
from cover_fast.model.seq2seq import Seq2Seq
from cover_fast.shortlist import Shortlist

Layer = tuple[str, Tensor, Tensor | None]  # a name, a matrix [outputs, inputs] and its bias


def check_threads(threads: int | None) -> None:
    pass


def serves(precision: str) -> bool:
    return resolve_backend() != "reference"


class NativeSearch:
    def __init__(self, weights: Any, precision: str, arrays: Any, threads: Any) -> None:
        ((config, state),) = weights
        model, int8 = Seq2Seq.skeleton(config), precision != "float32"
        model.load_state_dict({n: x.tensor().float() for n, x in state.items()}, assign=True)
        shortlist: Shortlist | None = arrays and arrays.shortlist()
        self._kernels, self._shortlist = importlib.import_module("cover_fast._cpu"), shortlist
        with torch.no_grad():
            layers = {
                name: (_array(weight), None if bias is None else _array(bias))
                for name, weight, bias in (*_encoder_layers(model), *_decoder_layers(model))
            }
        self._model = self._kernels.Model(model.config, layers, int8, shortlist is not None)

    def search(self, requests: list[Request], options: SearchOptions, _: int) -> Any:
        found = []
        for first in range(0, len(requests), 64):
            found += self._batch([list(r.source) for r in requests[first : first + 64]], options)
        return [sorted(x, key=lambda h: -h.score)[: options.n_best] for x in found]

    def _batch(self, sources: list[list[int]], options: SearchOptions) -> list[list[Hypothesis]]:
        request = self._kernels.Request(
            sources=sources,
            limits=[options.limit(len(source)) for source in sources],
            shortlists=list(map(self._shortlist.candidates, sources)) if self._shortlist else [],
            beam_size=options.beam_size,
            min_length=options.min_length,
            banned=options.banned,
            attention=options.return_attention,
        )
        return [
            [
                options.hypothesis(tokens, log_prob, finished, _map(attention, len(source)))
                for tokens, log_prob, finished, attention in found
            ]
            for source, found in zip(sources, self._model.search(request), strict=True)
        ]

    def encode(self, sources: list[list[int]]) -> None:
        self._model.encode(sources)

    def score(self, sources: list[list[int]], targets: list[list[int]], _: int) -> list[float]:
        return self._model.score(sources, targets) if sources else []


def _array(tensor: Tensor) -> Any:
    return tensor.detach().float().contiguous().numpy()


def _map(attention: Any, width: int) -> Any:
    return None if attention is None else attention.reshape(-1, width)


def _encoder_layers(model: Seq2Seq) -> Iterator[Layer]:
    yield "source_embedding", model.embedding.weight, None
    lstms: Any = model.encoder.all_weights
    for i, (weight_ih, weight_hh, bias_ih, bias_hh) in enumerate(lstms):
        yield f"encoder.{i}.input", weight_ih, bias_ih + bias_hh
        yield f"encoder.{i}.hidden", weight_hh, None
    conv: Any
    for i, conv in enumerate(model.encoder.convs):
        yield f"conv.{i}", conv.weight.flatten(1), None
        yield f"conv.{i}.bias", conv.bias[None], None
    if model.bridge is not None:
        yield "bridge.h", model.bridge.h.weight, model.bridge.h.bias
        yield "bridge.c", model.bridge.c.weight, model.bridge.c.bias


def _decoder_layers(model: Seq2Seq) -> Iterator[Layer]:
    config, decoder = model.config, model.decoder
    embedding, scale = decoder.embedding.weight, decoder.embedding_scale
    yield "target_embedding", embedding if scale == 1 else embedding * scale, None
    if (attention := decoder.attention) is not None:
        yield "keys", attention.key.weight, attention.key.bias
        yield "query", attention.query.weight, None
        yield "v", attention.v[None], None

    # The first cell and the readout both take the context and the embedding. Their weights for each
    # are stacked, so that one product serves both.
    cells: list[Any] = list(decoder.cells)
    sizes = [config.hidden_size, config.memory_size, config.embedding_size]
    cell_embedding, cell_context = cells[0].weight_ih.split(sizes[:0:-1], dim=1)
    readout_state, readout_context, readout_embedding = decoder.readout.weight.split(sizes, dim=1)
    yield "from_memory", torch.cat([cell_context, readout_context]), None
    yield "from_embedding", torch.cat([cell_embedding, readout_embedding]), None
    for i, cell in enumerate(cells):
        if i:
            yield f"decoder.{i}.input", cell.weight_ih, None
        yield f"decoder.{i}.hidden", cell.weight_hh, cell.bias_ih + cell.bias_hh
    yield "readout", readout_state, decoder.readout.bias
    yield "output", decoder.output_matrix, decoder.output_bias
