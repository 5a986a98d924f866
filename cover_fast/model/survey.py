"""Finds the recurrent layers of someone else's model, and reports those that had to be left."""

import re
import warnings
from collections.abc import Mapping

import torch
from torch import nn

from cover_fast.model.classes import has_own_forward
from cover_fast.ops.cells import CELLS, cell_of

_TORCH_NAME = re.compile(r"(LSTM|GRU|RNN)(Cell)?")
_OPERATOR = re.compile(r"(aten|quantized)::(quantized_)?(lstm|gru|rnn)")


def check_model(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, got {type(model).__name__}")


def is_recurrent(module: nn.Module) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return _is_recurrent_script(module)
    return isinstance(module, nn.RNNBase | nn.RNNCellBase) or _is_quantized(module)


def recurrent_obstacle(layer: nn.Module) -> str | None:
    """Why no kernel of ours can take the place of a recurrent layer, if none can."""
    if isinstance(layer, torch.jit.ScriptModule):
        return "it is TorchScript, so pass the model from before scripting or tracing"
    if _is_quantized(layer):
        return "torch has quantized it, so pass the model from before that"
    if cell_of(layer) is None:
        return f"there are kernels only for the cells of {' and '.join(x.mode for x in CELLS)}"
    if has_own_forward(layer):
        return "it has a forward of its own"
    if getattr(layer, "proj_size", 0):
        return "there is no kernel for proj_size"
    return None


def title(name: str, module: nn.Module) -> str:
    kind = module.original_name if isinstance(module, torch.jit.ScriptModule) else None
    return f"{name or 'the model'} ({kind or type(module).__name__})"


def warn_of_layers(function: str, model: nn.Module, obstacles: Mapping[str, str | None]) -> None:
    """One warning for the caller of `function`, from the obstacle of each layer by its title."""
    left = [f"{name} as it is: {cause}" for name, cause in obstacles.items() if cause]
    if left:
        message = "leaves " + ". It leaves ".join(left)
    elif not obstacles:
        message = (
            f"has nothing to {function}: it found no recurrent layer in {type(model).__name__}"
        )
    else:
        return
    warnings.warn(f"cover_fast.{function} {message}", stacklevel=3)


def _is_quantized(module: nn.Module) -> bool:
    """By name, since the package that has these classes is on its way out of torch."""
    return any(
        kind.__module__.startswith("torch.ao.") and _TORCH_NAME.fullmatch(kind.__name__)
        for kind in type(module).__mro__
    )


def _is_recurrent_script(module: torch.jit.ScriptModule) -> bool:
    """`torch.jit.freeze` leaves no submodules, and then only the graph tells."""
    if _TORCH_NAME.fullmatch(module.original_name):
        return True
    if hasattr(module, "weight_hh_l0") or hasattr(module, "weight_hh"):  # of a subclass
        return True
    if list(module.children()):
        return False
    graph = getattr(getattr(module, "forward", None), "inlined_graph", "")
    return bool(_OPERATOR.search(str(graph)))
