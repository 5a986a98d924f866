"""What all frozen layers share: their packed weights, and the way to and from the stored form."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn

from cover_fast.config import CONV_OPTIONS_KEY
from cover_fast.frozen import stored
from cover_fast.frozen.read_only import ReadOnly, refusal
from cover_fast.frozen.stack import INPUT_SCALE, NO_EXPORT, StackConfig
from cover_fast.model import conv_options
from cover_fast.ops.arguments import is_autocasting
from cover_fast.ops.libraries import CPU

_LARGEST_HALF = torch.finfo(torch.float16).max


class FrozenLayer(nn.Module):
    """Holds its matrices only in the layout of this processor's kernels.

    A frozen layer's class derives from one of ours and then from the original's, so it is still an
    instance of that. The original's ways of moving, copying and storing a layer need its
    parameters, so the methods here go straight to those of `nn.Module`.
    """

    _kind: type["FrozenLayer"]  # our class
    _declared: type[nn.Module]  # the original's
    _stack: StackConfig
    _dtype: torch.dtype  # of the original, and so of this layer's inputs and outputs
    _packed: Tensor
    _layout: list[int]
    _vectors: dict[str, Tensor]  # the biases, and any scale of the input
    _lent: dict[str, tuple[Tensor, Tensor]]  # copies that compiled code has, and what they were

    __deepcopy__ = None  # whatever the original's class has

    def __getattr__(self, name: str) -> Any:
        """A weight is read as a copy."""
        if name.startswith(("weight_", "bias_")) and name in self._stack.shapes():
            return self._copy_of(name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_stack" in vars(self) and name in (
            *self._stack.shapes(),
            "convs",
            "activation",
            "causal",
        ):
            raise AttributeError(refusal(name))
        super().__setattr__(name, value)

    def reset_parameters(self) -> None:
        raise RuntimeError(refusal("weights"))

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError(NO_EXPORT)

    def _copy_of(self, name: str) -> Tensor:
        weight = self._weight(name).to(self._dtype)
        if not torch.compiler.is_compiling():
            return weight.as_subclass(ReadOnly)
        if name not in self._lent:
            self._lent[name] = weight, weight.clone()
        return self._lent[name][0]

    def _weight(self, name: str) -> Tensor:
        """A float32 copy of one weight or bias, as it was rounded."""
        if name in self._vectors:
            return self._vectors[name].clone()
        matrices = self._stack.matrices()
        index = [matrix.name for matrix in matrices].index(name)
        rows = CPU.ops.unpack_matrix(self._packed, self._layout, index)
        if matrices[index].scaled:
            rows *= self._vectors[INPUT_SCALE]
        return rows.view(matrices[index].shape)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.to(dtype)` changes the dtype of inputs and outputs, as it would for the original."""
        self._dtype = fn(torch.empty(0, dtype=self._dtype, device="cpu")).dtype
        return nn.Module._apply(self, fn, recurse)

    def _as_float32(self, name: str, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(x).__name__}")
        while self._lent:
            x = torch.ops.cover_fast.unless_edited(x, *self._lent.popitem()[1])
        if x.is_cpu and x.dtype is self._dtype is torch.float32:
            return x
        if not x.is_cpu:
            raise ValueError(
                f"a frozen layer runs on the CPU, but {name} is on {x.device}: keep the model and "
                "its inputs on the CPU, or use the original model there"
            )
        if x.dtype != self._dtype and not (x.is_floating_point() and is_autocasting(x.device)):
            raise ValueError(f"{name} must be {self._dtype} like the layer, got {x.dtype}")
        return x.float()

    def _as_own_dtype(self, results: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        dtype = self._dtype
        return results if dtype == torch.float32 else tuple(x.to(dtype) for x in results)

    def _to_stored(self) -> dict[str, Tensor]:
        weights = {name: self._weight(name) for name in (*self._stack.shapes(), *self._vectors)}
        return stored.to_stored(self._stack, weights)

    def __reduce_ex__(self, _protocol: Any) -> tuple[Any, ...]:
        """Pickle could not find this layer's class by its name."""
        return object.__new__, (self._kind,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        state = nn.Module.__getstate__(self)
        for name in "_packed", "_layout", "_vectors", "_lent", "_stack":
            del state[name]
        state["_origin"] = self._declared
        state["_design"] = self._stack._asdict()
        state["_stored"] = stored.Temporary(self._to_stored())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        tensors, fields, origin = state.pop("_stored"), state.pop("_design"), state.pop("_origin")
        if stored.checked_version(tensors) == 1:
            fields["recurrent_layers"] = fields.pop("lstm_layers")
        config = StackConfig(**fields)
        nn.Module.__setstate__(self, state | packed(config, stored.from_stored(config, tensors)))
        kind: type = type(self)
        self.__class__ = frozen_class(kind, origin)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        nn.Module._save_to_state_dict(self, destination, prefix, keep_vars)
        destination.update({prefix + name: x for name, x in self._to_stored().items()})
        if self._stack.conv_layers:
            destination[prefix + CONV_OPTIONS_KEY] = self._conv_options().tensor("cpu")

    def _conv_options(self) -> conv_options.ConvOptions:
        return conv_options.ConvOptions(self._stack.activation, bool(self._stack.causal))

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
        keys = {name: prefix + name for name in stored.entries(self._stack)}
        ours = {*keys.values(), prefix + CONV_OPTIONS_KEY}
        others = {key: x for key, x in state_dict.items() if key not in ours}
        nn.Module._load_from_state_dict(
            self, others, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        tensors = {name: state_dict[key] for name, key in keys.items() if key in state_dict}
        is_plain = stored.is_plain_in_version_1(self._stack, tensors)
        if not is_plain:
            missing_keys += [key for name, key in keys.items() if name not in tensors]
        if not tensors:
            return
        try:
            conv_options.check_options(state_dict, prefix, self._conv_options())
            if is_plain:
                weights = {name: x.detach().cpu().float() for name, x in tensors.items()}
            else:
                weights = stored.from_stored(self._stack, tensors)
            vars(self).update(packed(self._stack, weights))
        except ValueError as error:
            error_msgs.append(f"cannot load the frozen layer {prefix.rstrip('.')}: {error}")


@functools.cache
def frozen_class(kind: type, origin: type) -> type[Any]:
    members = {"__module__": origin.__module__, "_kind": kind, "_declared": origin}
    return type(origin.__name__, (kind, origin), members)


def packed(config: StackConfig, weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """The attributes in which a frozen layer holds these float32 weights and biases."""
    check_kernels()
    check_weights(config, weights)
    if config.scales_input and INPUT_SCALE not in weights:
        weights = {**weights, INPUT_SCALE: _input_scale(config, weights)}
    matrices, layout = config.matrices(), list(config.layout())
    rows = [stored.rescaled(matrix, weights).flatten(1) for matrix in matrices]
    biases = [
        weights[matrix.bias] if matrix.bias else x.new_zeros(len(x))
        for matrix, x in zip(matrices, rows, strict=True)
    ]
    return {
        "_stack": config,
        "_layout": layout,
        "_lent": {},
        "_packed": CPU.ops.pack_stack(rows, biases, weights.get(INPUT_SCALE), layout),
        "_vectors": {name: x.clone() for name, x in weights.items() if x.dim() == 1},
    }


def check_kernels() -> None:
    if CPU.problem:
        raise RuntimeError(f"frozen layers need the CPU kernels, but {CPU.problem}")


def check_weights(config: StackConfig, weights: Mapping[str, Tensor]) -> None:
    """Whether they all fit their precision."""
    for matrix in config.matrices():
        for name in filter(None, (matrix.name, matrix.bias)):
            least, most = weights[name].aminmax()
            if not (least.isfinite() and most.isfinite()):
                raise ValueError(f"{name} holds NaN or infinity")
            largest = max(-float(least), float(most))
            if matrix.precision == "float16" and largest > _LARGEST_HALF:
                raise ValueError(
                    f"{name} reaches {largest:g}, which float16 cannot hold; use float32"
                )


def _input_scale(config: StackConfig, weights: Mapping[str, Tensor]) -> Tensor:
    """For each feature, the power of two that is nearest above the size of its weights.

    Training makes weights small where inputs are large. Moving that size from the weights to the
    inputs evens out both, so that one scale can serve a whole row of either.
    """
    first = [weights[matrix.name] for matrix in config.matrices() if matrix.scaled]
    sizes = torch.cat(first).abs().amax(0)
    exponents = sizes.clamp(min=1e-30).log2().ceil()
    return (exponents - exponents.max()).clamp(min=-60).exp2()
