"""Keeps a fork, or the interpreter's exit, from catching another thread where it must not stop.

A child that is forked during an import inherits the module's lock, and waits for it for ever. A
daemon thread that is inside sentencepiece when the interpreter exits aborts the process. So such
steps run `with uninterrupted:`, and a fork or the exit waits until they are done. The native
engine's searches need none of this, and are not waited for.
"""

import atexit
import logging  # noqa: F401  (a step may log, so its hook for a fork must run after ours)
import os
import threading
import time


class _Gate:
    """Any number of threads may be inside. While it is closed, only its closer can enter."""

    def __init__(self) -> None:
        self._entrance = threading.RLock()
        self._inside: list[int] = []  # a thread's id, for each time that it has entered

    def __enter__(self) -> None:
        thread = threading.get_ident()
        if thread in self._inside:
            self._inside.append(thread)
        else:
            with self._entrance:
                self._inside.append(thread)

    def __exit__(self, *_: object) -> None:
        self._inside.remove(threading.get_ident())

    def close(self) -> None:
        self._entrance.acquire()
        while set(self._inside) - {threading.get_ident()}:
            time.sleep(0.0005)

    def open(self) -> None:
        self._entrance.release()


class _LastOfExit:
    """`atexit` drops its functions after all of them have run. Closing the gate any sooner would
    hang one that waits for a translating thread.

    A child of `multiprocessing` may drop them without running them, and is not exiting.
    """

    _has_run = False

    def __call__(self) -> None:
        self._has_run = True

    def __del__(self) -> None:
        if self._has_run:
            uninterrupted.close()


uninterrupted = _Gate()

atexit.register(_LastOfExit())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=uninterrupted.close,
        after_in_parent=uninterrupted.open,
        after_in_child=uninterrupted.open,
    )
