"""`cover-fast score`."""

import sys
from itertools import islice
from pathlib import Path

import click

from cover_fast.cli import options
from cover_fast.cli.output import writing
from cover_fast.corpus.windows import MAX_LINES
from cover_fast.text.tokenizer import clean


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="SRC TGT")
@options.models
@options.output
@options.languages
@options.precision
@options.device
@options.threads
@options.encoding
def score(
    files: tuple[str, ...],
    models: list[Path] | None,
    output: str,
    languages: list[str] | None,
    precision: str | None,
    device: str,
    threads: int | None,
    encoding: str,
) -> None:
    """Print log p(target | source) for each pair, and a blank for a blank pair.

    One file with both sides can stand in for SRC and TGT.
    """
    from cover_fast.corpus.pairs import Corpus
    from cover_fast.translation.translator import Translator

    corpus = Corpus(list(files), encoding, languages)
    if all(Path(file).is_file() for file in files):
        for _ in corpus:  # scores of files that do not line up would be worse than none
            pass
        if direction := corpus.direction:
            print(f"{corpus}: {direction}", file=sys.stderr)
    pairs = iter(corpus)
    translator = Translator.load(models, precision=precision, device=device, threads=threads)
    done = 0
    with writing(output, list(files), models) as write:
        while window := list(islice(pairs, MAX_LINES)):
            scores = translator.score(*zip(*window, strict=True), first_line=done + 1)
            blank = [not any(map(clean, pair)) for pair in window]
            done += len(window)
            write(["" if b else f"{x:.4f}" for x, b in zip(scores, blank, strict=True)], done)
