"""A corpus as ids: tokenized once, and then read from a memory map."""

import logging
import random
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cover_fast.config import END, PAD, ModelConfig
from cover_fast.corpus.pairs import Corpus, Pair
from cover_fast.system.files import replacing
from cover_fast.text.tokenizer import Tokenizer, Tokenizers, clean

# Tokenizers learn little from more, and sentencepiece holds them all in memory.
_SAMPLE_PAIRS, _SAMPLE_LINE = 500_000, 1000

Encoded = tuple[Pair, list[int], list[int]]

log = logging.getLogger(__name__)


def sample_pairs(corpus: Corpus) -> list[Pair]:
    """It depends on the corpus alone."""
    chance, sample = random.Random(0), list[Pair]()
    usable = (pair for pair in corpus if all(map(clean, pair)))
    for seen, (source, target) in enumerate(usable):
        place = seen if seen < _SAMPLE_PAIRS else chance.randrange(seen + 1)
        if place < _SAMPLE_PAIRS:
            sample[place : place + 1] = [(source[:_SAMPLE_LINE], target[:_SAMPLE_LINE])]
    if not sample:
        raise ValueError(f"{corpus}: no pair has text on both sides")
    return sample


def warn_of_whole_targets(sample: list[Pair], corpus: Corpus) -> None:
    """For targets that are split at spaces. A model cannot write a token that it has never seen."""
    whole = {target.strip() for _, target in sample if len(target.split()) == 1}
    if len(whole) >= 0.7 * len(sample):  # homophones share a target
        log.warning(
            "%s: nearly every target, such as %r, is one token of its own, so the model can write "
            "no new one. Put spaces between its phones or other parts, or pass "
            "--target-tokenizer char",
            corpus,
            min(whole),
        )


def train_tokenizers(
    sample: list[Pair], kinds: tuple[str, str], most: ModelConfig, protect: bool = False
) -> Tokenizers:
    def train(side: int, size: int) -> Tokenizer:
        sentences = (pair[side] for pair in sample)
        return Tokenizer.train(sentences, kinds[side], size, is_source=side == 0, protect=protect)

    return Tokenizers(train(0, most.source_vocab_size), train(1, most.target_vocab_size))


class TokenizedCorpus:
    """Yields a corpus's usable pairs with their ids, and counts the others by reason."""

    def __init__(self, corpus: Corpus, tokenizers: Tokenizers, max_length: int) -> None:
        self.corpus, self.tokenizers, self.max_length = corpus, tokenizers, max_length
        self.kept, self.dropped = 0, Counter[str]()

    def __iter__(self) -> Iterator[Encoded]:
        for pair in self.corpus:
            source, target = (t.encode(x) for t, x in zip(self.tokenizers, pair, strict=True))
            if not source or not target:
                self.dropped["with a blank side"] += 1
            elif max(len(source), len(target)) > self.max_length:
                self.dropped[f"with a side of over {self.max_length} tokens"] += 1
            else:
                self.kept += 1
                yield pair, self.tokenizers.source.ended(source), [*target, END]
        if not self.kept:
            raise ValueError(f"no pair is left of {self}")

    def __str__(self) -> str:
        reasons = "".join(f", {n:,} dropped {reason}" for reason, n in sorted(self.dropped.items()))
        name = ", ".join(filter(None, [str(self.corpus), self.corpus.direction]))
        return f"{name}: {self.kept:,} pairs kept{reasons}"


class Pairs:
    """`ids`, an array or a file, has each source and then its target, with their end tokens.

    `lengths` and `starts` are [N, 2].
    """

    def __init__(self, ids: NDArray[np.int32] | Path, lengths: NDArray[np.int32]) -> None:
        self._ids, self.lengths = ids, lengths
        self.starts = (lengths.cumsum(dtype=np.int64) - lengths.ravel()).reshape(-1, 2)

    @classmethod
    def hold(cls, encoded: Iterable[Encoded]) -> Self:
        ids, lengths = array("i"), array("i")
        for _, source, target in encoded:
            ids.extend(source + target)
            lengths.extend((len(source), len(target)))
        return cls(np.asarray(ids), np.asarray(lengths).reshape(-1, 2))

    @staticmethod
    def write(encoded: Iterable[Encoded], path: Path) -> None:
        """One array of int32: the ids, the lengths, and the number of pairs."""
        lengths = array("i")
        with replacing(path) as draft, draft.open("wb") as file:
            for _, source, target in encoded:
                file.write(array("i", source + target))
                lengths.extend((len(source), len(target)))
            lengths.append(len(lengths) // 2)
            file.write(lengths)

    @classmethod
    def open(cls, path: Path) -> Self:
        size = path.stat().st_size
        if size and size % 4 == 0:
            data = np.memmap(path, np.int32, "r")
            end = len(data) - 1 - 2 * int(data[-1])
            if 0 < end < len(data) and data[end:-1].sum(dtype=np.int64) == end:
                return cls(path.absolute(), np.array(data[end:-1]).reshape(-1, 2))
        raise ValueError(f"{path}: damaged; delete it, and the corpus is tokenized again")

    def __len__(self) -> int:
        return len(self.lengths)

    def ids_at(self, positions: NDArray[np.int64]) -> NDArray[np.int32]:
        # A map that stayed open would come to hold the whole corpus in the process's memory.
        ids = np.memmap(self._ids, np.int32, "r") if isinstance(self._ids, Path) else self._ids
        return np.asarray(ids[positions])

    def sample(self, most: int) -> list[NDArray[np.int64]]:
        """Up to `most` evenly spaced rows, in parts that are small enough to read at once."""
        rows = np.arange(0, len(self), -(-len(self) // most))
        return np.array_split(rows, -(-len(rows) // 4096))

    def padded(self, rows: NDArray[np.int64], device: torch.device) -> tuple[Tensor, Tensor]:
        """The sources [B, S] and the targets [B, T] of these pairs."""

        def side(i: int) -> Tensor:
            lengths = self.lengths[rows, i, None]
            steps = np.arange(lengths.max())
            ids = self.ids_at(self.starts[rows, i, None] + np.minimum(steps, lengths - 1))
            return torch.from_numpy(np.where(steps < lengths, ids, PAD)).to(device, torch.int64)

        return side(0), side(1)

    def target_tokens(self, rows: NDArray[np.int64]) -> int:
        return int(self.lengths[rows, 1].sum())

    def target_counts(self, vocabulary: int) -> Tensor:
        """How often each target token occurs, in up to 100,000 evenly spaced pairs."""
        counts = torch.zeros(vocabulary)
        for rows in self.sample(100_000):
            _, target = self.padded(rows, counts.device)
            counts += target[target != PAD].bincount(minlength=vocabulary)
        return counts
