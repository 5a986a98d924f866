"""`cover-fast table`."""

import click

from cover_fast.cli import options
from cover_fast.cli.options import show


@click.command()
@options.device
@options.precision
@click.option(
    "--rounds",
    type=click.IntRange(2, 1000),
    help="Timings behind each median; an interval needs 6, so fewer are raised to that. "
    "By default, as many as fit into a minute.",
)
@click.option(
    "--hidden-size",
    type=click.IntRange(1, 4096),
    default=1000,
    show_default=True,
    help="Another width than the paper's.",
)
@options.threads
@options.as_json
def table(
    device: str,
    precision: str | None,
    rounds: int | None,
    hidden_size: int,
    threads: int | None,
    as_json: bool,
) -> None:
    """Measure the paper's table of parameters and speed here. It takes 3 GB of memory."""
    from cover_fast.decoding.precision import check_precision
    from cover_fast.experiments.paper import SpeedTable, paper_models
    from cover_fast.ops.devices import checked_device

    place = checked_device(device)
    precision = precision or "float32"
    check_precision(precision, place)
    models = paper_models(place, embedding_size=hidden_size, hidden_size=hidden_size)
    measured = SpeedTable.measure(models, precision, rounds)
    show(measured.as_json() if as_json else str(measured))
