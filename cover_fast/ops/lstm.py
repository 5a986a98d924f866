"""An `nn.LSTM` run on a `PackedSequence` through the CPU kernels.

PyTorch's own path for packed input takes a weight gradient at every step.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from cover_fast.ops.recurrent import LstmWeights, Primitives, lstm_layer

State = tuple[Tensor, Tensor]


def run_packed(
    primitives: Primitives, lstm: nn.LSTM, packed: PackedSequence, hx: State
) -> tuple[PackedSequence, State]:
    x, sizes = packed.data, packed.batch_sizes.tolist()
    lstm.check_forward_args(x, hx, packed.batch_sizes)
    h_0, c_0 = lstm.permute_hidden(hx, packed.sorted_indices)
    backwards = _reversal(packed.batch_sizes) if lstm.bidirectional else None

    last_h: list[Tensor] = []
    last_c: list[Tensor] = []
    for layer in range(lstm.num_layers):
        x = F.dropout(x, lstm.dropout, lstm.training) if layer else x
        outputs = []
        for suffix, order in [("", None), ("_reverse", backwards)][: 1 + lstm.bidirectional]:
            weights, i = _weights(lstm, f"l{layer}{suffix}"), len(last_h)
            y, h, c = lstm_layer(primitives, sizes, _reorder(x, order), h_0[i], c_0[i], weights)
            outputs.append(_reorder(y, order))
            last_h.append(h)
            last_c.append(c)
        x = torch.cat(outputs, dim=1)
    state = lstm.permute_hidden((torch.stack(last_h), torch.stack(last_c)), packed.unsorted_indices)
    return packed._replace(data=x), state


def _weights(lstm: nn.LSTM, layer: str) -> LstmWeights:
    weight_ih, weight_hh = getattr(lstm, f"weight_ih_{layer}"), getattr(lstm, f"weight_hh_{layer}")
    if not lstm.bias:
        return LstmWeights(weight_ih, weight_hh, weight_hh.new_zeros(len(weight_hh)))
    bias = getattr(lstm, f"bias_ih_{layer}") + getattr(lstm, f"bias_hh_{layer}")
    return LstmWeights(weight_ih, weight_hh, bias)


def _reorder(x: Tensor, order: Tensor | None) -> Tensor:
    return x if order is None else x.index_select(0, order)


def _reversal(sizes: Tensor) -> Tensor:
    """The order of packed rows in which every sentence runs backwards. It is its own inverse."""
    present = torch.arange(int(sizes[0])) < sizes[:, None]  # [T, B]
    step, sentence = present.nonzero(as_tuple=True)
    starts = sizes.cumsum(0) - sizes
    return starts[present.sum(0)[sentence] - 1 - step] + sentence
