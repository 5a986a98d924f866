"""`cover-fast convert`."""

import sys
from pathlib import Path
from typing import Annotated

from cover_fast.cli.parameters import Argument, Option


def convert(
    checkpoint: Annotated[Path, Argument(help="An LSTM model of OpenNMT-py 0.x to 3.x.")],
    output: Annotated[Path, Option(metavar="DIR", help="The model folder to write: new or empty.")],
    source_subwords: Annotated[
        Path | None,
        Option(metavar="FILE", help="The sentencepiece model that splits input; else spaces do."),
    ] = None,
    target_subwords: Annotated[
        Path | None,
        Option(metavar="FILE", help="The sentencepiece model that joins output; else spaces do."),
    ] = None,
) -> None:
    """Make a model folder from an OpenNMT-py checkpoint."""
    from cover_fast.convert import opennmt

    config = opennmt.convert(
        checkpoint, output, source_subwords=source_subwords, target_subwords=target_subwords
    )
    print(
        f"{output}: a model of width {config.hidden_size}, with {config.source_vocab_size:,} "
        f"source and {config.target_vocab_size:,} target tokens",
        file=sys.stderr,
    )
