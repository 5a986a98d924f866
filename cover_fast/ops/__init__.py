"""The ops that CoveR adds to an LSTM, each a fused kernel over a plain PyTorch reference."""

from cover_fast.ops import flops, libraries
from cover_fast.ops.attention import additive_attention
from cover_fast.ops.conv import conv_stack
from cover_fast.ops.scores import additive_scores

__all__ = ["additive_attention", "additive_scores", "conv_stack"]

# A counter copies the formulas when it is made, so the first call of an op would be too late.
libraries.on_load(flops.register_formulas)
