"""`cover-fast table`."""

from typing import Annotated

from cover_fast.cli.options import Device, Json, Precision, Threads, show
from cover_fast.cli.parameters import Option


def table(
    device: Device = "cpu",
    precision: Precision = None,
    rounds: Annotated[
        int | None,
        Option(
            min=2,
            max=1000,
            help="Timings behind each median; an interval needs 6, so fewer are raised to that. "
            "By default, as many as fit into a minute.",
        ),
    ] = None,
    hidden_size: Annotated[
        int, Option(min=1, max=4096, help="Another width than the paper's.")
    ] = 1000,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Measure the paper's table of parameters and speed here. It takes 3 GB of memory."""
    from cover_fast.decoding.precision import check_precision
    from cover_fast.experiments.paper import SpeedTable, paper_models
    from cover_fast.ops.devices import checked_device

    place = checked_device(device)
    check_precision(precision := precision or "float32", place)
    models = paper_models(place, embedding_size=hidden_size, hidden_size=hidden_size)
    measured = SpeedTable.measure(models, precision, rounds)
    show(measured.as_json() if as_json else str(measured))
