"""The translation model: CoveR and the systems that it is compared with."""

import re
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cover_fast.config import CONV_OPTIONS_KEY, PAD, START, ModelConfig
from cover_fast.model.decoder import BaseDecoder, Decoder
from cover_fast.model.encoder import CoveREncoder
from cover_fast.model.luong import LuongDecoder
from cover_fast.model.state import DecoderState, Memory
from cover_fast.ops.arguments import check_shape
from cover_fast.ops.cells import State
from cover_fast.ops.dropout import dropped

DECODERS: dict[str, type[BaseDecoder]] = {"bahdanau": Decoder, "luong": LuongDecoder}

# Biases of the input, forget, cell and output gates that keep a signal's scale and its detail.
_PASSING_GATES = 0.5, -3.0, 0.0, 0.5


class Bridge(nn.Module):
    """Makes the decoder's first state from all of the encoder's final states."""

    relu = False  # for a pickle that is older than this attribute

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.size = config.hidden_size
        self.relu = config.bridge_activation == "relu"
        sizes = config.encoder_layers * config.memory_size, config.decoder_layers * self.size
        self.h, self.c = nn.Linear(*sizes), nn.Linear(*sizes)

    def forward(self, state: State) -> State:
        activation = torch.relu if self.relu else torch.tanh
        h, c = (
            activation(layer(x.transpose(0, 1).flatten(1))).unflatten(1, (-1, self.size))
            for layer, x in zip((self.h, self.c), state, strict=True)
        )
        return h.transpose(0, 1), c.transpose(0, 1)


class _SkipInitialisation(TorchFunctionMode):
    """A random draw on the meta device does nothing, but imports torch's compiler to do it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return kwargs["tensor"]
        return func(*args, **(kwargs or {}))


class Seq2Seq(nn.Module):
    """An encoder and an attention decoder, as a `ModelConfig` describes them.

    Sentences are rows of ids, padded at the end with 0. A target ends with the end token, 3, and
    has no start token: the model supplies that.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(config.source_vocab_size, config.embedding_size)
        self.dropout = nn.Dropout(config.dropout)
        gaps = config.encoder_layers - 1
        self.encoder = CoveREncoder(
            config.embedding_size,
            config.encoder_size,
            config.encoder_layers,
            batch_first=True,
            # Shared out among the layers, so that a deep encoder gets no more noise in all.
            dropout=config.dropout / gaps if gaps else 0,
            bidirectional=config.bidirectional,
            conv_layers=config.conv_layers,
            kernel_size=config.kernel_size,
            activation=config.activation,
        )
        self.bridge = Bridge(config) if config.has_bridge else None
        self.decoder = DECODERS[config.decoder](config)
        self.reset_parameters()

    @classmethod
    def skeleton(cls, config: ModelConfig) -> "Seq2Seq":
        """The model on the meta device: shapes without weights."""
        with torch.device("meta"), _SkipInitialisation():
            return cls(config)

    @property
    def has_own_decoder(self) -> bool:
        """Whether the decoder has been replaced by one of another class than the config names."""
        return type(self.decoder) is not DECODERS[self.config.decoder]

    def weights(self) -> dict[str, Tensor]:
        """The state dict, less what the config says already."""
        return {
            key: x for key, x in self.state_dict().items() if not key.endswith(CONV_OPTIONS_KEY)
        }

    def reset_parameters(self) -> None:
        """Starts each layer so that it keeps the scale of its input, and the convolutions small."""
        for name, parameter in self.named_parameters():
            if "bias" in name:
                nn.init.zeros_(parameter)
            elif parameter is self.decoder.output_matrix:
                nn.init.normal_(parameter, std=parameter.size(1) ** -0.5)
            elif name.endswith("embedding.weight"):
                nn.init.normal_(parameter)
            elif name.endswith(".v"):
                nn.init.normal_(parameter, std=2 * len(parameter) ** -0.5)
            else:
                gain = 0.3 if ".convs." in name else 1
                # Half-open gates and tanh shrink an LSTM's signal, which a deep stack would lose.
                if name.startswith("encoder.weight_ih") and "_l0" not in name:
                    gain = 3
                nn.init.normal_(parameter, std=gain * parameter[0].numel() ** -0.5)
        # A half-open forget gate blends each position with the last, and five such layers blur a
        # sentence past what attention can tell apart. So those above the second start with it shut.
        for name, bias in self.encoder.named_parameters():
            if (layer := re.match(r"bias_ih_l(\d+)", name)) and int(layer[1]) >= 2:
                for gate, value in zip(bias.detach().chunk(4), _PASSING_GATES, strict=True):
                    nn.init.constant_(gate, value)

    def encode(self, source: Tensor) -> tuple[Memory, State]:
        """The memory of `source` [B, S], and the decoder's first state [L, B, H]."""
        _check_ids("source", source, "B", self.config.source_vocab_size)
        lengths = _lengths(source)
        embedded = dropped(self.dropout, self.embedding(source))
        values, state = self.encoder(embedded, lengths=lengths)
        state = state if self.bridge is None else self.bridge(state)
        return self.decoder.memory(values, lengths), self.decoder.first_state(state)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """From ids [B, S] and [B, T], logits [B, T, V], of which [:, t] predicts `target[:, t]`."""
        _check_ids("target", target, len(source), self.config.target_vocab_size)
        memory, (h, c) = self.encode(source)
        zeros = memory.values.new_zeros(len(source), 1, self.config.feature_size)
        state = DecoderState(h[:, :, None].unbind(), c[:, :, None].unbind(), zeros)
        steps = [zeros[:, :0]]
        for previous in _shifted(target).unbind(1):
            steps.append(self.decoder.advance(previous[:, None], state, memory)[0])
        return self.decoder.logits(torch.cat(steps, dim=1))

    def loss(self, source: Tensor, target: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """The mean cross-entropy of the tokens of `target` [B, T], given `source` [B, S].

        It equals the loss of `forward`'s logits, in much less time and memory.
        """
        _check_ids("source", source, "B", self.config.source_vocab_size)
        _check_ids("target", target, len(source), self.config.target_vocab_size)
        if not 0 <= label_smoothing <= 1:
            raise ValueError(f"label_smoothing must be between 0 and 1, got {label_smoothing}")
        if (fused_loss := self.decoder.fused_loss(self.encoder.convs.backend)) is not None:
            lengths, order = _lengths(target).sort(descending=True, stable=True)
            lengths = lengths.cpu()
            count = int(lengths.sum())
            if not count:
                raise ValueError("target must hold at least one token that is not padding")
            # Padding inside a sentence is left to the plain way, which ignores it.
            if count == int(target.count_nonzero()):
                lengths = lengths[lengths > 0]
                rows = order[: len(lengths)]
                source, target = source[rows], target[rows].long()
                tokens = torch.stack([_shifted(target), target], dim=2)
                return fused_loss(*self.encode(source), tokens, lengths, label_smoothing) / count
        logits, flat = self(source, target).flatten(0, 1), target.flatten().long()
        return F.cross_entropy(logits, flat, ignore_index=PAD, label_smoothing=label_smoothing)


def pad_ids(sentences: Sequence[Sequence[int]], device: torch.device | str = "cpu") -> Tensor:
    width = max(map(len, sentences))
    rows = [[*sentence, *[PAD] * (width - len(sentence))] for sentence in sentences]
    return torch.tensor(rows, dtype=torch.int64, device=device)


def _lengths(ids: Tensor) -> Tensor:
    """Up to each row's last token that is not padding."""
    return ((ids != PAD).flip(1).cumsum(1) > 0).sum(1)


def _shifted(target: Tensor) -> Tensor:
    return F.pad(target, (1, 0), value=START)[:, :-1]


def _check_ids(name: str, ids: Tensor, batch: int | str, vocabulary: int) -> None:
    check_shape(name, ids, batch, "T")
    if ids.dtype not in (torch.int64, torch.int32):
        raise ValueError(f"{name} must hold int64 or int32 ids, got {ids.dtype}")
    if ids.is_cpu and ids.numel() and not torch.compiler.is_compiling():
        for extreme in map(int, ids.aminmax()):
            if not 0 <= extreme < vocabulary:
                raise ValueError(
                    f"{name} has the id {extreme}, outside a vocabulary of {vocabulary}"
                )
