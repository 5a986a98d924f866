"""The choice among kernels, and the check that a GPU's go through on first use."""

import subprocess
import warnings
from dataclasses import replace

import pytest
import torch
from ops.harness import REFERENCE, KernelLog, Target, assert_close

from cover_fast import ConvStack, ops, use_backend
from cover_fast.ops import kernels, trials
from cover_fast.ops.devices import checked_device
from cover_fast.ops.families import TRITON

DEVICE = torch.empty(0, device=REFERENCE.device).device


@pytest.fixture
def first_use(monkeypatch):
    """Both families are there, neither is forced, and neither has been used. Triton is first."""
    with Target("cuda", DEVICE.type).active(), Target("triton", DEVICE.type).active():
        monkeypatch.delenv("COVER_FAST_GPU_KERNELS")
        monkeypatch.setattr(kernels, "_outcomes", {})
        monkeypatch.setattr(kernels, "_warned", set())
        monkeypatch.setattr(trials, "seconds", lambda *_: 1.0)
        kernels._failure.cache_clear()
        yield
        monkeypatch.undo()  # before the targets restore what they found
        kernels._failure.cache_clear()


def convolve(backend="auto"):
    """Holds a conv layer to the reference, and returns the families that ran."""
    x, weight, bias = (torch.randn(shape, device=DEVICE) for shape in [(1, 3, 4), (4, 4, 3), (4,)])
    with KernelLog() as log:
        y = ops.conv_stack(x, [weight], [bias], backend=backend)
    assert_close(y, ops.conv_stack(x, [weight], [bias], backend="reference"))
    return {name.partition(".")[0] for name in log.seen}


def spoil(monkeypatch, family, damage):
    """Passes the output of a family's conv kernel through `damage`."""
    namespace = Target(family).ops
    kernel = namespace.conv_layer

    def spoiled(*arguments):
        y, slope = kernel(*arguments)
        return damage(y), slope

    monkeypatch.setattr(namespace, "conv_layer", spoiled)


def raising(error):
    def damage(_):
        raise error

    return damage


FAULTS = {
    "differs from the reference.*please report": lambda y: y.roll(1, 1),
    "differs": lambda y: y * torch.nan,
    "ptxas": raising(subprocess.CalledProcessError(1, "ptxas")),
    "TORCH_CUDA_ARCH_LIST": raising(RuntimeError("CUDA error: no kernel image is available")),
}


@pytest.mark.parametrize("dtype", TRITON.dtypes, ids=str)
def test_every_triton_and_cuda_kernel_passes_its_check(first_use, dtype):
    for op, families in kernels.SERVING[DEVICE.type].items():
        assert [trials.fault(f.ops, op, DEVICE, dtype) for f in families] == [None] * len(families)


def test_the_check_runs_once_and_unseen_by_its_caller(first_use, monkeypatch):
    checks, fault = [], trials.fault
    monkeypatch.setattr(trials, "fault", lambda *a: checks.append(a[0]) or fault(*a))
    like, state = torch.empty(0, device=DEVICE), torch.get_rng_state()
    with (
        torch.inference_mode(),
        torch.autocast(DEVICE.type),
        warnings.catch_warnings(action="error", category=RuntimeWarning),
    ):
        chosen = [kernels.choose("conv_layer", like, "fused") for _ in range(2)]
    assert chosen == [TRITON.ops] * 2
    assert checks == [TRITON.ops, Target("cuda").ops]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("cause", FAULTS, ids=["wrong", "nan", "unbuilt", "no-image"])
def test_a_kernel_that_fails_gives_one_warning_and_the_next_serves(first_use, monkeypatch, cause):
    spoil(monkeypatch, "triton", FAULTS[cause])
    with pytest.warns(RuntimeWarning, match=f"triton kernel.*{cause}.*cuda kernels run") as caught:
        assert [convolve(), convolve()] == [{"cuda"}] * 2
    assert [w.category for w in caught].count(RuntimeWarning) == 1
    with pytest.raises(RuntimeError, match=f"fused back end cannot run conv_layer.*{cause}"):
        convolve("fused")


def test_when_all_fail_the_reference_serves(first_use, monkeypatch):
    for family in ("triton", "cuda"):
        spoil(monkeypatch, family, torch.neg)
    with pytest.warns(RuntimeWarning, match="triton.*Also.*cuda.*reference runs") as caught:
        assert [convolve(), convolve()] == [set()] * 2
    assert [w.category for w in caught].count(RuntimeWarning) == 1


def test_a_missing_family_is_mentioned_only_if_nothing_stands_in(first_use, monkeypatch):
    absent, serving = replace(TRITON, module="no_such_module"), kernels.SERVING[DEVICE.type]
    monkeypatch.setitem(serving, "conv_layer", (absent, serving["conv_layer"][1]))
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert convolve() == convolve("fused") == {"cuda"}
    monkeypatch.setenv("COVER_FAST_GPU_KERNELS", "triton")
    with pytest.warns(RuntimeWarning, match="did not load.*install a CUDA build of torch"):
        assert convolve() == set()


@pytest.mark.parametrize(
    ("seconds", "deterministic", "winner"),
    [(0.5, False, "cuda"), (0.95, False, "triton"), (0.5, True, "triton")],
)
def test_the_clearly_faster_wins_unless_runs_must_repeat(
    first_use, monkeypatch, seconds, deterministic, winner
):
    monkeypatch.setattr(trials, "seconds", lambda ops, *_: 1 if ops is TRITON.ops else seconds)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: deterministic)
    assert convolve() == {winner}


@pytest.mark.parametrize("op", ["conv_layer", "additive_attention"])
def test_a_race_times_a_kernel_and_a_broken_one_loses(gpu_family, monkeypatch, op):
    monkeypatch.setattr(trials, "_TYPICAL", (1, 2, 4))
    assert trials.seconds(gpu_family.ops, op, DEVICE, torch.float32) < torch.inf
    assert trials.seconds(None, op, DEVICE, torch.float32) == torch.inf


def test_the_environment_forces_a_family(first_use, monkeypatch):
    for family in ("cuda", "triton"):
        monkeypatch.setenv("COVER_FAST_GPU_KERNELS", family)
        assert convolve() == {family}
    monkeypatch.setenv("COVER_FAST_GPU_KERNELS", "cudnn")
    with pytest.raises(ValueError, match="must be triton or cuda, got 'cudnn'"):
        convolve()


def test_first_use_inside_torch_compile(first_use, monkeypatch):
    spoil(monkeypatch, "triton", torch.neg)
    torch.compiler.reset()
    stack, x = (
        ConvStack(4, 1, activation="tanh", device=DEVICE),
        torch.randn(2, 3, 4, device=DEVICE),
    )
    graphs = []
    compiled = torch.compile(stack, backend=lambda g, _: graphs.append(g) or g, fullgraph=True)
    with use_backend("auto"), pytest.warns(RuntimeWarning, match="cuda kernels run"):
        y = compiled(x)
    assert "cover_fast_cuda.conv_layer" in graphs[0].code
    with use_backend("reference"):
        assert_close(y, stack(x))


def test_no_check_runs_inside_a_capture(first_use, monkeypatch):
    with monkeypatch.context() as capture:
        capture.setattr(kernels, "_is_capturing", lambda _: True)
        with pytest.warns(RuntimeWarning, match="inside a graph capture"):
            assert convolve() == set()
        with pytest.raises(RuntimeError, match="run the work once before"):
            convolve("fused")
    assert convolve() == {"triton"}
    monkeypatch.setattr(kernels, "_is_capturing", lambda _: True)
    assert convolve() == {"triton"}


def test_a_warning_about_a_capture_does_not_hide_a_later_failure(first_use, monkeypatch):
    spoil(monkeypatch, "triton", torch.neg)
    for capturing, message in [(True, "inside a graph capture"), (False, "failed its check")]:
        monkeypatch.setattr(kernels, "_is_capturing", lambda _, answer=capturing: answer)
        with pytest.warns(RuntimeWarning, match=message):
            convolve()


def test_the_report_gives_the_outcome_of_tritons_checks(first_use, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "a GPU")
    monkeypatch.setattr(kernels, "CUDA", replace(kernels.CUDA, module="no_such_module"))
    passed = "conv_layer, additive_attention: checked in float32 on a GPU"
    for failure, status in [(None, "ok"), ("it differs", "failed")]:
        monkeypatch.setattr(kernels, "_failure", lambda *_, failure=failure: failure)
        _, triton, cuda = kernels.report()
        assert triton["status"] == status
        assert triton["detail"] == (failure or passed)
        assert cuda["status"] == "missing"
        assert "put an nvcc" in cuda["detail"]


def test_a_gpu_that_is_not_there_is_one_line():
    with pytest.raises(ValueError, match=r"\Adevice cuda:99 is not available: [^\n]+\Z"):
        checked_device("cuda:99")
