"""Builds the kernels. The package's metadata is in pyproject.toml.

CXX, CXXFLAGS, LDFLAGS, MAX_JOBS, CUDA_HOME and TORCH_CUDA_ARCH_LIST have their usual meanings.
COVER_FAST_BUILD_CUDA=0 leaves the CUDA kernels out. COVER_FAST_RUNTIME_ONLY=1 builds the engine
alone, and needs no torch to build or to run.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

import pybind11
from pybind11.setup_helpers import ParallelCompile
from setuptools import Extension, setup

RUNTIME_ONLY = os.environ.get("COVER_FAST_RUNTIME_ONLY") == "1"
if RUNTIME_ONLY:
    from setuptools.command.build_ext import build_ext as BuildExtension
else:
    import torch
    from torch.utils.cpp_extension import BuildExtension, include_paths, library_paths

RUNTIME_DEPENDENCIES = [
    "click>=8.2",
    "numpy",
    "rich>=13",
    "safetensors>=0.4",
    "sentencepiece>=0.2",
    "sentencex>=1.0.32",
]
# cover_fast/system/runtime.py tells the runtime's users when they need these.
OTHER_DEPENDENCIES = [
    "filelock>=3.12",
    "rapidfuzz>=3",
    "sacrebleu>=2.4",
    "tabulate>=0.9",
    "torch>=2.10",
]
# Only LibTorch's stable ABI as of 2.10 is used, so one binary runs under every later torch.
STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"
CXX_FLAGS = ["-O3", "-g0", "-Wall", "-Wextra", "-ffp-contract=fast"]
NVCC_FLAGS = ["-std=c++17", "-O3", "-Icsrc", "-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra"]
# The folders of csrc that are in both the engine and the torch ops.
SHARED = ["kernels", "layers"]


def note(text: str) -> None:
    print(f"cover_fast: {text}", file=sys.stderr)


def files(folder: str, *patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path(folder).rglob(pattern))


def extension(name: str, sources: list[str], *flags: str, with_torch: bool = True) -> Extension:
    # As system headers, so that warnings are about our code alone. pybind11 comes first, since the
    # copy in torch 2.11 refuses to compile beside the stable ABI.
    folders = [pybind11.get_include(), *(include_paths() if with_torch else [])]
    headers = [f"-isystem{folder}" for folder in folders]
    user_flags = shlex.split(os.environ.get("CXXFLAGS", ""))
    return Extension(
        f"cover_fast._{name}",
        [file for folder in sources for file in files(f"csrc/{folder}", "*.cpp")],
        depends=files("csrc", "*.h"),
        include_dirs=[str(Path("csrc").resolve())],
        library_dirs=library_paths() if with_torch else [],
        libraries=["torch_cpu" if with_torch else "pthread"],
        extra_compile_args=[*CXX_FLAGS, "-fvisibility=hidden", *headers, *flags, *user_flags],
        language="c++",
    )


def engine(*flags: str) -> Extension:
    return extension("engine", [*SHARED, "engine"], *flags, with_torch=False)


def has_compiler() -> bool:
    compiler = shlex.split(os.environ.get("CXX") or "c++")[0]
    return sys.platform != "win32" and shutil.which(compiler) is not None


def extensions(nvcc: str | None) -> list[Extension]:
    """What this machine can build. Without a compiler the package runs on its reference."""
    if not has_compiler():
        note("found neither GCC nor Clang; building without kernels")
        return []
    modules = [engine(), extension("cpu", ["ops"], STABLE_ABI)]  # with the engine's build of SHARED
    if nvcc:
        modules.append(extension("cuda", ["cuda"], STABLE_ABI, "-DUSE_CUDA"))
    return modules


def find_nvcc() -> str | None:
    """No GPU need be there. The CUDA runtime is linked in, so its version need not be torch's."""
    if os.environ.get("COVER_FAST_BUILD_CUDA") == "0" or sys.platform != "linux":
        return None
    if torch.version.hip:
        note("this torch is built for ROCm; building without the CUDA kernels")
        return None
    home = os.environ.get("CUDA_HOME")
    usual = f"{os.environ.get('PATH', '')}:/usr/local/cuda/bin"
    if (nvcc := shutil.which("nvcc", path=f"{home}/bin" if home else usual)) is None:
        note("found no nvcc; building without the CUDA kernels")
        return None
    release = re.search(r"release (\d+)", subprocess.check_output([nvcc, "--version"], text=True))
    if (major := int(release[1]) if release else 0) < 12:
        note(f"{nvcc} is of CUDA {major}, and 12 is the least; building without the CUDA kernels")
        return None
    return nvcc


def host_compiler() -> list[str]:
    """nvcc's flags for CXX, which may have a launcher before the compiler and options after it."""
    words = shlex.split(os.environ.get("CXX", ""))
    programs = list(takewhile(lambda word: not word.startswith("-"), words))
    return ["-ccbin", programs[-1]] if programs else []


def architectures(nvcc: str) -> list[str]:
    """nvcc's flags for the GPUs of TORCH_CUDA_ARCH_LIST, or else for Turing and all later ones."""
    flags, targets = [], []
    for entry in re.findall(r"[^;,\s]+", os.environ.get("TORCH_CUDA_ARCH_LIST", "")):
        if not (match := re.fullmatch(r"(\d+)\.(\d)[a-z]?(\+PTX)?", entry)):
            note(f"leaving out {entry} of TORCH_CUDA_ARCH_LIST, which takes numbers such as 8.6")
        elif (sm := int(match[1] + match[2])) < 75:
            note(f"leaving out {entry} of TORCH_CUDA_ARCH_LIST: the CUDA kernels need 7.5 or later")
        else:
            code = f"sm_{sm},compute_{sm}" if match[3] else f"sm_{sm}"
            flags.append(f"-gencode=arch=compute_{sm},code=[{code}]")
            targets.append(entry)
    if flags:
        note(f"building the CUDA kernels for compute capability {', '.join(targets)}")
        return flags
    # Machine code wherever it can be had, since a driver refuses the PTX of a newer toolkit.
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    later = [code for code in ("sm_80", "sm_90", "sm_100", "sm_120") if code in known]
    note(f"building the CUDA kernels for sm_75, {', '.join(later)} and, through PTX, later GPUs")
    return [
        "-gencode=arch=compute_75,code=[sm_75]",
        f"-gencode=arch=compute_80,code=[{','.join(later)},compute_80]",
    ]


class Build(BuildExtension):  # type: ignore[misc]
    """Runs nvcc itself, since torch's builder would do that only under a CUDA torch."""

    nvcc: str | None = None

    def build_extension(self, ext: Extension) -> None:
        if ext.name.endswith("_cpu"):
            shared = [file for folder in SHARED for file in files(f"csrc/{folder}", "*.cpp")]
            ext.extra_objects = self.compiler.object_filenames(shared, output_dir=self.build_temp)
            ext.depends += ext.extra_objects
        if self.nvcc and ext.name.endswith("_cuda"):
            command = [self.nvcc, *NVCC_FLAGS, *host_compiler(), *architectures(self.nvcc)]
            sources = files("csrc/cuda", "*.cu")
            with ThreadPoolExecutor(int(os.environ["MAX_JOBS"])) as pool:
                ext.extra_objects = list(pool.map(lambda cu: self.compile_cu(command, cu), sources))
            ext.depends += ext.extra_objects  # or a changed kernel would not be linked in
            plan = subprocess.check_output(
                [*command, "--dryrun", "-c", sources[0]], text=True, stderr=subprocess.STDOUT
            )
            folders = re.findall(r'"-L([^"]+)"', plan)
            # The nvcc of NVIDIA's wheels names lib64, but they install lib.
            ext.library_dirs += [*folders, *(name.removesuffix("64") for name in folders)]
            # The CUDA runtime is linked in, so that it need not be torch's. Torch's CUDA library
            # may be absent here; where it is present, libtorch brings it along.
            ext.libraries += ["cudart_static", "rt", "dl", "pthread"]
            ext.extra_link_args += ["-Wl,--no-as-needed,-ltorch,--exclude-libs,ALL"]
        super().build_extension(ext)

    def compile_cu(self, command: list[str], source: str) -> str:
        target = Path(self.build_temp, f"{source}.{zlib.crc32(str(command).encode()):x}.o")
        inputs = [source, "csrc/activation.h", *files("csrc/cuda", "*.h", "*.cuh")]
        newest = max(Path(name).stat().st_mtime for name in inputs)
        if not target.exists() or target.stat().st_mtime < newest:
            target.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run([*command, "-c", source, "-o", target], check=True)
        return str(target)


def set_up_runtime() -> None:
    if not has_compiler():
        sys.exit("cover_fast: COVER_FAST_RUNTIME_ONLY needs GCC or Clang, and found neither")
    with ParallelCompile("MAX_JOBS"):
        setup(
            ext_modules=[engine("-std=c++17")],
            install_requires=RUNTIME_DEPENDENCIES,
            # A folder of its own, or the wheel would take in the modules of an earlier full build.
            options={"build": {"build_base": "build/runtime"}},
        )


def set_up_all() -> None:
    Build.nvcc = find_nvcc()
    setup(
        ext_modules=extensions(Build.nvcc),
        install_requires=RUNTIME_DEPENDENCIES + OTHER_DEPENDENCIES,
        cmdclass={"build_ext": Build},
    )


if __name__ == "__main__":
    # A compiler takes up to 0.6 GB here, and ninja would start one for every core.
    os.environ.setdefault("MAX_JOBS", str(min(4, os.cpu_count() or 1)))
    if RUNTIME_ONLY:
        set_up_runtime()
    else:
        set_up_all()
