"""The layers that the benchmarks freeze, and how they time a call."""

from typing import NamedTuple

import layer_peers
import torch

import cover_fast
from cover_fast.experiments.timing import seconds


class Shape(NamedTuple):
    name: str
    sizes: tuple[int, int, int]  # of the input, of the state, and the layers
    batch: int
    length: int
    bidirectional: bool = False
    convolutions: bool = False

    def layer(self):
        kind = cover_fast.CoveREncoder if self.convolutions else cover_fast.LSTM
        return kind(*self.sizes, batch_first=True, bidirectional=self.bidirectional).eval()

    def input(self):
        return torch.randn(self.batch, self.length, self.sizes[0])

    def __str__(self):
        return f"{self.name}, {self.batch} x {self.length}"


SHAPES = [
    Shape("CoveR 256", (256, 256, 2), 1, 25, convolutions=True),
    Shape("CoveR 256", (256, 256, 2), 32, 50, convolutions=True),
    Shape("CoveR 1000", (1000, 1000, 2), 1, 25, convolutions=True),
    Shape("CoveR 1000", (1000, 1000, 2), 32, 50, convolutions=True),
    Shape("Audio", (60, 128, 4), 1, 589, bidirectional=True),
    Shape("Tagger", (640, 256, 1), 1, 60, bidirectional=True),
    Shape("Characters", (100, 2048, 1), 8, 100),
    Shape("Streaming", (128, 128, 1), 1, 1),
]
ONE_SEQUENCE = [
    *(shape for shape in SHAPES if shape.batch == 1),
    Shape("Denoiser", (257, 128, 1), 1, 1218),
    Shape("Speech", (512, 512, 2), 1, 150),
]
# How far a result may lie from float32's, and how far it must, or float32 has run in its place.
ERRORS = {"float32": (0, 1e-5), "float16": (1e-5, 2e-3), "int8": (1e-5, 3e-2)}


def frozen_works(layer, x):
    """A call of the layer in each precision, whose result has been checked."""
    layers = {name: cover_fast.freeze(layer, precision=name) for name in ERRORS}
    expected = layer_peers.Plain(layer)(x)
    for name, (least, most) in ERRORS.items():
        assert least <= (layers[name](x)[0] - expected).norm() / expected.norm() <= most
    return {name: lambda run=run: run(x) for name, run in layers.items()}


def race_calls(race_all, table, works, rounds):
    """Short work is repeated, and warmed up, so that no contestant's threads disturb the next."""
    taken = min(seconds(works["float32"]) for _ in range(2))
    calls = max(1, round(0.01 / taken))
    repeated = {name: lambda w=w: [w() for _ in range(calls)] for name, w in works.items()}
    return race_all(table, repeated, rounds=rounds, per=calls, warm=taken < 0.1)
