"""What a run shows: messages and a progress bar on standard error, and TensorBoard curves."""

import importlib.util
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_WINDOW = 50  # updates, over which loss and speed are taken
_LOG_SECONDS = 60  # between lines, where there is no terminal for a bar


class Reporter:
    def __init__(self, *, quiet: bool) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False
        )
        self._curves: SummaryWriter | None = None
        self._recent = deque[tuple[float, int, float]](maxlen=_WINDOW)
        self._logged = time.monotonic()
        columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[state]}")
        hidden = not self._console.is_terminal
        self._bar = Progress(*columns, console=self._console, transient=True, disable=hidden)
        self._task = self._bar.add_task("", state="")

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    @contextmanager
    def training(self, curves: Path, first_step: int) -> Iterator[None]:
        with ExitStack() as stack:
            if importlib.util.find_spec("tensorboard"):
                from torch.utils.tensorboard import SummaryWriter

                self._curves = stack.enter_context(SummaryWriter(curves, purge_step=first_step + 1))
            else:
                self.say("for curves, install TensorBoard: pip install 'cover-fast[tensorboard]'")
            stack.enter_context(self._bar)
            yield

    def record(self, step: int, values: dict[str, float]) -> None:
        if self._curves is not None:
            for name, value in values.items():
                self._curves.add_scalar(name, value, step)

    def advance(
        self, step: int, total: int, epoch: int, *, loss: float, tokens: int, seconds: float
    ) -> None:
        self._recent.append((loss * tokens, tokens, seconds))
        summed_loss, all_tokens, all_seconds = map(sum, zip(*self._recent, strict=True))
        speed = all_tokens / all_seconds
        self.record(step, {"train/loss": loss, "train/tokens_per_second": speed})
        left = timedelta(seconds=round((total - step) * all_seconds / len(self._recent)))
        place = f"epoch {epoch}, step {step}/{total}"
        state = f"loss {summed_loss / all_tokens:.3f}, {speed:,.0f} tokens/s, {left} left"
        self._bar.update(self._task, description=place, completed=step, total=total, state=state)
        if self._bar.disable and time.monotonic() > self._logged + _LOG_SECONDS:
            self._logged = time.monotonic()
            self.say(f"{place}: {state}")
