"""The choice among kernels, and the self-test that a GPU's go through on first use."""

import ast
import io
import re
import subprocess
import warnings
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from ops.harness import REFERENCE, KernelLog, Target, assert_close, run_python
from toy import random_model

import cover_fast
from cover_fast import ConvStack, ops, use_backend
from cover_fast.cli import main
from cover_fast.decoding import native
from cover_fast.ops import kernels, self_test, status
from cover_fast.ops.devices import checked_device
from cover_fast.ops.libraries import CUDA, TRITON

DEVICE = torch.empty(0, device=REFERENCE.device).device


@pytest.fixture
def first_use(monkeypatch):
    """Both libraries are there, neither is forced or has been used, and Triton convolves first."""
    with Target("cuda", DEVICE.type).active(), Target("triton", DEVICE.type).active():
        monkeypatch.delenv("COVER_FAST_GPU_KERNELS")
        row = kernels.KERNELS["conv_layer"]
        monkeypatch.setitem(row, DEVICE.type, row[DEVICE.type][::-1])
        monkeypatch.setattr(kernels, "_choices", {})
        monkeypatch.setattr(kernels, "_warned", set())
        yield
        monkeypatch.undo()  # before the targets restore what they found


def convolve(backend="auto", width=4, taps=3, lengths=None, **options):
    """Holds a conv layer to the reference, and returns the libraries that ran."""
    shapes = (1, 3, width), (width, width, taps), (width,)
    x, weight, bias = (torch.randn(shape, device=DEVICE) for shape in shapes)
    arguments = x, [weight], [bias], lengths
    with KernelLog() as log:
        y = ops.conv_stack(*arguments, backend=backend, **options)
    assert_close(y, ops.conv_stack(*arguments, backend="reference", **options))
    return {name.partition(".")[0] for name in log.seen}


def spoil(monkeypatch, library, damage, op="conv_layer", when=lambda *_: True):
    """Passes a kernel's first result through `damage`."""
    namespace = Target(library).ops
    kernel = getattr(namespace, op)

    def spoiled(*arguments):
        first, *others = kernel(*arguments)
        return damage(first) if when(*arguments) else first, *others

    # A dispatch mode looks up the overload that runs by its name, so that one stays real.
    spoiled.default, spoiled.bare = kernel.default, spoiled
    monkeypatch.setattr(namespace, op, spoiled)


def raising(error):
    def damage(_):
        raise error

    return damage


FAULTS = {
    "differs from the reference.*please report": lambda y: y.roll(1, 1),
    "differs": lambda y: y * torch.nan,
    "ptxas": raising(subprocess.CalledProcessError(1, "ptxas")),
    "TORCH_CUDA_ARCH_LIST": raising(RuntimeError("CUDA error: no kernel image is available")),
    "toolchain.*TORCH_CUDA_ARCH_LIST": raising(
        RuntimeError("PTX was compiled with an unsupported toolchain")
    ),
}


def test_the_first_in_the_table_serves_and_no_other_is_tested(first_use, monkeypatch):
    tested, failure = [], self_test.failure
    monkeypatch.setattr(self_test, "failure", lambda x, *a, **k: tested.append(x) or failure(x, *a))
    row = kernels.KERNELS["conv_layer"][DEVICE.type]
    for order in (row, row[::-1]):
        monkeypatch.setitem(kernels.KERNELS, "conv_layer", {DEVICE.type: order})
        assert [convolve(), convolve()] == [{order[0].name}] * 2
    assert tested == list(row)


def test_the_self_test_is_unseen_by_its_caller(first_use):
    like, state = torch.empty(0, device=DEVICE), torch.get_rng_state()
    with torch.inference_mode(), torch.autocast(DEVICE.type), KernelLog() as log:
        assert kernels.choose("conv_layer", like, "fused") is TRITON.ops
    assert not log.seen
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("cause", FAULTS, ids=["wrong", "nan", "unbuilt", "no-image", "ptx"])
@pytest.mark.slow
def test_a_kernel_that_fails_gives_one_warning_and_the_next_serves(first_use, monkeypatch, cause):
    spoil(monkeypatch, "triton", FAULTS[cause])
    with pytest.warns(RuntimeWarning, match=f"triton kernel.*{cause}.*cuda kernels run") as caught:
        assert [convolve(), convolve(width=5)] == [{"cuda"}] * 2
    assert [w.category for w in caught].count(RuntimeWarning) == 1
    with pytest.raises(RuntimeError, match=f"fused back end cannot run conv_layer.*{cause}"):
        convolve("fused")


@pytest.mark.parametrize(
    ("variant", "when"),
    [
        ({"width": 9}, lambda x, *_: x.size(2) == 9),
        ({"taps": 5}, lambda _, weight, *__: weight.size(2) == 5),
        ({"lengths": [2]}, lambda *arguments: arguments[3] is not None),
        ({"activation": "sigmoid"}, lambda *arguments: arguments[4] == 2),
    ],
    ids=["width", "taps", "lengths", "activation"],
)
@pytest.mark.slow
def test_the_variant_that_serves_is_the_one_tested(first_use, monkeypatch, variant, when):
    spoil(monkeypatch, "triton", torch.neg, when=when)
    assert convolve() == {"triton"}
    with pytest.warns(RuntimeWarning, match="triton kernel of conv_layer failed"):
        assert convolve(**variant) == {"cuda"}


def test_training_tests_attention_at_the_models_widths(first_use, monkeypatch):
    def query_only_at_these_widths(*arguments):
        return (arguments[4].size(2), arguments[5].size(2), arguments[8]) == (6, 12, True)

    spoil(monkeypatch, "cuda", torch.neg, "additive_attention_backward", query_only_at_these_widths)
    model, ids = random_model("bidirectional", width=6).to(DEVICE), torch.tensor([[5, 3]])
    with pytest.raises(RuntimeError, match="cuda kernel of additive_attention failed"):
        model.train().loss(ids.to(DEVICE), ids.to(DEVICE))


def test_when_all_fail_the_reference_serves(first_use, monkeypatch):
    for library in ("triton", "cuda"):
        spoil(monkeypatch, library, torch.neg)
    with pytest.warns(RuntimeWarning, match="triton.*Also.*cuda.*reference runs") as caught:
        assert [convolve(), convolve()] == [set()] * 2
    assert [w.category for w in caught].count(RuntimeWarning) == 1


def test_a_missing_library_is_mentioned_only_if_nothing_stands_in(first_use, monkeypatch):
    absent, row = replace(TRITON, module="no_such_module"), kernels.KERNELS["conv_layer"]
    monkeypatch.setitem(row, DEVICE.type, (absent, row[DEVICE.type][1]))
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert convolve() == convolve("fused") == {"cuda"}
    monkeypatch.setenv("COVER_FAST_GPU_KERNELS", "triton")
    with pytest.warns(RuntimeWarning, match="did not load.*install a CUDA build of torch"):
        assert convolve() == set()


def test_under_rocm_only_a_triton_kernel_that_passes_serves(first_use, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    for row in kernels.KERNELS.values():  # as if the CUDA module were not loaded yet
        fresh = tuple(x if x is TRITON else replace(x) for x in row.get(DEVICE.type, ()))
        monkeypatch.setitem(row, DEVICE.type, fresh)
    spoil(monkeypatch, "triton", torch.neg)
    like = torch.empty(0, device=DEVICE)
    with pytest.warns(RuntimeWarning, match="built for ROCm") as caught:
        chosen = [kernels.choose(op, like, "auto") for op in ("lstm_cell", "conv_layer")]
    assert chosen == [None, None]
    assert [w.category for w in caught].count(RuntimeWarning) == 1
    assert kernels.choose("additive_attention", like, "auto") is TRITON.ops


def test_the_environment_forces_a_library(first_use, monkeypatch):
    for library in ("cuda", "triton"):
        monkeypatch.setenv("COVER_FAST_GPU_KERNELS", library)
        assert convolve() == {library}
    monkeypatch.setenv("COVER_FAST_GPU_KERNELS", "cudnn")
    with pytest.raises(ValueError, match="must be triton or cuda, got 'cudnn'"):
        convolve()


def test_first_use_inside_torch_compile(first_use, monkeypatch):
    torch.compiler.reset()
    spoil(monkeypatch, "triton", torch.neg)
    stack = ConvStack(4, 1, activation="tanh", device=DEVICE)
    x, graphs = torch.randn(2, 3, 4, device=DEVICE), []
    compiled = torch.compile(stack, backend=lambda g, _: graphs.append(g) or g, fullgraph=True)
    with use_backend("auto"), pytest.warns(RuntimeWarning, match="cuda kernels run"):
        y = compiled(x)
    assert "cover_fast_cuda.conv_layer" in graphs[0].code
    with use_backend("reference"):
        assert_close(y, stack(x))


LATE_THREAD = """
import threading, torch
from ops.harness import REFERENCE, Target
from cover_fast import ConvStack

def work():
    threading.main_thread().join()
    with Target("triton", REFERENCE.device).active():
        print(ConvStack(4, 1).to(REFERENCE.device)(torch.ones(1, 2, 4).to(REFERENCE.device)).shape)

threading.Thread(target=work).start()
"""


@pytest.mark.slow
def test_first_use_in_a_thread_that_outlives_the_main_one():
    pytest.importorskip("triton")
    result = run_python("-c", LATE_THREAD)
    assert result.stdout == "torch.Size([1, 2, 4])\n", result.stderr


def test_no_self_test_runs_inside_a_capture(first_use, monkeypatch):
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


@pytest.mark.slow
def test_the_report_runs_every_gpu_kernel_in_every_dtype(first_use, monkeypatch):
    monkeypatch.setattr(status, "gpu", lambda: (DEVICE, "a GPU"))
    monkeypatch.setitem(vars(CUDA), "problem", None)  # its emulation is loaded
    for row in status.report(every_dtype=True)[1:]:
        assert row["status"] == "ok", row
        assert re.search(r"checked in float32, float16(, bfloat16)? on a GPU$", row["detail"])
        assert "bfloat16" in row["detail"] or DEVICE.type == "cuda"
    spoil(monkeypatch, "cuda", torch.neg, "additive_attention_backward")
    _, triton, cuda = status.report()
    assert (triton["status"], cuda["status"]) == ("ok", "failed")
    assert "cuda kernel of additive_attention failed" in cuda["detail"]


def test_a_gpu_that_is_not_there_is_one_line():
    with pytest.raises(ValueError, match=r"\Adevice cuda:99 is not available: [^\n]+\Z"):
        checked_device("cuda:99")


def test_the_package_uses_no_private_name_of_torchs():
    """Any underscored attribute or import must be one that the package itself defines."""
    texts = [path.read_text("utf-8") for path in Path(cover_fast.__file__).parent.rglob("*.py")]
    nodes = [(node, "torch" in text) for text in texts for node in ast.walk(ast.parse(text))]
    ours = {"_asdict", "_replace", "_fields", "_make", "_exit"}  # the standard library's
    ours.add(
        "_flat_weights"
    )  # read only by TorchScript, which has no other way to an LSTM's weights
    used = set()
    for node, near_torch in nodes:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            ours.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            ours.add(node.id)
        elif isinstance(node, ast.Attribute):
            is_own = isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
            if is_own or near_torch:
                (ours if is_own else used).add(node.attr)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            if any(name.startswith("torch") for name in names):
                used.update(".".join(names).split("."))
    assert {name for name in used - ours if name[:1] == "_" and name[:2] != "__"} == set()


@pytest.mark.parametrize(
    ("gpu", "statuses", "faulty"),
    [
        (None, ["ok", "unused", "missing"], None),
        (None, ["missing", "missing", "missing"], "cpu, engine"),
        ("a GPU", ["ok", "failed", "missing"], "triton, cuda"),
    ],
)
def test_info_fails_its_check_for_kernels_that_the_machine_could_use(
    monkeypatch, gpu, statuses, faulty
):
    pairs = zip(["cpu", "triton", "cuda"], statuses, strict=True)
    rows = [{"kernels": name, "status": state, "detail": ""} for name, state in pairs]
    monkeypatch.setattr(status, "report", lambda every_dtype: list(rows))
    monkeypatch.setattr(status, "gpu", lambda: gpu)
    monkeypatch.setattr(native, "problem", lambda: "no compiler" if statuses[0] != "ok" else None)
    for arguments, code in (["info"], 0), (["info", "--check"], int(bool(faulty))):
        with pytest.raises(SystemExit) as stopped, redirect_stderr(io.StringIO()) as errors:
            main(arguments)
        assert (stopped.value.code or 0) == code
    assert errors.getvalue().endswith(f"failed: {faulty}\n" if faulty else "")
