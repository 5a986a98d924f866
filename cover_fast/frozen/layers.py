"""The frozen layers. Pickles name these classes, so they stay in this module."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from cover_fast.frozen.base import FrozenLayer
from cover_fast.frozen.stack import run_stack
from cover_fast.model.conv import Convolutions
from cover_fast.ops.arguments import check_shape, integer_lengths
from cover_fast.ops.cells import CELLS, State

Lengths = Tensor | Sequence[int] | None


class FrozenLSTM(FrozenLayer):
    """What `freeze` puts in the place of an `nn.LSTM`, with the same calls and attributes.

    It is no subclass of `nn.LSTM`, since `torch.compile` refuses all of those. Its weights can be
    read, as copies.
    """

    batch_first: bool
    _lies_by_step = True

    def forward(
        self, input: Tensor | PackedSequence, hx: State | None = None, lengths: Lengths = None
    ) -> tuple[Any, State]:
        h = c = batch_sizes = ranks = None
        if hx is not None:
            h, c = (self._as_float32("hx", x) for x in CELLS[0].states_of(hx))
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

        # Torch's output lies step by step in memory, and a caller's views may rely on that.
        turned = self._lies_by_step and self.batch_first and x.dim() == 3 and x.size(0) > 1
        places = lengths, batch_sizes, ranks, self.batch_first and not turned
        x = x.transpose(0, 1) if turned else x
        y, h, c = self._as_own_dtype(*run_stack(x, h, c, self._packed, self._layout, *places))
        y = y.transpose(0, 1) if turned else y
        if isinstance(input, PackedSequence):
            return PackedSequence(y, *input[1:]), (h, c)
        return y, (h, c)

    def flatten_parameters(self) -> None:
        """There is nothing to do."""

    @property
    def all_weights(self) -> list[list[Tensor]]:
        names = self._design.shapes()
        ends = [name.removeprefix("weight_ih") for name in names if name.startswith("weight_ih")]
        kinds = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
        return [[getattr(self, x + end) for x in kinds if x + end in names] for end in ends]

    def extra_repr(self) -> str:
        original: Any = self  # which has the attributes that torch reads
        return f"{nn.LSTM.extra_repr(original)}, precision={self._design.precision}"


class _WithConvolutions(FrozenLayer):
    @property
    def convs(self) -> Convolutions:
        """Copies of the convolutions, as they were rounded."""
        design = self._design
        channels = design.directions * design.size
        convs = Convolutions.build(
            channels, design.conv_layers, design.kernel_size, design.activation, device="meta"
        )
        weights = {name: self._weight(f"convs.{name}") for name in convs.state_dict()}
        convs.load_state_dict(weights, assign=True)
        return convs.to(self._dtype).requires_grad_(False)


class FrozenCoveREncoder(FrozenLSTM, _WithConvolutions):
    """What `freeze` puts in the place of a `CoveREncoder`."""

    _lies_by_step = False


class FrozenConvStack(_WithConvolutions):
    """What `freeze` puts in the place of a `ConvStack`."""

    def forward(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        check_shape("x", x, "B", "T", self._design.size)
        if lengths is not None:
            lengths = integer_lengths(lengths).cpu()
        x = self._as_float32("x", x)
        y, _, _ = run_stack(x, None, None, self._packed, self._layout, lengths, None, None, True)
        return self._as_own_dtype(y)[0]

    def extra_repr(self) -> str:
        design = self._design
        return f"{design.size}, {design.conv_layers}, precision={self._design.precision}"
