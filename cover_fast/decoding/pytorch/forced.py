"""Forced decoding: the probability of a given target."""

import torch
from torch import Tensor

from cover_fast.config import END, START
from cover_fast.decoding.options import NOT_FINITE
from cover_fast.model.seq2seq import Seq2Seq, pad_ids
from cover_fast.model.state import DecoderState


def force(
    model: Seq2Seq, sources: list[list[int]], targets: list[list[int]]
) -> tuple[Tensor, Tensor | None]:
    """The log-probability [B, T] of each target token and then of the end token, with zeros after
    that; and the attention [B, T, S] at each of those steps."""
    device = model.embedding.weight.device
    memory, (h, c) = model.encode(pad_ids(sources, device))
    zeros = h.new_zeros(len(sources), 1, model.config.feature_size)
    state = DecoderState(h[:, :, None].unbind(), c[:, :, None].unbind(), zeros)
    tokens = pad_ids([[START, *target, END] for target in targets], device)
    terms, attention = [], []
    for t in range(tokens.size(1) - 1):
        features, weights = model.decoder.advance(tokens[:, t, None], state, memory)
        log_p = model.decoder.logits(features[:, 0]).float().log_softmax(dim=1)
        terms.append(log_p.gather(1, tokens[:, t + 1, None]))
        if weights is not None:
            attention.append(weights)
    lengths = torch.tensor([len(target) for target in targets], device=device)
    past_end = torch.arange(len(terms), device=device) > lengths[:, None]
    log_probs = torch.cat(terms, dim=1).masked_fill(past_end, 0)
    if log_probs.isnan().any():
        raise ValueError(NOT_FINITE)
    return log_probs, torch.cat(attention, dim=1) if attention else None
