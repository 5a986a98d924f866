"""Residual convolutions over a sequence."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cover_fast import ops
from cover_fast.config import check_activation
from cover_fast.model.conv_options import StoresOptions
from cover_fast.ops import reference
from cover_fast.ops.arguments import check_shape, checked_lengths
from cover_fast.ops.conv import packed_conv_stack


class Convolutions(nn.ModuleList):
    """`nn.Conv1d` modules that hold the weights, and are run together by `ops.conv_stack`."""

    # Set to pin a back end, whatever `use_backend` says.
    backend: str | None = None

    @classmethod
    def build(
        cls, channels: int, layers: int, kernel_size: int, activation: str, **factory: Any
    ) -> "Convolutions":
        check_activation(activation)
        if layers < 0:
            raise ValueError(f"the number of conv layers must be at least 0, got {layers}")
        if kernel_size < 1 or kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd and positive, got {kernel_size}")
        return cls(
            nn.Conv1d(channels, channels, kernel_size, padding=kernel_size // 2, **factory)
            for _ in range(layers)
        )

    def reset_parameters(self) -> None:
        conv: Any
        for conv in self:
            conv.reset_parameters()

    def start_near_identity(self, activation: str) -> None:
        """Shrinks fresh weights until the layers together change their input by well under 1%.

        They are not set to zero, where ReLU passes no gradient.
        """
        conv: Any
        for conv in self:
            weight = conv.weight.detach().mul_(0.005 / len(self))
            # Channels in opposite pairs, so that ReLU is open in one of each whatever the input.
            weight[1::2] = -weight[:-1:2]
            # A sigmoid is a half at zero, and small only far below it.
            bias = math.log(3e-6 / len(self)) if activation == "sigmoid" else 0
            nn.init.constant_(conv.bias, bias)

    def forward(
        self, x: Tensor, lengths: Tensor | None, activation: str, causal: bool = False
    ) -> Tensor:
        """On a padded batch [B, T, C]."""
        weights, biases = self._weights(x)
        return self._run(x, weights, biases, lengths, activation, causal)

    def on_rows(self, x: Tensor, lengths: Tensor, activation: str) -> Tensor:
        """On the CPU kernel's packed rows [N, C]."""
        return packed_conv_stack(x, *self._weights(x), lengths, activation)

    def past_rows(self) -> int:
        """How many earlier inputs causal convolutions need, in all."""
        return sum(self._reaches())

    def _reaches(self) -> list[int]:
        reaches: list[int] = []
        for conv in self:
            kernel_size: tuple[int] = conv.kernel_size  # type: ignore[assignment]
            reaches.append(kernel_size[0] - 1)
        return reaches

    def stream(
        self, x: Tensor, past: Tensor | None, lengths: Tensor | None, activation: str
    ) -> tuple[Tensor, Tensor]:
        """Causally on a chunk [B, T, C], after `past` [past_rows, B, C], which holds each layer's
        last inputs. Returns the output, and the past at each sequence's own end."""
        if past is None:
            past = x.new_zeros(self.past_rows(), x.size(0), x.size(2))
        if self.past_rows() == 0:
            return self.forward(x, lengths, activation, True), past
        weights, biases = self._weights(x)
        steps = torch.ones_like(x[:, :, 0], dtype=torch.int64).sum(1)
        ends = steps if lengths is None else lengths.to(x.device)
        pasts: list[Tensor] = []
        rest = past
        for i, reach in enumerate(self._reaches()):
            joined = torch.cat([rest[:reach].transpose(0, 1).to(x.dtype), x], dim=1)
            rest = rest[reach:]
            kept = ends[:, None] + torch.arange(reach, device=x.device)
            pasts.append(reference.steps_at(joined, kept).transpose(0, 1).to(past.dtype))
            valid = None if lengths is None else ends + reach
            x = self._run(joined, [weights[i]], [biases[i]], valid, activation, True)[:, reach:]
        return x.contiguous(), torch.cat(pasts)

    def _run(
        self,
        x: Tensor,
        weights: list[Tensor],
        biases: list[Tensor],
        lengths: Tensor | None,
        activation: str,
        causal: bool,
    ) -> Tensor:
        if not torch.jit.is_scripting():
            return ops.conv_stack(
                x,
                weights,
                biases,
                lengths,
                activation=activation,
                causal=causal,
                backend=self.backend,
            )
        for weight, bias in zip(weights, biases):  # noqa: B905
            x = reference.conv_layer(x, weight, bias, lengths, activation, causal)
        return x

    def _weights(self, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        weights: list[Tensor] = []
        biases: list[Tensor] = []
        for conv in self:
            if not torch.jit.is_scripting():
                _run_hooks(conv, like)
            weight, bias = conv.weight, conv.bias
            assert isinstance(weight, Tensor)
            assert isinstance(bias, Tensor)
            weights.append(weight)
            biases.append(bias)
        return weights, biases


def _run_hooks(conv: Any, like: Tensor) -> None:
    """Pruning and the older weight norms keep a plain tensor, which a hook makes anew before each
    call of the module. A call on no sentences runs that hook."""
    if "weight" in conv.__dict__ or "bias" in conv.__dict__:
        conv(like.new_empty(0, conv.in_channels, 1))


class ConvStack(StoresOptions):
    """`num_layers` times `x = x + activation(conv1d(x))`: CoveR's top, for a GRU or anything else.

    `forward(x, lengths=None)` takes `x` [B, T, channels] and `lengths` [B], and returns
    [B, T, channels] with zeros past each length. `activation` is `relu`, `tanh` or `sigmoid`.
    With `causal`, all padding is on the left, so that no output depends on a later input, and
    `stream` takes a sequence in chunks.
    """

    causal = False  # for older pickles, which lack it

    def __init__(
        self,
        channels: int,
        num_layers: int = 3,
        *,
        kernel_size: int = 3,
        activation: str = "relu",
        causal: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.causal = causal
        self.convs = Convolutions.build(
            channels, num_layers, kernel_size, activation, device=device, dtype=dtype
        )

    def reset_parameters(self) -> None:
        self.convs.reset_parameters()

    def forward(self, x: Tensor, lengths: Tensor | Sequence[int] | None = None) -> Tensor:
        return self.convs(x, lengths, self.activation, self.causal)

    def stream(
        self, x: Tensor, past: Tensor | None = None, lengths: Tensor | Sequence[int] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The output of a causal stack on the next chunk of its sequences, and their new past.

        `past` is None at the start, and then what the last call returned. It has the shape
        [num_layers * (kernel_size - 1), B, channels].
        """
        check_streams(self.causal)
        check_shape("x", x, "B", "T", "C")
        if past is not None:
            check_shape("past", past, self.convs.past_rows(), x.size(0), x.size(2))
        if lengths is not None:
            lengths = checked_lengths(lengths, x.size(0), x.size(1))
        return self.convs.stream(x, past, lengths, self.activation)

    def extra_repr(self) -> str:
        return describe(self.activation, self.causal)


def check_streams(causal: bool) -> None:
    if not causal:
        raise ValueError("stream needs causal=True, since other convolutions look ahead")


def describe(activation: str, causal: bool) -> str:
    return f"activation={activation}, causal=True" if causal else f"activation={activation}"
