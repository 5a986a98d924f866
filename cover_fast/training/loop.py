"""Updates, validations and checkpoints, until there is a reason to stop."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from cover_fast import store
from cover_fast.training.batches import Batches
from cover_fast.training.checkpoint import Checkpoint
from cover_fast.training.config import METRICS, TrainingConfig
from cover_fast.training.distributed import World
from cover_fast.training.folder import RunFolder
from cover_fast.training.learner import Learner, Share, schedule
from cover_fast.training.pairs import Pairs
from cover_fast.training.reporter import Reporter
from cover_fast.training.validation import Validator

MAX_SKIPPED = 20  # updates in a row

log = logging.getLogger(__name__)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Lists Ctrl-C and SIGTERM as they come, and lets the first take its course at the end."""
    caught: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        signal.raise_signal(caught[0])


@dataclass
class Loop:
    config: TrainingConfig
    world: World
    folder: RunFolder
    state: Checkpoint
    learner: Learner
    pairs: Pairs
    validator: Validator
    reporter: Reporter

    def __post_init__(self) -> None:
        config, per_step = self.config, self.config.accumulate * self.world.size
        self.batches = Batches(self.pairs.lengths, config.batch_tokens, per_step, config.seed)
        self.total = config.max_steps or config.epochs * self.batches.steps_per_epoch
        self.skipped = 0
        self.saved_at = time.monotonic()

    def run(self, deadline: float, signals: list[int]) -> str:
        """Returns why it stopped."""
        config, state = self.config, self.state
        self.store_if_best()  # the last run may have died between its checkpoint and its model
        if config.init_from is not None and state.step == 0 and state.best is None:
            self.validate()  # so that only a better model replaces the one that it starts from
        out_of_time = False
        while True:
            if state.validated != state.step and (self.validation_is_due() or out_of_time):
                self.validate()
            if state.step >= self.total:
                return "finished"
            if config.patience is not None and state.stale >= config.patience:
                return f"stopped after {state.stale} validations without a better model"
            if out_of_time:
                return "stopped at the time limit"
            self.update()
            votes = self.world.sum(len(signals), time.monotonic() > deadline)
            interrupted, out_of_time = map(bool, votes)
            if interrupted or time.monotonic() >= self.saved_at + 60 * config.checkpoint_minutes:
                self.save()
            if interrupted:
                return "interrupted"

    def shares(self, step: int) -> list[Share]:
        """This process's part of the step. Together the parts are the same for any world size."""
        batches = self.batches.of_step(step)
        tokens = [self.pairs.target_tokens(rows) for rows in batches]
        seeds = np.random.SeedSequence([self.config.seed, step]).generate_state(len(batches))
        mine = [
            (batches[i], tokens[i] / sum(tokens), int(seeds[i]))
            for i in range(self.world.rank, len(batches), self.world.size)
        ]
        # A process without a batch must still take part in the exchange of gradients.
        return [
            Share(*self.pairs.padded(rows, self.world.device), weight, seed)
            for rows, weight, seed in mine or [(batches[0][:1], 0.0, 0)]
        ]

    def update(self) -> None:
        started, step = time.perf_counter(), self.state.step
        rate = self.learner.peak_rate * schedule(step, self.config.warmup_steps, self.total)
        loss, norm = self.learner.update(self.shares(step), step, rate)
        (loss,) = self.world.sum(loss)
        self.state.step = done = step + 1
        if math.isfinite(norm):
            self.skipped = 0
            tokens = sum(map(self.pairs.target_tokens, self.batches.of_step(step)))
            epoch, seconds = step // self.batches.steps_per_epoch + 1, time.perf_counter() - started
            self.reporter.advance(
                done, self.total, epoch, loss=loss, tokens=tokens, seconds=seconds
            )
            self.reporter.record(done, {"train/gradient_norm": norm, "train/learning_rate": rate})
            return
        self.skipped += 1
        if self.world.is_main:
            log.warning("step %d: the gradient is not finite, so the step is skipped", done)
        if self.skipped >= MAX_SKIPPED or (self.skipped > 1 and done == self.total):
            raise FloatingPointError(
                f"the gradient was not finite in the {self.skipped} steps up to {done}; any "
                "earlier checkpoint is kept. Try a lower --learning-rate, or --precision float32"
            )

    def validation_is_due(self) -> bool:
        step, periods = self.state.step, (self.batches.steps_per_epoch, self.config.validate_every)
        return step >= self.total or any(step % period == 0 for period in periods)

    def validate(self) -> None:
        if self.is_failing():
            return
        state = self.state
        scores = self.world.from_main(lambda: self.validator(self.learner.result, state.step))
        state.validated = state.step
        if scores.beats(state.best, self.config.metric):
            state.best, state.stale = scores, 0
        elif self.validation_is_due():
            state.stale += 1
        self.save()
        self.store_if_best()
        self.reporter.record(state.step, {f"valid/{m}": getattr(scores, m) for m in METRICS})
        chosen = {"chrf": f"chrF {scores.chrf:.2f}", "accuracy": f"accuracy {scores.accuracy:.2f}%"}
        self.reporter.say(
            f"epoch {state.step / self.batches.steps_per_epoch:.4g}, step {state.step}: "
            f"validation loss {scores.loss:.3f}, "
            + chosen.get(self.config.metric, f"BLEU {scores.bleu:.2f}")
            + (", the best so far" if state.best is scores else "")
        )

    def is_failing(self) -> bool:
        """Weights that give NaN time after time must not replace a good checkpoint."""
        return self.skipped > 1 or (self.skipped == 1 and self.state.step < self.total)

    def save(self) -> None:
        if self.world.is_main and not self.is_failing():
            self.state.scaling = self.learner.scaling
            self.state.write(self.folder.checkpoint, self.learner.state())
            self.saved_at = time.monotonic()

    def store_if_best(self) -> None:
        best = self.state.best
        if self.world.is_main and best is not None and best.step == self.state.step:
            store.save_model(self.learner.result, self.folder.path)
