"""`accelerate` and `freeze` say which recurrent layers they have left, and why."""

import warnings

import pytest
import torch
from torch import nn

from cover_fast import GRU, accelerate, freeze

each_function = pytest.mark.parametrize("change", [accelerate, freeze])
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class Doubling(nn.GRU):
    def forward(self, x):
        return super().forward(2 * x)


class Caller(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(4, 6)

    def forward(self, x):
        return self.rnn(x)[0]


def quantized(layer):
    with warnings.catch_warnings(action="ignore"):
        return torch.ao.quantization.quantize_dynamic(nn.Sequential(layer))[0]


def only_warning(change, model):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = change(model)
    [warning] = [x for x in caught if "cover_fast" in str(x.message)]
    assert warning.filename == __file__
    return result, str(warning.message)


@each_function
def test_one_warning_names_every_layer_and_its_cause(change):
    causes = {
        "plain": (nn.RNN(4, 6), "kernels only for"),
        "plain_cell": (nn.RNNCell(4, 6), "kernels only for"),
        "projected": (nn.LSTM(4, 6, proj_size=2), "proj_size"),
        "own": (Doubling(4, 6), "forward of its own"),
        "scripted": (torch.jit.script(nn.GRUCell(4, 6)), "TorchScript"),
        "small": (quantized(nn.LSTM(4, 6)), "quantized"),
        "small_cell": (quantized(nn.GRUCell(4, 6)), "quantized"),
    }
    model = nn.ModuleDict({name: layer for name, (layer, _) in causes.items()})
    model["taken"] = nn.GRU(4, 6)
    result, message = only_warning(change, model)
    parts = message.split("leaves ")[1:]
    for part, (name, (layer, cause)) in zip(parts, causes.items(), strict=True):
        assert part.startswith(f"{name} (")
        assert cause in part
        assert type(result[name]) is type(layer)
    assert type(result.taken) is not nn.GRU


@each_function
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "script",
    [
        torch.jit.script,
        lambda model: torch.jit.trace(model, torch.ones(5, 2, 4)),
        lambda model: torch.jit.freeze(torch.jit.script(model.eval())),
    ],
)
def test_a_whole_model_in_torchscript(change, script):
    assert "TorchScript" in only_warning(change, script(Caller()))[1]


def test_only_freeze_takes_a_cell():
    model = nn.ModuleDict({"cell": nn.LSTMCell(4, 6), "rnn": nn.GRU(4, 6)})
    assert "cell (LSTMCell) as it is: it is a single-step" in only_warning(accelerate, model)[1]
    assert type(model.rnn) is GRU
    with warnings.catch_warnings(action="error"):
        assert not list(freeze(model).parameters())


@each_function
def test_a_model_without_any(change):
    assert "found no recurrent layer in Linear" in only_warning(change, nn.Linear(2, 2))[1]
