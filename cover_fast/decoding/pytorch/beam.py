"""Beam search in plain PyTorch: the definition that the faster searches are held to.

At each step a sentence takes the best continuations of its live hypotheses, one for each free place
in its beam. A continuation by the end token keeps its place for good, so the beam shrinks, and the
sentence is done when no place is left or its length limit is reached.
"""

import math

import torch

from cover_fast.config import END, START
from cover_fast.decoding.hypothesis import Hypothesis
from cover_fast.decoding.options import SearchOptions
from cover_fast.model.seq2seq import Seq2Seq, pad_ids
from cover_fast.shortlist import Shortlist

NOT_FINITE = (
    "the model's scores are not finite: its weights are damaged, or overflow this precision"
)


def beam_search(
    model: Seq2Seq,
    sources: list[list[int]],
    options: SearchOptions,
    shortlist: Shortlist | None = None,
) -> list[list[Hypothesis]]:
    """All the hypotheses of each sentence, in no order."""
    device, vocabulary = model.embedding.weight.device, model.config.target_vocab_size
    memory, state = model.encode(pad_ids(sources, device))
    results: list[list[Hypothesis]] = [[] for _ in sources]

    # Of the B sentences still searched, with Q places each. An empty place has -inf.
    sentences = torch.arange(len(sources), device=device)
    limits = torch.tensor([options.limit(len(source)) for source in sources], device=device)
    free = torch.full_like(limits, options.beam_size)
    totals = torch.zeros(len(sources), 1, device=device)  # [B, Q]
    tokens = torch.full((len(sources), 1, 1), START, device=device)  # [B, Q, 1 + length]
    attention = torch.zeros(len(sources), 1, 0, memory.mask.size(1), device=device)
    with_attention = options.return_attention and model.config.attention
    unlisted = torch.full((len(sources), 1, vocabulary), shortlist is not None, device=device)
    if shortlist is not None:
        for row, source in enumerate(sources):
            unlisted[row, 0, shortlist.candidates(source)] = False

    while len(sentences):
        length, beams = tokens.size(2) - 1, tokens.size(1)
        features, weights, state = model.decoder.step(tokens[..., -1], state, memory)
        logits = model.decoder.logits(features).float()  # [B, Q, V]
        if shortlist is not None:
            logits.masked_fill_(unlisted[sentences], -math.inf)
        log_p = logits.log_softmax(dim=2)
        if log_p[..., END].isnan().any():
            raise ValueError(NOT_FINITE)
        log_p[..., options.banned + [END] * (length < options.min_length)] = -math.inf

        candidates = log_p.add_(totals[..., None]).flatten(1)
        totals, choices = candidates.topk(min(options.beam_size, candidates.size(1)))
        rows, parents = torch.arange(len(sentences), device=device)[:, None], choices // vocabulary
        tokens = torch.cat([tokens[rows, parents], (choices % vocabulary)[..., None]], dim=2)
        if with_attention and weights is not None:
            attention = torch.cat([attention, weights[:, :, None]], dim=2)[rows, parents]

        taken = (torch.arange(totals.size(1), device=device) < free[:, None]) & totals.isfinite()
        ended = taken & ((tokens[..., -1] == END) | (limits == length + 1)[:, None])
        for row, place in ended.nonzero().tolist():
            sentence, ids = int(sentences[row]), tokens[row, place, 1:].tolist()
            finished, width = ids[-1] == END, len(sources[sentence])
            seen = attention[row, place, :, :width].to("cpu", copy=True) if with_attention else None
            found = ids[: len(ids) - finished], float(totals[row, place]), finished, seen
            results[sentence].append(options.hypothesis(*found))
        live = taken & ~ended
        totals, free = totals.masked_fill(~live, -math.inf), free - ended.sum(dim=1)

        going = live.any(dim=1).nonzero()[:, 0]
        reorder = (rows * beams + parents)[going].flatten()
        state = state[0][:, reorder], state[1][:, reorder]
        if len(going) < len(sentences):
            memory, attention = type(memory)(*(x[going] for x in memory)), attention[going]
            sentences, limits, free = sentences[going], limits[going], free[going]
            totals, tokens = totals[going], tokens[going]
    return results
