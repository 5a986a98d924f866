"""The target tokens for which a search computes scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cover_fast.config import END, PAD
from cover_fast.decoding.options import Request
from cover_fast.store.shortlist import Shortlist


class Candidates(NamedTuple):
    """The columns of a batch's scores: the vocabulary, or all that is on any sentence's shortlist.

    A sentence's scores are -inf outside its own shortlist, so its batch does not matter to it.
    """

    ids: NDArray[np.int64]  # [C], in order
    listed: NDArray[np.bool_] | None = None  # [B, C], with a shortlist

    @classmethod
    def shortlisted(cls, shortlist: Shortlist, requests: Sequence[Request]) -> "Candidates":
        translations = shortlist.translations.numpy()
        shared = np.append(shortlist.frequent.numpy(), END)
        own = [
            np.append(translations[list(request.source)], [PAD, *request.prefix, *request.required])
            for request in requests
        ]
        sentences = np.repeat(range(len(own)), list(map(len, own)))
        tokens = np.concatenate(own)
        ids = np.flatnonzero(np.bincount(np.concatenate([shared, tokens])))
        listed = np.zeros((len(requests), len(ids)), dtype=bool)
        listed[:, ids.searchsorted(shared)] = True
        listed[sentences, ids.searchsorted(tokens)] = True
        listed[:, ids == PAD] = False
        return cls(ids, listed)

    def find(self, tokens: Sequence[int]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The columns of those `tokens` that have one, and which those are."""
        columns = self.ids.searchsorted(tokens).clip(max=len(self.ids) - 1)
        present = self.ids[columns] == tokens
        return columns[present], present
