"""From a model's output to text: each placeholder becomes its span, with the right spaces."""

import re

from cover_fast.text.masking import Filler, Masked
from cover_fast.text.placeholders import PLACEHOLDERS, Kind

_PLACEHOLDER = re.compile(f"([{PLACEHOLDERS}])")
# A placeholder always comes with a space before it, which does not belong after these.
_OPENING = re.compile(r"""(?:(?<!\S)["'«»‚„“‘‹›¿¡(\[]+|\S[-/]) $""")  # noqa: RUF001
_PUNCTUATION_NEXT = re.compile(r" [.,;:!?](?!\S)")
_WORD = re.compile(r"\w+")
_GENITIVE = re.compile(r"[sS]\b")


def restore(output: str, masked: Masked, *, starts_with_capital: bool) -> str:
    """With `starts_with_capital`, a glossary's term gets one if it comes first."""
    for opening, closing in reversed(masked.brackets()):
        may_move = opening not in masked.ordered and not _is_hollow(masked.text, opening, closing)
        if may_move and _is_hollow(output, opening, closing):
            output = _around_a_word(output, opening, closing)
    unused = dict(masked.fillers)
    text, *parts = _PLACEHOLDER.split(output)
    neighbour = None  # the filler before this one, if only a space parts them
    for placeholder, after in zip(parts[::2], parts[1::2], strict=True):
        filler = unused.pop(placeholder, None)
        if filler is None:
            text += after
            continue
        written = filler.text
        if filler.kind is Kind.TERM and starts_with_capital and not text:
            written = _capitalised(written)
        if _joins_left(text, filler, neighbour):
            text = text.rstrip()
        after = _following(filler, after)
        text += written + after
        neighbour = filler if after.isspace() else None
    return text.strip()


def _is_hollow(text: str, opening: str, closing: str) -> bool:
    inside = text[text.find(opening) + 1 : text.find(closing)]
    return not _WORD.search(inside) and not _PLACEHOLDER.search(inside)


def _around_a_word(output: str, opening: str, closing: str) -> str:
    """The pair moves to the next word, or else to the last. Around nothing, `**` would be shown."""
    place = len(output[: output.find(opening)].rstrip())
    bare = re.sub(f" ?[{opening}{closing}]", "", output)
    words = list(_WORD.finditer(bare))
    if not words:
        return output
    word = next((word for word in words if word.start() >= place), words[-1])
    return f"{bare[: word.start()]}{opening} {word[0]} {closing}{bare[word.end() :]}"


def _capitalised(term: str) -> str:
    """A term such as "iPhone" has its own capitals."""
    return term[0].upper() + term[1:] if term.split()[0].islower() else term


def _joins_left(before: str, filler: Filler, neighbour: Filler | None) -> bool:
    if neighbour is not None and Kind.MARK not in (neighbour.kind, filler.kind):
        return filler.kind is Kind.CLOSE and bool(filler.joins_left)
    if filler.joins_left is None:
        return _OPENING.search(before[-8:]) is not None
    return filler.joins_left


def _following(filler: Filler, after: str) -> str:
    """Only a name takes an ending, that of the genitive. Other letters would alter a span."""
    if filler.joins_right or _PUNCTUATION_NEXT.match(after):
        after = after.lstrip()
    if filler.text.endswith(".") and not after.startswith(".."):  # its dot serves as the full stop
        after = after.removeprefix(".")
    if filler.joins_right or not after[:1].isalnum():
        return after
    is_name = filler.text[0].isupper() and filler.text.replace(" ", "").isalpha()
    return after if is_name and _GENITIVE.match(after) else f" {after}"
