"""The copies that a frozen layer hands out of its weights. An edit of one would be lost."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from cover_fast.model.conv import Convolutions

_library = torch.library.Library("cover_fast", "FRAGMENT")


def refusal(what: str) -> str:
    return (
        f"a frozen layer's {what} cannot be set or edited: change the original, and freeze it again"
    )


class ReadOnly(Tensor):
    """Raises an error when its values are changed, and so do its views. Other results are plain."""

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func == Tensor.data.__set__ and isinstance(args[0], cls):  # type: ignore[attr-defined]
            raise RuntimeError(refusal("weights"))
        watched: list[tuple[Tensor, Tensor]] = []

        def unwrapped(x: Tensor) -> Tensor:
            if not isinstance(x, cls):
                return x
            plain = x.as_subclass(Tensor).detach()
            watched.append((plain, plain.clone()))
            return plain

        args = _mapped(unwrapped, args)
        kwargs = {key: _mapped(unwrapped, x) for key, x in (kwargs or {}).items()}
        result = func(*args, **kwargs)
        if not all(torch.equal(now, before) for now, before in watched):
            raise RuntimeError(refusal("weights"))
        if func in (Tensor.numpy, Tensor.__array__):
            result.flags.writeable = False
        ours = {_address(x) for x, _ in watched}
        return _mapped(lambda x: x.as_subclass(cls) if _address(x) in ours else x, result)


def _unless_edited(x: Tensor, copy: Tensor, weight: Tensor) -> Tensor:
    if not torch.equal(copy, weight):
        raise RuntimeError(refusal("weights"))
    return x.clone()


# Compiled code cannot run `ReadOnly`. It gets plain copies, which the layer's next call checks.
_library.define("unless_edited(Tensor x, Tensor copy, Tensor weight) -> Tensor")
_library.impl("unless_edited", _unless_edited, "CompositeExplicitAutograd")
_library.impl("unless_edited", lambda x, *_: x.clone(), "Meta")
torch.library.register_autograd(
    "cover_fast::unless_edited", lambda _ctx, grad: (grad, None, None), lib=_library
)


def _address(x: Tensor) -> int | None:
    is_plain = type(x) is Tensor and x.layout == torch.strided
    return x.untyped_storage().data_ptr() if is_plain else None


def _mapped(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(_mapped(change, x) for x in value)
    return value


class ReadOnlyConv(nn.Conv1d):
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        channels, _, taps = weight.shape
        super().__init__(channels, channels, taps, padding=taps // 2, device="meta")
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.bias = nn.Parameter(bias, requires_grad=False)
        self._is_sealed = True

    def __setattr__(self, name: str, value: Any) -> None:
        if "_is_sealed" in vars(self) and name != "training":
            raise AttributeError(refusal("convolutions"))
        super().__setattr__(name, value)


class ReadOnlyConvolutions(Convolutions):
    def __init__(self, convs: Iterable[nn.Module] = ()) -> None:
        super().__init__()
        super().extend(convs)

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError(refusal("convolutions"))

    __setitem__ = __delitem__ = append = extend = insert = _refuse  # type: ignore[assignment]
