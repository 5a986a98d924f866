"""What the fused ops are made of: GEMMs, the LSTM cell and attention, without autograd."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cover_fast.backend import resolve_backend
from cover_fast.ops import kernels, reference
from cover_fast.ops.arguments import is_autocasting
from cover_fast.ops.libraries import CPU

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
    narrow: torch.dtype | None = None
    backend: str = "reference"

    def attending(self, keys: Tensor, values: Tensor) -> "Primitives":
        """These, with the attention kernel for such widths."""
        widths = {"width": keys.size(2), "value_width": values.size(2)}
        attention = kernels.choose("additive_attention", keys, self.backend, **widths)
        return replace(self, attention=attention)

    def multiply(self, out: Tensor, a: Tensor, b: Tensor, accumulate: bool = False) -> None:
        if self.narrow is not None:
            product = a.to(self.narrow) @ b.to(self.narrow)
            (out.add_ if accumulate else out.copy_)(product)
        elif self.cpu is not None:
            self.cpu.matmul.default(out, a, b, accumulate)
        else:
            out.addmm_(a, b, beta=int(accumulate))

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        out = a.new_empty(a.size(0), b.size(1)) if bias is None else bias.repeat(a.size(0), 1)
        self.multiply(out, a, b, accumulate=bias is not None)
        return out

    def hold(self, b: Tensor) -> Product:
        """Prepares `b` for many products."""
        if self.narrow is None and self.cpu is not None:
            packed, run = self.cpu.pack.default(b), self.cpu.matmul_packed.default
            return lambda out, a, accumulate: run(out, a, packed, accumulate)
        b = b.to(self.narrow or b.dtype)
        return lambda out, a, accumulate: self.multiply(out, a, b, accumulate)

    def attend(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """`inputs` are query, keys, values, v and mask."""
        if self.attention is None:
            return reference.additive_attention(*inputs)
        return self.attention.additive_attention.default(*inputs)

    def attend_backward(
        self, grad_context: Tensor, weights: Tensor, *inputs: Tensor, query_only: bool
    ) -> tuple[Tensor, ...]:
        if self.attention is None:
            run = partial(reference.additive_attention, mask=inputs[4])
            leaves = [x.detach().requires_grad_() for x in inputs[:4]]
            with torch.enable_grad():
                context, _ = run(*leaves)
            return torch.autograd.grad(context, leaves[:1] if query_only else leaves, grad_context)
        kernel = self.attention.additive_attention_backward.default
        return kernel(grad_context, torch.zeros_like(weights), weights, *inputs, query_only)


def primitives_for(weight: Tensor, backend: str | None) -> Primitives | None:
    """The primitives for a model with such weights, or None where only the reference will do."""
    if kernels.needs_reference(backend) or torch.compiler.is_compiling() or weight.is_meta:
        return None
    cells = kernels.choose("lstm_cell", weight, backend)
    narrowed = is_autocasting(weight.device) and weight.dtype == torch.float32
    return Primitives(
        cpu=cells if cells is CPU.ops else None,
        cells=cells or reference,
        narrow=torch.get_autocast_dtype(weight.device.type) if narrowed else None,
        backend=resolve_backend(backend),
    )
