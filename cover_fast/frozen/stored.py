"""The form in which a frozen layer's weights are stored, which is the same on every processor.

docs/formats.md describes it. Rounding weights that are already rounded changes nothing, so a layer
gives the same results after any number of saves.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from cover_fast.frozen.stack import INPUT_SCALE, Design, Matrix

VERSION_KEY, VERSION = "frozen_format", 1

_SCALE = "_scale"
_INTEGERS = "int8", "int16"


def entries(design: Design) -> dict[str, tuple[torch.dtype, tuple[int, ...]]]:
    """The dtype and shape of all that is stored."""
    found = {name: (torch.float32, shape) for name, shape in design.shapes().items()}
    for matrix in design.matrices():
        found[matrix.name] = getattr(torch, matrix.precision), matrix.shape
        if matrix.precision in _INTEGERS:
            found[matrix.name + _SCALE] = torch.float32, matrix.shape[:1]
    if design.scales_input:
        found[INPUT_SCALE] = torch.float32, (design.input_size,)
    return found | {VERSION_KEY: (torch.int64, ())}


def evened(matrix: Matrix, weights: Mapping[str, Tensor]) -> Tensor:
    """A matrix's weights as they are rounded: in int16, without the input's scale."""
    weight = weights[matrix.name]
    return weight / weights[INPUT_SCALE] if matrix.precision == "int16" else weight


def to_stored(design: Design, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """From float32 weights and biases that are already rounded, and the input's scale."""
    stored = dict(weights)
    for matrix in design.matrices():
        weight = evened(matrix, weights)
        if matrix.precision in _INTEGERS:
            rows = weight.flatten(1)
            scale = _row_scale(rows, matrix.precision)
            weight = (rows / scale[:, None]).round().view_as(weight)
            stored[matrix.name + _SCALE] = scale
        stored[matrix.name] = weight.to(getattr(torch, matrix.precision))
    stored[VERSION_KEY] = torch.tensor(VERSION, device="cpu")
    return stored


def _row_scale(rows: Tensor, precision: str) -> Tensor:
    """One of which all weights of a row are whole multiples."""
    most = rows.abs().amax(1).clamp(min=1e-30)
    if precision == "int8":
        return most / 127
    return torch.ldexp(torch.ones_like(most), most.frexp().exponent - 15)


def from_stored(design: Design, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Back to float32. What does not fit the design is a `ValueError`."""
    for name, (dtype, shape) in entries(design).items():
        if (stored[name].dtype, stored[name].shape) != (dtype, shape):
            raise ValueError(
                f"{name} must be {dtype} {list(shape)} in a layer that is frozen in "
                f"{design.precision}, got {stored[name].dtype} {list(stored[name].shape)}"
            )
    weights = {name: stored[name].cpu().float() for name in design.shapes()}
    if design.scales_input:
        weights[INPUT_SCALE] = stored[INPUT_SCALE].cpu()
        if not (weights[INPUT_SCALE] > 0).all():
            raise ValueError(f"{INPUT_SCALE} must be positive")
    for matrix in design.matrices():
        if matrix.precision in _INTEGERS:
            scale = stored[matrix.name + _SCALE].cpu()
            weights[matrix.name].flatten(1).mul_(scale[:, None])
        if matrix.precision == "int16":
            weights[matrix.name].mul_(weights[INPUT_SCALE])
    return weights


def check_version(version: Tensor) -> None:
    if int(version) != VERSION:
        raise ValueError(
            f"this frozen layer is stored in format {int(version)}, and this release reads format "
            f"{VERSION}: upgrade cover_fast, or freeze the original model again"
        )
