"""What a run learns, and what its settings do."""

import math
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from ops.harness import Target
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy import NUMBER_MODEL, number_pairs, number_run, weights_of, write_tsv

from cover_fast import TrainingConfig, Translator, _cpu, load_model, train
from cover_fast.config import PRESETS
from cover_fast.ops.mixed_precision import Multiplier
from cover_fast.training.batches import Batches
from cover_fast.training.checkpoint import Validation
from cover_fast.training.learner import schedule
from cover_fast.training.precision import Precision
from cover_fast.training.validation import Validator


@pytest.mark.parametrize(
    "preset", [pytest.param(x, marks=[pytest.mark.slow] * (x != "cover")) for x in PRESETS]
)
def test_every_preset_learns(tmp_path, preset):
    sizes = {"pairs": 2000, "hidden_size": 32, "batch_tokens": 300, "max_steps": 150}
    config = number_run(tmp_path, preset=preset, dropout=0.0, learning_rate=0.015, **sizes)
    train(config, quiet=True)
    sources, targets = zip(*number_pairs(50, seed=2), strict=True)
    found = Translator.load(config.output).translate(sources)
    assert sum(a == b for a, b in zip(found, targets, strict=True)) >= 45


@pytest.mark.parametrize("tokenizer", ["subword", "word", "char"])
def test_twenty_lines_train_with_the_default_vocabulary_size(tmp_path, tokenizer):
    config = number_run(tmp_path, pairs=20, size="small", tokenizer=tokenizer, max_steps=2)
    assert math.isfinite(train(config, quiet=True).loss)
    assert Translator.load(config.output, shortlist=True).translate(["one"]) != [""]


def test_the_folder_holds_the_best_model_and_curves(tmp_path):
    config = number_run(tmp_path, validate_every=2, learning_rate=0.5, average_steps=0)
    best = train(config, quiet=True)
    curves = EventAccumulator(f"{config.output}/training/curves").Reload()
    assert [event.step for event in curves.Scalars("train/loss")] == list(range(1, 9))
    scores = zip(curves.Scalars("valid/bleu"), curves.Scalars("valid/loss"), strict=True)
    assert best.step == max(scores, key=lambda pair: (pair[0].value, -pair[1].value))[0].step

    sources, targets = zip(*number_pairs(12, seed=1), strict=True)
    tokens = sum(len(target.split()) + 1 for target in targets)
    total = sum(Translator.load(config.output).score(sources, targets))
    assert -total / tokens == pytest.approx(best.loss, rel=1e-4)


def test_without_tensorboard_a_run_logs_and_says_how_to_get_curves(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    train(number_run(tmp_path, validate_every=4))
    said = capsys.readouterr().err
    assert said.count("cover-fast[tensorboard]") == 1
    assert said.count("validation loss") == 2
    assert not list(tmp_path.rglob("curves"))


@pytest.mark.parametrize(
    ("metric", "best", "stop"), [("bleu", 1, 5), ("chrf", 2, 6), ("accuracy", 3, 7), ("loss", 4, 8)]
)
def test_the_metric_chooses_the_model_and_drives_patience(
    tmp_path, monkeypatch, metric, best, stop
):
    def validate(self, model, step):
        peaks = {"bleu": 1, "chrf": 2, "accuracy": 3}
        scores = {name: 50 - abs(step - peak) for name, peak in peaks.items()}
        return Validation(step=step, loss=1 + abs(step - 4), **scores)

    monkeypatch.setattr(Validator, "__call__", validate)
    config = number_run(tmp_path, metric=metric, validate_every=1, patience=4, max_steps=20)
    assert train(config, quiet=True).step == best
    assert weights_of(config)["step/embedding.weight"] == stop


def test_each_side_has_its_own_tokenizer_and_accuracy_counts_whole_lines(tmp_path):
    sizes = {"pairs": 500, "hidden_size": 16, "batch_tokens": 600, "max_steps": 30}
    config = number_run(tmp_path, source_tokenizer="char", learning_rate=0.03, **sizes)
    best = train(config, quiet=True)
    translator = Translator.load(config.output)
    [[found]] = translator.search(["two"])
    assert found.source_pieces == ["▁", "t", "w", "o", "</s>"]
    assert len(found.target_pieces) == len(found.text.split()) + 1
    sources, targets = zip(*number_pairs(12, seed=1), strict=True)
    right = sum(map(str.__eq__, translator.translate(sources, beam_size=1), targets))
    assert 0 < right < 12
    assert best.accuracy == pytest.approx(100 * right / 12)


def test_patience_ends_a_run(tmp_path, capsys):
    train(number_run(tmp_path, learning_rate=0, validate_every=1, patience=2))
    assert "2 validations without a better model at step 3" in capsys.readouterr().err


def test_a_time_limit_leaves_a_model_and_a_run_to_resume(tmp_path):
    config = number_run(tmp_path, minutes=0)
    assert train(config, quiet=True).step == 1
    assert load_model(config.output).config.hidden_size == 8
    train(replace(config, minutes=None), quiet=True)
    assert weights_of(config)["step/embedding.weight"] == 8


def test_fine_tuning_starts_from_the_given_model(tmp_path):
    files = {name: getattr(number_run(tmp_path), name) for name in ("train", "valid", "output")}
    config = TrainingConfig(**files, init_from=NUMBER_MODEL, max_steps=2, device="cpu")
    assert train(config, quiet=True).bleu > 90
    before, after = load_model(NUMBER_MODEL).state_dict(), weights_of(config)
    encoder, decoder = (
        (before[name] - after[f"model/{name}"]).abs().max()
        for name in ("encoder.bias_ih_l0", "decoder.output_bias")
    )
    assert 0 < 5 * decoder < encoder < 0.01
    with pytest.raises(ValueError, match="from another start"):
        train(replace(config, init_from=config.output))


def test_a_worse_model_never_replaces_the_one_that_fine_tuning_starts_from(tmp_path):
    files = {name: getattr(number_run(tmp_path), name) for name in ("train", "valid", "output")}
    config = TrainingConfig(**files, init_from=NUMBER_MODEL, learning_rate=1, warmup_steps=0)
    for steps in 2, 4:  # the second run resumes the first
        assert train(replace(config, max_steps=steps), quiet=True).step == 0
        stored, first = (load_model(f).state_dict() for f in (config.output, NUMBER_MODEL))
        torch.testing.assert_close(stored, first, rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_stays_near_float32(tmp_path, device, precision, monkeypatch):
    if not _cpu.has_bfloat16():  # so that torch rounds, where the kernels would stay in float32
        for module in "training.precision", "ops.fused_loss.primitives":
            monkeypatch.setattr(f"cover_fast.{module}.multiplier", lambda _: Multiplier.TORCH)
    exact = number_run(tmp_path, dropout=0.0, device=str(device))
    mixed = replace(exact, output=tmp_path / "mixed", precision=precision)
    losses = [train(config, quiet=True).loss for config in (exact, mixed)]
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)
    assert {x.dtype for x in weights_of(mixed).values()} == {torch.float32}


def test_without_its_instructions_bfloat16_trains_in_float32_and_says_so(tmp_path, caplog):
    exact = number_run(tmp_path, preset="bidirectional", device="cpu")
    mixed = replace(exact, output=tmp_path / "mixed", precision="bfloat16")
    with Target("cpu", isa="portable").active():
        assert train(mixed, quiet=True).loss == train(exact, quiet=True).loss
    assert caplog.text.count("no bfloat16 on this processor, so the run is in float32") == 1


@pytest.mark.parametrize(
    ("name", "fused_loss", "warns"),
    [
        ("float32", False, False),
        ("bfloat16", True, False),
        ("bfloat16", False, True),
        ("float16", True, True),
    ],
)
def test_torchs_reduced_products_come_with_a_warning(monkeypatch, name, fused_loss, warns):
    monkeypatch.setattr(_cpu, "has_bfloat16", lambda: True)
    dtype, warning = Precision.on(torch.device("cpu"), name, fused_loss=fused_loss)
    assert dtype == getattr(torch, name)
    assert ("float32 may be faster" in (warning or "")) == warns


def test_the_seed_decides_and_the_callers_random_state_is_left_alone(tmp_path):
    before = torch.get_rng_state()
    runs = [number_run(tmp_path, str(i), seed=seed) for i, seed in enumerate([1, 1, 2])]
    first, again, other = (train(config, quiet=True).loss for config in runs)
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), before)


def test_the_log_shows_the_first_pair_as_it_was_read(tmp_path, capsys):
    config = number_run(tmp_path, max_steps=1, languages=[3, 2])
    for name in "train.tsv", "valid.tsv":
        (tmp_path / name).write_text("0.5\t\t\n0.9\t[b]one\teins\n")
    train(config)
    said = capsys.readouterr().err
    assert said.index("train.tsv: the first pair is 'eins' -> '[b]one'") < said.index("starting")


def test_pairs_are_dropped_whole_and_counted_by_reason(tmp_path, capsys):
    config = number_run(tmp_path, max_length=4, max_steps=1)
    unusable = [("one", " "), ("", "eins"), ("one " * 5, "eins")]
    write_tsv(tmp_path / "train.tsv", number_pairs(30) + unusable)
    train(config)
    counts = "30 pairs kept, 2 dropped with a blank side, 1 dropped with a side of over 4 tokens"
    assert counts in capsys.readouterr().err
    write_tsv(tmp_path / "train.tsv", unusable)
    with pytest.raises(ValueError, match="no pair is left"):
        train(replace(config, output=tmp_path / "other"))


@pytest.mark.parametrize("side", ["train", "valid"])
def test_files_of_unequal_length_are_an_error_before_the_first_step(tmp_path, side):
    (tmp_path / "a").write_text("one\n" * 100)
    (tmp_path / "b").write_text("eins\n" * 99)
    config = number_run(tmp_path, **{side: [tmp_path / "a", tmp_path / "b"]})
    with pytest.raises(ValueError, match=r"a has 100 lines, but .*b has 99"):
        train(config)
    assert not list(tmp_path.rglob("checkpoint*"))
    assert train(number_run(tmp_path), quiet=True)  # the folder is still good for the mended run


def test_an_epoch_has_every_pair_once_in_batches_within_the_budget():
    lengths = torch.randint(1, 60, (500, 2)).int().numpy()
    batches = Batches(lengths, tokens=50, per_step=3, seed=1)
    epochs = [
        [rows for step in range(n, n + batches.steps_per_epoch) for rows in batches.of_step(step)]
        for n in (0, batches.steps_per_epoch)
    ]
    first, second = (np.concatenate(epoch).tolist() for epoch in epochs)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(500))
    assert all(len(rows) == 1 or len(rows) * lengths[rows].max() <= 50 for rows in epochs[0])


def test_the_rate_warms_up_holds_and_decays():
    assert [schedule(step, 4, 20) for step in (0, 3, 10, 15, 19)] == [0.25, 1, 1, 0.5, 0.1]
