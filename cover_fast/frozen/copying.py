"""A deep copy of someone else's model, in which each layer is a copy of that very layer."""

import copy
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Model = TypeVar("Model", bound=nn.Module)


def faithful_copy(model: Model, layers: Collection[nn.Module]) -> Model:
    """No module above one of `layers` gets to build it anew."""
    parents = [
        module
        for module in model.modules()
        if module not in layers
        and any(below in layers for below in module.modules())
        and _may_rebuild_its_layers(module)
    ]
    # To deepcopy, an object is done if its id is in here.
    done: dict[int, Any] = {id(parent): object.__new__(type(parent)) for parent in parents}
    with _WithoutHistory():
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


class _WithoutHistory(TorchFunctionMode):
    """Deepcopy refuses a tensor that has a history, such as a pruned weight or a kept state."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))
