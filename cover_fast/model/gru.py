"""`nn.GRU` on our kernels. Pickles name this module."""

from torch import nn

from cover_fast.model.exporting import WithTensor
from cover_fast.model.recurrent import Recurrent


class GRU(Recurrent, WithTensor, nn.GRU):
    """`nn.GRU`, with its arguments, attributes and state dict, on our kernels.

    They serve float32 on the CPU, forward and backward. In other dtypes, on a GPU and in any
    export, this is torch's own GRU. It also takes a padded batch with its `lengths`.
    """
