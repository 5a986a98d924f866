"""Builds csrc/cuda for the CPU, with shim/ in place of CUDA."""

import atexit
import functools
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch

ROOT, TORCH = Path(__file__).parents[2], Path(torch.__file__).parent
KERNELS = sorted(ROOT.glob("csrc/cuda/*.cu"))
COMPILER = shlex.split(os.environ.get("CXX") or "c++")


@functools.cache
def _folder():
    folder = tempfile.mkdtemp(prefix="cover_fast_emulation_")
    atexit.register(shutil.rmtree, folder)
    return folder


def _build(name, *arguments, text=None):
    target = str(Path(tempfile.mkdtemp(dir=_folder()), name))
    subprocess.run([*COMPILER, *arguments, "-o", target], input=text, text=True, check=True)
    return target


@functools.cache
def compiled(text, *flags):
    """An object file of the C++ `text`."""
    includes = [f"-I{ROOT}/tests/gpu/shim", f"-I{ROOT}/csrc", f"-isystem{TORCH}/include"]
    options = ["-std=c++20", "-fPIC", "-fvisibility=hidden"]
    options += ["-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas"]
    return _build("code.o", *options, *includes, *flags, "-c", "-xc++", "-", text=text)


def library(sources, *flags):
    """Kernels built with `flags`, with the real ops in front of them and the shim behind."""
    objects = [
        compiled('#include "cuda/ops.cpp"', "-DTORCH_TARGET_VERSION=0x020a000000000000"),
        compiled('#include "threads.cpp"', "-O2", "-U_FORTIFY_SOURCE"),
        *(compiled(source, "-O1", *flags) for source in sources),
    ]
    return _build("kernels.so", "-shared", *flags, *objects, f"-L{TORCH}/lib", "-ltorch_cpu")


def sources():
    return [f'#line 1 "{path}"\n{path.read_text()}' for path in KERNELS]
