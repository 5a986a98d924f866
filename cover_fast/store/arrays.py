"""Stored tensors as plain buffers, so that reading them needs neither torch nor NumPy."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

if TYPE_CHECKING:
    from torch import Tensor

# By their names in safetensors, with their names in torch.
FLOAT_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16", "F64": "float64"}
ID_TYPES = {"I32": "int32", "I64": "int64"}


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

    try:
        return {name: Array(**stored) for name, stored in deserialize(path.read_bytes())}
    except SafetensorError as error:
        raise ValueError(f"{path}: truncated or not a safetensors file ({error})") from None
