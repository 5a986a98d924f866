"""The least time in which this machine could take the matrix products of some work.

A stage's floor is the larger of its bytes over the bandwidth and its operations over the peak rate.
Both ceilings are measured in this run, by bare loops of loads and of multiplications.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from cover_fast import ModelConfig, _engine
from cover_fast.experiments.paper import (
    BEAM_SIZE,
    SHORTLIST_SIZE,
    SOURCE_LENGTH,
    TARGET_LENGTH,
    random_shortlist,
)
from cover_fast.experiments.timing import Work, seconds

_BEYOND_CACHES, _ROUNDS = 256_000_000, 500_000
# Of a weight, with its share of a scale.
_BYTES = {"float32": 4, "float16": 2, "int8": 1, "int4": 0.5 + 4 / 128}


class Stage(NamedTuple):
    weights: int
    multiplications: int  # each time
    times: int  # one after the other, so that the weights stay in a cache if they fit


def _least(work: Work) -> float:
    return min(seconds(work) for _ in range(12))


@functools.cache
def bandwidth(size: int) -> float:
    """Bytes a second, reading `size` bytes over and over."""
    words = np.ones(size // 4, np.float32)
    repeats = max(1, 64_000_000 // size)  # or a small size would measure the call
    read = functools.partial(_engine.read_repeatedly, words, torch.get_num_threads(), repeats)
    return repeats * words.nbytes / _least(read)


@functools.cache
def peak_rate(precision: str) -> float:
    """Operations a second, a multiplication and an addition being two."""
    threads = torch.get_num_threads()
    multiply = functools.partial(_engine.multiply_in_registers, precision, threads, _ROUNDS)
    return 2 * multiply() / _least(multiply)


def _stages(config: ModelConfig, batch: int, listed: bool) -> Iterator[Stage]:
    """With the context's weights meeting the memory once a sentence, as they do in the engine."""
    h, e, tokens = config.hidden_size, config.embedding_size, batch * SOURCE_LENGTH
    once = 4 * h * (e + (config.encoder_layers - 1) * h)  # the encoder's inputs
    once += config.conv_layers * config.kernel_size * h * h + h * h + (4 * h + e) * h
    yield Stage(once, once * tokens, 1)
    for _ in range(config.encoder_layers):
        yield Stage(4 * h * h, 4 * h * h * batch, SOURCE_LENGTH - 1)

    shared = h * h + (4 * h + e) * e + (2 * config.decoder_layers - 1) * 4 * h * h + e * h
    output = e * (SHORTLIST_SIZE if listed else config.target_vocab_size)
    rows = batch * (1 + BEAM_SIZE * (TARGET_LENGTH - 1)) // TARGET_LENGTH  # one beam at first
    own = e * (SHORTLIST_SIZE - len(random_shortlist(config).frequent)) if listed else 0
    weights = shared + output + own * (batch - 1)
    yield Stage(weights, (shared + output) * rows, TARGET_LENGTH)


def search_floor(config: ModelConfig, batch: int, precision: str, listed: bool) -> float:
    """Seconds a sentence."""
    total = 0.0
    for weights, multiplications, times in _stages(config, batch, listed):
        size = int(weights * _BYTES[precision])
        rate = bandwidth(_BEYOND_CACHES if times == 1 else min(size, _BEYOND_CACHES))
        total += times * max(size / rate, 2 * multiplications / peak_rate(precision))
    return total / batch


def encoder_floor(width: int, lengths: list[int], backward: bool) -> float:
    """Seconds for two LSTM layers and three convolutions of width 3. A backward pass has two
    products for each of the forward pass. Winograd's method halves those of the convolutions."""
    gates, taps, tokens = 4 * width**2, 3 * width**2, sum(lengths)
    rate = peak_rate("float32") / 2

    def stage(weights: int, multiplications: float, cached: int) -> float:
        return max(4 * weights / bandwidth(4 * cached), multiplications / rate)

    everything = 4 * gates + 3 * taps
    once = stage(2 * gates + 3 * taps, tokens * (2 * gates + 3 * taps / 2), everything)
    running = [sum(length > step for length in lengths) for step in range(1, max(lengths))]
    steps = 2 * sum(stage(gates, rows * gates, gates) for rows in running)
    if not backward:
        return once + steps
    return 3 * once + 2 * steps + 2 * sum(running) * gates / rate


def update_floor(config: ModelConfig, sources: list[int], targets: list[int]) -> float:
    """Seconds for CoveR's products in float32, forward and backward, at these lengths."""
    h, e = config.hidden_size, config.embedding_size
    recurrent = h * h + 2 * config.decoder_layers * 4 * h * h  # the query and the cells
    once = 4 * h * e + (2 * h + e) * e + e * config.target_vocab_size
    rate = peak_rate("float32") / 2
    reading = 4 * recurrent / bandwidth(4 * recurrent)
    running = [sum(length > step for length in targets) for step in range(max(targets))]
    steps = sum(max(reading, rows * recurrent / rate) for rows in running)
    others = (3 * once + recurrent) * sum(targets) + 3 * h * h * sum(sources)
    return encoder_floor(h, sources, backward=True) + 2 * steps + others / rate


def ceilings() -> dict[str, str]:
    sizes = 256_000_000, 59_000_000, 21_000_000
    reading = {f"{n // 10**6} MB, GB/s": f"{math.floor(bandwidth(n) / 1e9)}" for n in sizes}
    return reading | {
        "float32, GFLOP/s": f"{peak_rate('float32') / 1e9:.0f}",
        "int8, GOP/s": f"{peak_rate('int8') / 1e9:.0f}",
        "int4, GOP/s": f"{peak_rate('int4') / 1e9:.0f}",
    }
