"""From what a caller hands to `Engine` to requests that a search can trust."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from cover_fast.config import END, PAD, ModelConfig
from cover_fast.decoding.options import Request, SearchOptions

MAX_TOKENS = 10_000

Sources = Iterable[Sequence[int] | Request]
Prefixes = Iterable[Sequence[int] | None]


def checked_ids(name: str, sentence: Iterable[int], vocabulary: int) -> list[int]:
    try:
        ids = list(map(operator.index, sentence))
    except TypeError:
        raise TypeError(f"{name} must be a list of integer ids, got {sentence!r:.60}") from None
    for extreme in (min(ids), max(ids)) if ids else ():
        if not 0 <= extreme < vocabulary:
            raise ValueError(f"{name} has the id {extreme}, outside a vocabulary of {vocabulary}")
    return ids


def checked_sentences(
    name: str, sentences: Iterable[Sequence[int]], vocabulary: int
) -> list[list[int]]:
    numbered = enumerate(_listed(name, sentences))
    checked = [checked_ids(f"{name}[{i}]", ids, vocabulary) for i, ids in numbered]
    for i, ids in enumerate(checked):
        if len(ids) > MAX_TOKENS:
            raise ValueError(f"{name}[{i}] has {len(ids)} ids, over the limit of {MAX_TOKENS}")
    return checked


def checked_sources(sources: Iterable[Sequence[int]], config: ModelConfig) -> list[list[int]]:
    checked = checked_sentences("sources", sources, config.source_vocab_size)
    for i, source in enumerate(checked):
        while source and source[-1] == PAD:
            source.pop()
        if not source:
            raise ValueError(f"sources[{i}] is empty; an empty sentence is [{END}], the end token")
    return checked


def checked_requests(
    sources: Sources, prefixes: Prefixes | None, options: SearchOptions, config: ModelConfig
) -> list[Request]:
    """A request for each source, with its prefix and its limit filled in."""
    asked = _listed("sources", sources)
    ids = checked_sources([x.source if isinstance(x, Request) else x for x in asked], config)
    requests = []
    for given, source in zip(asked, ids, strict=True):
        limit = options.limit(len(source))
        if isinstance(given, Request):
            requests.append(given._replace(source=source, limit=limit))
        else:
            requests.append(Request(source, limit=limit))
    if prefixes is not None:
        ids = _checked_prefixes(prefixes, options, config)
        if len(ids) != len(requests):
            raise ValueError(f"there are {len(requests)} sources, but {len(ids)} target_prefixes")
        requests = [x._replace(prefix=prefix) for x, prefix in zip(requests, ids, strict=True)]
    return [
        _with_rules(i, x, options) if x.prefix or x.required else x for i, x in enumerate(requests)
    ]


def repeats_ngram(tokens: Sequence[int], size: int) -> bool:
    """Whether `no_repeat_ngram_size=size` would have barred one of these tokens."""
    ngrams = [tuple(tokens[i : i + size]) for i in range(len(tokens) - size + 1)] if size else []
    return len(set(ngrams)) < len(ngrams)


def _checked_prefixes(
    prefixes: Prefixes, options: SearchOptions, config: ModelConfig
) -> list[list[int]]:
    given = [() if x is None else x for x in _listed("target_prefixes", prefixes)]
    checked = checked_sentences("target_prefixes", given, config.target_vocab_size)
    banned = set(options.banned)
    for i, prefix in enumerate(checked):
        if barred := banned.intersection(prefix):
            token = min(barred)
            is_suppressed = token in options.suppress_tokens
            cause = "suppress_tokens bars" if is_suppressed else "is never produced"
            raise ValueError(f"target_prefixes[{i}] holds the token {token}, which {cause}")
    return checked


def _listed(name: str, sentences: Iterable[Any]) -> list[Any]:
    if isinstance(sentences, str):
        raise TypeError(f"{name} must be a list of lists of ids, got a str; Translator takes text")
    return list(sentences)


def _with_rules(i: int, request: Request, options: SearchOptions) -> Request:
    """Refuses rules that cannot all hold. The default limit makes room for forced tokens."""
    prefix, name = request.prefix, f"target_prefixes[{i}]"
    if END in prefix:
        raise ValueError(f"{name} holds the end token, {END}; leave it out")
    if repeats_ngram(prefix, size := options.no_repeat_ngram_size):
        raise ValueError(f"{name} repeats an n-gram, which no_repeat_ngram_size={size} bars")
    missing = len(set(request.required) - set(prefix))
    if options.max_length is None:
        return request._replace(limit=request.limit + len(prefix) + missing)
    if len(prefix) > options.max_length:
        raise ValueError(f"{name} has {len(prefix)} tokens, over max_length, {options.max_length}")
    if len(prefix) + missing > options.max_length:
        raise ValueError(
            f"sources[{i}] needs {len(prefix) + missing} tokens for its prefix and its protected "
            f"spans, over max_length, {options.max_length}"
        )
    return request
