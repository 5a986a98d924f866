"""`nn.Dropout` on our kernel."""

import torch
from torch import Tensor, nn

from cover_fast.ops.dropout import dropout


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and self.training:
            return dropout(input, self.p)
        return nn.functional.dropout(input, self.p, self.training)
