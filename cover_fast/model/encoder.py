"""The convolutional-over-recurrent encoder."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from cover_fast.model.conv import Convolutions, describe
from cover_fast.model.conv_options import StoresOptions
from cover_fast.model.exporting import listed_pair
from cover_fast.model.lstm import LSTM
from cover_fast.model.recurrent import Input, Lengths
from cover_fast.ops.cells import State
from cover_fast.ops.packing import Packing

# The arguments of `nn.LSTM`, which it keeps as attributes.
_OPTIONS = (
    "input_size",
    "hidden_size",
    "num_layers",
    "bias",
    "batch_first",
    "dropout",
    "bidirectional",
    "proj_size",
)


class CoveREncoder(LSTM, StoresOptions):
    """An `nn.LSTM` with residual convolutions over its outputs.

    It takes `nn.LSTM`'s arguments, and then the number of convolutions, their odd width and their
    activation (`relu`, `tanh` or `sigmoid`). Its state dict is `nn.LSTM`'s plus entries under
    `convs`. Three convolutions of width 3 about triple the parameters of a bidirectional LSTM of
    one layer. They change the output alone, and not `h_n`.

    The convolutions look ahead, so a padded batch needs `lengths` or packing, and a sequence must
    be fed whole. With `causal` they look only back, as a language model needs, and a sequence can
    be fed in chunks. `c_n` then has their last inputs as further layers.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        conv_layers: int = 3,
        kernel_size: int = 3,
        activation: str = "relu",
        causal: bool = False,
    ) -> None:
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        options = (num_layers, bias, batch_first, dropout, bidirectional, proj_size)
        super().__init__(input_size, hidden_size, *options, **factory)
        convs = convolutions_for(self, conv_layers, kernel_size, activation, causal)
        self._put_on_top(convs, activation, causal)

    def _put_on_top(self, convs: Convolutions, activation: str, causal: bool) -> None:
        self.activation = activation
        self.causal = causal
        self.output_size = _output_size(self)
        self.convs = convs

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"causal": False} | state)  # which older pickles lack

    @classmethod
    def from_lstm(
        cls,
        lstm: nn.LSTM,
        *,
        conv_layers: int = 3,
        kernel_size: int = 3,
        activation: str = "relu",
        causal: bool = False,
    ) -> Self:
        """A copy of a trained `lstm`, under convolutions that add almost nothing at first.

        Its output starts within 1% of the LSTM's, so training goes on from where it was. The copy
        has the LSTM's options, device, dtype and mode, and weights that were frozen stay frozen.
        """
        if not isinstance(lstm, nn.LSTM):
            raise TypeError(f"lstm must be an nn.LSTM, got {type(lstm).__name__}")
        if isinstance(lstm, CoveREncoder) and len(lstm.convs):
            raise ValueError("lstm already has convolutions, which the copy would lose")
        like: Any = lstm.weight_hh_l0
        encoder = cls(
            **{name: getattr(lstm, name) for name in _OPTIONS},
            device=like.device,
            dtype=like.dtype,
            conv_layers=conv_layers,
            kernel_size=kernel_size,
            activation=activation,
            causal=causal,
        )
        copies = dict(encoder.named_parameters(recurse=False))
        with torch.no_grad():
            # Pruning and the older weight norms bring their weight up to date only in a call.
            if copies.keys() & vars(lstm).keys():
                lstm(like.new_zeros(1, lstm.input_size))
            for name, copy in copies.items():
                weight = getattr(lstm, name)
                copy.copy_(weight)
                copy.requires_grad_(weight.requires_grad or not isinstance(weight, nn.Parameter))
        encoder.convs.start_near_identity(activation)
        return encoder.train(lstm.training)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if hasattr(self, "convs"):  # nn.LSTM's constructor comes here before they exist
            self.convs.reset_parameters()

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {describe(self.activation, self.causal)}"

    def forward(
        self, input: Input, hx: State | None = None, lengths: Lengths = None
    ) -> tuple[Any, State]:
        """Takes and returns what `cover_fast.LSTM` does."""
        input, states, lengths = self._checked(input, hx, lengths)
        if self._has_kernel(input) and not self.causal:  # the convolutions take its packed rows too
            batch = Packing(input, lengths, self.batch_first)
            rows, (h, c) = self._on_rows(batch, states, on_kernel=True)
            output = batch.unpack(self.convs.on_rows(rows, batch.lengths, self.activation))
            return output.contiguous() if isinstance(output, Tensor) else output, (h, c)
        states, past = self._part_from_past(states)
        output, state = super().forward(input, states, lengths)
        if isinstance(output, PackedSequence):
            return self._convolve_packed(output, state, past)
        return self._convolve_padded(output, state, past, lengths)

    def _scripted_padded(
        self, input: Tensor, hx: State | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, State]:
        states, past = self._part_from_past(listed_pair(hx))
        output, last = self._graph_on_padded(input, states, lengths)
        if lengths is not None:
            lengths = lengths.reshape(-1).to(input.device).clamp(0, self._as_batch(input).size(1))
        return self._convolve_padded(output, (last[0], last[1]), past, lengths)

    def _scripted_packed(
        self, input: PackedSequence, hx: State | None = None
    ) -> tuple[PackedSequence, State]:
        states, past = self._part_from_past(listed_pair(hx))
        output, last = self._graph_on_packed(input, states)
        return self._convolve_packed(output, (last[0], last[1]), past)

    def _part_from_past(
        self, states: list[Tensor] | None
    ) -> tuple[list[Tensor] | None, Tensor | None]:
        """The LSTM's own states, and what causal convolutions have appended to c."""
        if states is None or not self.causal or states[1].dim() < 2:
            return states, None
        c, height = states[1], self.num_layers + self.convs.past_rows()
        if c.size(0) != height and c.size(0) != self.num_layers:
            return states, None
        # With no branch on which of the two it is, since a trace would keep only one.
        c = torch.cat([c, torch.zeros_like(c[:1]).repeat_interleave(height, 0)])
        return [states[0], c[: self.num_layers]], c[self.num_layers : height]

    def _convolve_padded(
        self, output: Tensor, state: State, past: Tensor | None, lengths: Tensor | None
    ) -> tuple[Tensor, State]:
        if past is not None and output.dim() == 2:
            past = past[:, None]
        y, past = self._convolve(self._as_batch(output), past, lengths)
        if past is not None and output.dim() == 2:
            past = past[:, 0]
        return self._as_given(y, output).contiguous(), _with_past(state, past)

    def _convolve_packed(
        self, output: PackedSequence, state: State, past: Tensor | None
    ) -> tuple[PackedSequence, State]:
        if len(self.convs) == 0:
            return output, state
        rows, batch_sizes, order, ranks = output
        x, lengths = pad_packed_sequence(PackedSequence(rows, batch_sizes, None, None), True)
        y, past = self._convolve(x, _reordered(past, order), lengths)
        rows, batch_sizes, _, _ = pack_padded_sequence(y, lengths, batch_first=True)
        return PackedSequence(rows, batch_sizes, order, ranks), _with_past(
            state, _reordered(past, ranks)
        )

    def _convolve(
        self, x: Tensor, past: Tensor | None, lengths: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """On [B, T, C]. The past is as wide as c, which is wider than a projection's output."""
        if not self.causal:
            return self.convs(x, lengths, self.activation), None
        if past is not None:
            past = past[:, :, : self.output_size]
        y, last = self.convs.stream(x, past, lengths, self.activation)
        return y, F.pad(last, (0, self.hidden_size - self.output_size))


def _reordered(past: Tensor | None, order: Tensor | None) -> Tensor | None:
    if past is None or order is None:
        return past
    return past.index_select(1, order)


def _with_past(state: State, past: Tensor | None) -> State:
    if past is None:
        return state
    return state[0], torch.cat([state[1], past.to(state[1].dtype)])


def convolutions_for(
    lstm: nn.LSTM, layers: int, kernel_size: int, activation: str, causal: bool
) -> Convolutions:
    """New convolutions that fit the outputs of `lstm`, on its device and in its dtype."""
    if causal and lstm.bidirectional:
        raise ValueError(
            "causal=True needs bidirectional=False: the reverse LSTM sees later inputs"
        )
    like: Any = lstm.weight_hh_l0
    return Convolutions.build(
        _output_size(lstm), layers, kernel_size, activation, device=like.device, dtype=like.dtype
    )


def _output_size(lstm: nn.LSTM) -> int:
    return (lstm.proj_size or lstm.hidden_size) * (2 if lstm.bidirectional else 1)
