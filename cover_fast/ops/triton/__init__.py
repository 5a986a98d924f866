"""The Triton library. Importing it registers the ops, under the schemas of csrc/schemas.h.

Widths are compile-time constants, since a model has few and they decide how wide a load can be.
Batch sizes and lengths are run-time values, and offsets have 64 bits.
"""

import torch
import triton

from cover_fast.ops.triton import attention, conv, step

_SCHEMAS = {
    conv.conv_layer: (
        "(Tensor x, Tensor weight, Tensor bias, Tensor? lengths, int activation, bool keep_slope,"
        " bool causal=False) -> (Tensor, Tensor)"
    ),
    conv.conv_layer_backward: (
        "(Tensor grad_y, Tensor slope, Tensor x, Tensor weight, Tensor? lengths,"
        " bool causal=False) -> (Tensor, Tensor, Tensor)"
    ),
    attention.additive_attention: (
        "(Tensor query, Tensor keys, Tensor values, Tensor v, Tensor? mask) -> (Tensor, Tensor)"
    ),
    attention.additive_attention_backward: (
        "(Tensor grad_context, Tensor grad_weights, Tensor weights, Tensor query, Tensor keys,"
        " Tensor values, Tensor v, Tensor? mask, bool query_only)"
        " -> (Tensor, Tensor, Tensor, Tensor)"
    ),
    attention.additive_scores: "(Tensor query, Tensor keys, Tensor v) -> Tensor",
    attention.additive_scores_backward: (
        "(Tensor grad_scores, Tensor query, Tensor keys, Tensor v) -> (Tensor, Tensor, Tensor)"
    ),
    step.step_linear: (
        "(Tensor[] inputs, bool[] inherited, Tensor? parents, Tensor weight, Tensor? bias,"
        " bool tanh, Tensor(a!) out) -> ()"
    ),
    step.step_lstm: (
        "(Tensor[] inputs, bool[] inherited, Tensor? parents, Tensor weight_ih, Tensor weight_hh,"
        " Tensor bias_ih, Tensor bias_hh, Tensor h, Tensor c, Tensor(a!) next_h, Tensor(b!) next_c)"
        " -> ()"
    ),
    step.step_recurrence: (
        "(Tensor input_sums, Tensor weight_hh, Tensor bias_hh, Tensor h, Tensor c,"
        " Tensor(a!) next_h, Tensor(b!) next_c) -> ()"
    ),
}
_OPS = {launcher.__name__: launcher for launcher in _SCHEMAS} | {"conv_layer.bare": conv.conv_layer}

_library = torch.library.Library("cover_fast_triton", "FRAGMENT")
for _name, _launcher in _OPS.items():
    _library.define(_name + _SCHEMAS[_launcher])
    _library.impl(_name, _launcher, "CUDA")
    if triton.knobs.runtime.interpret:
        _library.impl(_name, _launcher, "CPU")
