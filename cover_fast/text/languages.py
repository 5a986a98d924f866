"""What is particular to a language, as rows of one table."""

import re
from typing import NamedTuple

_TITLES = "Mr Mrs Ms Dr Prof MR MRS DR"  # these are met in text of any language


class NumberFormat(NamedTuple):
    thousands: str
    decimal: str


_POINT, _COMMA, _SPACED = (
    NumberFormat(",", "."),
    NumberFormat(".", ","),
    NumberFormat("\u00a0", ","),
)


class Language(NamedTuple):
    """A field that lists words has spaces between them.

    Attributes:
        code: by ISO 639-1. The sentence splitter has its own rules under this name.
        other_names: the codes of ISO 639-2 and 639-3, and the name in English and in the language.
        numbers: how it writes 12,500.5, if its writers agree.
        titles: abbreviations after which a word with a capital is a name.
        units: what counts as a unit after a number, beside the international symbols.
        measures: before these words and their plurals, 3.11 is an amount, as it is before a unit.
        quantifiers: after these words it is an amount too.
        labels: after these words and their plurals, even 3.110 is a name.
        before_times: after these words, 9.30 is a time or a date.
        joiners: numbers with one of these words between them are all amounts, or none is.
        two_words: a pattern for what has an apostrophe and yet is two words, as "Tom's" is.
    """

    code: str
    other_names: str = ""
    numbers: NumberFormat | None = None
    titles: str = ""
    units: str = ""
    measures: str = ""
    quantifiers: str = ""
    labels: str = ""
    before_times: str = ""
    joiners: str = ""
    two_words: str = ""

    @property
    def all_titles(self) -> list[str]:
        return f"{_TITLES} {self.titles}".split()

    def is_one_word(self, word: str) -> bool:
        """Whether `word`, which has an apostrophe in it, is a contraction or a name."""
        return not re.fullmatch(self.two_words, word.lower().replace("\u2019", "'"))


LANGUAGES = (
    Language("am", "amh amharic", _POINT),
    Language("ar", "ara arb arabic"),
    Language("bg", "bul bulgarian", _SPACED),
    Language("bn", "ben bengali", _POINT),
    Language("ca", "cat catalan", _COMMA, titles="Sr Sra", two_words=r"[dlmnst]'.+"),
    Language("cs", "ces cze czech", _SPACED),
    Language("da", "dan danish", _COMMA, titles="Hr Fr"),
    Language("de", "deu ger german deutsch allemand", _COMMA, titles="Hr Fr", units="Std Mio Mrd"),
    Language("el", "ell gre greek", _COMMA),
    Language(
        "en",
        "eng english englisch anglais inglés",
        _POINT,
        units="am pm AM PM hr hrs mins sec secs lb lbs oz gal qt tsp tbsp "
        "in. ft yd yds mi mph mpg kph",
        measures="acre billion cent centimeter centimetre cup day degree dollar euro feet foot "
        "gallon gram hectare hour inch inche kilo kilogram kilometer kilometre liter litre meter "
        "metre mile million millimeter millimetre minute month ounce per percent percentage point "
        "pound second star time ton tonne trillion volt watt week year",
        quantifiers="a about above add almost approximately are around at averaged be below "
        "between by cost costs equals exactly from had has have is just least measures most nearly "
        "need of only over reached roughly scored some take than the to under was weighs were with",
        labels="article build chapter clause fig figure item no page paragraph release rule "
        "section step table v version",
        before_times="after at before between by from on since till until",
        joiners="and by or to",
        two_words=r"(?!(?:he|here|how|it|let|she|that|there|what|when|where|who|why)'s).+'s",
    ),
    Language("es", "spa spanish español spanisch", _COMMA, titles="Sr Sra Srta Dra"),
    Language("fa", "fas per pes persian"),
    Language("fi", "fin finnish", _SPACED),
    Language(
        "fr",
        "fra fre french français französisch",
        _SPACED,
        titles="M MM",
        two_words=r"(?:[cdjlmnst]|\w*qu)'.+",
    ),
    Language("gu", "guj gujarati", _POINT),
    Language("he", "heb hebrew", _POINT),
    Language("hi", "hin hindi", _POINT),
    Language("hu", "hun hungarian", _SPACED),
    Language("hy", "hye arm armenian", _SPACED),
    Language(
        "it",
        "ita italian italiano",
        _COMMA,
        titles="Sig Dott",
        two_words=r"(?:[cd]|\w*l|un|quest)'.+",
    ),
    Language("ja", "jpn japanese", _POINT),
    Language("kk", "kaz kazakh", _SPACED),
    Language("kn", "kan kannada", _POINT),
    Language("ko", "kor korean", _POINT),
    Language("ml", "mal malayalam", _POINT),
    Language("mr", "mar marathi", _POINT),
    Language("my", "mya bur burmese", _POINT),
    Language("nl", "nld dut dutch", _COMMA, titles="Dhr Mevr"),
    Language("no", "nor nob nno norwegian", _SPACED),
    Language("pa", "pan punjabi", _POINT),
    Language("pl", "pol polish", _SPACED),
    Language("pt", "por portuguese português", _COMMA, titles="Sr Sra Dra"),
    Language("ro", "ron rum romanian", _COMMA),
    Language("ru", "rus russian", _SPACED),
    Language("sk", "slk slo slovak", _SPACED),
    Language("sv", "swe swedish", _SPACED),
    Language("ta", "tam tamil", _POINT),
    Language("te", "tel telugu", _POINT),
    Language("tr", "tur turkish", _COMMA, two_words=r".+'.+"),
    Language("uk", "ukr ukrainian", _SPACED),
    Language("ur", "urd urdu", _POINT),
    Language("zh", "zho chi cmn chinese", _POINT),
)

_BY_NAME = {name: row for row in LANGUAGES for name in (row.code, *row.other_names.split())}
# Regions that write numbers otherwise than the rest of their language.
_REGIONS = {
    **dict.fromkeys(("de-ch", "de-li", "it-ch"), NumberFormat("\u2019", ".")),
    **dict.fromkeys(("es-419", "es-mx", "es-pe", "es-us"), _POINT),
}


def language_named(name: str) -> Language:
    """From `de`, `de-AT`, `de_DE.UTF-8`, `deu`, `deu_Latn` or `German`, the same row.

    A language that the table lacks gets a row with nothing but its code.
    """
    code, *others = re.split(r"[\W_]", name.strip().lower())
    row = _BY_NAME.get(code) or Language(code)
    return row._replace(numbers=_REGIONS.get("-".join([row.code, *others[:1]]), row.numbers))


def in_capitals(text: str) -> str:
    """`str.upper` makes SS of ß, which would change the text's length and its spelling."""
    return text.replace("ß", "ẞ").upper()
