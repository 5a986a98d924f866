"""A deep copy of someone else's model, with other layers in the places of some."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)


def copy_with(model: Model, substitutes: Mapping[nn.Module, nn.Module]) -> Model:
    """A layer that two parents share has one substitute, and is itself not copied."""
    # To deepcopy, an object is done if its id is in here.
    done: dict[int, Any] = {id(layer): new for layer, new in substitutes.items()}
    done |= _copies_of_computed_tensors(model)
    parents = [
        module
        for module in model.modules()
        if id(module) not in done
        and any(layer in substitutes for layer in module.modules())
        and _may_rebuild_its_layers(module)
    ]
    for parent in parents:
        done[id(parent)] = object.__new__(type(parent))
    for parent in parents:
        state = copy.deepcopy(nn.Module.__getstate__(parent), done)
        vars(done[id(parent)]).update(state)
    return copy.deepcopy(model, done)


def _may_rebuild_its_layers(module: nn.Module) -> bool:
    """Flair's language model, for one, is copied by way of its constructor and its state dict."""
    if hasattr(type(module), "__deepcopy__"):
        return True
    state = module.__getstate__()
    return not (isinstance(state, dict) and "_modules" in state)


def _copies_of_computed_tensors(model: nn.Module) -> dict[int, Tensor]:
    """Pruning and weight norms leave tensors with a history, which deepcopy refuses."""
    copies = {}
    for module in model.modules():
        for value in vars(module).values():
            for x in value if isinstance(value, list | tuple) else [value]:
                if isinstance(x, Tensor) and not x.is_leaf:
                    copies[id(x)] = x.detach().clone()
    return copies
