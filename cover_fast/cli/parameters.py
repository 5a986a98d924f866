"""From a function's annotated parameters to a click command.

Typer does the same, but importing it takes longer than loading a model and translating a sentence.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import click


class Option:
    """A flag, named after its parameter. The keywords are click's, with `min` and `max`.

    A `bool` also gets a `--no-` flag, unless its `names` are given. A `list` can be given again.
    """

    def __init__(self, *names: str, **settings: Any) -> None:
        self.names, self.settings = names, settings


class Argument(Option):
    """A positional parameter. A `list` takes all that are left."""


def command_of(function: Callable[..., None]) -> click.Command:
    def run(**values: Any) -> None:
        lists = {name: list(x) or None for name, x in values.items() if isinstance(x, tuple)}
        function(**values | lists)

    parameters = inspect.signature(function).parameters.values()
    marks = [(parameter.name, get_args(parameter.annotation)[1]) for parameter in parameters]
    arguments = [
        f"{mark.settings.get('metavar', name.upper())}: {mark.settings['help']}"
        for name, mark in marks
        if isinstance(mark, Argument)
    ]
    return click.Command(
        function.__name__,
        callback=run,
        params=list(map(_parameter, parameters)),
        help="\n\n".join([inspect.getdoc(function) or "", *arguments]),
    )


def _parameter(parameter: inspect.Parameter) -> click.Parameter:
    kind, mark = get_args(parameter.annotation)
    if isinstance(kind, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    if is_list := get_origin(kind) is list:
        (kind,) = get_args(kind)
    settings = dict(mark.settings)
    if bounds := {name: settings.pop(name) for name in ("min", "max") if name in settings}:
        kind = click.IntRange(**bounds)
    settings["type"] = click.Path(path_type=Path, readable=False) if kind is Path else kind
    settings["required"] = parameter.default is parameter.empty
    if not settings["required"]:
        settings["default"] = parameter.default

    if isinstance(mark, Argument):
        del settings["help"]
        return click.Argument([parameter.name], nargs=-1 if is_list else 1, **settings)
    name = parameter.name.replace("_", "-")
    names = mark.names or [f"--{name}/--no-{name}" if kind is bool else f"--{name}"]
    settings["show_default"] = parameter.default is not None and kind is not bool
    return click.Option(
        [parameter.name, *names], multiple=is_list, is_flag=kind is bool or None, **settings
    )
