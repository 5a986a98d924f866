"""The class of someone else's layer: what it is, and how it becomes one of ours too."""

import functools
from typing import Any

from torch import nn
from torch.nn.utils import parametrize

from cover_fast.model.conv import ConvStack
from cover_fast.model.encoder import CoveREncoder
from cover_fast.model.recurrent import Recurrent
from cover_fast.ops.cells import CELLS

_KNOWN = (
    Recurrent,
    CoveREncoder,
    ConvStack,
    *(kind for cell in CELLS for kind in (cell.layer, cell.single_step)),
)


def has_own_forward(layer: nn.Module) -> bool:
    """Whether a call runs other code than torch's or ours."""
    kind = type(layer)
    return (
        "forward" in vars(layer)
        or all(kind.forward is not known.forward for known in _KNOWN)
        or all(kind.__call__ is not known.__call__ for known in _KNOWN)
    )


def declared_class(layer: nn.Module) -> type:
    """The class that is written in someone's code, under any that torch or we have made."""
    kind = parametrize.type_before_parametrizations(layer)
    return vars(kind).get("_declared", kind)


def change_class(layer: nn.Module, ours: type) -> None:
    new = _combined(declared_class(layer), ours)
    if parametrize.is_parametrized(layer):
        # Torch has put a class with the weights' properties over the real one.
        new = type(type(layer).__name__, (new,), dict(vars(type(layer))))
    layer.__class__ = new


@functools.cache
def _combined(theirs: type, ours: type) -> type:
    """A class that is both. Their methods come first."""
    if issubclass(theirs, ours):
        return theirs
    if issubclass(ours, theirs):
        return ours

    # Pickle could not find this class by its name.
    def reduce(self: nn.Module, _protocol: int) -> tuple[Any, ...]:
        return _new, (theirs, ours), self.__getstate__()

    members = {"__module__": theirs.__module__, "__reduce_ex__": reduce, "_declared": theirs}
    return type(theirs.__name__, (theirs, ours), members)


def _new(theirs: type, ours: type) -> nn.Module:
    """Pickles name this function."""
    return object.__new__(_combined(theirs, ours))
