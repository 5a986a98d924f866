"""What the checks in other frameworks share: some text, and a race against the frozen model."""

import functools
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from cover_fast import freeze
from cover_fast.experiments.timing import in_turns

PRECISIONS = "float32", "float16", "int8"
NOUNS = "bridge", "farmer", "garden", "market", "river", "station", "teacher", "window"
VERBS = "clean", "follow", "open", "paint", "reach", "visit"

torch.set_num_threads(2)
torch.manual_seed(0)


def made_up_sentences(count: int, clauses: int = 1) -> list[str]:
    chance = random.Random(0)

    def clause() -> str:
        first, second = chance.sample(NOUNS, 2)
        return f"the {first}s {chance.choice(VERBS)}ed the {second}"

    return [" and ".join(clause() for _ in range(clauses)) for _ in range(count)]


def sentences_to_time() -> list[str]:
    """The first 32 of the file on the command line, or made-up ones as long as those of news."""
    if len(sys.argv) < 2:
        return made_up_sentences(32, clauses=4)
    return Path(sys.argv[1]).read_text(encoding="utf-8-sig").splitlines()[:32]


def check_learning(name: str, step: Callable[[], float], steps: int) -> None:
    losses = [step() for _ in range(steps)]
    assert losses[-1] < losses[0] / 2, losses
    print(f"{name}: the loss falls from {losses[0]:.3g} to {losses[-1]:.3g}")


def race(name: str, model: torch.nn.Module, run: Callable[[Any], object], rounds: int) -> None:
    """Prints how much faster `run(model)` is with the model frozen."""
    model.eval()
    models = {"stock": model} | {p: freeze(model, precision=p) for p in PRECISIONS}
    with torch.no_grad():
        times = in_turns({key: functools.partial(run, m) for key, m in models.items()}, rounds)
    stock = times["stock"].median
    gains = ", ".join(f"{p} {stock / times[p].median:.2f}x" for p in PRECISIONS)
    print(f"{name}: stock takes {stock * 1e3:.0f} ms; frozen, {gains}")
