"""Writing a command's rows as they come, with progress, and never over one of its inputs."""

import functools
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cover_fast import store
from cover_fast.corpus.lines import STANDARD_STREAM, open_output


@contextmanager
def writing(
    output: str, inputs: list[str], models: list[Path] | None
) -> Iterator[Callable[[list[str], int], None]]:
    """Yields write(rows, lines done). The file is opened by the first write, or at the end, so an
    input that cannot be read leaves an earlier result as it was."""
    written = _regular_file(output, 1)
    if written and any(_regular_file(name, 0) == written for name in inputs):
        raise ValueError(f"--output is the input file, {output}; name another file")
    own = (str(x / name) for x in models or [store.BUNDLED_MODEL] for name in store.FILES)
    if written and any(_regular_file(name, 0) == written for name in own):
        raise ValueError(f"--output is a file of the model, {output}; name another file")
    shown = sys.stderr.isatty() and not (output == STANDARD_STREAM and sys.stdout.isatty())
    with ExitStack() as stack:
        show = stack.enter_context(_progress()) if shown else None
        opened = functools.cache(lambda: stack.enter_context(open_output(output)))

        def write(rows: list[str], done: int) -> None:
            opened().write("".join(f"{row}\n" for row in rows))
            opened().flush()
            if show:
                show(done)

        yield write
        opened()


@contextmanager
def _progress() -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.completed:,} lines"), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("", total=None)
        yield lambda done: progress.update(task, completed=done)


def _regular_file(name: str, descriptor: int) -> tuple[int, int] | None:
    """What tells a file from others, whatever its name, if it is one on a disk."""
    if name != STANDARD_STREAM and not Path(name).exists():
        return None
    status = os.fstat(descriptor) if name == STANDARD_STREAM else Path(name).stat()
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
