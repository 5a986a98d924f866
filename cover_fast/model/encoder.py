"""The convolutional-over-recurrent encoder."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from cover_fast.model.conv import Convolutions
from cover_fast.ops.arguments import check_shape, checked_lengths, is_autocasting, without_autocast
from cover_fast.ops.lstm import State, run_packed
from cover_fast.ops.recurrent import primitives_for
from cover_fast.ops.reference import keep


class CoveREncoder(nn.LSTM):
    """An `nn.LSTM` with residual convolutions over its outputs.

    It takes `nn.LSTM`'s arguments, and then the number of convolutions, their odd width and their
    activation (`relu`, `tanh` or `sigmoid`). Its state dict is `nn.LSTM`'s plus `convs.{i}.weight`
    and `convs.{i}.bias`.

    The convolutions look ahead, so it is not causal: a padded batch needs `lengths` or packing, and
    a sequence cannot be fed in chunks.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        conv_layers: int = 3,
        kernel_size: int = 3,
        activation: str = "relu",
    ) -> None:
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        options = (num_layers, bias, batch_first, dropout, bidirectional, proj_size)
        super().__init__(input_size, hidden_size, *options, **factory)
        self.activation = activation
        self.output_size = (proj_size or hidden_size) * (2 if bidirectional else 1)
        self.convs = Convolutions.build(
            self.output_size, conv_layers, kernel_size, activation, **factory
        )

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if hasattr(self, "convs"):  # nn.LSTM's constructor comes here before they exist
            self.convs.reset_parameters()

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self.activation}"

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: State | None = None,
        *,
        lengths: Tensor | Sequence[int] | None = None,
    ) -> tuple[Any, State]:
        """Returns `output, (h_n, c_n)`, in the shapes and the kind that `nn.LSTM` would.

        Args:
            input: [T, B, input_size], or [B, T, input_size] with `batch_first`; one sequence
                [T, input_size]; or a `PackedSequence`.
            hx: the first states, as for `nn.LSTM`.
            lengths: [B], from 0 to T, for a padded batch. The output is zero past each length, and
                the states are those at each sentence's own end.
        """
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError("lengths must be None for a PackedSequence, which has its own")
            return self._forward_packed(input, hx)

        if input.dim() == 2 and lengths is not None:
            check_shape("input", input, "T", self.input_size)
            batch_hx = None if hx is None else (hx[0][:, None], hx[1][:, None])
            lengths = torch.as_tensor(lengths).reshape(-1)
            output, (h, c) = self._forward_padded(input[None], batch_hx, lengths)
            return output[0], (h[:, 0], c[:, 0])

        def flip(x: Tensor) -> Tensor:
            return x if self.batch_first or x.dim() != 3 else x.transpose(0, 1)

        if lengths is not None:
            check_shape("input", input, *("BT" if self.batch_first else "TB"), self.input_size)
            output, state = self._forward_padded(flip(input), hx, lengths)
        else:
            output, state = self._recur(input, hx)
            if output.dim() == 2:
                return self.convs(output[None], None, self.activation)[0], state
            output = self.convs(flip(output), None, self.activation)
        return flip(output).contiguous(), state

    def _forward_packed(
        self, input: PackedSequence, hx: State | None
    ) -> tuple[PackedSequence, State]:
        output, state = self._recur(input, hx)
        if len(self.convs):
            in_sorted_order = PackedSequence(output.data, output.batch_sizes)
            padded, lengths = pad_packed_sequence(in_sorted_order, batch_first=True)
            padded = self.convs(padded, lengths, self.activation)
            output = output._replace(data=pack_padded_sequence(padded, lengths, True).data)
        return output, state

    def _forward_padded(
        self, x: Tensor, hx: State | None, lengths: Tensor | Sequence[int]
    ) -> tuple[Tensor, State]:
        """On `x` [B, T, input_size]."""
        batch, steps, _ = x.shape
        if isinstance(lengths, Tensor) and not x.is_meta:
            lengths = lengths.cpu()  # packing needs them there
        lengths = checked_lengths(lengths, batch, steps)
        hx = self._zero_state(batch) if hx is None else hx
        if batch == 0 or steps == 0 or x.is_meta:
            return x.new_zeros(batch, steps, self.output_size), hx

        # Packing refuses an empty sentence, so one runs for a step on zeros and is then undone.
        present = None if lengths.all() else (lengths > 0).to(x.device)[:, None]
        packed = pack_padded_sequence(keep(x, present), lengths.clamp(min=1), True, False)
        output, (h, c) = self._recur(packed, hx)
        if present is not None:
            h, c = h.where(present, hx[0]), c.where(present, hx[1])
        padded, _ = pad_packed_sequence(output, batch_first=True)
        if padded.size(1) < steps:
            padded = F.pad(padded, (0, 0, 0, steps - padded.size(1)))
        return self.convs(padded, lengths, self.activation), (h, c)

    def _recur(self, input: Tensor | PackedSequence, hx: State | None) -> tuple[Any, State]:
        weight = self.weight_hh_l0
        assert isinstance(weight, Tensor)
        if not weight.is_cpu or weight.dtype != torch.float32:
            return super().forward(input, hx)  # cuDNN serves on a GPU

        # Under autocast the states stay float32: on many processors torch has no 16-bit LSTM.
        if is_autocasting(weight.device):
            input, hx = input.float(), None if hx is None else (hx[0].float(), hx[1].float())
        if isinstance(input, PackedSequence) and input.data.is_cpu and not self.proj_size:
            primitives = primitives_for(weight, self.convs.backend)
            if primitives is not None and primitives.cpu is not None:
                hx = self._zero_state(int(input.batch_sizes[0])) if hx is None else hx
                return run_packed(primitives, self, input, hx)
        with without_autocast(weight.device):
            return super().forward(input, hx)

    def _zero_state(self, batch: int) -> State:
        weight = next(self.parameters())
        layers = self.num_layers * (2 if self.bidirectional else 1)
        h = weight.new_zeros(layers, batch, self.proj_size or self.hidden_size)
        return h, weight.new_zeros(layers, batch, self.hidden_size)
