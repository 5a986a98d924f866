"""The parts of a line that must come out as they were typed, as rows of one table.

At each place the first row that matches wins. Two things hold for every pattern:

- It does not start with a space, or with a plain word before a space. Those are skipped, unless a
  plus sign follows.
- It is anchored at the start of the run that it scans, or stops where the next attempt would start.
  So a line takes time in proportion to its length.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from cover_fast.text.placeholders import PLACEHOLDERS, Kind


class Rule(NamedTuple):
    """One sort of span.

    Attributes:
        meaning: what it is.
        kind: the placeholders that stand in for it.
        pattern: for `re.VERBOSE`, with no groups that capture.
        example: a text in which «these marks» enclose just what the rule finds. Each is a test.
        pair: from the span's text, the name that an opening and its closing span share.
        starts_sentence: whether the sentence before it ends there.
        takes_unit: whether a unit that follows is part of it.
    """

    meaning: str
    kind: Kind
    pattern: str
    example: str
    pair: Callable[[str], str] | None = None
    starts_sentence: bool = False
    takes_unit: bool = False


def _element(tag: str) -> str:
    return re.findall(r"[\w:.-]+", tag)[0].lower()


def _bracket(text: str) -> str:
    return "()" if text in ("(", ")") else "[]"


def _braces(depth: int) -> str:
    inner = rf"|{_braces(depth - 1)}" if depth > 1 else ""
    return rf"\{{(?:[^{{}}]++{inner})*+\}}"


_ELEMENT = r"(?:[A-Za-z][\w:.-]*+|\d++(?=/?>))"
_BLOCK = r"(?i:blockquote|d[dt]|div|h[1-6]|li|[ou]l|option|p|t[dhr]|title)"
_ATTRIBUTES = r"""(?:\s(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+)?/?>"""
_BBCODE = r"(?:[bius]|url|img|code|quote|color|size)"
_ENCLOSER = r"""(?:\*{1,3}+|_{1,3}+|~~|==|\\["']|&quot;|&apos;)"""
PRINTF_STYLE = r"[-+\#]?(?:\d*+|\*)(?:\.(?:\d++|\*))?[lhz]{0,2}"
_PRINTF_START = r"(?:(?<!\d)%|%(?=[sd]\b))"  # not that of 100%sure
_PRINTF = rf"{_PRINTF_START}(?:\d++\$|\(\w++\))?{PRINTF_STYLE}"
_ENDING = r"(?:[a-z]{1,2}\b)?"  # as in {n}th
_KEY = r"(?i:ctrl|control|alt|shift|cmd|command|option|meta|super|win|fn)"
_LETTERS = r"[^\W_]++"
_SIGNS = r"+\u00b1\u2212\u2013-"  # for the end of a class of characters

RULES = (
    # Markup
    Rule(
        "A tag that breaks a line",
        Kind.MARK,
        rf"<(?i:br|hr){_ATTRIBUTES}",
        "One«<br>»two«<hr />»",
        starts_sentence=True,
    ),
    Rule(
        "A tag without content, or a comment",
        Kind.MARK,
        rf"<{_ELEMENT}{_ATTRIBUTES}(?<=/>) | <(?i:area|col|embed|input|meta|wbr){_ATTRIBUTES}"
        r" | <[!?][^<>]*+>",
        'See «<img src="a.png"/>» and «<input>» «<!-- a b -->»',
    ),
    Rule(
        "An element of HTML that holds code or a key",
        Kind.NAME,
        r"<(?i:code|kbd|samp)(?:\s[^<>]*+)?>[^<>]*+</(?i:code|kbd|samp)>",
        "Press «<kbd>S</kbd>» and type «<code>go on</code>»",
    ),
    Rule(
        "A tag that opens a block of a page",
        Kind.OPEN,
        rf"<{_BLOCK}{_ATTRIBUTES}",
        '«<p class="x">»One «<LI>»two',
        pair=_element,
        starts_sentence=True,
    ),
    Rule(
        "A tag that closes a block of a page",
        Kind.CLOSE,
        rf"</{_BLOCK}{_ATTRIBUTES}",
        "One«</p>»",
        pair=_element,
        starts_sentence=True,
    ),
    Rule(
        "An opening tag of HTML, XML or BBCode",
        Kind.OPEN,
        rf"<{_ELEMENT}{_ATTRIBUTES} | \[{_BBCODE}(?:=[^\[\]]*+)?\](?!\(|\[\d)",
        '«<a href="x>y">»One «<0>»two «[b]»three, but not [code](a)',
        pair=_element,
    ),
    Rule(
        "A closing tag",
        Kind.CLOSE,
        rf"</{_ELEMENT}{_ATTRIBUTES} | \[/{_BBCODE}\]",
        "One«</a>» two«</0>» three«[/b]»",
        pair=_element,
    ),
    Rule(
        "A task box or a footnote's mark in Markdown",
        Kind.MARK,
        r"(?<!\S)\[[ xX]\](?!\S) | \[\^[\w-]++\]:?",
        "- «[x]» Buy bread«[^1]» «[ ]»",
    ),
    Rule(
        "The number or the letter of an item in a list, with its bracket",
        Kind.MARK,
        r"(?<![^\n])\(?(?:\d{1,3}|[a-z])\)(?=[ \t])",
        "«2)» One (of 2) two\n«(b)» Three",
    ),
    Rule(
        "The definition of a link in Markdown",
        Kind.NAME,
        r"""(?<![^\n]) \[[^\[\]\n]++\]:[ ]*+\S++(?:[ ]++"[^"\n]*+")?(?![^\r\n])""",
        '«[the book]: garden "A title"»',
    ),
    Rule(
        "The end of a link or an image in Markdown, with its target",
        Kind.CLOSE,
        r"\]\((?:[^()]|\([^()]*+\))*+\) | \]\[[^\[\]]*+\]",
        'Read [this«](garden)», [that«](a_(b) "Title")» and [the book«][1]»',
        pair=_bracket,
    ),
    Rule(
        "A border between the cells of a table",
        Kind.MARK,
        r"(?<!\S)\|(?!\S)",
        "«|» One «|» two",
        starts_sentence=True,
    ),
    Rule(
        "A style of a subtitle, or its line break after punctuation",
        Kind.MARK,
        r"\{\\[^{}]*+\} | (?<=\w[.,;!?])\\N",
        r"«{\an8}»I am tired.«\N»I am hungry.",
    ),
    # Programs
    Rule(
        "A terminal's code for a colour, itself or as an escape",
        Kind.MARK,
        r"(?:\x1b|\\(?:x1[bB]|u001[bB]|033|e))\[[\d;]*+m",
        "«\x1b[1;32m»Done«\\033[0m»",
    ),
    Rule(
        "A keyboard shortcut",
        Kind.NAME,
        rf"""(?<!\w) (?: {_KEY}(?:\+|[ ]\+[ ]|-(?={_KEY}|(?:\w|F\d++)\b))
            | [⌘⌥⇧⌃](?:\+|[ ]\+[ ])? | \^(?=[A-Z]\b) ){{1,6}}+
          (?:{_LETTERS}|\S(?![^\s.,;:!?)]))""",
        "Press «Ctrl+S», «Ctrl + Shift + Esc», «Alt-F4», «⇧⌘S», «^C» or «Cmd+,» to control-test",
    ),
    Rule(
        "A menu's label with the mark of its key in front, or a special name of Python",
        Kind.NAME,
        rf"""(?<![\w&*~]) (?: [&~][^\W\d_]\w*+(?!;)
          | _{_LETTERS}(?!(?:[^_]|(?<=[^\W_])_(?=[^\W_])|__++)*+(?<=\S)_)(?!_)
          | __(?:all|call|dict|doc|file|future|init|len|main|name|repr|str|version)__\b(?!\.\w)
        )""",
        "«&File», «__init__», _but not this_ and Save «_As»",
    ),
    Rule(
        "The start of emphasis in Markdown, or of an escaped quotation",
        Kind.OPEN,
        rf"""(?<![^\s(\[>"'\u201c\u2018*_~/$\u20ac\u00a3\u2014{_SIGNS}]) {_ENCLOSER}
          (?=[^\s.,;:!?)\]]|\.\d)""",
        "It is «**»free** and «_»easy_, not «~~»dear~~, «&quot;»good&quot; or a * b",
        pair=str,
    ),
    Rule(
        "The end of emphasis in Markdown, or of an escaped quotation",
        Kind.CLOSE,
        rf"(?<=\S) {_ENCLOSER} (?![^\W_])",
        "It is **free«**» and _easy«_», not ~~dear«~~» or &quot;good«&quot;»",
        pair=str,
    ),
    Rule(
        "An entity, an escape or a smiley",
        Kind.MARK,
        r"""&\#?\w++; | (?:%%)++ | \\[nrt](?![a-z]*+[\\.]\w) | \\["'*_\[\]`\#]
          | (?<!\S)[:;]-?[()DP](?!\w)""",
        r"Tom «&amp;» Mary«\n» «\*» «%%» «:-)»",
    ),
    Rule(
        "An emoji, or a character that serves as a placeholder",
        Kind.MARK,
        rf"""[0-9\#*]\ufe0f?\u20e3
          | [\U0001f000-\U0001faff\u2600-\u27bf{PLACEHOLDERS}]
            [\u200d\ufe0f\U000e0020-\U000e007f]*+""",
        "I love you «😀»",
    ),
    Rule(
        "A field in braces, or a whole message of ICU",
        Kind.NAME,
        rf"[$%\#]?{_braces(depth=12)}{_ENDING}",
        "«{name}» «{{user}}» «${a}» «{:.1f} kg» «{n}th» «{n, plural, one {# of {all}} other {#}}»",
        takes_unit=True,
    ),
    Rule(
        "Code, a variable, a handle or a hashtag",
        Kind.NAME,
        r"""``(?:[^`]|`(?!`))++``(?!`) | `[^`]++` | %[A-Z_]{2,}+% | (?<!\w)[$@\#][^\W\d]\w*+
          | (?<!\w)%\d++(?![\w$.]\w|[a-z])""",
        "«`ls -l`» «``a`b``» «%PATH%» «$HOME» «@user» «#topic» «%1»",
    ),
    Rule(
        "A field that starts with a colon, or the name of an emoji",
        Kind.NAME,
        r"(?<!\S):[a-z]\w*+:?",
        "Hello «:name», note: «:tada:»",
    ),
    Rule(
        "A field of printf for text",
        Kind.NAME,
        rf"{_PRINTF}[sSxXcpqrv@]",
        "«%s» «%1$s» «%(name)s» «%-8s» «%@» «%s MB» 2«%s» 100%sure",
        takes_unit=True,
    ),
    Rule(
        "A link, an address, a path, a flag, or a word with @, _ or a file's ending in it",
        Kind.NAME,
        # It runs to the next space, less the punctuation and the Markdown around it.
        r"""(?<![^\W_])(?<![./\\@+-])(?<!\w[_~])
          (?: [A-Za-z][\w+.-]*+://\S | mailto:\w | [A-Za-z]:[\\/] | (?:~|\.\.?)?/\.?\w | \\\\\w
            | --[a-z]
            | (?!_)[\w./+-]*?(?:[^\W_](?:@|_++)[^\W_]|(?<!\w\.)\\(?![n_]|\w++\[\d)\w|\w\.[a-z]{2}) )
          (?:(?!\][(\[])[^\s<>"()]|\([^\s<>"()]*+\))*
          (?<![.,;:!?'\u2019\u201c\u201d\u00bb\u2026\]*_~\\])""",
        "See «https://example.org/A_(b)?x=1», «a.b@example.org», «~/.bashrc» or **«snake_case»**.",
    ),
    # Numbers
    Rule(
        "A field of printf for a number",
        Kind.NUMBER,
        rf"{_PRINTF}[diufFeEgGo]{_ENDING}",
        "«%d» «%05d» «%dth» «%.2f kg»",
        takes_unit=True,
    ),
    Rule(
        "An international bank account number, whose groups may be letters",
        Kind.NUMBER,
        r"(?<!\w)[A-Z]{2}\d\d (?:[ \u00a0][A-Z\d]{4}\b){3,7} (?:[ \u00a0]\d{1,3}\b)?",
        "Pay «GB29 NWBK 6016 1331 9268 19» now",
    ),
    Rule(
        "A number, a word with digits, or a formula",
        Kind.NUMBER,
        rf"""(?:(?<![A-Za-z])[A-Za-z]++[<>=]=?(?=[.{_SIGNS}]))?
          (?:(?<![^\W_]|[-.%)\]])[\#{_SIGNS}]?\.?)?
          (?:(?:(?<![A-Za-z])[A-Z]{{1,3}}\$|[$\u20ac\u00a3\u00a5])[{_SIGNS}]?\.?)?
          (?:(?<![A-Za-z])(?:[A-Z][A-Za-z]*+-|[A-Za-z]++))?
          [\d\u00bc-\u00be\u2150-\u215e]++
          (?: [A-Za-z]++ | [.,:/'\u2013-]?\d++ | [ \u00a0\u202f]\d{{3}}(?!\d)
            | [ ]?[<>=+*^\u00d7]=?[ ]?[-\u2212]?\.?\d++(?!>) | [ ][x/][ ]\d++
            | \u207b?[\u00b9\u00b2\u00b3\u2070\u2074-\u2079]++ )*+
          (?:%(?![\w%])|[$\u20ac]|\u00b0[CF]?)?""",
        "«12,500» «US$5» «3rd» «COVID-19» «3 < 5», *«-5»* «p<.05», «5 mg/kg» at «7 p.m.», «5» in",
        takes_unit=True,
    ),
    # What is left
    Rule(
        "A word with a symbol in it",
        Kind.NAME,
        rf"""(?<![^\W_]) (?:
            {_LETTERS}(?:(?:&(?:amp|shy);|&(?!\#?\w++;)|[+=*^|~\#/]++|::|->){_LETTERS})++
          | {_LETTERS}(?:[+\#]++|\(\)) )""",
        "«E&xit» «R&amp;D» «a=b» «std::map» «C++» «print()» «I/O»",
    ),
    Rule(
        "An opening bracket, which may start a link or an image in Markdown",
        Kind.OPEN,
        r"\( | (?:(?<!\w)!)?\[",
        "«(»One) «[»two] «![»a dog](dog.png)",
        pair=_bracket,
    ),
    Rule(
        "A closing bracket",
        Kind.CLOSE,
        r"[)\]]",
        "(One«)» [two«]»",
        pair=_bracket,
    ),
    Rule(
        "A symbol. The last of a run is left, since it may start something else",
        Kind.MARK,
        "|".join(rf"{x}+(?={x})|{x}" for x in map(re.escape, r"#$%&*+/<=>@\^_`{|}~")),
        "Tom «&» Mary «<» «/»",
    ),
)
