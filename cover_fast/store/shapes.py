"""The shapes of a `Seq2Seq`'s weights, worked out without torch, for checking a model folder."""

from cover_fast.config import ModelConfig

Shapes = dict[str, list[int]]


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
            shapes |= _lstm("encoder", f"_l{i}{direction}", inputs, config.encoder_size)
    for i in range(config.conv_layers):
        shapes |= _linear(f"encoder.convs.{i}", memory, memory, config.kernel_size)
    return shapes


def _bridge(config: ModelConfig) -> Shapes:
    if not config.has_bridge:
        return {}
    sizes = config.decoder_layers * config.hidden_size, config.encoder_layers * config.memory_size
    return _linear("bridge.h", *sizes) | _linear("bridge.c", *sizes)


def _decoder(config: ModelConfig) -> Shapes:
    tokens = config.target_vocab_size
    shapes = {"embedding.weight": [tokens, config.embedding_size], "output_bias": [tokens]}
    if not config.tie_embeddings:
        shapes["output_weight"] = [tokens, config.feature_size]
    shapes |= _luong(config) if config.decoder == "luong" else _bahdanau(config)
    return {f"decoder.{name}": shape for name, shape in shapes.items()}


def _bahdanau(config: ModelConfig) -> Shapes:
    width, hidden, memory = config.embedding_size, config.hidden_size, config.memory_size
    shapes = _cells(config, width + memory) | _linear("readout", width, hidden + memory + width)
    return shapes | _additive_attention(config) if config.attention else shapes


def _luong(config: ModelConfig) -> Shapes:
    hidden, score = config.hidden_size, config.attention_score
    shapes = _cells(config, config.embedding_size + (hidden if config.input_feeding else 0))
    shapes |= _linear("readout", hidden, 2 * hidden, bias=score == "additive")
    if score == "additive":
        shapes |= _additive_attention(config)
    elif score == "bilinear":
        shapes |= _linear("attention.key", hidden, hidden, bias=False)
    return shapes


def _cells(config: ModelConfig, inputs: int) -> Shapes:
    hidden, shapes = config.hidden_size, Shapes()
    for i in range(config.decoder_layers):
        shapes |= _lstm(f"cells.{i}", "", hidden if i else inputs, hidden)
    return shapes


def _additive_attention(config: ModelConfig) -> Shapes:
    hidden = config.hidden_size
    shapes = {"attention.query.weight": [hidden, hidden], "attention.v": [hidden]}
    return shapes | _linear("attention.key", hidden, config.memory_size)


def _linear(name: str, outputs: int, *inputs: int, bias: bool = True) -> Shapes:
    shapes = {f"{name}.weight": [outputs, *inputs]}
    if bias:
        shapes[f"{name}.bias"] = [outputs]
    return shapes


def _lstm(prefix: str, suffix: str, inputs: int, size: int) -> Shapes:
    shapes = {"weight_ih": [inputs], "weight_hh": [size], "bias_ih": [], "bias_hh": []}
    return {f"{prefix}.{name}{suffix}": [4 * size, *rest] for name, rest in shapes.items()}
