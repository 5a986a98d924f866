"""The form in which a frozen layer's weights are stored, which is the same on every processor.

docs/formats.md describes it. Rounding weights that are already rounded changes nothing, so a layer
gives the same results after any number of saves.
"""

import pickle
from collections.abc import Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor

from cover_fast.frozen.stack import INPUT_SCALE, Matrix, StackConfig

VERSION_KEY, VERSION = "frozen_format", 2

_SCALE = "_scale"
_INTEGERS = "int8", "int16"


class Temporary(dict[str, Tensor]):
    """Tensors that are made for one pickle, and reach another process by value.

    Torch would share their memory, which is freed before a spawned process can open it.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


ForkingPickler.register(Temporary, lambda tensors: (pickle.loads, (pickle.dumps(tensors),)))


def entries(
    config: StackConfig, version: int = VERSION
) -> dict[str, tuple[torch.dtype, tuple[int, ...]]]:
    """The dtype and shape of all that is stored.

    Integers lie flat, so that a plain layer refuses them for their shape. Version 1 had them in the
    shape of their matrix.
    """
    found = {name: (torch.float32, shape) for name, shape in config.shapes().items()}
    for matrix in config.matrices():
        shape = matrix.shape
        if matrix.precision in _INTEGERS:
            found[matrix.name + _SCALE] = torch.float32, shape[:1]
            shape = shape if version == 1 else (torch.Size(shape).numel(),)
        found[matrix.name] = getattr(torch, matrix.precision), shape
    if config.scales_input:
        found[INPUT_SCALE] = torch.float32, (config.input_size,)
    return found | {VERSION_KEY: (torch.int64, ())}


def rescaled(matrix: Matrix, weights: Mapping[str, Tensor]) -> Tensor:
    """A matrix's weights as they are rounded, which is without any scale of the input."""
    weight = weights[matrix.name]
    return weight / weights[INPUT_SCALE] if matrix.scaled else weight


def to_stored(config: StackConfig, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """From float32 weights and biases that are already rounded, and the input's scale."""
    stored = dict(weights)
    for matrix in config.matrices():
        weight = rescaled(matrix, weights)
        if matrix.precision in _INTEGERS:
            rows = weight.flatten(1)
            scale = _row_scale(rows, matrix.precision, config.single_step)
            weight = (rows / scale[:, None]).round().flatten()
            stored[matrix.name + _SCALE] = scale
        stored[matrix.name] = weight.to(getattr(torch, matrix.precision))
    stored[VERSION_KEY] = torch.tensor(VERSION, device="cpu")
    return stored


def _row_scale(rows: Tensor, precision: str, single_step: bool) -> Tensor:
    """One of which all weights of a row are whole multiples."""
    most = rows.abs().amax(1).clamp(min=1e-30)
    if precision == "int8":
        return most / 127
    if single_step:  # so that the high bytes alone are an int8 matrix
        return most / 127 / 256
    return torch.ldexp(torch.ones_like(most), most.frexp().exponent - 15)


def from_stored(config: StackConfig, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Back to float32. What does not fit the config is a `ValueError`."""
    if VERSION_KEY not in stored:
        raise ValueError("the weights are not frozen; load them into the original, then freeze")
    for name, (dtype, shape) in entries(config, checked_version(stored)).items():
        if name not in stored:
            raise ValueError(f"it is frozen in {config.precision}, and so needs {name}")
        if (stored[name].dtype, stored[name].shape) != (dtype, shape):
            raise ValueError(
                f"{name} must be {dtype} {list(shape)} in a layer that is frozen in "
                f"{config.precision}, got {stored[name].dtype} {list(stored[name].shape)}"
            )
    weights = {name: stored[name].cpu().float() for name in config.shapes()}
    if config.scales_input:
        weights[INPUT_SCALE] = stored[INPUT_SCALE].cpu()
        if not (weights[INPUT_SCALE] > 0).all():
            raise ValueError(f"{INPUT_SCALE} must be positive")
    for matrix in config.matrices():
        if matrix.precision in _INTEGERS:
            rows = weights[matrix.name].reshape(matrix.shape[0], -1)
            rows = rows * stored[matrix.name + _SCALE].cpu()[:, None]
            if matrix.scaled:
                rows *= weights[INPUT_SCALE]
            weights[matrix.name] = rows.reshape(matrix.shape)
    return weights


def is_plain_in_version_1(config: StackConfig, stored: Mapping[str, Tensor]) -> bool:
    """Version 1 did not freeze GRUs and cells, so a model's state dict has their own weights."""
    shapes = {name: x.shape for name, x in stored.items() if x.is_floating_point()}
    is_newer_layer = config.single_step or config.cell != "LSTM"
    return is_newer_layer and len(shapes) == len(stored) and shapes == config.shapes()


def checked_version(stored: Mapping[str, Tensor]) -> int:
    version = int(stored[VERSION_KEY])
    if not 1 <= version <= VERSION:
        raise ValueError(
            f"this frozen layer is stored in format {version}, and this release reads formats up "
            f"to {VERSION}: upgrade cover_fast, or freeze the original model again"
        )
    return version
