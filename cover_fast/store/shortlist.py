"""The few target tokens among which the translation of a sentence is sought."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from cover_fast.config import END, PAD, ModelConfig
from cover_fast.store.arrays import ID_TYPES, Array

if TYPE_CHECKING:
    from torch import Tensor


class Shortlist:
    """A sentence's candidates: the `frequent` ids, and the `translations` of each of its tokens.

    The softmax is over the candidates alone, so log-probabilities come out a little higher.

    Args:
        frequent: [F] target ids.
        translations: [source_vocab_size, K] target ids, padded with 0.
    """

    def __init__(self, frequent: "Tensor", translations: "Tensor") -> None:
        for name, ids in ("frequent", frequent), ("translations", translations):
            _check_kind(name, str(ids.dtype).removeprefix("torch."), list(ids.shape))
        self.frequent, self.translations = frequent.cpu().clone(), translations.cpu().clone()

    def candidates(self, source: Sequence[int]) -> list[int]:
        """In order, each once, and always with the end token."""
        translations = self.translations.numpy()[list(source)].ravel()
        return sorted({END, *self.frequent.tolist(), *translations.tolist()} - {PAD})


class ShortlistArrays(NamedTuple):
    """A shortlist as the native engine takes it, which needs no torch."""

    frequent: Array
    translations: Array

    @classmethod
    def of(cls, shortlist: Shortlist) -> "ShortlistArrays":
        return cls(Array.of(shortlist.frequent), Array.of(shortlist.translations))

    def shortlist(self) -> Shortlist:
        return Shortlist(self.frequent.tensor(), self.translations.tensor())

    def check(self, config: ModelConfig) -> None:
        size = config.target_vocab_size
        for name, array in self._asdict().items():
            _check_kind(name, ID_TYPES.get(array.dtype, array.dtype), array.shape)
            distinct = set(array.ids())
            for extreme in min(distinct, default=0), max(distinct, default=0):
                if not 0 <= extreme < size:
                    raise ValueError(
                        f"the shortlist has the id {extreme}, outside a vocabulary of {size}"
                    )
        if (rows := self.translations.shape[0]) != config.source_vocab_size:
            raise ValueError(
                f"the shortlist has rows for {rows} source tokens, "
                f"but the model has {config.source_vocab_size}"
            )


def _check_kind(name: str, dtype: str, shape: list[int]) -> None:
    dimensions = 1 if name == "frequent" else 2
    if len(shape) != dimensions or dtype not in ID_TYPES.values():
        raise ValueError(
            f"a shortlist's {name} must be int32 or int64 ids in {dimensions} dimensions, "
            f"got {dtype} of shape {shape}"
        )
