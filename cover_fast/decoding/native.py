"""The C++ engine, which decodes on the CPU without torch."""

import functools
import importlib
from collections.abc import Iterable
from typing import Any, NoReturn

from cover_fast.backend import BackendError, resolve_backend
from cover_fast.config import ModelConfig
from cover_fast.decoding.hypothesis import Hypothesis
from cover_fast.decoding.options import Request, SearchOptions
from cover_fast.settings import check_count
from cover_fast.store.arrays import Array
from cover_fast.store.shortlist import ShortlistArrays
from cover_fast.threads import MAX_THREADS, default_threads


@functools.cache
def problem() -> str | None:
    """Why the engine cannot run here, if it cannot."""
    try:
        importlib.import_module("cover_fast._engine")
    except ImportError as error:
        advice = "install GCC or Clang, then reinstall cover_fast"
        return f"the native engine cannot be imported ({error}): {advice}"
    return None


def serves(precision: str) -> bool:
    """Whether the native engine is to decode on the CPU. Raises if it must, and cannot.

    A package that was built without it has no CPU ops either, and those give the warning.
    """
    backend = resolve_backend()
    cause = "the back end is reference" if backend == "reference" else problem()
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
    """`members` gives each model's config and state dict. The dicts are emptied."""

    def __init__(
        self,
        members: Iterable[tuple[ModelConfig, dict[str, Array]]],
        precision: str,
        shortlist: ShortlistArrays | None,
        threads: int | None,
    ) -> None:
        from cover_fast import _engine

        self._fixed_threads = threads
        self._engine = _engine.Engine(members, precision, shortlist, self.threads)

    def with_encoder(self, config: ModelConfig, weights: dict[str, Array]) -> "NativeSearch":
        twin = NativeSearch.__new__(NativeSearch)
        vars(twin).update(vars(self), _engine=type(self._engine)(self._engine, config, weights))
        return twin

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "an Engine that was made from a model cannot be pickled, since its weights are packed "
            "for this processor: pickle the model, or save it and use Engine.load"
        )

    @property
    def threads(self) -> int:
        return self._fixed_threads or default_threads()

    def search(
        self, requests: list[Request], options: SearchOptions, batch_size: int
    ) -> list[list[Hypothesis]]:
        results = self._engine.search(requests, options, False, batch_size, self.threads)
        return [[_hypothesis(*fields) for fields in found] for found in results]

    def score(
        self, sources: list[list[int]], targets: list[list[int]], batch_size: int
    ) -> list[float]:
        """A score is a search whose prefix is the whole target."""
        requests = [Request(s, t, limit=len(t) + 1) for s, t in zip(sources, targets, strict=True)]
        options = SearchOptions(beam_size=1)
        results = self._engine.search(requests, options, True, batch_size, self.threads)
        return [found[0][1] if found else float("-inf") for found in results]

    def encode(self, sources: list[list[int]]) -> None:
        self._engine.encode(sources, self.threads)


def _hypothesis(
    tokens: list[int], log_prob: float, score: float, finished: bool, attention: Any
) -> Hypothesis:
    return Hypothesis(
        tokens=tokens, log_prob=log_prob, score=score, finished=finished, attention=attention
    )
