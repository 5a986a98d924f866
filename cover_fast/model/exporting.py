"""A recurrent layer in torch's own operators, for TorchScript and for every export.

TorchScript compiles this code, so it keeps to what that understands.

A `PackedSequence` has as many rows as the lengths add up to, which no export can know. So a padded
batch with its lengths runs over the padding too, and each sequence's last h is picked from the
outputs. The reverse direction runs forward, on each sequence reversed within its length.
"""

from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from cover_fast.ops.cells import State
from cover_fast.ops.reference import length_mask, masked, steps_at


class Exportable(nn.RNNBase):
    """Runs on a list of states. `WithPair` and `WithTensor` give TorchScript its signatures."""

    # TorchScript compiles these in the place of `forward`, one for each kind of input.
    __overloads__ = {"forward": ["_scripted_padded", "_scripted_packed"]}  # noqa: RUF012

    @property
    def _overloads(self) -> None:
        """TorchScript compiles every property, and so the two methods that this one names.

        With `torch.jit.export` on them, tracing would script the layer too, hooks and all.
        """
        if torch.jit.is_scripting():
            x = torch.empty(0)
            self._scripted_padded(x)  # type: ignore[operator]
            self._scripted_packed(PackedSequence(x, x, None, None))  # type: ignore[operator]

    def _graph_on_padded(
        self, input: Tensor, given: list[Tensor] | None, lengths: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        x = self._as_batch(input)
        if given is not None and input.dim() == 2:
            given = [state[:, None] for state in given]
        states = self._first_states(x, x.size(0), given)
        if lengths is None:
            self.check_input(x, None)
            options = self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
            y, states = _on_batch(self.mode, x, states, self._weights(), options)
        else:
            y, states = self._masked(
                x, states, lengths.reshape(-1).to(x.device).clamp(0, x.size(1))
            )
        if input.dim() == 2:
            states = [state[:, 0] for state in states]
        return self._time_major(self._as_given(y, input)), states

    def _graph_on_packed(
        self, input: PackedSequence, given: list[Tensor] | None
    ) -> tuple[PackedSequence, list[Tensor]]:
        x, batch_sizes, order, ranks = input
        self.check_input(x, batch_sizes)
        states = _reordered(self._first_states(x, int(batch_sizes[0]), given), order)
        options = self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        y, states = _on_rows(self.mode, x, batch_sizes, states, self._weights(), options)
        return PackedSequence(y, batch_sizes, order, ranks), _reordered(states, ranks)

    def _masked(
        self, x: Tensor, states: list[Tensor], lengths: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        weights, directions = self._weights(), 2 if self.bidirectional else 1
        each = len(weights) // (self.num_layers * directions)
        last: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            if layer > 0 and self.training and self.dropout > 0:
                x = F.dropout(x, self.dropout)
            outputs: list[Tensor] = []
            for direction in range(directions):
                i = layer * directions + direction
                y, ends = self._masked_direction(
                    _reversed(x, lengths) if direction == 1 else x,
                    [state[i : i + 1] for state in states],
                    lengths,
                    weights[i * each : (i + 1) * each],
                )
                outputs.append(_reversed(y, lengths) if direction == 1 else y)
                last.append(ends)
            x = torch.cat(outputs, dim=2)
        return x, [torch.cat([ends[i] for ends in last]) for i in range(len(states))]

    def _masked_direction(
        self, x: Tensor, first: list[Tensor], lengths: Tensor, weights: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        mask = length_mask(lengths, x.size(1))
        x = masked(x, mask)
        if self.mode == "LSTM":
            x, weights[0] = _holding_c(x, weights[0], mask)
        y, last = _on_batch(self.mode, x, first, weights, (self.bias, 1, 0.0, self.training, False))
        every_h = torch.cat([first[0].transpose(0, 1), y], dim=1)
        last[0] = steps_at(every_h, lengths[:, None]).transpose(0, 1)
        return masked(y, mask), last

    def _weights(self) -> list[Tensor]:
        if not torch.jit.is_scripting():
            return list(chain.from_iterable(self.all_weights))
        return self._flat_weights  # type: ignore[return-value]

    def _as_batch(self, x: Tensor) -> Tensor:
        """From the layer's form to [B, T, C]."""
        if x.dim() == 2:
            return x[None]
        return x if self.batch_first else x.transpose(0, 1)

    def _as_given(self, output: Tensor, input: Tensor) -> Tensor:
        """And back, to the form of `input`."""
        if input.dim() == 2:
            return output[0]
        return output if self.batch_first else output.transpose(0, 1)

    def _time_major(self, output: Tensor) -> Tensor:
        """In memory, as torch's output is. A caller's views may rely on that."""
        if self.batch_first and output.dim() == 3:
            return output.transpose(0, 1).contiguous().transpose(0, 1)
        return output.contiguous()

    def _state_shapes(self, batch: list[int]) -> list[list[int]]:
        leading = [self.num_layers * (2 if self.bidirectional else 1)] + batch  # noqa: RUF005
        sizes = [self.hidden_size]
        if self.mode == "LSTM":
            sizes.insert(0, self.proj_size if self.proj_size > 0 else self.hidden_size)
        return [leading + [size] for size in sizes]  # noqa: RUF005

    def _check_states(self, states: list[Tensor], batch: list[int]) -> None:
        for i, expected in enumerate(self._state_shapes(batch)):
            if list(states[i].shape) != expected:
                name = f"hidden[{i}]" if len(states) > 1 else "hidden"
                sizes = ", ".join([str(size) for size in expected])
                raise RuntimeError(f"Expected {name} size ({sizes}), got {list(states[i].shape)}")

    def _first_states(self, like: Tensor, batch: int, given: list[Tensor] | None) -> list[Tensor]:
        if given is None:
            return [like.new_zeros(shape) for shape in self._state_shapes([batch])]
        self._check_states(given, [batch])
        return given


class WithPair(Exportable):
    def _scripted_padded(
        self, input: Tensor, hx: State | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, State]:
        output, last = self._graph_on_padded(input, listed_pair(hx), lengths)
        return output, (last[0], last[1])

    def _scripted_packed(
        self, input: PackedSequence, hx: State | None = None
    ) -> tuple[PackedSequence, State]:
        output, last = self._graph_on_packed(input, listed_pair(hx))
        return output, (last[0], last[1])


class WithTensor(Exportable):
    def _scripted_padded(
        self, input: Tensor, hx: Tensor | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        output, last = self._graph_on_padded(input, _listed(hx), lengths)
        return output, last[0]

    def _scripted_packed(
        self, input: PackedSequence, hx: Tensor | None = None
    ) -> tuple[PackedSequence, Tensor]:
        output, last = self._graph_on_packed(input, _listed(hx))
        return output, last[0]


def listed_pair(hx: State | None) -> list[Tensor] | None:
    if hx is None:
        return None
    return [hx[0], hx[1]]


def _listed(hx: Tensor | None) -> list[Tensor] | None:
    if hx is None:
        return None
    return [hx]


# Whether there are biases, the layers, the dropout, whether to train, and whether to run both ways.
_Options = tuple[bool, int, float, bool, bool]


def _on_batch(
    mode: str, x: Tensor, states: list[Tensor], weights: list[Tensor], options: _Options
) -> tuple[Tensor, list[Tensor]]:
    if mode == "LSTM":
        y, h, c = torch.lstm(x, states, weights, *options, True)
        return y, [h, c]
    y, h = torch.gru(x, states[0], weights, *options, True)
    return y, [h]


def _on_rows(
    mode: str,
    x: Tensor,
    batch_sizes: Tensor,
    states: list[Tensor],
    weights: list[Tensor],
    options: _Options,
) -> tuple[Tensor, list[Tensor]]:
    if mode == "LSTM":
        y, h, c = torch.lstm(x, batch_sizes, states, weights, *options)
        return y, [h, c]
    y, h = torch.gru(x, batch_sizes, states[0], weights, *options)
    return y, [h]


def _holding_c(x: Tensor, weight_ih: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """One more input marks the padding. Its weights close the input gate and open the forget gate,
    so an LSTM's c comes through unchanged."""
    marked = torch.cat([x, (~mask)[:, :, None].to(x.dtype)], dim=2)
    # Enough to saturate a gate whatever h adds, and within float16's range.
    shut = torch.full_like(weight_ih[:, :1].chunk(4)[0], -3e4)
    marker = torch.cat([shut, -shut, torch.zeros_like(shut), torch.zeros_like(shut)])
    return marked, torch.cat([weight_ih, marker], dim=1)


def _reordered(states: list[Tensor], order: Tensor | None) -> list[Tensor]:
    if order is None:
        return states
    return [state.index_select(1, order) for state in states]


def _reversed(x: Tensor, lengths: Tensor) -> Tensor:
    """The padding stays where it is."""
    steps = torch.arange(x.size(1), device=x.device)[None]
    return steps_at(x, torch.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps))
