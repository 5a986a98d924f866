"""The start of a second try, for a sentence whose placeholders the search could not place well.

It is made from a draft: a translation under no rule of placeholders, with its attention.

The search may not end before all placeholders are out. If every hypothesis has left one behind, the
model makes up text until it finds another place for it. So the draft gets the missing placeholders
where the model attended to them.

Fields such as `%s` must keep their order. Where the model wants another, that rule makes it write
one field in the place of the other. So the draft's words are moved along with their fields.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import chain, groupby
from typing import NamedTuple

from cover_fast.decoding.hypothesis import Decoded
from cover_fast.text.spans import keeps_order
from cover_fast.text.tokenizer import BaseTokenizer, word_groups
from cover_fast.translation.queries import Query, TargetTokens
from cover_fast.translation.rendering import Rendering

_FULL_STOPS = ".", "!", "?"


class _Word(NamedTuple):
    """A word of a draft, and the attention that it gave to each source token."""

    tokens: list[int]
    weights: Sequence[float]


def has_run_on(query: Query, best: Rendering) -> bool:
    """Whether a translation is cut off, much longer than its source, or has more sentences."""
    is_long = not best.decoded.finished or len(best.decoded.tokens) > 1.5 * len(query.source) + 1
    return is_long or best.text.count(". ") > query.segment.masked.text.count(". ")


def fields_of(query: Query) -> list[str]:
    """The placeholders of the fields whose order is fixed."""
    masked = query.segment.masked
    return [x for x in masked.ordered if keeps_order(masked.fillers[x].source)]


class Draft:
    def __init__(
        self, query: Query, decoded: Decoded, source: BaseTokenizer, target: TargetTokens
    ) -> None:
        self._query, self._target = query, target
        self._source_pieces = source.pieces(query.source)
        ids = target.tokenizer.placeholders
        # For each placeholder that is still to come, its place in the source.
        self._places = {
            ids[x]: query.source.index(source.placeholders[x])
            for x in query.segment.masked.fillers
            if ids[x] not in query.prefix
        }
        self._fields = [ids[x] for x in fields_of(query) if ids[x] in self._places]
        self._words = self._with_each_placeholder(self._words_after_prefix(decoded))

    @property
    def moves_fields(self) -> bool:
        return [x.tokens[0] for x in self._words if x.tokens[0] in self._fields] != self._fields

    @property
    def is_final(self) -> bool:
        """After words that it would not have written, a model does not know when to stop."""
        return self.moves_fields or bool(self._query.typed)

    def start(self) -> list[int]:
        """The query's prefix and the repaired draft: to its end, or to its last placeholder."""
        words = self._in_order_of_fields() if self.moves_fields else self._words
        tokens = [token for word in words for token in word.tokens]
        if not self.is_final:
            del tokens[max(map(tokens.index, self._places)) + 1 :]
        # These keep their places, but take them in the source's order, in which they also nest.
        request = self._target.request(self._query)
        bound = {*request.ordered, *(token for pair in request.brackets for token in pair)}
        in_order = (token for token in self._places if token in bound)
        return [*request.prefix, *(next(in_order) if x in bound else x for x in tokens)]

    def _words_after_prefix(self, decoded: Decoded) -> list[_Word]:
        assert decoded.attention is not None
        first = len(self._query.prefix)
        tokens = decoded.tokens[first:]
        words = []
        for group in word_groups([self._target.pieces[token] for token in tokens]):
            words.append(_Word(tokens[group], decoded.attention.row(first + group.start)))
            # After a typed start that it would not have chosen, the model may begin anew.
            if self._query.typed and self._ends_sentence(words[-1].tokens):
                break
        return words

    def _ends_sentence(self, word: list[int]) -> bool:
        is_ordinal = word[0] in self._target.placeholders
        return self._target.pieces[word[-1]] in _FULL_STOPS and not is_ordinal

    def _with_each_placeholder(self, drafted: list[_Word]) -> list[_Word]:
        """Each that is to come once, and no other. A placeholder always starts a word."""
        missing, words = dict(self._places), []
        for word in drafted:
            if (
                word.tokens[0] in self._target.placeholders
                and missing.pop(word.tokens[0], None) is None
            ):
                word = word._replace(tokens=word.tokens[1:])
            if word.tokens:
                words.append(word)
        for token, place in missing.items():
            weights = [word.weights[place] if word.weights else 0 for word in words]
            words.insert(weights.index(max(weights)) if words else 0, _Word([token], ()))
        return words

    def _in_order_of_fields(self) -> list[_Word]:
        """The source falls into one part for each field. A field's phrase is the run of words
        around it that attend to its part. The phrases change places, and the rest stays."""
        cuts = self._cuts()
        parts = list(map(slice, [0, *cuts], [*cuts, -1]))

        def part_of(word: _Word) -> int:
            if word.tokens[0] in self._places:
                return bisect_right(cuts, self._places[word.tokens[0]])
            return max(range(len(parts)), key=lambda i: sum(word.weights[parts[i]]))

        def is_phrase(run: list[_Word]) -> bool:
            return any(word.tokens[0] in self._fields for word in run)

        words, full_stop = self._without_full_stop()
        runs = [list(run) for _, run in groupby(words, key=part_of)]
        phrases = iter(sorted(filter(is_phrase, runs), key=lambda run: part_of(run[0])))
        moved = (next(phrases) if is_phrase(run) else run for run in runs)
        return [*chain.from_iterable(moved), _Word(full_stop, ())]

    def _without_full_stop(self) -> tuple[list[_Word], list[int]]:
        *words, (tokens, weights) = self._words
        if len(tokens) > 1 and self._target.pieces[tokens[-1]] in _FULL_STOPS:
            return [*words, _Word(tokens[:-1], weights)], tokens[-1:]
        return self._words, []

    def _cuts(self) -> list[int]:
        """Before each field but the first, and before the word that leads up to it."""
        starts = [group.start for group in word_groups(self._source_pieces)]
        fields = [starts.index(self._places[token]) for token in self._fields]
        return [starts[i if i - 1 in fields else i - 1] for i in fields[1:]]
