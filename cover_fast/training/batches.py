"""Which pairs each update sees. It follows from the seed and the step, so there is no state."""

import numpy as np
from numpy.typing import NDArray

Batch = NDArray[np.int64]


class Batches:
    """Pairs of like length, with at most `tokens` a side, padding included; or one longer pair."""

    def __init__(self, lengths: NDArray[np.int32], tokens: int, per_step: int, seed: int) -> None:
        self._longer, self._per_step, self._seed = lengths.max(axis=1), per_step, seed
        descending = np.sort(self._longer)[::-1]
        self._cuts = [0]
        while (first := self._cuts[-1]) < len(descending):
            self._cuts.append(first + max(1, tokens // int(descending[first])))
        self.steps_per_epoch = -(-(len(self._cuts) - 1) // per_step)
        self._held: tuple[int, list[Batch]] = -1, []

    def of_epoch(self, epoch: int) -> list[Batch]:
        """Every pair once."""
        if self._held[0] != epoch:
            # NumPy's legacy generator, whose streams are frozen: a run may resume after an upgrade.
            chance = np.random.RandomState([self._seed, epoch])
            order = chance.permutation(len(self._longer))
            order = order[np.argsort(-self._longer[order], kind="stable")]
            batches = np.split(order, self._cuts[1:-1])
            self._held = epoch, [batches[i] for i in chance.permutation(len(batches))]
        return self._held[1]

    def of_step(self, step: int) -> list[Batch]:
        """An epoch's last step may have fewer batches than the others."""
        epoch, place = divmod(step, self.steps_per_epoch)
        return self.of_epoch(epoch)[place * self._per_step : (place + 1) * self._per_step]
