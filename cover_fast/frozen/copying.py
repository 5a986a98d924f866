"""A deep copy of someone else's model, in which each layer is a copy of that very layer."""

import copy
import dis
import gc
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Model = TypeVar("Model", bound=nn.Module)


def faithful_copy(model: Model, layers: Collection[nn.Module]) -> Model:
    """A copy that runs only itself, or else a `ValueError`."""
    way_out = "To freeze it without a copy, pass inplace=True"
    try:
        twin = _deep_copy(model, layers)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise ValueError(f"the model cannot be copied: {error}. {way_out}") from error
    if (place := _way_back(twin, model)) is not None:
        raise ValueError(
            f"a copy of the model would still use the original, through {place}, because Python "
            f"copies no function. {way_out}"
        )
    return twin


def _way_back(twin: nn.Module, model: nn.Module) -> str | None:
    """An attribute of the copy from which a module of the original can be reached."""
    originals = {id(module) for module in model.modules()}
    seen = {id(module): module for module in twin.modules()}
    for path, module in twin.named_modules():
        for name, attribute in vars(module).items():
            waiting = [attribute]
            while waiting:
                value = waiting.pop()
                if id(value) in originals:
                    return f"{path}.{name}".lstrip(".")
                if id(value) not in seen:
                    seen[id(value)] = value
                    waiting += _used_by(value)
    return None


def _used_by(value: object) -> Iterable[Any]:
    """What a value refers to, short of whole namespaces."""
    if isinstance(value, type | types.ModuleType | types.FrameType | Tensor):
        return ()
    if not isinstance(value, types.FunctionType):
        return gc.get_referents(value)
    loads = [x for x in dis.get_instructions(value.__code__) if x.opname == "LOAD_GLOBAL"]
    named = [value.__globals__.get(load.argval) for load in loads]
    # A library's functions lead everywhere, so only those of the same file are followed.
    functions = [x for x in named if isinstance(x, types.FunctionType)]
    near = [x for x in functions if x.__globals__ is value.__globals__]
    bound = [x for x in named if isinstance(x, nn.Module | types.MethodType)]
    return *near, *bound, value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)


def _deep_copy(model: Model, layers: Collection[nn.Module]) -> Model:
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
