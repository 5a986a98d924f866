"""From a hypothesis to the text of its segment."""

import re
from typing import NamedTuple

from cover_fast.config import UNKNOWN
from cover_fast.decoding.hypothesis import Decoded
from cover_fast.text.languages import in_capitals
from cover_fast.text.restoring import restore
from cover_fast.text.tokenizer import SPACE_MARK, BaseTokenizer, Tokenizers
from cover_fast.translation.queries import Query


class Rendering(NamedTuple):
    """One translation of one segment."""

    text: str
    decoded: Decoded


def rendered(query: Query, output: str, target: BaseTokenizer) -> str:
    """The model's `output` in the manner of its source, with the spans and what has been typed."""
    segment = query.segment
    if segment.capitals:
        output = in_capitals(output)
    elif segment.continues and output and _is_small_word(output.split()[0], target):
        output = output[0].lower() + output[1:]
    if segment.unpunctuated and len(output) > 1:
        output = output.removesuffix(".").removesuffix("!").rstrip()
    if segment.escapes_apostrophes:
        output = output.replace("'", "\\'")
    if segment.masked.fillers:
        starts_with_capital = not segment.continues and not segment.masked.text[0].islower()
        output = restore(output, segment.masked, starts_with_capital=starts_with_capital)
    return _starting_with(query.typed, output) if query.typed else output


def with_copies(query: Query, decoded: Decoded, tokenizers: Tokenizers) -> str:
    """The output, with the most attended source word in the place of each unknown token."""
    assert decoded.attention is not None
    words, copies = tokenizers.source.originals(query.segment.masked.text), []
    for place, token in enumerate(decoded.tokens):
        if token == UNKNOWN:
            weights = decoded.attention.row(place)[: len(words)]
            copies.append(words[weights.index(max(weights))])
    return tokenizers.target.decode_copying(decoded.tokens, iter(copies))


def _is_small_word(word: str, target: BaseTokenizer) -> bool:
    """Whether the model also writes it without a capital."""
    return target.has(SPACE_MARK + word.rstrip(",").lower())


def _starting_with(typed: str, text: str) -> str:
    """`text`, whose start is `typed` but for case and spacing, with that start as it was typed."""
    count = len("".join(typed.split()))
    rest = re.sub(rf"\A(?:\s*\S){{0,{count}}}", "", text)
    if typed[-1].isspace() and rest[:1].isalnum():
        return typed + rest
    return typed.rstrip() + rest
