"""Residual convolutions over a sequence."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cover_fast import ops
from cover_fast.config import check_activation
from cover_fast.ops import reference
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
        if not torch.jit.is_scripting():
            weights, biases = self._weights(x)
            return ops.conv_stack(
                x,
                weights,
                biases,
                lengths,
                activation=activation,
                causal=causal,
                backend=self.backend,
            )
        for conv in self:
            weight, bias = conv.weight, conv.bias
            assert isinstance(weight, Tensor)
            assert isinstance(bias, Tensor)
            x = reference.conv_layer(x, weight, bias, lengths, activation, causal)
        return x

    def on_rows(self, x: Tensor, lengths: Tensor, activation: str, causal: bool) -> Tensor:
        """On the CPU kernel's packed rows [N, C]."""
        return packed_conv_stack(x, *self._weights(x), lengths, activation, causal=causal)

    def _weights(self, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        convs: list[Any] = list(self)
        for conv in convs:
            # Pruning and the older weight norms keep a plain tensor, which a hook makes anew before
            # each call of the module. A call on no sentences runs that hook.
            if "weight" in conv.__dict__ or "bias" in conv.__dict__:
                conv(like.new_empty(0, conv.in_channels, 1))
        return [conv.weight for conv in convs], [conv.bias for conv in convs]


class ConvStack(nn.Module):
    """`num_layers` times `x = x + activation(conv1d(x))`: CoveR's top, for a GRU or anything else.

    `forward(x, lengths=None)` takes `x` [B, T, channels] and `lengths` [B], and returns
    [B, T, channels] with zeros past each length. `activation` is `relu`, `tanh` or `sigmoid`.
    With `causal`, all padding is on the left, so that no output depends on a later input.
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

    def extra_repr(self) -> str:
        return describe(self.activation, self.causal)


def describe(activation: str, causal: bool) -> str:
    return f"activation={activation}, causal=True" if causal else f"activation={activation}"
