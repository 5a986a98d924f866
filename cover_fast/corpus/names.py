"""What a column's name says: that it holds a language, the source or the target."""

import re
from enum import Enum, auto


class Meaning(Enum):
    LANGUAGE = auto()
    SOURCE = auto()
    TARGET = auto()


_ISO_639_1 = (
    "af|am|ar|az|be|bg|bn|br|bs|ca|cs|cy|da|de|el|en|eo|es|et|eu|fa|fi|fr|ga|gd|gl|gu|ha|he|hi|hr"
    "|hu|hy|id|ig|is|it|ja|ka|kk|km|kn|ko|ku|ky|la|lb|lo|lt|lv|mk|ml|mn|mr|ms|mt|my|nb|ne|nl|nn|no"
    "|pa|pl|ps|pt|ro|ru|si|sk|sl|so|sq|sr|sv|sw|ta|te|th|tl|tr|uk|ur|uz|vi|xh|yi|yo|zh|zu"
)
_LANGUAGES = (
    "eng|deu|ger|fra|spa|ita|por|nld|rus|ces|pol|tur|ara|hin|zho|cmn|jpn|kor"
    "|arabic|bengali|bulgarian|catalan|chinese|croatian|czech|danish|deutsch|dutch|english"
    "|estonian|finnish|french|german|greek|hebrew|hindi|hungarian|icelandic|indonesian|italian"
    "|japanese|korean|latvian|lithuanian|norwegian|persian|polish|portuguese|romanian|russian"
    "|serbian|slovak|slovenian|spanish|swahili|swedish|tamil|thai|turkish|ukrainian|vietnamese"
    "|englisch|französisch|spanisch|anglais|français|allemand|inglés|español|italiano|português"
)
_LANGUAGE = re.compile(
    # A code is in one case throughout, since "No" and "Hi" are sentences.
    rf"({_ISO_639_1}|{_ISO_639_1.upper()})([-_][A-Za-z]{{2,4}})?"
    rf"|(?i:({_LANGUAGES})( \(\w+\))?|[a-z]{{3}}_(latn|cyrl|arab|deva|hans|hant))"
    r"|[a-z]{3}_[A-Z][a-z]{3}"
)
_ROLES = {
    word: role
    for role, words in {
        Meaning.SOURCE: "source src original input spelling graphemes",
        Meaning.TARGET: "target tgt trg translation translated output pronunciation phonemes ipa",
    }.items()
    for word in words.split()
}
# Alone, these name the source. Beside another word they add nothing: `german_sentence`.
_UNITS = re.compile("(text|sentence|phrase|word|segment|string|utterance)s?", re.IGNORECASE)


def is_language(cell: str) -> bool:
    return bool(_LANGUAGE.fullmatch(cell))


def is_label(cell: str) -> bool:
    """Whether it could be a column's name: a few words that do not end as a sentence does."""
    ends = cell.endswith((".", "!", "?", "。")) and cell not in ("No.", "Nr.")
    return len(cell) <= 40 and len(cell.split()) <= 4 and not ends


def meaning_of(name: str) -> Meaning | None:
    words = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))
    if is_language(name):
        return Meaning.LANGUAGE
    if not words or not is_label(name):
        return None
    words = [word for word in words if not _UNITS.fullmatch(word)]
    others = [word for word in words if not is_language(word)]
    if len(words) - len(others) > 1 or len(others) > 1:
        return None
    if others:
        return _ROLES.get(others[0].lower())
    return Meaning.LANGUAGE if words else Meaning.SOURCE
