"""Writing files so that a reader, or a crash, finds the old one or the whole new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

StrPath = str | os.PathLike[str]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write, which takes the place of `path` if the block ends well."""
    draft = path.with_name(f"{path.name}.partial")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_tensors(
    path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode  # safetensors would leave the file readable by its owner alone
        try:
            safetensors.torch.save_file(dense, draft, metadata)
        except SafetensorError as error:
            raise OSError(f"{path}: cannot be written: {error}") from None
        draft.chmod(mode)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)
