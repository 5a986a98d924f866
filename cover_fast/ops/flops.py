"""What torch's `FlopCounterMode` counts for our ops.

As in torch's own formulas, only products count, a multiplication and an addition are two
operations, and shortcuts such as Winograd's are not subtracted. The formulas receive the shapes of
the ops' tensors.
"""

from math import prod
from typing import Any

from torch.utils.flop_counter import register_flop_formula


def conv_layer(x: Any, weight: Any, *_: Any, **__: Any) -> int:
    return 2 * prod(x[:-1]) * prod(weight)


def conv_layer_backward(_grad_y: Any, _slope: Any, *inputs: Any, **_: Any) -> int:
    return 2 * conv_layer(*inputs)


def additive_attention(query: Any, keys: Any, values: Any, *_: Any, **__: Any) -> int:
    return 2 * prod(query[:2]) * keys[1] * (keys[2] + values[2])


def additive_attention_backward(*arguments: Any, **_: Any) -> int:
    query_only = arguments[-1]
    return (1 if query_only else 2) * additive_attention(*arguments[3:])


def additive_scores(query: Any, keys: Any, *_: Any, **__: Any) -> int:
    return 2 * prod(query) * keys[1]


def additive_scores_backward(_grad_scores: Any, *inputs: Any, **_: Any) -> int:
    return 2 * additive_scores(*inputs)


def recurrent_layer(x: Any, *others: Any, **_: Any) -> int:
    weight_ih, weight_hh = others[3:5]
    return 2 * x[0] * (prod(weight_ih) + prod(weight_hh))


def recurrent_layer_backward(*arguments: Any, **_: Any) -> int:
    x, _lengths, _h_0, weight_ih, weight_hh, _cell, _reverse, for_x, for_weights, _ = arguments[4:]
    weights = (for_x + for_weights) * prod(weight_ih) + (1 + for_weights) * prod(weight_hh)
    return 2 * x[0] * weights


def decoder_steps(*arguments: Any, **_: Any) -> int:
    """Either way, since the backward loop leaves the weights' gradients to later products."""
    weights, keys, values = arguments[3:6]
    rows = arguments[9][0][1]  # of the saved gates
    return 2 * rows * (sum(map(prod, weights)) + keys[1] * (keys[2] + values[2]))


def matmul(out: Any, a: Any, *_: Any, **__: Any) -> int:
    return 2 * prod(out) * a[1]


_FORMULAS = {
    "conv_layer": conv_layer,
    "conv_layer_backward": conv_layer_backward,
    "additive_attention": additive_attention,
    "additive_attention_backward": additive_attention_backward,
    "additive_scores": additive_scores,
    "additive_scores_backward": additive_scores_backward,
    "recurrent_layer": recurrent_layer,
    "recurrent_layer_backward": recurrent_layer_backward,
    "decoder_steps": decoder_steps,
    "decoder_steps_backward": decoder_steps,
    "matmul": matmul,
    "matmul_packed": matmul,
}


def register_formulas(library: Any) -> None:
    for op, formula in _FORMULAS.items():
        if hasattr(library, op):
            register_flop_formula(getattr(library, op))(formula)
