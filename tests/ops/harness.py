"""What the tests of ops and layers share: where kernels can run, and how they are judged."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import torch
from gpu import simulation
from torch.utils._python_dispatch import TorchDispatchMode

import cover_fast
from cover_fast import _cpu, use_backend

TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
HAS_GPU = torch.cuda.is_available()


@dataclass(frozen=True)
class Target:
    """A library of kernels, or the reference, on one device and in one dtype."""

    library: str
    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    isa: str | None = None

    def __str__(self):
        where = self.isa or ("gpu" if self.device == "cuda" else "host")
        return f"{self.library}-{where}-{str(self.dtype).removeprefix('torch.')}"

    @property
    def simulated(self):
        """Whether these are GPU kernels on the CPU, which take small inputs only."""
        return self.library in ("triton", "cuda") and self.device == "cpu"

    @property
    def examples(self):
        """How many shapes to draw. Triton compiles for every width."""
        return 6 if self.simulated or self.library == "triton" else 40

    @property
    def ops(self):
        return getattr(torch.ops, f"cover_fast_{self.library}")

    def randn(self, *shape, scale=1.0):
        return (torch.randn(shape) * scale).to(self.device, self.dtype)

    @contextmanager
    def active(self):
        """Sends the public ops here, and nowhere else."""
        with ExitStack() as stack:
            stack.enter_context(
                use_backend("reference" if self.library == "reference" else "fused")
            )
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
            if self.isa:
                stack.callback(_cpu.select_isa, _cpu.active_isa())
                _cpu.select_isa(self.isa)
            if self.library in ("triton", "cuda"):
                stack.enter_context(
                    mock.patch.dict(os.environ, COVER_FAST_GPU_KERNELS=self.library)
                )
                stack.enter_context(simulation.gpu_library(self.library, self.device))
            yield self


REFERENCE = Target("reference", "cuda" if HAS_GPU else "cpu")
GPU_VARIANTS = [
    Target(library, REFERENCE.device, dtype)
    for library in ("triton", "cuda")
    for dtype in TOLERANCES
]
LIBRARIES = [Target("cpu"), *(target for target in GPU_VARIANTS if target.dtype == torch.float32)]
VARIANTS = [*(Target("cpu", isa=isa) for isa in _cpu.supported_isas()), *GPU_VARIANTS]


class KernelLog(TorchDispatchMode):
    """Notes the kernels that run, as `library.op`."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace.startswith("cover_fast_"):
            self.seen.add(str(func.overloadpacket).removeprefix("cover_fast_"))
        return func(*args, **(kwargs or {}))


def assert_close(actual, expected, tolerance=None):
    """The largest error, relative to the largest value, is within the tolerance of the dtype."""
    if not isinstance(actual, torch.Tensor):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, tolerance)
        return
    tolerance = tolerance or TOLERANCES[actual.dtype]
    actual, expected = (x.detach().cpu().double() for x in (actual, expected))
    bound = tolerance * float(expected.abs().max()) if expected.numel() else 0
    torch.testing.assert_close(actual, expected, rtol=0, atol=bound)


def differentiate(function, inputs, grads=None):
    """The outputs of `function`, then the gradients of its inputs, in one list."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    outputs = function(*leaves)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    if grads is None:
        # Exact in every dtype, so that all runs are given the same.
        draw = torch.Generator().manual_seed(0)
        grads = [torch.randn(y.shape, generator=draw).bfloat16() for y in outputs]
    grads = [grad.to(y) for grad, y in zip(grads, outputs, strict=True)]
    return [*outputs, *torch.autograd.grad(outputs, leaves, grads, materialize_grads=True)]


def assert_matches_reference(target, op, function, inputs, grads=None):
    """Holds values and gradients to the reference in float64, and proves that the kernels ran."""
    with use_backend("reference"):
        expected = differentiate(function, [x.cpu().double() for x in inputs], grads)
    with KernelLog() as log:
        actual = differentiate(function, inputs, grads)
    both_ways = {f"{target.library}.{op}", f"{target.library}.{op}_backward"}
    assert log.seen == (set() if target.library == "reference" else both_ways)
    assert {x.dtype for x in actual} == {target.dtype}
    assert_close(actual, expected)
    return actual


def transposed(x):
    order = list(reversed(range(x.dim())))
    return x.permute(order).contiguous().permute(order)


def sliced(x):
    return torch.stack([x, torch.full_like(x, torch.nan if x.is_floating_point() else 1)], -1)[
        ..., 0
    ]


def misaligned(x):
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)


# Each gives the same values, laid out awkwardly.
LAYOUTS = [transposed, sliced, misaligned]


def run_python(*arguments, wrapper=(), **environment):
    """Runs a new interpreter that sees this package and the tests' helpers. None unsets a name."""
    paths = [Path(cover_fast.__file__).parents[1], Path(__file__).parents[1]]
    merged = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))} | environment
    return subprocess.run(
        [*wrapper, sys.executable, *map(str, arguments)],
        env={name: value for name, value in merged.items() if value is not None},
        capture_output=True,
        text=True,
    )
