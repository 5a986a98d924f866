"""`freeze`: finds the layers of a model that can be frozen, and copies the rest."""

import warnings
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize, prune, remove_spectral_norm, remove_weight_norm

from cover_fast.frozen.base import FrozenLayer, check_kernels
from cover_fast.frozen.copying import Model, faithful_copy
from cover_fast.frozen.layers import FrozenConvStack, FrozenCoveREncoder, FrozenLSTM
from cover_fast.frozen.stack import PRECISIONS, Design
from cover_fast.model.classes import declared_class, has_own_forward
from cover_fast.model.conv import ConvStack
from cover_fast.model.encoder import CoveREncoder

Layer = nn.LSTM | ConvStack

# Hooks that make a weight anew before each call, by the ending of a tensor that each keeps for it.
_HOOK_REMOVERS: dict[str, Callable[[nn.Module, str], object]] = {
    "_mask": prune.remove,
    "_g": remove_weight_norm,
    "_u": remove_spectral_norm,
}


def freeze(model: Model, *, precision: str = "float32") -> Model:
    """A copy of `model` for fast inference on the CPU, in evaluation mode.

    In the copy each `nn.LSTM`, `CoveREncoder` and `ConvStack`, the model itself included, holds
    weights that are packed once, and runs as one native call. It cannot be trained. `model` is not
    changed.

    Args:
        precision: `float32` equals the original up to rounding. `float16` stores the weights in
            half the bytes, and sums in float32. `int8` is the fastest and smallest; it keeps 16
            bits for the product with a layer's own input, whose range is not known.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, got {type(model).__name__}")
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, got {precision!r}")
    for name, tensor in chain(model.named_parameters(), model.named_buffers()):
        if not tensor.is_cpu:
            raise ValueError(
                f"freeze is for the CPU, but {name} is on {tensor.device}: pass model.cpu(), with "
                "its weights loaded"
            )
    check_kernels()

    layers = {module for module in model.modules() if isinstance(module, Layer | FrozenLayer)}
    if not layers:
        message = "cover_fast.freeze has nothing to freeze: no nn.LSTM, CoveREncoder or ConvStack"
        warnings.warn(f"{message} is in {type(model).__name__}", stacklevel=2)
    result = faithful_copy(model, layers)
    result.eval()  # which returns None where a class's own `train` does, as in Stanza
    for name, module in list(result.named_modules()):
        if not isinstance(module, Layer):
            continue
        title = f"{name or 'the model'} ({type(module).__name__})"
        if obstacle := _obstacle(module):
            warnings.warn(f"cover_fast.freeze leaves {title} as it is: {obstacle}", stacklevel=2)
            continue
        try:
            _freeze_in_place(module, precision)
        except ValueError as error:
            raise ValueError(f"cannot freeze {title}: {error}") from None
    return result


def _obstacle(layer: Layer) -> str | None:
    if has_own_forward(layer):
        return "it has a forward of its own"
    if isinstance(layer, ConvStack) and not len(layer.convs):
        return "it has no convolutions"
    if isinstance(layer, nn.LSTM) and layer.proj_size:
        return "frozen layers have no proj_size"
    if any(weight.is_complex() for weight in layer.parameters()):
        return "its weights are complex"
    for path in _design(layer, "float32").shapes():
        if not _is_settled(*_place_of(layer, path)):
            return f"its {path} is no parameter, so other code may set it before each call"
    return None


def _freeze_in_place(layer: Layer, precision: str) -> None:
    """The object stays the same, so whatever refers to it, or it to, is as it was."""
    design = _design(layer, precision)
    with torch.no_grad():
        weights = {path: _settled_weight(*_place_of(layer, path)) for path in design.shapes()}
    kind: type[FrozenLayer] = FrozenConvStack
    if isinstance(layer, nn.LSTM):
        kind = FrozenCoveREncoder if isinstance(layer, CoveREncoder) else FrozenLSTM
    dtype = next(iter(weights.values())).dtype
    frozen = kind(
        design, {path: x.float() for path, x in weights.items()}, dtype, declared_class(layer)
    )

    holders = {path.partition(".")[0] for path in weights} | {"parametrizations"}
    if isinstance(layer, CoveREncoder):
        holders.add("convs")  # even if there are none
    layer.__class__ = nn.Module  # type: ignore[assignment]
    for name in holders:
        if hasattr(layer, name):
            delattr(layer, name)
    kept = {name: x for name, x in vars(layer).items() if not _serves_the_weights(name)}
    layer.__dict__ = vars(frozen) | kept
    layer.__class__ = kind  # type: ignore[assignment]


def _serves_the_weights(attribute: str) -> bool:
    """`nn.LSTM`'s lists of them, the hooks of the state dict, and a compiled call."""
    return attribute.startswith("_") and any(
        part in attribute for part in ("_flat_weight", "_all_weights", "state_dict", "_compiled")
    )


def _design(layer: Layer, precision: str) -> Design:
    first: Any
    if isinstance(layer, ConvStack):
        first = layer.convs[0]
        design = Design(precision, first.in_channels, first.in_channels)
    else:
        sizes = layer.input_size, layer.hidden_size, layer.num_layers
        design = Design(precision, *sizes, 2 if layer.bidirectional else 1, layer.bias)
    if not isinstance(layer, ConvStack | CoveREncoder) or not len(layer.convs):
        return design
    first = layer.convs[0]
    return design._replace(
        conv_layers=len(layer.convs),
        kernel_size=first.kernel_size[0],
        activation=layer.activation,
        causal=layer.causal,
    )


def _place_of(layer: Layer, path: str) -> tuple[nn.Module, str]:
    """The module that has a weight, and its name there."""
    owner, _, name = path.rpartition(".")
    return layer.get_submodule(owner), name


def _is_settled(owner: nn.Module, name: str) -> bool:
    """Whether we know what the weight will be at every call."""
    return (
        parametrize.is_parametrized(owner, name)
        or any(hasattr(owner, name + ending) for ending in _HOOK_REMOVERS)
        or name in dict(owner.named_parameters(recurse=False, remove_duplicate=False))
    )


def _settled_weight(owner: nn.Module, name: str) -> Tensor:
    """Removing a hook that makes a weight leaves its result in place."""
    for ending, remove in _HOOK_REMOVERS.items():
        if hasattr(owner, name + ending):
            remove(owner, name)
    return getattr(owner, name).detach()
