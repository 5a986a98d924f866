"""Text in, text out.

A line's way is a row of stages, each from one plain value to the next:

    line -> outline -> queries -> renderings -> translation
       segments.py  reading.py  searching.py   result.py
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from cover_fast import store
from cover_fast.decoding.engine import Engine
from cover_fast.decoding.options import SearchOptions
from cover_fast.store.settings import TextSettings
from cover_fast.system.files import StrPath
from cover_fast.system.processes import uninterrupted
from cover_fast.text.glossary import Glossary
from cover_fast.text.tokenizer import Tokenizers
from cover_fast.translation.options import TranslationOptions, checked_prefixes, checked_texts
from cover_fast.translation.prefixes import PrefixReader
from cover_fast.translation.queries import TargetTokens
from cover_fast.translation.reading import MAX_LINE_TOKENS, Line, LineReader, warn_of_pieces
from cover_fast.translation.result import (
    Combination,
    Translation,
    best_combinations,
    combined,
    translation_of,
)
from cover_fast.translation.searching import Renderings, Searcher

if TYPE_CHECKING:
    import torch

Terms = Mapping[str, str]

_FIRST_LINE = 1


class _Origin(NamedTuple):
    """What `load` was given, in a form that can be a cache's key.

    `written` tells when the weights were. A worker must not go on with those that training has
    since replaced.
    """

    folders: tuple[Path, ...]
    arguments: tuple[tuple[str, Any], ...]
    terms: tuple[tuple[str, str], ...]
    written: tuple[int, ...]


class Translator:
    """A model with its tokenizers. Make one with `Translator.load`.

    Threads may share it. Another process that is sent one loads the same folder again, once.

    A blank text gives a blank translation, and no other text does unless the model is a converted
    one. Line breaks within a text are kept. A text of over 1,000 tokens is taken in pieces, with a
    warning in the log, and one of over 1 MB is refused. Messages count the texts from `first_line`.

    Attributes:
        engine: the search on token ids.
        tokenizers: `source` and `target`, each with `encode`, `decode` and `pieces`.
    """

    def __init__(
        self,
        engine: Engine,
        tokenizers: Tokenizers,
        *,
        settings: TextSettings | None = None,
        glossary: Terms | None = None,
        _origin: _Origin | None = None,
    ) -> None:
        self.engine, self.tokenizers = engine, tokenizers
        self._settings = settings or TextSettings()
        self._glossary = self._checked_glossary(glossary)
        self._origin = _origin
        self._target = TargetTokens(tokenizers.target)
        self._reader = LineReader(tokenizers, self._settings, PrefixReader(engine, self._target))
        self._may_be_silent = engine.search_options().min_length == 0

    @classmethod
    def load(
        cls,
        folder: StrPath | Sequence[StrPath] | None = None,
        *,
        precision: str | None = None,
        shortlist: bool | None = None,
        device: "torch.device | str" = "cpu",
        threads: int | None = None,
        fast: bool = False,
        split_sentences: bool | None = None,
        glossary: Terms | None = None,
    ) -> Self:
        """The model in `folder`, the ensemble of several, or the bundled English-German model.

        Args:
            precision: as for `Engine`; by default `float32`.
            shortlist: whether searches use the folder's shortlist; by default not.
            threads: how many the CPU engine uses, as for `Engine`.
            fast: chooses the fastest settings that cost little quality, where none are given.
            split_sentences, glossary: as for `search`, for every call that gives none itself.
        """
        folders = store.folder_list(store.BUNDLED_MODEL if folder is None else folder)
        with uninterrupted:
            tokenizers = _shared_tokenizers(folders)
            settings = store.load_settings(folders[0]).text
        if split_sentences is not None:
            settings = replace(settings, split_sentences=split_sentences)
        arguments: dict[str, Any] = {
            "precision": precision,
            "shortlist": shortlist,
            "device": device,
            "threads": threads,
            "fast": fast,
        }
        engine = Engine.load(folders, **arguments)
        origin = _Origin(
            folders=tuple(path.resolve() for path in folders),
            arguments=(*arguments.items(), ("split_sentences", split_sentences)),
            terms=tuple(glossary.items()) if isinstance(glossary, Mapping) else (),
            written=tuple((path / store.WEIGHTS).stat().st_mtime_ns for path in folders),
        )
        return cls(engine, tokenizers, settings=settings, glossary=glossary, _origin=origin)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin is None:
            raise TypeError("only a Translator that Translator.load has made can be pickled")
        return _loaded, (type(self), *self._origin)

    def translate(self, texts: Iterable[str], **options: Any) -> list[str]:
        """The best translation of each text. The options are those of `search`."""
        checked = self._options(self.engine.search_options, **options)
        found = self._render("texts", texts, checked, needs_attention=checked.replace_unknown)
        return [line.outline.joined([x[0].text for x in choices]) for line, choices in found]

    def search(self, texts: Iterable[str], **options: Any) -> list[list[Translation]]:
        """The `n_best` translations of each text, best first, and each with a text of its own.

        A text with nothing to translate has one. The options are those of `Engine.search`, and:

        Args:
            split_sentences: whether to go sentence by sentence; by default as the folder says.
            glossary: terms and the translations that they must get, for a model with placeholders.
            target_prefixes: for each text, None or the text with which its translations start.
            replace_unknown: whether each unknown token becomes the most attended source word.
            first_line: the number that the first text has in messages.
        """
        checked = self._options(self.engine.search_options, **options)
        results = []
        for line, choices in self._render("texts", texts, checked, needs_attention=True):
            by_text: dict[str, Translation] = {}
            for combination in best_combinations(choices, checked.search.n_best):
                translation = self._translation(line, combination, checked)
                by_text.setdefault(translation.text, translation)
            results.append(list(by_text.values()))
        return results

    def sample(self, sources: Iterable[str], **options: Any) -> list[list[Translation]]:
        """`count` translations of each source, drawn at random.

        `Engine.sample` describes `count`, `temperature`, `top_k`, `top_p` and `seed`. With a
        `seed`, a source's draws depend only on its number, counted from `first_line`. The other
        options are those of `search` that do not concern the beam.
        """
        checked = self._options(self.engine.sampling_options, **options)
        assert checked.search.sampling is not None
        results = []
        for line, choices in self._render("sources", sources, checked, needs_attention=True):
            draws = ([drawn[i] for drawn in choices] for i in range(checked.search.sampling.count))
            results.append([self._translation(line, combined(x), checked) for x in draws])
        return results

    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, first_line: int = _FIRST_LINE
    ) -> list[float]:
        """log p(target | source) for each pair: the natural logarithm, summed over tokens.

        A pair is not split into sentences. Spans that both sides share count as one token each.
        """
        sources = checked_texts("sources", sources, first_line)
        targets = checked_texts("targets", targets, first_line)
        if len(sources) != len(targets):
            raise ValueError(f"there are {len(sources)} sources, but {len(targets)} targets")
        counts, source_ids, target_ids = [], list[list[int]](), []
        pairs = self._reader.pairs(sources, targets)
        for number, (source, target) in enumerate(pairs, start=first_line):
            longest = max(len(source), len(target), 1)
            counts.append(math.ceil(longest / MAX_LINE_TOKENS))
            if counts[-1] > 1:
                warn_of_pieces(number, longest)
            source_ids += map(self.tokenizers.source.ended, _equal_parts(source, counts[-1]))
            target_ids += _equal_parts(target, counts[-1])
        scores = iter(self.engine.score(source_ids, target_ids))
        return [sum(islice(scores, count)) for count in counts]

    def _options(
        self,
        search_options: Callable[..., SearchOptions],
        /,
        *,
        split_sentences: bool | None = None,
        glossary: Terms | None = None,
        target_prefixes: Iterable[str | None] | None = None,
        replace_unknown: bool = False,
        first_line: int = _FIRST_LINE,
        **for_search: Any,
    ) -> TranslationOptions:
        """A call's keywords as one checked value."""
        if replace_unknown and not self.engine.config.attention:
            raise ValueError("replace_unknown needs a model with attention, and this has none")
        if split_sentences is None:
            split_sentences = self._settings.split_sentences
        return TranslationOptions(
            search=search_options(**for_search),
            split_sentences=split_sentences,
            glossary=self._glossary if glossary is None else self._checked_glossary(glossary),
            target_prefixes=checked_prefixes(target_prefixes, first_line),
            replace_unknown=replace_unknown,
            first_line=first_line,
        )

    def _render(
        self, name: str, texts: Iterable[str], options: TranslationOptions, *, needs_attention: bool
    ) -> list[tuple[Line, list[Renderings]]]:
        """Each line, with the renderings of each of its segments."""
        texts = checked_texts(name, texts, options.first_line)
        prefixes = options.target_prefixes
        if prefixes is not None and len(prefixes) != len(texts):
            raise ValueError(f"there are {len(texts)} {name}, but {len(prefixes)} target_prefixes")
        lines = self._reader.lines(texts, options)
        for_search = options.search
        if needs_attention != for_search.return_attention:
            for_search = replace(for_search, return_attention=needs_attention)
        search = Searcher(
            self.engine,
            self.tokenizers,
            self._target,
            for_search,
            copies_unknown=options.replace_unknown,
            may_be_silent=self._may_be_silent,
        )
        found = iter(search([query for line in lines for query in line.queries]))
        return [(line, list(islice(found, len(line.queries)))) for line in lines]

    def _translation(
        self, line: Line, combination: Combination, options: TranslationOptions
    ) -> Translation:
        with_attention = options.search.return_attention
        return translation_of(line, combination, self.tokenizers, with_attention=with_attention)

    def _checked_glossary(self, terms: Terms | None) -> Glossary | None:
        if terms is None or terms == {}:
            return None
        if not self.tokenizers.source.placeholders:
            raise ValueError(
                "this model cannot use a glossary: it has no placeholders to carry the terms, "
                "because it was trained without --protect"
            )
        return Glossary(terms)


@functools.lru_cache(maxsize=8)
def _loaded(cls: type[Translator], *origin: Any) -> Translator:
    """What unpickles a translator. A pool sends one with every task."""
    folders, arguments, terms, _ = origin
    return cls.load(folders, glossary=dict(terms), **dict(arguments))


def _shared_tokenizers(folders: list[Path]) -> Tokenizers:
    if not folders:
        raise ValueError("an ensemble needs at least one model folder")
    first, *others = (store.load_tokenizers(path, store.load_config(path)) for path in folders)
    for path, tokenizers in zip(folders[1:], others, strict=True):
        for ours, theirs in zip(first, tokenizers, strict=True):
            if ours.pieces(range(len(ours))) != theirs.pieces(range(len(theirs))):
                raise ValueError(
                    f"{folders[0]} and {path} have different vocabularies, "
                    "which the models of an ensemble must share"
                )
    return first


def _equal_parts(ids: list[int], count: int) -> list[list[int]]:
    return [ids[len(ids) * i // count : len(ids) * (i + 1) // count] for i in range(count)]
