"""The spans that depend on the model and its language: names, and characters it has never seen."""

import re
from collections.abc import Iterable, Iterator, Set
from itertools import filterfalse

from cover_fast.text.characters import WORD
from cover_fast.text.languages import Language
from cover_fast.text.placeholders import Kind
from cover_fast.text.spans import Span

_PUNCTUATION = ",.;:!?'\"-\u2018\u2019\u201c\u201d\u201e\u2013\u2014\u2026"
_WITHIN_A_NAME = " ", "-", "'", "\u2019"
_LONG_WORD = re.compile(r"[^\W\d_]{4,}")
# Passes over the words of a to z alone, which are most. Its group is the next word, if any.
_NEXT_NOT_SMALL = re.compile(r"(?:[\W\d_]++|[a-z]++(?![^\W\d_]))*+([^\W\d_]*+)")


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
        for token in filterfalse(str.islower, text.split()):
            lower = token.lower()
            if lower not in self.words and not self.words.issuperset(WORD.findall(lower)):
                return True
        return False

    def unknown_names(self, text: str, start: int, end: int) -> Iterator[Span]:
        """Words with a capital that the model has not learned.

        Such a word takes with it the neighbours that the model knows only as common words: the
        "Bush" of "Jeb Bush". A heading has capitals throughout, so there they say nothing.
        """
        found = _NEXT_NOT_SMALL.finditer(text, start, end)
        words = [word for word in found if word[1] != word[1].lower()]
        if all(word[1].lower() in self.words for word in words):
            return
        is_heading = not any(map(str.islower, _LONG_WORD.findall(text, start, end)))
        run: list[re.Match[str]] = []
        for word in words:
            first, last = word.span(1)
            if run and text[run[-1].end() : first] not in _WITHIN_A_NAME:
                yield from self._name(run)
                run = []
            is_common = not is_heading and word[1] not in self._spellings
            is_inside = WORD.search(text, start, first) and text[first - 2].isalnum()
            is_prefix = last - first == 1 and text.startswith(("'", "\u2019"), last)
            if word[1].lower() not in self.words or (is_common and is_inside) or is_prefix:
                run.append(word)
        yield from self._name(run)

    def _name(self, run: list[re.Match[str]]) -> Iterator[Span]:
        if any(word[1].lower() not in self.words for word in run):
            yield Span(run[0].start(1), run[-1].end(), Kind.NAME)


def with_titles_joined(text: str, spans: list[Span], sentence_ends: list[int]) -> list[Span]:
    """Makes one name of "Gen. Meier", or the model would take its dot for a full stop."""
    if len(spans) < 2:
        return spans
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
