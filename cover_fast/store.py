"""The model folder: `config.json`, `model.safetensors`, the tokenizers and a shortlist."""

import json
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from cover_fast.config import ModelConfig
from cover_fast.files import StrPath, write_bytes, write_tensors
from cover_fast.model.seq2seq import Seq2Seq
from cover_fast.shortlist import Shortlist
from cover_fast.text.tokenizer import Tokenizer, Tokenizers

BUNDLED_MODEL = Path(__file__).parent / "models" / "en-de"
FORMAT_VERSION = 1
CONFIG, WEIGHTS = "config.json", "model.safetensors"
SOURCE_TOKENIZER, TARGET_TOKENIZER = "source.model", "target.model"
SHORTLIST = "shortlist.safetensors"
FILES = CONFIG, WEIGHTS, SOURCE_TOKENIZER, TARGET_TOKENIZER, SHORTLIST


def save_model(model: Seq2Seq, folder: StrPath, *, dtype: torch.dtype = torch.float32) -> None:
    """Writes the config and the weights into `folder`, and leaves its other files as they are.

    `dtype` is `torch.float32`, or `torch.float16` for half the size.
    """
    if dtype not in (torch.float32, torch.float16):
        raise ValueError(f"dtype must be torch.float32 or torch.float16, got {dtype}")
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: tensor.to(dtype) for name, tensor in model.state_dict().items()}
    write_tensors(folder / WEIGHTS, weights)
    config = {"format_version": FORMAT_VERSION, "model": asdict(model.config)}
    write_bytes(folder / CONFIG, f"{json.dumps(config, indent=2)}\n".encode())


def load_model(folder: StrPath) -> Seq2Seq:
    """The model in `folder`: on the CPU, in float32, in evaluation mode. Nothing is unpickled."""
    config, path = load_config(folder), Path(folder) / WEIGHTS
    _require(path)
    try:
        with safe_open(path, framework="pt") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
            model = _skeleton(config, shapes, path)
            # Copies, since the tensors of a mapped file would change with it.
            weights = {name: file.get_tensor(name).to(torch.float32, copy=True) for name in shapes}
    except SafetensorError as error:
        raise ValueError(f"{path}: truncated or not a safetensors file ({error})") from None
    model.load_state_dict(weights, assign=True)
    return model.eval()


def load_config(folder: StrPath) -> ModelConfig:
    path = Path(folder) / CONFIG
    _require(path)
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path}: not valid JSON ({error})") from None
    check_version(path, stored, FORMAT_VERSION)
    try:
        return ModelConfig(**stored.get("model"))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: not a valid model config ({error})") from None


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
    write_bytes(folder / SOURCE_TOKENIZER, tokenizers.source.proto)
    write_bytes(folder / TARGET_TOKENIZER, tokenizers.target.proto)


def load_tokenizers(folder: Path, config: ModelConfig) -> Tokenizers:
    def load(path: Path, is_source: bool, size: int) -> Tokenizer:
        _require(path)
        try:
            tokenizer = Tokenizer(path.read_bytes(), is_source=is_source)
        except RuntimeError:
            raise ValueError(f"{path}: truncated or not a sentencepiece model") from None
        if len(tokenizer) != size:
            raise ValueError(f"{path}: has {len(tokenizer)} tokens, but {CONFIG} says {size}")
        return tokenizer

    return Tokenizers(
        load(folder / SOURCE_TOKENIZER, True, config.source_vocab_size),
        load(folder / TARGET_TOKENIZER, False, config.target_vocab_size),
    )


def save_shortlist(shortlist: Shortlist, folder: Path) -> None:
    tensors = {"frequent": shortlist.frequent.int(), "translations": shortlist.translations.int()}
    write_tensors(folder / SHORTLIST, tensors)


def load_shortlist(folder: Path, config: ModelConfig) -> Shortlist:
    path = folder / SHORTLIST
    _require(path, "; `cover-fast shortlist` builds one")
    try:
        shortlist = Shortlist(**safetensors.torch.load_file(path))
        shortlist.check(config)
    except (SafetensorError, TypeError) as error:
        raise ValueError(f"{path}: truncated or not a shortlist ({error})") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return shortlist


def _require(path: Path, advice: str = "") -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path.parent}: no such model folder")
    if not path.is_file():
        raise FileNotFoundError(f"{path}: missing from the model folder{advice}")


def _skeleton(config: ModelConfig, shapes: dict[str, list[int]], path: Path) -> Seq2Seq:
    """The model without its weights, once it is sure that tensors of these shapes will fit."""
    if config.encoder_layers + config.decoder_layers + config.conv_layers > len(shapes):
        raise ValueError(f"{path}: has too few tensors for the layers in {CONFIG}")
    try:
        model = Seq2Seq.skeleton(config)
    except (RuntimeError, TypeError):
        raise ValueError(f"{path}: cannot hold a model of the sizes in {CONFIG}") from None
    expected = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
    for name in sorted(expected.keys() | shapes.keys()):
        if shapes.get(name) != expected.get(name):
            found, wanted = shapes.get(name, "absent"), expected.get(name, "none")
            raise ValueError(f"{path}: {name} is {found}, but {CONFIG} calls for {wanted}")
    return model
