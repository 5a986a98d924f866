"""Forced decoding: the probability of a given target."""

import torch
from torch import Tensor

from cover_fast.config import END, START
from cover_fast.decoding.pytorch.beam import NOT_FINITE
from cover_fast.model.seq2seq import Seq2Seq, pad_ids


def force(
    model: Seq2Seq, sources: list[list[int]], targets: list[list[int]]
) -> tuple[Tensor, Tensor | None]:
    """The log-probability [B, T] of each target token and then of the end token, with zeros after
    that; and the attention [B, T, S] at each of those steps."""
    device = model.embedding.weight.device
    memory, state = model.encode(pad_ids(sources, device))
    tokens = pad_ids([[START, *target, END] for target in targets], device)
    terms, attention = [], []
    for t in range(tokens.size(1) - 1):
        features, weights, state = model.decoder.step(tokens[:, t, None], state, memory)
        log_p = model.decoder.logits(features[:, 0]).float().log_softmax(dim=1)
        terms.append(log_p.gather(1, tokens[:, t + 1, None]))
        attention += [] if weights is None else [weights]
    lengths = torch.tensor([len(target) for target in targets], device=device)
    past_end = torch.arange(len(terms), device=device) > lengths[:, None]
    log_probs = torch.cat(terms, dim=1).masked_fill(past_end, 0)
    if log_probs.isnan().any():
        raise ValueError(NOT_FINITE)
    return log_probs, torch.cat(attention, dim=1) if attention else None
