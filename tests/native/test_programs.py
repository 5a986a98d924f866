"""Parts of the engine as programs of their own, and int8 for processors that are not at hand."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def needs(*programs):
    missing = [program for program in programs if shutil.which(program) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def build(folder, compiler, *arguments):
    flags = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-Wno-psabi", f"-I{CSRC}"]
    subprocess.run([compiler, *flags, *arguments, "-o", folder / "check"], check=True)
    return folder / "check"


@needs("g++")
def test_the_beam_alone(tmp_path):
    assert subprocess.call([build(tmp_path, "g++", HERE / "beam_check.cpp", *SANITIZERS)]) == 0


@needs("g++")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86's headers")
def test_int8_for_avx512_vnni_with_its_instruction_emulated(tmp_path):
    sources = HERE / "int8_check.cpp", HERE / "emulated_vnni.cpp"
    program = build(tmp_path, "g++", "-DISA=avx512vnni", *sources)
    assert subprocess.check_output([program]) == b"0 wrong\n"


@needs("aarch64-linux-gnu-g++", "qemu-aarch64")
def test_int8_for_arm_under_qemu(tmp_path):
    sources = HERE / "int8_check.cpp", CSRC / "kernels/int8/armdot.cpp"
    program = build(tmp_path, "aarch64-linux-gnu-g++", "-static", "-DISA=armdot", *sources)
    assert subprocess.check_output(["qemu-aarch64", "-cpu", "neoverse-n1", program]) == b"0 wrong\n"
    without = subprocess.run(
        ["qemu-aarch64", "-cpu", "cortex-a53", program], capture_output=True, cwd=tmp_path
    )
    assert b"Illegal instruction" in without.stderr  # so it is the dot product that ran
