"""Frozen layers against the trainable ones, stock PyTorch, ONNX Runtime and torch's int8."""

import statistics
from collections import defaultdict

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
    layer, x = shape.layer(), shape.input()
    with torch.no_grad():
        works = peer_works(layer, x, folder) | {"trainable": lambda: layer(x)}
        return race_calls(race_all, table, works | frozen_works(layer, x), rounds)


@pytest.mark.parametrize("shape", [SHAPES[i] for i in (0, 1, 4, 5, 7)], ids=str)
def test_frozen(race_all, report, shape):
    times = times_of(race_all, table := "Frozen layers", shape, rounds=3)
    report.captions[table] = CAPTION
    cells = {name: milliseconds(timing) for name, timing in times.items()}
    report.rows.append(Row(table, str(shape), notes=cells))


@pytest.fixture(scope="module")
def gains(report):
    """Collects the gains of each table's columns, and ends the tables with their means."""
    yield (found := defaultdict(lambda: defaultdict(list)))
    for table, columns in found.items():
        means = {name: f"{statistics.geometric_mean(x):.2f}x" for name, x in columns.items()}
        report.rows.append(Row(table, "Geometric mean", notes=means))


@pytest.fixture
def threads(request):
    """Sets so many threads, or leaves those of --threads, and names them."""
    before = torch.get_num_threads()
    torch.set_num_threads(count := request.param or before)
    yield "one thread" if count == 1 else f"{count} threads"
    torch.set_num_threads(before)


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
