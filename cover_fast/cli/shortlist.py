"""`cover-fast shortlist`."""

import sys
from pathlib import Path

import click

from cover_fast.cli import options
from cover_fast.training.config import PER_TOKEN


@click.command()
@click.option("--model", type=options.PATH, required=True, metavar="DIR", help="The model folder.")
@options.repeated("--train", required=True, metavar="SRC TGT", help="A corpus, as for `train`.")
@click.option(
    "--frequent",
    type=click.IntRange(min=1),
    help="Tokens that every sentence may use; by default up to 750.",
)
@click.option(
    "--per-token",
    type=click.IntRange(0, 1000),
    default=PER_TOKEN,
    show_default=True,
    help="Candidates that each source token adds.",
)
@options.languages
@options.encoding
def shortlist(
    model: Path,
    train: list[str],
    frequent: int | None,
    per_token: int,
    languages: list[str] | None,
    encoding: str,
) -> None:
    """Build a model's shortlist, in place of the one that it has."""
    from cover_fast.corpus.pairs import Corpus
    from cover_fast.training.lexicon import add_shortlist

    corpus = Corpus(train, encoding, languages)
    built = add_shortlist(model, corpus, frequent, per_token)
    sizes = len(built.frequent), built.translations.size(1)
    if all(Path(file).is_file() for file in train) and corpus.direction:
        print(f"{corpus}: {corpus.direction}", file=sys.stderr)
    print(
        "{}: {} frequent tokens, and {} for each source token".format(model, *sizes),
        file=sys.stderr,
    )
