"""From queries to renderings: the search, and when to try again.

A segment is searched at most five times, and nearly always once. Each retry keeps the caller's
options, but for what it must change:

| After the first search, if                    | It is searched again                  | Searches |
|-----------------------------------------------|---------------------------------------|----------|
| its translation is blank                      | without the tokens that show nothing  | 1        |
| it passed a placeholder by, or has several %s | as a draft, and from the mended draft | 2        |
| it has under `n_best` texts                   | with a beam three times as wide       | 1        |
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from cover_fast.config import UNKNOWN
from cover_fast.decoding.checks import repeats_ngram
from cover_fast.decoding.engine import Engine
from cover_fast.decoding.options import MAX_BEAM_SIZE, Request, SearchOptions
from cover_fast.text.tokenizer import Tokenizers
from cover_fast.translation.queries import Query, TargetTokens
from cover_fast.translation.rendering import Rendering, rendered, with_copies
from cover_fast.translation.repair import Draft, fields_of, has_run_on

Renderings = list[Rendering]


class _Retry(NamedTuple):
    """Whether a query needs it; and from such queries and their renderings, better renderings."""

    is_needed: Callable[[Query, Renderings], bool]
    improve: Callable[[list[Query], list[Renderings]], list[Renderings]]


class Searcher:
    """Serves one call. It gives each query `count` draws, or up to `n_best` different texts.

    None is blank, unless `may_be_silent`: a converted model may say nothing, as its original did.
    """

    def __init__(
        self,
        engine: Engine,
        tokenizers: Tokenizers,
        target: TargetTokens,
        options: SearchOptions,
        *,
        copies_unknown: bool,
        may_be_silent: bool,
    ) -> None:
        self._engine, self._tokenizers, self._target = engine, tokenizers, target
        self._may_be_silent = may_be_silent
        self._copies_unknown = copies_unknown
        self._least = options.sampling.count if options.sampling else 1
        self._wanted = options.sampling.count if options.sampling else options.n_best
        if options.n_best > 1 and options.ending == "all":
            # Hypotheses can share a text. Under this ending, the whole beam comes for free.
            options = replace(options, n_best=options.beam_size)
        self._options = options

    def __call__(self, queries: Sequence[Query]) -> list[Renderings]:
        for query in queries:
            self._target.check(query, self._options)
        found = self._search(queries, self._options)
        for retry in self._retries():
            places = [i for i, query in enumerate(queries) if retry.is_needed(query, found[i])]
            if places:
                better = retry.improve([queries[i] for i in places], [found[i] for i in places])
                for i, renderings in zip(places, better, strict=True):
                    found[i] = renderings
        return [renderings[: self._wanted] for renderings in found]

    def _retries(self) -> list[_Retry]:
        retries = [_Retry(self._is_blank, self._made_visible)]
        if self._options.sampling is None and self._engine.config.attention:
            retries.append(_Retry(self._may_be_misplaced, self._repaired))
        if self._options.n_best > 1:
            retries.append(_Retry(self._has_too_few, self._filled_up))
        return retries

    def _is_blank(self, query: Query, found: Renderings) -> bool:
        return len(found) < self._least

    def _made_visible(self, queries: list[Query], found: list[Renderings]) -> list[Renderings]:
        options = _barring(self._options, self._tokenizers.target.invisible())
        again = self._search(queries, replace(options, min_length=options.min_length or 1))
        return [old + new for old, new in zip(found, again, strict=True)]

    def _may_be_misplaced(self, query: Query, found: Renderings) -> bool:
        if not query.segment.masked.fillers or not found:
            return False
        if not has_run_on(query, found[0]) and len(fields_of(query)) < 2:
            return False
        return not set(query.prefix).issuperset(self._target.request(query).required)

    def _repaired(self, queries: list[Query], found: list[Renderings]) -> list[Renderings]:
        drafts = self._drafts(queries)
        started = [
            self._started(x, draft)
            for x, each in zip(queries, drafts, strict=True)
            for draft in each
        ]
        again = iter(self._search(started, self._options))
        kept = []
        for query, each, old in zip(queries, drafts, found, strict=True):
            new, *others = islice(again, len(each))
            is_shorter = bool(new) and new[0].decoded.terms < old[0].decoded.terms
            if new and (each[0].moves_fields or (is_shorter and has_run_on(query, old[0]))):
                kept.append(_behind(new, chain.from_iterable(others)))
            else:
                kept.append(old)
        return kept

    def _drafts(self, queries: list[Query]) -> list[list[Draft]]:
        """The best of each query. If it is final, it gives one text, and so the others come too."""
        options = _barring(replace(self._options, return_attention=True), self._target.invented)
        results = self._engine.run([Request(x.source, x.prefix) for x in queries], options)
        found = []
        for query, result in zip(queries, results, strict=True):
            drafts = [Draft(query, x, self._tokenizers.source, self._target) for x in result]
            found.append(drafts if drafts[0].is_final else drafts[:1])
        return found

    def _started(self, query: Query, draft: Draft) -> Query:
        """The query with the repaired draft as its prefix, if the caller's options allow that."""
        start = draft.start()
        is_too_long = len(start) > (self._options.max_length or len(start))
        if is_too_long or repeats_ngram(start, self._options.no_repeat_ngram_size):
            return query
        return query._replace(prefix=start, ends_in_word=False, is_closed=draft.is_final)

    def _has_too_few(self, query: Query, found: Renderings) -> bool:
        return 0 < len(found) < self._wanted

    def _filled_up(self, queries: list[Query], found: list[Renderings]) -> list[Renderings]:
        width = min(3 * self._options.beam_size, MAX_BEAM_SIZE)
        again = self._search(queries, replace(self._options, beam_size=width, n_best=width))
        return list(map(_behind, found, again))

    def _search(self, queries: Sequence[Query], options: SearchOptions) -> list[Renderings]:
        """One call of the engine."""
        owners: list[int] = []
        requests: list[Request | list[int]] = []
        for i, query in enumerate(queries):
            for request in self._target.requests(query, options):
                owners.append(i)
                requests.append(request)
        options = _barring(options, self._target.placeholders | self._target.invented)
        results = self._engine.run(requests, options)

        target = self._tokenizers.target
        outputs = iter(target.decode_all([x.tokens for best in results for x in best]))
        found: list[Renderings] = [[] for _ in queries]
        for i, best in zip(owners, results, strict=True):
            for decoded in best:
                output = next(outputs)
                if self._copies_unknown and UNKNOWN in decoded.tokens:
                    output = with_copies(queries[i], decoded, self._tokenizers)
                text = rendered(queries[i], output, target)
                if text or (self._may_be_silent and not decoded.tokens):
                    found[i].append(Rendering(text, decoded))
        return found if options.sampling else list(map(_distinct, found))


def _barring(options: SearchOptions, tokens: Collection[int]) -> SearchOptions:
    return replace(options, suppress_tokens=[*options.suppress_tokens, *tokens])


def _distinct(renderings: Renderings) -> Renderings:
    """Best first, and each text once."""
    if len(renderings) < 2:
        return renderings
    by_text: dict[str, Rendering] = {}
    for rendering in sorted(renderings, key=lambda x: -x.decoded.score):
        by_text.setdefault(rendering.text, rendering)
    return list(by_text.values())


def _behind(first: Renderings, others: Iterable[Rendering]) -> Renderings:
    """The best of `first` stays the best, so that it does not depend on `n_best`."""
    return _distinct(first + [x for x in others if x.decoded.score <= first[0].decoded.score])
