"""A shortlist from a corpus: for each source token, the target tokens that go with it most.

A target token t ranks for a source token s by p(t | s) p(s | t), counted over sentence pairs. The
second factor keeps out tokens that merely stand in every sentence.
"""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from cover_fast import store
from cover_fast.config import PAD, ModelConfig
from cover_fast.corpus.pairs import Corpus
from cover_fast.store.shortlist import Shortlist
from cover_fast.text.languages import language_named
from cover_fast.training.config import PER_TOKEN
from cover_fast.training.masking import with_spans_masked
from cover_fast.training.pairs import Pairs, TokenizedCorpus

_MAX_TOKENS, _MAX_CELLS = 8_000_000, 4_000_000  # a side in all, and at a time

Ints = NDArray[np.int64]


def build_shortlist(
    pairs: Pairs, config: ModelConfig, frequent: int | None = None, per_token: int = PER_TOKEN
) -> Shortlist:
    """By default a sixteenth of the vocabulary counts as frequent, but from 100 to 750 tokens."""
    sources, targets = config.source_vocab_size, config.target_vocab_size
    frequent = min(max(targets // 16, 100), 750) if frequent is None else frequent
    sample = pairs.sample(int(_MAX_TOKENS / pairs.lengths.mean()))
    source_sizes, source = _occurrences(pairs, sample, 0, sources)
    target_sizes, target = _occurrences(pairs, sample, 1, targets)
    places = np.arange(len(source_sizes), dtype=np.int32)
    source_pair, target_pair = places.repeat(source_sizes), places.repeat(target_sizes)
    counts = np.bincount(target, minlength=targets)
    common = np.argsort(-counts, kind="stable")[:frequent]

    rare = ~np.isin(target, common)
    target, sizes = target[rare], np.bincount(target_pair[rare], minlength=len(places))
    starts = sizes.cumsum() - sizes
    translations = np.full((sources, min(per_token, targets)), PAD, np.int32)
    parts = 1 + int(sizes[source_pair].sum()) // _MAX_CELLS
    for part in range(parts):
        mine = source % parts == part
        pair = source_pair[mine]
        cells = np.repeat(source[mine], sizes[pair]) * targets
        cells += target[_ranges(starts[pair], sizes[pair])]
        cells, together = np.unique(cells, return_counts=True)
        s, t = np.divmod(cells, targets)
        t = t[np.lexsort((-(together**2) / counts[t], s))]
        rank = np.arange(len(s)) - np.searchsorted(s, s)
        kept = rank < per_token
        translations[s[kept], rank[kept]] = t[kept]
    return Shortlist(torch.from_numpy(common).int(), torch.from_numpy(translations))


def add_shortlist(folder: Path, corpus: Corpus, frequent: int | None, per_token: int) -> Shortlist:
    """Builds one for the model in `folder`, and stores it there."""
    config = store.load_config(folder)
    tokenized = TokenizedCorpus(corpus, store.load_tokenizers(folder, config), max_length=200)
    language = language_named(store.load_settings(folder).text.language)
    pairs = Pairs.hold(with_spans_masked(tokenized, language))
    shortlist = build_shortlist(pairs, config, frequent, per_token)
    store.save_shortlist(shortlist, folder)
    return shortlist


def _ranges(starts: Ints, sizes: Ints) -> Ints:
    """start, start + 1, ... for each size, one after the other."""
    return np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())


def _occurrences(pairs: Pairs, sample: list[Ints], side: int, vocabulary: int) -> tuple[Ints, Ints]:
    """How many different tokens each sentence has, and those tokens, sentence after sentence."""
    counts, tokens = [], []
    for rows in sample:
        sizes = pairs.lengths[rows, side].astype(np.int64)
        keys = np.repeat(np.arange(len(rows)) * vocabulary, sizes)
        keys += pairs.ids_at(_ranges(pairs.starts[rows, side], sizes))
        keys.sort()
        places, ids = np.divmod(keys[np.append(True, keys[1:] != keys[:-1])], vocabulary)
        counts.append(np.bincount(places))
        tokens.append(ids)
    return np.concatenate(counts), np.concatenate(tokens)
