"""`nn.LSTM` on our kernels."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from cover_fast.ops.arguments import (
    check_shape,
    check_state,
    checked_lengths,
    is_autocasting,
    without_autocast,
)
from cover_fast.ops.lstm import State, has_kernel, packed_lstm
from cover_fast.ops.packing import Packing
from cover_fast.ops.padded_lstm import padded_lstm
from cover_fast.ops.reference import keep
from cover_fast.ops.tracing import is_exporting


class LSTM(nn.LSTM):
    """`nn.LSTM`, with its arguments, attributes and state dict, on our kernels.

    They serve float32 on the CPU, forward and backward. With `proj_size`, in other dtypes, on a GPU
    and in any export, this is torch's own LSTM. It also takes a padded batch with its `lengths`.
    """

    # TorchScript compiles these in the place of `forward`, one for each kind of input.
    __overloads__ = {"forward": ["_scripted_padded", "_scripted_packed"]}  # noqa: RUF012

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: State | None = None,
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
            lengths = self._lengths_of(input, lengths)
        if hx is not None:
            hx = _checked_state(hx, weight)
        if has_kernel(self, tokens, weight, self._pinned_backend()):
            return self._forward_on_kernel(input, hx, lengths)
        if isinstance(input, PackedSequence):
            output, state = self._recur(input, hx)
            return self._top_packed(output), state
        return self._forward_in_torch(input, hx, lengths)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Under `torch.fx` this stays one node, as `nn.LSTM` does."""
        for given in (*args, *kwargs.values()):
            argument = given[0] if isinstance(given, tuple) and given else given  # as of `hx`
            if isinstance(argument, torch.fx.Proxy):
                tracer: Any = argument.tracer
                return tracer.create_proxy("call_module", tracer.path_of_module(self), args, kwargs)
        return super().__call__(*args, **kwargs)

    def flatten_parameters(self) -> None:
        """Also in bfloat16, which torch passes over, though cuDNN would repack it at every call.

        The layout depends only on an element's size, so the weights go through as float16.
        """
        weights = self.parameters(recurse=False)
        disguised = [w for w in weights if w.is_cuda and w.dtype == torch.bfloat16]
        for weight in disguised:
            weight.data = weight.data.view(torch.float16)
        try:
            super().flatten_parameters()
        finally:
            for weight in disguised:
                weight.data = weight.data.view(torch.bfloat16)

    # What a subclass runs over the LSTM's outputs, in each of their three forms.

    def _top_rows(self, rows: Tensor, lengths: Tensor) -> Tensor:
        """On the CPU kernel's packed rows."""
        return rows

    def _top_padded(self, output: Tensor, lengths: Tensor | None) -> Tensor:
        """On [B, T, C]."""
        return output

    def _top_packed(self, output: PackedSequence) -> PackedSequence:
        return output

    def _laid_out(self, output: Tensor) -> Tensor:
        """Step by step in memory, as torch's output lies. A caller's views may rely on that."""
        if self.batch_first and output.dim() == 3:
            return output.transpose(0, 1).contiguous().transpose(0, 1)
        return output.contiguous()

    def _pinned_backend(self) -> str | None:
        """The one that this layer is pinned to, if any."""
        return None

    def _lengths_of(
        self, input: Tensor | PackedSequence, lengths: Tensor | Sequence[int]
    ) -> Tensor | Sequence[int]:
        if isinstance(input, PackedSequence):
            raise ValueError("lengths must be None for a PackedSequence, which has its own")
        axes = "T" if input.dim() == 2 else "BT" if self.batch_first else "TB"
        check_shape("input", input, *axes, self.input_size)
        if isinstance(lengths, Tensor) and not input.is_meta:
            lengths = lengths.cpu()  # packing needs them there
        if input.dim() == 2:
            return torch.as_tensor(lengths, device="cpu").reshape(-1)
        return lengths

    def _forward_on_kernel(
        self,
        input: Tensor | PackedSequence,
        hx: State | None,
        lengths: Tensor | Sequence[int] | None,
    ) -> tuple[Any, State]:
        batch = Packing(input, lengths, self.batch_first)
        if hx is not None:
            self._check_state_shapes(hx, list(batch.shape))
            hx = batch.sort(hx[0]), batch.sort(hx[1])
        x, (h, c) = packed_lstm(self, batch.rows.float(), batch.lengths, hx)
        x = self._top_rows(x, batch.lengths)
        output = batch.unpack(x)
        if isinstance(output, Tensor):
            output = self._laid_out(output)
        return output, (batch.unsort(h), batch.unsort(c))

    def _forward_in_torch(
        self, input: Tensor, hx: State | None, lengths: Tensor | Sequence[int] | None
    ) -> tuple[Tensor, State]:
        if lengths is None:
            output, state = self._recur(input, hx)
            return self._as_given(self._top_padded(self._as_batch(output), None), input), state
        x = self._as_batch(input)
        lengths = checked_lengths(lengths, x.size(0), x.size(1))
        first = self._first_state(input, hx)
        if is_exporting():
            weights: list[Tensor] = [weight for layer in self.all_weights for weight in layer]
            output, state = self._masked(x, first, lengths.to(x.device), weights)
        else:
            output, state = self._packed(x, first, lengths)
        output = self._top_padded(output, lengths)
        return self._as_given(output, input), _unbatched_like(state, input)

    def _packed(self, x: Tensor, hx: State, lengths: Tensor) -> tuple[Tensor, State]:
        """The LSTM on `x` [B, T, input_size], by way of a `PackedSequence`."""
        batch, steps, _ = x.shape
        if batch == 0 or steps == 0 or x.is_meta:
            width = (self.proj_size or self.hidden_size) * (2 if self.bidirectional else 1)
            return x.new_zeros(batch, steps, width), hx

        # Packing refuses an empty sentence, so one runs for a step on zeros and is then undone.
        present = None if lengths.all() else (lengths > 0).to(x.device)[:, None]
        packed = pack_padded_sequence(keep(x, present), lengths.clamp(min=1), True, False)
        output, (h, c) = self._recur(packed, hx)
        if present is not None:
            h, c = h.where(present, hx[0]), c.where(present, hx[1])
        padded = keep(pad_packed_sequence(output, batch_first=True)[0], present)
        if padded.size(1) < steps:
            padded = F.pad(padded, (0, 0, 0, steps - padded.size(1)))
        return padded, (h, c)

    def _masked(
        self, x: Tensor, hx: State, lengths: Tensor, weights: list[Tensor]
    ) -> tuple[Tensor, State]:
        """The same in shapes that do not depend on the lengths' values, as an export needs."""
        directions = 2 if self.bidirectional else 1
        dropout = self.dropout if self.training else 0.0
        return padded_lstm(x, hx, lengths, weights, self.num_layers, directions, dropout)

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

    @property
    def _overloads(self) -> None:
        """TorchScript compiles every property, and so the two methods that this one names.

        With `torch.jit.export` on them, tracing would script the layer too, hooks and all.
        """
        if torch.jit.is_scripting():
            x = torch.empty(0)
            self._scripted_padded(x)
            self._scripted_packed(PackedSequence(x, x, None, None))

    def _scripted_padded(
        self, input: Tensor, hx: State | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, State]:
        x, first = self._as_batch(input), self._first_state(input, hx)
        weights: list[Tensor] = self._flat_weights  # type: ignore[assignment]
        if lengths is None:
            self.check_input(x, None)
            options = self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
            output, h, c = torch.lstm(x, [first[0], first[1]], weights, *options, True)
        else:
            lengths = lengths.reshape(-1).to(x.device).clamp(0, x.size(1))
            output, (h, c) = self._masked(x, first, lengths, weights)
        output = self._top_padded(output, lengths)
        return self._as_given(output, input), _unbatched_like((h, c), input)

    def _scripted_packed(
        self, input: PackedSequence, hx: State | None = None
    ) -> tuple[PackedSequence, State]:
        x, batch_sizes, order, ranks = input
        if hx is None:
            hx = self._zero_state(x, int(batch_sizes[0]))
        self.check_forward_args(x, hx, batch_sizes)
        h, c = self.permute_hidden(hx, order)
        weights: list[Tensor] = self._flat_weights  # type: ignore[assignment]
        options = self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        y, h, c = torch.lstm(x, batch_sizes, [h, c], weights, *options)
        output = PackedSequence(y, batch_sizes, order, ranks)
        return self._top_packed(output), self.permute_hidden((h, c), ranks)

    def _as_batch(self, x: Tensor) -> Tensor:
        """From the layer's form to [B, T, C]."""
        if x.dim() == 2:
            return x[None]
        return x if self.batch_first else x.transpose(0, 1)

    def _as_given(self, output: Tensor, input: Tensor) -> Tensor:
        """And back, to the form of `input`."""
        if input.dim() == 2:
            return output[0]
        return self._laid_out(output if self.batch_first else output.transpose(0, 1))

    def _first_state(self, input: Tensor, hx: State | None) -> State:
        """With a batch axis, whether or not `input` has one."""
        batch = self._as_batch(input).size(0)
        if hx is None:
            return self._zero_state(input, batch)
        if input.dim() == 2:
            hx = hx[0][:, None], hx[1][:, None]
        self._check_state_shapes(hx, [batch])
        return hx

    def _zero_state(self, like: Tensor, batch: int) -> State:
        h_shape, c_shape = self._state_shapes([batch])
        if not torch.jit.is_scripting():  # where a weight that is read by name cannot be frozen
            like = self.weight_hh_l0  # type: ignore[assignment]
        return like.new_zeros(h_shape), like.new_zeros(c_shape)

    def _state_shapes(self, batch: list[int]) -> tuple[list[int], list[int]]:
        """Of h and of c."""
        leading = [self.num_layers * (2 if self.bidirectional else 1)] + batch  # noqa: RUF005
        h_size = self.proj_size if self.proj_size > 0 else self.hidden_size
        return leading + [h_size], leading + [self.hidden_size]  # noqa: RUF005

    def _check_state_shapes(self, hx: State, batch: list[int]) -> None:
        h_shape, c_shape = self._state_shapes(batch)
        _check_state_shape(0, hx[0], h_shape)
        _check_state_shape(1, hx[1], c_shape)


def _check_state_shape(index: int, state: Tensor, expected: list[int]) -> None:
    if list(state.shape) != expected:
        sizes = ", ".join([str(size) for size in expected])
        raise RuntimeError(f"Expected hidden[{index}] size ({sizes}), got {list(state.shape)}")


def _unbatched_like(state: State, input: Tensor) -> State:
    return (state[0][:, 0], state[1][:, 0]) if input.dim() == 2 else state


def _check_like(name: str, x: Tensor, weight: Tensor) -> None:
    """Only under autocast may `x` have another dtype than the weights."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(x).__name__}")
    if x.device != weight.device:
        raise ValueError(f"{name} must be on {weight.device} like the weights, got {x.device}")
    if x.dtype != weight.dtype and not (x.is_floating_point() and is_autocasting(x.device)):
        raise ValueError(f"{name} must be {weight.dtype} like the weights, got {x.dtype}")


def _checked_state(hx: State, weight: Tensor) -> State:
    check_state(hx)
    for x in hx:
        _check_like("hx", x, weight)
    return hx[0].to(weight.dtype), hx[1].to(weight.dtype)
