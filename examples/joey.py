"""Joey NMT with CoveR as its recurrent encoder. It takes Joey's own arguments:

    python examples/joey.py train examples/joey.yaml
    python examples/joey.py translate examples/joey.yaml < sentences.en

In a checkout of Joey, change `nn.LSTM` to `cover_fast.CoveREncoder` in `joeynmt/encoders.py`, and
give the convolutions a lower learning rate in `joeynmt/builders.py`. This script makes both changes
from outside, for a Joey that pip has installed.
"""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from joeynmt import builders, encoders, training
from joeynmt.__main__ import main
from torch import nn, optim

import cover_fast


def build_optimizer(cfg: dict[str, Any], parameters: Iterable[nn.Parameter]) -> optim.Optimizer:
    """The convolutions' weights, which alone have three dimensions, get a tenth of the rate."""
    weights = list(parameters)
    others = {"params": [w for w in weights if w.dim() != 3]}
    convs = {"params": [w for w in weights if w.dim() == 3], "lr": cfg["learning_rate"] / 10}
    return builders.build_optimizer(cfg, [others, convs])


encoders.nn = SimpleNamespace(**vars(nn) | {"LSTM": cover_fast.CoveREncoder})
training.build_optimizer = build_optimizer

if __name__ == "__main__":
    main()
