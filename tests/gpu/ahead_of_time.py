"""Compiles what the Triton launchers ask for, for a GPU that need not be there.

A script, since a process that has Triton's interpreter on cannot compile. Its arguments are cases
such as `90:bfloat16:1000`: an architecture, a dtype and a width. For each it prints a line of JSON.
"""

import json
import sys

import torch
from gpu.offline import compile_launches

from cover_fast.config import ACTIVATIONS
from cover_fast.ops.triton import attention, conv, step


def both_ops(dtype, width, batch, steps, *, ragged=True, activation="relu", training=True):
    def empty(*shape, dtype=dtype):
        return torch.empty(shape, dtype=dtype, device="meta")

    x, weight, v = empty(batch, steps, width), empty(width, width, 3), empty(width)
    lengths = empty(batch, dtype=torch.int64) if ragged else None
    mask = empty(batch, steps, dtype=torch.bool) if ragged else None
    conv.conv_layer(x, weight, v, lengths, ACTIVATIONS.index(activation), training)
    conv.conv_layer(x, weight, v, lengths, ACTIVATIONS.index(activation), False)
    attention.additive_scores_backward(attention.additive_scores(x, x, v), x, x, v)
    _, weights = attention.additive_attention(x, x, x, v, mask)
    attention.additive_attention_backward(x, weights, weights, x, x, x, v, mask, not training)
    if training:
        conv.conv_layer_backward(x, x, x, weight, lengths)


def step_ops(dtype, width, rows):
    x, wide = (torch.empty(rows, width, dtype=t, device="meta") for t in (dtype, torch.float32))
    parents, bias = x.new_empty(rows, dtype=torch.int64), x.new_empty(4 * width)
    weights = x.new_empty(4 * width, 2 * width), x.new_empty(4 * width, width), bias, bias
    step.step_lstm([x, x], [False, True], parents, *weights, x, wide, x, wide)
    step.step_recurrence(wide.new_empty(rows, 4 * width), weights[1], bias, x, wide, x, wide)
    weight, bias = x.new_empty(width, 3 * width), x.new_empty(1, width)
    step.step_linear([x] * 3, [True, False, False], parents, weight, bias, True, wide)


def compile_case(architecture, dtype, width, *extras):
    """`tf32` among the extras allows that, and `all` takes every branch and 200 lengths."""
    launches = compile_launches(int(architecture))
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = "tf32" in extras

    def binaries():
        return {launch.binary for launch in launches}

    dtype, width = getattr(torch, dtype), int(width)
    for steps in (5, 200):  # few tokens, and many
        both_ops(dtype, width, 2, steps)
    for rows in (5, 20, 320, 1280):  # each size of tile
        step_ops(dtype, width, rows)
    first = len(binaries())
    for steps in range(1, 201) if "all" in extras else (1, 16, 33, 200):
        both_ops(dtype, width, 1 + steps % 33, steps)
        step_ops(dtype, width, steps * steps)
    again = len(binaries()) - first
    if "all" in extras:
        both_ops(dtype, width, 2, 5, ragged=False, activation="tanh")
        both_ops(dtype, width, 2, 5, activation="sigmoid", training=False)
    kernels = [
        {
            "name": binary.name,
            "shared": binary.metadata.shared,
            "tensor_cores": "mma." in binary.asm["ptx"],
            "dot": "tt.dot" in binary.asm["ttir"],
        }
        for binary in binaries()
    ]
    return {"kernels": kernels, "compiled_again": again}


if __name__ == "__main__":
    for case in sys.argv[1:]:
        print(json.dumps(compile_case(*case.split(":"))))
