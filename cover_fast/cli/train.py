"""`cover-fast train`. Its flags are made from the fields of `TrainingConfig`."""

import inspect
from collections.abc import Sequence
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import cover_fast
from cover_fast.cli.options import Threads
from cover_fast.training.config import TrainingConfig

_SEVERAL = {f"--{s.name}" for s in fields(TrainingConfig) if s.metadata["kind"] is list}


def repeat_flags(arguments: Sequence[str]) -> list[str]:
    """`--train A B` as `--train A --train B`, since typer's options take a fixed number of values."""
    result: list[str] = []
    flag = None
    for argument in arguments:
        if argument.startswith("-"):
            name = argument.partition("=")[0]
            flag = name if name in _SEVERAL else None
        elif flag is not None and result[-1] != flag:
            result.append(flag)
        result.append(argument)
    return result


def train(
    config: Annotated[
        Path | None,
        Option(metavar="FILE", help="A TOML file of these settings; flags override it."),
    ] = None,
    threads: Threads = None,
    **flags: Any,
) -> None:
    """Train a model. The same command again resumes an interrupted run."""
    given = {name: value for name, value in flags.items() if value is not None}
    cover_fast.train(TrainingConfig.load(config, **given))


def _flag(setting: Field[Any]) -> inspect.Parameter:
    kind, choices = setting.metadata["kind"], setting.metadata["choices"]
    option = Option(
        help=setting.metadata["help"],
        metavar="|".join(choices) or ("SRC TGT" if kind is list else None),
        show_default=setting.default not in (None, MISSING) and str(setting.default),
    )
    annotation = Annotated[(list[str] if kind is list else kind) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


_own = list(inspect.signature(train).parameters.values())[:-1]
_all = [*map(_flag, fields(TrainingConfig)), *(p.replace(kind=p.KEYWORD_ONLY) for p in _own)]
train.__signature__ = inspect.Signature(_all)  # type: ignore[attr-defined]
train.__annotations__ = {parameter.name: parameter.annotation for parameter in _all}
