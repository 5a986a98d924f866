"""The way in to every search: it chooses the native one or PyTorch's, and checks what is asked."""

import functools
import random
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from cover_fast import store
from cover_fast.config import ModelConfig
from cover_fast.decoding import checks, native
from cover_fast.decoding.batches import BatchedSearch
from cover_fast.decoding.hypothesis import Hypothesis
from cover_fast.decoding.options import Request, Sampling, SearchOptions
from cover_fast.decoding.precision import FAST_MARGIN, check_precision, fastest_precision
from cover_fast.files import StrPath
from cover_fast.settings import SearchSettings, check_count
from cover_fast.store.arrays import Array
from cover_fast.store.shortlist import Shortlist, ShortlistArrays

if TYPE_CHECKING:
    import torch

    from cover_fast.model.seq2seq import Seq2Seq

MAX_SAMPLES = 10_000


class Engine:
    """Searches and scores on token ids, on the model's device.

    It takes a snapshot of the weights and keeps the back end that it was made under. Threads may
    share one, and on the CPU their searches then share their steps.

    Args:
        model: the model to copy; or a list of models with the same vocabularies, whose
            probabilities are averaged.
        precision: `float32`; on the CPU also `int8` or `int4`, and on a GPU `bfloat16` or
            `float16`.
        shortlist: narrows the tokens that a search chooses among. Scores do not use it.
        threads: how many the native CPU engine uses. By default it follows torch's setting if
            torch is imported, and otherwise `OMP_NUM_THREADS` or the cores that it may use.
    """

    _search: native.NativeSearch | BatchedSearch
    _settings = SearchSettings()
    _margin: float | None = None
    _reload: Callable[[], "Engine"] | None = None

    def __init__(
        self,
        model: "Seq2Seq | Sequence[Seq2Seq]",
        *,
        precision: str = "float32",
        shortlist: Shortlist | None = None,
        threads: int | None = None,
    ) -> None:
        models: list[Any] = list(model) if isinstance(model, Sequence) else [model]
        self.config = _first_of_alike([model.config for model in models])
        self.device = models[0].embedding.weight.device
        if any(model.embedding.weight.device != self.device for model in models):
            raise ValueError("the models of an ensemble must be on one device")
        check_precision(precision, self.device)
        native.check_threads(threads)
        arrays = None
        if shortlist is not None:
            if not isinstance(shortlist, Shortlist):
                raise TypeError(f"shortlist must be a Shortlist or None, got {shortlist!r:.60}")
            shortlist = Shortlist(shortlist.frequent, shortlist.translations)  # a copy
            arrays = ShortlistArrays.of(shortlist)
            arrays.check(self.config)

        if self.device.type == "cpu" and native.serves(precision):
            weights = (
                (model.config, {name: Array.of(x) for name, x in model.state_dict().items()})
                for model in models
            )
            self._search = native.NativeSearch(weights, precision, arrays, threads)
        else:
            from cover_fast.decoding.pytorch.search import PyTorchSearch

            self._search = BatchedSearch(PyTorchSearch(models, precision, shortlist))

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
        fastest precision, the shortlist if there is one, and a `beam_margin` for the searches that
        want one hypothesis. Otherwise the defaults are `float32` and no shortlist.
        """
        folders = store.folder_list(folder)
        configs = [store.load_config(path) for path in folders]
        config = _first_of_alike(configs)
        if device != "cpu":
            from cover_fast.ops.devices import checked_device

            device = checked_device(device)
        if precision is None:
            precision = fastest_precision(device) if fast else "float32"
        if shortlist is None:
            shortlist = fast and (folders[0] / store.SHORTLIST).exists()
        check_precision(precision, device)
        native.check_threads(threads)
        arrays = store.load_shortlist_arrays(folders[0], config) if shortlist else None

        if str(device).startswith("cpu") and native.serves(precision):
            engine = cls.__new__(cls)
            weights = ((c, store.load_weights(f, c)) for c, f in zip(configs, folders, strict=True))
            engine.config = config
            engine._search = native.NativeSearch(weights, precision, arrays, threads)
        else:
            models = [store.load_model(path).to(device) for path in folders]
            engine = cls(models, precision=precision, shortlist=arrays and arrays.shortlist())
        engine._settings = store.load_settings(folders[0]).search
        engine._margin = FAST_MARGIN if fast else None
        engine._reload = functools.partial(
            cls.load,
            [path.resolve() for path in folders],
            precision=precision,
            shortlist=shortlist,
            device=device,
            threads=threads,
            fast=fast,
        )
        return engine

    @functools.cached_property
    def device(self) -> "torch.device":
        import torch

        return torch.device("cpu")

    def __reduce_ex__(self, protocol: Any) -> Any:
        """One that `load` has made is pickled as its folders."""
        return (self._reload, ()) if self._reload else super().__reduce_ex__(protocol)

    def search(
        self,
        sources: checks.Sources,
        *,
        beam_size: int = 5,
        n_best: int = 1,
        min_length: int | None = None,
        max_length: int | None = None,
        length_penalty: float | None = None,
        coverage_penalty: float = 0.0,
        beam_margin: float | None = None,
        no_repeat_ngram_size: int = 0,
        suppress_tokens: Sequence[int] = (),
        target_prefixes: Iterable[Sequence[int] | None] | None = None,
        return_attention: bool = False,
        batch_size: int = 64,
    ) -> list[list[Hypothesis]]:
        """Up to `n_best` hypotheses for each source, best first.

        Args:
            sources: lists of ids, as the model saw them in training: each with its end token.
            beam_size: at most 1,000.
            n_best: at most `beam_size`.
            min_length, max_length: in tokens, without the end token. By default a hypothesis is
                cut off at twice its source's length plus 10, not counting its prefix.
            length_penalty: hypotheses are ranked by `log_prob / terms ** length_penalty`.
            coverage_penalty: adds this times `sum(log(min(attention that a source token got, 1)))`
                to a hypothesis's score, as in Wu et al. (2016).
            beam_margin: drops a hypothesis whose log-probability is more than this behind the best.
            no_repeat_ngram_size: no run of this many tokens comes twice. 0 allows any.
            suppress_tokens: ids that are never produced.
            target_prefixes: for each source, the ids with which its hypotheses start, or None.
            return_attention: whether hypotheses carry their attention.
            batch_size: the most sentences searched together. It does not change the results.

        By default `min_length` and `length_penalty` are 1. An engine that `load` has made takes
        them from its folder, with the rules for cutting off and ending a search; those of a
        converted model are OpenNMT-py's.
        """
        options = self._options(
            beam_size=beam_size,
            n_best=n_best,
            min_length=min_length,
            max_length=max_length,
            length_penalty=length_penalty,
            coverage_penalty=coverage_penalty,
            beam_margin=self._margin if beam_margin is None and n_best == 1 else beam_margin,
            no_repeat_ngram_size=no_repeat_ngram_size,
            suppress_tokens=self._suppressed(suppress_tokens),
            return_attention=return_attention,
        )
        requests = checks.checked_requests(sources, target_prefixes, options, self.config)
        return self._run(requests, options, batch_size)

    def sample(
        self,
        sources: checks.Sources,
        *,
        count: int = 1,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        min_length: int | None = None,
        max_length: int | None = None,
        no_repeat_ngram_size: int = 0,
        suppress_tokens: Sequence[int] = (),
        target_prefixes: Iterable[Sequence[int] | None] | None = None,
        return_attention: bool = False,
        batch_size: int = 64,
    ) -> list[list[Hypothesis]]:
        """`count` independent draws from the model for each source.

        Args:
            temperature: divides the log-probabilities, so that below 1 likely tokens gain.
            top_k: only this many of the likeliest tokens can be drawn at each step.
            top_p: only the fewest tokens that hold this share of the probability can be drawn.
            seed: makes the draws repeatable. They then depend on a source's place in the list, and
                not on `batch_size` or the threads.

        The other arguments are those of `search`. A `log_prob` is the model's own, whatever the
        temperature.
        """
        check_count("count", count, 1, MAX_SAMPLES)
        if seed is not None:
            check_count("seed", seed, -(2**64), 2**64)
        options = self._options(
            beam_size=1,
            min_length=min_length,
            max_length=max_length,
            no_repeat_ngram_size=no_repeat_ngram_size,
            suppress_tokens=self._suppressed(suppress_tokens),
            return_attention=return_attention,
            sampling=Sampling(temperature=temperature, top_k=top_k, top_p=top_p),
        )
        requests = checks.checked_requests(sources, target_prefixes, options, self.config)
        draws = []
        for i, request in enumerate(requests):
            chance = random.Random(None if seed is None else f"{seed} {request.stream or i}")
            draws += [request._replace(stream=chance.getrandbits(64)) for _ in range(count)]
        drawn = [found[0] for found in self._run(draws, options, batch_size, count)]
        return [drawn[first : first + count] for first in range(0, len(drawn), count)]

    def score(
        self,
        sources: Iterable[Sequence[int]],
        targets: Iterable[Sequence[int]],
        *,
        batch_size: int = 64,
    ) -> list[float]:
        """log p(target | source) for each pair. Targets omit the end token, which is counted."""
        source_ids = checks.checked_sources(sources, self.config)
        target_ids = checks.checked_sentences("targets", targets, self.config.target_vocab_size)
        if len(source_ids) != len(target_ids):
            raise ValueError(f"there are {len(source_ids)} sources, but {len(target_ids)} targets")
        check_count("batch_size", batch_size, 1, 2**31)
        return self._search.score(source_ids, target_ids, batch_size)

    @property
    def _is_native(self) -> bool:
        return isinstance(self._search, native.NativeSearch)

    def _encode(self, sources: list[list[int]]) -> None:
        """The encoder's part of a search, for timing."""
        self._search.encode(sources)

    def _with_encoder_of(self, model: "Seq2Seq") -> Self:
        """An engine with the encoder of `model` that shares this native decoder, for timing."""
        assert isinstance(self._search, native.NativeSearch)
        weights = {name: Array.of(x) for name, x in model.state_dict().items()}
        twin = object.__new__(type(self))
        twin.config, twin._search = model.config, self._search.with_encoder(model.config, weights)
        return twin

    def _options(self, **asked: Any) -> SearchOptions:
        recorded = vars(self._settings)
        given = {name: x for name, x in asked.items() if x is not None or name not in recorded}
        return SearchOptions(**recorded | given)

    def _suppressed(self, tokens: Sequence[int]) -> list[int]:
        return checks.checked_ids("suppress_tokens", tokens, self.config.target_vocab_size)

    def _run(
        self, requests: list[Request], options: SearchOptions, batch_size: int, per_source: int = 1
    ) -> list[list[Hypothesis]]:
        check_count("batch_size", batch_size, 1, 2**31)
        results = self._search.search(requests, options, batch_size)
        if not all(results):
            source = results.index([]) // per_source
            raise ValueError(
                f"no token is left to produce for sources[{source}]: suppress_tokens, "
                "no_repeat_ngram_size and min_length together bar them all"
            )
        return results


def _first_of_alike(configs: list[ModelConfig]) -> ModelConfig:
    if not configs:
        raise ValueError("an ensemble needs at least one model")
    sizes = [(config.source_vocab_size, config.target_vocab_size) for config in configs]
    if len(set(sizes)) > 1:
        raise ValueError(f"the models of an ensemble must share their vocabularies, got {sizes}")
    return configs[0]
