"""The decoder's training loss, from ops that each have a backward pass of their own.

They work on packed rows, as in a `PackedSequence`: sentences are sorted longest first, and step t
is the next `sizes[t]` rows. So padding is never computed, and finished sentences drop out.
"""

from cover_fast.ops.fused_loss.dense import linear
from cover_fast.ops.fused_loss.loss import Attention, DecoderParts, summed_loss
from cover_fast.ops.fused_loss.lstm import LstmWeights
from cover_fast.ops.fused_loss.primitives import Primitives, primitives_for

__all__ = [
    "Attention",
    "DecoderParts",
    "LstmWeights",
    "Primitives",
    "linear",
    "primitives_for",
    "summed_loss",
]
