"""The ops of the fast training pass, each with a backward pass of its own.

They work on packed rows, as in a `PackedSequence`: sentences are sorted longest first, and step t
is the next `sizes[t]` rows. So padding is never computed, and finished sentences drop out.
"""

from cover_fast.ops.recurrent.decoder import attention_decoder
from cover_fast.ops.recurrent.dense import linear, summed_cross_entropy
from cover_fast.ops.recurrent.lstm import LstmWeights, lstm_layer
from cover_fast.ops.recurrent.primitives import Primitives, primitives_for

__all__ = [
    "LstmWeights",
    "Primitives",
    "attention_decoder",
    "linear",
    "lstm_layer",
    "primitives_for",
    "summed_cross_entropy",
]
