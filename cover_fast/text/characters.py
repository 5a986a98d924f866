"""From the characters that were typed to those that a model is to read."""

import html
import re
import unicodedata
from collections.abc import Container, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

# Soft hyphens, zero-width spaces, word joiners and direction marks. Joiners are spelling, and stay.
_INVISIBLE = (
    "\u00ad\u061c\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\u2066\u2067\u2068\u2069"
)
_LIGATURES = {chr(i): unicodedata.normalize("NFKC", chr(i)) for i in range(0xFB00, 0xFB07)}
# What only affects how text is laid out, and what a source has in its place.
LAYOUT = _LIGATURES | dict.fromkeys(_INVISIBLE, "")

WORD = re.compile(r"[^\W\d_]+")
_NOT_ASCII = re.compile(r"[^\0-\x7f]")

# Only LF and CRLF break a line. Python would also break one at these, which are read as spaces.
_OTHER_BREAKS = "\0\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_OTHER_BREAK = re.compile(rf"[{_OTHER_BREAKS}]|\r(?!\n)")

# Every long run of combining marks is within one of these.
_MANY_SYMBOLS = re.compile(r"[^\w\0-\x7f]{32,}")

_APOSTROPHES = "'`\u00b4\u02b9\u02bb\u02bc\u2018\u2019\u201b\u2032\uff07"
# An entity, an escape (but not the start of a path), or another way to write an apostrophe.
_SPELLING = re.compile(
    r"&(?:amp;)?#?\w{1,8};"
    r"|(?<![:\\])\\(?:x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8})"
    r"|\\{1,3}'|''|[`\u00b4\u02b9\u02bb\u02bc\u201b\u2032\uff07]"
)
_STARTS_SPELLING = re.compile(r"[&\\`]")  # in ASCII, all but '' start so
# Cyrillic and Greek letters that look like Latin ones.
_LOOK_ALIKES = str.maketrans(
    "асеһіјорѕхуАВСЕНІЈКМОРЅТХοιΑΒΕΗΙΚΜΝΟΡΤΧΥΖ",  # noqa: RUF001
    "acehijopsxyABCEHIJKMOPSTXoiABEHIKMNOPTXYZ",
)


class PlainText(NamedTuple):
    """`text` as it is read, and by position those of its characters that were typed otherwise."""

    text: str
    spellings: Mapping[int, str] = {}

    def typed(self, start: int, end: int) -> str:
        if not self.spellings:
            return self.text[start:end]
        return "".join(self.spellings.get(i, self.text[i]) for i in range(start, end))


class _Respelling(NamedTuple):
    start: int
    end: int
    character: str


def composed(text: str) -> str:
    """NFC. Python takes quadratic time to order a run of marks, so long ones are ordered first."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _MANY_SYMBOLS.sub(_in_canonical_order, text))


def _in_canonical_order(run: re.Match[str]) -> str:
    decomposed = "".join(unicodedata.normalize("NFD", character) for character in run[0])
    groups = groupby(decomposed, key=lambda character: unicodedata.combining(character) > 0)
    return "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)


def replaced(text: str, replacements: Mapping[str, str]) -> str:
    """For characters outside ASCII. This is several times as fast as `str.translate`."""
    if text.isascii():
        return text
    return _NOT_ASCII.sub(lambda match: replacements.get(match[0], match[0]), text)


def with_plain_breaks(text: str) -> str:
    """Without byte order marks, and with no line break but LF and CRLF."""
    text = text.strip(_OTHER_BREAKS).rstrip("\r").replace("\ufeff", "")
    return _OTHER_BREAK.sub(" ", text)


def normalized(text: str) -> str:
    """With composed accents, and without what only affects layout."""
    if text.isascii() and text.isprintable():
        return text
    return composed(replaced(with_plain_breaks(text), LAYOUT))


def spelled_out(text: str, characters: Container[str], words: Container[str]) -> PlainText:
    """Reads `don&apos;t` as `don't`, and `caf\\u00e9` as `café`.

    `characters` are those that the model has seen, and `words` its words in lower case. A
    look-alike that it has seen is read as it is.
    """
    if text.isascii() and not _STARTS_SPELLING.search(text) and "''" not in text:
        return PlainText(text)
    respellings = list(_spelled_characters(text, characters))
    if not text.isascii():
        respellings = sorted(respellings + list(_look_alike_letters(text, characters, words)))
    parts: list[str] = []
    spellings: dict[int, str] = {}
    done = length = 0
    for start, end, character in respellings:
        length += start - done
        spellings[length] = text[start:end]
        parts += text[done:start], character
        length += 1
        done = end
    return PlainText("".join(parts) + text[done:], spellings)


def _spelled_characters(text: str, seen: Container[str]) -> Iterator[_Respelling]:
    quotes = set[str]()  # the spellings that have opened a quotation, or a piece of code
    last_letter_end = -1
    for match in _SPELLING.finditer(text):
        spelling, (start, end) = match[0], match.span()
        if not spelling.isascii() and spelling in seen:
            continue
        character = _character_of(spelling)
        if len(character) != 1:
            continue
        if character not in _APOSTROPHES:
            if character.isalpha():
                last_letter_end = end
                yield _Respelling(start, end, character)
        elif not (text[start - 1 : start].isalpha() or start == last_letter_end):
            quotes.add(spelling)
        elif spelling not in quotes or (text[end : end + 1].isalpha() and spelling != "`"):
            yield _Respelling(start, end, "'")


def _character_of(spelling: str) -> str:
    if spelling.startswith("&"):
        return html.unescape(spelling.replace("&amp;", "&"))
    if spelling.endswith("'"):
        return "'"
    if spelling.startswith("\\"):
        code = int(spelling[2:], 16)
        return chr(code) if code <= 0x10FFFF else ""
    return spelling


def _look_alike_letters(
    text: str, seen: Container[str], known: Container[str]
) -> Iterator[_Respelling]:
    """Full-width, mathematical or Cyrillic letters, if Latin ones would spell a known word."""
    if all(x in seen or not x.isalpha() for x in _NOT_ASCII.findall(text)):
        return
    for match in WORD.finditer(text):
        word = match[0]
        if word.isascii() or all(letter in seen for letter in word):
            continue
        plain = unicodedata.normalize("NFKC", word)
        if any(map(str.isascii, plain)):  # or it is a word of another script
            plain = plain.translate(_LOOK_ALIKES)
        if len(plain) == len(word) and plain.lower() in known:
            for place, letter in enumerate(plain, start=match.start()):
                if letter != text[place]:
                    yield _Respelling(place, place + 1, letter)
