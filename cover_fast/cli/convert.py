"""`cover-fast convert`."""

import sys
from pathlib import Path

import click

from cover_fast.cli.options import PATH


@click.command()
@click.argument("checkpoint", type=PATH)
@click.option(
    "--output",
    type=PATH,
    required=True,
    metavar="DIR",
    help="The model folder to write: new or empty.",
)
@click.option(
    "--source-subwords",
    type=PATH,
    metavar="FILE",
    help="The sentencepiece model that splits input; else spaces do.",
)
@click.option(
    "--target-subwords",
    type=PATH,
    metavar="FILE",
    help="The sentencepiece model that joins output; else spaces do.",
)
def convert(
    checkpoint: Path, output: Path, source_subwords: Path | None, target_subwords: Path | None
) -> None:
    """Make a model folder from an OpenNMT-py checkpoint.

    CHECKPOINT is an LSTM model of OpenNMT-py 0.x to 3.x.
    """
    from cover_fast.convert import opennmt

    config = opennmt.convert(
        checkpoint, output, source_subwords=source_subwords, target_subwords=target_subwords
    )
    print(
        f"{output}: a model of width {config.hidden_size}, with {config.source_vocab_size:,} "
        f"source and {config.target_vocab_size:,} target tokens",
        file=sys.stderr,
    )
