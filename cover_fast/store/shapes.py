"""The shapes of a `Seq2Seq`'s weights, worked out without torch, for checking a model folder."""

from cover_fast.config import ModelConfig

Shapes = dict[str, list[int]]


def weight_shapes(config: ModelConfig) -> Shapes:
    """By their names in the state dict."""
    return _encoder(config) | _bridge(config) | _decoder(config)


def _linear(name: str, outputs: int, *inputs: int, bias: bool = True) -> Shapes:
    return {f"{name}.weight": [outputs, *inputs]} | ({f"{name}.bias": [outputs]} if bias else {})


def _lstm(prefix: str, suffix: str, inputs: int, size: int) -> Shapes:
    shapes = {"weight_ih": [inputs], "weight_hh": [size], "bias_ih": [], "bias_hh": []}
    return {f"{prefix}.{name}{suffix}": [4 * size, *rest] for name, rest in shapes.items()}


def _encoder(config: ModelConfig) -> Shapes:
    memory = config.memory_size
    shapes = {"embedding.weight": [config.source_vocab_size, config.embedding_size]}
    for i in range(config.encoder_layers):
        for direction in ("", "_reverse")[: 1 + config.bidirectional]:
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
    width, hidden, memory = config.embedding_size, config.hidden_size, config.memory_size
    shapes = {
        "decoder.embedding.weight": [config.target_vocab_size, width],
        "decoder.output_bias": [config.target_vocab_size],
    }
    if not config.tie_embeddings:
        shapes["decoder.output_weight"] = [config.target_vocab_size, config.feature_size]
    additive = config.attention_score == "additive"
    if config.attention and additive:
        shapes["decoder.attention.query.weight"] = [hidden, hidden]
        shapes["decoder.attention.v"] = [hidden]
    if config.attention and config.attention_score != "dot":
        shapes |= _linear("decoder.attention.key", hidden, memory, bias=additive)
    if config.decoder == "luong":
        inputs, read = width + hidden * config.input_feeding, hidden + memory
    else:
        inputs, read = width + memory, hidden + memory + width
    for i in range(config.decoder_layers):
        shapes |= _lstm(f"decoder.cells.{i}", "", hidden if i else inputs, hidden)
    return shapes | _linear("decoder.readout", config.feature_size, read, bias=additive)
