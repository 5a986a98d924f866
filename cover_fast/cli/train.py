"""`cover-fast train` and `cover-fast compare`, whose flags are the fields of `TrainingConfig`."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Annotated, Any

import cover_fast
from cover_fast.cli.options import Threads, show
from cover_fast.cli.parameters import Option
from cover_fast.training.config import TrainingConfig

Command = Callable[..., None]
Config = Annotated[
    Path | None, Option(metavar="FILE", help="A TOML file of these settings; flags override it.")
]


def _flag(setting: Field[Any]) -> inspect.Parameter:
    kind, choices = setting.metadata["kind"], setting.metadata["choices"]
    # The flag's own default is None, so that a config file can still set it.
    default = "" if setting.default in (None, MISSING) else f"  [default: {setting.default}]"
    option = Option(
        help=setting.metadata["help"] + default,
        metavar="|".join(choices) or ("SRC TGT" if kind is list else None),
    )
    annotation = Annotated[(list[str] if kind is list else kind) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _with_settings(*, but: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Gives a command a flag for each setting, in place of its `**flags`."""

    def decorate(command: Command) -> Command:
        own = list(inspect.signature(command).parameters.values())[:-1]
        flags = [_flag(setting) for setting in fields(TrainingConfig) if setting.name not in but]
        flags += [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own]
        command.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
        return command

    return decorate


def _settings(config: Path | None, flags: dict[str, Any]) -> TrainingConfig:
    return TrainingConfig.load(
        config, **{k: value for k, value in flags.items() if value is not None}
    )


@_with_settings()
def train(config: Config = None, threads: Threads = None, **flags: Any) -> None:
    """Train a model. The same command again resumes an interrupted run."""
    cover_fast.train(_settings(config, flags))


@_with_settings(but=("preset", "minutes", "patience", "init_from"))
def compare(
    test: Annotated[list[str], Option(metavar="SRC REF ...", help="Test sets, one after another.")],
    systems: Annotated[
        list[str] | None, Option(metavar="PRESET[:SEED] ...", help="By default the paper's three.")
    ] = None,
    config: Config = None,
    threads: Threads = None,
    **flags: Any,
) -> None:
    """Repeat the paper's comparison on a corpus. The same command again resumes it."""
    from cover_fast.corpus.pairs import Corpus
    from cover_fast.experiments import comparison
    from cover_fast.experiments.paper import PUBLISHED

    settings = _settings(config, flags)
    chosen = [comparison.System.parse(text, settings.seed) for text in systems or PUBLISHED]
    tests = [Corpus(paths, settings.encoding, settings.languages) for paths in _corpora(test)]
    if results := comparison.compare(settings, chosen, tests):
        show(results)


def _corpora(paths: list[str]) -> Iterator[list[str]]:
    from cover_fast.corpus.pairs import is_table

    while paths:
        count = 1 if is_table(paths[0]) else 2
        yield paths[:count]
        paths = paths[count:]
