"""The paper's comparison on any corpus: train each system alike, translate, score and draw."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import torch

from cover_fast.config import PRESETS
from cover_fast.corpus.compression import inner_name
from cover_fast.corpus.pairs import Corpus
from cover_fast.evaluation import attention
from cover_fast.evaluation.scores import MAX_LINES, SIGNIFICANT, Evaluation, evaluate
from cover_fast.evaluation.tables import markdown
from cover_fast.experiments import paper
from cover_fast.experiments.seeds import AcrossSeeds
from cover_fast.experiments.timing import Timing, in_turns
from cover_fast.model.seq2seq import Seq2Seq
from cover_fast.system.files import write_bytes
from cover_fast.training.config import TrainingConfig
from cover_fast.training.distributed import join_world
from cover_fast.training.folder import RunFolder
from cover_fast.training.reporter import Reporter
from cover_fast.training.run import train
from cover_fast.translation.translator import Translation, Translator

_TIMED_SENTENCES, _TIMED_ROUNDS, _DRAWN_WORDS = 50, 5, 16


class System(NamedTuple):
    preset: str
    seed: int

    @classmethod
    def parse(cls, text: str, seed: int) -> Self:
        """`cover`, or `cover:2` for another seed."""
        match = re.fullmatch(r"([^:]+)(?::([0-9]+))?", text)
        if not match or match[1] not in PRESETS:
            presets = ", ".join(PRESETS)
            raise ValueError(f"a system is PRESET or PRESET:SEED, of {presets}; got {text!r}")
        return cls(match[1], int(match[2] or seed))

    def __str__(self) -> str:
        return f"{self.preset}-{self.seed}"


class TestSet(NamedTuple):
    name: str
    sources: list[str]
    references: list[str]

    @classmethod
    def read(cls, corpus: Corpus) -> Self:
        pairs = list(corpus)
        if not any(source.strip() and target.strip() for source, target in pairs):
            raise ValueError(f"{corpus}: no pair has text on both sides")
        name = inner_name(corpus.paths[0]).stem
        if len(pairs) > MAX_LINES:
            raise ValueError(f"{corpus}: a test set is limited to {MAX_LINES:,} lines")
        return cls(name, [source for source, _ in pairs], [target for _, target in pairs])


def compare(config: TrainingConfig, systems: Sequence[System], tests: Sequence[Corpus]) -> str:
    """Trains or resumes each system in a folder of its own under `config.output`, and writes the
    results beside them. Returns their table; or, in any process but the main one, nothing."""
    for name in ("minutes", "patience", "init_from"):
        if getattr(config, name) is not None:
            raise ValueError(f"{name} cannot be set: every system starts anew, for the same steps")
    training = Corpus(config.train, config.encoding, config.languages)
    named = (replace(test, languages=test.languages or test.named_like(training)) for test in tests)
    sets, folder = list(map(TestSet.read, named)), Path(config.output)
    for kind, names in ("system", list(map(str, systems))), ("test set", [s.name for s in sets]):
        if doubled := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"the {kind} {doubled[0]} is given twice")
    attention.check_figure_path("attention.png")
    begun = any(RunFolder(run).work.is_dir() for p in PRESETS for run in folder.glob(f"{p}-[0-9]*"))
    if not begun and (others := [*folder.glob("results.*"), *folder.glob("attention-*.png")]):
        raise ValueError(f"{others[0]}: would be overwritten; choose a new or empty --output")

    with join_world(config.device) as world:
        for system in systems:
            Reporter(quiet=not world.is_main).say(f"{system}:")
            train(replace(config, **system._asdict(), output=folder / str(system)))
        if not world.is_main:
            return ""
    results = Results.gather(folder, systems, sets, world.device)
    write_bytes(folder / "results.json", f"{json.dumps(results.as_json(), indent=2)}\n".encode())
    write_bytes(folder / "results.md", f"{results}\n".encode())
    return str(results)


@dataclass
class Results:
    """`scores` is by test set and seed: a system is tested against the first of its own seed."""

    parameters: dict[System, int]
    seconds: dict[System, Timing]
    spreads: dict[System, attention.Spread]
    scores: dict[str, dict[int, Evaluation]]

    @classmethod
    def gather(
        cls, folder: Path, systems: Sequence[System], sets: Sequence[TestSet], device: torch.device
    ) -> Self:
        """Also writes each system's translations, and heat maps of one sentence a test set."""
        translators = {s: Translator.load(folder / str(s), device=device) for s in systems}
        attending = {
            s: list[Translation]() for s in systems if translators[s].engine.config.attention
        }
        scores = {}
        for test in sets:
            found = {s: _translate(t, test, folder / str(s)) for s, t in translators.items()}
            scores[test.name] = {
                seed: evaluate(
                    {str(s): [x.text for x in found[s]] for s in systems if s.seed == seed},
                    [test.references],
                    sources=test.sources,
                )
                for seed in dict.fromkeys(system.seed for system in systems)
            }
            for system, translations in attending.items():
                translations += [x for x in found[system] if x.attention is not None]
            # By its length alone, so that the choice favours no system.
            words = [len(source.split()) for source in test.sources]
            row = min(range(len(words)), key=lambda i: (not words[i], abs(words[i] - _DRAWN_WORDS)))
            if drawn := {s.preset: found[s][row] for s in attending if s.seed == systems[0].seed}:
                figure = attention.plot_attention(drawn)
                attention.save_figure(figure, folder / f"attention-{test.name}.png")

        timed = [source for source in sets[0].sources if source.strip()][:_TIMED_SENTENCES]
        works = {s: partial(t.translate, timed, batch_size=1) for s, t in translators.items()}
        skeletons = {s: Seq2Seq.skeleton(t.engine.config) for s, t in translators.items()}
        return cls(
            {system: paper.parameter_count(model) for system, model in skeletons.items()},
            in_turns(works, _TIMED_ROUNDS, per=len(timed)),
            {system: attention.attention_spread(all) for system, all in attending.items()},
            scores,
        )

    def across_seeds(self) -> AcrossSeeds:
        presets: dict[str, dict[int, dict[str, float]]] = {}
        for system in self.parameters:
            presets.setdefault(system.preset, {})[system.seed] = self._measures(system)
        return AcrossSeeds.of(presets)

    def _measures(self, system: System) -> dict[str, float]:
        measures = {}
        for name, by_seed in self.scores.items():
            scores = by_seed[system.seed].systems[str(system)]
            assert scores.bleu is not None
            assert scores.chrf is not None
            measures[f"BLEU, {name}"] = scores.bleu.score
            measures[f"chrF, {name}"] = scores.chrf.score
            measures[f"Words, {name}"] = scores.length
        if spread := self.spreads.get(system):
            measures |= {"Entropy": spread.entropy, "Coverage, %": 100 * spread.coverage}
        return measures

    def as_json(self) -> dict[str, object]:
        return {
            "across_seeds": self.across_seeds().as_json(),
            "systems": {
                str(system): system._asdict()
                | {"parameters": count, "seconds": self.seconds[system]._asdict()}
                | (self.spreads[system]._asdict() if system in self.spreads else {})
                for system, count in self.parameters.items()
            },
            "tests": {
                name: {seed: scores.as_json() for seed, scores in by_seed.items()}
                for name, by_seed in self.scores.items()
            },
        }

    def __str__(self) -> str:
        rows = []
        for system, count in self.parameters.items():
            row: dict[str, object] = {"System": system.preset, "Seed": system.seed}
            row |= {"Parameters": f"{count / 1e6:.2f}M", "s/sentence": self.seconds[system]}
            for name, by_seed in self.scores.items():
                scores = by_seed[system.seed].systems[str(system)]
                assert scores.bleu is not None
                row[f"BLEU, {name}"] = f"{scores.bleu.score:.2f}{scores.bleu.star}"
                row[f"Words, {name}"] = f"{scores.length:.2f}"
            if spread := self.spreads.get(system):
                row |= {"Entropy": f"{spread.entropy:.2f}", "Coverage": f"{spread.coverage:.1%}"}
            rows.append(row)
        rows.append({"System": "reference"})
        seeds = self.across_seeds()
        details = [str(seeds)] if seeds.means else []
        for name, by_seed in self.scores.items():
            for seed, evaluation in by_seed.items():
                rows[-1][f"Words, {name}"] = f"{evaluation.reference_length:.2f}"
                details.append(f"## {name}, seed {seed}\n\n{evaluation}")
        legend = f"* differs from the first system of the same seed at p < {SIGNIFICANT}."
        return "\n\n".join([markdown(rows), f"\\{legend}", *details])


def _translate(translator: Translator, test: TestSet, folder: Path) -> list[Translation]:
    found = [best[0] for best in translator.search(test.sources, return_attention=True)]
    text = "".join(f"{translation.text}\n" for translation in found)
    write_bytes(folder / f"{test.name}.txt", text.encode())
    return found
