"""`freeze`: finds the layers of a model that can be frozen, and freezes them where they stand."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize, prune, remove_spectral_norm, remove_weight_norm

from cover_fast.frozen import layers
from cover_fast.frozen.base import FrozenLayer, check_kernels, check_weights, frozen_class, packed
from cover_fast.frozen.copying import STATE_DICT_HOOKS, Model, faithful_copy
from cover_fast.frozen.stack import PRECISIONS, StackConfig
from cover_fast.model import survey
from cover_fast.model.classes import declared_class, has_own_forward
from cover_fast.model.conv import ConvStack
from cover_fast.model.encoder import CoveREncoder
from cover_fast.ops.cells import cell_of

# Hooks that make a weight anew before each call, by the ending of a tensor that each keeps for it.
_HOOK_REMOVERS: dict[str, Callable[[nn.Module, str], object]] = {
    "_mask": prune.remove,
    "_g": remove_weight_norm,
    "_u": remove_spectral_norm,
}


# What torch keeps on a layer for the sake of its parameters: lists of them, and a compiled call.
_PARAMETER_LISTS = "_flat_weights", "_flat_weights_names", "_flat_weight_refs", "_all_weights"
_COMPILED_CALL = "_compiled_call_impl"


def freeze(model: Model, *, precision: str | None = None, inplace: bool = False) -> Model:
    """`model` for fast inference on the CPU, in evaluation mode.

    Each `nn.LSTM`, `nn.GRU`, `nn.LSTMCell`, `nn.GRUCell`, `CoveREncoder` and `ConvStack`, the model
    itself included, then holds weights that are packed once, and runs as one native call. It cannot
    be trained. One warning names each recurrent layer that is left as it is, and why.

    Args:
        precision: `float32` equals the original up to rounding. `float16` stores the weights in
            half the bytes, and sums in float32. `int8` is the fastest and smallest; it keeps 16
            bits for a layer's own input, whose range is not known. The default is `float32`, and
            leaves a layer that is already frozen in the precision that it has.
        inplace: changes and returns `model` itself, where the default makes a copy.
    """
    survey.check_model(model)
    if precision is not None and precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, got {precision!r}")
    for name, tensor in chain(model.named_parameters(), model.named_buffers()):
        if not tensor.is_cpu:
            raise ValueError(
                f"freeze is for the CPU, but {name} is on {tensor.device}: pass model.cpu(), with "
                "its weights loaded"
            )
    check_kernels()

    if not inplace:
        model = faithful_copy(model, {x for x in _layers_of(model).values() if not _obstacle(x)})
    found = _layers_of(model)
    obstacles = {title: _obstacle(layer) for title, layer in found.items()}
    chosen = {title: layer for title, layer in found.items() if not obstacles[title]}
    model.eval()
    for title, layer in chosen.items():  # all of them first, so that an error freezes none
        with _naming(title):
            _check(layer, precision)
    for title, layer in chosen.items():
        with _naming(title):
            _freeze(layer, _config(layer, precision))
    survey.warn_of_layers("freeze", model, obstacles)
    return model


def _layers_of(model: nn.Module) -> dict[str, nn.Module]:
    return {
        survey.title(name, module): module
        for name, module in model.named_modules()
        if isinstance(module, ConvStack) or survey.is_recurrent(module)
    }


@contextmanager
def _naming(title: str) -> Iterator[None]:
    try:
        with torch.no_grad():
            yield
    except ValueError as error:
        raise ValueError(f"cannot freeze {title}: {error}") from None


def _obstacle(layer: nn.Module) -> str | None:
    if isinstance(layer, FrozenLayer):
        return None
    if not isinstance(layer, ConvStack):
        if obstacle := survey.recurrent_obstacle(layer):
            return obstacle
    elif has_own_forward(layer):
        return "it has a forward of its own"
    elif not len(layer.convs):
        return "it has no convolutions"
    if any(weight.is_complex() for weight in layer.parameters()):
        return "its weights are complex"
    for path in _config(layer, None).shapes():
        if not _is_settled(*_place_of(layer, path)):
            return f"its {path} is no parameter, so other code may set it before each call"
    return None


def _check(layer: nn.Module, precision: str | None) -> None:
    config = _config(layer, precision)
    if not isinstance(layer, FrozenLayer):
        check_weights(config, {path: getattr(*_place_of(layer, path)) for path in config.shapes()})
    elif layer._stack.precision not in ("float32", config.precision):
        raise ValueError(
            f"it is already frozen in {layer._stack.precision}, which has rounded its weights; "
            f"freeze the original model in {config.precision}"
        )


def _freeze(layer: nn.Module, config: StackConfig) -> None:
    """The object stays the same, so whatever refers to it, or it to, is as it was."""
    if isinstance(layer, FrozenLayer):
        if config != layer._stack:
            weights = {name: layer._weight(name) for name in config.shapes()}
            vars(layer).update(packed(config, weights), precision=config.precision)
        return
    weights = {path: _settled_weight(*_place_of(layer, path)) for path in config.shapes()}
    attributes = packed(config, {path: x.float() for path, x in weights.items()})
    attributes["_dtype"] = next(iter(weights.values())).dtype
    kind = frozen_class(_kind(layer), declared_class(layer))

    holders = {path.partition(".")[0] for path in weights} | {"parametrizations"}
    if isinstance(layer, CoveREncoder):
        holders.add("convs")  # even if there are none
    layer.__class__ = nn.Module
    for name in (*holders, *_PARAMETER_LISTS):
        if hasattr(layer, name):
            delattr(layer, name)
    own = vars(layer)
    own.pop(_COMPILED_CALL, None)
    for name in STATE_DICT_HOOKS:
        own[name].clear()
    own.update(attributes)
    own.setdefault("precision", config.precision)
    layer.__class__ = kind


def _kind(layer: nn.Module) -> type:
    if isinstance(layer, ConvStack):
        return layers.FrozenConvStack
    if isinstance(layer, CoveREncoder):
        return layers.FrozenCoveREncoder
    return layers.FrozenCell if isinstance(layer, nn.RNNCellBase) else layers.FrozenRecurrent


def _config(layer: Any, precision: str | None) -> StackConfig:
    if isinstance(layer, FrozenLayer):
        return layer._stack._replace(precision=precision or layer._stack.precision)
    precision = precision or "float32"
    convs: list[Any] = list(layer.convs) if isinstance(layer, ConvStack | CoveREncoder) else []
    if (cell := cell_of(layer)) is None:
        config = StackConfig(precision, convs[0].in_channels, convs[0].in_channels)
    else:
        sizes = layer.input_size, layer.hidden_size
        config = StackConfig(precision, *sizes, 1, bias=bool(layer.bias), cell=cell.mode)
    if isinstance(layer, nn.RNNCellBase):
        return config._replace(single_step=True)
    if isinstance(layer, nn.RNNBase):
        directions = 2 if layer.bidirectional else 1
        config = config._replace(recurrent_layers=layer.num_layers, directions=directions)
    if not convs:
        return config
    return config._replace(
        conv_layers=len(convs),
        kernel_size=convs[0].kernel_size[0],
        activation=layer.activation,
        causal=layer.causal,
    )


def _place_of(layer: nn.Module, path: str) -> tuple[nn.Module, str]:
    """The module that has a weight, and its name there."""
    owner, _, name = path.rpartition(".")
    return layer.get_submodule(owner), name


def _is_settled(owner: nn.Module, name: str) -> bool:
    """Whether we know what the weight will be at every call."""
    return (
        _is_parameter(owner, name)
        or parametrize.is_parametrized(owner, name)
        or any(hasattr(owner, name + ending) for ending in _HOOK_REMOVERS)
    )


def _is_parameter(owner: nn.Module, name: str) -> bool:
    return name in dict(owner.named_parameters(recurse=False, remove_duplicate=False))


def _settled_weight(owner: nn.Module, name: str) -> Tensor:
    """Removing a hook that makes a weight leaves its result in place."""
    for ending, remove in _HOOK_REMOVERS.items():
        if hasattr(owner, name + ending) and not _is_parameter(owner, name):
            remove(owner, name)
    return getattr(owner, name).detach()
