"""What a state dict says of its convolutions, beyond what the weights' shapes show.

It is one small tensor of floats: whether they are causal, and then a one for their activation among
zeros. So safetensors takes it, and any average of like checkpoints is the same tensor again.
"""

from collections.abc import MutableMapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cover_fast.config import ACTIVATIONS, CONV_OPTIONS_KEY


class ConvOptions(NamedTuple):
    activation: str
    causal: bool

    def __str__(self) -> str:
        return f"activation={self.activation!r}, causal={self.causal}"

    def tensor(self, device: torch.device | str) -> Tensor:
        flags = [self.causal, *(self.activation == name for name in ACTIVATIONS)]
        return torch.tensor(flags, dtype=torch.float32, device=device)


def pop_options(state_dict: MutableMapping[str, Any], prefix: str) -> ConvOptions | None:
    """None if they are not there, as in release 0.1, or if noise or zeros have overwritten them."""
    stored = state_dict.pop(prefix + CONV_OPTIONS_KEY, None)
    if not isinstance(stored, Tensor) or stored.is_meta or stored.shape != (1 + len(ACTIVATIONS),):
        return None
    flags = stored.cpu().float()
    total = float(flags[1:].sum())
    for options in (ConvOptions(x, causal) for x in ACTIVATIONS for causal in (False, True)):
        if torch.allclose(flags / total, options.tensor("cpu"), atol=0.02):
            return options
    if abs(total - 1) < 0.02 and flags.min() >= 0:
        raise ValueError(
            f"{prefix + CONV_OPTIONS_KEY} mixes several values of activation or causal. Have "
            "checkpoints that differ in them been averaged?"
        )
    return None


def check_options(state_dict: MutableMapping[str, Any], prefix: str, own: ConvOptions) -> None:
    """Takes them out of the state dict."""
    stored = pop_options(state_dict, prefix)
    if stored not in (None, own):
        raise ValueError(
            f"{prefix}convs were saved with {stored}, but this layer has {own}. Build the layer "
            "with those, or load with cover_fast.restore"
        )


class StoresOptions(nn.Module):
    """The base of a trainable layer that has convolutions."""

    activation: str
    causal: bool

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        convs: Any = self.convs
        if len(convs):
            options = ConvOptions(self.activation, bool(self.causal))
            destination[prefix + CONV_OPTIONS_KEY] = options.tensor(convs[0].bias.device)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *others)
        try:
            check_options(state_dict, prefix, ConvOptions(self.activation, bool(self.causal)))
        except ValueError as error:
            error_msgs: list[str] = others[-1]
            error_msgs.append(str(error))
