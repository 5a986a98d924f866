"""An update with `Seq2Seq.loss` against one with the same model in stock PyTorch."""

from functools import partial
from statistics import fmean

import floors
import memory
import pytest
import torch
from report import Row
from stock import Stock

from cover_fast import ModelConfig, Seq2Seq
from cover_fast.config import END
from cover_fast.model.seq2seq import pad_ids
from cover_fast.ops.mixed_precision import Multiplier, multiplier
from cover_fast.training.batches import Batches
from cover_fast.training.config import SIZES, TrainingConfig

SMOOTHING = 0.1


def batch_of(config, lengths):
    """Random sources and targets of the lengths [B, 2]."""
    sizes = config.source_vocab_size, config.target_vocab_size
    return [
        pad_ids([torch.randint(END + 1, size, (n,)).tolist() for n in side])
        for size, side in zip(sizes, lengths.T.tolist(), strict=True)
    ]


def caption_lengths():
    """Four of the trainer's batches of a corpus whose lengths are spread as Multi30k's are."""
    shared, own = torch.randn(29_000, 1), torch.randn(29_000, 2)
    lengths = (torch.tensor([14.4, 15.2]) * (0.29 * shared + 0.13 * own).exp()).round().int()
    batches = Batches(lengths.numpy(), TrainingConfig.batch_tokens, per_step=1, seed=0)
    return [lengths[rows] for rows in batches.of_epoch(0)[:4]]


def updates(model, optimizer, batches, bfloat16=False):
    for batch in batches:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = model.loss(*batch, SMOOTHING)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("size", ["small", pytest.param("paper", marks=pytest.mark.full)])
def test_updates(race, report, size):
    report.captions["An update"] = (
        "One training step: a forward and a backward pass, clipping and fused AdamW. "
        "Tokens are target tokens."
    )
    model = Seq2Seq(SIZES[size]).eval()
    if size == "small":
        name, lengths = "Small, batches like Multi30k's", caption_lengths()
    else:
        name, lengths = "The paper's size, 64 pairs of 5 to 50", [torch.randint(5, 51, (64, 2))]
    batches, stock = [batch_of(model.config, some) for some in lengths], Stock(model)
    with torch.no_grad():
        torch.testing.assert_close(*(m.loss(*batches[0], SMOOTHING) for m in (model, stock)))

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    ours, theirs = (partial(updates, m.train(), optimizer, batches) for m in (model, stock))
    ours()  # makes the optimiser's state
    rounds = 5 if size == "small" else 3
    row = race("An update", name, ours, {"stock": theirs}, rounds=rounds, per=len(batches))
    if row.ours:
        row.add_floor(
            fmean(floors.update_floor(model.config, *some.T.tolist()) for some in lengths)
        )
        tokens = sum(int(some[:, 1].sum()) for some in lengths) / len(lengths)
        row.notes["Our tokens/s"] = f"{tokens / row.ours.median:,.0f}"


@pytest.mark.full
@pytest.mark.parametrize("change", ["All threads over one", "bfloat16 over float32"])
def test_what_speeds_up_an_update(race, change):
    model, threads = Seq2Seq(SIZES["small"]), torch.get_num_threads()
    batches = [batch_of(model.config, some) for some in caption_lengths()]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    plain = partial(updates, model, optimizer, batches)

    def on_one_thread():
        torch.set_num_threads(1)
        plain()
        torch.set_num_threads(threads)

    if change.startswith("All"):
        after, before = plain, on_one_thread
    elif multiplier(torch.bfloat16) is Multiplier.NONE:
        pytest.skip("this processor has no bfloat16 instructions")
    else:
        after, before = partial(plain, bfloat16=True), plain
    after()
    before()
    table = "A small update, against our own"
    race(table, change, after, {"before": before}, rounds=9, per=len(batches))


@pytest.mark.full
@memory.needs_linux
def test_memory_of_activations(report):
    """The peak of a forward and a backward pass, less the gradients that are left at the end."""
    model = Seq2Seq(ModelConfig.preset("cover", dropout=0.2))
    batch = batch_of(model.config, torch.full((64, 2), 50))

    def activations(contestant):
        most = memory.peak(lambda: contestant.loss(*batch, SMOOTHING).backward())
        gradients = sum(parameter.grad.nbytes for parameter in model.parameters())
        model.zero_grad()
        return most - gradients

    ours, theirs = activations(model), activations(Stock(model))
    assert ours > 0
    name = "Activations, the paper's size, 64 pairs of 50"
    report.rows.append(Row("Peak memory", name, notes=memory.columns(ours, theirs)))
