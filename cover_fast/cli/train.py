"""`cover-fast train` and `cover-fast compare`, whose flags are the fields of `TrainingConfig`."""

from collections.abc import Iterator
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Any

import click

import cover_fast
from cover_fast.cli import options
from cover_fast.cli.options import PATH, show
from cover_fast.training.config import TrainingConfig

_NOT_COMPARED = "preset", "minutes", "patience", "init_from"

_config = click.option(
    "--config", type=PATH, metavar="FILE", help="A TOML file of these settings; flags override it."
)


def _flag(setting: Field[Any]) -> options.Decorator:
    """The flag's own default is None, so that a config file can still set it."""
    flag, value_type = options.flag_of(setting.name), setting.metadata["kind"]
    help = setting.metadata["help"]
    if setting.default not in (None, MISSING):
        help += f"  [default: {setting.default}]"
    if value_type is list:
        return options.repeated(flag, metavar="SRC TGT", help=help)
    if value_type is bool:
        return click.option(f"{flag}/--no-{flag.removeprefix('--')}", default=None, help=help)
    metavar = "|".join(setting.metadata["choices"]) or None
    return click.option(
        flag, type=PATH if value_type is Path else value_type, metavar=metavar, help=help
    )


def _settings(config: Path | None, flags: dict[str, Any]) -> TrainingConfig:
    given = {name: value for name, value in flags.items() if value is not None}
    return TrainingConfig.load(config, **given)


@click.command()
@options.together(map(_flag, fields(TrainingConfig)))
@_config
@options.threads
def train(config: Path | None, threads: int | None, **flags: Any) -> None:
    """Train a model. The same command again resumes an interrupted run."""
    cover_fast.train(_settings(config, flags))


@click.command()
@options.together(_flag(x) for x in fields(TrainingConfig) if x.name not in _NOT_COMPARED)
@options.repeated(
    "--test", required=True, metavar="SRC REF ...", help="Test sets, one after another."
)
@options.repeated("--systems", metavar="PRESET[:SEED] ...", help="By default the paper's three.")
@_config
@options.threads
def compare(
    test: list[str],
    systems: list[str] | None,
    config: Path | None,
    threads: int | None,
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
