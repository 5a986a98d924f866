"""The spans that depend on the model and its language: names, and characters it has never seen."""

import re
from collections.abc import Iterable, Iterator, Set

from cover_fast.text.characters import WORD
from cover_fast.text.languages import Language
from cover_fast.text.placeholders import Kind
from cover_fast.text.spans import Span

_PUNCTUATION = ",.;:!?'\"-\u2018\u2019\u201c\u201d\u201e\u2013\u2014\u2026"
_WITHIN_A_NAME = " ", "-", "'", "\u2019"


class NameFinder:
    """Each method that yields spans looks only at `text[start:end]`.

    Attributes:
        characters: those that the model has seen.
        words: those that it has learned, in lower case.
    """

    def __init__(self, characters: Iterable[str], words: Set[str], language: Language) -> None:
        """`words` are spelled as the corpus had them inside a sentence."""
        single = "".join(x + x.upper() for x in characters)
        self.characters = frozenset(f"{single}{_PUNCTUATION} ")
        self.words = frozenset(map(str.lower, words))
        self._spellings = words
        unseen = rf"[^\s{re.escape(single + _PUNCTUATION)}]"
        self._unseen = re.compile(rf"{unseen}++(?:,?[ \u00a0]{unseen}++)*+")
        titles = "|".join(language.all_titles)
        self._titled = re.compile(rf"\b(?:{titles})\.[ \u00a0][A-Z]\w*+(?:['\u2019-][A-Z]\w++)*+")

    def titled_names(self, text: str, start: int, end: int) -> Iterator[Span]:
        """After a title, even a word that the model knows is a name, as Baker is after Ms."""
        for match in self._titled.finditer(text, start, end):
            yield Span(*match.span(), Kind.NAME)

    def unseen_characters(self, text: str, start: int, end: int) -> Iterator[Span]:
        """An unseen letter or accent takes its word with it."""
        while match := self._unseen.search(text, start, end):
            first, last = match.span()
            if not any(x.isalnum() or "\u0300" <= x <= "\u036f" for x in match[0]):
                yield Span(first, last, Kind.MARK)
            else:
                while first > start and has_case(text[first - 1]):
                    first -= 1
                while last < end and has_case(text[last]):
                    last += 1
                yield Span(first, last, Kind.NAME)
            start = last

    def has_unknown_name(self, text: str) -> bool:
        """Quick, and true wherever `unknown_names` would find any."""
        for word in WORD.findall(text):
            if not word.islower() and word.lower() not in self.words:
                return True
        return False

    def unknown_names(self, text: str, start: int, end: int) -> Iterator[Span]:
        """Words with a capital that the model has not learned.

        Such a word takes with it the neighbours that the model knows only as common words: the
        "Bush" of "Jeb Bush". A heading has capitals throughout, so there they say nothing.
        """
        words = list(WORD.finditer(text, start, end))
        is_heading = not any(len(word[0]) > 3 and word[0].islower() for word in words)
        run: list[re.Match[str]] = []
        for word in words:
            lower = word[0].lower()
            if word[0] == lower:
                continue
            if run and text[run[-1].end() : word.start()] not in _WITHIN_A_NAME:
                yield from self._name(run)
                run = []
            is_common = not is_heading and word[0] not in self._spellings
            is_inside = word is not words[0] and text[word.start() - 2].isalnum()
            is_prefix = len(lower) == 1 and text.startswith(("'", "\u2019"), word.end())
            if lower not in self.words or (is_common and is_inside) or is_prefix:
                run.append(word)
        yield from self._name(run)

    def _name(self, run: list[re.Match[str]]) -> Iterator[Span]:
        if any(word[0].lower() not in self.words for word in run):
            yield Span(run[0].start(), run[-1].end(), Kind.NAME)


def with_titles_joined(text: str, spans: list[Span], sentence_ends: list[int]) -> list[Span]:
    """Makes one name of "Gen. Meier", or the model would take its dot for a full stop."""
    joined, ends = spans[:1], set(sentence_ends)
    for span in spans[1:]:
        last = joined[-1]
        is_dotted = text[last.end : span.start] == ". " and last.end + 1 not in ends
        if is_dotted and last.kind is span.kind is Kind.NAME:
            joined[-1] = Span(last.start, span.end, Kind.NAME)
        else:
            joined.append(span)
    return joined


def has_case(character: str) -> bool:
    return character.lower() != character.upper()
