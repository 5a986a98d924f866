"""The shape of a model."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any, Self, cast

# The first four ids of every vocabulary.
PAD, UNKNOWN, START, END = range(4)

ACTIVATIONS = "relu", "tanh", "sigmoid"
# The entry of a state dict that says which one its convolutions have, and whether they are causal.
CONV_OPTIONS_KEY = "convs._extra_state"
_CHOICES: dict[str, Collection[str]] = {
    "decoder": ("bahdanau", "luong"),
    "attention_score": ("additive", "bilinear", "dot"),
}

PRESETS: dict[str, dict[str, Any]] = {
    "baseline": {"conv_layers": 0},
    "cover": {},
    "deep-rnn": {"conv_layers": 0, "encoder_layers": 5},
    "bidirectional": {"conv_layers": 0, "bidirectional": True},
    "no-attention": {"conv_layers": 0, "attention": False},
    "luong": {
        "conv_layers": 0,
        "decoder": "luong",
        "attention_score": "bilinear",
        "input_feeding": True,
    },
}


def check_activation(activation: str) -> None:
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {', '.join(ACTIVATIONS)}, got {activation!r}")


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The architecture of a `Seq2Seq`. The defaults are CoveR at the paper's size.

    `tie_embeddings` makes one matrix of the target embeddings and the output layer.

    The `bahdanau` decoder attends before its LSTM. The `luong` decoder attends after it, and is
    built as OpenNMT-py builds it: a bidirectional encoder then has half of `hidden_size` each way.
    The last three options are for that decoder alone. `attention_score` is `additive`, `bilinear`
    or `dot`; `input_feeding` gives each step the features of the one before; and `bridge` passes
    the encoder's final states through a ReLU layer.
    """

    source_vocab_size: int = 53_000
    target_vocab_size: int = 40_000
    embedding_size: int = 1000
    hidden_size: int = 1000
    encoder_layers: int = 2
    decoder_layers: int = 2
    bidirectional: bool = False
    conv_layers: int = 3
    kernel_size: int = 3
    activation: str = "relu"
    attention: bool = True
    dropout: float = 0.0
    tie_embeddings: bool = False
    decoder: str = "bahdanau"
    attention_score: str = "additive"
    input_feeding: bool = False
    bridge: bool = False

    def __post_init__(self) -> None:
        least = {"conv_layers": 0, "source_vocab_size": END + 1, "target_vocab_size": END + 1}
        for field in fields(self):
            value, kind = getattr(self, field.name), cast(Any, field.type)
            if type(value) is not kind and not (kind is float and type(value) is int):
                raise ValueError(f"{field.name} must be of type {kind.__name__}, got {value!r}")
            if kind is int and value < (floor := least.get(field.name, 1)):
                raise ValueError(f"{field.name} must be at least {floor}, got {value}")
        if self.kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd, got {self.kernel_size}")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, got {self.dropout}")
        check_activation(self.activation)
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
        if self.decoder == "luong":
            self._check_luong()
            return
        for name in "attention_score", "input_feeding", "bridge":
            if (value := getattr(self, name)) != getattr(ModelConfig, name):
                raise ValueError(f"{name}={value!r} needs the luong decoder")

    def _check_luong(self) -> None:
        width, hidden = self.embedding_size, self.hidden_size
        if not self.attention:
            raise ValueError("the luong decoder needs attention")
        if self.bidirectional and hidden % 2:
            raise ValueError(
                f"hidden_size must be even for two directions to share it, got {hidden}"
            )
        if self.tie_embeddings and width != hidden:
            raise ValueError(
                "the luong decoder can tie embeddings only if embedding_size equals hidden_size, "
                f"got {width} and {hidden}"
            )

    @classmethod
    def preset(cls, name: str, **overrides: Any) -> Self:
        """At full size: `baseline`, `cover`, `deep-rnn`, `bidirectional`, `no-attention` or
        `luong`."""
        if name not in PRESETS:
            raise ValueError(f"preset must be one of {', '.join(PRESETS)}, got {name!r}")
        return cls(**PRESETS[name] | overrides)

    @property
    def bridge_activation(self) -> str:
        return "relu" if self.decoder == "luong" else "tanh"

    @property
    def encoder_size(self) -> int:
        """The width of the encoder's LSTM, in each direction."""
        is_shared = self.decoder == "luong" and self.bidirectional
        return self.hidden_size // 2 if is_shared else self.hidden_size

    @property
    def memory_size(self) -> int:
        return self.encoder_size * (2 if self.bidirectional else 1)

    @property
    def feature_size(self) -> int:
        """The width of what the output layer reads."""
        return self.hidden_size if self.decoder == "luong" else self.embedding_size

    @property
    def has_bridge(self) -> bool:
        """Whether a layer makes the decoder's first state from the encoder's final states."""
        if self.decoder == "luong":
            return self.bridge or self.encoder_layers < self.decoder_layers
        return self.bidirectional or self.encoder_layers != self.decoder_layers
