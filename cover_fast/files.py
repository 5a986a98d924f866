"""Writing files so that a reader, or a crash, finds the old one or the whole new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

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


def write_tensors(
    path: Path, tensors: "dict[str, Tensor]", metadata: dict[str, str] | None = None
) -> None:
    import safetensors.torch

    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode  # safetensors would leave the file readable by its owner alone
        try:
            safetensors.torch.save_file(dense, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"{path}: cannot be written: {error}") from None
        draft.chmod(mode)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)
