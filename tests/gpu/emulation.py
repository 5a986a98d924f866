"""Builds csrc/cuda for the CPU into build/emulation, with shim/ in place of CUDA."""

import functools
import hashlib
import os
import shlex
import subprocess
from pathlib import Path

import torch
from filelock import FileLock

ROOT, TORCH = Path(__file__).parents[2], Path(torch.__file__).parent
KERNELS = sorted(ROOT.glob("csrc/cuda/*.cu"))
COMPILER = shlex.split(os.environ.get("CXX") or "c++")


@functools.cache
def _surroundings():
    """All that a build depends on, beside its command and its text."""
    patterns = "csrc/*.h", "csrc/cuda/*.h", "csrc/cuda/*.cuh", "tests/gpu/shim/**/*.h"
    headers = [path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern))]
    return torch.__version__, subprocess.check_output([*COMPILER, "--version"]), headers


def _build(name, *arguments, text=None):
    digest = hashlib.sha256(repr((_surroundings(), arguments, text)).encode()).hexdigest()
    target = ROOT / "build/emulation" / f"{digest[:16]}-{name}"
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not target.exists():
            command = [*COMPILER, *arguments, "-o", f"{target}.part"]
            subprocess.run(command, input=text, text=True, check=True)
            Path(f"{target}.part").rename(target)
    return str(target)


def _text(path):
    return f'#line 1 "{path}"\n{path.read_text()}'


def compiled(text, *flags):
    """An object file of the C++ `text`."""
    includes = [f"-I{ROOT}/tests/gpu/shim", f"-I{ROOT}/csrc", f"-isystem{TORCH}/include"]
    options = ["-std=c++20", "-fPIC", "-fvisibility=hidden"]
    options += ["-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas"]
    return _build("code.o", *options, *includes, *flags, "-c", "-xc++", "-", text=text)


def library(sources, *flags):
    """Kernels built with `flags`, with the real ops in front of them and the shim behind."""
    objects = [
        compiled(_text(ROOT / "csrc/cuda/ops.cpp"), "-DTORCH_TARGET_VERSION=0x020a000000000000"),
        compiled(_text(ROOT / "tests/gpu/shim/threads.cpp"), "-O2", "-U_FORTIFY_SOURCE"),
        *(compiled(source, "-O1", *flags) for source in sources),
    ]
    return _build("kernels.so", "-shared", *flags, *objects, f"-L{TORCH}/lib", "-ltorch_cpu")


def sources():
    """The headers that hold kernels are written out, so that a test can plant a fault there."""
    texts = list(map(_text, KERNELS))
    for name in ("few_queries", "scoring"):
        include = f'#include "cuda/{name}.cuh"'
        header = _text(ROOT / f"csrc/cuda/{name}.cuh").replace("#pragma once", "")
        texts = [text.replace(include, header, 1).replace(include, "") for text in texts]
    return texts
