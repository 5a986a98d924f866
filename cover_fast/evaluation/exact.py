"""Accuracy and error rates, for tasks that have one right answer.

They are metrics of sacrebleu's, so that its bootstrap serves them as it serves BLEU.
"""

from collections.abc import Sequence
from typing import Any

from rapidfuzz.distance import Levenshtein
from sacrebleu.metrics.base import Metric, Score, Signature


class _Percentage(Metric):
    """Two counts for each line, each summed over the lines, and the first over the second."""

    name: str

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        super().__init__()
        self._ref_cache = self._cache_references(references)

    def _preprocess_segment(self, sent: str) -> str:
        return sent

    def _extract_reference_info(self, refs: Sequence[str]) -> dict[str, Any]:
        """A blank beside other references is one that is missing."""
        return {"references": [line for line in refs if line] or [""]}

    def _aggregate_and_compute(self, stats: list[list[Any]]) -> Score:
        return self._compute_score_from_stats([sum(counts) for counts in zip(*stats, strict=True)])

    def _compute_score_from_stats(self, stats: list[Any]) -> Score:
        return Score(self.name, 100 * float(stats[0]) / max(float(stats[1]), 1))

    def get_signature(self) -> Signature:
        signature = super().get_signature()
        signature.update("case", "mixed")
        return signature


class Accuracy(_Percentage):
    """The lines that equal one of their references."""

    name = "Accuracy"

    def _compute_segment_statistics(self, hypothesis: str, ref_kwargs: dict[str, Any]) -> list[int]:
        return [int(hypothesis in ref_kwargs["references"]), 1]


class CharacterErrorRate(_Percentage):
    """The edits that lead to a line's nearest reference, over the length of that reference."""

    name = "CER"

    def _units(self, line: str) -> Sequence[str]:
        return line

    def _compute_segment_statistics(self, hypothesis: str, ref_kwargs: dict[str, Any]) -> list[int]:
        found, truths = self._units(hypothesis), map(self._units, ref_kwargs["references"])
        counts = ([Levenshtein.distance(found, truth), len(truth)] for truth in truths)
        return min(counts, key=lambda count: (count[0], -count[1]))


class WordErrorRate(CharacterErrorRate):
    """The same in words, which are what stands between spaces."""

    name = "WER"

    def _units(self, line: str) -> Sequence[str]:
        return line.split()
