"""The way in to every search on token ids. It checks what is asked, and hands it on."""

import functools
import random
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from cover_fast import store
from cover_fast.decoding import checks
from cover_fast.decoding.hypothesis import Decoded, Hypothesis
from cover_fast.decoding.options import Request, Sampling, SearchOptions
from cover_fast.decoding.parts import EngineParts, Origin, from_folders, from_models
from cover_fast.store.shortlist import Shortlist
from cover_fast.system.files import StrPath
from cover_fast.system.processes import uninterrupted
from cover_fast.system.runtime import beyond_runtime

if TYPE_CHECKING:
    import torch

    from cover_fast.model.seq2seq import Seq2Seq


class Engine:
    """Searches and scores on token ids, on the model's device.

    It takes a snapshot of the weights and keeps the back end that it was made under. Threads may
    share one, and on the CPU their searches then share their steps.

    Args:
        model: the model to copy; or a list of models with the same vocabularies, whose
            probabilities are averaged.
        precision: `float32` or `float16`; on the CPU also `int8` or `int4`, and on a GPU
            `bfloat16`.
        shortlist: narrows the tokens that a search chooses among. Scores do not use it.
        threads: how many the native CPU engine uses. By default it follows torch's setting if
            torch is imported, and otherwise `OMP_NUM_THREADS` or the cores that it may use.
    """

    def __init__(
        self,
        model: "Seq2Seq | Sequence[Seq2Seq] | EngineParts",
        *,
        precision: str = "float32",
        shortlist: Shortlist | None = None,
        threads: int | None = None,
    ) -> None:
        if isinstance(model, EngineParts):
            parts = model
        else:
            models = model if isinstance(model, Sequence) else [model]
            parts = from_models(models, precision, shortlist, threads)
        self.config = parts.config
        self._search = parts.search
        self._device = parts.device
        self._settings = parts.settings
        self._margin = parts.margin
        self._origin = parts.origin

    @classmethod
    def load(
        cls,
        folder: StrPath | Sequence[StrPath],
        *,
        precision: str | None = None,
        shortlist: bool | None = None,
        device: "torch.device | str" = "cpu",
        threads: int | None = None,
        fast: bool = False,
    ) -> Self:
        """The model in `folder`, or the ensemble of several. On the CPU this imports no torch.

        With `shortlist`, searches use the first folder's. `fast` chooses whatever is not given: the
        fastest precision, on the CPU the shortlist if there is one, and a `beam_margin` for the
        searches that want one hypothesis. Otherwise the defaults are `float32` and no shortlist.
        """
        origin = Origin(
            folders=tuple(store.folder_list(folder)),
            precision=precision,
            shortlist=shortlist,
            device=device,
            threads=threads,
            fast=fast,
        )
        with uninterrupted, beyond_runtime("any search but the native one on the CPU"):
            return cls(from_folders(origin))

    @property
    def device(self) -> "torch.device":
        with beyond_runtime("Engine.device"):
            import torch

        return torch.device(self._device)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """One that `load` has made is pickled as its folders."""
        if self._origin is None:
            return super().__reduce_ex__(protocol)
        arguments = dict(vars(self._origin))
        return functools.partial(self.load, arguments.pop("folders"), **arguments), ()

    def search(
        self,
        sources: checks.Sources,
        *,
        target_prefixes: checks.Prefixes | None = None,
        **options: Any,
    ) -> list[list[Hypothesis]]:
        """Up to `n_best` hypotheses for each source, best first.

        Args:
            sources: lists of ids, as the model saw them in training: each with its end token.
            target_prefixes: for each source, the ids with which its hypotheses start, or None.
            options: `beam_size`, `n_best`, `max_length`, `return_attention` and the others that
                `cover_fast.decoding.options.SearchOptions` describes.

        By default `min_length` and `length_penalty` are 1. An engine that `load` has made takes
        them from its folder, with the rules for cutting off and ending a search; those of a
        converted model are OpenNMT-py's.
        """
        return _published(self.run(sources, self.search_options(**options), target_prefixes))

    def sample(
        self,
        sources: checks.Sources,
        *,
        target_prefixes: checks.Prefixes | None = None,
        **options: Any,
    ) -> list[list[Hypothesis]]:
        """`count` independent draws from the model for each source.

        The options are those of `search` that do not concern the beam, and:

        Args:
            count: by default 1.
            temperature: divides the log-probabilities, so that below 1 likely tokens gain. A
                hypothesis's `log_prob` is still the model's own.
            top_k: only this many of the likeliest tokens can be drawn at each step.
            top_p: only the fewest tokens that hold this share of the probability can be drawn.
            seed: makes the draws repeatable. They then depend on a source's place in the list, and
                not on `batch_size` or the threads.
        """
        return _published(self.run(sources, self.sampling_options(**options), target_prefixes))

    def score(
        self,
        sources: Iterable[Sequence[int]],
        targets: Iterable[Sequence[int]],
        *,
        batch_size: int = SearchOptions.batch_size,
    ) -> list[float]:
        """log p(target | source) for each pair. Targets omit the end token, which is counted."""
        source_ids = checks.checked_sources(sources, self.config)
        target_ids = checks.checked_sentences("targets", targets, self.config.target_vocab_size)
        if len(source_ids) != len(target_ids):
            raise ValueError(f"there are {len(source_ids)} sources, but {len(target_ids)} targets")
        options = SearchOptions(beam_size=1, batch_size=batch_size)
        return self._search.score(source_ids, target_ids, options)

    def search_options(self, **asked: Any) -> SearchOptions:
        """The options of `search` as one checked value, for `run`."""
        if asked.get("beam_margin") is None and asked.get("n_best") in (None, 1):
            asked["beam_margin"] = self._margin
        return SearchOptions.for_beam(self._settings, self._with_checked_ids(asked))

    def sampling_options(self, **asked: Any) -> SearchOptions:
        """The options of `sample` as one checked value, for `run`."""
        return SearchOptions.for_sampling(self._settings, self._with_checked_ids(asked))

    def run(
        self,
        sources: checks.Sources,
        options: SearchOptions,
        target_prefixes: checks.Prefixes | None = None,
    ) -> list[list[Decoded]]:
        """Searches or samples, as `options` say. `search`, `sample` and `Translator` call this."""
        requests = checks.checked_requests(sources, target_prefixes, options, self.config)
        if options.sampling is None:
            return self._decode(requests, options)
        count = options.sampling.count
        drawn = self._decode(_draws(requests, options.sampling), options, per_source=count)
        return [[found[0] for found in drawn[i : i + count]] for i in range(0, len(drawn), count)]

    def _decode(
        self, requests: list[Request], options: SearchOptions, per_source: int = 1
    ) -> list[list[Decoded]]:
        results = self._search.search(requests, options)
        if not all(results):
            source = results.index([]) // per_source
            raise ValueError(
                f"no token is left to produce for sources[{source}]: suppress_tokens, "
                "no_repeat_ngram_size and min_length together bar them all"
            )
        return results

    def _with_checked_ids(self, asked: dict[str, Any]) -> dict[str, Any]:
        """The one check of an option that needs the model."""
        if (tokens := asked.get("suppress_tokens")) is None:
            return asked
        ids = checks.checked_ids("suppress_tokens", tokens, self.config.target_vocab_size)
        return asked | {"suppress_tokens": ids}


def _draws(requests: list[Request], sampling: Sampling) -> list[Request]:
    """`count` copies of each request, each with random numbers of its own."""
    draws = []
    for place, request in enumerate(requests):
        seed = None if sampling.seed is None else f"{sampling.seed} {request.stream or place}"
        with uninterrupted:  # from Python 3.13 on, this imports its hash
            chance = random.Random(seed)
        draws += [request._replace(stream=chance.getrandbits(64)) for _ in range(sampling.count)]
    return draws


def _published(results: list[list[Decoded]]) -> list[list[Hypothesis]]:
    return [[Hypothesis(**decoded._asdict()) for decoded in found] for found in results]
