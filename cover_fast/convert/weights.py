"""OpenNMT-py's weights under our names, and the architecture that their shapes imply."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cover_fast.config import START, ModelConfig
from cover_fast.convert.checkpoint import Checkpoint
from cover_fast.convert.vocabularies import Side
from cover_fast.store.shapes import weight_shapes

_EMBEDDING = "{}.embeddings.make_embedding.emb_luts.0.weight"
_LSTM = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
_SCORES = {"dot": "dot", "general": "bilinear", "mlp": "additive"}


class _Weights(dict[str, Tensor]):
    """Those that are still to be converted."""

    def __missing__(self, name: str) -> Tensor:
        raise ValueError(f"lacks the weight {name}")

    def take(self, name: str) -> Tensor:
        weight = self[name]
        del self[name]
        return weight.detach().float()

    def count(self, pattern: str) -> int:
        return sum(pattern.format(i) in self for i in range(len(self)))


def convert_weights(
    checkpoint: Checkpoint, source: Side, target: Side
) -> tuple[ModelConfig, dict[str, Tensor]]:
    """A model that computes what the checkpoint's does, and its state dict."""
    theirs = _Weights(checkpoint.weights)
    for name, weight in theirs.items():
        _check_weight(name, weight)
    try:
        config = _config(checkpoint, theirs, source, target)
        ours = _encoder(theirs, config, source) | _decoder(theirs, config, target)
        ours |= _attention(theirs, config) | (_bridge(theirs, config) if config.bridge else {})
    except (IndexError, RuntimeError) as error:
        raise ValueError(f"the shapes of its weights do not fit together ({error})") from None
    if theirs:
        raise ValueError(f"has the weight {min(theirs)}, of a layer that cover_fast does not have")
    for name, shape in weight_shapes(config).items():
        if name not in ours or list(ours[name].shape) != shape:
            raise ValueError(f"the shapes of its weights do not fit together (at {name})")
    return config, ours


def _check_weight(name: str, weight: object) -> None:
    if not isinstance(weight, Tensor) or not weight.is_floating_point():
        raise ValueError(f"its {name} is not a tensor of floating-point numbers")
    if weight.is_meta:
        raise ValueError(f"its {name} is a meta tensor, which has a shape but no values")
    if weight.is_nested or weight.layout != torch.strided:
        raise ValueError(f"its {name} is not a dense tensor")
    if weight.dim() == 0:
        raise ValueError(f"its {name} is a single number, and not a vector or a matrix")
    if not weight.float().isfinite().all():
        raise ValueError(f"its {name} holds NaN or infinity")


def _config(checkpoint: Checkpoint, theirs: _Weights, source: Side, target: Side) -> ModelConfig:
    """Sizes are read from the weights, since the options' names changed between versions."""
    fed_layers = theirs.count("decoder.rnn.layers.{}.weight_hh")
    dropout = checkpoint.options.get("dropout", 0.0)  # from 1.0 on, a schedule
    return ModelConfig(
        source_vocab_size=len(source.rows),
        target_vocab_size=len(target.rows),
        # The narrower side's are padded with zeros.
        embedding_size=max(theirs[_EMBEDDING.format(x)].size(1) for x in ("encoder", "decoder")),
        hidden_size=theirs["decoder.attn.linear_out.weight"].size(0),
        encoder_layers=theirs.count("encoder.rnn.weight_hh_l{}"),
        decoder_layers=fed_layers or theirs.count("decoder.rnn.weight_hh_l{}"),
        bidirectional="encoder.rnn.weight_hh_l0_reverse" in theirs,
        conv_layers=0,
        dropout=dropout[-1] if isinstance(dropout, list) else dropout,
        decoder="luong",
        attention_score=_SCORES[checkpoint.options.get("global_attention") or "general"],
        input_feeding=fed_layers > 0,
        bridge="encoder.bridge.0.weight" in theirs,
    )


def _by_id(weight: Tensor, side: Side, absent: float = 0.0) -> Tensor:
    """The rows of a vocabulary's tokens in our order, and `absent` for one that it lacks."""
    if len(weight) != len(side.tokens):
        raise ValueError(f"has {len(weight)} rows of weights for {len(side.tokens)} tokens")
    padded = torch.cat([weight, torch.full_like(weight[:1], absent)])
    return padded[[-1 if row is None else row for row in side.rows]]


def _widened(weight: Tensor, width: int, config: ModelConfig) -> Tensor:
    """With zeros after the first `width` columns, which are those of an embedding."""
    return torch.cat(
        [F.pad(weight[:, :width], (0, config.embedding_size - width)), weight[:, width:]], dim=1
    )


def _encoder(theirs: _Weights, config: ModelConfig, source: Side) -> dict[str, Tensor]:
    embedding = theirs.take(_EMBEDDING.format("encoder"))
    width = embedding.size(1)
    ours = {"embedding.weight": _widened(_by_id(embedding, source), width, config)}
    for name in [name for name in theirs if name.startswith("encoder.rnn.")]:
        weight = theirs.take(name)
        first = name.removesuffix("_reverse").endswith("weight_ih_l0")
        ours[name.replace(".rnn", "")] = _widened(weight, width, config) if first else weight
    return ours


def _bridge(theirs: _Weights, config: ModelConfig) -> dict[str, Tensor]:
    """Theirs takes the joined final states in as many equal parts as there are directions, and
    applies one layer to each. Ours is that layer repeated along a diagonal."""
    directions, used = 1 + config.bidirectional, config.decoder_layers * config.hidden_size
    ours = {}
    for i, state in enumerate("hc"):
        weight, bias = (theirs.take(f"encoder.bridge.{i}.{x}") for x in ("weight", "bias"))
        ours[f"bridge.{state}.weight"] = torch.block_diag(*[weight] * directions)[:used]
        ours[f"bridge.{state}.bias"] = bias.repeat(directions)[:used]
    return ours


def _decoder(theirs: _Weights, config: ModelConfig, target: Side) -> dict[str, Tensor]:
    embedding = theirs.take(_EMBEDDING.format("decoder"))
    width, reordered = embedding.size(1), _by_id(embedding, target)
    reordered[START] = embedding[target.start]
    ours = {
        "decoder.embedding.weight": _widened(reordered, width, config),
        "decoder.output_weight": _by_id(theirs.take("generator.weight"), target),
        # A token that the model never had gets no probability.
        "decoder.output_bias": _by_id(theirs.take("generator.bias"), target, absent=-1e4),
    }
    pattern = "decoder.rnn.layers.{0}.{1}" if config.input_feeding else "decoder.rnn.{1}_l{0}"
    for layer in range(config.decoder_layers):
        for name in _LSTM:
            ours[f"decoder.cells.{layer}.{name}"] = theirs.take(pattern.format(layer, name))
    ours["decoder.cells.0.weight_ih"] = _widened(ours["decoder.cells.0.weight_ih"], width, config)
    return ours


def _attention(theirs: _Weights, config: ModelConfig) -> dict[str, Tensor]:
    def take(name: str) -> Tensor:
        return theirs.take(f"decoder.attn.{name}")

    # Theirs reads the context and then the state, and ours the other way round.
    ours = {"readout.weight": take("linear_out.weight").roll(config.hidden_size, dims=1)}
    if config.attention_score == "bilinear":  # (W s) . m = s . (W^T m)
        ours["attention.key.weight"] = take("linear_in.weight").T
    elif config.attention_score == "additive":
        ours["attention.query.weight"] = take("linear_query.weight")
        ours["attention.key.weight"] = take("linear_context.weight")
        ours["attention.key.bias"] = take("linear_query.bias")
        ours["attention.v"] = take("v.weight")[0]
        ours["readout.bias"] = take("linear_out.bias")
    return {f"decoder.{name}": weight for name, weight in ours.items()}
