"""Joey NMT with CoveR as its recurrent encoder. It takes Joey's own arguments:

    python examples/joey.py train examples/joey.yaml
    python examples/joey.py translate examples/joey.yaml < sentences.en

In a checkout of Joey, change `nn.LSTM` to `cover_fast.CoveREncoder` in `joeynmt/encoders.py`. This
script makes that change from outside, for a Joey that pip has installed.
"""

from types import SimpleNamespace

from joeynmt import encoders
from joeynmt.__main__ import main
from torch import nn

import cover_fast

encoders.nn = SimpleNamespace(**vars(nn) | {"LSTM": cover_fast.CoveREncoder})

if __name__ == "__main__":
    main()
