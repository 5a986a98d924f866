"""What several commands share: options, and the way to standard output."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from cover_fast.corpus.lines import DEFAULT_ENCODING, STANDARD_STREAM, open_output
from cover_fast.system.threads import MAX_THREADS, set_threads

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

PATH = click.Path(path_type=Path, readable=False)


def _set_threads(
    _context: click.Context, _option: click.Parameter, count: int | None
) -> int | None:
    set_threads(count)
    return count


def _list_or_none(
    _context: click.Context, _option: click.Parameter, values: tuple[object, ...]
) -> list[object] | None:
    return list(values) or None


def repeated(*names: str, **settings: Any) -> Decorator:
    """An option that can be given several times. Its value is a list, or None if it is absent."""
    return click.option(*names, multiple=True, callback=_list_or_none, **settings)


def together(options: Iterable[Decorator]) -> Decorator:
    """Several options as one decorator. The help lists them in their order."""

    def decorate(command: Command) -> Command:
        for option in reversed(list(options)):
            command = option(command)
        return command

    return decorate


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


encoding = click.option(
    "--encoding", default=DEFAULT_ENCODING, show_default=True, help="The encoding of the input."
)
languages = repeated(
    "--languages", metavar="SRC TGT", help="Two columns, by name or by number from 1."
)
device = click.option("--device", default="cpu", show_default=True, help="cpu, cuda or cuda:N.")
precision = click.option(
    "--precision",
    metavar="NAME",
    help="float32 or float16; int8 or int4 on the CPU; bfloat16 on a GPU.",
)
threads = click.option(
    "--threads",
    type=click.IntRange(1, MAX_THREADS),
    callback=_set_threads,
    help="CPU threads; by default one a core.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
output = click.option(
    "--output",
    metavar="FILE",
    default=STANDARD_STREAM,
    show_default=True,
    help="Where to write; - is standard output.",
)
models = repeated(
    "--model",
    "models",
    type=PATH,
    metavar="DIR",
    help="A model folder; by default the bundled en-de model. Repeat it for an ensemble.",
)


def show(result: object) -> None:
    """Text as it is, and anything else as JSON; in UTF-8, whatever the locale."""
    with open_output(STANDARD_STREAM) as file:
        print(result if isinstance(result, str) else json.dumps(result, indent=2), file=file)
