import platform
import shutil

import pytest
import torch
from ops.harness import Target, run_python

from cover_fast import _cpu

# Every CPU kernel, each way: Winograd and direct convolutions, attention, products and the cell.
EXERCISE = """
import torch, cover_fast
from cover_fast import _cpu

torch.manual_seed(0)
sizes = dict(source_vocab_size=20, target_vocab_size=20, embedding_size=9, hidden_size=9)
model = cover_fast.Seq2Seq(cover_fast.ModelConfig(**sizes, conv_layers=1, activation="tanh"))
for batch, steps in [(1, 3), (4, 16)]:
    source, target = torch.randint(4, 20, (batch, steps)), torch.randint(4, 20, (batch, 2))
    grads = []
    for backend, dtype in [("fused", torch.float32), ("reference", torch.float64)]:
        with cover_fast.use_backend(backend):
            loss = model.to(dtype).loss(source, target)
        parts = torch.autograd.grad(loss, list(model.parameters()))
        grads.append(torch.cat([part.flatten() for part in parts]))
    assert (grads[0] - grads[1]).abs().max() < 1e-5 * grads[1].abs().max()
print(*_cpu.supported_isas())
try:
    _cpu.select_isa("avx2")
except ValueError as error:
    print(error)
"""


def test_each_set_runs_code_of_its_own():
    """They agree within rounding, as the tests of the ops show; but they round differently."""
    inputs = [torch.randn(1, 4, 999), torch.randn(1, 9, 999), torch.eye(9)[None], torch.randn(999)]
    # The others differ from these in the quantised products alone.
    isas, results = set(_cpu.supported_isas()) - {"avx512vnni", "avxvnni", "armdot"}, set()
    for isa in isas:
        with Target("cpu", isa=isa).active() as target:
            assert _cpu.active_isa() == isa
            results.add(target.ops.additive_attention(*inputs, None)[1].numpy().tobytes())
    assert len(results) == len(isas)


@pytest.mark.slow
def test_the_environment_forces_a_set_and_one_that_is_lacking_is_an_error():
    script = """
import os, torch
from cover_fast import _cpu
try:
    _cpu.active_isa()
except ValueError as error:
    print(error)
os.environ["COVER_FAST_CPU_ISA"] = "portable"
print(_cpu.active_isa())
"""
    result = run_python("-c", script, COVER_FAST_CPU_ISA="avx9")
    error, active = result.stdout.splitlines()
    assert error.startswith("COVER_FAST_CPU_ISA must be one that this processor has (")
    assert error.endswith("portable), got 'avx9'")
    assert active == "portable"


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates an older x86-64 processor")
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64, from qemu-user")
def test_a_processor_without_avx2():
    qemu = ["qemu-x86_64", "-cpu", "Nehalem"]
    unforced = dict.fromkeys(["COVER_FAST_CPU_ISA", "OPENBLAS_CORETYPE"])
    result = run_python("-c", EXERCISE, wrapper=qemu, OMP_NUM_THREADS="1", **unforced)
    assert result.returncode == 0, result.stderr
    supported, refusal = result.stdout.splitlines()
    assert supported == "portable"
    assert refusal.endswith("(portable), got 'avx2'")
