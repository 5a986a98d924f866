"""Text in, text out."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Self

import torch

from cover_fast import store
from cover_fast.config import END
from cover_fast.decoding.engine import Engine
from cover_fast.decoding.hypothesis import Hypothesis
from cover_fast.files import StrPath
from cover_fast.ops.devices import checked_device
from cover_fast.text.lines import check_size
from cover_fast.text.tokenizer import SPACE_MARK, Tokenizers

MAX_LINE_TOKENS = 1000
_PIECE_TOKENS = 100

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Translation(Hypothesis):
    """A `Hypothesis` with its `text`.

    `target_pieces` and `source_pieces` are the tokens as strings, end tokens included. They label
    the rows and the columns of `attention`.
    """

    text: str
    source_pieces: list[str] = field(repr=False)
    target_pieces: list[str] = field(repr=False)


class Translator:
    """A model with its tokenizers. Make one with `Translator.load`.

    Threads may share it. Another process that is sent one loads the same folder again.

    A blank text gives a blank translation, and no other text does. A text of over 1,000 tokens is
    taken in pieces, with a warning in the log, and one of over 1 MB is refused. Messages count the
    texts from `first_line`.
    """

    def __init__(self, engine: Engine, tokenizers: Tokenizers) -> None:
        self.engine, self._tokenizers = engine, tokenizers
        self._reload: Callable[[], Self] | None = None

    @classmethod
    def load(
        cls,
        folder: StrPath | None = None,
        *,
        precision: str = "float32",
        shortlist: bool = False,
        device: torch.device | str = "cpu",
    ) -> Self:
        """The model in `folder`, or the bundled English-German one.

        `precision` is as for `Engine`. With `shortlist`, searches use the folder's shortlist.
        """
        folder, device = (
            Path(store.BUNDLED_MODEL if folder is None else folder),
            checked_device(device),
        )
        config = store.load_config(folder)
        tokenizers = store.load_tokenizers(folder, config)
        listed = store.load_shortlist(folder, config) if shortlist else None
        model = store.load_model(folder).to(device)
        translator = cls(Engine(model, precision=precision, shortlist=listed), tokenizers)
        translator._reload = functools.partial(
            cls.load, folder.resolve(), precision=precision, shortlist=shortlist, device=device
        )
        return translator

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        if self._reload is None:
            raise TypeError("only a Translator that Translator.load has made can be pickled")
        return self._reload, ()

    def translate(self, texts: Iterable[str], **options: Any) -> list[str]:
        """The best translation of each text. The options are those of `search`."""
        return [found[0].text for found in self.search(texts, **options)]

    def search(
        self, texts: Iterable[str], *, first_line: int = 1, **options: Any
    ) -> list[list[Translation]]:
        """The `n_best` translations of each text, best first. The options are `Engine.search`'s.

        A text that is blank, or is taken in pieces, has one translation.
        """
        lines = []
        for number, text in enumerate(_checked("texts", texts, first_line), start=first_line):
            ids = self._tokenizers.source.encode(text)
            if len(ids) > MAX_LINE_TOKENS:
                _warn_of_pieces(number, len(ids))
                lines.append(list(self._cut(ids)))
            else:
                lines.append([ids] if ids else [])
        found = iter(self._search([[*ids, END] for line in lines for ids in line], options))
        penalty = options.get("length_penalty", 1.0)
        grouped = (list(islice(found, len(line))) for line in lines)
        return [
            parts[0] if len(parts) == 1 else [_joined([part[0] for part in parts], penalty)]
            for parts in grouped
        ]

    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, first_line: int = 1
    ) -> list[float]:
        """log p(target | source) for each pair: the natural logarithm, summed over tokens."""
        sources = _checked("sources", sources, first_line)
        targets = _checked("targets", targets, first_line)
        if len(sources) != len(targets):
            raise ValueError(f"there are {len(sources)} sources, but {len(targets)} targets")
        counts, source_ids, target_ids = [], [], []
        for number, pair in enumerate(zip(sources, targets, strict=True), start=first_line):
            source, target = (t.encode(x) for t, x in zip(self._tokenizers, pair, strict=True))
            longest = max(len(source), len(target), 1)
            counts.append(-(-longest // MAX_LINE_TOKENS))
            if counts[-1] > 1:
                _warn_of_pieces(number, longest)
            source_ids += [[*part, END] for part in _equal_parts(source, counts[-1])]
            target_ids += _equal_parts(target, counts[-1])
        scores = iter(self.engine.score(source_ids, target_ids))
        return [sum(islice(scores, count)) for count in counts]

    def _search(self, sources: list[list[int]], options: dict[str, Any]) -> list[list[Translation]]:
        def search(some: list[list[int]], **more: Any) -> list[list[Translation]]:
            pairs = zip(some, self.engine.search(some, **options | more), strict=True)
            found = ([self._with_text(source, h) for h in best] for source, best in pairs)
            return [[translation for translation in best if translation.text] for best in found]

        results = search(sources)
        if blank := [i for i, best in enumerate(results) if not best]:
            again = search(
                [sources[i] for i in blank],
                suppress_tokens=[*options.get("suppress_tokens", ()), *self._invisible],
                min_length=max(options.get("min_length", 1), 1),
            )
            for i, best in zip(blank, again, strict=True):
                results[i] = best
        return results

    @functools.cached_property
    def _invisible(self) -> list[int]:
        return self._tokenizers.target.invisible()

    def _with_text(self, source: list[int], hypothesis: Hypothesis) -> Translation:
        target = self._tokenizers.target
        return Translation(
            **vars(hypothesis),
            text=target.decode(hypothesis.tokens),
            source_pieces=self._tokenizers.source.pieces(source),
            target_pieces=target.pieces(hypothesis.tokens + [END] * hypothesis.finished),
        )

    def _cut(self, ids: list[int]) -> Iterator[list[int]]:
        """Into sentences; and those that are too long, between words if there are any."""
        pieces = self._tokenizers.source.pieces(ids)
        start = word = 0
        for i in range(1, len(ids)):
            word = i if pieces[i].startswith(SPACE_MARK) else word
            if (word == i and pieces[i - 1][-1] in ".!?") or i - start == _PIECE_TOKENS:
                end = word if word > start else i
                yield ids[start:end]
                start = end
        yield ids[start:]


def _checked(name: str, texts: Iterable[str], first_line: int) -> list[str]:
    if isinstance(texts, str | bytes):
        raise TypeError(
            f"{name} must be a list of str, got one {type(texts).__name__}; write [text]"
        )
    texts = list(texts)
    for i, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"{name}[{i}] must be a str, got {type(text).__name__}")
        check_size(text, f"line {first_line + i}")
    return texts


def _warn_of_pieces(number: int, tokens: int) -> None:
    log.warning("line %d has %d tokens, over %d: taken in pieces", number, tokens, MAX_LINE_TOKENS)


def _equal_parts(ids: list[int], count: int) -> list[list[int]]:
    return [ids[len(ids) * i // count : len(ids) * (i + 1) // count] for i in range(count)]


def _joined(parts: list[Translation], length_penalty: float) -> Translation:
    log_prob = sum((part.log_prob for part in parts), 0.0)
    target_pieces = [piece for part in parts for piece in part.target_pieces]
    maps = [part.attention for part in parts if part.attention is not None]
    return Translation(
        tokens=[token for part in parts for token in part.tokens],
        log_prob=log_prob,
        score=log_prob / max(len(target_pieces), 1) ** length_penalty,
        finished=all(part.finished for part in parts),
        # The map of a very long line would be almost all zeros, and larger than memory.
        attention=torch.block_diag(*maps) if maps and len(target_pieces) <= 5000 else None,
        text=" ".join(part.text for part in parts),
        source_pieces=[piece for part in parts for piece in part.source_pieces],
        target_pieces=target_pieces,
    )
