"""The C++ engine, which decodes on the CPU without torch."""

import functools
import importlib
import math
from array import array
from collections.abc import Iterable
from typing import Any, NoReturn, Self

from cover_fast.config import ModelConfig
from cover_fast.decoding.hypothesis import AttentionMap, Decoded
from cover_fast.decoding.options import Request, SearchOptions
from cover_fast.store.arrays import Array
from cover_fast.store.settings import check_count
from cover_fast.store.shortlist import ShortlistArrays
from cover_fast.system.backend import BackendError, resolve_backend
from cover_fast.system.threads import MAX_THREADS, default_threads


@functools.cache
def problem() -> str | None:
    """Why the engine cannot run here, if it cannot."""
    try:
        importlib.import_module("cover_fast._engine")
    except ImportError as error:
        advice = "install GCC or Clang, then reinstall cover_fast"
        return f"the native engine cannot be imported ({error}): {advice}"
    return None


def serves(precision: str, *, own_decoder: bool = False) -> bool:
    """Whether the native engine is to decode on the CPU. Raises if it must, and cannot.

    A package that was built without it has no CPU ops either, and those give the warning.
    """
    backend = resolve_backend()
    cause = "the back end is reference" if backend == "reference" else problem()
    if own_decoder:
        cause = "the native engine does not know the equations of this model's own decoder"
    if cause is None:
        return True
    if backend == "fused":
        raise BackendError(f"the back end is fused, but {cause}")
    if precision != "float32":
        raise ValueError(f"precision {precision} needs the CPU kernels, but {cause}")
    return False


def check_threads(threads: int | None) -> None:
    if threads is not None:
        check_count("threads", threads, 1, MAX_THREADS)


class NativeSearch:
    """A `cover_fast._engine.Engine`, and its threads. With None they follow the default."""

    def __init__(self, engine: Any, threads: int | None) -> None:
        self.engine = engine
        self._fixed_threads = threads

    @classmethod
    def of(
        cls,
        members: Iterable[tuple[ModelConfig, dict[str, Array]]],
        precision: str,
        shortlist: ShortlistArrays | None,
        threads: int | None,
    ) -> Self:
        """`members` gives each model's config and state dict. The dicts are emptied."""
        from cover_fast import _engine

        engine = _engine.Engine(members, precision, shortlist, threads or default_threads())
        return cls(engine, threads)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "an Engine that was made from a model cannot be pickled, since its weights are packed "
            "for this processor: pickle the model, or save it and use Engine.load"
        )

    @property
    def threads(self) -> int:
        return self._fixed_threads or default_threads()

    def search(self, requests: list[Request], options: SearchOptions) -> list[list[Decoded]]:
        results = self.engine.search(requests, options, False, self.threads)
        return [[_decoded(*fields) for fields in found] for found in results]

    def score(
        self, sources: list[list[int]], targets: list[list[int]], options: SearchOptions
    ) -> list[float]:
        """A score is a search whose prefix is the whole target."""
        requests = [
            Request(source, target, limit=len(target) + 1, closed=True)
            for source, target in zip(sources, targets, strict=True)
        ]
        results = self.engine.search(requests, options, True, self.threads)
        return [_decoded(*found[0]).log_prob if found else -math.inf for found in results]

    def encode(self, sources: list[list[int]]) -> None:
        """The encoder's part of a search, for timing."""
        self.engine.encode(sources, self.threads)


def _decoded(
    tokens: list[int], log_prob: float, score: float, finished: bool, weights: bytes, width: int
) -> Decoded:
    attention = AttentionMap(width, array("f", weights)) if weights else None
    return Decoded(tokens, log_prob, score, finished, attention)
