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
    def shortlisted(
        cls, shortlist: Shortlist, requests: Sequence[Request], vocabulary: int
    ) -> "Candidates":
        translations = shortlist.translations.numpy()
        shared = np.append(shortlist.frequent.numpy(), END)
        own = [translations.take(request.source, axis=0).ravel() for request in requests]
        for i, request in enumerate(requests):
            if forced := [*request.prefix, *request.required]:
                own[i] = np.append(own[i], forced)

        present = np.zeros(vocabulary, dtype=bool)
        present[np.concatenate([shared, *own])] = True
        ids = np.flatnonzero(present)
        columns = np.empty(vocabulary, dtype=np.int64)
        columns[ids] = np.arange(len(ids))
        common = np.zeros(len(ids), dtype=bool)
        common[columns.take(shared)] = True
        listed = np.tile(common, (len(requests), 1))
        for row, tokens in zip(listed, own, strict=True):
            row[columns.take(tokens)] = True
        listed[:, 0] &= ids[0] != PAD
        return cls(ids, listed)

    def find(self, tokens: Sequence[int]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The columns of those `tokens` that have one, and which those are."""
        columns = self.ids.searchsorted(tokens).clip(max=len(self.ids) - 1)
        present = self.ids[columns] == tokens
        return columns[present], present
