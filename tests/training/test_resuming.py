"""Nothing is lost: not to a signal, a kill, a full disk, NaN or a second run in the same folder."""

import itertools
import resource
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from toy import (
    COMMAND,
    FIXTURES,
    contents,
    flags_of,
    number_pairs,
    number_run,
    weights_of,
    write_tsv,
)

from cover_fast import Seq2Seq, Translator, load_model, train
from cover_fast.training.checkpoint import Checkpoint
from cover_fast.training.folder import RunFolder, identity_of


def step_of(config):
    path = RunFolder(config.output).checkpoint
    return Checkpoint.read(path).step if path.exists() else 0


def assert_ends_as_if_left_alone(config):
    alone = replace(config, output=f"{config.output}-alone")
    assert train(config, quiet=True) == train(alone, quiet=True)
    torch.testing.assert_close(weights_of(config), weights_of(alone), rtol=0, atol=0)
    models = (Path(c.output, "model.safetensors").read_bytes() for c in (config, alone))
    assert len(set(models)) == 1


@pytest.fixture
def at_each_batch(monkeypatch):
    """Installs hook(number, loss), which may return another loss."""

    def install(hook):
        loss, numbers = Seq2Seq.loss, itertools.count(1)

        def hooked(model, *arguments):
            value = loss(model, *arguments)
            changed = hook(next(numbers), value) if model.training else None
            return value if changed is None else changed

        monkeypatch.setattr(Seq2Seq, "loss", hooked)

    return install


@pytest.mark.parametrize(
    "settings", [{}, {"precision": "bfloat16"}, {"accumulate": 2, "precision": "float16"}], ids=str
)
def test_40_steps_equal_17_and_23(tmp_path, at_each_batch, settings):
    config = number_run(tmp_path, max_steps=40, **settings)
    last = 17 * config.accumulate
    at_each_batch(lambda number, _: signal.raise_signal(signal.SIGINT) if number == last else None)
    with pytest.raises(KeyboardInterrupt):
        train(config, quiet=True)
    assert step_of(config) in range(17, 20)  # an epoch's last step may be short of a batch
    assert_ends_as_if_left_alone(config)


@pytest.mark.parametrize(
    "number",
    [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow), signal.SIGKILL],
    ids=str,
)
@pytest.mark.slow
def test_a_real_process_is_killed(tmp_path, number):
    config = number_run(tmp_path, max_steps=100)
    flags = [*flags_of(config), "--threads", str(torch.get_num_threads())]
    with subprocess.Popen([*COMMAND, "train", *flags], stderr=subprocess.PIPE, text=True) as run:
        while not step_of(config) and run.poll() is None:
            time.sleep(0.005)
        run.send_signal(number)
        said = run.stderr.read()
    assert run.returncode in (-number, 128 + number)
    assert "Traceback" not in said
    assert 0 < step_of(config) < 100
    assert number == signal.SIGKILL or f"interrupted at step {step_of(config)} " in said
    assert_ends_as_if_left_alone(config)


KILLED_WHILE_SAVING = """
import os, signal, sys, safetensors.torch
from cover_fast.cli import main

save, seen = safetensors.torch.save_file, []
def save_half_and_die(tensors, path, metadata):
    save(tensors, path, metadata)
    seen.append(path.name)
    if seen.count(sys.argv[1] + ".safetensors") == int(sys.argv[2]):
        os.truncate(path, path.stat().st_size // 2)
        path.rename(path.with_name(".tmpa1B2c3"))  # as safetensors names a file until it is whole
        os.kill(os.getpid(), signal.SIGKILL)
safetensors.torch.save_file = save_half_and_die
main(sys.argv[3:])
"""


@pytest.mark.parametrize(("file", "save"), [("checkpoint", 2), ("model", 2), ("shortlist", 1)])
@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_save(tmp_path, file, save):
    config = number_run(tmp_path, validate_every=4)
    flags = [*flags_of(config), "--threads", str(torch.get_num_threads())]
    script = [sys.executable, "-c", KILLED_WHILE_SAVING, file, str(save)]
    assert subprocess.call([*script, "train", *flags]) == -signal.SIGKILL
    assert list(tmp_path.rglob(".tmp*"))
    assert save == 1 or Translator.load(config.output).translate(["one"]) != [""]
    assert_ends_as_if_left_alone(config)
    assert not [*tmp_path.rglob("*.partial"), *tmp_path.rglob(".tmp*")]


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_what_a_killed_run_of_format_1_left_is_removed(tmp_path, has_checkpoint):
    config = number_run(tmp_path, pairs=40, max_steps=7)
    shutil.copytree(FIXTURES / "run-v1", tmp_path, dirs_exist_ok=True)
    folder = RunFolder(config.output)
    with folder.claim(identity_of(config, processes=1)):
        pass
    if not has_checkpoint:
        for path in (
            folder.checkpoint,
            *folder.path.glob("config.json"),
            *folder.path.glob("model*"),
        ):
            path.unlink()
    left = [folder.path / ".tmpQ3xk9A", folder.path / "shortlist.safetensors.partial"]
    left += [folder.work / ".tmp0aZ7bb", folder.work / "corpus.ids.partial"]
    for path in left:
        path.write_bytes(b"half")
    assert train(config, quiet=True)
    assert not any(path.exists() for path in left)


def test_a_run_that_was_killed_as_it_claimed_its_folder_starts(tmp_path):
    config = number_run(tmp_path, max_steps=1)
    (work := RunFolder(config.output).work).mkdir(parents=True)
    (work / ".gitignore").touch()
    assert train(config, quiet=True).step == 1


def test_a_disk_that_fills(tmp_path, at_each_batch):
    config, limits = (
        number_run(tmp_path, validate_every=4),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    full = resource.RLIMIT_FSIZE, (30_000, limits[1])
    at_each_batch(lambda number, _: resource.setrlimit(*full) if number == 5 else None)
    try:
        with pytest.raises(OSError, match=r"checkpoint.safetensors: cannot be written"):
            train(config, quiet=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert step_of(config) == 4
    assert_ends_as_if_left_alone(config)


def test_one_nan_gradient_is_skipped_and_logged(tmp_path, at_each_batch, caplog):
    at_each_batch(lambda number, loss: loss * torch.nan if number == 3 else loss)
    train(config := number_run(tmp_path), quiet=True)
    assert caplog.messages == ["step 3: the gradient is not finite, so the step is skipped"]
    state = weights_of(config)
    assert all(x.isfinite().all() for x in state.values())
    assert state["step/embedding.weight"] == 7


@pytest.mark.parametrize("steps", [10, 100])
def test_nan_that_persists_ends_the_run_and_keeps_the_checkpoint(tmp_path, at_each_batch, steps):
    at_each_batch(lambda number, loss: loss * torch.nan if number > 5 else loss)
    config = number_run(tmp_path, max_steps=steps, validate_every=4)
    with pytest.raises(FloatingPointError, match="any earlier checkpoint is kept"):
        train(config, quiet=True)
    assert step_of(config) == 4
    assert all(x.isfinite().all() for x in load_model(config.output).parameters())


def test_a_folder_with_other_files_or_another_run_is_refused(tmp_path):
    train(config := number_run(tmp_path), quiet=True)
    other_corpus = [write_tsv(tmp_path / "other.tsv", number_pairs(30, seed=9))]
    before = contents(tmp_path)
    for changes, message in [
        ({"output": tmp_path}, "holds other.tsv, and no checkpoint"),
        ({"preset": "baseline"}, "another run, whose preset is cover, not baseline"),
        ({"train": other_corpus}, "another run, on another train corpus"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(replace(config, **changes))
    with (
        RunFolder(config.output).claim(identity_of(config, processes=1)),
        pytest.raises(ValueError, match="another run is training in it now"),
    ):
        train(config)
    assert contents(tmp_path) == before


def test_a_model_that_was_deleted_is_written_again(tmp_path):
    config = number_run(tmp_path, validate_every=1, learning_rate=0)
    assert train(config, quiet=True).step == 1
    Path(config.output, "model.safetensors").unlink()
    assert train(config, quiet=True).step == 8
    assert load_model(config.output).config.hidden_size == 8


def test_a_truncated_checkpoint_is_named(tmp_path):
    train(config := number_run(tmp_path), quiet=True)
    path = RunFolder(config.output).checkpoint
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"checkpoint.safetensors: truncated"):
        train(config)


@pytest.mark.parametrize(
    ("version", "settings"),
    [(1, {}), (1, {"languages": [1, 2]}), (2, {"metric": "chrf", "target_tokenizer": "word"})],
    ids=str,
)
def test_a_checkpoint_of_each_format_resumes_whole(tmp_path, version, settings):
    config = number_run(tmp_path, pairs=40, max_steps=7, **settings)
    shutil.copytree(FIXTURES / f"run-v{version}", tmp_path, dirs_exist_ok=True)
    before = {name: x.clone() for name, x in weights_of(config).items()}
    with pytest.raises(ValueError, match=f"whose metric is {config.metric}, not accuracy"):
        train(replace(config, metric="accuracy"))
    train(config, quiet=True)
    after = weights_of(config)
    assert after.keys() == before.keys()
    assert after["step/embedding.weight"] == 7
    for name in before:
        if name.startswith("exp_avg_sq/"):  # which can only have lost its decay
            assert (after[name] >= 0.979 * before[name]).all()
        elif not name.startswith("step/"):
            assert (after[name] - before[name]).abs().max() < 0.1
