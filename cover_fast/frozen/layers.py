"""The frozen layers. Pickles name these classes, so they stay in this module."""

from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from cover_fast.frozen.base import FrozenLayer
from cover_fast.frozen.read_only import ReadOnlyConv, ReadOnlyConvolutions
from cover_fast.frozen.stack import run
from cover_fast.model.conv import Convolutions, check_streams
from cover_fast.model.recurrent import Input, Lengths
from cover_fast.ops.arguments import check_shape, integer_lengths
from cover_fast.ops.cells import CELL_NUMBERS, CELLS, Cell
from cover_fast.ops.libraries import CPU


class _WithCell(FrozenLayer):
    def _kind_of_cell(self) -> Cell:
        return CELLS[CELL_NUMBERS[self._stack.cell]]

    def _h_and_c(self, cell: Cell, hx: Any) -> tuple[Tensor | None, Tensor | None]:
        if hx is None:
            return None, None
        if cell.states == 1:
            return self._as_float32("hx", hx), None
        h, c = cell.states_of(hx)
        return self._as_float32("hx", h), self._as_float32("hx", c)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, precision={self._stack.precision}"


class FrozenRecurrent(_WithCell):
    """What `freeze` makes of an `nn.LSTM` or an `nn.GRU`."""

    batch_first: bool
    _is_time_major = True  # in memory, as torch's output is. A caller's views may rely on that

    def forward(self, input: Input, hx: Any = None, lengths: Lengths = None) -> tuple[Any, Any]:
        batch_sizes = ranks = None
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError("lengths must be None for a PackedSequence, which has its own")
            x, batch_sizes, _, ranks = input
        else:
            x = input
        x = self._as_float32("input", x)
        if lengths is not None:
            lengths = integer_lengths(lengths).cpu()
            lengths = lengths.reshape(-1) if x.dim() == 2 else lengths

        turned = self._is_time_major and self.batch_first and x.dim() == 3 and x.size(0) > 1
        places = lengths, batch_sizes, ranks, self.batch_first and not turned
        x = x.transpose(0, 1) if turned else x
        cell = self._kind_of_cell()
        h, c = self._h_and_c(cell, hx)
        results = run(CPU.ops.run_stack.default, x, h, c, self._packed, self._layout, *places)
        y, *states = self._as_own_dtype(results)
        y = y.transpose(0, 1) if turned else y
        output = PackedSequence(y, *input[1:]) if isinstance(input, PackedSequence) else y
        return output, cell.hx_of(states)

    def flatten_parameters(self) -> None:
        """There is nothing to do."""

    @property
    def all_weights(self) -> list[list[Tensor]]:
        kinds = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: 4 if self._stack.bias else 2]
        return [[self._copy_of(kind + end) for kind in kinds] for end in self._stack.suffixes()]


FrozenLSTM = FrozenRecurrent  # its name in pickles of format 1


class FrozenCell(_WithCell):
    """What `freeze` makes of an `nn.LSTMCell` or an `nn.GRUCell`."""

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        cell, x = self._kind_of_cell(), self._as_float32("input", input)
        h, c = self._h_and_c(cell, hx)
        results = run(CPU.ops.run_cell.default, x, h, c, self._packed, self._layout)
        return cell.hx_of(self._as_own_dtype(results))


class _WithConvolutions(FrozenLayer):
    @property
    def convs(self) -> Convolutions:
        """Copies of the convolutions, as they were rounded."""
        return ReadOnlyConvolutions(
            ReadOnlyConv(self._copy_of(f"convs.{i}.weight"), self._copy_of(f"convs.{i}.bias"))
            for i in range(self._stack.conv_layers)
        )


class FrozenCoveREncoder(FrozenRecurrent, _WithConvolutions):
    """What `freeze` makes of a `CoveREncoder`."""

    _is_time_major = False


class FrozenConvStack(_WithConvolutions):
    """What `freeze` makes of a `ConvStack`."""

    def forward(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        return self._run(x, None, lengths)[0]

    def stream(
        self, x: Tensor, past: Tensor | None = None, lengths: Lengths = None
    ) -> tuple[Tensor, Tensor]:
        check_streams(self._stack.causal)
        return self._run(x, past, lengths)

    def _run(self, x: Tensor, past: Tensor | None, lengths: Lengths) -> tuple[Tensor, Tensor]:
        config = self._stack
        check_shape("x", x, "B", "T", config.size)
        if past is not None:
            check_shape(
                "past", past, config.conv_layers * (config.kernel_size - 1), len(x), config.size
            )
            past = self._as_float32("past", past)
        if lengths is not None:
            lengths = integer_lengths(lengths).cpu()
        arguments = self._as_float32("x", x), None, past, self._packed, self._layout, lengths
        y, _, past = self._as_own_dtype(
            run(CPU.ops.run_stack.default, *arguments, None, None, True)
        )
        return y, past

    def extra_repr(self) -> str:
        return f"{self._stack.size}, {self._stack.conv_layers}, precision={self._stack.precision}"
