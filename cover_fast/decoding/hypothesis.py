"""What a search answers."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Hypothesis:
    """One result of a search.

    Attributes:
        tokens: the target ids, without the end token.
        log_prob: the sum of their log-probabilities, and of the end token's if `finished`.
        score: what ranks hypotheses: `log_prob / terms ** length_penalty`, plus the coverage
            penalty if there is one.
        finished: false if the search cut it off at `max_length`.
        attention: a tensor [terms, source length], if it was asked for and the model has any.
    """

    tokens: list[int]
    log_prob: float
    score: float
    finished: bool
    attention: "Tensor | None" = field(default=None, repr=False, compare=False)


def attention_array(hypothesis: Hypothesis) -> "NDArray[Any] | None":
    """Its attention for NumPy, which needs no torch."""
    held = vars(hypothesis)["attention"]
    return held.numpy(force=True) if hasattr(held, "numpy") else held


def _attention_tensor(hypothesis: Hypothesis) -> "Tensor | None":
    held = vars(hypothesis)
    if hasattr(held["attention"], "__array_interface__"):
        import torch

        held["attention"] = torch.from_numpy(held["attention"])
    return held["attention"]


def _hold_attention(hypothesis: Hypothesis, attention: object) -> None:
    vars(hypothesis)["attention"] = attention


# The field also takes a NumPy array, which becomes a tensor, and imports torch, when it is read.
Hypothesis.attention = property(_attention_tensor, _hold_attention)  # type: ignore[assignment]
