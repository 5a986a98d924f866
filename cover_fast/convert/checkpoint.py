"""What a checkpoint of OpenNMT-py holds, whichever version wrote it."""

import glob
import re
from pathlib import Path
from typing import Any, NamedTuple, Self

import safetensors.torch
from torch import Tensor

from cover_fast.convert.unpickling import StandIn, load_checkpoint
from cover_fast.system.files import refuse_lfs_pointer

# By OpenNMT-py's option: the values that we can run, and what to call another.
_SUPPORTED: dict[str, tuple[tuple[Any, ...], str]] = {
    "model_task": (("seq2seq",), "a language model"),
    "model_type": (("text",), "a model of other input than text"),
    "encoder_type": (("rnn", "brnn"), "a {} encoder"),
    "decoder_type": (("rnn",), "a {} decoder"),
    "rnn_type": (("LSTM",), "{} cells"),
    "copy_attn": ((False,), "copy attention"),
    "coverage_attn": ((False,), "coverage attention"),
    "context_gate": ((), "a context gate"),
    "global_attention": (("dot", "general", "mlp"), "a decoder without attention"),
    "global_attention_function": (("softmax",), "{} attention"),
    "generator_function": (("softmax",), "a {} output layer"),
    "position_encoding": ((False,), "position encoding"),
    "lora_layers": (([],), "LoRA weights"),
    "lora_embedding": ((False,), "LoRA weights"),
}

_TOO_OLD = "was written by an OpenNMT-py older than 0.1, whose layout of 2017 cannot be converted"
# Of the source embeddings, in those versions.
_OLD_NAMES = re.compile(r"encoder\.(embeddings\.)?(emb_luts\.0|word_lut)\.weight")


class Checkpoint(NamedTuple):
    """`weights` has those of the output layer too, as generator.weight and generator.bias."""

    options: dict[str, Any]
    weights: dict[str, Tensor]
    vocab: Any

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises a `ValueError` unless it is a model of a kind that we can run."""
        stored = load_checkpoint(path)
        _check_parts(stored)
        options = vars(stored["opt"])
        _check_supported(options)
        weights = _embedded_weights(stored) if "model" in stored else _weights_beside(path)
        if any(map(_OLD_NAMES.fullmatch, weights)):
            raise ValueError(_TOO_OLD)
        if any(".emb_luts.1." in name for name in weights):
            raise ValueError("has word features, which cover_fast does not support")
        return cls(options, weights, stored["vocab"])


def _check_parts(stored: object) -> None:
    if not isinstance(stored, dict):
        raise ValueError(f"not an OpenNMT-py checkpoint: it holds a {type(stored).__name__}")
    if stored and all(isinstance(value, Tensor) for value in stored.values()):
        raise ValueError(
            "a bare state dict, without the options and vocabularies of an OpenNMT-py checkpoint"
        )
    if "dicts" in stored and "opt" in stored:  # its vocabularies, before torchtext
        raise ValueError(_TOO_OLD)
    if "vocab" not in stored or not isinstance(stored.get("opt"), StandIn):
        keys = ", ".join(map(str, list(stored)[:8])) or "nothing"
        raise ValueError(
            f"not an OpenNMT-py checkpoint, which has opt and vocab: it has {keys:.200}"
        )


def _check_supported(options: dict[str, Any]) -> None:
    """An option that is absent is newer than the checkpoint, and so was not used."""
    for name, (supported, description) in _SUPPORTED.items():
        if (value := options.get(name)) is not None and value not in supported:
            what = description.format("Transformer" if value == "transformer" else value)
            raise ValueError(f"has {what} ({name}: {value}), which cover_fast does not support")


def _embedded_weights(stored: dict[str, Any]) -> dict[str, Tensor]:
    match stored:
        case {"model": dict(model), "generator": dict(generator)}:
            # Before 3.0 the output layer was the first of a sequence, as 0.weight and 0.bias.
            output = {f"generator.{str(k).removeprefix('0.')}": x for k, x in generator.items()}
            return {str(name): weight for name, weight in model.items()} | output
    raise ValueError("lacks the weights of the model, or of its generator")


def _weights_beside(path: Path) -> dict[str, Tensor]:
    """With `-save_format safetensors`, the weights of NAME.pt are in NAME.00.safetensors and on."""
    shards = sorted(path.parent.glob(f"{glob.escape(path.stem)}.*.safetensors"))
    if not shards:
        raise ValueError(f"has no weights, and there is no {path.stem}.00.safetensors beside it")
    for shard in shards:
        refuse_lfs_pointer(shard)
    try:
        return {k: x for shard in shards for k, x in safetensors.torch.load_file(shard).items()}
    except safetensors.SafetensorError as error:
        raise ValueError(f"its safetensors files are truncated or damaged ({error})") from None
