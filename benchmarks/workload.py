"""What the decoding benchmarks share: the engine's modes, and sentences that never repeat."""

import itertools
import random
from collections.abc import Callable
from typing import Any

from cover_fast import Engine, ModelConfig, Seq2Seq
from cover_fast.experiments import paper

Sources = list[list[int]]
Search = Callable[[Sources], Any]

# A precision, and whether there is a shortlist.
MODES = {
    "float32": ("float32", False),
    "float16": ("float16", False),
    "int8": ("int8", False),
    "int4": ("int4", False),
    "int8, shortlist": ("int8", True),
    "int4, shortlist": ("int4", True),
}


def engine_of(model: Seq2Seq, mode: str) -> Engine:
    precision, listed = MODES[mode]
    shortlist = paper.random_shortlist(model.config) if listed else None
    return Engine(model, precision=precision, shortlist=shortlist)


def searching(engine: Engine) -> Search:
    return lambda sources: [found[0] for found in engine.search(sources, **paper.SEARCH)]


def on_new_sentences(
    search: Search, config: ModelConfig, batch: int, calls: int = 1
) -> Callable[[], list[Any]]:
    """Work that searches `calls` batches. Every contestant meets the same sentences in the same
    order, and none twice, so that no cache of results can help."""
    sources = iter(paper.random_sources(config, 20 * batch * calls))
    return lambda: [
        result for _ in range(calls) for result in search(list(itertools.islice(sources, batch)))
    ]


def everyday_sentences() -> list[str]:
    openings = ["", "I think ", "Nobody knows why ", "Tom told me yesterday that "]
    subjects = ["she", "we", "my brother", "the children", "the old man next door"]
    deeds = [
        "left",
        "bought a new car",
        "didn't want to go to school",
        "missed the last train to Boston",
        "had to wait for the doctor for more than two hours",
    ]
    endings = [".", " again.", " last week.", ", but it was already too late."]
    texts = [
        f"{a}{b} {c}{d}" for a, b, c, d in itertools.product(openings, subjects, deeds, endings)
    ]
    return [text[0].upper() + text[1:] for text in random.Random(0).sample(texts, len(texts))]


def sentences_in(batch: int) -> str:
    return "One sentence at a time" if batch == 1 else f"Batches of {batch}"
