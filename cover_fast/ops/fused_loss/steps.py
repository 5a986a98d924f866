"""Where the packed rows of a batch stand in its padded form."""

import torch
from torch import Tensor

from cover_fast.ops.devices import sent_to
from cover_fast.ops.packing import present


class Steps:
    """Packs and pads in one launch each, where torch's own functions take one for every length.

    Attributes:
        sizes: the number of rows in each step.
    """

    def __init__(self, lengths: Tensor, device: torch.device) -> None:
        """`lengths` [B] are on the host, sorted longest first, and positive."""
        self.lengths = lengths
        places = present(lengths)
        self.sizes: list[int] = places.sum(1).tolist()
        self._steps, self._sentences = sent_to(device, places.nonzero()).unbind(1)

    def pack(self, padded: Tensor) -> Tensor:
        """From [B, T, C] to [N, C]."""
        return padded[self._sentences, self._steps]

    def pad(self, rows: Tensor) -> Tensor:
        """From [N, C] to [B, T, C], with zeros past each length."""
        padded = rows.new_zeros(self.sizes[0], len(self.sizes), rows.size(1))
        return padded.index_put_((self._sentences, self._steps), rows)
