"""The baseline: the same model as a careful user of stock PyTorch would write it.

Keys are projected once, beams share their sentence's memory, the search is batched, and the loss
skips padding in the encoder and the output layer. Nothing here calls one of our ops.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from cover_fast import Seq2Seq
from cover_fast.config import END, PAD, START


def conv_stack(x: Tensor, convs: Sequence[nn.Module], mask: Tensor | None) -> Tensor:
    """`x` is [B, T, C], and `mask` [B, T] is None if there is no padding."""
    x = x.transpose(1, 2)
    x = x if mask is None else x * mask[:, None]
    for conv in convs:
        x = x + conv(x).relu()
        x = x if mask is None else x * mask[:, None]
    return x.transpose(1, 2)


def attention(
    query: Tensor, keys: Tensor, values: Tensor, v: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    scores = torch.tanh(query[:, :, None] + keys[:, None]) @ v
    weights = scores.masked_fill(~mask[:, None], -math.inf).softmax(dim=2)
    return weights @ values, weights


def plain_lstm(ours: nn.LSTM) -> nn.LSTM:
    """An `nn.LSTM` with the very weights of one of ours."""
    sizes = ours.input_size, ours.hidden_size, ours.num_layers
    options = {"dropout": ours.dropout, "bidirectional": ours.bidirectional}
    lstm = nn.LSTM(*sizes, batch_first=True, device="meta", **options)
    for name, parameter in ours.named_parameters(recurse=False):
        setattr(lstm, name, parameter)
    lstm.flatten_parameters()
    return lstm


def cover(
    lstm: nn.LSTM, convs: Sequence[nn.Module], x: Tensor, lengths: Tensor | None, mask: Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """What `CoveREncoder` computes. `lengths` is None if there is no padding."""
    if lengths is None:
        x, state = lstm(x)
        return conv_stack(x, convs, None), state
    packed, state = lstm(pack_padded_sequence(x, lengths, True, False))
    return conv_stack(pad_packed_sequence(packed, batch_first=True)[0], convs, mask), state


class Encoder(nn.Module):
    def __init__(self, model: Seq2Seq) -> None:
        super().__init__()
        ours = model.encoder
        assert model.decoder.attention is not None
        self.embedding, self.dropout, self.bridge = model.embedding, model.dropout, model.bridge
        self.convs, self.key = nn.ModuleList(ours.convs), model.decoder.attention.key
        self.lstm = plain_lstm(ours)

    def forward(self, source: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, ...]:
        """h, c, keys, memory and mask. `lengths` is None if there is no padding."""
        x, mask = self.dropout(self.embedding(source)), source != PAD
        memory, state = cover(self.lstm, list(self.convs), x, lengths, mask)
        memory = memory.contiguous()
        state = state if self.bridge is None else self.bridge(state)
        return *state, self.key(memory), memory, mask


class Decoder(nn.Module):
    def __init__(self, model: Seq2Seq) -> None:
        super().__init__()
        ours = model.decoder
        assert ours.attention is not None
        self.embedding, self.scale = ours.embedding, ours.embedding_scale
        self.query, self.v = ours.attention.query, ours.attention.v
        self.cells, self.readout, self.dropout = ours.cells, ours.readout, ours.dropout
        self.output = nn.Linear(*ours.output_matrix.shape[::-1], device="meta")
        self.output.weight, self.output.bias = ours.output_matrix, ours.output_bias  # type: ignore[assignment]

    def recur(
        self, e: Tensor, states: list[tuple[Tensor, Tensor]], memory: Sequence[Tensor]
    ) -> Tensor:
        """Advances `states` by the embeddings `e` [B * K, E], and returns the context."""
        keys, values, mask = memory
        query = self.query(states[-1][0]).view(keys.size(0), -1, keys.size(2))
        context = attention(query, keys, values, self.v, mask)[0].flatten(0, 1)
        x = torch.cat([e, context], dim=1)
        for i, cell in enumerate(self.cells):
            states[i] = cell(self.dropout(x) if i else x, states[i])
            x = states[i][0]
        return context

    def forward(
        self, tokens: Tensor, h: Tensor, c: Tensor, keys: Tensor, values: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One step of a search: log-probabilities [B * K, V], h and c."""
        e, states = self.embedding(tokens) * self.scale, list(zip(h, c, strict=True))
        context = self.recur(e, states, (keys, values, mask))
        features = self.readout(torch.cat([states[-1][0], context, e], dim=1)).tanh()
        h, c = (torch.stack(part) for part in zip(*states, strict=True))
        return self.output(features).float().log_softmax(dim=1), h, c


class Stock(nn.Module):
    """It shares its weights with `model`, which has attention, ReLU and one direction."""

    def __init__(self, model: Seq2Seq) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(model), Decoder(model)
        self.train(model.training)

    def loss(self, source: Tensor, target: Tensor, label_smoothing: float) -> Tensor:
        decoder, lengths = self.decoder, (source != PAD).sum(dim=1).cpu()
        h, c, *memory = self.encoder(source, None if lengths.min() == source.size(1) else lengths)
        previous = F.pad(target[:, :-1], (1, 0), value=START)
        embedded = decoder.dropout(decoder.embedding(previous) * decoder.scale)
        states, steps = list(zip(h, c, strict=True)), []
        for e in embedded.unbind(1):
            context = decoder.recur(e, states, memory)
            steps.append(torch.cat([states[-1][0], context, e], dim=1))
        real = target != PAD
        features = decoder.dropout(decoder.readout(torch.stack(steps, dim=1)[real]).tanh())
        return F.cross_entropy(
            decoder.output(features), target[real], label_smoothing=label_smoothing
        )

    def search(self, source: Tensor, beams: int, length: int) -> tuple[Tensor, Tensor]:
        return beam_search(self.encoder, self.decoder, source, beams, length)


@torch.inference_mode()
def beam_search(
    encode: Callable[..., Sequence[Tensor]],
    step: Callable[..., Sequence[Tensor]],
    source: Tensor,
    beams: int,
    length: int,
) -> tuple[Tensor, Tensor]:
    """For each row of `source`, the best `length` tokens and their log-probability."""
    batch, device = len(source), source.device
    h, c, *memory = encode(source)
    h, c = h.repeat_interleave(beams, dim=1), c.repeat_interleave(beams, dim=1)
    history = torch.full((batch * beams, 1), START, device=device)
    totals = torch.full((batch, beams), -math.inf, device=device)
    totals[:, 0] = 0
    firsts = torch.arange(batch, device=device)[:, None] * beams
    banned = torch.tensor([PAD, START, END], device=device)
    for _ in range(length):
        log_p, h, c = step(history[:, -1].clone(), h, c, *memory)
        log_p.index_fill_(1, banned, -math.inf)
        totals, choices = log_p.add_(totals.view(-1, 1)).view(batch, -1).topk(beams)
        parents, tokens = (firsts + choices // log_p.size(1)).flatten(), choices % log_p.size(1)
        history = torch.cat([history[parents], tokens.view(-1, 1)], dim=1)
        h, c = h[:, parents], c[:, parents]
    return history[::beams, 1:], totals[:, 0]
