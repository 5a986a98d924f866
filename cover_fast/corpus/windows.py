"""Lines in groups: as many as are there to be had, without waiting for more."""

import queue
import threading
from collections.abc import Iterable, Iterator

MAX_LINES, _MAX_CHARACTERS = 2000, 1_000_000
_PAUSE = 0.01  # seconds without input, after which a window is closed


def windows(lines: Iterable[str]) -> Iterator[list[str]]:
    """A file comes in large windows, and a line on an open pipe alone and at once.

    An error in reading is raised after the lines before it have been yielded.
    """
    ready: queue.Queue[str | Exception | None] = queue.Queue(maxsize=64)

    def read() -> None:
        try:
            for line in lines:
                ready.put(line)
            ready.put(None)
        except Exception as error:
            ready.put(error)

    threading.Thread(target=read, daemon=True).start()
    window: list[str] = []
    size = 0
    while True:
        try:
            item = ready.get(timeout=_PAUSE if window else None)
        except queue.Empty:
            size = _MAX_CHARACTERS
        else:
            if not isinstance(item, str):
                break
            window.append(item)
            size += len(item)
        if len(window) == MAX_LINES or size >= _MAX_CHARACTERS:
            yield window
            window, size = [], 0
    if window:
        yield window
    if item is not None:
        raise item
