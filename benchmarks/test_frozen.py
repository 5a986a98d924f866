"""Frozen layers against the trainable ones, stock PyTorch, ONNX Runtime and torch's int8."""

import statistics
from typing import NamedTuple

import layer_peers
import pytest
import torch
from report import Row, milliseconds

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
# How far a result may lie from float32's, and how far it must, or float32 has run in its place.
ERRORS = {"float32": (0, 1e-5), "float16": (1e-5, 2e-3), "int8": (1e-5, 3e-2)}
# The peers that each of our precisions is set against.
LIKE = {
    "float32": ("stock", "ORT"),
    "float16": ("stock", "ORT"),
    "int8": ("torch int8", "ORT int8"),
}
GAINS = "Over the fastest peer"
CAPTION = (
    "Milliseconds a call, without gradients, for a batch x length of random inputs and weights. "
    "Trainable is our layer before freezing, and ORT is ONNX Runtime."
)


def our_works(layer, x):
    layers = {name: cover_fast.freeze(layer, precision=name) for name in ERRORS}
    expected = layer_peers.Plain(layer)(x)
    for name, (least, most) in ERRORS.items():
        assert least <= (layers[name](x)[0] - expected).norm() / expected.norm() <= most
    return {name: lambda run=run: run(x) for name, run in ({"trainable": layer} | layers).items()}


def peer_works(layer, x, folder):
    """With ONNX Runtime and torch's int8, if there is a folder for their files."""
    settings = {"stock": layer_peers.in_torch(layer, x)}
    if folder:
        settings["ORT"] = layer_peers.in_onnx_runtime(layer, x, folder)
        settings["torch int8"] = layer_peers.in_torch_int8(layer, x)
        settings["ORT int8"] = layer_peers.in_onnx_runtime(layer, x, folder, int8=True)
    works = {name: layer_peers.fastest(each) for name, each in settings.items()}
    expected = works["stock"]()
    for name, work in works.items():
        assert (work() - expected).norm() < (0.2 if "int8" in name else 1e-4) * expected.norm()
    return works


def times_of(race_all, table, shape, rounds, folder=None):
    layer, x = shape.layer(), torch.randn(shape.batch, shape.length, shape.sizes[0])
    with torch.no_grad():
        works = peer_works(layer, x, folder) | our_works(layer, x)
        # Short work is repeated, and warmed up, so that no contestant's threads disturb the next.
        taken = min(seconds(works["float32"]) for _ in range(2))
        calls = max(1, round(0.01 / taken))
        repeated = {name: lambda w=w: [w() for _ in range(calls)] for name, w in works.items()}
        return race_all(table, repeated, rounds=rounds, per=calls, warm=taken < 0.1)


@pytest.mark.parametrize("shape", [SHAPES[i] for i in (0, 1, 4, 5, 7)], ids=str)
def test_frozen(race_all, report, shape):
    times = times_of(race_all, table := "Frozen layers", shape, rounds=3)
    report.captions[table] = CAPTION
    cells = {name: milliseconds(timing) for name, timing in times.items()}
    report.rows.append(Row(table, str(shape), notes=cells))


@pytest.fixture(scope="module")
def gains(report):
    """Collects each precision's gain at each shape, and ends the table with their means."""
    yield (found := {name: [] for name in LIKE})
    if all(found.values()):
        means = {name: f"{statistics.geometric_mean(x):.2f}x" for name, x in found.items()}
        report.rows.append(Row(GAINS, "Geometric mean", notes=means))


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_frozen_against_peers(race_all, report, gains, tmp_path, shape):
    pytest.importorskip("onnxruntime")
    times = times_of(race_all, table := "Frozen layers and peers", shape, 21, tmp_path)
    report.captions[table] = CAPTION
    report.captions[GAINS] = "Float32 and float16 meet the peers' float32, and int8 their int8."
    cells = {name: milliseconds(timing) for name, timing in times.items()}
    report.rows.append(Row(table, str(shape), notes=cells))
    for name, peers in LIKE.items():
        gains[name].append(min(times[peer].median for peer in peers) / times[name].median)
    cells = {name: f"{values[-1]:.2f}x" for name, values in gains.items()}
    report.rows.append(Row(GAINS, str(shape), notes=cells))
