"""Residual convolutions over a sequence."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cover_fast import ops
from cover_fast.config import check_activation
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

    def forward(self, x: Tensor, lengths: Any, activation: str, *, packed: bool = False) -> Tensor:
        convs: list[Any] = list(self)
        for conv in convs:
            # Pruning and the older weight norms keep a plain tensor, which a hook makes anew before
            # each call of the module. A call on no sentences runs that hook.
            if "weight" in conv.__dict__ or "bias" in conv.__dict__:
                conv(x.new_empty(0, conv.in_channels, 1))
        weights, biases = [conv.weight for conv in convs], [conv.bias for conv in convs]
        if packed:
            return packed_conv_stack(x, weights, biases, lengths, activation)
        return ops.conv_stack(
            x, weights, biases, lengths, activation=activation, backend=self.backend
        )


class ConvStack(nn.Module):
    """`num_layers` times `x = x + activation(conv1d(x))`: CoveR's top, for a GRU or anything else.

    `forward(x, lengths=None)` takes `x` [B, T, channels] and `lengths` [B], and returns
    [B, T, channels] with zeros past each length. `activation` is `relu`, `tanh` or `sigmoid`.
    """

    def __init__(
        self,
        channels: int,
        num_layers: int = 3,
        *,
        kernel_size: int = 3,
        activation: str = "relu",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.convs = Convolutions.build(
            channels, num_layers, kernel_size, activation, device=device, dtype=dtype
        )

    def reset_parameters(self) -> None:
        self.convs.reset_parameters()

    def forward(self, x: Tensor, lengths: Tensor | Sequence[int] | None = None) -> Tensor:
        return self.convs(x, lengths, self.activation)

    def extra_repr(self) -> str:
        return f"activation={self.activation}"
