"""The table of recurrent cells, in the order of csrc/kernels/simd/cells.h."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from cover_fast.ops import reference

State = tuple[Tensor, Tensor]  # an LSTM's


class Cell(NamedTuple):
    mode: str  # as torch's layer names it
    layer: type[nn.RNNBase]
    single_step: type[nn.RNNCellBase]
    gates: int
    states: int
    step: reference.Step

    def states_of(self, hx: Any) -> list[Tensor]:
        """From torch's form, which is one tensor or a pair."""
        if self.states == 1:
            if not isinstance(hx, Tensor):
                raise TypeError(f"hx must be a tensor, got {type(hx).__name__}")
            return [hx]
        if len(hx) != 2 or not (isinstance(hx[0], Tensor) and isinstance(hx[1], Tensor)):
            raise TypeError(f"hx must be a pair of tensors (h_0, c_0), got {type(hx).__name__}")
        return [hx[0], hx[1]]

    def hx_of(self, states: Sequence[Tensor]) -> Any:
        return states[0] if self.states == 1 else (states[0], states[1])


CELLS = (
    Cell("LSTM", nn.LSTM, nn.LSTMCell, gates=4, states=2, step=reference.lstm_step),
    Cell("GRU", nn.GRU, nn.GRUCell, gates=3, states=1, step=reference.gru_step),
)
CELL_NUMBERS = {cell.mode: number for number, cell in enumerate(CELLS)}


def cell_of(layer: nn.Module) -> Cell | None:
    return next((x for x in CELLS if isinstance(layer, x.layer | x.single_step)), None)
