"""What several commands share: options, and the way to standard output."""

import json
from typing import Annotated

from cover_fast.cli.parameters import Option
from cover_fast.corpus.lines import STANDARD_STREAM, open_output
from cover_fast.threads import MAX_THREADS, set_threads

Encoding = Annotated[str, Option(help="The encoding of the input.")]
Languages = Annotated[
    list[str] | None, Option(metavar="SRC TGT", help="Two columns, by name or by number from 1.")
]
Device = Annotated[str, Option(help="cpu, cuda or cuda:N.")]
Precision = Annotated[
    str | None,
    Option(help="float32; int8 or int4 on the CPU; bfloat16 or float16 on a GPU.", metavar="NAME"),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def _set_threads(_context: object, _option: object, count: int | None) -> int | None:
    set_threads(count)
    return count


Threads = Annotated[
    int | None,
    Option(
        min=1, max=MAX_THREADS, callback=_set_threads, help="CPU threads; by default one a core."
    ),
]


def show(result: object) -> None:
    """Text as it is, and anything else as JSON; in UTF-8, whatever the locale."""
    with open_output(STANDARD_STREAM) as file:
        print(result if isinstance(result, str) else json.dumps(result, indent=2), file=file)
