"""A deep copy of someone else's model, in which each layer is a copy of that very layer."""

import copy
import dis
import gc
import types
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Model = TypeVar("Model", bound=nn.Module)

STATE_DICT_HOOKS = (
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)
_UNUSED_BY_FORWARD = *STATE_DICT_HOOKS, "_backward_hooks", "_backward_pre_hooks"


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
            f"copies no function or weak reference. {way_out}"
        )
    return twin


def _way_back(twin: nn.Module, model: nn.Module) -> str | None:
    """An attribute of the copy that leads to a module or a parameter of the original."""
    weak = [ref for module in model.modules() for ref in weakref.getweakrefs(module)]
    originals = {id(x) for x in (*model.modules(), *model.parameters(), *weak)}
    seen = {id(module): module for module in twin.modules()}
    for path, module in twin.named_modules():
        for name, attribute in vars(module).items():
            waiting = [] if name in _UNUSED_BY_FORWARD else [attribute]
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
    found = _held_by(value)
    for named in map(value.__globals__.get, _global_names(value.__code__)):
        # The globals of a library lead everywhere, so only those of the same file are followed.
        if isinstance(named, types.FunctionType) and named.__globals__ is not value.__globals__:
            found += _held_by(named)
        else:
            found.append(named)
    return found


def _held_by(function: types.FunctionType) -> list[Any]:
    return [function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function)]


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _global_names(inner)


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
    for module in model.modules():  # or else a weak proxy would be copied as a second module
        done |= {id(ref): ref for ref in weakref.getweakrefs(module)}
    with WithoutHistory():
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


class WithoutHistory(TorchFunctionMode):
    """Deepcopy refuses a tensor that has a history, such as a pruned weight or a kept state."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))
