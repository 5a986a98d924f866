"""The convolutional-over-recurrent encoder."""

from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from cover_fast.model.conv import Convolutions
from cover_fast.ops.arguments import check_shape, checked_lengths, is_autocasting, without_autocast
from cover_fast.ops.lstm import State, has_kernel, packed_lstm
from cover_fast.ops.packing import Packing
from cover_fast.ops.reference import keep

# The arguments of `nn.LSTM`, which it keeps as attributes.
_OPTIONS = (
    "input_size",
    "hidden_size",
    "num_layers",
    "bias",
    "batch_first",
    "dropout",
    "bidirectional",
    "proj_size",
)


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

    @classmethod
    def from_lstm(
        cls, lstm: nn.LSTM, *, conv_layers: int = 3, kernel_size: int = 3, activation: str = "relu"
    ) -> Self:
        """A copy of a trained `lstm`, under convolutions that add almost nothing at first.

        Its output starts within 1% of the LSTM's, so training goes on from where it was. The copy
        has the LSTM's options, device, dtype and mode, and weights that were frozen stay frozen.
        """
        if not isinstance(lstm, nn.LSTM):
            raise TypeError(f"lstm must be an nn.LSTM, got {type(lstm).__name__}")
        if isinstance(lstm, CoveREncoder) and len(lstm.convs):
            raise ValueError("lstm already has convolutions, which the copy would lose")
        like = next(lstm.parameters())
        encoder = cls(
            **{name: getattr(lstm, name) for name in _OPTIONS},
            device=like.device,
            dtype=like.dtype,
            conv_layers=conv_layers,
            kernel_size=kernel_size,
            activation=activation,
        )
        copies = dict(encoder.named_parameters(recurse=False))
        with torch.no_grad():
            # Pruning and the older weight norms bring their weight up to date only in a call.
            if copies.keys() & vars(lstm).keys():
                lstm(like.new_zeros(1, lstm.input_size))
            for name, copy in copies.items():
                weight = getattr(lstm, name)
                copy.copy_(weight)
                copy.requires_grad_(weight.requires_grad or not isinstance(weight, nn.Parameter))
        encoder.convs.start_near_identity(activation)
        return encoder.train(lstm.training)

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
        tokens = input.data if isinstance(input, PackedSequence) else input
        weight: Any = self.weight_hh_l0
        _check_like("input", tokens, weight)
        if lengths is not None:
            if isinstance(input, PackedSequence):
                raise ValueError("lengths must be None for a PackedSequence, which has its own")
            axes = "T" if input.dim() == 2 else "BT" if self.batch_first else "TB"
            check_shape("input", input, *axes, self.input_size)
            if isinstance(lengths, Tensor) and not input.is_meta:
                lengths = lengths.cpu()  # packing needs them there
            if input.dim() == 2:
                lengths = torch.as_tensor(lengths, device="cpu").reshape(-1)
        if hx is not None:
            hx = _checked_state(hx, weight)
        if not has_kernel(self, tokens, weight, self.convs.backend):
            return self._forward_in_torch(input, hx, lengths)

        batch = Packing(input, lengths, self.batch_first)
        if hx is not None:
            for i, state in enumerate(hx):
                expected: Any = self._state_shape(*batch.shape)[i]
                self.check_hidden_size(state, expected, f"Expected hidden[{i}] size {{}}, got {{}}")
            hx = batch.sort(hx[0]), batch.sort(hx[1])
        x, (h, c) = packed_lstm(self, batch.rows.float(), batch.lengths, hx)
        x = self.convs(x, batch.lengths, self.activation, packed=True)
        return batch.unpack(x), (batch.unsort(h), batch.unsort(c))

    def _forward_in_torch(
        self,
        input: Tensor | PackedSequence,
        hx: State | None,
        lengths: Tensor | Sequence[int] | None,
    ) -> tuple[Any, State]:
        """The same with torch's own LSTM, and the convolutions on a padded batch."""
        if isinstance(input, PackedSequence):
            return self._forward_packed(input, hx)

        if input.dim() == 2 and lengths is not None:
            batch_hx = None if hx is None else (hx[0][:, None], hx[1][:, None])
            output, (h, c) = self._forward_padded(input[None], batch_hx, lengths)
            return output[0], (h[:, 0], c[:, 0])

        def flip(x: Tensor) -> Tensor:
            return x if self.batch_first or x.dim() != 3 else x.transpose(0, 1)

        if lengths is not None:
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
        lengths = checked_lengths(lengths, batch, steps)
        if hx is None:
            h, c = map(next(self.parameters()).new_zeros, self._state_shape(batch))
            hx = h, c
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
        weight = next(self.parameters())
        device = weight.device
        # Autocast is kept out, since on many processors torch has no 16-bit LSTM, and on a GPU it
        # would take float16 even where bfloat16 was asked for.
        if is_autocasting(device) and (
            weight.is_cpu or torch.get_autocast_dtype(device.type) != torch.float16
        ):
            with without_autocast(device):
                return super().forward(input.to(weight.dtype), hx)
        return super().forward(input, hx)

    def _state_shape(self, *batch: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Of h and of c."""
        leading = self.num_layers * (2 if self.bidirectional else 1), *batch
        return (*leading, self.proj_size or self.hidden_size), (*leading, self.hidden_size)


def _check_like(name: str, x: Tensor, weight: Tensor) -> None:
    """Only under autocast may `x` have another dtype than the weights."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(x).__name__}")
    if x.device != weight.device:
        raise ValueError(f"{name} must be on {weight.device} like the weights, got {x.device}")
    if x.dtype != weight.dtype and not (x.is_floating_point() and is_autocasting(x.device)):
        raise ValueError(f"{name} must be {weight.dtype} like the weights, got {x.dtype}")


def _checked_state(hx: State, weight: Tensor) -> State:
    if len(hx) != 2 or not all(isinstance(x, Tensor) for x in hx):
        raise TypeError(f"hx must be a pair of tensors (h_0, c_0), got {type(hx).__name__}")
    for x in hx:
        _check_like("hx", x, weight)
    return hx[0].to(weight.dtype), hx[1].to(weight.dtype)
