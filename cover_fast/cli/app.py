"""The list of commands, and how they end."""

import functools
import logging
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from cover_fast import __version__
from cover_fast.backend import BackendError
from cover_fast.cli import convert, evaluate, info, shortlist, table, train, translate
from cover_fast.cli.flags import repeat_flags

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (
    train.train,
    translate.translate,
    translate.score,
    convert.convert,
    shortlist.shortlist,
    evaluate.evaluate,
    evaluate.plot,
    train.compare,
    table.table,
    info.info,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Train and run CoveR translation models."""
    if version or context.invoked_subcommand is None:
        print(f"cover-fast {__version__}" if version else context.get_help())
        raise typer.Exit


class _Warnings(logging.Handler):
    """Each once, though a file may be read several times."""

    def __init__(self) -> None:
        super().__init__()
        self._warn_once = functools.lru_cache(_warn)

    def emit(self, record: logging.LogRecord) -> None:
        self._warn_once(record.getMessage())


def _warn(message: object, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)  # looked up now: a progress bar replaces it


def _fail(message: object, status: int = 1) -> NoReturn:
    print("error:", *str(message).splitlines(), file=sys.stderr)
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """A user's mistake is one line on standard error, and a status that is not zero."""
    logging.getLogger("cover_fast").handlers = [_Warnings()]
    arguments = repeat_flags(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _warn
            status = app(arguments, prog_name="cover-fast", standalone_mode=False)
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python's last flush complains
        sys.exit(1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except (ValueError, FloatingPointError, ImportError, BackendError) as error:
        _fail(error)
    except (MemoryError, RuntimeError) as error:
        # torch reports it as a RuntimeError, on the CPU a plain one.
        if isinstance(error, RuntimeError) and not re.search(
            "(allocate|out of) memory", str(error)
        ):
            raise
        _fail("out of memory: try a smaller model, batch or input")
    except typer.TyperException as error:
        _fail(error.format_message(), 2)
    sys.exit(status)
