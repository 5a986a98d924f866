"""The few target tokens among which the translation of a sentence is sought."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cover_fast.config import END, ModelConfig


class Shortlist:
    """A sentence's candidates: the `frequent` ids, and the `translations` of each of its tokens.

    The softmax is over the candidates alone, so log-probabilities come out a little higher.

    Args:
        frequent: [F] target ids.
        translations: [source_vocab_size, K] target ids, padded with 0.
    """

    def __init__(self, frequent: Tensor, translations: Tensor) -> None:
        for name, ids, dimensions in ("frequent", frequent, 1), ("translations", translations, 2):
            if ids.dim() != dimensions or ids.dtype not in (torch.int32, torch.int64):
                raise ValueError(
                    f"a shortlist's {name} must be int32 or int64 ids in {dimensions} dimensions, "
                    f"got {ids.dtype} of shape {list(ids.shape)}"
                )
        self.frequent, self.translations = frequent.cpu().clone(), translations.cpu().clone()

    def check(self, config: ModelConfig) -> None:
        """Raises a `ValueError` unless it fits such a model."""
        if len(self.translations) != config.source_vocab_size:
            raise ValueError(
                f"the shortlist has rows for {len(self.translations)} source tokens, "
                f"but the model has {config.source_vocab_size}"
            )
        size = config.target_vocab_size
        for ids in (self.frequent, self.translations):
            for extreme in map(int, ids.aminmax() if ids.numel() else ()):
                if not 0 <= extreme < size:
                    raise ValueError(
                        f"the shortlist has the id {extreme}, outside a vocabulary of {size}"
                    )

    def candidates(self, source: Sequence[int]) -> list[int]:
        """In order, each once, and always with the end token."""
        translations = self.translations.numpy()[list(source)].ravel()
        ids = np.sort(np.concatenate([[0, END], self.frequent.numpy(), translations]))
        return ids[1:][ids[1:] != ids[:-1]].tolist()
