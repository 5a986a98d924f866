"""The pieces that sweeps are made of: products, the LSTM cell and attention, without autograd."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cover_fast.ops import kernels, reference
from cover_fast.ops.arguments import is_autocasting

# (out, a, accumulate): out = a @ b or out += a @ b, for a `b` that is held.
Product = Callable[[Tensor, Tensor, bool], None]


@dataclass(frozen=True)
class Toolkit:
    """Kernels where there are any, and plain PyTorch for the rest.

    Under autocast only the products' operands are narrowed. States and sums keep the weights' dtype.
    """

    cpu: Any = None  # the CPU family's ops
    attention: Any = None  # the ops of a family that has attention
    narrow: torch.dtype | None = None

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

    def cell(self, gates: Tensor, previous_c: Tensor, h: Tensor, c: Tensor) -> None:
        """Writes `h` and `c`, and overwrites the gates' sums with their activations."""
        if self.cpu is not None:
            self.cpu.lstm_cell.default(gates, previous_c, h, c)
            return
        entry, forget, candidate, output = gates.chunk(4, dim=1)
        torch.addcmul(forget.sigmoid_() * previous_c, entry.sigmoid_(), candidate.tanh_(), out=c)
        torch.mul(output.sigmoid_(), c.tanh(), out=h)

    def cell_backward(
        self,
        gates: Tensor,
        previous_c: Tensor,
        c: Tensor,
        grad_h: Tensor,
        grad_c: Tensor,
        grad_gates: Tensor,
    ) -> None:
        """Writes `grad_gates`, and overwrites the gradient of `c` with that of `previous_c`."""
        if self.cpu is not None:
            self.cpu.lstm_cell_backward.default(gates, previous_c, c, grad_h, grad_c, grad_gates)
            return
        through_tanh, through_sigmoid = (
            torch.ops.aten.tanh_backward,
            torch.ops.aten.sigmoid_backward,
        )
        entry, forget, candidate, output = gates.chunk(4, dim=1)
        squashed = c.tanh()
        grad_c += through_tanh(grad_h * output, squashed)
        parts = [
            through_sigmoid(grad_c * candidate, entry),
            through_sigmoid(grad_c * previous_c, forget),
            through_tanh(grad_c * entry, candidate),
            through_sigmoid(grad_h * squashed, output),
        ]
        torch.cat(parts, dim=1, out=grad_gates)
        grad_c *= forget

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


def toolkit_for(weight: Tensor, backend: str | None) -> Toolkit | None:
    """The toolkit for a model with such weights, or None where only the reference will do."""
    if kernels.needs_reference(backend) or torch.compiler.is_compiling() or weight.is_meta:
        return None
    family = kernels.choose("additive_attention", weight, backend)
    narrowed = is_autocasting(weight.device) and weight.dtype == torch.float32
    return Toolkit(
        cpu=family if weight.is_cpu else None,
        attention=family,
        narrow=torch.get_autocast_dtype(weight.device.type) if narrowed else None,
    )
