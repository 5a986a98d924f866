"""The GPU kernels go through their real compilers, for GPUs that need not be there."""

import importlib.util
import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from gpu.emulation import KERNELS, ROOT
from ops.harness import run_python

# The least that a GPU from Ampere on gives one block.
SHARED_MEMORY = 99 * 1024
PRODUCTS = {"_convolve", "_weight_gradient", "_context", "_back_to_weights", "_back_to_values"}
OTHERS = {"_list_places", "_through_activation", "_scores", "_back_through_tanh"}


def check_triton_cases(*cases):
    pytest.importorskip("triton")
    result = run_python(Path(__file__).with_name("ahead_of_time.py"), *cases, TRITON_INTERPRET=None)
    assert result.returncode == 0, result.stderr
    for case, line in zip(cases, result.stdout.splitlines(), strict=True):
        report = json.loads(line)
        kernels = report["kernels"]
        assert {kernel["name"] for kernel in kernels} == PRODUCTS | OTHERS, case
        assert max(kernel["shared"] for kernel in kernels) <= SHARED_MEMORY, case
        assert report["compiled_again"] == 0, case
        exact = "float32" in case and "tf32" not in case
        on_tensor_cores = {kernel["name"] for kernel in kernels if kernel["tensor_cores"]}
        assert on_tensor_cores == (set() if exact else PRODUCTS), case


def test_triton_compiles_once_for_all_lengths_in_every_dtype():
    dtypes = "float32", "float16", "bfloat16"
    halves = [[f"{sm}:{dtype}:1000" for dtype in dtypes] for sm in (80, 90)]
    with ThreadPoolExecutor() as pool:
        for half in [pool.submit(check_triton_cases, *cases) for cases in halves]:
            half.result()


@pytest.mark.slow
@pytest.mark.parametrize("sm", [80, 90])
@pytest.mark.parametrize(
    "case",
    ["float32:1000:tf32", "bfloat16:1024:all", "float16:257", "float32:1:all", "bfloat16:24"],
)
def test_triton_compiles_other_widths_and_branches(sm, case):
    check_triton_cases(f"{sm}:{case}")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc on PATH")
@pytest.mark.parametrize("source", KERNELS, ids=lambda path: path.name)
def test_nvcc_has_no_warning_and_spills_no_register(source, tmp_path):
    options = ["-std=c++17", "-O3", "-gencode=arch=compute_80,code=[sm_80,sm_90]", f"-I{ROOT}/csrc"]
    strict = ["-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror", "-Xptxas=--verbose"]
    command = ["nvcc", *options, *strict, "-c", source, "-o", tmp_path / "kernels.o"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert set(re.findall(r"for '(sm_\d+)'", result.stderr)) == {"sm_80", "sm_90"}
    assert set(re.findall(r"(\d+) bytes (?:spill|stack frame)", result.stderr)) == {"0"}


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")
@pytest.mark.skipif(not importlib.util.find_spec("cover_fast._cuda"), reason="built without nvcc")
def test_the_cuda_module_loads_and_serves_cuda_tensors():
    script = """
import torch
from cover_fast.ops import libraries, kernels
assert libraries.CUDA.problem is None, libraries.CUDA.problem
for op in [op for op, row in kernels.KERNELS.items() if libraries.CUDA in row.get("cuda", ())]:
    assert torch._C._dispatch_has_kernel_for_dispatch_key(f"cover_fast_cuda::{op}", "CUDA"), op
"""
    result = run_python("-c", script)
    assert result.returncode == 0, result.stderr
