"""A run's whole state in one safetensors file, with what is not a tensor as JSON in its header."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from cover_fast.config import ModelConfig
from cover_fast.store import check_version
from cover_fast.store.arrays import verify_tensors, write_tensors
from cover_fast.system.files import refuse_lfs_pointer
from cover_fast.training.config import TrainingConfig

FORMAT_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class Validation:
    """A model's scores on the validation corpus: loss per token, and the others by greedy search.

    `accuracy` is the percentage of whole lines that are right. It and `chrf` are `None` in a
    validation that a checkpoint of version 1 recorded.
    """

    step: int
    bleu: float
    loss: float
    chrf: float | None = None
    accuracy: float | None = None

    def beats(self, other: "Validation | None", metric: str) -> bool:
        return other is None or self._rank(metric) > other._rank(metric)

    def _rank(self, metric: str) -> tuple[float, float]:
        return 0 if metric == "loss" else getattr(self, metric), -self.loss


@dataclass(kw_only=True)
class Checkpoint:
    """The header. The order of the data and the dropout follow from `step` and the seed."""

    identity: dict[str, Any]  # what a run must share with this one to resume it
    model: ModelConfig
    step: int = 0
    validated: int = 0  # the step of the last validation
    best: Validation | None = None
    stale: int = 0  # validations since the best
    scaling: dict[str, Any] = field(default_factory=dict)

    def write(self, path: Path, tensors: dict[str, Tensor]) -> None:
        header = json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})
        write_tensors(path, tensors, {"cover_fast": header})

    @classmethod
    def read(cls, path: Path) -> Self:
        refuse_lfs_pointer(path)
        try:
            with safe_open(path, framework="pt") as file:
                stored = json.loads((file.metadata() or {}).get("cover_fast", "{}"))
        except (SafetensorError, ValueError) as error:
            raise ValueError(f"{path}: truncated or not a checkpoint ({error})") from None
        check_version(path, stored, FORMAT_VERSION)
        try:
            if stored.pop("format_version") == 1:
                stored["identity"] = _identity_from_version_1(stored["identity"])
            best = stored["best"] and Validation(**stored["best"])
            return cls(**stored | {"model": ModelConfig(**stored["model"]), "best": best})
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path}: its header is damaged ({error})") from None


def _identity_from_version_1(identity: dict[str, Any]) -> dict[str, Any]:
    """The settings that version 1 lacked were, in effect, at their defaults."""
    lasting = (setting for setting in fields(TrainingConfig) if not setting.metadata["may_change"])
    identity = {setting.name: setting.default for setting in lasting} | identity
    if identity["languages"] is None:  # its corpus may now need the flag, which it then did not
        del identity["languages"]
    return identity


@torch.no_grad()
def restore(path: Path, tensors: dict[str, Tensor]) -> None:
    """Fills `tensors` in place."""
    verify_tensors(path)
    with safe_open(path, framework="pt") as file:
        names = set(file.keys())
        for name, tensor in tensors.items():
            if name not in names or file.get_slice(name).get_shape() != list(tensor.shape):
                raise ValueError(f"{path}: has no {name} of shape {list(tensor.shape)}")
            tensor.copy_(file.get_tensor(name))
