"""From segments to what the engine is asked: ids, and the rules that keep the spans."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from cover_fast.config import END, UNKNOWN
from cover_fast.decoding.checks import repeats_ngram
from cover_fast.decoding.options import Request, SearchOptions
from cover_fast.text.tokenizer import SPACE_MARK, BaseTokenizer
from cover_fast.translation.segments import Segment

_DIGIT = re.compile(r"^<0x3\d>$|^(?!<0x..>).*\d")
_MAX_COMPLETIONS = 12


class Query(NamedTuple):
    """A segment that is to be translated.

    Attributes:
        line: the number of its line, for messages and for random numbers.
        source: its ids.
        typed: what has been typed of its translation.
        prefix: the ids with which its translation starts.
        ends_in_word: whether the prefix may end in the middle of a word.
        is_closed: whether the prefix is the whole translation.
    """

    line: int
    segment: Segment
    source: list[int]
    typed: str = ""
    prefix: Sequence[int] = ()
    ends_in_word: bool = False
    is_closed: bool = False


class TargetTokens:
    """What a search must know of the target's vocabulary.

    Attributes:
        placeholders: their ids, which are empty for a model that has none.
        invented: what a model with placeholders must not write. Numbers travel as placeholders, so
            a digit of its own would be made up, and it never needs the unknown token.
    """

    def __init__(self, tokenizer: BaseTokenizer) -> None:
        self.tokenizer = tokenizer
        self.pieces = tokenizer.pieces(range(len(tokenizer)))
        self.placeholders = frozenset(tokenizer.placeholders.values())
        self.invented = frozenset[int]()
        if self.placeholders:
            digits = (i for i, piece in enumerate(self.pieces) if _DIGIT.search(piece))
            self.invented = frozenset([UNKNOWN, *digits])

    def with_typed(self, query: Query, typed: str) -> Query:
        """The query whose translation starts with `typed`, and keeps its spelling of the spans."""
        segment = query.segment
        begun = segment.masked.of_translation(typed, is_typed=True)
        masked = segment.masked._replace(fillers=begun.fillers)
        return query._replace(
            segment=segment._replace(masked=masked, escapes_apostrophes=False),
            typed=typed,
            prefix=self.tokenizer.encode(
                begun.text.capitalize() if segment.capitals else begun.text
            ),
            ends_in_word=not typed[-1].isspace(),
        )

    def request(self, query: Query) -> Request:
        ids, masked = self.tokenizer.placeholders, query.segment.masked
        return Request(
            query.source,
            query.prefix,
            required=[ids[placeholder] for placeholder in masked.fillers],
            brackets=[(ids[opening], ids[closing]) for opening, closing in masked.brackets()],
            ordered=[ids[placeholder] for placeholder in masked.ordered],
            closed=query.is_closed,
            stream=(query.line << 24) + query.segment.start + 1,
        )

    def requests(self, query: Query, options: SearchOptions) -> Sequence[Request | list[int]]:
        """One; or in a beam search, one more for each way in which an open prefix can go on."""
        if not (query.segment.masked.fillers or query.prefix or options.sampling):
            return [query.source]
        request = self.request(query)
        if options.sampling:
            return [request]
        return [request, *(request._replace(prefix=x) for x in self.completions(query, options))]

    def check(self, query: Query, options: SearchOptions) -> None:
        """Refuses rules that cannot all hold. The engine knows nothing of lines and text."""
        if not query.prefix and options.max_length is None:
            return
        request, where = self.request(query), f"line {query.line}"
        length = len(request.prefix) + len(set(request.required).difference(request.prefix))
        if options.max_length is not None and length > options.max_length:
            needs = {"target prefix": request.prefix, "protected spans": request.required}
            causes = " and its ".join(name for name, tokens in needs.items() if tokens)
            raise ValueError(
                f"{where} needs {length} tokens for its {causes}, "
                f"over max_length, {options.max_length}"
            )
        if barred := set(request.prefix).intersection(options.suppress_tokens):
            raise ValueError(
                f"the target prefix of {where} holds the token {min(barred)}, "
                f"{self.pieces[min(barred)]!r}, which suppress_tokens bars"
            )

    def completions(self, query: Query, options: SearchOptions) -> list[list[int]]:
        """The variants of the prefix whose last token runs on, if it may end in a word.

        "Bahn" is a token, but the model spells "Bahnhof" as another one, and would not add "hof".
        """
        if not query.ends_in_word:
            return []
        longer: list[tuple[int, int]] = []  # a token, and how many of the prefix's stay before it
        tail = ""
        for kept in reversed(range(len(query.prefix))):
            tail = self.pieces[query.prefix[kept]] + tail
            tokens = (i for i, x in enumerate(self.pieces) if x.startswith(tail) and x != tail)
            longer += [(token, kept) for token in islice(tokens, _MAX_COMPLETIONS)]
            if tail.startswith(SPACE_MARK):
                break
        barred = {*options.suppress_tokens, *self.placeholders, *self.invented}
        prefixes = [
            [*query.prefix[:kept], token]
            # Sentencepiece numbers its tokens from the frequent to the rare.
            for token, kept in sorted(longer)[:_MAX_COMPLETIONS]
            if token > END and token not in barred and not self.pieces[token].startswith("<")
        ]
        return [x for x in prefixes if not repeats_ngram(x, options.no_repeat_ngram_size)]
