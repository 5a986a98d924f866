"""Frozen layers against the trainable ones, stock PyTorch, ONNX Runtime and torch's int8."""

import layer_peers
import pytest
import torch
from layer_shapes import ONE_SEQUENCE, SHAPES, frozen_works, race_calls
from report import Row, milliseconds

# The peers that each of our precisions is set against.
LIKE = {
    "float32": ("stock", "ORT"),
    "float16": ("stock", "ORT"),
    "int8": ("torch int8", "ORT int8"),
}
CAPTION = (
    "Milliseconds a call, without gradients, for a batch x length of random inputs and weights. "
    "Trainable is our layer before freezing, and ORT is ONNX Runtime."
)


def times_of(race_all, table, shape, rounds, folder=None):
    layer, x = shape.layer(), shape.input()
    with torch.no_grad():
        works = layer_peers.works(layer_peers.forms(layer), (x,), folder)
        works["trainable"] = lambda: layer(x)
        return race_calls(race_all, table, works | frozen_works(layer, x), rounds)


@pytest.mark.parametrize("shape", [SHAPES[i] for i in (0, 1, 4, 5, 7)], ids=str)
def test_frozen(race_all, report, shape):
    times = times_of(race_all, table := "Frozen layers", shape, rounds=3)
    report.captions[table] = CAPTION
    cells = {name: milliseconds(timing) for name, timing in times.items()}
    report.rows.append(Row(table, str(shape), notes=cells))


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("shape", "threads"),
    [*((shape, None) for shape in SHAPES), *((shape, 1) for shape in ONE_SEQUENCE)],
    indirect=["threads"],
    ids=str,
)
def test_frozen_against_peers(race_all, report, gains, tmp_path, shape, threads):
    pytest.importorskip("onnxruntime")
    times = times_of(race_all, table := f"Frozen layers, {threads}", shape, 21, tmp_path)
    report.captions[table] = CAPTION
    cells = {name: milliseconds(timing) for name, timing in times.items()}
    report.rows.append(Row(table, str(shape), notes=cells))

    table = f"Over the fastest peer, {threads}"
    report.captions[table] = "Float32 and float16 meet the peers' float32, and int8 their int8."
    for name, peers in LIKE.items():
        gains[table][name].append(min(times[peer].median for peer in peers) / times[name].median)
    cells = {name: f"{values[-1]:.2f}x" for name, values in gains[table].items()}
    report.rows.append(Row(table, str(shape), notes=cells))
