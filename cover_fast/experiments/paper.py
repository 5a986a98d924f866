"""The paper's table of parameters and speed, measured here on random weights."""

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import torch

from cover_fast.config import END, ModelConfig
from cover_fast.decoding.engine import Engine
from cover_fast.decoding.native import NativeSearch
from cover_fast.evaluation.tables import markdown
from cover_fast.experiments.engines import sharing_a_decoder
from cover_fast.experiments.timing import MAX_ROUNDS, MIN_ROUNDS, Ratio, Timing, Work, sample
from cover_fast.model.seq2seq import Seq2Seq
from cover_fast.store.shortlist import Shortlist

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
CONTROL, ENCODER = "control", "encoder alone"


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


def paper_models(
    device: torch.device, *, control: bool = False, **overrides: Any
) -> dict[str, Seq2Seq]:
    """The paper's systems, which share one decoder. The control is a second baseline.

    A search's work depends a little on the tokens that it finds. So all encoders get small weights
    from one distribution, which leave the choice of tokens mostly to the decoder.
    """
    with device:
        shared, models = Seq2Seq(ModelConfig.preset("baseline", **overrides)), {}
        for name in [*PUBLISHED, CONTROL] if control else PUBLISHED:
            model = models[name] = Seq2Seq.skeleton(ModelConfig.preset(_preset(name), **overrides))
            model.embedding, model.decoder = shared.embedding, shared.decoder
            for part in filter(None, (model.encoder, model.bridge)):
                for weight in part.to_empty(device=device).parameters():
                    torch.nn.init.normal_(weight, std=model.config.hidden_size**-0.5 / 2)
    return {name: model.eval() for name, model in models.items()}


def _preset(system: str) -> str:
    return "baseline" if system == CONTROL else system


def _on_each(
    sources: list[list[int]], calls: Mapping[str, Callable[..., object]]
) -> dict[str, Work]:
    """Work that gives its call the next of the sentences each time."""

    def work(call: Callable[..., object]) -> Work:
        remaining = iter(sources)
        return lambda: call([next(remaining)])

    return {name: work(call) for name, call in calls.items()}


@dataclass
class SpeedTable:
    """Times for one sentence at a time.

    Attributes:
        rounds: how often each system is timed. With None, each column takes as many rounds as fit
            into its share of a minute.
        samples: seconds by column, by system and by round.
    """

    models: Mapping[str, Seq2Seq]
    rounds: int | None
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    @classmethod
    def measure(cls, models: Mapping[str, Seq2Seq], precision: str, rounds: int | None) -> Self:
        """In `precision` with the encoder's part of it, and after float32 on a CPU in int8 too."""
        table = cls(models, rounds)
        if table._add_engines(precision, 30, encoder=True) and precision == "float32":
            table._add_engines("int8", 10)
            table._add_engines("int8", 8, listed=True)
        return table

    def add(self, column: str, works: Mapping[str, Work], duration: float = 0) -> None:
        rounds = max(self.rounds or 0, MIN_ROUNDS)
        self.samples[column] = sample(works, rounds, 0 if self.rounds else duration)

    def _add_engines(
        self, precision: str, duration: float, *, encoder: bool = False, listed: bool = False
    ) -> bool:
        """Returns whether they were native."""
        config = self.models["baseline"].config
        # None comes twice, since an engine remembers the products of tokens that it meets again.
        sources = random_sources(config, 2 * (1 + max(self.rounds or 0, MAX_ROUNDS)))
        shortlist = random_shortlist(config) if listed else None
        parts = sharing_a_decoder(self.models, precision, shortlist)
        searches = {name: partial(Engine(x).search, **SEARCH) for name, x in parts.items()}
        column = f"{precision}, shortlist" if listed else precision
        self.add(column, _on_each(sources[::2], searches), duration)
        if encoder:
            encoders = {name: x.search.encode for name, x in parts.items()}
            self.add(ENCODER, _on_each(sources[1::2], encoders), 4)
        return isinstance(parts["baseline"].search, NativeSearch)

    def seconds(self, system: str) -> dict[str, Timing]:
        return {column: Timing.of(times[system]) for column, times in self.samples.items()}

    def over_baseline(self, system: str) -> dict[str, Ratio]:
        return {
            column: Ratio.of(times[system], times["baseline"])
            for column, times in self.samples.items()
            if system in times
        }

    def as_json(self) -> list[dict[str, object]]:
        return [
            {
                "system": published.name,
                "preset": preset,
                "parameters": parameter_count(self.models[preset]),
                "paper_parameters": published.parameters,
                "seconds": {name: x._asdict() for name, x in self.seconds(preset).items()},
                "paper_seconds": published.seconds,
                "over_baseline": {n: x._asdict() for n, x in self.over_baseline(preset).items()},
            }
            for preset, published in PUBLISHED.items()
        ]

    def __str__(self) -> str:
        def rows(cells: Callable[[str, Published], dict[str, object]], *systems: str) -> str:
            names = {preset: x.name for preset, x in PUBLISHED.items()} | {CONTROL: _CONTROL_NAME}
            return markdown(
                [{"System": names[s]} | cells(s, PUBLISHED[_preset(s)]) for s in systems]
            )

        def times(system: str, published: Published) -> dict[str, object]:
            config = self.models[system].config
            convolutions = f", {config.conv_layers} convolutions" if config.conv_layers else ""
            return {
                "Encoder": f"{config.encoder_layers} LSTM layers{convolutions}",
                "Parameters": f"{parameter_count(self.models[system]) / 1e6:.0f}M",
                "The paper's": f"{published.parameters / 1e6:.0f}M",
                **self.seconds(system),
                "The paper's seconds": published.seconds,
            }

        def ratios(system: str, published: Published) -> dict[str, object]:
            theirs = f"{published.seconds / PUBLISHED['baseline'].seconds:.2f}"
            return {
                **self.over_baseline(system),
                "The paper's": "" if system == CONTROL else theirs,
            }

        control_caption = _CONTROL_CAPTION if CONTROL in self.models else ""
        parts = [
            textwrap.fill(_TIMES_CAPTION, 100),
            rows(times, *PUBLISHED),
            textwrap.fill(_RATIOS_CAPTION + control_caption, 100),
            rows(ratios, *list(self.models)[1:]),
        ]
        return "\n\n".join(parts)


_CONTROL_NAME = "Baseline again (control)"
_TIMES_CAPTION = (
    f"The paper's table: seconds to translate one sentence of {SOURCE_LENGTH} tokens into "
    f"{TARGET_LENGTH}, with a beam of {BEAM_SIZE} and random weights. A time is a median, ± half "
    f'the interquartile range. "{ENCODER}" is the part of the first column that comes before the '
    "first output token. The deep encoder, built as the paper describes it, has fewer parameters "
    "than the paper reports. The paper's hardware is not known."
)
_RATIOS_CAPTION = (
    "Each system's time over the baseline's in the same round, with a 95% interval. Where an "
    "interval holds 1, this run cannot tell the two apart."
)
_CONTROL_CAPTION = " The control is a second copy of the baseline, so its true ratio is 1."
