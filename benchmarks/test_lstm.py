"""`cover_fast.LSTM` against `nn.LSTM`, with the same weights and the same input."""

import copy
import itertools

import pytest
import torch
from passes import assert_same, describe, passes
from report import Row
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from cover_fast import accelerate
from cover_fast.experiments.timing import in_turns, seconds


def contestants(width, batch, shortest, longest, backward):
    """Our work and torch's. Sentences of different lengths are packed."""
    lstm = nn.LSTM(width, width, 2, batch_first=True)
    x = leaf = torch.randn(batch, longest, width)
    if shortest < longest:
        x = pack_padded_sequence(x, torch.linspace(longest, shortest, batch).long(), True)
        leaf = x.data
    leaf.requires_grad_()

    def work(layer):
        output = (lambda: layer(x)[0].data) if shortest < longest else (lambda: layer(x)[0])
        return passes(output, [leaf, *layer.parameters()], backward)

    ours, theirs = work(accelerate(copy.deepcopy(lstm))), work(lstm)
    assert_same(ours, theirs, backward)
    return ours, theirs


@pytest.mark.parametrize("width", [64, 256, pytest.param(1024, marks=pytest.mark.full)])
@pytest.mark.parametrize("shortest", [5, 50], ids=["packed", "padded"])
def test_lstm(race, report, shortest, width):
    ours, theirs = contestants(width, 32, shortest, 50, backward=True)
    rounds = min(max(round(0.4 / seconds(theirs)), 11), 51)
    table = "The LSTM"
    report.captions[table] = "Two layers in float32, forward and backward."
    name = f"Width {width}, {describe(32, shortest, 50)}"
    race(table, name, ours, {"nn.LSTM": theirs}, rounds=rounds)


@pytest.mark.full
@pytest.mark.parametrize("width", [16, 64, 256, 1024])
def test_other_shapes(report, width):
    """The shape at which we gain least. Those that would take seconds a pass are left out."""
    gains = {}
    for batch, length, backward in itertools.product((1, 4, 32, 256), (1, 8, 300), (False, True)):
        if batch * length * width**2 * (3 if backward else 1) > 1e9:
            continue
        ours, theirs = contestants(width, batch, length, length, backward)
        rounds = min(max(round(0.2 / seconds(theirs)), 11), 101)
        times = in_turns({"ours": ours, "theirs": theirs}, rounds)
        name = describe(batch, length, length) + ", with backward" * backward
        gains[name] = times["theirs"].median / times["ours"].median
    table, worst = "The LSTM at other shapes", min(gains, key=gains.get)
    report.captions[table] = "Of batches from 1 to 256 and lengths from 1 to 300, our worst shape."
    notes = {"Shapes": str(len(gains)), "The worst": worst, "Over nn.LSTM": f"{gains[worst]:.2f}x"}
    report.rows.append(Row(table, f"Width {width}", notes=notes))
