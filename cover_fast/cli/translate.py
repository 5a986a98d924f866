"""`cover-fast translate` and `cover-fast score`."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, TextIO

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from typer import Argument, Option

from cover_fast import store
from cover_fast.cli.options import Device, Encoding, Languages, Model, Precision, Threads
from cover_fast.store import BUNDLED_MODEL
from cover_fast.text.corpus import Corpus
from cover_fast.text.lines import DEFAULT_ENCODING, STANDARD_STREAM, open_output, read_lines
from cover_fast.text.tokenizer import clean
from cover_fast.text.windows import MAX_LINES, windows
from cover_fast.translation.translator import Translator

Output = Annotated[str, Option(metavar="FILE", help="Where to write; - is standard output.")]


def translate(
    file: Annotated[str, Argument(help="One sentence a line; - is standard input.")] = "-",
    model: Model = None,
    output: Output = STANDARD_STREAM,
    beam_size: Annotated[int, Option(help="At most 1,000.")] = 5,
    n_best: Annotated[
        int | None, Option(help="Print so many rows a line: line number, score and text.")
    ] = None,
    length_penalty: Annotated[float, Option(help="Higher values favour longer output.")] = 1.0,
    max_length: Annotated[
        int | None, Option(help="In tokens; by default twice the source plus 10.")
    ] = None,
    batch_size: Annotated[int, Option(help="The most sentences searched together.")] = 64,
    precision: Precision = "float32",
    shortlist: Annotated[bool, Option("--shortlist", help="Use the model's shortlist.")] = False,
    device: Device = "cpu",
    threads: Threads = None,
    encoding: Encoding = DEFAULT_ENCODING,
) -> None:
    """Translate a file line by line."""
    lines = read_lines(file, encoding)
    translator = Translator.load(model, precision=precision, shortlist=shortlist, device=device)
    options: dict[str, Any] = {
        "beam_size": beam_size,
        "n_best": 1 if n_best is None else n_best,
        "length_penalty": length_penalty,
        "max_length": max_length,
        "batch_size": batch_size,
    }
    translator.search([], **options)  # refuses a bad option before anything is written
    done = 0
    with _writing(output, [file], model) as write:
        for window in windows(lines):
            found = translator.search(window, first_line=done + 1, **options)
            if n_best is None:
                rows = [best[0].text for best in found]
            else:
                numbered = enumerate(found, start=done + 1)
                rows = [f"{i}\t{t.score:.4f}\t{t.text}" for i, best in numbered for t in best]
            done += len(window)
            write(rows, done)


def score(
    files: Annotated[list[str], Argument(metavar="SRC TGT", help="Or one TSV or JSON Lines file.")],
    model: Model = None,
    output: Output = STANDARD_STREAM,
    languages: Languages = None,
    precision: Precision = "float32",
    device: Device = "cpu",
    threads: Threads = None,
    encoding: Encoding = DEFAULT_ENCODING,
) -> None:
    """Print log p(target | source) for each pair, and a blank for a blank pair."""
    corpus = Corpus(files, encoding, languages)
    if all(Path(file).is_file() for file in files):
        for _ in corpus:  # scores of files that do not line up would be worse than none
            pass
        if direction := corpus.direction:
            print(f"{corpus}: {direction}", file=sys.stderr)
    pairs = iter(corpus)
    translator = Translator.load(model, precision=precision, device=device)
    done = 0
    with _writing(output, files, model) as write:
        while window := list(islice(pairs, MAX_LINES)):
            scores = translator.score(*zip(*window, strict=True), first_line=done + 1)
            blank = [not any(map(clean, pair)) for pair in window]
            done += len(window)
            write(["" if b else f"{x:.4f}" for x, b in zip(scores, blank, strict=True)], done)


@contextmanager
def _writing(
    output: str, inputs: list[str], model: Path | None
) -> Iterator[Callable[[list[str], int], None]]:
    """Yields write(rows, lines done). The file is opened by the first write, or at the end, so an
    input that cannot be read leaves an earlier result as it was."""
    written = _regular_file(output, 1)
    if written and any(_regular_file(name, 0) == written for name in inputs):
        raise ValueError(f"--output is the input file, {output}; name another file")
    own = (str((model or BUNDLED_MODEL) / name) for name in store.FILES)
    if written and any(_regular_file(name, 0) == written for name in own):
        raise ValueError(f"--output is a file of the model, {output}; name another file")
    columns = SpinnerColumn(), TextColumn("{task.completed:,} lines"), TimeElapsedColumn()
    shown = sys.stderr.isatty() and not (output == STANDARD_STREAM and sys.stdout.isatty())
    progress = Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not shown,
    )
    task, files = progress.add_task("", total=None), list[TextIO]()

    def write(rows: list[str], done: int) -> None:
        if not files:
            files.append(open_output(output))
        files[0].writelines(f"{row}\n" for row in rows)
        files[0].flush()
        progress.update(task, completed=done)

    try:
        if shown:
            progress.start()
        yield write
        write([], 0)
    finally:
        if shown:
            progress.stop()
        for file in files:
            file.close()


def _regular_file(name: str, descriptor: int) -> tuple[int, int] | None:
    """What tells a file from others, whatever its name, if it is one on a disk."""
    if name != STANDARD_STREAM and not Path(name).exists():
        return None
    status = os.fstat(descriptor) if name == STANDARD_STREAM else Path(name).stat()
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
