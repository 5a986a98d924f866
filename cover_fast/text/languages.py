"""What is particular to a source language, as rows of one table."""

import re
from typing import NamedTuple

_TITLES = "Mr Mrs Ms Dr Prof MR MRS DR"  # these are met in text of any language


class Language(NamedTuple):
    """Each field but the first and the last lists words, with spaces between them.

    Attributes:
        code: by ISO 639-1. The sentence splitter has its own rules under this name.
        other_names: the codes of ISO 639-2 and 639-3, and the name in English.
        titles: abbreviations after which a word with a capital is a name.
        units: what counts as a unit after a number, beside the international symbols.
        two_words: a pattern for what has an apostrophe and yet is two words, as "Tom's" is.
    """

    code: str
    other_names: str = ""
    titles: str = ""
    units: str = ""
    two_words: str = ""

    @property
    def all_titles(self) -> list[str]:
        return f"{_TITLES} {self.titles}".split()

    def is_one_word(self, word: str) -> bool:
        """Whether `word`, which has an apostrophe in it, is a contraction or a name."""
        return not re.fullmatch(self.two_words, word.lower().replace("\u2019", "'"))


LANGUAGES = (
    Language("am", "amh amharic"),
    Language("ar", "ara arb arabic"),
    Language("bg", "bul bulgarian"),
    Language("bn", "ben bengali"),
    Language("ca", "cat catalan", titles="Sr Sra", two_words=r"[dlmnst]'.+"),
    Language("cs", "ces cze czech"),
    Language("da", "dan danish", titles="Hr Fr"),
    Language("de", "deu ger german", titles="Hr Fr", units="Std Mio Mrd"),
    Language("el", "ell gre greek"),
    Language(
        "en",
        "eng english",
        units="am pm AM PM hr hrs mins sec secs lb lbs oz gal qt tsp tbsp "
        "in. ft yd yds mi mph mpg kph",
        two_words=r"(?!(?:he|here|how|it|let|she|that|there|what|when|where|who|why)'s).+'s",
    ),
    Language("es", "spa spanish", titles="Sr Sra Srta Dra"),
    Language("fa", "fas per pes persian"),
    Language("fi", "fin finnish"),
    Language("fr", "fra fre french", titles="M MM", two_words=r"(?:[cdjlmnst]|\w*qu)'.+"),
    Language("gu", "guj gujarati"),
    Language("he", "heb hebrew"),
    Language("hi", "hin hindi"),
    Language("hu", "hun hungarian"),
    Language("hy", "hye arm armenian"),
    Language("it", "ita italian", titles="Sig Dott", two_words=r"(?:[cd]|\w*l|un|quest)'.+"),
    Language("ja", "jpn japanese"),
    Language("kk", "kaz kazakh"),
    Language("kn", "kan kannada"),
    Language("ko", "kor korean"),
    Language("ml", "mal malayalam"),
    Language("mr", "mar marathi"),
    Language("my", "mya bur burmese"),
    Language("nl", "nld dut dutch", titles="Dhr Mevr"),
    Language("no", "nor nob nno norwegian"),
    Language("pa", "pan punjabi"),
    Language("pl", "pol polish"),
    Language("pt", "por portuguese", titles="Sr Sra Dra"),
    Language("ro", "ron rum romanian"),
    Language("ru", "rus russian"),
    Language("sk", "slk slo slovak"),
    Language("sv", "swe swedish"),
    Language("ta", "tam tamil"),
    Language("te", "tel telugu"),
    Language("tr", "tur turkish", two_words=r".+'.+"),
    Language("uk", "ukr ukrainian"),
    Language("ur", "urd urdu"),
    Language("zh", "zho chi cmn chinese"),
)

_BY_NAME = {name: row for row in LANGUAGES for name in (row.code, *row.other_names.split())}


def language_named(name: str) -> Language:
    """From `de`, `de-AT`, `de_DE.UTF-8`, `deu`, `deu_Latn` or `German`, the same row.

    A language that the table lacks gets a row with nothing but its code.
    """
    code = re.split("[^a-z]", name.strip().lower())[0]
    return _BY_NAME.get(code) or Language(code)


def in_capitals(text: str) -> str:
    """`str.upper` makes SS of ß, which would change the text's length and its spelling."""
    return text.replace("ß", "ẞ").upper()
