"""Parts of the engine as programs of their own, and its gemm for processors not at hand."""

import platform
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def needs(*programs):
    missing = [program for program in programs if shutil.which(program) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")


def build(folder, compiler, *arguments):
    flags = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-Wno-psabi", f"-I{CSRC}"]
    subprocess.run([compiler, *flags, *arguments, "-o", folder / "check"], check=True)
    return folder / "check"


@needs("g++")
@pytest.mark.slow
def test_small_parts_alone(tmp_path):
    sources = HERE / "parts_check.cpp", CSRC / "engine/weights.cpp", CSRC / "layers/affine.cpp"
    assert subprocess.call([build(tmp_path, "g++", "-O0", *sources, *SANITIZERS)]) == 0


@pytest.mark.slow
@needs("g++")
@x86_only
@pytest.mark.parametrize(("isa", "lanes"), [("avx512vnni", 16), ("avxvnni", 8)])
def test_the_products_for_vnni_with_its_instruction_emulated(tmp_path, isa, lanes):
    sources = HERE / "quantized_check.cpp", HERE / "emulated_vnni.cpp"
    program = build(tmp_path, "g++", f"-DISA={isa}", f"-DLANES={lanes}", *sources)
    assert subprocess.check_output([program]) == b"0 wrong\n"


@pytest.mark.slow
@needs("g++")
@x86_only
def test_the_products_for_avx_vnni_on_the_processor(tmp_path):
    """Virtual machines often hide the extension, though their processor runs it."""
    sources = HERE / "quantized_check.cpp", CSRC / "kernels/quantized/avxvnni.cpp"
    program = build(tmp_path, "g++", "-DISA=avxvnni", *sources)
    result = subprocess.run([program], capture_output=True, cwd=tmp_path)
    if result.returncode == -signal.SIGILL:
        pytest.skip("this processor has no AVX-VNNI")
    assert result.stdout == b"0 wrong\n"


@pytest.mark.slow
@needs("aarch64-linux-gnu-g++", "qemu-aarch64")
@pytest.mark.parametrize("isa", ["armdot", "portable"])
def test_the_products_for_arm_under_qemu(tmp_path, isa):
    sources = HERE / "quantized_check.cpp", CSRC / f"kernels/quantized/{isa}.cpp"
    program = build(tmp_path, "aarch64-linux-gnu-g++", "-static", f"-DISA={isa}", *sources)
    assert subprocess.check_output(["qemu-aarch64", "-cpu", "neoverse-n1", program]) == b"0 wrong\n"
    without = subprocess.run(
        ["qemu-aarch64", "-cpu", "cortex-a53", program], capture_output=True, cwd=tmp_path
    )
    # So it is the dot product that ran, and the portable gemm do without it.
    assert (b"Illegal instruction" in without.stderr) == (isa == "armdot")
