"""Whether each library of kernels loads and works on this machine."""

import importlib.util

import torch

from cover_fast.ops import self_test
from cover_fast.ops.kernels import KERNELS
from cover_fast.ops.libraries import CPU, CUDA, TRITON, Library


def report(*, every_dtype: bool = False) -> list[dict[str, str]]:
    """A row for each library: `kernels`, `status` (ok, unused, missing or failed) and `detail`."""
    rows = [(CPU, _cpu_status())]
    for library in (TRITON, CUDA):
        dtypes = library.dtypes if every_dtype else library.dtypes[:1]
        rows.append((library, _gpu_status(library, dtypes)))
    return [{"kernels": x.name, "status": status, "detail": detail} for x, (status, detail) in rows]


def gpu() -> tuple[torch.device, str] | None:
    """The current GPU and its name."""
    if not torch.cuda.is_available():
        return None
    return torch.device("cuda", torch.cuda.current_device()), torch.cuda.get_device_name()


def _cpu_status() -> tuple[str, str]:
    if CPU.problem:
        return "missing", CPU.problem
    try:
        return "ok", importlib.import_module(CPU.module).active_isa()
    except ValueError as error:
        return "failed", str(error)


def _gpu_status(library: Library, dtypes: tuple[torch.dtype, ...]) -> tuple[str, str]:
    if (found := gpu()) is None:
        if importlib.util.find_spec("triton" if library is TRITON else library.module) is None:
            return "missing", f"not installed; for use on a GPU, {library.fix}"
        built = torch.backends.cuda.is_built()
        return "unused", "torch finds no GPU" if built else "this torch was built without CUDA"
    if library.problem:
        is_for_other_gpus = library is CUDA and torch.version.hip
        return "unused" if is_for_other_gpus else "missing", library.problem
    device, name = found
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        dtypes = tuple(dtype for dtype in dtypes if dtype != torch.bfloat16)  # a T4 has none
    ops = [op for op, devices in KERNELS.items() if library in devices.get("cuda", ())]
    failures = [self_test.failure(library, op, device, dtype) for dtype in dtypes for op in ops]
    if any(failures):
        return "failed", ". Also, ".join(filter(None, failures))
    checked = ", ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
    return "ok", f"{', '.join(ops)}: checked in {checked} on {name}"
