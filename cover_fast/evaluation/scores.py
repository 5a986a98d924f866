"""Scores, output length and significance, through sacrebleu."""

import bisect
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from sacrebleu.metrics.chrf import CHRF
from sacrebleu.significance import PairedTest

from cover_fast.evaluation import DEFAULT_METRICS, METRICS
from cover_fast.evaluation.bleu import bleu_against, tokenizer_for
from cover_fast.evaluation.exact import Accuracy, CharacterErrorRate, WordErrorRate
from cover_fast.evaluation.tables import markdown
from cover_fast.text.tokenizer import clean

SIGNIFICANT = 0.05
MAX_LINES = 50_000  # sacrebleu's bootstrap takes 80 kB for each
_RESAMPLES = 1000
_CLASSES: dict[str, Any] = {"chrf": CHRF, "accuracy": Accuracy}
_CLASSES |= {"wer": WordErrorRate, "cer": CharacterErrorRate}
_BANDS = {10: "1-10", 20: "11-20", 30: "21-30", 40: "31-40", 50: "41-50"}  # by their most words


@dataclass(frozen=True, kw_only=True)
class Score:
    """`interval` is half of the 95% bootstrap interval. `p_value` is against the first system."""

    score: float
    interval: float
    p_value: float | None

    @property
    def star(self) -> str:
        return "*" if self.p_value is not None and self.p_value < SIGNIFICANT else ""

    def __str__(self) -> str:
        return f"{self.score:.2f}{self.star} ±{self.interval:.2f}"


@dataclass(frozen=True, kw_only=True)
class SystemScores:
    """`length` is the mean number of words, between spaces. A metric not asked for is `None`."""

    bleu: Score | None = None
    chrf: Score | None = None
    accuracy: Score | None = None
    wer: Score | None = None
    cer: Score | None = None
    length: float
    bleu_by_source_length: dict[str, float]
    length_by_source_length: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What `evaluate` returns. `str` gives its tables, and `as_json` the same as data."""

    systems: dict[str, SystemScores]
    reference_length: float
    reference_length_by_source_length: dict[str, float]
    sentences_by_source_length: dict[str, int]
    signatures: dict[str, str]

    def as_json(self) -> dict[str, Any]:
        """Without the metrics that were not asked for."""
        return asdict(
            self, dict_factory=lambda items: {k: x for k, x in items if x or k not in METRICS}
        )

    def __str__(self) -> str:
        rows: list[dict[str, object]] = []
        for name, system in self.systems.items():
            rows.append({"System": name})
            for metric in self.signatures:
                rows[-1][metric] = score = getattr(system, metric.lower())
                if len(self.systems) > 1:
                    rows[-1][f"p ({metric})"] = f"{score.p_value:.4f}" if score.p_value else ""
            rows[-1]["Words"] = f"{system.length:.2f}"
        parts = [
            markdown([*rows, {"System": "reference", "Words": f"{self.reference_length:.2f}"}])
        ]
        if bands := self.sentences_by_source_length:
            bleu = {name: x.bleu_by_source_length for name, x in self.systems.items()}
            words = {name: x.length_by_source_length for name, x in self.systems.items()}
            rows = _band_rows("BLEU by source words", bleu.items())
            parts.append(markdown([*rows, {"BLEU by source words": "sentences", **bands}]))
            reference = "reference", self.reference_length_by_source_length
            parts.append(markdown(_band_rows("Words by source words", [*words.items(), reference])))
        legend = "± is half of the 95% interval."
        if len(self.systems) > 1:
            legend += f" * differs from the first system at p < {SIGNIFICANT}, by paired bootstrap."
        signatures = (f"{metric}: {signature}" for metric, signature in self.signatures.items())
        return "\n\n".join([*parts, "\n".join([legend, *signatures])])


def _band_rows(
    title: str, systems: Iterable[tuple[str, dict[str, float]]]
) -> list[dict[str, object]]:
    return [{title: name, **{k: f"{x:.2f}" for k, x in bands.items()}} for name, bands in systems]


def evaluate(
    systems: Mapping[str, Iterable[str]],
    references: Sequence[Iterable[str]],
    *,
    sources: Iterable[str] | None = None,
    metrics: Iterable[str] = DEFAULT_METRICS,
    tokenize: str | None = None,
) -> Evaluation:
    """Scores each system's lines, and tests each against the first system.

    Args:
        systems: N lines under each name.
        references: one or more lists of N lines.
        sources: N lines, for BLEU and the output's length by the source's length.
        metrics: any of `bleu`, `chrf`, `accuracy` (whole lines that are right), and `wer` and `cer`
            (the rates of word and of character errors). All are in percent.
        tokenize: one of sacreBLEU's tokenizers. The default is `zh` for Chinese references, `char`
            for other scripts without spaces, and otherwise `13a`.
    """
    metrics = list(dict.fromkeys([metrics] if isinstance(metrics, str) else metrics))
    if not metrics or not set(metrics) <= METRICS.keys():
        raise ValueError(f"metrics must be among {', '.join(METRICS)}, got {metrics}")
    if not isinstance(systems, Mapping) or not systems or not references:
        raise ValueError("evaluate needs a dict of at least one system, and at least one reference")
    truths = [_lines(f"references[{i}]", lines) for i, lines in enumerate(references)]
    outputs = {name: _lines(name, lines) for name, lines in systems.items()}
    given = {} if sources is None else {"sources": _lines("sources", sources)}
    others = {f"references[{i}]": lines for i, lines in enumerate(truths)}
    for name, lines in (*others.items(), *outputs.items(), *given.items()):
        if len(lines) != len(truths[0]):
            raise ValueError(f"{name} has {len(lines)} lines, but the reference {len(truths[0])}")
    if not any(map(any, truths)):
        raise ValueError("the reference has no text")

    tokenize = tokenize or tokenizer_for(truths[0])
    signatures, scores = _bootstrap(outputs, truths, metrics, tokenize)
    bands = _bands(given.get("sources", []))
    return Evaluation(
        systems={
            name: SystemScores(
                **dict(zip(metrics, its_scores, strict=True)),
                length=_mean_words(lines),
                bleu_by_source_length={
                    band: _bleu(lines, truths, rows, tokenize) for band, rows in bands.items()
                },
                length_by_source_length=_words_by_band([lines], bands),
            )
            for (name, lines), *its_scores in zip(outputs.items(), *scores, strict=True)
        },
        reference_length=sum(map(_mean_words, truths)) / len(truths),
        reference_length_by_source_length=_words_by_band(truths, bands),
        sentences_by_source_length={band: len(rows) for band, rows in bands.items()},
        signatures={METRICS[key]: x for key, x in zip(metrics, signatures, strict=True)},
    )


def _lines(name: str, lines: Iterable[str]) -> list[str]:
    if isinstance(lines, str):
        raise TypeError(f"{name} must be a list of lines, got one str")
    cleaned = list(map(clean, islice(lines, MAX_LINES + 1)))
    if len(cleaned) > MAX_LINES:
        raise ValueError(f"a test set is limited to {MAX_LINES:,} lines, and this one has more")
    return cleaned


def _bootstrap(
    outputs: dict[str, list[str]], truths: list[list[str]], keys: list[str], tokenize: str
) -> tuple[list[str], list[list[Score]]]:
    """The signatures, and the scores by metric and then by system."""
    metrics = {
        key: bleu_against(truths, tokenize) if key == "bleu" else _CLASSES[key](references=truths)
        for key in keys
    }
    named: list[Any] = [(str(i), lines) for i, lines in enumerate(outputs.values())]
    with _quiet_sacrebleu():
        signatures, results = PairedTest(named, metrics, None, "bs", _RESAMPLES)()
    columns: list[Any] = [results[name] for name in signatures]
    # sacrebleu gives the least possible p, and so a star, to a system that ties on every line.
    return [str(signature) for signature in signatures.values()], [
        [
            Score(
                score=x.score,
                interval=float(x.ci),
                p_value=1.0 if i and x.score == column[0].score else x.p_value,
            )
            for i, x in enumerate(column)
        ]
        for column in columns
    ]


@contextmanager
def _quiet_sacrebleu() -> Iterator[None]:
    log = logging.getLogger("sacrebleu")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)


def _bands(sources: list[str]) -> dict[str, list[int]]:
    names = [*_BANDS.values(), f"over {max(_BANDS)}"]
    bands: dict[str, list[int]] = {name: [] for name in names}
    for row, source in enumerate(sources):
        bands[names[bisect.bisect_left(list(_BANDS), len(source.split()))]].append(row)
    return {name: rows for name, rows in bands.items() if rows}


def _bleu(lines: list[str], truths: list[list[str]], rows: list[int], tokenize: str) -> float:
    hypotheses, *references = ([side[row] for row in rows] for side in (lines, *truths))
    return bleu_against(references, tokenize).corpus_score(hypotheses, None).score


def _words_by_band(sides: list[list[str]], bands: dict[str, list[int]]) -> dict[str, float]:
    return {
        band: _mean_words([side[row] for side in sides for row in rows])
        for band, rows in bands.items()
    }


def _mean_words(lines: list[str]) -> float:
    return sum(len(line.split()) for line in lines) / len(lines)
