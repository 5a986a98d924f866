"""Changes the LSTMs of someone else's model into ours, in place."""

import functools
from collections.abc import Mapping
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.nn.utils import parametrize

from cover_fast.config import check_activation
from cover_fast.model.conv import Convolutions
from cover_fast.model.encoder import CoveREncoder, convolutions_for
from cover_fast.model.lstm import LSTM

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model) -> Model:
    """Changes each `nn.LSTM` of `model`, the model itself included, into a `cover_fast.LSTM`.

    Only their class changes. Parameters stay the same objects, so optimisers, hooks, tied weights
    and parametrizations go on working, and the state dict is the same. A subclass that has its own
    `forward` is left as it is. Returns `model`.
    """
    _check_module(model)
    for module in model.modules():
        if isinstance(module, nn.LSTM) and type(module).forward is nn.LSTM.forward:
            _change_class(module, LSTM)
            module.flatten_parameters()
    return model


def restore(
    model: Model, state_dict: Mapping[str, Any], *, activation: str = "relu", causal: bool = False
) -> Model:
    """Loads `state_dict` into a model that was built with plain LSTMs, and returns `model`.

    Wherever the keys show convolutions, the LSTM becomes a `CoveREncoder` of their depth and width,
    in place. A state dict holds neither `activation` nor `causal`, so give those that it was
    trained with. A key that is missing, unknown or of another shape is a `ValueError`, and `model`
    is then left as it was.
    """
    _check_module(model)
    check_activation(activation)
    expected = dict(model.state_dict())
    additions: dict[nn.LSTM, Convolutions] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        prefix = f"{name}.convs." if name else "convs."
        if not isinstance(module, nn.LSTM):
            continue
        if (convs := _lacking(module, prefix, state_dict, activation, causal)) is not None:
            convs = additions.setdefault(module, convs)
            expected = {key: x for key, x in expected.items() if not key.startswith(prefix)}
            expected.update(convs.state_dict(prefix=prefix))
    _check_fit(state_dict, expected)

    for lstm, convs in additions.items():
        encoder: Any = _change_class(lstm, CoveREncoder)
        encoder._put_on_top(convs.train(lstm.training), activation, causal)
    model.load_state_dict(state_dict)
    return model


def _check_module(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, got {type(model).__name__}")


def _lacking(
    lstm: nn.LSTM, prefix: str, state_dict: Mapping[str, Any], activation: str, causal: bool
) -> Convolutions | None:
    """Convolutions like those under `prefix`, unless there are none or `lstm` has them already."""
    layers = 0
    while f"{prefix}{layers}.weight" in state_dict:
        layers += 1
    if layers == 0 or (hasattr(lstm, "convs") and not isinstance(lstm, CoveREncoder)):
        return None
    key = f"{prefix}0.weight"
    shape = list(getattr(state_dict[key], "shape", ()))
    if len(shape) != 3 or shape[2] % 2 == 0:
        raise ValueError(f"{key} must be [channels, channels, an odd kernel size], got {shape}")
    if isinstance(lstm, CoveREncoder):
        if [conv.kernel_size for conv in lstm.convs] == [(shape[2],)] * layers:
            return None
    elif type(lstm).forward not in (nn.LSTM.forward, LSTM.forward):
        raise ValueError(f"{key} would never be used: {type(lstm).__name__} has its own forward")
    try:
        return convolutions_for(lstm, layers, shape[2], activation, causal)
    except ValueError as error:
        raise ValueError(f"{key} cannot be restored: {error}") from None


def _check_fit(state_dict: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    for key, given in state_dict.items():
        if key not in expected:
            raise ValueError(f"the state dict has {key}, which fits no LSTM or other part")
        own = expected[key]
        if not isinstance(own, Tensor) or nn.parameter.is_lazy(own):
            continue
        if not isinstance(given, Tensor):
            raise ValueError(f"{key} must be a tensor, got {type(given).__name__}")
        if given.shape != own.shape:
            raise ValueError(f"{key} must have shape {list(own.shape)}, got {list(given.shape)}")
    for key in expected:
        if key not in state_dict:
            raise ValueError(f"the state dict lacks {key}")


def _change_class(lstm: nn.LSTM, ours: type) -> nn.LSTM:
    old: type = type(lstm)
    if parametrize.is_parametrized(lstm):
        # Torch has put a class with the weights' properties over the real one.
        lstm.__class__ = type(old.__name__, (_combined(old.__bases__[0], ours),), dict(vars(old)))
    else:
        lstm.__class__ = _combined(old, ours)
    return lstm


@functools.cache
def _combined(theirs: type, ours: type) -> type:
    """A class that is both. Their methods come first."""
    if issubclass(theirs, ours):
        return theirs
    if issubclass(ours, theirs):
        return ours

    # Pickle could not find this class by its name.
    def reduce(self: LSTM, _protocol: int) -> tuple[Any, ...]:
        return _new, (theirs, ours), self.__getstate__()

    members = {"__module__": theirs.__module__, "__reduce_ex__": reduce}
    return type(theirs.__name__, (theirs, ours), members)


def _new(theirs: type, ours: type) -> LSTM:
    """Pickles name this function."""
    return object.__new__(_combined(theirs, ours))
