"""`cover-fast translate` and `cover-fast score`."""

import functools
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cover_fast import store
from cover_fast.cli.options import Device, Encoding, Languages, Precision, Threads
from cover_fast.cli.parameters import Argument, Option
from cover_fast.corpus.lines import (
    DEFAULT_ENCODING,
    STANDARD_STREAM,
    name_of,
    open_output,
    read_lines,
    read_parallel,
)
from cover_fast.corpus.windows import MAX_LINES, windows
from cover_fast.text.tokenizer import clean

if TYPE_CHECKING:
    from cover_fast.translation.result import Translation

Output = Annotated[str, Option(metavar="FILE", help="Where to write; - is standard output.")]
Models = Annotated[
    list[Path] | None,
    Option(
        metavar="DIR",
        help="A model folder; by default the bundled en-de model. Repeat it for an ensemble.",
    ),
]

_FOR_THE_BEAM = "beam_size", "n_best", "length_penalty", "coverage_penalty", "beam_margin"
_FOR_BOTH = "no_repeat_ngram_size", "max_length", "batch_size", "replace_unknown"
_FOR_SAMPLING = "count", "temperature", "top_k", "top_p", "seed"


def translate(
    file: Annotated[str, Argument(help="The text; - is standard input.")] = "-",
    model: Models = None,
    output: Output = STANDARD_STREAM,
    split_sentences: Annotated[
        bool | None, Option(help="Translate sentence by sentence; by default as the model says.")
    ] = None,
    glossary: Annotated[
        str | None, Option(metavar="FILE", help="Lines of a term, a tab and its translation.")
    ] = None,
    target_prefixes: Annotated[
        str | None, Option(metavar="FILE", help="For each line, how its translation starts.")
    ] = None,
    alignments: Annotated[
        bool, Option("--alignments", help="Add a tab and the aligned words, as in 0-0 1-2.")
    ] = False,
    replace_unknown: Annotated[
        bool, Option("--replace-unknown", help="Copy the most attended source word for each <unk>.")
    ] = False,
    beam_size: Annotated[int | None, Option(help="By default 5, and at most 1,000.")] = None,
    n_best: Annotated[
        int | None, Option(help="Print so many rows a line: line number, score and text.")
    ] = None,
    beam_margin: Annotated[
        float | None, Option(help="Drop hypotheses this far behind the best in log-probability.")
    ] = None,
    length_penalty: Annotated[
        float | None, Option(help="Higher values favour longer output; usually 1.")
    ] = None,
    coverage_penalty: Annotated[
        float | None, Option(help="Above 0, favours output that attends to the whole source.")
    ] = None,
    no_repeat_ngram_size: Annotated[
        int | None, Option(help="No run of this many tokens comes twice in a sentence.")
    ] = None,
    max_length: Annotated[
        int | None, Option(help="In tokens a sentence; usually twice the source plus 10.")
    ] = None,
    sample: Annotated[bool, Option("--sample", help="Draw translations at random.")] = False,
    count: Annotated[
        int | None, Option(help="With --sample, print so many rows a line, as --n-best does.")
    ] = None,
    temperature: Annotated[
        float | None, Option(help="With --sample, values below 1 favour likely tokens.")
    ] = None,
    top_k: Annotated[
        int | None, Option(help="With --sample, draw among so many of the likeliest tokens.")
    ] = None,
    top_p: Annotated[
        float | None, Option(help="With --sample, draw among this share of the probability.")
    ] = None,
    seed: Annotated[int | None, Option(help="With --sample, makes the draws repeatable.")] = None,
    batch_size: Annotated[int, Option(help="The most sentences searched together.")] = 64,
    fast: Annotated[
        bool, Option("--fast", help="Use the fastest settings that cost little quality.")
    ] = False,
    precision: Precision = None,
    shortlist: Annotated[bool | None, Option(help="Use the model's shortlist.")] = None,
    device: Device = "cpu",
    threads: Threads = None,
    encoding: Encoding = DEFAULT_ENCODING,
) -> None:
    """Translate a file line by line."""
    options = _search_options(locals())
    from cover_fast.corpus.glossary import read_glossary
    from cover_fast.translation.translator import Translator

    inputs = [name for name in (file, glossary, target_prefixes) if name is not None]
    if inputs.count(STANDARD_STREAM) > 1:
        raise ValueError("only one of the text, --glossary and --target-prefixes can be -")
    batches = _with_prefixes(file, target_prefixes, encoding)
    translator = Translator.load(
        model or None,
        precision=precision,
        shortlist=shortlist,
        device=device,
        threads=threads,
        fast=fast,
        split_sentences=split_sentences,
        glossary=None if glossary is None else read_glossary(glossary, encoding),
    )
    if alignments and not translator.engine.config.attention:
        raise ValueError("--alignments needs a model with attention, and this one has none")
    search = translator.sample if sample else translator.search
    search([], **options)  # refuses a bad option before anything is written
    done, numbered = 0, n_best is not None or count is not None
    with _writing(output, inputs, model) as write:
        for window, prefixes in batches:
            options |= {"first_line": done + 1, "target_prefixes": prefixes}
            if sample or numbered or alignments:
                found = enumerate(search(window, return_attention=alignments, **options), done + 1)
                rows = [_row(i, x, numbered, alignments) for i, best in found for x in best]
            else:
                rows = translator.translate(window, **options)
            done += len(window)
            write(rows, done)


def _search_options(flags: dict[str, Any]) -> dict[str, Any]:
    names = *_FOR_THE_BEAM, *_FOR_SAMPLING, *_FOR_BOTH
    options = {name: flags[name] for name in names if flags[name] is not None}
    for name in _FOR_THE_BEAM if flags["sample"] else _FOR_SAMPLING:
        if name in options:
            fault = "does not go with" if flags["sample"] else "needs"
            raise ValueError(f"--{name.replace('_', '-')} {fault} --sample")
    return options


def _with_prefixes(
    file: str, prefixes: str | None, encoding: str
) -> Iterator[tuple[list[str], list[str] | None]]:
    """The file in windows, each with its prefixes. The files are opened at once."""
    if prefixes is None:
        return ((window, None) for window in windows(read_lines(file, encoding)))
    if Path(file).is_file() and Path(prefixes).is_file():
        for _ in read_parallel([file, prefixes], encoding):  # they must line up
            pass
    lines, starts = read_lines(file, encoding), read_lines(prefixes, encoding)

    def paired() -> Iterator[tuple[list[str], list[str] | None]]:
        for window in windows(lines):
            if len(begun := list(islice(starts, len(window)))) < len(window):
                raise ValueError(f"{name_of(prefixes)} has fewer lines than {name_of(file)}")
            yield window, begun
        if next(starts, None) is not None:
            raise ValueError(f"{name_of(prefixes)} has more lines than {name_of(file)}")

    return paired()


def _row(number: int, translation: "Translation", numbered: bool, aligned: bool) -> str:
    text = translation.text.replace("\t", " ") if numbered or aligned else translation.text
    cells = [str(number), f"{translation.score:.4f}", text] if numbered else [text]
    if aligned:
        cells.append(" ".join(f"{i}-{j}" for i, j in translation.alignment or ()))
    return "\t".join(cells)


def score(
    files: Annotated[list[str], Argument(metavar="SRC TGT", help="Or one file with both sides.")],
    model: Models = None,
    output: Output = STANDARD_STREAM,
    languages: Languages = None,
    precision: Precision = None,
    device: Device = "cpu",
    threads: Threads = None,
    encoding: Encoding = DEFAULT_ENCODING,
) -> None:
    """Print log p(target | source) for each pair, and a blank for a blank pair."""
    from cover_fast.corpus.pairs import Corpus
    from cover_fast.translation.translator import Translator

    corpus = Corpus(files, encoding, languages)
    if all(Path(file).is_file() for file in files):
        for _ in corpus:  # scores of files that do not line up would be worse than none
            pass
        if direction := corpus.direction:
            print(f"{corpus}: {direction}", file=sys.stderr)
    pairs = iter(corpus)
    translator = Translator.load(model or None, precision=precision, device=device, threads=threads)
    done = 0
    with _writing(output, files, model) as write:
        while window := list(islice(pairs, MAX_LINES)):
            scores = translator.score(*zip(*window, strict=True), first_line=done + 1)
            blank = [not any(map(clean, pair)) for pair in window]
            done += len(window)
            write(["" if b else f"{x:.4f}" for x, b in zip(scores, blank, strict=True)], done)


@contextmanager
def _writing(
    output: str, inputs: list[str], models: list[Path] | None
) -> Iterator[Callable[[list[str], int], None]]:
    """Yields write(rows, lines done). The file is opened by the first write, or at the end, so an
    input that cannot be read leaves an earlier result as it was."""
    written = _regular_file(output, 1)
    if written and any(_regular_file(name, 0) == written for name in inputs):
        raise ValueError(f"--output is the input file, {output}; name another file")
    own = (str(x / name) for x in models or [store.BUNDLED_MODEL] for name in store.FILES)
    if written and any(_regular_file(name, 0) == written for name in own):
        raise ValueError(f"--output is a file of the model, {output}; name another file")
    shown = sys.stderr.isatty() and not (output == STANDARD_STREAM and sys.stdout.isatty())
    with ExitStack() as stack:
        show = stack.enter_context(_progress()) if shown else None
        opened = functools.cache(lambda: stack.enter_context(open_output(output)))

        def write(rows: list[str], done: int) -> None:
            opened().write("".join(f"{row}\n" for row in rows))
            opened().flush()
            if show:
                show(done)

        yield write
        opened()


@contextmanager
def _progress() -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.completed:,} lines"), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("", total=None)
        yield lambda done: progress.update(task, completed=done)


def _regular_file(name: str, descriptor: int) -> tuple[int, int] | None:
    """What tells a file from others, whatever its name, if it is one on a disk."""
    if name != STANDARD_STREAM and not Path(name).exists():
        return None
    status = os.fstat(descriptor) if name == STANDARD_STREAM else Path(name).stat()
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
