"""`accelerate`."""

from typing import TypeVar

from torch import nn

from cover_fast.frozen.base import FrozenLayer
from cover_fast.model import survey
from cover_fast.model.classes import change_class
from cover_fast.model.gru import GRU
from cover_fast.model.lstm import LSTM
from cover_fast.model.recurrent import Recurrent

Model = TypeVar("Model", bound=nn.Module)

_OURS = {"LSTM": LSTM, "GRU": GRU}


def accelerate(model: Model) -> Model:
    """Changes each `nn.LSTM` and `nn.GRU` of `model`, the model itself included, into ours.

    Only their class changes. Parameters stay the same objects, so optimisers, hooks, tied weights
    and parametrizations go on working, and the state dict is the same. One warning names each
    recurrent layer that is left as it is, and why. Returns `model`.
    """
    survey.check_model(model)
    obstacles = {}
    for name, module in model.named_modules():
        if not survey.is_recurrent(module):
            continue
        obstacles[survey.title(name, module)] = obstacle = _obstacle(module)
        if isinstance(module, nn.RNNBase) and not (obstacle or _is_ours(module)):
            change_class(module, _OURS[module.mode])
    survey.warn_of_layers("accelerate", model, obstacles)
    return model


def _is_ours(layer: nn.Module) -> bool:
    return isinstance(layer, Recurrent | FrozenLayer)


def _obstacle(layer: nn.Module) -> str | None:
    if _is_ours(layer) and not getattr(layer, "proj_size", 0):
        return None
    obstacle = survey.recurrent_obstacle(layer)
    if obstacle is None and isinstance(layer, nn.RNNCellBase):
        return "it is a single-step cell, which only freeze takes"
    return obstacle
