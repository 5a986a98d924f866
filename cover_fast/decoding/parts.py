"""What an `Engine` is made of, from models or from folders: the native search or PyTorch's."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from cover_fast import store
from cover_fast.config import ModelConfig
from cover_fast.decoding import native
from cover_fast.decoding.batches import BatchedSearch
from cover_fast.decoding.precision import FAST_MARGIN, check_precision, fastest_precision, is_cpu
from cover_fast.store.arrays import Array
from cover_fast.store.settings import SearchSettings
from cover_fast.store.shortlist import Shortlist, ShortlistArrays

if TYPE_CHECKING:
    import torch

    from cover_fast.model.seq2seq import Seq2Seq


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The arguments of `Engine.load`, from which another process can load the same engine."""

    folders: tuple[Path, ...]
    precision: str | None
    shortlist: bool | None
    device: "torch.device | str"
    threads: int | None
    fast: bool


@dataclass(frozen=True, kw_only=True)
class EngineParts:
    """`margin` is the `beam_margin` of a search that wants one hypothesis and gives none itself."""

    search: native.NativeSearch | BatchedSearch
    config: ModelConfig
    device: "torch.device | str"
    settings: SearchSettings = field(default_factory=SearchSettings)
    margin: float | None = None
    origin: Origin | None = None


def from_models(
    models: "Sequence[Seq2Seq]", precision: str, shortlist: Shortlist | None, threads: int | None
) -> EngineParts:
    config = _first_of_alike([model.config for model in models])
    device = models[0].embedding.weight.device
    if any(model.embedding.weight.device != device for model in models):
        raise ValueError("the models of an ensemble must be on one device")
    check_precision(precision, device)
    native.check_threads(threads)
    arrays = None
    if shortlist is not None:
        if not isinstance(shortlist, Shortlist):
            raise TypeError(f"shortlist must be a Shortlist or None, got {shortlist!r:.60}")
        shortlist = Shortlist(shortlist.frequent, shortlist.translations)  # a copy
        arrays = ShortlistArrays.of(shortlist)
        arrays.check(config)

    search: native.NativeSearch | BatchedSearch
    is_replaced = any(model.has_own_decoder for model in models)
    if device.type == "cpu" and native.serves(precision, own_decoder=is_replaced):
        members = ((model.config, arrays_of(model)) for model in models)
        search = native.NativeSearch.of(members, precision, arrays, threads)
    else:
        from cover_fast.decoding.pytorch.search import PyTorchSearch

        search = BatchedSearch(PyTorchSearch(list(models), precision, shortlist))
    return EngineParts(search=search, config=config, device=device)


def from_folders(origin: Origin) -> EngineParts:
    """For the native search this builds no `Seq2Seq`, and so imports no torch."""
    folders, device = origin.folders, origin.device
    configs = [store.load_config(folder) for folder in folders]
    config = _first_of_alike(configs)
    if device != "cpu":
        from cover_fast.ops.devices import checked_device

        device = checked_device(device)
    precision, shortlisted = origin.precision, origin.shortlist
    if precision is None:
        precision = fastest_precision(device) if origin.fast else "float32"
    if shortlisted is None:
        # On a GPU, a batch's shortlists take longer to put together than they save.
        shortlisted = origin.fast and is_cpu(device) and (folders[0] / store.SHORTLIST).exists()
    check_precision(precision, device)
    native.check_threads(origin.threads)
    arrays = store.load_shortlist_arrays(folders[0], config) if shortlisted else None

    search: native.NativeSearch | BatchedSearch
    if is_cpu(device) and native.serves(precision):
        members = zip(configs, map(store.load_weights, folders, configs), strict=True)
        search = native.NativeSearch.of(members, precision, arrays, origin.threads)
    else:
        models = [store.load_model(folder).to(device) for folder in folders]
        shortlist = None if arrays is None else arrays.shortlist()
        parts = from_models(models, precision, shortlist, origin.threads)
        search, device = parts.search, parts.device
    return EngineParts(
        search=search,
        config=config,
        device=device,
        settings=store.load_settings(folders[0]).search,
        margin=FAST_MARGIN if origin.fast else None,
        origin=replace(origin, folders=tuple(folder.resolve() for folder in folders)),
    )


def arrays_of(model: "Seq2Seq") -> dict[str, Array]:
    return {name: Array.of(tensor) for name, tensor in model.weights().items()}


def _first_of_alike(configs: list[ModelConfig]) -> ModelConfig:
    if not configs:
        raise ValueError("an ensemble needs at least one model")
    sizes = [(config.source_vocab_size, config.target_vocab_size) for config in configs]
    if len(set(sizes)) > 1:
        raise ValueError(f"the models of an ensemble must share their vocabularies, got {sizes}")
    return configs[0]
