"""The ops of the fast training pass, each with a backward pass of its own.

They work on packed rows, as in a `PackedSequence`: sentences are sorted longest first, and step t
is the next `sizes[t]` rows. So padding is never computed, and finished sentences drop out.
"""

from cover_fast.ops.recurrent.dense import linear
from cover_fast.ops.recurrent.loss import summed_loss
from cover_fast.ops.recurrent.lstm import LstmWeights, lstm_layer
from cover_fast.ops.recurrent.primitives import Primitives, primitives_for

__all__ = [
    "LstmWeights",
    "Primitives",
    "linear",
    "lstm_layer",
    "primitives_for",
    "summed_loss",
]
