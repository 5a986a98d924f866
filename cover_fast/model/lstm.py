"""`nn.LSTM` on our kernels. Pickles name this module."""

from torch import nn

from cover_fast.model.exporting import WithPair
from cover_fast.model.recurrent import Recurrent


class LSTM(Recurrent, WithPair, nn.LSTM):
    """`nn.LSTM`, with its arguments, attributes and state dict, on our kernels.

    They serve float32 on the CPU, forward and backward. With `proj_size`, in other dtypes, on a GPU
    and in any export, this is torch's own LSTM. It also takes a padded batch with its `lengths`.
    """
