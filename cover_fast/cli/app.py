"""The list of commands, and how they end."""

import functools
import importlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

from cover_fast import __version__
from cover_fast.cli.flags import repeat_flags
from cover_fast.system.backend import BackendError
from cover_fast.system.runtime import beyond_runtime

# Each command has its own name in this module of the folder.
COMMANDS = {
    "train": "train",
    "translate": "translate",
    "score": "score",
    "convert": "convert",
    "shortlist": "shortlist",
    "evaluate": "evaluate",
    "plot": "evaluate",
    "compare": "train",
    "table": "table",
    "info": "info",
}


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            ctx.fail(f"No such command {cmd_name!r}. The commands are {', '.join(COMMANDS)}.")
        module = importlib.import_module(f"cover_fast.cli.{COMMANDS[cmd_name]}")
        return getattr(module, cmd_name)


@click.group(cls=_Commands, invoke_without_command=True)
@click.version_option(__version__, message="%(prog)s %(version)s")
@click.pass_context
def app(context: click.Context) -> None:
    """Train and run CoveR translation models."""
    if context.invoked_subcommand is None:
        print(context.get_help())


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
        with warnings.catch_warnings(), beyond_runtime("this command"):
            warnings.showwarning = _warn
            with app.make_context("cover-fast", arguments) as context:
                app.invoke(context)
            sys.stdout.flush()
    except click.exceptions.Exit as stop:  # after --help or --version
        sys.exit(stop.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)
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
    except click.ClickException as error:
        _fail(error.format_message(), 2)
    sys.exit(0)
