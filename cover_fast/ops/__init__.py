"""The ops that CoveR adds to an LSTM, each a fused kernel over a plain PyTorch reference."""

from cover_fast.ops import flops
from cover_fast.ops.attention import additive_attention
from cover_fast.ops.conv import conv_stack
from cover_fast.ops.scores import additive_scores

__all__ = ["additive_attention", "additive_scores", "conv_stack"]

flops.register_formulas()
