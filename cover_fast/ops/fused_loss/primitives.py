"""What the fused ops are made of: GEMMs, LSTM cells, attention and the loss, without autograd."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cover_fast.ops import kernels, reference
from cover_fast.ops.arguments import is_autocasting
from cover_fast.ops.libraries import CPU, CUDA
from cover_fast.ops.mixed_precision import Multiplier, multiplier
from cover_fast.system.backend import resolve_backend

# (out, a, accumulate): out = a @ b or out += a @ b, for a `b` that is held.
Product = Callable[[Tensor, Tensor, bool], None]


@dataclass(frozen=True)
class Primitives:
    """Kernels where there are any, and plain PyTorch for the rest.

    Autocast narrows only the products' operands. States and sums keep the weights' dtype.
    """

    cpu: Any = None  # the CPU library's ops
    attention: Any = None  # the ops of a library that has attention; see `attending`
    cells: Any = reference  # has lstm_cell and lstm_cell_backward
    reduced: torch.dtype | None = None  # the dtype to which operands are cast for torch's products
    bfloat16: bool = False  # the CPU library's products round their operands to it
    # On a GPU: the cells write copies in that dtype, whose product adds into float32.
    mixes_dtypes: bool = False
    backend: str = "reference"

    @property
    def has_decoder_kernel(self) -> bool:
        """Whether the CPU library takes the products and the attention, and so the whole loop."""
        return self.reduced is None and self.cpu is not None and self.attention is self.cpu

    def attending(self, keys: Tensor, values: Tensor) -> "Primitives":
        """These, with the attention kernel for such widths."""
        widths = {"width": keys.size(2), "value_width": values.size(2)}
        attention = kernels.choose("additive_attention", keys, self.backend, **widths)
        return replace(self, attention=attention)

    def operand(self, x: Tensor) -> Tensor:
        """`x` in the dtype of the products."""
        return x if self.reduced is None else x.to(self.reduced)

    def scaled(self, x: Tensor, scale: Tensor) -> Tensor:
        """`operand(x * scale)`, in one pass."""
        return torch.mul(x, scale, out=torch.empty_like(x, dtype=self.reduced))

    def multiply(self, out: Tensor, a: Tensor, b: Tensor, accumulate: bool = False) -> None:
        a, b = self.operand(a), self.operand(b)
        if self.mixes_dtypes:
            torch.addmm(out, a, b, out_dtype=out.dtype, beta=int(accumulate), out=out)
        elif self.reduced is not None and accumulate:
            out.add_(a @ b)
        elif self.reduced is not None:
            out.copy_(a @ b)
        elif self.cpu is not None:
            self.cpu.matmul.default(out, a, b, accumulate, self.bfloat16)
        else:
            out.addmm_(a, b, beta=int(accumulate))

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        out = a.new_empty(a.size(0), b.size(1)) if bias is None else bias.repeat(a.size(0), 1)
        self.multiply(out, a, b, accumulate=bias is not None)
        return out

    def hold(self, b: Tensor) -> Product:
        """Prepares `b` for many products."""
        if self.reduced is None and self.cpu is not None:
            packed, run = self.cpu.pack.default(b, self.bfloat16), self.cpu.matmul_packed.default
            return lambda out, a, accumulate: run(out, a, packed, accumulate, self.bfloat16)
        b = self.operand(b)
        return lambda out, a, accumulate: self.multiply(out, a, b, accumulate)

    def cell(self, gates: Tensor, previous_c: Tensor, h: Tensor, c: Tensor) -> Tensor:
        """`reference.lstm_cell`. It returns `operand(h)`."""
        return self._run_cell(self.cells.lstm_cell, (gates, previous_c, h, c), h)

    def cell_backward(self, *tensors: Tensor) -> Tensor:
        """`reference.lstm_cell_backward`. It returns `operand(grad_gates)`."""
        return self._run_cell(self.cells.lstm_cell_backward, tensors, tensors[-1])

    def _run_cell(self, kernel: Any, tensors: tuple[Tensor, ...], result: Tensor) -> Tensor:
        if not self.mixes_dtypes:
            kernel(*tensors)
            return self.operand(result)
        copy = torch.empty_like(result, dtype=self.reduced)
        kernel(*tensors, copy)
        return copy

    def cross_entropy(self, sums: Tensor, bias: Tensor, target: Tensor, smoothing: float) -> Tensor:
        """`reference.cross_entropy`."""
        kernel = reference.cross_entropy if self.cpu is None else self.cpu.cross_entropy.default
        return kernel(sums, bias, target, smoothing)

    def attend(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """`inputs` are query, keys, values, v and mask."""
        if self.attention is None:
            return reference.additive_attention(*inputs)
        return self.attention.additive_attention.default(*inputs)

    def attend_backward(
        self,
        grad_context: Tensor,
        grad_weights: Tensor,
        weights: Tensor,
        *inputs: Tensor,
        query_only: bool,
    ) -> tuple[Tensor, ...]:
        if self.attention is None:
            run = partial(reference.additive_attention, mask=inputs[4])
            leaves = [x.detach().requires_grad_() for x in inputs[:4]]
            with torch.enable_grad():
                outputs = run(*leaves)
            wanted = leaves[:1] if query_only else leaves
            return torch.autograd.grad(outputs, wanted, (grad_context, grad_weights))
        kernel = self.attention.additive_attention_backward.default
        return kernel(grad_context, grad_weights, weights, *inputs, query_only)


def primitives_for(weight: Tensor, backend: str | None) -> Primitives | None:
    """The primitives for a model with such weights, or None where only the reference will do."""
    if kernels.needs_reference(backend) or torch.compiler.is_compiling() or weight.is_meta:
        return None
    reduced = None
    if is_autocasting(weight.device) and weight.dtype == torch.float32:
        reduced = torch.get_autocast_dtype(weight.device.type)
    cells = kernels.choose("lstm_cell", weight, backend, reduced=reduced)
    if cells is CPU.ops:
        taker = multiplier(reduced or weight.dtype)
        return Primitives(
            cpu=cells,
            cells=cells,
            reduced=reduced if taker is Multiplier.TORCH else None,
            bfloat16=taker is Multiplier.KERNELS,
            backend=resolve_backend(backend),
        )
    return Primitives(
        cells=cells or reference,
        reduced=reduced,
        mixes_dtypes=reduced is not None and cells is CUDA.ops,
        backend=resolve_backend(backend),
    )
