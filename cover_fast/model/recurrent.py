"""What our recurrent layers do with a call, whatever their cell."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from cover_fast.model.exporting import Exportable
from cover_fast.ops import recurrence
from cover_fast.ops.arguments import (
    check_shape,
    checked_lengths,
    is_autocasting,
    without_autocast,
)
from cover_fast.ops.cells import CELL_NUMBERS, CELLS, Cell
from cover_fast.ops.packing import Packing, present
from cover_fast.ops.tracing import is_exporting_or_transforming

Input = Tensor | PackedSequence
Lengths = Tensor | Sequence[int] | None
States = list[Tensor] | None


class Recurrent(Exportable):
    """Stands before one of torch's layers among the bases of a class, and runs in its place."""

    # Set to pin a back end, whatever `use_backend` says.
    _backend: str | None = None

    def forward(self, input: Input, hx: Any = None, lengths: Lengths = None) -> tuple[Any, Any]:
        """Returns the output and the last state, in the shapes and the kind that torch would.

        Args:
            input: [T, B, input_size], or [B, T, input_size] with `batch_first`; one sequence
                [T, input_size]; or a `PackedSequence`.
            hx: the first state, as for torch's layer.
            lengths: [B], from 0 to T, for a padded batch. The output is zero past each length, and
                the state is that at each sequence's own end.
        """
        input, states, lengths = self._checked(input, hx, lengths)
        on_kernel = self._has_kernel(input)
        if not on_kernel and lengths is None:
            return self._in_torch(input, states)
        # Neither a graph nor the meta device can know how many rows packing would give.
        if (
            not on_kernel
            and isinstance(input, Tensor)
            and (input.is_meta or is_exporting_or_transforming())
        ):
            with self._own_precision():
                output, last = self._graph_on_padded(input, states, lengths)
            return output, self._kind_of_cell().hx_of(last)
        batch = Packing(input, lengths, self.batch_first)
        rows, last = self._on_rows(batch, states, on_kernel)
        result = batch.unpack(rows)
        if isinstance(result, Tensor):
            result = self._time_major(result)
        return result, self._kind_of_cell().hx_of(last)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Under `torch.fx` this stays one node, as torch's layer does."""
        for given in (*args, *kwargs.values()):
            argument = given[0] if isinstance(given, tuple) and given else given  # as of `hx`
            if isinstance(argument, torch.fx.Proxy):
                tracer: Any = argument.tracer
                return tracer.create_proxy("call_module", tracer.path_of_module(self), args, kwargs)
        return super().__call__(*args, **kwargs)

    def _kind_of_cell(self) -> Cell:
        return CELLS[CELL_NUMBERS[self.mode]]

    def _has_kernel(self, input: Input) -> bool:
        return recurrence.has_kernel(self, _tokens_of(input), self._backend)

    def _checked(
        self, input: Input, hx: Any, lengths: Lengths
    ) -> tuple[Input, States, Tensor | None]:
        """The input and the first states in the weights' dtype, and lengths [B] on the host."""
        weight: Any = self.weight_hh_l0
        input = _like("input", input, weight)
        states = (
            None
            if hx is None
            else [_like("hx", x, weight) for x in self._kind_of_cell().states_of(hx)]
        )
        if lengths is None:
            return input, states, None
        if isinstance(input, PackedSequence):
            raise ValueError("lengths must be None for a PackedSequence, which has its own")
        axes = "T" if input.dim() == 2 else "BT" if self.batch_first else "TB"
        check_shape("input", input, *axes, self.input_size)
        if isinstance(lengths, Tensor) and not input.is_meta:
            lengths = lengths.cpu()
        if input.dim() == 2:
            lengths = torch.as_tensor(lengths, device="cpu").reshape(-1)
        batch, steps, _ = self._as_batch(input).shape
        return input, states, checked_lengths(lengths, batch, steps)

    def _on_rows(
        self, batch: Packing, states: States, on_kernel: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """The output as packed rows, and the last states in the order and shape of the input."""
        if states is not None:
            self._check_states(states, list(batch.shape))
            states = [batch.sort(state) for state in states]
        if on_kernel:
            rows, last = recurrence.run_layers(self, batch.rows, batch.lengths, states)
        else:
            rows, last = self._rows_in_torch(batch.rows, batch.lengths, states)
        return rows, [batch.unsort(state) for state in last]

    def _rows_in_torch(
        self, x: Tensor, lengths: Tensor, states: States
    ) -> tuple[Tensor, list[Tensor]]:
        """Torch takes no empty sequence. Those stand last, and keep their first states."""
        first = self._first_states(x, len(lengths), states)
        count = int(lengths.count_nonzero())
        if not count:
            return x.new_zeros(0, first[0].size(2) * (2 if self.bidirectional else 1)), first
        packed = PackedSequence(x, present(lengths).sum(1))
        output, hx = self._in_torch(packed, [state[:, :count] for state in first])
        last = self._kind_of_cell().states_of(hx)
        if count < len(lengths):
            last = [torch.cat([a, b[:, count:]], 1) for a, b in zip(last, first, strict=True)]
        return output.data, last

    def _in_torch(self, input: Input, states: States) -> tuple[Any, Any]:
        """cuDNN takes only contiguous states."""
        hx = states and self._kind_of_cell().hx_of([state.contiguous() for state in states])
        with self._own_precision():
            return super().forward(input, hx)

    def _own_precision(self) -> AbstractContextManager[object]:
        """Keeps autocast out, unless it is to float16 on a GPU.

        On many processors torch has no 16-bit layer. On a GPU it would take float16 even where
        bfloat16 was asked for, and then no loss scale keeps small gradients from vanishing.
        """
        weight: Any = self.weight_hh_l0
        if weight.is_cuda and torch.get_autocast_dtype("cuda") == torch.float16:
            return nullcontext()
        return without_autocast(weight.device)


def _tokens_of(input: Input) -> Tensor:
    return input.data if isinstance(input, PackedSequence) else input


def _like(name: str, given: Any, weight: Tensor) -> Any:
    """Only under autocast may an input or a state have another dtype than the weights."""
    x = _tokens_of(given)
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(x).__name__}")
    if x.device != weight.device:
        raise ValueError(f"{name} must be on {weight.device} like the weights, got {x.device}")
    if x.dtype == weight.dtype:
        return given
    if not (x.is_floating_point() and is_autocasting(x.device)):
        raise ValueError(f"{name} must be {weight.dtype} like the weights, got {x.dtype}")
    return given.to(weight.dtype)
