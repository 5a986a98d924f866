"""`freeze`: finds the layers of a model that can be frozen, and copies the rest."""

import warnings
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import prune, remove_spectral_norm, remove_weight_norm

from cover_fast.frozen.base import FrozenLayer, check_kernels
from cover_fast.frozen.copying import Model, copy_with
from cover_fast.frozen.layers import FrozenConvStack, FrozenCoveREncoder, FrozenLSTM
from cover_fast.frozen.stack import PRECISIONS, Design
from cover_fast.model.conv import ConvStack
from cover_fast.model.encoder import CoveREncoder
from cover_fast.model.lstm import LSTM

_KNOWN_FORWARDS = nn.LSTM.forward, LSTM.forward, ConvStack.forward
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
            bits for the product with a layer's own input, which may have any range.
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

    frozen: dict[nn.Module, nn.Module] = {}
    for name, module in model.named_modules():
        if isinstance(module, FrozenLayer):
            frozen[module] = copy_with(module, {})
        if not isinstance(module, nn.LSTM | ConvStack):
            continue
        title = f"{name or 'the model'} ({type(module).__name__})"
        if obstacle := _obstacle(module):
            warnings.warn(f"cover_fast.freeze leaves {title} as it is: {obstacle}", stacklevel=2)
            continue
        try:
            frozen[module] = _frozen(module, precision)
        except ValueError as error:
            raise ValueError(f"cannot freeze {title}: {error}") from None
    if not any(isinstance(m, nn.LSTM | ConvStack | FrozenLayer) for m in model.modules()):
        message = "cover_fast.freeze has nothing to freeze: no nn.LSTM, CoveREncoder or ConvStack"
        warnings.warn(f"{message} is in {type(model).__name__}", stacklevel=2)
    result = copy_with(model, frozen)
    result.eval()  # which returns None where a class's own `train` does, as in Stanza
    return result


def _obstacle(layer: nn.LSTM | ConvStack) -> str | None:
    if type(layer).forward not in _KNOWN_FORWARDS or "forward" in vars(layer):
        return "it has a forward of its own"
    if isinstance(layer, ConvStack):
        return None if len(layer.convs) else "it has no convolutions"
    return "frozen layers have no proj_size" if layer.proj_size else None


def _frozen(original: nn.LSTM | ConvStack, precision: str) -> FrozenLayer:
    design = _design(original, precision)
    # Bringing the weights up to date changes a module, so that is done to a copy.
    layer = copy_with(original, {})
    layer.eval()
    with torch.no_grad():
        weights = {name: _settled_weight(layer, name) for name in design.shapes()}

    kind: type[FrozenLayer] = FrozenConvStack
    if isinstance(layer, nn.LSTM):
        kind = FrozenCoveREncoder if isinstance(layer, CoveREncoder) else FrozenLSTM
    dtype = next(iter(weights.values())).dtype
    frozen = kind(design, {name: x.float() for name, x in weights.items()}, dtype)
    _take_over(frozen, layer, tuple(weights))
    return frozen


def _design(layer: nn.LSTM | ConvStack, precision: str) -> Design:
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


def _settled_weight(layer: nn.Module, path: str) -> Tensor:
    """As the next call would use it. Removing a hook that makes it leaves its result in place."""
    owner_name, _, name = path.rpartition(".")
    owner = layer.get_submodule(owner_name)
    for ending, remove in _HOOK_REMOVERS.items():
        if hasattr(owner, name + ending):
            remove(owner, name)
    return getattr(owner, name).detach()


def _take_over(frozen: FrozenLayer, layer: nn.Module, weights: tuple[str, ...]) -> None:
    """Gives `frozen` the layer's forward hooks, and whatever else of it is public and no weight."""
    for name, value in vars(layer).items():
        if name.startswith("_forward_") or not name.startswith(("_", *weights)):
            setattr(frozen, name, value)
    for name, value in chain(layer.named_parameters(recurse=False), layer.named_children()):
        if not name.startswith(("convs", "parametrizations", *weights)):
            setattr(frozen, name, value)
    for name, buffer in layer.named_buffers(recurse=False):
        if not name.startswith(weights):
            frozen.register_buffer(name, buffer)
