"""The native stack of recurrent layers and convolutions: its description, and its ops' rules."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from cover_fast.config import ACTIVATIONS
from cover_fast.ops.cells import CELL_NUMBERS, CELLS
from cover_fast.ops.libraries import CPU
from cover_fast.ops.tracing import is_exporting_or_transforming

PRECISIONS = "float32", "float16", "int8"
# A factor for each feature of the input. The weights of a `scaled` matrix are divided by it.
INPUT_SCALE = "input_scale"
NO_EXPORT = (
    "a frozen layer cannot be exported, scripted or differentiated, and takes no transform of "
    "torch.func: use the original model for that"
)


class Matrix(NamedTuple):
    name: str  # in a state dict
    shape: tuple[int, ...]
    precision: str
    bias: str | None  # its name
    scaled: bool = False


class StackConfig(NamedTuple):
    """What a stack computes, on any processor. Convolutions alone have no `recurrent_layers`."""

    precision: str
    input_size: int
    size: int
    recurrent_layers: int = 0
    directions: int = 1
    bias: bool = True  # of the recurrent layers
    conv_layers: int = 0
    kernel_size: int = 1
    activation: str = "relu"
    causal: bool = False
    cell: str = "LSTM"
    single_step: bool = False

    def matrices(self) -> list[Matrix]:
        """In the order of the native stack, and in the precisions that it gives them."""
        first = others = self.precision
        if self.precision == "int8":
            first = "int16"
            others = "int8" if self.recurrent_layers else "float16"
        width = self.directions * self.size
        gates = CELLS[CELL_NUMBERS[self.cell]].gates * self.size
        found = []
        for i, end in enumerate(self.suffixes()):
            bias_ih, bias_hh = (f"bias_ih{end}", f"bias_hh{end}") if self.bias else (None, None)
            matrix = Matrix(f"weight_ih{end}", (gates, width), others, bias_ih)
            if i < self.directions:
                shape = gates, self.input_size
                matrix = Matrix(matrix.name, shape, first, bias_ih, self.scales_input)
            found += [matrix, Matrix(f"weight_hh{end}", (gates, self.size), others, bias_hh)]
        window = width, width, self.kernel_size
        for i in range(self.conv_layers):
            found.append(Matrix(f"convs.{i}.weight", window, others, f"convs.{i}.bias"))
        return found

    def suffixes(self) -> list[str]:
        """Of the weights' names, for each direction of each recurrent layer."""
        if self.single_step:
            return [""]
        ways = ("", "_reverse")[: self.directions]
        return [f"_l{layer}{way}" for layer in range(self.recurrent_layers) for way in ways]

    @property
    def scales_input(self) -> bool:
        return self.precision == "int8" and self.recurrent_layers > 0

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of all weights and biases, by name."""
        found = {}
        for matrix in self.matrices():
            found[matrix.name] = matrix.shape
            if matrix.bias:
                found[matrix.bias] = matrix.shape[:1]
        return found

    def layout(self) -> "Layout":
        """For the instruction set that is now in use."""
        from cover_fast import _cpu

        return Layout(
            _cpu.supported_isas().index(_cpu.active_isa()),
            PRECISIONS.index(self.precision),
            self.input_size,
            self.size,
            self.recurrent_layers,
            self.directions,
            self.conv_layers,
            self.kernel_size,
            ACTIVATIONS.index(self.activation),
            int(self.causal),
            CELL_NUMBERS[self.cell],
            int(self.single_step),
        )


class Layout(NamedTuple):
    """How the ops of csrc/ops/frozen_ops.cpp read packed weights. It holds in this process only."""

    instruction_set: int
    precision: int
    input_size: int
    size: int
    recurrent_layers: int
    directions: int
    conv_layers: int
    kernel_size: int
    activation: int
    causal: int
    cell: int
    single_step: int


def run(op: Any, x: Tensor, h: Tensor | None, c: Tensor | None, *others: Any) -> tuple[Tensor, ...]:
    """Calls `run_stack` or `run_cell`. A gradient through either is an error."""
    if is_exporting_or_transforming():
        raise RuntimeError(NO_EXPORT)
    if torch.is_grad_enabled():
        for tensor in x, h, c:
            if tensor is not None and tensor.requires_grad:
                return _WithoutGradient.apply(x, h, c, op, *others)
    return op(x, h, c, *others)


class _WithoutGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, h: Tensor | None, c: Tensor | None, *others: Any) -> Any:
        ctx.shapes = [None if t is None else t.shape for t in (x, h, c)] + [None] * len(others)
        op, *arguments = others
        return op(x, h, c, *arguments)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        refuse = torch.ops.cover_fast.refuse_gradient
        return tuple(None if shape is None else refuse(grads[0], shape) for shape in ctx.shapes)


def _refuse_gradient(_grad: Tensor, _shape: list[int]) -> Tensor:
    raise RuntimeError(
        "a frozen layer has no backward pass: train the original model and freeze it again, or "
        "detach this layer's output to train only what comes after it"
    )


# The refusal is an op, since torch.compile traces a backward pass that may never be run.
_library = torch.library.Library("cover_fast", "FRAGMENT")
_library.define("refuse_gradient(Tensor grad, SymInt[] shape) -> Tensor")
_library.impl("refuse_gradient", _refuse_gradient, "CPU")
_library.impl("refuse_gradient", lambda grad, shape: grad.new_empty(shape), "Meta")


def _fake_stack(
    x: Tensor,
    h: Tensor | None,
    _c: Tensor | None,
    _packed: Tensor,
    numbers: list[int],
    _lengths: Tensor | None,
    batch_sizes: Tensor | None,
    unsorted_indices: Tensor | None,
    batch_first: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    layout = Layout(*numbers)
    batch: Any
    if h is not None:
        batch = h.shape[1:-1]
    elif batch_sizes is None:
        batch = x.shape[: x.dim() - 2] if batch_first else x.shape[1:-1]
    elif unsorted_indices is not None:
        batch = unsorted_indices.shape
    else:
        batch = (torch.library.get_ctx().new_dynamic_size(),)
    state = layout.recurrent_layers * layout.directions, *batch, layout.size
    y = x.new_empty(*x.shape[:-1], layout.directions * layout.size)
    return y, *_fake_states(x, layout, state)


def _fake_cell(x: Tensor, _h: Any, _c: Any, _packed: Tensor, numbers: list[int]) -> Any:
    layout = Layout(*numbers)
    return _fake_states(x, layout, (*x.shape[:-1], layout.size))


def _fake_states(x: Tensor, layout: Layout, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    past_rows = layout.causal * layout.conv_layers * (layout.kernel_size - 1)
    c_shape = (shape[0] + past_rows, *shape[1:]) if CELLS[layout.cell].states == 2 else (0,)
    return x.new_empty(shape), x.new_empty(c_shape)


def _fake_matrix(packed: Tensor, numbers: list[int], index: int) -> Tensor:
    layout = Layout(*numbers)
    sizes = layout.input_size, layout.size, layout.recurrent_layers, layout.directions
    config = StackConfig(
        "float32",
        *sizes,
        conv_layers=layout.conv_layers,
        kernel_size=layout.kernel_size,
        cell=CELLS[layout.cell].mode,
    )
    return packed.new_empty(config.matrices()[index].shape, dtype=torch.float32).flatten(1)


if not CPU.problem:
    torch.library.register_fake(CPU.ops.unpack_matrix.default, _fake_matrix)
    torch.library.register_fake(CPU.ops.run_stack.default, _fake_stack)
    torch.library.register_fake(CPU.ops.run_cell.default, _fake_cell)
