"""What is stored of a frozen layer loads on any processor, and in every later release."""

import copy
import io
from pathlib import Path

import pytest
import safetensors.torch
import torch
from ops.harness import LAYOUTS, Target, assert_close
from torch import nn

from cover_fast import ConvStack, CoveREncoder, _cpu, freeze

FIXTURES = Path(__file__).parents[1] / "fixtures"
PRECISIONS = "float32", "float16", "int8"
each_precision = pytest.mark.parametrize("precision", PRECISIONS)
X = torch.linspace(-2, 2, 40).view(2, 5, 4)


def build(precision, version=2):
    layers = {
        "lstm": nn.LSTM(4, 3, bias=False),
        "encoder": CoveREncoder(4, 3, 2, bidirectional=True, conv_layers=1, activation="tanh"),
        "convs": ConvStack(4, 1, causal=True),
    }
    if version > 1:
        layers |= {"gru": nn.GRU(4, 3, 2), "cell": nn.LSTMCell(4, 3)}
    return freeze(nn.ModuleDict(layers), precision=precision)


def outputs(model):
    found = [model.lstm(X)[0], model.encoder(X)[0], model.convs(X)]
    return [*found, model.gru(X)[0], model.cell(X[0])[0]] if "gru" in model else found


def saved(value):
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    return file


@each_precision
@pytest.mark.parametrize("isa", _cpu.supported_isas())
def test_another_instruction_set_loads_it_and_stores_the_same(precision, isa):
    model = build(precision)
    whole, state = saved(model), model.state_dict()
    with Target("cpu", isa=isa).active():
        unpickled, rebuilt = torch.load(whole, weights_only=False), build(precision)
        rebuilt.load_state_dict(torch.load(saved(state)))
        expected = outputs(model)  # which keeps the instruction set that it was packed for
    for twin in unpickled, rebuilt:
        assert_close(outputs(twin), expected)
        torch.testing.assert_close(twin.state_dict(), state, rtol=0, atol=0)


@each_precision
@pytest.mark.parametrize("kind", [CoveREncoder, nn.LSTMCell])
def test_copies_give_the_same_bits(precision, kind):
    model, x = freeze(kind(70, 130), precision=precision), 50 * torch.randn(9, 70)
    assert torch.equal(copy.deepcopy(copy.deepcopy(model))(x)[0], model(x)[0])


@pytest.mark.parametrize("isa", _cpu.supported_isas())
def test_float16_rounds_as_torch_does(isa):
    halves = torch.arange(0x7BFF, dtype=torch.int16).view(torch.float16).float()
    ties = (halves[:-1] + halves[1:]) / 2
    values = torch.cat([halves, ties, ties.nextafter(torch.tensor(0.0)), torch.tensor([65504])])
    layer = nn.LSTM(len(values), 1)
    layer.weight_ih_l0.data = torch.stack([values, -values, values, -values])
    with Target("cpu", isa=isa).active():
        frozen = freeze(layer, precision="float16")
    assert torch.equal(frozen.weight_ih_l0, layer.weight_ih_l0.half().float())


@each_precision
@pytest.mark.parametrize("version", [1, 2])
def test_each_format(precision, version):
    folder = FIXTURES / f"frozen-v{version}"
    expected = safetensors.torch.load_file(folder / "outputs.safetensors")
    expected = [x for name, x in sorted(expected.items()) if name.startswith(precision)]
    model = torch.load(folder / f"{precision}.pt", weights_only=False)
    assert_close(outputs(model), expected)
    assert isinstance(model.lstm, nn.LSTM)
    model = build(precision, version)
    model.load_state_dict(safetensors.torch.load_file(folder / f"{precision}.safetensors"))
    assert_close(outputs(model), expected)


@each_precision
def test_format_1_has_plain_weights_for_grus_and_cells(precision):
    plain = nn.ModuleDict({"gru": nn.GRU(4, 3, 2), "cell": nn.LSTMCell(4, 3)})
    state = safetensors.torch.load_file(FIXTURES / f"frozen-v1/{precision}.safetensors")
    model, expected = build(precision), freeze(plain, precision=precision)
    model.load_state_dict(state | plain.state_dict())
    assert torch.equal(model.gru(X)[0], expected.gru(X)[0])
    assert torch.equal(model.cell(X[0])[0], expected.cell(X[0])[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lstm.frozen_format": torch.tensor(3)}, "stored in format 3.*upgrade cover_fast"),
        ({"lstm.frozen_format": None}, "not frozen; load them into the original"),
        ({"lstm.weight_hh_l0_scale": None}, "frozen in int8, and so needs weight_hh_l0_scale"),
        ({"lstm.weight_hh_l0": torch.ones(12, 3)}, "weight_hh_l0 must be torch.int8"),
        ({"lstm.weight_hh_l0_scale": torch.full((12,), torch.nan)}, "weight_hh_l0 holds NaN"),
    ],
)
def test_a_state_dict_that_does_not_fit_leaves_the_layer_as_it_was(change, message):
    model = build("int8")
    state = {name: x for name, x in (build("int8").state_dict() | change).items() if x is not None}
    before = model.lstm(X)[0]
    with pytest.raises(RuntimeError, match=f"frozen layer lstm: .*{message}"):
        model.load_state_dict(state, strict=False)
    assert torch.equal(model.lstm(X)[0], before)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_strides_of_a_state_dict_do_not_matter(layout):
    state, model = (
        safetensors.torch.load_file(FIXTURES / "frozen-v1/int8.safetensors"),
        build("int8", 1),
    )
    model.load_state_dict(state)
    expected = outputs(model)
    model.load_state_dict({name: layout(x) if x.dim() else x for name, x in state.items()})
    assert all(map(torch.equal, outputs(model), expected))
