"""`cover-fast info`."""

import importlib.util
import platform
from typing import NamedTuple

import click

from cover_fast import __version__
from cover_fast.cli import options
from cover_fast.cli.options import show
from cover_fast.store import BUNDLED_MODEL
from cover_fast.system.backend import BackendError, resolve_backend
from cover_fast.system.runtime import how_to_install
from cover_fast.system.threads import default_threads

_NO_TORCH = f"not installed (training, the layers and a GPU need it: {how_to_install('torch')})"


class _TorchPart(NamedTuple):
    """What there is to say of torch and of the kernels for it. The runtime has neither."""

    version: str | None
    rows: list[dict[str, str]]
    has_gpu: bool


@click.command()
@options.as_json
@click.option(
    "--check",
    is_flag=True,
    help="Test the GPU kernels in every dtype, and fail unless all kernels for this machine load "
    "and pass.",
)
def info(as_json: bool, check: bool) -> None:
    """Show the versions, the kernels in use, and why any are not."""
    of_torch = _torch_part(every_dtype=check)
    facts = {
        "cover_fast": __version__,
        "torch": of_torch.version,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": default_threads(),
        "backend": resolve_backend(),
        "bundled_model": str(BUNDLED_MODEL),
    }
    rows = [*of_torch.rows, _engine_row()]
    shown = facts | {"torch": of_torch.version or _NO_TORCH}
    lines = [f"{name}: {value}" for name, value in shown.items()]
    lines += ["{kernels} kernels: {status} ({detail})".format(**row) for row in rows]
    show(facts | {"kernels": rows} if as_json else "\n".join(lines))

    needless = () if of_torch.has_gpu else ("triton", "cuda")
    faulty = [
        row["kernels"]
        for row in rows
        if row["status"] in ("missing", "failed") and row["kernels"] not in needless
    ]
    if check and faulty:
        raise BackendError(f"these kernels are missing or have failed: {', '.join(faulty)}")


def _torch_part(*, every_dtype: bool) -> _TorchPart:
    if importlib.util.find_spec("torch") is None:
        return _TorchPart(version=None, rows=[], has_gpu=False)
    import torch

    from cover_fast.ops import status

    rows = status.report(every_dtype=every_dtype)
    return _TorchPart(torch.__version__, rows, has_gpu=status.gpu() is not None)


def _engine_row() -> dict[str, str]:
    """The native engine is a module of its own, which loads even where those for torch do not."""
    from cover_fast.decoding import native

    row = {"kernels": "engine", "status": "missing", "detail": native.problem() or ""}
    if native.problem():
        return row
    try:
        isa = importlib.import_module("cover_fast._engine").active_isa()
    except ValueError as error:
        return row | {"status": "failed", "detail": str(error)}
    return row | {"status": "ok", "detail": f"{isa}; decodes on the CPU without torch"}
