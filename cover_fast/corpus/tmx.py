"""Pairs from a translation memory in TMX, read as a stream."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NoReturn
from xml.parsers import expat

from cover_fast.corpus.choice import choose
from cover_fast.corpus.columns import Column, Pair, Reading, reading, shortened, take_sample
from cover_fast.corpus.compression import name_of, naming_damage, open_bytes
from cover_fast.system.files import StrPath

Unit = dict[str, str]  # its text by language tag, in lower case: en-us

_BLOCK, _MAX_UNIT_BYTES = 1 << 14, 4_000_000
_UNKNOWN_ENCODING = expat.errors.codes[expat.errors.XML_ERROR_UNKNOWN_ENCODING]
# What these hold is the original document's markup, and not text.
_CODES = {"bpt", "ept", "it", "ph", "ut"}
# Markup that stands between two words: a break or a block in HTML, Word's XML or RTF; white space.
_GAP = re.compile(
    r"</?(\w+:)?(br|cr|tab|line-break|hr|p|div|li|t[dhr]|h[1-6])(?![\w-])|\\(line|par|tab)\b"
    r"|&(nbsp|#(9|10|13|160)|#x0*(9|a|d|a0));|^(\s|\\[nrt])+$",
    re.IGNORECASE,
)
_GAP_TYPES = {"lb", "cb", "pb", "x-lb", "x-br", "x-tab"}  # breaks of a line, a column or a page
_ANY_LANGUAGE = "*all*"


def read_tmx(path: StrPath, encoding: str, languages: Sequence[str] | None) -> Reading:
    """`encoding` is not used: XML declares its own."""
    parser = _Parser(path)
    units = parser.units()
    sample = take_sample(units, lambda unit: sum(map(len, unit.values())))
    tags = _languages(sample, parser.source(is_needed=languages is None))
    if not tags:
        raise ValueError(f"{parser.file}: has no translation units (<tu>) of TMX")
    # A memory of many languages may come to those that are asked for only after the sample.
    asked = [_tag(name) for name in languages or () if not name.isdecimal()]
    tags += [tag for tag in dict.fromkeys(asked) if tag not in tags]
    if len(tags) < 2:
        raise ValueError(f"{parser.file}: needs two languages, and has only {tags[0]}")

    columns = [
        Column(i, [tag], [_text(unit, tag) for unit in sample]) for i, tag in enumerate(tags)
    ]
    if languages is None and len(tags) > 2:
        firsts = (f"{c}: {shortened(next(iter(c.filled), ''), 60)!r}" for c in columns)
        raise ValueError(
            f"{parser.file}: has more than two languages, which start with {', '.join(firsts)}. "
            "Give two of them to --languages, the source's first"
        )
    sides = choose(columns, list(map(_tag, languages or tags)), parser.file)
    return reading(_pairs(chain(sample, units), sides, tags, parser.file), sides)


def _tag(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def _languages(sample: list[Unit], source: str) -> list[str]:
    """The source's first. en-us and en-gb are both `en`, unless one unit has the two."""
    tags = []
    apart = {_base(tag) for unit in sample for tag in unit if _text(unit, _base(tag), but=tag)}
    for tag in dict.fromkeys(chain.from_iterable(sample)):
        tags.append(tag if _base(tag) in apart else _base(tag))
    return sorted(dict.fromkeys(tags), key=lambda tag: tag not in (source, _base(source)))


def _base(tag: str) -> str:
    return tag.partition("-")[0]


def _text(unit: Unit, wanted: str, but: str = "") -> str:
    """Under the tag `wanted`, or under one that narrows it. Blank if the unit has neither."""
    if wanted in unit and wanted != but:
        return unit[wanted]
    return next((x for tag, x in unit.items() if tag.startswith(f"{wanted}-") and tag != but), "")


def _pairs(
    units: Iterable[Unit], sides: list[Column], tags: list[str], file: str
) -> Iterator[Pair]:
    source, target = map(str, sides)
    found = False
    for unit in units:
        pair = _text(unit, source), _text(unit, target)
        found = found or all(pair)
        yield pair
    if not found:
        others = ", ".join(tag for tag in tags if tag not in (source, target))
        raise ValueError(
            f"{file}: no unit has both {source!r} and {target!r}"
            + (f"; --languages can also choose {others}" if others else "")
        )


class _Parser:
    """Expat fetches nothing, and a document that declares entities is refused, so none expands."""

    def __init__(self, path: StrPath) -> None:
        self.path, self.file = path, name_of(path)
        self._default_source = ""  # the header's source language
        self._sources: dict[str, None] = {}  # those of the units so far, in order
        self._done: list[Unit] = []
        self._unit: Unit = {}
        self._language = ""
        self._segment: list[str] | None = None
        self._codes = 0  # how many are open
        self._markup: list[str] = []  # within them
        self._in_gap = False  # whether markup has parted the text so far from what follows
        self._expat = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._characters
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity

    def source(self, is_needed: bool) -> str:
        """The source language of the units so far. Where they differ, the header settles it."""
        sources = [tag for tag in self._sources if tag not in ("", _ANY_LANGUAGE)]
        if not sources or self._default_source in sources:
            return self._default_source
        if is_needed and len({*map(_base, sources)}) > 1:
            raise ValueError(
                f"{self.file}: its units have different source languages, {' and '.join(sources)}. "
                "Give two languages to --languages, the source's first"
            )
        return sources[0]

    def units(self) -> Iterator[Unit]:
        unfinished = 0
        with open_bytes(self.path) as file, naming_damage(self.path):
            while True:
                block = file.read(_BLOCK)
                try:
                    self._expat.Parse(block, not block)
                except expat.ExpatError as error:
                    self._fail(f"not valid XML ({expat.ErrorString(error.code)})")
                except (LookupError, ValueError) as error:
                    if self._expat.ErrorCode != _UNKNOWN_ENCODING:
                        raise
                    self._fail(f"its encoding cannot be read ({error}); save it as UTF-8")
                unfinished = 0 if self._done else unfinished + len(block)
                if unfinished > _MAX_UNIT_BYTES:
                    self._fail(
                        f"no unit has ended within the limit of {_MAX_UNIT_BYTES // 10**6} MB"
                    )
                yield from self._done
                self._done.clear()
                if not block:
                    return

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if self._segment is not None:
            self._codes += name in _CODES
            self._in_gap |= attributes.get("type") in _GAP_TYPES or bool(_GAP.match(f"<{name}"))
        elif name == "seg":
            self._segment = []
        elif name == "tu":
            self._sources[_tag(attributes.get("srclang") or self._default_source)] = None
        elif name == "tuv":
            self._language = _tag(attributes.get("xml:lang") or attributes.get("lang", ""))
            if not self._language:
                self._fail("a <tuv> needs its language, as xml:lang")
        elif name == "header":
            self._default_source = _tag(attributes.get("srclang", ""))

    def _characters(self, text: str) -> None:
        if self._segment is None:
            return
        if self._codes:
            self._markup.append(text)
            return
        touches = bool(self._segment) and not (self._segment[-1][-1].isspace() or text[0].isspace())
        self._segment.append(f" {text}" if self._in_gap and touches else text)
        self._in_gap = False

    def _end(self, name: str) -> None:
        if self._segment is not None and name == "seg":
            self._unit.setdefault(self._language, "".join(self._segment).strip())
            self._segment = None
        elif self._segment is not None:
            self._codes -= name in _CODES
            self._in_gap |= bool(_GAP.search("".join(self._markup)))
            self._markup.clear()
        elif name == "tu":
            self._done.append(self._unit)
            self._unit = {}

    def _refuse_entity(self, name: str, *_: object) -> NoReturn:
        self._fail(f"has the entity {name!r}, and only XML's own five are read")

    def _fail(self, cause: str) -> NoReturn:
        raise ValueError(f"{self.file}, line {self._expat.CurrentLineNumber}: {cause}") from None
