"""Terms whose translations the user fixes."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from cover_fast.text.placeholders import Kind
from cover_fast.text.spans import Span
from cover_fast.text.tokenizer import LAYOUT, clean

_TOKEN = re.compile(r"\w+|\S")


class Glossary:
    """A term is found as whole words, in any case. Where two overlap, the longer one wins."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        if not isinstance(terms, Mapping):
            raise TypeError(f"glossary must be a dict of terms and translations, got {terms!r:.60}")
        self._translations: dict[tuple[str, ...], str] = {}
        self._lengths: dict[str, set[int]] = {}  # of the terms that start with a token
        for term, translation in terms.items():
            if not isinstance(term, str) or not isinstance(translation, str):
                raise TypeError(f"a glossary holds only str, got {term!r}: {translation!r}")
            plain = unicodedata.normalize("NFC", term.translate(LAYOUT))
            tokens = tuple(map(_folded, _TOKEN.findall(plain)))
            if not tokens or not clean(translation):
                raise ValueError(f"the glossary has a blank side in {term!r}: {translation!r}")
            if self._translations.setdefault(tokens, clean(translation)) != clean(translation):
                raise ValueError(f"the glossary has two translations of {term!r}; case is ignored")
            self._lengths.setdefault(tokens[0], set()).add(len(tokens))

    def with_terms(self, text: str, spans: Sequence[Span]) -> list[Span]:
        """`spans` and the terms, in order. A term may hold a span, as "Windows 11" does."""
        matches = list(_TOKEN.finditer(text))
        tokens = [_folded(match[0]) for match in matches]
        found = [
            Span(matches[i].start(), matches[i + length - 1].end(), Kind.TERM, "", translation)
            for i, token in enumerate(tokens)
            for length in self._lengths.get(token, ())
            if i + length <= len(tokens)
            and (translation := self._translations.get(tuple(tokens[i : i + length])))
        ]
        if not found:
            return list(spans)
        inside, taken, terms = bytearray(len(text) + 1), bytearray(len(text)), []
        for start, end, *_ in spans:
            inside[start + 1 : end] = b"\1" * (end - start - 1)
        for term in sorted(found, key=lambda term: term.start - term.end):
            if not (inside[term.start] or inside[term.end] or any(taken[term.start : term.end])):
                taken[term.start : term.end] = b"\1" * (term.end - term.start)
                terms.append(term)
        return sorted(terms + [span for span in spans if not taken[span.start]])


def _folded(token: str) -> str:
    return token.casefold().replace("\u2019", "'")
