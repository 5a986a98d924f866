"""Finds the parts of a line that must come out as they were typed.

Every pattern either is anchored at the start of the run that it scans, or stops where the next
attempt would start. So a line takes time in proportion to its length.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from cover_fast.text.placeholders import PLACEHOLDERS, Kind

WORD = re.compile(r"[^\W\d_]+")

_TAG = r"""
    </?(?:[A-Za-z][\w:.-]*+(?:\s(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+)?|\d++)/?>
  | \[/?(?:[bius]|url|img|code|quote|color|size)(?:=[^\[\]]*+)?\]
"""
_MARK = rf"""
    <[!?][^<>]*+> | &\#?\w++; | (?:%%)++ | \\[nrt](?![a-z]*+[\\.]\w) | (?<!\S)[:;]-?[()DP](?!\w)
  | [0-9\#*]\ufe0f?\u20e3
  | [\U0001f000-\U0001faff\u2600-\u27bf{PLACEHOLDERS}][\u200d\ufe0f\U000e0020-\U000e007f]*+
"""
_PRINTF = r"(?<!\d)%(?:\d++\$|\(\w++\))?[-+\#]?\d*+(?:\.\d++)?[lhz]{0,2}"
_FIELD = rf"""
    \{{\{{[^{{}}]*+\}}\}} | [$%\#]?\{{(?:[^{{}}]|\{{\w*+\}})*+\}} | `[^`]++` | %[A-Z_]{{2,}}+%
  | {_PRINTF}[sxXcpr@] | (?<!\w)(?:[$@\#][^\W\d]\w*+|%\d++(?![\w$.]\w|[a-z]))
"""
# A scheme, the start of a path, or a word with @, \, _ or a file's or a domain's ending in it. It
# runs to the next space, less the punctuation of the sentence around it.
_ADDRESS = r"""
    (?<![\w./\\@+~-])
    (?: [A-Za-z][\w+.-]*+://\S | mailto:\w | [A-Za-z]:[\\/] | (?:~|\.\.?)?/\.?\w | \\\\\w | --[a-z]
      | [\w./+~-]*?(?:\w[@_]\w|\\(?!n)\w|\w\.[a-z]{2}) )
    (?:[^\s<>"()]|\([^\s<>"()]*+\))* (?<![.,;:!?'\u2019\u201c\u201d\u00bb\u2026\]])
"""
_NUMBER = rf"""
    {_PRINTF}[diufeg]
  | (?:(?<![^\s(])[-+\u2212\#.])? [$\u20ac\u00a3\u00a5]?
    (?:(?<![A-Za-z])(?:[A-Z][A-Za-z]*+-|[A-Za-z]++))?
    \d++ (?:[A-Za-z]++|[.,:/'\u2013-]?\d++|[ \u00a0\u202f]\d{{3}}(?!\d)
           |[ ]?[<>=+*\u00d7]=?[ ]?\d++(?!>))*+
    (?:%(?![\w%])|[$\u20ac]|\u00b0[CF]?)?
"""
# A run of one symbol, but for the last of them, which may start something else.
_SYMBOLS = r"(?P<one>[\#$%&*+/<=>@\\^_`{|}~]) (?:(?P=one)(?=(?P=one)))*+"
_SPAN = rf"""
    (?P<tag>{_TAG}) | (?P<mark>{_MARK}) | (?P<name>{_FIELD}|{_ADDRESS}) | (?P<number>{_NUMBER})
      | (?P<bracket>[()\[\]]) | (?P<symbol>{_SYMBOLS})
"""
_KINDS = {"mark": Kind.MARK, "symbol": Kind.MARK, "name": Kind.NAME, "number": Kind.NUMBER}
_HINT = re.compile(r"[^A-Za-z ,.?!'\"-]|\.[a-z]|--")  # no span lacks one of these
_TAG_NAME = re.compile(r"[\w:.-]+")
_EMPTY_ELEMENTS = frozenset({"area", "br", "col", "embed", "hr", "input", "meta", "wbr"})


class Span(NamedTuple):
    """`text[start:end]` comes out as it is, or as `replacement`.

    The two tags or brackets of a pair have the same `element`.
    """

    start: int
    end: int
    kind: Kind
    element: str = ""
    replacement: str | None = None


@functools.cache
def _pattern() -> re.Pattern[str]:
    return re.compile(_SPAN, re.VERBOSE)


def find_spans(text: str) -> Iterator[Span]:
    """Numbers, links, addresses, paths, format fields, tags, emoji and symbols, in their order."""
    if not _HINT.search(text):
        return
    for match in _pattern().finditer(text):
        found = match[0]
        if match.lastgroup == "bracket":
            kind = Kind.OPEN if found in "([" else Kind.CLOSE
            yield Span(*match.span(), kind, "()" if found in "()" else "[]")
        elif match.lastgroup == "tag":
            element = _TAG_NAME.findall(found)[0].lower()
            is_empty = found.endswith("/>") or element in _EMPTY_ELEMENTS
            kind = Kind.CLOSE if found[1] == "/" else Kind.MARK if is_empty else Kind.OPEN
            yield Span(*match.span(), kind, element)
        else:
            yield Span(*match.span(), _KINDS[str(match.lastgroup)])
