"""What all frozen layers share: their packed weights, and the way to and from the stored form."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from cover_fast.frozen import stored
from cover_fast.frozen.stack import INPUT_SCALE, Design, Matrix
from cover_fast.ops.arguments import is_autocasting
from cover_fast.ops.libraries import CPU

_LARGEST_HALF = torch.finfo(torch.float16).max


class FrozenLayer(nn.Module):
    """Holds its matrices only in the layout of this processor's kernels.

    Args:
        weights: float32 weights and biases, by their names in the original's state dict.
        dtype: of the original, and so of this layer's inputs and outputs.
        origin: the original's class, whose methods and constants this layer has too.
    """

    def __init__(
        self, design: Design, weights: Mapping[str, Tensor], dtype: torch.dtype, origin: type
    ) -> None:
        super().__init__()
        self.precision = design.precision
        self._origin = origin
        self._design = design
        self._dtype = dtype
        if design.scales_input:
            weights = {**weights, INPUT_SCALE: _input_scale(design, weights)}
        self._pack(weights)

    def __getattr__(self, name: str) -> Any:
        """A weight is read as a copy."""
        if name.startswith(("weight_", "bias_")) and name in self._design.shapes():
            return self._weight(name).to(self._dtype)
        if name.startswith("__") or not hasattr(vars(self).get("_origin"), name):
            return super().__getattr__(name)
        member = inspect.getattr_static(self._origin, name)
        return member.__get__(self, self._origin) if hasattr(member, "__get__") else member

    def __setattr__(self, name: str, value: Any) -> None:
        if "_packed" in vars(self) and name in (
            *self._design.shapes(),
            "convs",
            "activation",
            "causal",
        ):
            raise AttributeError(
                f"a frozen layer's {name} cannot be set: change the original, and freeze it again"
            )
        super().__setattr__(name, value)

    def _pack(self, weights: Mapping[str, Tensor]) -> None:
        check_kernels()
        matrices = self._design.matrices()
        sums = [_checked_bias(matrix, weights) for matrix in matrices]
        rows = [stored.evened(matrix, weights).flatten(1) for matrix in matrices]
        layout = list(self._design.layout())
        self._packed: Tensor = CPU.ops.pack_stack(rows, sums, weights.get(INPUT_SCALE), layout)
        self._layout = layout
        self._vectors = {name: x.clone() for name, x in weights.items() if x.dim() == 1}

    def _weight(self, name: str) -> Tensor:
        """A float32 copy of one weight or bias, as it was rounded."""
        if name in self._vectors:
            return self._vectors[name].clone()
        matrices = self._design.matrices()
        index = [matrix.name for matrix in matrices].index(name)
        rows = CPU.ops.unpack_matrix(self._packed, self._layout, index)
        if matrices[index].precision == "int16":
            rows *= self._vectors[INPUT_SCALE]
        return rows.view(matrices[index].shape)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.to(dtype)` changes the dtype of inputs and outputs, as it would for the original."""
        self._dtype = fn(torch.empty(0, dtype=self._dtype, device="cpu")).dtype
        return super()._apply(fn, recurse)

    def _as_float32(self, name: str, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(x).__name__}")
        if not x.is_cpu:
            raise ValueError(
                f"a frozen layer runs on the CPU, but {name} is on {x.device}: keep the model and "
                "its inputs on the CPU, or use the original model there"
            )
        if x.dtype != self._dtype and not (x.is_floating_point() and is_autocasting(x.device)):
            raise ValueError(f"{name} must be {self._dtype} like the layer, got {x.dtype}")
        return x if x.dtype == torch.float32 else x.float()

    def _as_own_dtype(self, *results: Tensor) -> tuple[Tensor, ...]:
        dtype = self._dtype
        return results if dtype == torch.float32 else tuple(x.to(dtype) for x in results)

    def _to_stored(self) -> dict[str, Tensor]:
        weights = {name: self._weight(name) for name in (*self._design.shapes(), *self._vectors)}
        return stored.to_stored(self._design, weights)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["_packed"], state["_layout"], state["_vectors"]
        state["_design"] = self._design._asdict()
        state["_stored"] = self._to_stored()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        tensors = state.pop("_stored")
        stored.check_version(tensors[stored.VERSION_KEY])
        super().__setstate__(state | {"_design": Design(**state["_design"])})
        self._pack(stored.from_stored(self._design, tensors))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: x for name, x in self._to_stored().items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Takes all of its weights, or none."""
        keys = {name: prefix + name for name in stored.entries(self._design)}
        others = {key: x for key, x in state_dict.items() if key not in keys.values()}
        super()._load_from_state_dict(
            others, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        tensors = {name: state_dict[key] for name, key in keys.items() if key in state_dict}
        missing_keys += [key for name, key in keys.items() if name not in tensors]
        if not tensors:
            return
        try:
            self._pack(self._checked(tensors))
        except ValueError as error:
            error_msgs.append(f"cannot load the frozen layer {prefix.rstrip('.')}: {error}")

    def _checked(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        if stored.VERSION_KEY not in tensors:
            raise ValueError("the weights are not frozen; load them into the original, then freeze")
        stored.check_version(tensors[stored.VERSION_KEY])
        if lacking := [name for name in stored.entries(self._design) if name not in tensors]:
            raise ValueError(f"it is frozen in {self._design.precision}, and so needs {lacking[0]}")
        return stored.from_stored(self._design, tensors)


def check_kernels() -> None:
    if CPU.problem:
        raise RuntimeError(f"frozen layers need the CPU kernels, but {CPU.problem}")


def _input_scale(design: Design, weights: Mapping[str, Tensor]) -> Tensor:
    """For each feature, the power of two that is nearest above the size of its weights.

    Training makes weights small where inputs are large. Moving that size from the weights to the
    inputs evens out both, so that one scale can serve a whole row of either.
    """
    first = [weights[matrix.name] for matrix in design.matrices() if matrix.precision == "int16"]
    sizes = torch.cat(first).abs().amax(0)
    exponents = sizes.clamp(min=1e-30).log2().ceil()
    return (exponents - exponents.max()).clamp(min=-60).exp2()


def _checked_bias(matrix: Matrix, weights: Mapping[str, Tensor]) -> Tensor:
    """The sum of a matrix's biases, once all are known to fit its precision."""
    bias = weights[matrix.name].new_zeros(matrix.shape[0])
    for name in matrix.biases:
        bias += weights[name]
    for name, x in (matrix.name, weights[matrix.name]), (" + ".join(matrix.biases), bias):
        least, most = x.aminmax()
        if not (least.isfinite() and most.isfinite()):
            raise ValueError(f"{name} holds NaN or infinity")
        largest = max(-float(least), float(most))
        if matrix.precision == "float16" and largest > _LARGEST_HALF:
            raise ValueError(f"{name} reaches {largest:g}, which float16 cannot hold; use float32")
    return bias
