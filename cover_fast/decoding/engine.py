"""The way in to every search: checks, batches and ranking."""

import operator
from collections.abc import Iterable, Iterator, Sequence

import torch

from cover_fast.backend import resolve_backend
from cover_fast.config import END, PAD
from cover_fast.decoding.hypothesis import Hypothesis, SearchOptions, check_count
from cover_fast.decoding.native import NativeSearch
from cover_fast.decoding.pytorch.search import PyTorchSearch
from cover_fast.model.seq2seq import Seq2Seq
from cover_fast.ops import kernels
from cover_fast.shortlist import Shortlist

PRECISIONS = {
    "float32": ("cpu", "gpu"),
    "int8": ("cpu",),
    "bfloat16": ("gpu",),
    "float16": ("gpu",),
}
MAX_TOKENS = 10_000

# Whatever `batch_size` says, a batch stays within these.
_MAX_BEAMS, _MAX_TOKENS = 2048, 16_384


class Engine:
    """Searches and scores on token ids, on the model's device.

    It takes a snapshot of the weights and keeps the back end that it was made under. Threads may
    share one.

    Args:
        model: the model to copy.
        precision: `float32`; on the CPU also `int8`, and on a GPU `bfloat16` or `float16`.
        shortlist: narrows the tokens that a search chooses among. Scores do not use it.
    """

    def __init__(
        self, model: Seq2Seq, *, precision: str = "float32", shortlist: Shortlist | None = None
    ) -> None:
        self.config, self.device = model.config, model.embedding.weight.device
        check_precision(precision, self.device)
        on_cpu, int8 = self.device.type == "cpu", precision == "int8"
        if shortlist is not None:
            if not isinstance(shortlist, Shortlist):
                raise TypeError(f"shortlist must be a Shortlist or None, got {shortlist!r:.60}")
            shortlist = Shortlist(shortlist.frequent, shortlist.translations)  # a copy
            shortlist.check(self.config)
        dtype, backend = getattr(torch, "float32" if int8 else precision), resolve_backend()
        _check_weights(model, dtype)

        self._search: NativeSearch | PyTorchSearch
        if on_cpu and kernels.choose(
            "additive_attention", torch.empty(0, dtype=dtype, device="cpu"), backend
        ):
            self._search = NativeSearch(model, int8, shortlist)
        elif int8:
            cause = kernels.CPU.problem or f"the back end is {backend}"
            raise ValueError(f"precision int8 needs the CPU kernels, but {cause}")
        else:
            self._search = PyTorchSearch(model, dtype, shortlist, backend)

    def search(
        self,
        sources: Iterable[Sequence[int]],
        *,
        beam_size: int = 5,
        n_best: int = 1,
        min_length: int = 1,
        max_length: int | None = None,
        length_penalty: float = 1.0,
        return_attention: bool = False,
        suppress_tokens: Sequence[int] = (),
        batch_size: int = 64,
    ) -> list[list[Hypothesis]]:
        """Up to `n_best` hypotheses for each source, best first.

        Args:
            sources: lists of ids, as the model saw them in training: each with its end token.
            beam_size: at most 1,000.
            n_best: at most `beam_size`.
            min_length, max_length: in tokens, without the end token. By default a hypothesis is
                cut off at twice its source's length plus 10.
            length_penalty: hypotheses are ranked by `log_prob / terms ** length_penalty`.
            return_attention: whether hypotheses carry their attention.
            suppress_tokens: ids that are never produced.
            batch_size: the most sentences searched together. It does not change the results.
        """
        options = SearchOptions(
            beam_size=beam_size,
            n_best=n_best,
            min_length=min_length,
            max_length=max_length,
            length_penalty=length_penalty,
            return_attention=return_attention,
            suppress_tokens=_ids("suppress_tokens", suppress_tokens, self.config.target_vocab_size),
        )
        ids = self._sources(sources)
        check_count("batch_size", batch_size, 1, 2**31)
        results: list[list[Hypothesis]] = [[] for _ in ids]
        for batch in _batches(list(map(len, ids)), min(batch_size, _MAX_BEAMS // beam_size)):
            found = self._search.search([ids[i] for i in batch], options)
            for i, hypotheses in zip(batch, found, strict=True):
                if not hypotheses:
                    raise ValueError(f"no token is left to produce for sources[{i}]")
                results[i] = sorted(hypotheses, key=lambda h: -h.score)[:n_best]
        return results

    def score(
        self,
        sources: Iterable[Sequence[int]],
        targets: Iterable[Sequence[int]],
        *,
        batch_size: int = 64,
    ) -> list[float]:
        """log p(target | source) for each pair. Targets omit the end token, which is counted."""
        source_ids = self._sources(sources)
        target_ids = _sentences("targets", targets, self.config.target_vocab_size)
        if len(source_ids) != len(target_ids):
            raise ValueError(f"there are {len(source_ids)} sources, but {len(target_ids)} targets")
        check_count("batch_size", batch_size, 1, 2**31)
        lengths = [max(len(s), len(t)) for s, t in zip(source_ids, target_ids, strict=True)]
        scores = [0.0] * len(lengths)
        for batch in _batches(lengths, min(batch_size, _MAX_BEAMS)):
            pairs = [source_ids[i] for i in batch], [target_ids[i] for i in batch]
            for i, total in zip(batch, self._search.score(*pairs), strict=True):
                scores[i] = total
        return scores

    @property
    def _is_native(self) -> bool:
        return isinstance(self._search, NativeSearch)

    def _encode(self, sources: list[list[int]]) -> None:
        """The encoder's part of a search, for timing."""
        self._search.encode(sources)

    def _sources(self, sources: Iterable[Sequence[int]]) -> list[list[int]]:
        ids = _sentences("sources", sources, self.config.source_vocab_size)
        for i, source in enumerate(ids):
            while source and source[-1] == PAD:
                source.pop()
            if not source:
                raise ValueError(
                    f"sources[{i}] is empty; an empty sentence is [{END}], the end token"
                )
        return ids


def check_precision(precision: str, device: torch.device) -> None:
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, got {precision!r}")
    on_cpu = device.type == "cpu"
    if ("cpu" if on_cpu else "gpu") not in PRECISIONS[precision]:
        needed = "a GPU" if on_cpu else "the CPU"
        raise ValueError(f"precision {precision} needs {needed}, not the device {device}")


def _check_weights(model: Seq2Seq, dtype: torch.dtype) -> None:
    for name, weight in model.state_dict().items():
        if not torch.stack(weight.aminmax()).to(dtype).isfinite().all():
            raise ValueError(f"the model's {name} holds NaN or infinity")


def _ids(name: str, sentence: Sequence[int], vocabulary: int) -> list[int]:
    try:
        ids = [operator.index(token) for token in sentence]
    except TypeError:
        raise TypeError(f"{name} must be a list of integer ids, got {sentence!r:.60}") from None
    for extreme in (min(ids, default=0), max(ids, default=0)):
        if not 0 <= extreme < vocabulary:
            raise ValueError(f"{name} has the id {extreme}, outside a vocabulary of {vocabulary}")
    return ids


def _sentences(name: str, sentences: Iterable[Sequence[int]], vocabulary: int) -> list[list[int]]:
    if isinstance(sentences, str):
        raise TypeError(f"{name} must be a list of lists of ids, got a str; Translator takes text")
    ids = [_ids(f"{name}[{i}]", sentence, vocabulary) for i, sentence in enumerate(sentences)]
    for i, sentence in enumerate(ids):
        if len(sentence) > MAX_TOKENS:
            raise ValueError(f"{name}[{i}] has {len(sentence)} ids, over the limit of {MAX_TOKENS}")
    return ids


def _batches(lengths: list[int], size: int) -> Iterator[list[int]]:
    """Indices in groups of like length, longest first."""
    order = sorted(range(len(lengths)), key=lambda i: -lengths[i])
    first = 0
    while first < len(order):
        count = min(size, _MAX_TOKENS // lengths[order[first]])
        yield order[first : first + count]
        first += count
