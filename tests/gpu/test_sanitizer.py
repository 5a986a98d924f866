"""The CUDA kernels' bodies on CPU threads, under AddressSanitizer and a check of alignment."""

import subprocess
from pathlib import Path

import pytest
from gpu import emulation
from ops.harness import run_python

TESTS = Path(__file__).parents[1]
# A GPU faults on a misaligned load, which most processors forgive.
SANITIZERS = "-fsanitize=address,alignment", "-fsanitize-undefined-trap-on-error"
pytestmark = pytest.mark.slow


def runtime(name):
    command = [*emulation.COMPILER, f"-print-file-name={name}"]
    if not Path(path := subprocess.check_output(command, text=True).strip()).is_absolute():
        pytest.skip(f"the compiler has no {name}")
    return path


def run_sanitized(sources, *arguments):
    return run_python(
        *arguments or [TESTS / "gpu/sanitized.py"],
        LD_PRELOAD=f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        ASAN_OPTIONS="detect_leaks=0:detect_stack_use_after_return=0",
        EMULATED_LIBRARY=emulation.library(sources, "-g1", *SANITIZERS),
        CUDA_VISIBLE_DEVICES="",
    )


def test_no_kernel_strays():
    result = run_sanitized(emulation.sources())
    assert result.returncode == 0, result.stderr


def test_no_kernel_strays_in_the_tests_of_the_ops():
    files = [TESTS / f"ops/test_{name}.py" for name in ("attention", "conv", "step")]
    options = ["-k", "cuda-host and not opcheck", "--capture=sys", "-p", "no:cacheprovider"]
    result = run_sanitized(emulation.sources(), "-m", "pytest", *files, *options)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        # It reads one element too many and then drops it, so no result would show it.
        ("kAdditive && a < packs", "kAdditive && a <= packs", "heap-buffer-overflow"),
        ("__syncthreads();\n    if (cell.column", "if (cell.column", "differs from the reference"),
        ("seen[i] = a < packs &&", "seen[i] = a <= packs &&", "heap-buffer-overflow"),
        ("__syncthreads();\n    const int64_t column", "const int64_t column", "differs from"),
    ],
    ids=["off-by-one", "missing-barrier", "off-by-one-in-a-step", "missing-barrier-in-a-step"],
)
def test_a_planted_fault_is_caught(right, wrong, complaint):
    planted = [source.replace(right, wrong) for source in emulation.sources()]
    assert planted != emulation.sources()
    assert complaint in run_sanitized(planted).stderr
