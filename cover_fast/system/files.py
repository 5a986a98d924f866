"""Writing files so that a reader, or a crash, finds the old one or the whole new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

StrPath = str | os.PathLike[str]

PARTIAL = ".partial"
_LFS_POINTER, _MAX_LFS_BYTES = b"version https://git-lfs.", 1024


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


def refuse_lfs_pointer(path: Path) -> None:
    """A clone without Git LFS has a few lines of text in the place of each large file."""
    if path.stat().st_size <= _MAX_LFS_BYTES and path.read_bytes().startswith(_LFS_POINTER):
        raise ValueError(f"{path}: is only a pointer of Git LFS; run `git lfs pull` to fetch it")
