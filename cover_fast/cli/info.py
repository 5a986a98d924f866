"""`cover-fast info`."""

import importlib
import platform

import click

from cover_fast import __version__
from cover_fast.backend import BackendError, resolve_backend
from cover_fast.cli import options
from cover_fast.cli.options import show
from cover_fast.store import BUNDLED_MODEL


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
    import torch

    from cover_fast.ops import status

    facts = {
        "cover_fast": __version__,
        "torch": torch.__version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": torch.get_num_threads(),
        "backend": resolve_backend(),
        "bundled_model": str(BUNDLED_MODEL),
    }
    rows = [*status.report(every_dtype=check), _engine_row()]
    lines = [f"{name}: {value}" for name, value in facts.items()]
    lines += ["{kernels} kernels: {status} ({detail})".format(**row) for row in rows]
    show(facts | {"kernels": rows} if as_json else "\n".join(lines))

    needless = () if status.gpu() else ("triton", "cuda")
    faulty = [
        row["kernels"]
        for row in rows
        if row["status"] in ("missing", "failed") and row["kernels"] not in needless
    ]
    if check and faulty:
        raise BackendError(f"these kernels are missing or have failed: {', '.join(faulty)}")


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
