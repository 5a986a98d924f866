"""`cover-fast info` and `cover-fast table`."""

import platform
from typing import Annotated

import torch
from typer import Option

from cover_fast import __version__
from cover_fast.cli.options import Device, Json, Precision, Threads, show
from cover_fast.decoding.engine import check_precision
from cover_fast.evaluation.paper import SpeedTable, paper_models
from cover_fast.ops import kernels
from cover_fast.ops.backend import resolve_backend
from cover_fast.ops.devices import checked_device
from cover_fast.translator import BUNDLED_MODEL


def info(as_json: Json = False) -> None:
    """Show the versions, the kernels in use, and why any are not."""
    facts = {
        "cover_fast": __version__,
        "torch": torch.__version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": torch.get_num_threads(),
        "backend": resolve_backend(),
        "bundled_model": str(BUNDLED_MODEL),
    }
    rows = kernels.report()
    lines = [f"{name}: {value}" for name, value in facts.items()]
    lines += ["{kernels} kernels: {status} ({detail})".format(**row) for row in rows]
    show(facts | {"kernels": rows} if as_json else "\n".join(lines))


def table(
    device: Device = "cpu",
    precision: Precision = "float32",
    rounds: Annotated[int, Option(min=2, max=1000, help="Timings behind each median.")] = 9,
    hidden_size: Annotated[
        int, Option(min=1, max=4096, help="Another width than the paper's.")
    ] = 1000,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Measure the paper's table of parameters and speed here. It takes 6 GB of memory."""
    place = checked_device(device)
    check_precision(precision, place)
    models = paper_models(place, embedding_size=hidden_size, hidden_size=hidden_size)
    measured = SpeedTable.measure(models, precision, rounds)
    show(measured.as_json() if as_json else str(measured))
