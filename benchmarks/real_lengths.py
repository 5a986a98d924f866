"""Decoding in which sentences differ in length, and a search must find out when they have ended."""

import math

import torch
from stock import Stock
from torch import Tensor

from cover_fast import ModelConfig, Seq2Seq
from cover_fast.config import END, PAD, START

_OPEN = 20.0  # a bias that saturates a gate


def ragged_sources(config: ModelConfig, count: int) -> list[list[int]]:
    """Of 5 to 50 tokens; or of 25, if there is only one."""
    lengths = torch.linspace(5, 50, count).long().tolist() if count > 1 else [25]
    return [
        [*torch.randint(END + 1, config.source_vocab_size, [n - 1]).tolist(), END] for n in lengths
    ]


@torch.no_grad()
def end_with_the_source(model: Seq2Seq) -> None:
    """Makes a model of random weights end each translation at the length of its source.

    Left alone, it would end at once or never. One cell of the top layer now counts down through the
    source and up through the target, and the end token wins as soon as that count passes zero.
    """
    decoder = model.decoder
    _count_in_first_cell(model.encoder.all_weights[-1], step=-1)
    _count_in_first_cell(list(decoder.cells[-1].parameters()), step=1)
    decoder.readout.weight[0] = 0
    decoder.readout.weight[0, 0] = 10
    decoder.readout.bias[0] = -4
    decoder.output_matrix[:, 0] = 0
    decoder.output_matrix[END, 0] = 30


def _count_in_first_cell(layer: list[Tensor], step: int) -> None:
    by_gate = [weight.unflatten(0, (4, -1))[:, 0] for weight in layer]
    for weight in by_gate:
        weight.zero_()
    by_gate[-1].copy_(torch.tensor([_OPEN, _OPEN, step * _OPEN, _OPEN]))


@torch.inference_mode()
def stock_search(
    model: Stock, source: Tensor, lengths: Tensor, beams: int
) -> tuple[Tensor, Tensor]:
    """`stock.beam_search` until every hypothesis has ended. One that has goes on with padding."""
    batch, device = len(source), source.device
    h, c, *memory = model.encoder(source, lengths if batch > 1 else None)
    h, c = h.repeat_interleave(beams, dim=1), c.repeat_interleave(beams, dim=1)
    history = torch.full((batch * beams, 1), START, device=device)
    ended = torch.zeros(batch * beams, dtype=torch.bool, device=device)
    totals = torch.full((batch, beams), -math.inf, device=device)
    totals[:, 0] = 0
    firsts = torch.arange(batch, device=device)[:, None] * beams
    # An ended hypothesis takes part through its best continuation alone, at no cost.
    after_the_end = torch.full((beams,), -math.inf, device=device)
    after_the_end[0] = 0
    banned = torch.tensor([PAD, START], device=device)
    for _ in range(2 * source.size(1) + 10):
        log_p, h, c = model.decoder(history[:, -1], h, c, *memory)
        best, tokens = log_p.index_fill_(1, banned, -math.inf).topk(beams)
        best = torch.where(ended[:, None], after_the_end, best)
        tokens.masked_fill_(ended[:, None], PAD)
        totals, choices = (best + totals.view(-1, 1)).view(batch, -1).topk(beams)
        parents = (firsts + choices // beams).flatten()
        tokens = tokens.view(batch, -1).gather(1, choices).flatten()
        history = torch.cat([history[parents], tokens[:, None]], dim=1)
        h, c = h[:, parents], c[:, parents]
        ended = ended[parents] | (tokens == END)
        if ended.all():
            break
    return history[::beams, 1:], totals[:, 0]
