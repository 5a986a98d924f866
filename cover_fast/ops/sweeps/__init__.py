"""The ops of the fast training pass, each with a backward pass of its own.

They work on packed rows, as in a `PackedSequence`: sentences are sorted longest first, and step t
is the next `sizes[t]` rows. So padding is never computed, and finished sentences drop out.
"""

from cover_fast.ops.sweeps.decoder import attention_decoder
from cover_fast.ops.sweeps.dense import linear, summed_cross_entropy
from cover_fast.ops.sweeps.lstm import LstmWeights, lstm_layer
from cover_fast.ops.sweeps.toolkit import Toolkit, toolkit_for

__all__ = [
    "LstmWeights",
    "Toolkit",
    "attention_decoder",
    "linear",
    "lstm_layer",
    "summed_cross_entropy",
    "toolkit_for",
]
