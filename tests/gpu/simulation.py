"""GPU kernels on CPU tensors: Triton's in its interpreter, and CUDA's compiled against a shim."""

import warnings
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from cover_fast.ops import kernels
from cover_fast.ops.libraries import CUDA, TRITON

EMULATED = replace(CUDA, module="gpu.emulated")


@contextmanager
def gpu_library(name, device):
    """Loads a GPU library, or skips the test. CPU tensors are served as a GPU's would be."""
    simulated = device == "cpu"
    library = TRITON if name == "triton" else EMULATED if simulated else CUDA
    if library.problem:
        pytest.skip(library.problem)
    interpreter = _interpreter() if simulated and library is TRITON else nullcontext()
    with _cpu_served_as_a_gpu() if simulated else nullcontext(), interpreter:
        yield


def _cpu_served_as_a_gpu():
    table = {
        op: row | {"cpu": tuple(EMULATED if x is CUDA else x for x in row.get("cuda", ()))}
        for op, row in kernels.KERNELS.items()
    }
    return mock.patch.dict(kernels.KERNELS, table)


def _tf32(x, carry=0):
    return ((x.view(np.uint32) + np.uint32(carry)) & np.uint32(0xFFFFE000)).view(np.float32)


def _one_product(a, b):
    return _tf32(a) @ _tf32(b)


def _three_products(a, b):
    """Triton's way: the nearest TF32 values, and what is left of each operand."""
    near_a, near_b = (np.where(np.isnan(x), x, _tf32(x, carry=0x1000)) for x in (a, b))
    rest = _one_product(a - near_a, near_b) + _one_product(near_a, b - near_b)
    return np.where(np.isnan(rest), 0, rest) + near_a @ near_b


_TF32_PRODUCTS = {"TF32": _one_product, "TF32x3": _three_products}


@contextmanager
def _interpreter():
    """The interpreter, made to compute as a GPU does.

    It keeps bfloat16 as integers: it multiplies those, and rounds by truncation. And it takes TF32
    products exactly, where a tensor core ignores the last 13 bits of each operand.
    """
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    builder, tl = interpreter.InterpreterBuilder, interpreter.tl
    dot, cast = builder.create_dot, builder.cast_impl

    def mended_cast(self, x, to):
        if (x.dtype.scalar, to.scalar) == (tl.float32, tl.bfloat16):
            data = torch.tensor(x.data).bfloat16().view(torch.uint16)
        elif (x.dtype.scalar, to.scalar) == (tl.bfloat16, tl.float32):
            data = torch.tensor(x.data).view(torch.bfloat16).float()
        else:
            return cast(self, x, to)
        return interpreter.TensorHandle(data.numpy(), to.scalar)

    def mended_dot(self, a, b, sums, precision, *others):
        if a.dtype.scalar == tl.bfloat16:
            a, b = (mended_cast(self, x, tl.float32) for x in (a, b))
        elif precision.name in _TF32_PRODUCTS:
            product = _TF32_PRODUCTS[precision.name](a.data, b.data)
            return interpreter.TensorHandle(sums.data + product, tl.float32)
        return dot(self, a, b, sums, precision, *others)

    with (
        mock.patch.multiple(builder, create_dot=mended_dot, cast_impl=mended_cast),
        warnings.catch_warnings(),
    ):
        # NumPy remarks on overflow and NaN, which a GPU takes in silence.
        warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton|numpy")
        yield
