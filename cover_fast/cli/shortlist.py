"""`cover-fast shortlist`."""

import sys
from pathlib import Path
from typing import Annotated

from cover_fast.cli.options import Encoding, Languages
from cover_fast.cli.parameters import Option
from cover_fast.corpus.lines import DEFAULT_ENCODING
from cover_fast.training.config import PER_TOKEN


def shortlist(
    model: Annotated[Path, Option(metavar="DIR", help="The model folder.")],
    train: Annotated[list[str], Option(metavar="SRC TGT", help="A corpus, as for `train`.")],
    frequent: Annotated[
        int | None, Option(min=1, help="Tokens that every sentence may use; by default up to 750.")
    ] = None,
    per_token: Annotated[
        int, Option(min=0, max=1000, help="Candidates that each source token adds.")
    ] = PER_TOKEN,
    languages: Languages = None,
    encoding: Encoding = DEFAULT_ENCODING,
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
