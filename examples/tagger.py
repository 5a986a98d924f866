"""A tagger that puts the spaces back into text, on `nn.LSTM` and then on `CoveREncoder`.

Whether a word has ended depends on the letters that follow, which only the convolutions can see.
The text is Python's own language reference, from the standard library.
"""

import random
import re
import time
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence

from cover_fast import CoveREncoder


class Tagger(nn.Module):
    def __init__(self, encoder: type[nn.LSTM]) -> None:
        super().__init__()
        self.embedding = nn.Embedding(128, 32)
        self.encoder = encoder(32, 64)
        self.output = nn.Linear(64, 1)

    def forward(self, letters: PackedSequence) -> Tensor:
        encoded, _ = self.encoder(letters._replace(data=self.embedding(letters.data)))
        return self.output(encoded.data)[:, 0]


def batch(phrases: list[str]) -> tuple[PackedSequence, Tensor]:
    """The letters, and for each whether it ends a word."""
    rows = [
        torch.tensor([(ord(a), b == " ") for a, b in zip(p, f"{p[1:]} ", strict=True) if a != " "])
        for p in phrases
    ]
    packed = pack_sequence(rows, enforce_sorted=False)
    return packed._replace(data=packed.data[:, 0]), packed.data[:, 1].float()


def error_rate(encoder: type[nn.LSTM], steps: int = 300) -> float:
    """Trains a tagger, prints its speed, and returns its share of wrong held-out letters."""
    text = " ".join(" ".join(topics.values()).lower().split())
    phrases = list(dict.fromkeys(re.findall(r"[a-z]+(?: [a-z]+){3,8}", text)))
    chance = random.Random(0)
    chance.shuffle(phrases)
    torch.manual_seed(0)
    model = Tagger(encoder)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    batches = [batch(chance.sample(phrases[500:], 32)) for _ in range(steps)]
    started = time.perf_counter()
    for letters, ends in batches:
        F.binary_cross_entropy_with_logits(model(letters), ends).backward()
        optimizer.step()
        optimizer.zero_grad()
    speed = sum(len(ends) for _, ends in batches) / (time.perf_counter() - started)
    print(f"{encoder.__name__}: trained on {speed:,.0f} letters a second")
    letters, ends = batch(phrases[:500])
    return float(((model(letters) > 0) != ends).float().mean())


if __name__ == "__main__":
    for encoder in nn.LSTM, CoveREncoder:
        print(f"{encoder.__name__}: {error_rate(encoder):.1%} of held-out letters wrong")
