"""GPU kernels on CPU tensors: Triton's in its interpreter, and CUDA's compiled against a shim."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch

from cover_fast.ops import families, kernels

ROOT = Path(__file__).parents[2]
SHIM = Path(__file__).with_name("shim")
KERNELS = sorted(ROOT.glob("csrc/cuda/*.cu"))
COMPILER = os.environ.get("CXX", "c++")

# Its ops come from `load`, so any module will do to import.
EMULATED = replace(families.CUDA, module="torch")


@contextmanager
def gpu_family(name, device):
    """Loads a GPU family, or skips the test. On the CPU, tensors are served as a GPU's would be."""
    family = getattr(families, name.upper())
    with ExitStack() as stack:
        if device == "cpu":
            if name == "triton":
                stack.enter_context(_interpreter())
            else:
                family = EMULATED
                load(os.environ.get("EMULATED_LIBRARY") or _plain_library())
            serving = {
                op: (family,)
                for op, members in kernels.SERVING["cuda"].items()
                if name in [member.name for member in members]
            }
            stack.enter_context(mock.patch.dict(kernels.SERVING, cpu=serving))
        if family.problem:
            pytest.skip(family.problem)
        yield


@functools.cache
def load(library):
    torch.ops.load_library(library)


@functools.cache
def _folder():
    folder = tempfile.mkdtemp(prefix="cover_fast_emulation_")
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


@functools.cache
def compiled(text, *flags):
    """An object file of C++ `text`, which sees the shim in place of CUDA."""
    target = tempfile.mkstemp(".o", dir=_folder())[1]
    includes = [f"-I{SHIM}", f"-I{ROOT / 'csrc'}", f"-isystem{Path(torch.__file__).parent}/include"]
    options = ["-std=c++20", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas"]
    command = [COMPILER, *options, *includes, *flags, "-c", "-xc++", "-", "-o", target]
    subprocess.run(command, input=text, text=True, check=True)
    return target


def linked(objects, *flags):
    """A library of these kernels, with the real ops in front of them and the shim behind."""
    ops = compiled('#include "cuda/ops.cpp"', "-DTORCH_TARGET_VERSION=0x020a000000000000")
    threads = compiled('#include "threads.cpp"', "-O2", "-U_FORTIFY_SOURCE")
    target = tempfile.mkstemp(".so", dir=_folder())[1]
    libraries = [f"-L{Path(torch.__file__).parent}/lib", "-ltorch_cpu"]
    command = [COMPILER, "-shared", *flags, ops, threads, *objects, *libraries, "-o", target]
    subprocess.run(command, check=True)
    return target


@functools.cache
def _plain_library():
    return linked([compiled("".join(f'#include "{path}"\n' for path in KERNELS), "-O1")])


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
