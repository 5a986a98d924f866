"""What the Triton kernels share: elementwise functions, and the checks before a launch."""

# Triton gives annotations a meaning of its own, so kernels have none but tl.constexpr.
# mypy: allow-untyped-defs, allow-incomplete-defs

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from cover_fast.ops.arguments import check_shape
from cover_fast.ops.libraries import TRITON


@triton.jit
def tanh(x, PRECISE: tl.constexpr):
    """Of float32. PRECISE also keeps the last digits near zero, which 16-bit results lack."""
    y = 1 - 2 / (tl.exp(2 * x) + 1)
    if PRECISE:
        square = x * x
        series = x + x * square * (-1 / 3 + square * (2 / 15 - square * (17 / 315)))
        y = tl.where(square < 0.04, series, y)
    return y


@triton.jit
def _to_tf32(x):
    """Rounds float32 to the nearest value with 10 bits of mantissa."""
    bits = (x.to(tl.uint32, bitcast=True) + 0x1000) & 0xFFFFE000
    return tl.where(x == x, bits.to(tl.float32, bitcast=True), x)  # the carry would clear a NaN


@triton.jit
def dot(a, b, sums, PRECISION: tl.constexpr):
    """`sums + a @ b`. Left alone, TF32 would truncate its operands, and every sum would shrink."""
    if PRECISION == "tf32":
        a = _to_tf32(a)
        b = _to_tf32(b)
    return tl.dot(a, b, sums, input_precision=PRECISION)


@triton.jit
def span(tile, SIZE: tl.constexpr):
    """The indices of a tile."""
    return tl.arange(0, SIZE) + tile * SIZE


@triton.jit
def program(inner, middle):
    """This program's three indices, outermost first.

    Grids are flat, because only their first dimension can exceed 65,535.
    """
    flat = tl.program_id(0)
    return (flat // inner // middle).to(tl.int64), flat // inner % middle, flat % inner


def dense(tensor: Tensor) -> Tensor:
    """`tensor` itself, or a dense and aligned copy. Triton would compile again for another."""
    if tensor.is_contiguous() and tensor.data_ptr() % 16 == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


@dataclass(frozen=True)
class Placement:
    """The device and dtype of an op's tensors.

    A kernel trusts its sizes, and `torch.ops` can be called with anything, so every tensor passes
    through `checked` on its way to a launch.
    """

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def of(cls, name: str, tensor: Tensor) -> "Placement":
        if tensor.dtype not in TRITON.dtypes:
            raise ValueError(f"{name} must be float32, float16 or bfloat16, got {tensor.dtype}")
        return cls(tensor.device, tensor.dtype)

    def checked(
        self, name: str, tensor: Tensor, *shape: int | str, dtype: torch.dtype | None = None
    ) -> Tensor:
        self.check(name, tensor, *shape, dtype=dtype)
        return dense(tensor)

    def writable(
        self, name: str, tensor: Tensor, *shape: int, dtype: torch.dtype | None = None
    ) -> Tensor:
        self.check(name, tensor, *shape, dtype=dtype)
        if not tensor.is_contiguous():
            raise ValueError(f"{name} is written in place, and must be contiguous")
        return tensor

    def check(
        self, name: str, tensor: Tensor, *shape: int | str, dtype: torch.dtype | None = None
    ) -> None:
        dtype = dtype or self.dtype
        check_shape(name, tensor, *shape)
        if tensor.dtype != dtype:
            raise ValueError(f"{name} must have dtype {dtype}, got {tensor.dtype}")
        if tensor.device != self.device:
            raise ValueError(f"{name} must be on {self.device}, got {tensor.device}")

    def empty(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return torch.empty(shape, device=self.device, dtype=dtype or self.dtype)

    def has_tensor_cores(self) -> bool:
        """Whether `tl.dot` uses any. Triton leaves those of a T4 unused."""
        return self.device.type != "cuda" or torch.cuda.get_device_capability(self.device) >= (8, 0)

    def has_fast_products(self) -> bool:
        return self.dtype != torch.float32 and self.has_tensor_cores()

    def precision(self, setting: Any) -> str:
        """For `dot`: TF32 only if `setting`, one of `torch.backends`, allows it.

        Otherwise `tf32x3` splits each operand in two, and three TF32 products keep float32's
        accuracy. Only NVIDIA has it. `ieee` takes no tensor cores, and its loads collide in the
        banks of shared memory.
        """
        if self.dtype != torch.float32 or not self.has_tensor_cores():
            return "ieee"
        if setting.fp32_precision == "tf32":
            return "tf32"
        return "ieee" if torch.version.hip else "tf32x3"

    def launch(self, kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
        """On this device's current stream."""
        if programs:
            with torch.cuda.device(self.device.index if self.device.type == "cuda" else -1):
                kernel[(programs,)](*arguments, **constants)
