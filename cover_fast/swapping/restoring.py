"""`restore`."""

import copy
from collections.abc import Mapping, MutableMapping
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

from torch import nn

from cover_fast.config import check_activation
from cover_fast.frozen.base import FrozenLayer
from cover_fast.frozen.copying import WithoutHistory
from cover_fast.model.classes import change_class, has_own_forward
from cover_fast.model.conv import Convolutions, ConvStack
from cover_fast.model.conv_options import ConvOptions, pop_options
from cover_fast.model.encoder import CoveREncoder, convolutions_for
from cover_fast.model.survey import check_model

Model = TypeVar("Model", bound=nn.Module)


def restore(
    model: Model,
    state_dict: Mapping[str, Any],
    *,
    activation: str | None = None,
    causal: bool | None = None,
) -> Model:
    """Loads `state_dict` into a model that was built with plain LSTMs, and returns `model`.

    Wherever the keys show convolutions, the LSTM becomes a `CoveREncoder` like the one that was
    saved, in place. Whatever `load_state_dict` then refuses is a `ValueError`, and `model` is left
    as it was.

    `activation` and `causal` are for the encoders of a state dict from release 0.1, which holds
    neither. Left out, they are `CoveREncoder`'s defaults, or what an encoder has already.
    """
    check_model(model)
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"state_dict must be a dict of tensors, got {type(state_dict).__name__}")
    if activation is not None:
        check_activation(activation)
    given: dict[str, Any] = {"activation": activation, "causal": causal}
    given = {name: value for name, value in given.items() if value is not None}
    weights = {key: x for key, x in model.state_dict().items() if not nn.parameter.is_lazy(x)}
    with WithoutHistory():
        weights = copy.deepcopy(weights)

    with ExitStack() as undoing:
        undoing.callback(model.load_state_dict, weights, strict=False)
        with ExitStack() as hooks:
            for layer in filter(_may_have_convolutions, model.modules()):
                undoing.callback(
                    _reset, layer, type(layer), dict(vars(layer)), getattr(layer, "convs", None)
                )
                # As a hook, so that it sees the keys as other hooks have left them.
                hooks.enter_context(layer.register_load_state_dict_pre_hook(partial(_adapt, given)))
            try:
                model.load_state_dict(state_dict)
            except RuntimeError as error:
                raise ValueError(str(error)) from None
        undoing.pop_all()
    return model


def _may_have_convolutions(layer: nn.Module) -> bool:
    """A subclass may have `convs` of its own, which are none of our business."""
    if isinstance(layer, FrozenLayer):
        return False
    is_plain_lstm = isinstance(layer, nn.LSTM) and not hasattr(layer, "convs")
    return is_plain_lstm or isinstance(layer, CoveREncoder | ConvStack)


def _reset(
    layer: nn.Module, kind: type, attributes: dict[str, Any], convs: nn.Module | None
) -> None:
    layer.__class__, layer.__dict__ = kind, attributes
    if convs is not None:
        layer.convs = convs
    elif hasattr(layer, "convs"):
        del layer.convs


def _adapt(
    given: dict[str, Any], layer: Any, state_dict: MutableMapping[str, Any], prefix: str, *_: Any
) -> None:
    """Gives `layer` the convolutions that are about to be loaded into it."""
    stored = pop_options(state_dict, prefix)
    if isinstance(layer, ConvStack):
        layer.activation, layer.causal = stored or (layer.activation, layer.causal)
        return
    depth = 0
    while any(key.startswith(f"{prefix}convs.{depth}.") for key in state_dict):
        depth += 1
    if not depth:
        return
    is_encoder = isinstance(layer, CoveREncoder)
    own = ConvOptions(layer.activation, layer.causal) if is_encoder else ConvOptions("relu", False)
    options = (stored or own)._replace(**given)
    key = f"{prefix}convs.0.weight"
    if options.causal and layer.bidirectional:
        raise ValueError(f"{key} cannot be restored: causal=True needs bidirectional=False")
    if stored not in (None, options):
        raise ValueError(
            f"{prefix}convs were saved with {stored}, so restore cannot take {options}"
        )
    if not is_encoder and has_own_forward(layer):
        raise ValueError(f"{key} would never be used: {type(layer).__name__} has its own forward")
    convs = _convolutions(layer, depth, key, state_dict, options)
    change_class(layer, CoveREncoder)
    layer._put_on_top(convs, *options)


def _convolutions(
    lstm: nn.LSTM, depth: int, key: str, state_dict: Mapping[str, Any], options: ConvOptions
) -> Convolutions:
    """The layer's own if they fit, or else new ones."""
    shape = list(getattr(state_dict.get(key), "shape", ()))
    own = lstm.convs if isinstance(lstm, CoveREncoder) else Convolutions()
    # Without that key the weights are pruned or parametrized, as only the layer's own can be.
    if len(own) == depth and (key not in state_dict or own[0].kernel_size == tuple(shape[2:])):
        return own
    if len(shape) != 3 or shape[2] % 2 == 0:
        raise ValueError(f"{key} must be [channels, channels, an odd kernel size], got {shape}")
    return convolutions_for(lstm, depth, shape[2], *options).train(lstm.training)
