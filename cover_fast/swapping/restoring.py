"""`restore`."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from torch import Tensor, nn

from cover_fast.config import check_activation
from cover_fast.model.classes import change_class, has_own_forward
from cover_fast.model.conv import Convolutions
from cover_fast.model.encoder import CoveREncoder, convolutions_for
from cover_fast.model.survey import check_model

Model = TypeVar("Model", bound=nn.Module)


class _Top(NamedTuple):
    """What makes an LSTM a `CoveREncoder`."""

    convs: Convolutions
    activation: str
    causal: bool


def restore(
    model: Model,
    state_dict: Mapping[str, Any],
    *,
    activation: str | None = None,
    causal: bool | None = None,
) -> Model:
    """Loads `state_dict` into a model that was built with plain LSTMs, and returns `model`.

    Wherever the keys show convolutions, the LSTM becomes a `CoveREncoder` of their depth and width,
    in place. A state dict holds neither `activation` nor `causal`, so give those that it was
    trained with. Left out, they are `CoveREncoder`'s defaults, or what an encoder has already. A
    key that is missing, unknown or of another shape is a `ValueError`, and `model` is then left as
    it was.
    """
    check_model(model)
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"state_dict must be a dict of tensors, got {type(state_dict).__name__}")
    if activation is not None:
        check_activation(activation)
    expected = dict(model.state_dict())
    tops: dict[nn.LSTM, _Top] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        prefix = f"{name}.convs." if name else "convs."
        if isinstance(module, nn.LSTM) and _takes_convolutions(module, prefix, state_dict):
            top = tops.setdefault(module, _top_for(module, prefix, state_dict, activation, causal))
            expected = {key: x for key, x in expected.items() if not key.startswith(prefix)}
            expected.update(top.convs.state_dict(prefix=prefix))
    _check_fit(state_dict, expected)

    encoder: Any
    for encoder, top in tops.items():
        change_class(encoder, CoveREncoder)
        encoder._put_on_top(*top)
    model.load_state_dict(state_dict)
    return model


def _takes_convolutions(lstm: nn.LSTM, prefix: str, state_dict: Mapping[str, Any]) -> bool:
    """A subclass may have `convs` of its own, which are none of our business."""
    is_foreign = hasattr(lstm, "convs") and not isinstance(lstm, CoveREncoder)
    return _depth(prefix, state_dict) > 0 and not is_foreign


def _depth(prefix: str, state_dict: Mapping[str, Any]) -> int:
    layers = 0
    while any(key.startswith(f"{prefix}{layers}.") for key in state_dict):
        layers += 1
    return layers


def _top_for(
    lstm: nn.LSTM,
    prefix: str,
    state_dict: Mapping[str, Any],
    activation: str | None,
    causal: bool | None,
) -> _Top:
    """Convolutions like those under `prefix`: the layer's own if they fit, or else new ones."""
    own = _Top(Convolutions(), "relu", False)
    if isinstance(lstm, CoveREncoder):
        own = _Top(lstm.convs, lstm.activation, lstm.causal)
    activation = activation or own.activation
    causal = own.causal if causal is None else causal

    key, layers = f"{prefix}0.weight", _depth(prefix, state_dict)
    if causal and lstm.bidirectional:
        raise ValueError(f"{key} cannot be restored: causal=True needs bidirectional=False")
    shape = list(getattr(state_dict.get(key), "shape", ()))
    # Without that key the weights are pruned or parametrized, as only the layer's own can be.
    if len(own.convs) == layers and (
        key not in state_dict or own.convs[0].kernel_size == tuple(shape[2:])
    ):
        return _Top(own.convs, activation, causal)
    if len(shape) != 3 or shape[2] % 2 == 0:
        raise ValueError(f"{key} must be [channels, channels, an odd kernel size], got {shape}")
    if has_own_forward(lstm) and not isinstance(lstm, CoveREncoder):
        raise ValueError(f"{key} would never be used: {type(lstm).__name__} has its own forward")
    convs = convolutions_for(lstm, layers, shape[2], activation, causal)
    return _Top(convs.train(lstm.training), activation, causal)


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
