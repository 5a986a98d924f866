"""From the lines of a call to their outlines and the queries for their segments."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from cover_fast.store.settings import TextSettings
from cover_fast.text.glossary import Glossary
from cover_fast.text.languages import language_named
from cover_fast.text.masking import Masker
from cover_fast.text.numbers import number_writer
from cover_fast.text.sentences import sentence_ends
from cover_fast.text.tokenizer import Tokenizers
from cover_fast.translation.options import TranslationOptions
from cover_fast.translation.prefixes import PrefixReader
from cover_fast.translation.queries import Query
from cover_fast.translation.segments import Outline, Segmenter

MAX_LINE_TOKENS = 1000
_PIECE_CHARACTERS = 200  # of four bytes each, these still come to fewer tokens than that

log = logging.getLogger(__name__)


class Line(NamedTuple):
    """A text as it was given, its outline, and a query for each of its segments."""

    text: str
    outline: Outline
    queries: list[Query]


class LineReader:
    def __init__(
        self, tokenizers: Tokenizers, settings: TextSettings, read_prefix: PrefixReader
    ) -> None:
        self._tokenizers, self._settings, self._read_prefix = tokenizers, settings, read_prefix
        self._language = language_named(settings.language)
        target_language = language_named(settings.target_language or "")
        self._write_numbers = number_writer(self._language, target_language)
        source = tokenizers.source
        self._masker = Masker.of(source, self._language) if source.placeholders else None
        self._has_warned = False

    def lines(self, texts: Sequence[str], options: TranslationOptions) -> list[Line]:
        if options.split_sentences is None and not self._has_warned:
            self._warn_of_sentences(texts, options.first_line)
        texts = list(map(_without_ending, texts))
        prefixes = options.target_prefixes or [""] * len(texts)
        usual = self._segmenter(bool(options.split_sentences), options.glossary)
        segmenters = [_for_prefix(usual) if prefix.strip() else usual for prefix in prefixes]
        outlines = [segmenter(text) for segmenter, text in zip(segmenters, texts, strict=True)]

        lines = []
        for i, sources in enumerate(self._encoded(outlines)):
            number, outline = options.first_line + i, outlines[i]
            tokens = sum(map(len, sources))
            if tokens > MAX_LINE_TOKENS:
                warn_of_pieces(number, tokens)
                if max(map(len, sources)) > MAX_LINE_TOKENS:
                    in_pieces = replace(
                        segmenters[i], splits=True, max_characters=_PIECE_CHARACTERS
                    )
                    outline = in_pieces(texts[i])
                    [sources] = self._encoded([outline])
            elif sources and not tokens:
                outline, sources = Outline.copying("", outline.plain), []
            queries = [
                Query(number, segment, self._tokenizers.source.ended(ids))
                for segment, ids in zip(outline.segments, sources, strict=True)
            ]
            if segmenters[i] is not usual:
                outline, queries = self._read_prefix(outline, queries, _without_ending(prefixes[i]))
            lines.append(Line(texts[i], outline, queries))
        return lines

    def pairs(
        self, sources: Sequence[str], targets: Sequence[str]
    ) -> Iterator[tuple[list[int], list[int]]]:
        """The ids of each pair, masked as a search would have them if it did not split lines."""
        segmenter = self._segmenter(splits=False, glossary=None)
        masked_sources, masked_targets = [], []
        for source, target in zip(sources, targets, strict=True):
            outline = segmenter(source.replace("\n", " ")) if self._masker else None
            if outline is not None and len(outline.segments) == 1:
                masked = outline.segments[0].masked
                before, after = map(str.strip, outline.gaps)
                inner = target.strip().removeprefix(before).removesuffix(after)
                source, target = masked.text, masked.of_translation(inner).text
            masked_sources.append(source)
            masked_targets.append(target)
        source_ids = self._tokenizers.source.encode_all(masked_sources)
        return zip(source_ids, self._tokenizers.target.encode_all(masked_targets), strict=True)

    def _segmenter(self, splits: bool, glossary: Glossary | None) -> Segmenter:
        return Segmenter(
            masker=self._masker,
            glossary=glossary,
            language=self._language,
            write_numbers=self._write_numbers,
            splits=splits,
            max_characters=self._settings.max_characters if splits else None,
            trims=self._masker is not None,
        )

    def _encoded(self, outlines: Sequence[Outline]) -> list[list[list[int]]]:
        """The ids of each outline's segments, from one call of the tokenizer."""
        texts = (segment.masked.text for outline in outlines for segment in outline.segments)
        ids = iter(self._tokenizers.source.encode_all(texts))
        return [list(islice(ids, len(outline.segments))) for outline in outlines]

    def _warn_of_sentences(self, texts: Sequence[str], first_line: int) -> None:
        for number, text in enumerate(texts, start=first_line):
            if any(sentence_ends(line.strip(), self._language) for line in text.split("\n")):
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


def _for_prefix(segmenter: Segmenter) -> Segmenter:
    """What is typed may hold any span, and its commas need not be the source's."""
    return replace(segmenter, trims=False, max_characters=None)


def _without_ending(text: str) -> str:
    """One line as a file yields it loses its ending. A text of several lines keeps every break."""
    if text.endswith("\n") and text.count("\n") == 1:
        return text.removesuffix("\n").removesuffix("\r")
    return text
