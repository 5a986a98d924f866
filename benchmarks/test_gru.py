"""GRUs and single-step cells at the sizes of published models: frozen, and in training."""

import copy

import layer_peers
import pytest
import torch
from layer_shapes import ERRORS, race_calls
from passes import assert_same, passes
from report import Row, milliseconds
from torch import nn

from cover_fast import accelerate, freeze
from cover_fast.experiments.timing import seconds

# The input, the units, the layers, whether it runs both ways; the batch and the length.
GRUS = {
    "Pitch tracker": ((384, 256, 1, True), 1, 300),
    "Vocoder": ((512, 512, 1, False), 1, 1),
    "Denoiser": ((256, 256, 2, False), 1, 1),
    "Text classifier": ((300, 256, 2, True), 32, 40),
    "Forecaster": ((64, 64, 2, False), 32, 100),
    "Enhancer, by band": ((8, 8, 1, True), 600, 33),
    "Enhancer, in time": ((16, 16, 1, False), 1, 600),
    "Echo canceller": ((18, 18, 1, False), 513, 1),
}
CELLS = {
    "Voice detector's cell": (nn.LSTMCell, 128, 128),
    "Pronouncer's cell": (nn.GRUCell, 256, 256),
    "Tacotron 2's cell": (nn.LSTMCell, 1536, 1024),
}
SHORT = "Forecaster", "Enhancer, in time"


class FromState(nn.Module):
    """Takes a state as flat arguments, as ONNX does. A layer that is given none skips a product."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, *states):
        result = self.layer(x, states if len(states) == 2 else states[0])
        return result if isinstance(result, torch.Tensor) else result[0]


def case(name):
    if name in CELLS:
        kind, inputs, units = CELLS[name]
        states = torch.randn(2 if kind is nn.LSTMCell else 1, 1, units).tanh()
        return kind(inputs, units), (torch.randn(1, inputs), *states)
    (inputs, units, layers, both_ways), batch, length = GRUS[name]
    h = torch.randn(layers << both_ways, batch, units).tanh()
    layer = nn.GRU(inputs, units, layers, bidirectional=both_ways)
    return layer, (torch.randn(length, batch, inputs), h)


def settings(names):
    """The short ones on the usual threads, and under --full all of them, also on one thread."""
    every = [(name, threads) for threads in (None, 1) for name in names]
    short = [(name, None) for name in SHORT]
    cases = [pytest.param(*x, marks=() if x in short else pytest.mark.full) for x in every]
    return pytest.mark.parametrize(("name", "threads"), cases, indirect=["threads"])


@pytest.mark.filterwarnings("ignore")
@settings([*GRUS, *CELLS])
@torch.no_grad()
def test_frozen(race_all, report, gains, pytestconfig, tmp_path, name, threads):
    if full := pytestconfig.getoption("--full", False):
        pytest.importorskip("onnxruntime")
    layer, inputs = case(name)
    works = layer_peers.works([FromState(layer).eval()], inputs, tmp_path if full else None)
    peers, expected = list(works), works["stock"]()
    for precision, (least, most) in ERRORS.items():
        [work] = layer_peers.in_torch([freeze(FromState(layer), precision=precision)], inputs)
        assert least <= (work() - expected).norm() / expected.norm() <= most
        works[precision] = work

    table = f"Frozen GRUs and cells, {threads}"
    times = race_calls(race_all, table, works, 15 if full else 3)
    floats = [peer for peer in peers if "int8" not in peer]
    cells = {key: milliseconds(timing) for key, timing in times.items()}
    for precision, rivals in ("float32", floats), ("int8", peers):
        gain = min(times[peer].median for peer in rivals) / times[precision].median
        gains[table][f"Gain in {precision}"].append(gain)
        cells[f"Gain in {precision}"] = f"{gain:.2f}x"
    report.rows.append(Row(table, name, notes=cells))
    report.captions[table] = (
        "Milliseconds a call. A gain is over the fastest peer: for float32 the fastest in float32, "
        "and for int8 the fastest in any precision."
    )


@settings([name for name, (_, batch, length) in GRUS.items() if batch * length > 1])
def test_training(race, report, gains, name, threads):
    layer, (x, _) = case(name)
    x.requires_grad_()
    ours, theirs = (
        passes(lambda gru=gru: gru(x)[0], [x, *gru.parameters()], backward=True)
        for gru in (accelerate(copy.deepcopy(layer)), layer)
    )
    assert_same(ours, theirs, backward=True)
    rounds = min(max(round(0.4 / seconds(theirs)), 7), 51)
    table = f"Training a GRU, {threads}"
    report.captions[table] = "Forward and backward in float32."
    row = race(table, name, ours, {"nn.GRU": theirs}, rounds=rounds)
    if row.ours:
        gains[table]["Over nn.GRU"].append(row.rivals["nn.GRU"].median / row.ours.median)
