"""Writing files so that a reader, or a crash, finds the old one or the whole new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

StrPath = str | os.PathLike[str]

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write, which takes the place of `path` if the block ends well.

    The file is in a folder of its own, `path` plus ".partial", because safetensors puts a temporary
    file of a random name beside it. So the next write knows what a killed process left behind.
    """
    drafts = path.with_name(path.name + PARTIAL)
    remove(drafts)
    drafts.mkdir()
    try:
        yield (draft := drafts / path.name)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        remove(drafts)


def remove(path: Path) -> None:
    """A file or a folder, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)
