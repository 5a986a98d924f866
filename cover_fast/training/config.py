"""The settings of a training run. The command line's flags and the TOML keys are these fields."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from cover_fast.config import ACTIVATIONS, PRESETS, ModelConfig
from cover_fast.corpus.lines import DEFAULT_ENCODING
from cover_fast.system.files import StrPath
from cover_fast.text.tokenizer import KINDS

METRICS = "bleu", "chrf", "accuracy", "loss"
PER_TOKEN = 50  # the candidates that each source token adds to a shortlist
SIZES = {
    name: ModelConfig(
        source_vocab_size=source,
        target_vocab_size=target,
        embedding_size=width,
        hidden_size=width,
        dropout=dropout,
        tie_embeddings=tied,
    )
    for name, (source, target, width, dropout, tied) in {
        "tiny": (1000, 1000, 64, 0.0, True),
        "small": (4000, 4000, 256, 0.2, True),
        "base": (16_000, 16_000, 512, 0.2, True),
        "paper": (53_000, 40_000, 1000, 0.2, False),
    }.items()
}


def _setting(
    kind: type,
    default: Any,
    help: str,
    *,
    choices: Collection[str] = (),
    within: tuple[float, float] = (1, math.inf),
    may_change: bool = False,
) -> Any:
    """`may_change` marks what a run need not keep when it is resumed."""
    rules = {"kind": kind, "help": help, "choices": choices, "within": within}
    return field(default=default, metadata=rules | {"may_change": may_change})


_FRACTION, _ANY = (0, 0.999), (0, math.inf)
_SIDE_TOKENIZERS = "source_tokenizer", "target_tokenizer"
_LAYERS = "encoder_layers", "decoder_layers", "conv_layers"


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """What `train` is to do. `cover-fast train --help` describes each field.

    A field left at `None` is off, or follows from `size`.
    """

    train: Sequence[StrPath] = _setting(
        list, MISSING, "Two parallel files, or one of TSV, CSV, JSON or TMX.", may_change=True
    )
    valid: Sequence[StrPath] = _setting(
        list, MISSING, "The validation corpus, in the same forms.", may_change=True
    )
    output: StrPath = _setting(
        Path, MISSING, "The model folder. A run that it holds is resumed.", may_change=True
    )
    encoding: str = _setting(str, DEFAULT_ENCODING, "The text files' encoding.")
    languages: Sequence[str] | None = _setting(
        list, None, "The source's and the target's columns, by name or by number from 1."
    )
    tokenizer: str = _setting(str, "subword", "The kind of token, on both sides.", choices=KINDS)
    source_tokenizer: str | None = _setting(str, None, "The source's kind alone.", choices=KINDS)
    target_tokenizer: str | None = _setting(str, None, "The target's kind alone.", choices=KINDS)
    vocab_size: int | None = _setting(int, None, "The most tokens a side.", within=(5, 10**6))
    max_length: int = _setting(int, 200, "Longer pairs are dropped; in tokens.", within=(1, 1000))
    protect: bool = _setting(
        bool, False, "Teach placeholders, which keep numbers, names, links and tags as they are."
    )
    split_sentences: bool | None = _setting(
        bool,
        None,
        "Translate sentence by sentence; by default if most sources are one sentence.",
        may_change=True,
    )
    source_language: str | None = _setting(
        str,
        None,
        "A code such as de, for splitting sentences; by default from the corpus, or en.",
        may_change=True,
    )
    target_language: str | None = _setting(
        str,
        None,
        "A code such as de, for writing numbers with --protect; by default from the corpus.",
        may_change=True,
    )

    preset: str = _setting(str, "cover", "The architecture.", choices=PRESETS)
    size: str = _setting(str, "small", "Width, vocabularies and dropout.", choices=SIZES)
    hidden_size: int | None = _setting(int, None, "The width.", within=(1, 16_384))
    encoder_layers: int | None = _setting(int, None, "The encoder's LSTM layers.", within=(1, 64))
    decoder_layers: int | None = _setting(int, None, "The decoder's LSTM layers.", within=(1, 64))
    conv_layers: int | None = _setting(int, None, "The encoder's convolutions.", within=(0, 64))
    activation: str = _setting(str, "relu", "The convolutions' activation.", choices=ACTIVATIONS)
    dropout: float | None = _setting(float, None, "The dropout rate.", within=_FRACTION)
    init_from: StrPath | None = _setting(
        Path, None, "Fine-tune this model folder, with its architecture and tokenizers."
    )

    epochs: int = _setting(int, 10, "Passes over the corpus.", may_change=True)
    max_steps: int | None = _setting(int, None, "Updates, in place of epochs.", may_change=True)
    minutes: float | None = _setting(
        float, None, "Validate, save and stop after this long.", within=_ANY, may_change=True
    )
    metric: str = _setting(str, "bleu", "The score that chooses the best model.", choices=METRICS)
    patience: int | None = _setting(
        int, None, "Stop after so many validations without a better model.", may_change=True
    )
    validate_every: int = _setting(
        int, 5000, "Updates between validations, beside each epoch's.", may_change=True
    )
    checkpoint_minutes: float = _setting(
        float, 5.0, "Time between checkpoints.", within=_ANY, may_change=True
    )

    batch_tokens: int = _setting(int, 1024, "Tokens a side in a batch, padding included.")
    accumulate: int = _setting(int, 1, "Batches an update, in each process.", may_change=True)
    learning_rate: float | None = _setting(
        float,
        None,
        "The peak rate; by default 0.002 at width 256, less if wider or fine-tuning.",
        within=_ANY,
        may_change=True,
    )
    warmup_steps: int = _setting(int, 50, "Updates up to the peak rate.", within=_ANY)
    weight_decay: float = _setting(float, 0.05, "AdamW's weight decay.", within=_ANY)
    clip_norm: float = _setting(float, 1.0, "The largest gradient norm; 0 for any.", within=_ANY)
    label_smoothing: float = _setting(float, 0.1, "Label smoothing.", within=_FRACTION)
    average_steps: int = _setting(
        int, 200, "The model is a moving average over so many updates; 0 for none.", within=_ANY
    )
    seed: int = _setting(int, 1, "Fixes the start, the order and dropout.", within=(0, 2**32 - 1))

    device: str | None = _setting(
        str, None, "cpu, cuda or cuda:N; by default a GPU if there is one.", may_change=True
    )
    precision: str = _setting(
        str,
        "float32",
        "The products' precision. Weights stay float32.",
        choices=("float32", "bfloat16", "float16"),
        may_change=True,
    )

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is not None or setting.default is not None:
                checked = _checked(setting.name, value, **setting.metadata)
                object.__setattr__(self, setting.name, checked)
        if self.protect and set(self.tokenizer_kinds()) - {"subword", "char"}:
            raise ValueError("protect needs the subword or the char tokenizer, on both sides")
        if self.init_from is not None:
            _refuse_architecture(
                [s.name for s in fields(self) if getattr(self, s.name) != s.default]
            )

    @classmethod
    def load(cls, path: StrPath | None = None, /, **overrides: Any) -> Self:
        """The settings in a TOML file, under `overrides`. Paths are from the working directory."""
        import difflib  # here, since every command imports this file for its flags
        import tomllib

        try:
            stored = {} if path is None else tomllib.loads(Path(path).read_text(DEFAULT_ENCODING))
        except ValueError as error:
            raise ValueError(f"{path}: not a TOML file in UTF-8 ({error})") from None
        names = [setting.name for setting in fields(cls)]
        for key in stored:
            if key.replace("-", "_") not in names:
                hint = "".join(
                    f"; {n!r}, perhaps?" for n in difflib.get_close_matches(key, names, 1)
                )
                raise ValueError(f"{path}: unknown key {key!r}{hint}")
        settings = {key.replace("-", "_"): value for key, value in stored.items()}
        if "epochs" in overrides:
            settings.pop("max_steps", None)
        if "tokenizer" in overrides:
            settings = {k: value for k, value in settings.items() if k not in _SIDE_TOKENIZERS}
        settings |= overrides
        if settings.get("init_from") is not None:
            _refuse_architecture(settings)
        for setting in fields(cls):
            if setting.default is MISSING and setting.name not in settings:
                raise ValueError(f"--{setting.name} is needed, or {setting.name} in a config file")
        return cls(**settings)

    def model_config(self) -> ModelConfig:
        """Its vocabulary sizes are the most that the tokenizers may have."""
        given: dict[str, Any] = {
            "source_vocab_size": self.vocab_size,
            "target_vocab_size": self.vocab_size,
            "embedding_size": self.hidden_size,
            "hidden_size": self.hidden_size,
            "dropout": self.dropout,
            "activation": self.activation,
            **{name: getattr(self, name) for name in _LAYERS},
        }
        changes = {name: value for name, value in given.items() if value is not None}
        return replace(SIZES[self.size], **PRESETS[self.preset] | changes)

    def tokenizer_kinds(self) -> tuple[str, str]:
        return self.source_tokenizer or self.tokenizer, self.target_tokenizer or self.tokenizer

    def lasting(self) -> dict[str, Any]:
        """The settings that a resumed run must share with its checkpoint, as JSON has them."""
        values = {
            s.name: getattr(self, s.name) for s in fields(self) if not s.metadata["may_change"]
        }
        return {name: list(x) if isinstance(x, tuple) else x for name, x in values.items()}


def _refuse_architecture(given: Collection[str]) -> None:
    shape = "preset", "size", "hidden_size", *_LAYERS, "activation"
    for name in (*shape, "tokenizer", *_SIDE_TOKENIZERS, "vocab_size", "protect"):
        if name in given:
            raise ValueError(f"{name} cannot be set with init_from, whose model fixes it")


def _checked(
    name: str,
    value: Any,
    *,
    kind: type,
    choices: Collection[str],
    within: tuple[float, float],
    **_: Any,
) -> Any:
    if kind is list:
        items = value if isinstance(value, list | tuple) else [value]
        items = [str(x) if name == "languages" and type(x) is int else x for x in items]
        return tuple(_checked(name, x, kind=Path, choices=(), within=within) for x in items)
    accepted: Any = {Path: (str, os.PathLike), float: (int, float)}.get(kind, kind)
    if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
        wanted = {int: "a whole number", float: "a number", bool: "true or false"}
        raise ValueError(f"{name} must be {wanted.get(kind, 'a string')}, got {value!r}")
    if choices and value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    if kind in (int, float) and not (within[0] <= value <= within[1] and math.isfinite(value)):
        most = "" if within[1] == math.inf else f" and at most {within[1]}"
        raise ValueError(f"{name} must be at least {within[0]}{most}, got {value}")
    return os.fspath(value) if kind is Path else value
