"""GPU kernels on CPU tensors: Triton's in its interpreter, and CUDA's compiled against a shim."""

import warnings
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest import mock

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


@contextmanager
def _interpreter():
    """The interpreter keeps bfloat16 as integers: it multiplies those, and rounds by truncation."""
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

    def mended_dot(self, a, b, *others):
        if a.dtype.scalar == tl.bfloat16:
            a, b = (mended_cast(self, x, tl.float32) for x in (a, b))
        return dot(self, a, b, *others)

    with (
        mock.patch.multiple(builder, create_dot=mended_dot, cast_impl=mended_cast),
        warnings.catch_warnings(),
    ):
        # NumPy remarks on overflow and NaN, which a GPU takes in silence.
        warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton|numpy")
        yield
