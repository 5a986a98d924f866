"""Text in, text out."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cover_fast import store
from cover_fast.corpus.lines import check_size
from cover_fast.decoding.engine import Engine
from cover_fast.files import StrPath
from cover_fast.settings import TextSettings
from cover_fast.text.tokenizer import Tokenizers
from cover_fast.translation.glossary import Glossary
from cover_fast.translation.lines import MAX_LINE_TOKENS, Call, Reader, warn_of_pieces
from cover_fast.translation.result import Translation, best_combinations, mean_score
from cover_fast.translation.searching import Searcher

if TYPE_CHECKING:
    import torch

Terms = Mapping[str, str]


class Translator:
    """A model with its tokenizers. Make one with `Translator.load`.

    Threads may share it. Another process that is sent one loads the same folder again, once.

    A blank text gives a blank translation, and no other text does unless the model is a converted
    one. A text of over 1,000 tokens is taken in pieces, with a warning in the log, and one of over
    1 MB is refused. Messages count the texts from `first_line`.

    Attributes:
        engine: the search on token ids.
        tokenizers: `source` and `target`, each with `encode`, `decode` and `pieces`.
    """

    def __init__(
        self, engine: Engine, tokenizers: Tokenizers, *, settings: TextSettings | None = None
    ) -> None:
        self.engine, self.tokenizers = engine, tokenizers
        self._reader = Reader(tokenizers, settings or TextSettings())
        self._searcher = Searcher(engine, tokenizers)
        self._glossary: Glossary | None = None
        self._origin: tuple[Any, ...] | None = None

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
        tokenizers = _shared_tokenizers(folders)
        options: dict[str, Any] = {"precision": precision, "shortlist": shortlist, "fast": fast}
        options |= {"device": device, "threads": threads}
        settings = store.load_settings(folders[0]).text
        if split_sentences is not None:
            settings = replace(settings, split_sentences=split_sentences)
        translator = cls(Engine.load(folders, **options), tokenizers, settings=settings)
        translator._glossary = translator._checked_glossary(glossary)

        options |= {"split_sentences": split_sentences}
        paths = tuple(path.resolve() for path in folders)
        # A worker must not go on with weights that training has since replaced.
        written = tuple((path / store.WEIGHTS).stat().st_mtime_ns for path in paths)
        terms = tuple((glossary or {}).items())
        translator._origin = cls, paths, tuple(options.items()), terms, written
        return translator

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin is None:
            raise TypeError("only a Translator that Translator.load has made can be pickled")
        return _loaded, self._origin

    def translate(self, texts: Iterable[str], **options: Any) -> list[str]:
        """The best translation of each text. The options are those of `search`."""
        call = self._call("texts", texts, options)
        results = [""] * len(call.texts)
        # Most lines need no plan, and making one would take a fifth of the fastest search's time.
        if call.prefixes is None and not options.get("replace_unknown"):
            plain = [i for i, text in enumerate(call.texts) if call.planner.is_plain(text)]
            found = self._searcher.best_texts([call.texts[i] for i in plain], options)
            for i, text in zip(plain, found, strict=True):
                results[i] = text
        rest = [i for i, text in enumerate(results) if not text]
        if rest or not results:
            lines = self._reader.read(call.only(rest))
            best = (x[0].text for x in self._searcher.search(lines.jobs, options))
            for i, plan in zip(rest, lines.plans, strict=True):
                results[i] = plan.joined(list(islice(best, len(plan.segments))))
        return results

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
        lines, results = self._reader.read(self._call("texts", texts, options)), []
        found = iter(self._searcher.search(lines.jobs, options))
        for i, plan in enumerate(lines.plans):
            candidates = list(islice(found, len(plan.segments)))
            if len(candidates) == 1:
                ways = [(x.hypothesis.score, [x]) for x in candidates[0]]
            else:
                ways = best_combinations(candidates, options.get("n_best", 1))
            by_text: dict[str, Translation] = {}
            for score, chosen in ways:
                translation = lines.translation(i, chosen, score, self._searcher)
                by_text.setdefault(translation.text, translation)
            results.append(list(by_text.values()))
        return results

    def sample(
        self,
        sources: Iterable[str],
        *,
        count: int = 1,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> list[list[Translation]]:
        """`count` translations of each source, drawn at random as `Engine.sample` describes.

        With a `seed`, a source's draws depend only on its number, counted from `first_line`. The
        other options are those of `search` that do not concern the beam.
        """
        lines, results = self._reader.read(self._call("sources", sources, options)), []
        lines.number_streams()
        options |= {"count": count, "temperature": temperature, "top_k": top_k, "top_p": top_p}
        found = iter(self._searcher.sample(lines.jobs, options | {"seed": seed}))
        for i, plan in enumerate(lines.plans):
            candidates = list(islice(found, len(plan.segments)))
            draws = [[drawn[n] for drawn in candidates] for n in range(count)]
            results.append([lines.translation(i, x, mean_score(x), self._searcher) for x in draws])
        return results

    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, first_line: int = 1
    ) -> list[float]:
        """log p(target | source) for each pair: the natural logarithm, summed over tokens.

        A pair is not split into sentences. Spans that both sides share count as one token each.
        """
        sources = _checked("sources", sources, first_line)
        targets = _checked("targets", targets, first_line)
        if len(sources) != len(targets):
            raise ValueError(f"there are {len(sources)} sources, but {len(targets)} targets")
        counts, source_ids, target_ids = [], list[list[int]](), []
        pairs = self._reader.read_pairs(sources, targets)
        for number, (source, target) in enumerate(pairs, start=first_line):
            longest = max(len(source), len(target), 1)
            counts.append(-(-longest // MAX_LINE_TOKENS))
            if counts[-1] > 1:
                warn_of_pieces(number, longest)
            source_ids += map(self.tokenizers.source.ended, _equal_parts(source, counts[-1]))
            target_ids += _equal_parts(target, counts[-1])
        scores = iter(self.engine.score(source_ids, target_ids))
        return [sum(islice(scores, count)) for count in counts]

    def _call(self, name: str, texts: Iterable[str], options: dict[str, Any]) -> Call:
        """Takes the options that concern text out of `options`, and leaves the engine's."""
        first_line, glossary = options.pop("first_line", 1), options.pop("glossary", None)
        texts, prefixes = _checked(name, texts, first_line), options.pop("target_prefixes", None)
        if prefixes is not None:
            prefixes = prefixes if isinstance(prefixes, str) else [x or "" for x in prefixes]
            prefixes = _checked("target_prefixes", prefixes, first_line)
            if len(prefixes) != len(texts):
                raise ValueError(
                    f"there are {len(texts)} {name}, but {len(prefixes)} target_prefixes"
                )
        terms = self._glossary if glossary is None else self._checked_glossary(glossary)
        planner = self._reader.planner(options.pop("split_sentences", None), terms)
        return Call(texts, range(first_line, first_line + len(texts)), prefixes, planner)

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
def _loaded(
    cls: type[Translator], folders: tuple[Path, ...], options: Any, terms: Any, written: object
) -> Translator:
    """What unpickles a translator. A pool sends one with every task."""
    return cls.load(folders, glossary=dict(terms), **dict(options))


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


def _checked(name: str, texts: Iterable[str], first_line: int) -> list[str]:
    if isinstance(texts, str | bytes):
        raise TypeError(
            f"{name} must be a list of str, got one {type(texts).__name__}; write [text]"
        )
    texts = list(texts)
    for i, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"{name}[{i}] must be a str, got {type(text).__name__}")
        if len(text) > MAX_LINE_TOKENS:
            check_size(text, f"line {first_line + i}")
    return texts


def _equal_parts(ids: list[int], count: int) -> list[list[int]]:
    return [ids[len(ids) * i // count : len(ids) * (i + 1) // count] for i in range(count)]
