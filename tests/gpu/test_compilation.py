"""The GPU kernels go through their real compilers, for GPUs that need not be there."""

import functools
import importlib.util
import json
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from gpu.emulation import KERNELS, ROOT
from ops.harness import run_python

PRODUCTS = {"_convolve", "_weight_gradient", "_context", "_back_to_weights", "_back_to_values"}
PRODUCTS |= {"_convolve_part", "_linear", "_lstm", "_recurrence"}
OTHERS = {"_list_places", "_add_parts", "_through_activation", "_scores", "_back_through_tanh"}


def check_triton_cases(*cases):
    pytest.importorskip("triton")
    result = run_python(Path(__file__).with_name("ahead_of_time.py"), *cases, TRITON_INTERPRET=None)
    assert result.returncode == 0, result.stderr
    for case, line in zip(cases, result.stdout.splitlines(), strict=True):
        report = json.loads(line)
        kernels = report["kernels"]
        assert {kernel["name"] for kernel in kernels} == PRODUCTS | OTHERS, case
        # The least shared memory that Turing, and any GPU from Ampere on, gives one block.
        turing = case.startswith("75")
        assert max(kernel["shared"] for kernel in kernels) <= (64 if turing else 99) * 1024, case
        assert report["compiled_again"] == 0, case
        assert {kernel["name"] for kernel in kernels if kernel["dot"]} == PRODUCTS, case
        for kernel in kernels:
            assert kernel["tensor_cores"] == (kernel["dot"] and not turing), (case, kernel)


@pytest.mark.slow
@pytest.mark.parametrize(
    "cases",
    [
        "90:bfloat16:1000",
        "75:float16:1000",
        "80:float32:1000 80:float16:257:all",
        "90:float32:24:tf32",
    ],
)
def test_triton_compiles_once_for_all_lengths(cases):
    check_triton_cases(*cases.split())


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_products_of_one_sentence_fill_an_h100(dtype, tmp_path):
    pytest.importorskip("triton")
    script = Path(__file__).with_name("one_sentence.py")
    # It reads the source lines that a binary names, and a cached binary may name another checkout.
    result = run_python(script, dtype, TRITON_INTERPRET=None, TRITON_CACHE_DIR=str(tmp_path))
    assert result.returncode == 0, result.stderr
    kernels = list(map(json.loads, result.stdout.splitlines()))
    names = {kernel["name"] for kernel in kernels}
    assert names == {"_convolve_part", "_linear", "_lstm", "_recurrence"}
    for kernel in kernels:
        assert kernel["blocks"] >= 120, kernel
        assert kernel["weight_loads"] == [16], kernel
        assert kernel["stack"] == kernel["local"] == 0, kernel  # where spilled registers would go
        if dtype == "float32" and kernel["name"] in ("_lstm", "_recurrence"):
            assert kernel["shared"] <= 1024, kernel  # so no weight passes through its banks


@functools.cache
def setup_script():
    return runpy.run_path(ROOT / "setup.py")


@pytest.mark.parametrize(
    ("listed", "built", "left_out"),
    [
        ("", ["75", "80", "90", "120"], []),
        ("7.0;7.5 8.6+PTX;Hopper", ["75", "86"], ["7.0", "Hopper"]),
        ("6.1", ["75", "80", "90", "120"], ["6.1"]),
    ],
)
def test_the_build_names_the_gpus_that_it_leaves_out(monkeypatch, capsys, listed, built, left_out):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    architectures = setup_script()["architectures"]
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: "sm_75 sm_80 sm_90 sm_120")
    assert re.findall(r"sm_(\d+)", str(architectures("nvcc"))) == built
    assert re.findall(r"leaving out (\S+)", capsys.readouterr().err) == left_out


@pytest.mark.parametrize(
    ("cxx", "flags"),
    [("", []), ("g++-12", ["-ccbin", "g++-12"]), ("ccache g++-12 -B /x", ["-ccbin", "g++-12"])],
)
def test_nvcc_is_given_the_users_compiler(monkeypatch, cxx, flags):
    monkeypatch.setenv("CXX", cxx)
    assert setup_script()["host_compiler"]() == flags


@pytest.mark.parametrize(("release", "serves"), [("11.8", False), ("12.4", True), ("13.0", True)])
def test_nvcc_need_not_suit_the_torch_of_an_isolated_build(monkeypatch, release, serves):
    find_nvcc = setup_script()["find_nvcc"]
    monkeypatch.delenv("COVER_FAST_BUILD_CUDA", raising=False)
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr(shutil, "which", lambda *_, **__: "nvcc")
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: f"release {release}")
    assert (find_nvcc() == "nvcc") == serves


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc on PATH")
@pytest.mark.parametrize("source", KERNELS, ids=lambda path: path.name)
def test_nvcc_has_no_warning_and_spills_no_register(source, tmp_path, monkeypatch):
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    options = ["-std=c++17", "-O3", *setup_script()["architectures"]("nvcc"), f"-I{ROOT}/csrc"]
    strict = ["-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror", "-Xptxas=--verbose"]
    command = ["nvcc", *options, *strict, "-c", source, "-o", tmp_path / "kernels.o"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert set(re.findall(r"for '(sm_\d+)'", result.stderr)) == set(
        re.findall(r"sm_\d+", str(options))
    )
    assert set(re.findall(r"(\d+) bytes (?:spill|stack frame)", result.stderr)) == {"0"}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc on PATH")
def test_a_steps_attention_loads_16_bytes_at_a_time(tmp_path):
    source, target = ROOT / "csrc/cuda/attention.cu", tmp_path / "attention.ptx"
    options = ["-std=c++17", "-O3", "-arch=sm_90", f"-I{ROOT}/csrc", "--ptx"]
    subprocess.run(["nvcc", *options, source, "-o", target], check=True)
    kernels = target.read_text().split(".entry ")
    wide = [text for text in kernels if re.match(r"\w+few_queries6attendI\w+?Li[48]EEE", text)]
    assert len(wide) == 3  # one for each dtype
    for text in wide:
        loads = re.findall(r"ld\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", text)
        assert {int(count or 1) * int(bits) // 8 for count, bits in loads} == {1, 16}  # 1: the mask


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
