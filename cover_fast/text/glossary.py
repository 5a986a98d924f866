"""Terms whose translations the user fixes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cover_fast.text.characters import normalized
from cover_fast.text.languages import Language
from cover_fast.text.placeholders import Kind
from cover_fast.text.spans import Span
from cover_fast.text.tokenizer import clean

_TOKEN = re.compile(r"[^\W_]+|[^\S\n]+|(?s:.)")
_WITH_APOSTROPHE = re.compile(r"(?<!\w)\w++(?:['\u2019]\w++)++")
_SENTENCE_END = re.compile(r"[.!?] ")


class TermKey(NamedTuple):
    """Two terms with the same key are found in the same places.

    Attributes:
        tokens: words, spaces and other characters, without their case.
        exact: the place and the spelling of each token whose case must agree.
    """

    tokens: tuple[str, ...]
    exact: tuple[tuple[int, str], ...]


def term_key(term: str) -> TermKey:
    """An acronym is found only in capitals. So that the end of one sentence and the start of the
    next do not pass for "St. Louis", such a term too is found only as it is written."""
    term = clean(normalized(term))
    tokens = _TOKEN.findall(term)
    is_exact = term.isupper() or _SENTENCE_END.search(term)
    exact = [
        (place, token)
        for place, token in enumerate(tokens)
        if token.isalnum() and (is_exact or (len(token) > 1 and token.isupper()))
    ]
    return TermKey(tuple(map(_folded, tokens)), tuple(exact))


class Glossary:
    """A term is found as whole words. Where two overlap, the longer one wins."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        if not isinstance(terms, Mapping):
            raise TypeError(f"glossary must be a dict of terms and translations, got {terms!r:.60}")
        self._entries: dict[tuple[str, ...], dict[TermKey, str]] = {}
        self._lengths: dict[str, set[int]] = {}  # of the terms that start with a token
        for term, translation in terms.items():
            if not isinstance(term, str) or not isinstance(translation, str):
                raise TypeError(f"a glossary holds only str, got {term!r}: {translation!r}")
            key, cleaned = term_key(term), clean(translation)
            if not key.tokens or not cleaned:
                raise ValueError(f"the glossary has a blank side in {term!r}: {translation!r}")
            if self._entries.setdefault(key.tokens, {}).setdefault(key, cleaned) != cleaned:
                raise ValueError(
                    f"the glossary has two translations of {term!r}; "
                    "case is ignored except in acronyms"
                )
            self._lengths.setdefault(key.tokens[0], set()).add(len(key.tokens))

    def with_terms(self, text: str, spans: list[Span], language: Language) -> list[Span]:
        """`spans` and the terms, in order. A term may hold a span, as "Windows 11" does, but it
        does not start or end inside one, or inside a contraction."""
        found = list(self._occurrences(text))
        if not found:
            return spans
        wholes = [(span.start, span.end) for span in spans]
        wholes += [x.span() for x in _WITH_APOSTROPHE.finditer(text) if language.is_one_word(x[0])]
        inside = bytearray(len(text) + 1)
        for start, end in wholes:
            inside[start + 1 : end] = b"\1" * (end - start - 1)
        taken, terms = bytearray(len(text)), []
        for term in sorted(found, key=lambda term: term.start - term.end):
            if not (inside[term.start] or inside[term.end] or any(taken[term.start : term.end])):
                taken[term.start : term.end] = b"\1" * (term.end - term.start)
                terms.append(term)
        return sorted(terms + [span for span in spans if not taken[span.start]])

    def _occurrences(self, text: str) -> Iterator[Span]:
        matches = list(_TOKEN.finditer(text))
        tokens = [match[0] for match in matches]
        folded = tuple(map(_folded, tokens))
        for first, token in enumerate(folded):
            for length in self._lengths.get(token, ()):
                last = first + length
                entries = self._entries.get(folded[first:last]) if last <= len(tokens) else None
                if entries and (translation := _strictest(entries, tokens[first:last])):
                    start, end = matches[first].start(), matches[last - 1].end()
                    if not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
                        yield Span(start, end, Kind.TERM, translation=translation)


def _strictest(entries: Mapping[TermKey, str], tokens: Sequence[str]) -> str | None:
    """Of the entries `who` and `WHO`, the second translates WHO."""
    fitting = [key for key in entries if all(tokens[i] == token for i, token in key.exact)]
    return entries[max(fitting, key=lambda key: len(key.exact))] if fitting else None


def _folded(token: str) -> str:
    if token.isspace() and token != "\n":
        return " "
    return token.casefold().replace("\u2019", "'")
