"""`cover-fast translate`, whose flags for the search are the fields of its options."""

import logging
from collections.abc import Iterator
from dataclasses import Field, fields
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from cover_fast.cli import options
from cover_fast.cli.output import writing
from cover_fast.corpus.compression import inner_name
from cover_fast.corpus.lines import STANDARD_STREAM, name_of, read_lines, read_parallel
from cover_fast.corpus.windows import windows
from cover_fast.decoding.options import Sampling, SearchOptions

if TYPE_CHECKING:
    from cover_fast.translation.result import Translation

_DOCUMENTS = ".po", ".pot", ".srt", ".vtt", ".md", ".markdown", ".html", ".htm"
_SEARCH_FIELDS = [field for field in fields(SearchOptions) if field.metadata.get("help")]
_BEAM_FIELDS = [field for field in _SEARCH_FIELDS if field.metadata["beam_only"]]

log = logging.getLogger(__name__)


def _search_flag(field: Field[Any]) -> options.Decorator:
    """The flag's own default is None, which leaves the choice to the model's folder."""
    value_type, *_ = get_args(field.type) or [field.type]
    shown = f"  [default: {field.default}]" if field.default else ""
    help = field.metadata["help"] + shown
    return click.option(options.flag_of(field.name), type=value_type, help=help)


@click.command()
@click.argument("file", default=STANDARD_STREAM)
@options.models
@options.output
@click.option(
    "--split-sentences/--no-split-sentences",
    default=None,
    help="Translate sentence by sentence; by default as the model says.",
)
@click.option("--glossary", metavar="FILE", help="Lines of a term, a tab and its translation.")
@click.option(
    "--target-prefixes", metavar="FILE", help="For each line, how its translation starts."
)
@click.option("--alignments", is_flag=True, help="Add a tab and the aligned words, as in 0-0 1-2.")
@click.option(
    "--replace-unknown", is_flag=True, help="Copy the most attended source word for each <unk>."
)
@options.together(map(_search_flag, _SEARCH_FIELDS))
@click.option("--sample", is_flag=True, help="Draw translations at random.")
@options.together(map(_search_flag, fields(Sampling)))
@click.option("--fast", is_flag=True, help="Use the fastest settings that cost little quality.")
@options.precision
@click.option("--shortlist/--no-shortlist", default=None, help="Use the model's shortlist.")
@options.device
@options.threads
@options.encoding
def translate(
    file: str,
    models: list[Path] | None,
    output: str,
    split_sentences: bool | None,
    glossary: str | None,
    target_prefixes: str | None,
    alignments: bool,
    replace_unknown: bool,
    sample: bool,
    fast: bool,
    precision: str | None,
    shortlist: bool | None,
    device: str,
    threads: int | None,
    encoding: str,
    **search_flags: float | None,
) -> None:
    """Translate a file line by line. Without FILE, or with -, read standard input."""
    from cover_fast.translation.translator import Translator

    asked: dict[str, Any] = {name: x for name, x in search_flags.items() if x is not None}
    _check_flags(asked, sample)
    inputs = [name for name in (file, glossary, target_prefixes) if name is not None]
    if inputs.count(STANDARD_STREAM) > 1:
        raise ValueError("only one of the text, --glossary and --target-prefixes can be -")
    batches = _with_prefixes(file, target_prefixes, encoding)
    translator = Translator.load(
        models,
        precision=precision,
        shortlist=shortlist,
        device=device,
        threads=threads,
        fast=fast,
        split_sentences=split_sentences,
        glossary=_terms(glossary, encoding, models),
    )
    # A bad option is refused now, and not when the first line has come.
    engine = translator.engine
    check_options = engine.sampling_options if sample else engine.search_options
    check_options(**asked)
    if (alignments or replace_unknown) and not engine.config.attention:
        flag = "--alignments" if alignments else "--replace-unknown"
        raise ValueError(f"{flag} needs a model with attention, and this one has none")
    _warn_of_document(file)

    search = translator.sample if sample else translator.search
    numbered = "n_best" in asked or "count" in asked
    asked["replace_unknown"] = replace_unknown
    done = 0
    with writing(output, inputs, models) as write:
        for window, prefixes in batches:
            asked |= {"first_line": done + 1, "target_prefixes": prefixes}
            if sample or numbered or alignments:
                found = enumerate(search(window, **asked), start=done + 1)
                rows = [_row(i, x, numbered, alignments) for i, best in found for x in best]
            else:
                rows = translator.translate(window, **asked)
            done += len(window)
            write(rows, done)


def _check_flags(asked: dict[str, Any], sample: bool) -> None:
    for field in _BEAM_FIELDS if sample else fields(Sampling):
        if field.name in asked:
            fault = "does not go with" if sample else "needs"
            raise ValueError(f"{options.flag_of(field.name)} {fault} --sample")


def _terms(glossary: str | None, encoding: str, models: list[Path] | None) -> dict[str, str] | None:
    if glossary is None:
        return None
    from cover_fast.corpus.glossary import read_glossary  # it brings the readers of tables along
    from cover_fast.store import BUNDLED_MODEL, load_settings

    text = load_settings(models[0] if models else BUNDLED_MODEL).text
    return read_glossary(glossary, encoding, [text.language, text.target_language or ""])


def _warn_of_document(file: str) -> None:
    suffix = Path(inner_name(file)).suffix.lower()
    if suffix in _DOCUMENTS:
        log.warning(
            "%s: translate takes lines of text and does not know the %s format, so the file's "
            "own syntax may be translated too; extract its text first",
            name_of(file),
            suffix,
        )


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
