"""What each decoder asks of a `ModelConfig`, and the shapes of its weights. This needs no torch.

A decoder's equations are in `model/`, and for the native engine in `csrc/engine/`.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cover_fast.config import ModelConfig

Shapes = dict[str, list[int]]


class DecoderLayout(ABC):
    """The sizes that depend on the decoder. `ModelConfig` has a property for each."""

    bridge_activation: str

    @abstractmethod
    def check(self, config: "ModelConfig") -> None:
        """Raises a `ValueError` for what this decoder cannot do."""

    @abstractmethod
    def encoder_size(self, config: "ModelConfig") -> int: ...

    @abstractmethod
    def feature_size(self, config: "ModelConfig") -> int: ...

    @abstractmethod
    def has_bridge(self, config: "ModelConfig") -> bool: ...

    @abstractmethod
    def shapes(self, config: "ModelConfig") -> Shapes:
        """Those of the weights between the embedding and the output layer, by name."""


class BahdanauLayout(DecoderLayout):
    bridge_activation = "tanh"

    def check(self, config: "ModelConfig") -> None:
        for name in "attention_score", "input_feeding", "bridge":
            if (value := getattr(config, name)) != getattr(type(config), name):
                raise ValueError(f"{name}={value!r} needs the luong decoder")

    def encoder_size(self, config: "ModelConfig") -> int:
        return config.hidden_size

    def feature_size(self, config: "ModelConfig") -> int:
        return config.embedding_size

    def has_bridge(self, config: "ModelConfig") -> bool:
        return config.bidirectional or config.encoder_layers != config.decoder_layers

    def shapes(self, config: "ModelConfig") -> Shapes:
        width, hidden, memory = config.embedding_size, config.hidden_size, config.memory_size
        shapes = _cells(config, width + memory)
        shapes |= linear_shapes("readout", width, hidden + memory + width)
        if config.attention:
            shapes |= _additive_attention(config)
        return shapes


class LuongLayout(DecoderLayout):
    bridge_activation = "relu"

    def check(self, config: "ModelConfig") -> None:
        width, hidden = config.embedding_size, config.hidden_size
        if not config.attention:
            raise ValueError("the luong decoder needs attention")
        if config.bidirectional and hidden % 2:
            raise ValueError(
                f"hidden_size must be even for two directions to share it, got {hidden}"
            )
        if config.tie_embeddings and width != hidden:
            raise ValueError(
                "the luong decoder can tie embeddings only if embedding_size equals hidden_size, "
                f"got {width} and {hidden}"
            )

    def encoder_size(self, config: "ModelConfig") -> int:
        return config.hidden_size // 2 if config.bidirectional else config.hidden_size

    def feature_size(self, config: "ModelConfig") -> int:
        return config.hidden_size

    def has_bridge(self, config: "ModelConfig") -> bool:
        return config.bridge or config.encoder_layers < config.decoder_layers

    def shapes(self, config: "ModelConfig") -> Shapes:
        hidden, score = config.hidden_size, config.attention_score
        fed = hidden if config.input_feeding else 0
        shapes = _cells(config, config.embedding_size + fed)
        shapes |= linear_shapes("readout", hidden, 2 * hidden, bias=score == "additive")
        if score == "additive":
            shapes |= _additive_attention(config)
        elif score == "bilinear":
            shapes |= linear_shapes("attention.key", hidden, hidden, bias=False)
        return shapes


LAYOUTS: dict[str, DecoderLayout] = {"bahdanau": BahdanauLayout(), "luong": LuongLayout()}


def linear_shapes(name: str, outputs: int, *inputs: int, bias: bool = True) -> Shapes:
    shapes = {f"{name}.weight": [outputs, *inputs]}
    if bias:
        shapes[f"{name}.bias"] = [outputs]
    return shapes


def lstm_shapes(prefix: str, suffix: str, inputs: int, size: int) -> Shapes:
    shapes = {"weight_ih": [inputs], "weight_hh": [size], "bias_ih": [], "bias_hh": []}
    return {f"{prefix}.{name}{suffix}": [4 * size, *rest] for name, rest in shapes.items()}


def _cells(config: "ModelConfig", inputs: int) -> Shapes:
    hidden, shapes = config.hidden_size, Shapes()
    for i in range(config.decoder_layers):
        shapes |= lstm_shapes(f"cells.{i}", "", hidden if i else inputs, hidden)
    return shapes


def _additive_attention(config: "ModelConfig") -> Shapes:
    hidden = config.hidden_size
    shapes = {"attention.query.weight": [hidden, hidden], "attention.v": [hidden]}
    return shapes | linear_shapes("attention.key", hidden, config.memory_size)
