"""Builds the kernels. The package's metadata is in pyproject.toml."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from setuptools import Extension, setup
from torch.utils import cpp_extension

# Only LibTorch's stable ABI as of 2.10 is used, so one binary runs under every later torch.
STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"
CXX_FLAGS = [STABLE_ABI, "-O3", "-g0", "-Wall", "-Wextra", "-ffp-contract=fast"]


def files(folder: str, *patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path(folder).rglob(pattern))


def extension(name: str, sources: list[str]) -> Extension:
    # torch's headers count as system headers, so that warnings are about our code alone.
    torch_headers = [f"-isystem{path}" for path in cpp_extension.include_paths()]
    return Extension(
        f"cover_fast.{name}",
        sources,
        depends=files("csrc", "*.h"),
        include_dirs=[str(Path("csrc").resolve())],
        library_dirs=cpp_extension.library_paths(),
        libraries=["torch_cpu"],
        extra_compile_args=[*CXX_FLAGS, "-fvisibility=hidden", *torch_headers],
        language="c++",
    )


def extensions() -> list[Extension]:
    """What this machine can build. Without a compiler the package runs on its reference."""
    compiler = shlex.split(os.environ.get("CXX") or "c++")[0]
    if sys.platform == "win32" or shutil.which(compiler) is None:
        print("cover_fast: found neither GCC nor Clang; building without kernels", file=sys.stderr)
        return []
    return [extension("_cpu", files("csrc/cpu", "*.cpp"))]


# A compiler takes up to 0.6 GB here, and ninja would start one for every core.
os.environ.setdefault("MAX_JOBS", str(min(4, os.cpu_count() or 1)))
setup(ext_modules=extensions(), cmdclass={"build_ext": cpp_extension.BuildExtension})
