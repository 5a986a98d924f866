"""The shapes of a `Seq2Seq`'s weights, worked out without torch, for checking a model folder."""

from cover_fast.config import ModelConfig
from cover_fast.layouts import Shapes, linear_shapes, lstm_shapes


def weight_shapes(config: ModelConfig) -> Shapes:
    """By their names in the state dict."""
    return _encoder(config) | _bridge(config) | _decoder(config)


def _encoder(config: ModelConfig) -> Shapes:
    memory = config.memory_size
    directions = ["", "_reverse"] if config.bidirectional else [""]
    shapes = {"embedding.weight": [config.source_vocab_size, config.embedding_size]}
    for i in range(config.encoder_layers):
        for direction in directions:
            inputs = memory if i else config.embedding_size
            shapes |= lstm_shapes("encoder", f"_l{i}{direction}", inputs, config.encoder_size)
    for i in range(config.conv_layers):
        shapes |= linear_shapes(f"encoder.convs.{i}", memory, memory, config.kernel_size)
    return shapes


def _bridge(config: ModelConfig) -> Shapes:
    if not config.has_bridge:
        return {}
    sizes = config.decoder_layers * config.hidden_size, config.encoder_layers * config.memory_size
    return linear_shapes("bridge.h", *sizes) | linear_shapes("bridge.c", *sizes)


def _decoder(config: ModelConfig) -> Shapes:
    tokens = config.target_vocab_size
    shapes = {"embedding.weight": [tokens, config.embedding_size], "output_bias": [tokens]}
    if not config.tie_embeddings:
        shapes["output_weight"] = [tokens, config.feature_size]
    shapes |= config.layout.shapes(config)
    return {f"decoder.{name}": shape for name, shape in shapes.items()}
