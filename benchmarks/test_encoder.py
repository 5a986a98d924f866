"""`CoveREncoder` as a whole, against the same in stock PyTorch and against the LSTM alone."""

import itertools

import floors
import pytest
import stock
import torch
from passes import assert_same, describe, passes
from report import Row

from cover_fast import CoveREncoder
from cover_fast.experiments.timing import in_turns, seconds

CAPTION = (
    "CoveREncoder with two LSTM layers and three convolutions, in float32. Stock is nn.LSTM, "
    'packed if the lengths differ, and then nn.Conv1d. "nn.LSTM" is that layer alone on the padded '
    "batch, so its ratio says what the swap costs."
)


def contestants(encoder, batch, shortest, longest, backward, *, with_lengths=False):
    """Our work, stock's and the bare LSTM's; and the lengths."""
    x = torch.randn(batch, longest, encoder.input_size, requires_grad=True)
    lengths = torch.linspace(shortest, longest, batch).long()[torch.randperm(batch)]
    ragged, mask = lengths if shortest < longest else None, torch.arange(longest) < lengths[:, None]
    lstm, convs, leaves = stock.plain_lstm(encoder), list(encoder.convs), [x, *encoder.parameters()]
    ours = passes(
        lambda: encoder(x, lengths=lengths if with_lengths else ragged)[0], leaves, backward
    )
    theirs = passes(lambda: stock.cover(lstm, convs, x, ragged, mask)[0], leaves, backward)
    return ours, theirs, passes(lambda: lstm(x)[0], [x, *lstm.parameters()], backward), lengths


@pytest.mark.parametrize(
    ("batch", "shortest", "longest", "variant"),
    [
        *((1, 25, 25, variant) for variant in ("", "lengths")),
        *((32, shortest, 50, variant) for shortest in (5, 50) for variant in ("", "backward")),
    ],
)
@pytest.mark.parametrize("width", [256, pytest.param(1000, marks=pytest.mark.full)])
def test_encoder(race, report, width, batch, shortest, longest, variant):
    encoder, backward = CoveREncoder(width, width, 2, batch_first=True), variant == "backward"
    ours, theirs, bare, lengths = contestants(
        encoder, batch, shortest, longest, backward, with_lengths=variant == "lengths"
    )
    assert_same(ours, theirs, backward)
    rounds = min(max(round(0.4 / seconds(bare)), 3), 51)
    table = f"The encoder at width {width}"
    report.captions[table] = CAPTION if width == 256 else "The same at the paper's width."
    name = describe(batch, shortest, longest).capitalize() + f", with {variant}" * bool(variant)
    row = race(table, name, ours, {"stock": theirs, "nn.LSTM": bare}, rounds=rounds)
    row.add_floor(floors.encoder_floor(width, lengths.tolist(), backward))


@pytest.mark.full
@pytest.mark.parametrize("width", [16, 64, 256, 1000, 2048])
def test_other_shapes(report, width):
    """The shape at which we gain least. Those that would take seconds a pass are left out."""
    encoder, threads = CoveREncoder(width, width, 2, batch_first=True), torch.get_num_threads()
    gains = {}
    for batch, length, backward in itertools.product((1, 4, 32, 256), (1, 8, 500), (False, True)):
        if batch * length * width**2 * (3 if backward else 1) > 1e9:
            continue
        ours, theirs, *_ = contestants(encoder, batch, length, length, backward)
        assert_same(ours, theirs, backward)
        for count in {1, threads}:
            torch.set_num_threads(count)
            times = in_turns({"ours": ours, "stock": theirs}, rounds=5)
            name = describe(batch, length, length) + ", with backward" * backward
            gains[f"{name}, threads={count}"] = times["stock"].median / times["ours"].median
        torch.set_num_threads(threads)
    table, worst = "The encoder at other shapes", min(gains, key=gains.get)
    report.captions[table] = "Of batches from 1 to 256 and lengths from 1 to 500, our worst shape."
    notes = {"Shapes": str(len(gains)), "The worst": worst, "Over stock": f"{gains[worst]:.2f}x"}
    report.rows.append(Row(table, f"Width {width}", notes=notes))
