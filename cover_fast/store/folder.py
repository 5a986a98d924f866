"""The model folder: `config.json`, `model.safetensors`, the tokenizers and a shortlist."""

import json
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args, get_type_hints

from cover_fast.config import CONV_OPTIONS_KEY, ModelConfig
from cover_fast.corpus.lines import read_lines
from cover_fast.store.arrays import FLOAT_TYPES, Array, read_arrays, write_tensors
from cover_fast.store.settings import Checksums, SearchSettings, Settings, TextSettings
from cover_fast.store.shapes import weight_shapes
from cover_fast.store.shortlist import Shortlist, ShortlistArrays
from cover_fast.system.files import StrPath, refuse_lfs_pointer, remove, write_bytes
from cover_fast.system.runtime import beyond_runtime
from cover_fast.text.tokenizer import BaseTokenizer, Tokenizer, Tokenizers
from cover_fast.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch

    from cover_fast.model.seq2seq import Seq2Seq

BUNDLED_MODEL = Path(__file__).parents[1] / "models" / "en-de"
FORMAT_VERSION = 3
CONFIG, WEIGHTS = "config.json", "model.safetensors"
SOURCE_TOKENIZER, TARGET_TOKENIZER = "source.model", "target.model"
SOURCE_VOCABULARY, TARGET_VOCABULARY = "source.json", "target.json"
SOURCE_WORDS = "source.words"
SHORTLIST = "shortlist.safetensors"
_TOKENIZER_FILES = (SOURCE_TOKENIZER, SOURCE_VOCABULARY), (TARGET_TOKENIZER, TARGET_VOCABULARY)
FILES = CONFIG, WEIGHTS, *_TOKENIZER_FILES[0], *_TOKENIZER_FILES[1], SOURCE_WORDS, SHORTLIST


def folder_list(given: StrPath | Sequence[StrPath]) -> list[Path]:
    """One model's folder, or those of an ensemble."""
    return [Path(x) for x in ([given] if isinstance(given, str | os.PathLike) else given)]


def save_model(model: "Seq2Seq", folder: StrPath, *, dtype: "torch.dtype | None" = None) -> None:
    """Writes the config and the weights into `folder`, and keeps its settings and other files.

    `dtype` is `torch.float32`, the default, or `torch.float16` for half the size.
    """
    import torch

    if (dtype := dtype or torch.float32) not in (torch.float32, torch.float16):
        raise ValueError(f"dtype must be torch.float32 or torch.float16, got {dtype}")
    folder, weights, settings = Path(folder), {}, Settings()
    for name, tensor in model.weights().items():
        weights[name] = tensor.to(dtype)
        if weights[name].dtype != tensor.dtype and (weights[name].isinf() > tensor.isinf()).any():
            raise ValueError(
                f"the model's {name} has a value beyond {torch.finfo(dtype).max:g}, "
                f"which {dtype} cannot hold; nothing was saved"
            )
    with suppress(FileNotFoundError, ValueError):  # then there are none to keep
        settings = load_settings(folder)
        if load_config(folder) != model.config:  # another model, which may bring other tokenizers
            settings = replace(settings, checksums=Checksums())
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder / WEIGHTS, weights)
    save_config(model.config, settings, folder)


def load_model(folder: StrPath) -> "Seq2Seq":
    """The model in `folder`: on the CPU, in float32, in evaluation mode. Nothing is unpickled."""
    with beyond_runtime("load_model"):
        from cover_fast.model.seq2seq import Seq2Seq

    config = load_config(folder)
    arrays = load_weights(folder, config)
    model = Seq2Seq.skeleton(config)
    model.load_state_dict(
        {name: arrays.pop(name).tensor().float() for name in list(arrays)}, assign=True
    )
    return model.eval()


def load_weights(folder: StrPath, config: ModelConfig) -> dict[str, Array]:
    """The state dict as it is stored, once it is sure that it fits `config`."""
    path = Path(folder) / WEIGHTS
    _require(path)
    arrays = read_arrays(path)
    arrays.pop(f"encoder.{CONV_OPTIONS_KEY}", None)  # if a whole state dict was written here
    if config.encoder_layers + config.decoder_layers + config.conv_layers > len(arrays):
        raise ValueError(f"{path}: has too few tensors for the layers in {CONFIG}")
    expected = weight_shapes(config)
    for name in sorted(expected.keys() | arrays.keys()):
        found = arrays[name].shape if name in arrays else "absent"
        if found != (wanted := expected.get(name, "none")):
            raise ValueError(f"{path}: {name} is {found}, but {CONFIG} calls for {wanted}")
        if (dtype := arrays[name].dtype) not in FLOAT_TYPES:
            raise ValueError(f"{path}: {name} is stored as {dtype}, not as floating-point numbers")
    return arrays


def save_config(config: ModelConfig, settings: Settings, folder: Path) -> None:
    stored = {"format_version": FORMAT_VERSION, "model": asdict(config)} | asdict(settings)
    write_bytes(folder / CONFIG, f"{json.dumps(stored, indent=2)}\n".encode())


def load_config(folder: StrPath) -> ModelConfig:
    return _section(*_read_config(folder), "model", ModelConfig, None)


def save_settings(settings: Settings, folder: StrPath) -> None:
    save_config(load_config(folder), settings, Path(folder))


def load_settings(folder: StrPath) -> Settings:
    """A folder of version 1 has none, and gets the defaults."""
    path, stored = _read_config(folder)
    return Settings(
        text=_section(path, stored, "text", TextSettings, {}),
        search=_section(path, stored, "search", SearchSettings, {}),
        checksums=_section(path, stored, "checksums", Checksums, {}),
    )


def _read_config(folder: StrPath) -> tuple[Path, dict[str, Any]]:
    path = Path(folder) / CONFIG
    _require(path)
    try:
        stored = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not valid JSON ({error})") from None
    check_version(path, stored, FORMAT_VERSION)
    return path, stored


def _section(path: Path, stored: dict[str, Any], name: str, kind: type, default: object) -> Any:
    try:
        values = {**stored.get(name, default)}
        _check_types(values, get_type_hints(kind))
        return kind(**values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: not a valid {name} config ({error})") from None


def _check_types(values: dict[str, Any], types: dict[str, Any]) -> None:
    """A file that was edited by hand may say "false", which Python would take for true."""
    for name in sorted(values.keys() & types.keys()):
        allowed = get_args(types[name]) or (types[name],)
        found = type(values[name])
        if found not in allowed and not (found is int and float in allowed):
            raise ValueError(f"{name} must be of type {allowed[0].__name__}, got {values[name]!r}")


def check_version(path: Path, stored: object, newest: int) -> None:
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"{path}: has no valid format_version, so cover_fast did not write it")
    if version > newest:
        raise ValueError(
            f"{path}: has format version {version}, and this release reads up to {newest}; "
            "upgrade cover_fast"
        )


def save_tokenizers(tokenizers: Tokenizers, folder: Path) -> None:
    for tokenizer, (model, vocabulary) in zip(tokenizers, _TOKENIZER_FILES, strict=True):
        if isinstance(tokenizer, Vocabulary):
            contents = {model: tokenizer.subwords, vocabulary: bytes(tokenizer)}
        else:
            contents = {model: bytes(tokenizer), vocabulary: None}
        for name, content in contents.items():
            remove(folder / name) if content is None else write_bytes(folder / name, content)
    if tokenizers.source.placeholders:
        words = "".join(f"{word}\n" for word in sorted(tokenizers.source.words))
        write_bytes(folder / SOURCE_WORDS, words.encode())


def load_tokenizers(folder: Path, config: ModelConfig) -> Tokenizers:
    source = _load_tokenizer(folder, 0, config.source_vocab_size)
    if source.placeholders:
        _require(folder / SOURCE_WORDS)
        source.words = frozenset(read_lines(folder / SOURCE_WORDS))
    tokenizers = Tokenizers(source, _load_tokenizer(folder, 1, config.target_vocab_size))
    if (folder / CONFIG).exists():
        _check_sides(folder, tokenizers)
    return tokenizers


def checksums_of(tokenizers: Tokenizers) -> Checksums:
    source, target = (f"{zlib.crc32(bytes(tokenizer)):08x}" for tokenizer in tokenizers)
    return Checksums(source=source, target=target)


def _check_sides(folder: Path, tokenizers: Tokenizers) -> None:
    """Two vocabularies often have the same size, and then a mix-up would give nonsense."""
    stored, found = load_settings(folder).checksums, checksums_of(tokenizers)
    converted = isinstance(tokenizers.source, Vocabulary)
    source, target = (files[converted] for files in _TOKENIZER_FILES)
    if found != stored == Checksums(source=found.target, target=found.source):
        raise ValueError(f"{folder / source}: has been swapped with {target}")
    for side, name in ("source", source), ("target", target):
        if getattr(stored, side) not in (None, getattr(found, side)):
            raise ValueError(
                f"{folder / name}: is not the tokenizer that the model was trained with, or is "
                f"damaged, by the checksums in {CONFIG}"
            )


def _load_tokenizer(folder: Path, side: int, size: int) -> BaseTokenizer:
    """A converted model has a vocabulary, and its sentencepiece model, if any, only splits text."""
    model, vocabulary = (folder / name for name in _TOKENIZER_FILES[side])
    _require(path := vocabulary if vocabulary.exists() else model)
    tokenizer: BaseTokenizer
    try:
        if path == model:
            tokenizer = Tokenizer(model.read_bytes(), is_source=side == 0)
        else:
            tokenizer = Vocabulary.load(vocabulary, model)
    except (RuntimeError, UnicodeError):
        raise ValueError(f"{model}: damaged, truncated or not a sentencepiece model") from None
    if len(tokenizer) != size:
        raise ValueError(f"{path}: has {len(tokenizer)} tokens, but {CONFIG} says {size}")
    return tokenizer


def save_shortlist(shortlist: Shortlist, folder: Path) -> None:
    tensors = {"frequent": shortlist.frequent.int(), "translations": shortlist.translations.int()}
    write_tensors(folder / SHORTLIST, tensors)


def load_shortlist(folder: Path, config: ModelConfig) -> Shortlist:
    return load_shortlist_arrays(folder, config).shortlist()


def load_shortlist_arrays(folder: Path, config: ModelConfig) -> ShortlistArrays:
    path = folder / SHORTLIST
    _require(path, "; `cover-fast shortlist` builds one")
    if (arrays := read_arrays(path)).keys() != set(ShortlistArrays._fields):
        raise ValueError(f"{path}: not a shortlist")
    try:
        (shortlist := ShortlistArrays(**arrays)).check(config)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return shortlist


def _require(path: Path, advice: str = "") -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path.parent}: no such model folder")
    if not path.is_file():
        raise FileNotFoundError(f"{path}: missing from the model folder{advice}")
    refuse_lfs_pointer(path)
