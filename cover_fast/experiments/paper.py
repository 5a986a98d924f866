"""The paper's table of parameters and speed, measured here on random weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import torch

from cover_fast.config import END, ModelConfig
from cover_fast.decoding.engine import Engine
from cover_fast.evaluation.tables import markdown
from cover_fast.experiments.timing import Timing, Work, in_turns
from cover_fast.model.seq2seq import Seq2Seq
from cover_fast.shortlist import Shortlist

SOURCE_LENGTH, TARGET_LENGTH, BEAM_SIZE, SHORTLIST_SIZE = 25, 21, 5, 2000
SEARCH: dict[str, Any] = {
    "beam_size": BEAM_SIZE,
    "min_length": TARGET_LENGTH,
    "max_length": TARGET_LENGTH,
}


class Published(NamedTuple):
    name: str
    parameters: int
    seconds: float


# Dakwale and Monz (2017), by preset.
PUBLISHED = {
    "baseline": Published("Baseline", 174_000_000, 0.11),
    "deep-rnn": Published("Deep RNN", 283_000_000, 0.28),
    "cover": Published("CoveR", 183_000_000, 0.14),
}


def random_sources(config: ModelConfig, count: int) -> list[list[int]]:
    shape, generator = (count, SOURCE_LENGTH - 1), torch.Generator().manual_seed(0)
    ids = torch.randint(END + 1, config.source_vocab_size, shape, generator=generator)
    return [[*row, END] for row in ids.tolist()]


def random_shortlist(config: ModelConfig) -> Shortlist:
    """Gives each source about 2,000 candidates, of which 750 are common to all."""
    frequent, generator = 750, torch.Generator().manual_seed(0)
    shape = config.source_vocab_size, (SHORTLIST_SIZE - frequent) // SOURCE_LENGTH + 1
    translations = torch.randint(config.target_vocab_size, shape, generator=generator)
    return Shortlist(torch.arange(min(frequent, config.target_vocab_size)), translations)


def parameter_count(model: Seq2Seq) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def paper_models(device: torch.device, **overrides: Any) -> dict[str, Seq2Seq]:
    with device:
        return {name: Seq2Seq(ModelConfig.preset(name, **overrides)).eval() for name in PUBLISHED}


@dataclass
class SpeedTable:
    """`seconds` is by column and then by preset, for one sentence at a time."""

    parameters: dict[str, int]
    seconds: dict[str, dict[str, Timing]]
    rounds: int

    @classmethod
    def measure(cls, models: Mapping[str, Seq2Seq], precision: str, rounds: int) -> Self:
        """In `precision` with the encoder's part of it, and after float32 on a CPU in int8 too."""
        table = cls({name: parameter_count(model) for name, model in models.items()}, {}, rounds)
        if table._add_engines(models, precision, encoder=True) and precision == "float32":
            table._add_engines(models, "int8")
            table._add_engines(models, "int8", listed=True)
        return table

    def add(self, column: str, works: Mapping[str, Work]) -> None:
        self.seconds[column] = in_turns(works, self.rounds)

    def _add_engines(
        self,
        models: Mapping[str, Seq2Seq],
        precision: str,
        *,
        encoder: bool = False,
        listed: bool = False,
    ) -> bool:
        """Returns whether they were native."""
        config = next(iter(models.values())).config
        sources, shortlist = random_sources(config, 1), random_shortlist(config) if listed else None
        engines = {
            n: Engine(m, precision=precision, shortlist=shortlist) for n, m in models.items()
        }
        searches = {n: partial(engine.search, sources, **SEARCH) for n, engine in engines.items()}
        self.add(precision + ", shortlist" * listed, searches)
        if encoder:
            parts = {n: partial(engine._encode, sources) for n, engine in engines.items()}
            self.add("encoder alone", parts)
        return all(engine._is_native for engine in engines.values())

    def as_json(self) -> list[dict[str, object]]:
        return [
            {
                "system": PUBLISHED[preset].name,
                "preset": preset,
                "parameters": count,
                "paper_parameters": PUBLISHED[preset].parameters,
                "seconds": {name: x[preset]._asdict() for name, x in self.seconds.items()},
                "paper_seconds": PUBLISHED[preset].seconds,
            }
            for preset, count in self.parameters.items()
        ]

    def __str__(self) -> str:
        rows = [
            {
                "System": PUBLISHED[preset].name,
                "Parameters": f"{count / 1e6:.0f}M",
                "The paper's": f"{PUBLISHED[preset].parameters / 1e6:.0f}M",
                **{name: timings[preset] for name, timings in self.seconds.items()},
                "The paper's seconds": PUBLISHED[preset].seconds,
            }
            for preset, count in self.parameters.items()
        ]
        return (
            f"{markdown(rows)}\n\n"
            f"Seconds a sentence: {SOURCE_LENGTH} tokens in, {TARGET_LENGTH} out, "
            f"beam {BEAM_SIZE}, random weights. "
            f"Medians of {self.rounds}, ± half the interquartile range.\n"
            "The deep encoder, built as the paper describes it, has fewer parameters than the "
            "paper reports. The paper's hardware is not known."
        )
