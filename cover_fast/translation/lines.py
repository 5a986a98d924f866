"""The lines of one call: how each is read, and how its translation is put together."""

import functools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from cover_fast.config import END
from cover_fast.decoding.hypothesis import attention_array
from cover_fast.settings import TextSettings
from cover_fast.text.sentences import sentence_ends
from cover_fast.text.tokenizer import SPACE_MARK, BaseTokenizer, Tokenizers
from cover_fast.translation.alignment import Attended, align
from cover_fast.translation.glossary import Glossary
from cover_fast.translation.planning import Plan, Planner
from cover_fast.translation.prefixes import begin
from cover_fast.translation.protection import Protector
from cover_fast.translation.result import (
    Alignment,
    Candidate,
    Translation,
    joined_attention,
    with_alignment,
)
from cover_fast.translation.searching import Job, Searcher
from cover_fast.translation.segment import Segment

MAX_LINE_TOKENS = 1000
_PIECE_CHARACTERS = 200  # of four bytes each, these still come to fewer tokens than that

log = logging.getLogger(__name__)


class Call(NamedTuple):
    """The lines that are asked for, their numbers in messages, and how they are to be read."""

    texts: list[str]
    numbers: Sequence[int]
    prefixes: list[str] | None
    planner: Planner

    def only(self, places: list[int]) -> "Call":
        texts, numbers = [self.texts[i] for i in places], [self.numbers[i] for i in places]
        prefixes = self.prefixes and [self.prefixes[i] for i in places]
        return Call(texts, numbers, prefixes, self.planner)


@dataclass
class Lines:
    """`jobs` holds the segments of all the `plans`, and `firsts` the place of each plan's first."""

    tokenizers: Tokenizers
    texts: list[str]
    plans: list[Plan] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    firsts: list[int] = field(default_factory=list)

    def number_streams(self) -> None:
        for job in self.jobs:
            job.stream = (job.line << 24) + job.segment.start + 1

    def translation(
        self, i: int, chosen: Sequence[Candidate], score: float, searcher: Searcher
    ) -> Translation:
        """That of line `i`, from a candidate for each of its segments."""
        jobs = self.jobs[self.firsts[i] : self.firsts[i] + len(chosen)]
        (source, target), source_pieces, target_pieces = self.tokenizers, [], []
        for job, (_, hypothesis) in zip(jobs, chosen, strict=True):
            source_pieces += _pieces(source, job.source, job.segment, "source")
            ids = hypothesis.tokens + [END] * hypothesis.finished
            target_pieces += _pieces(target, ids, job.segment, "text")
        translation = Translation(
            text=self.plans[i].joined([x.text for x in chosen]),
            tokens=[token for x in chosen for token in x.hypothesis.tokens],
            log_prob=sum((x.hypothesis.log_prob for x in chosen), 0.0),
            score=score,
            finished=all(x.hypothesis.finished for x in chosen),
            attention=joined_attention(chosen),  # type: ignore[arg-type]
            source_pieces=source_pieces,
            target_pieces=target_pieces,
        )
        line = self.texts[i], self.plans[i], jobs, chosen, self.tokenizers, searcher
        return with_alignment(translation, functools.partial(_alignment, *line))


class Reader:
    def __init__(self, tokenizers: Tokenizers, settings: TextSettings) -> None:
        self._tokenizers, self._settings = tokenizers, settings
        self._protector = Protector(tokenizers.source) if tokenizers.source.placeholders else None
        self._has_warned = False

    def planner(self, split: bool | None, glossary: Glossary | None) -> Planner:
        split = self._settings.split_sentences if split is None else split
        return Planner(
            protector=self._protector,
            glossary=glossary,
            language=self._settings.language,
            split=split,
            max_characters=self._settings.max_characters if split else None,
        )

    def read(self, call: Call) -> Lines:
        (texts, numbers, prefixes, planner), source = call, self._tokenizers.source
        if planner.split is None and not self._has_warned:
            self._warn_of_sentences(call)
        plans = list(map(planner, texts))
        encoded = iter(source.encode_all(x.text for plan in plans for x in plan.segments))
        lines = Lines(self._tokenizers, texts)
        for i, plan in enumerate(plans):
            ids, typed = list(islice(encoded, len(plan.segments))), ""
            tokens, special = sum(map(len, ids)), None
            if prefixes and prefixes[i].strip():
                # What is typed may hold any span, and its commas need not be the source's.
                special = replace(planner, trim=False, max_characters=None)
            if tokens > MAX_LINE_TOKENS:
                warn_of_pieces(numbers[i], tokens)
                if special or max(map(len, ids)) > MAX_LINE_TOKENS:
                    special = replace(
                        special or planner, split=True, max_characters=_PIECE_CHARACTERS
                    )
            if special:
                plan = special(texts[i])
                if prefixes:
                    plan, typed = begin(plan, prefixes[i], planner.language)
                ids = source.encode_all(segment.text for segment in plan.segments)
            if not tokens and plan.segments:
                plan, ids = Plan("", [], [typed]), []
            lines.plans.append(plan)
            lines.firsts.append(len(lines.jobs))
            for segment, sentence in zip(plan.segments, ids, strict=True):
                lines.jobs.append(Job(numbers[i], segment, source.ended(sentence), typed))
                typed = ""
        return lines

    def read_pairs(
        self, sources: list[str], targets: list[str]
    ) -> Iterator[tuple[list[int], list[int]]]:
        """The ids of each pair, masked as a search would have them if it did not split lines."""
        planner, pairs = self.planner(False, None), []
        for source, target in zip(sources, targets, strict=True):
            if self._protector and len((plan := planner(source)).segments) == 1:
                (segment,), (before, after) = plan.segments, map(str.strip, plan.gaps)
                inner = target.strip().removeprefix(before).removesuffix(after)
                source, target = segment.text, segment.mask(inner)
            pairs.append((source, target))
        ids = [x.encode_all(pair[i] for pair in pairs) for i, x in enumerate(self._tokenizers)]
        return zip(ids[0], ids[1], strict=True)

    def _warn_of_sentences(self, call: Call) -> None:
        for number, text in zip(call.numbers, call.texts, strict=True):
            if sentence_ends(text.strip(), self._settings.language):
                self._has_warned = True
                log.warning(
                    "line %d holds several sentences, of which the model may drop some; pass "
                    "--split-sentences (split_sentences=True) to translate them one by one, "
                    "or --no-split-sentences to go on without this warning",
                    number,
                )
                return


def warn_of_pieces(number: int, tokens: int) -> None:
    log.warning("line %d has %d tokens, over %d: taken in pieces", number, tokens, MAX_LINE_TOKENS)


def _pieces(tokenizer: BaseTokenizer, ids: list[int], segment: Segment, side: str) -> list[str]:
    shown = {SPACE_MARK + x: SPACE_MARK + getattr(f, side) for x, f in segment.fillers.items()}
    pieces = tokenizer.pieces(ids)
    return [shown.get(piece, piece) for piece in pieces] if shown else pieces


def _alignment(
    text: str,
    plan: Plan,
    jobs: Sequence[Job],
    chosen: Sequence[Candidate],
    tokenizers: Tokenizers,
    searcher: Searcher,
) -> Alignment:
    parts = []
    for job, (translated, hypothesis) in zip(jobs, chosen, strict=True):
        attention = attention_array(hypothesis)
        if attention is None:
            attention = attention_array(searcher.attended(job, hypothesis))
        if attention is None:
            return None
        source = [i for i in job.source if i != END]
        parts.append(Attended(source, hypothesis.tokens, translated, attention))
    return align(text, plan, parts, tokenizers)
