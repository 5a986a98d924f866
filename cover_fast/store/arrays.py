"""Stored tensors as plain buffers, so that reading them needs neither torch nor NumPy.

A file's metadata has the CRC-32 of its tensors' bytes, in the order of their names. It is there,
and not in `config.json`, so that a file which another tool has written has none, and still loads.
"""

import json
import threading
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from cover_fast.system.files import replacing

if TYPE_CHECKING:
    from torch import Tensor

# By their names in safetensors, with their names in torch.
FLOAT_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16", "F64": "float64"}
ID_TYPES = {"I32": "int32", "I64": "int64"}

_CHECKSUM = "cover_fast.crc32"


class Array(NamedTuple):
    dtype: str
    shape: list[int]
    data: Any  # a dense buffer, in row-major order

    @classmethod
    def of(cls, tensor: "Tensor") -> Self:
        """As float32 or int64. It shares the tensor's memory if that needs no conversion."""
        dtype = "F32" if tensor.is_floating_point() else "I64"
        values = tensor.float() if dtype == "F32" else tensor.long()
        return cls(dtype, list(tensor.shape), values.flatten().contiguous().numpy(force=True))

    def tensor(self) -> "Tensor":
        """A copy, in memory that torch owns."""
        import torch

        dtype = getattr(torch, (FLOAT_TYPES | ID_TYPES)[self.dtype])
        if 0 in self.shape:
            return torch.empty(self.shape, dtype=dtype, device="cpu")
        return torch.frombuffer(self.data, dtype=dtype).view(self.shape).clone()

    def ids(self) -> memoryview:
        """The values of an array of one of the `ID_TYPES`, flat."""
        raw = memoryview(self.data if len(self.data) else b"").cast("B")
        return raw.cast("i") if self.dtype == "I32" else raw.cast("q")


def read_arrays(path: Path) -> dict[str, Array]:
    from safetensors import SafetensorError, deserialize

    content = path.read_bytes()
    header_end = 8 + int.from_bytes(content[:8], "little")
    of_all_data = None
    if _CHECKSUM.encode() in content[:header_end]:
        of_all_data = _checksum_meanwhile(memoryview(content)[header_end:])
    try:
        arrays = {name: Array(**stored) for name, stored in deserialize(content)}
    except SafetensorError as error:
        raise ValueError(f"{path}: truncated or not a safetensors file ({error})") from None
    if of_all_data is not None:
        header = json.loads(content[8:header_end])
        places = [header[name]["data_offsets"] for name in sorted(arrays)]
        if places == sorted(places):  # as safetensors writes tensors of one dtype
            checksum = of_all_data()
        else:
            checksum = _checksum(arrays[name].data for name in sorted(arrays))
        _verify(path, header.get("__metadata__"), checksum)
    return arrays


def verify_tensors(path: Path) -> None:
    """Compares the checksum as `read_arrays` does, but holds one tensor at a time."""
    from safetensors import safe_open

    with safe_open(path, framework="pt") as file:
        tensors = map(file.get_tensor, sorted(file.keys()))
        _verify(path, file.metadata(), _checksum(map(_bytes_of, tensors)))


def write_tensors(
    path: Path, tensors: "dict[str, Tensor]", metadata: dict[str, str] | None = None
) -> None:
    import safetensors.torch

    dense = {name: tensors[name].detach().cpu().contiguous() for name in sorted(tensors)}
    metadata = (metadata or {}) | {_CHECKSUM: _checksum(map(_bytes_of, dense.values()))}
    with replacing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode  # safetensors would leave the file readable by its owner alone
        try:
            safetensors.torch.save_file(dense, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"{path}: cannot be written: {error}") from None
        draft.chmod(mode)


def _verify(path: Path, metadata: Mapping[str, str] | None, checksum: str) -> None:
    recorded = (metadata or {}).get(_CHECKSUM)
    if recorded is not None and recorded != checksum:
        raise ValueError(
            f"{path}: damaged: its tensors do not match their checksum. Copy it again. "
            f"If they were changed on purpose, save it without {_CHECKSUM} in its metadata"
        )


def _checksum(buffers: Iterable[Any]) -> str:
    value = 0
    for buffer in buffers:
        value = zlib.crc32(buffer, value)
    return f"{value:08x}"


def _checksum_meanwhile(data: memoryview) -> Callable[[], str]:
    """Starts on another core, while safetensors copies the tensors. The function waits for it."""
    result = SimpleQueue[str]()
    threading.Thread(target=lambda: result.put(_checksum([data]))).start()
    return result.get


def _bytes_of(tensor: "Tensor") -> Any:
    import torch

    return tensor.flatten().view(torch.uint8).numpy() if tensor.numel() else b""
