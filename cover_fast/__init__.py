"""CoveR, a convolutional-over-recurrent translation model, on fused kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from cover_fast._version import __version__
from cover_fast.config import ModelConfig
from cover_fast.system.backend import use_backend
from cover_fast.system.processes import uninterrupted
from cover_fast.system.runtime import beyond_runtime

if TYPE_CHECKING:
    from cover_fast import ops
    from cover_fast.decoding.engine import Engine
    from cover_fast.decoding.hypothesis import Hypothesis
    from cover_fast.evaluation.attention import attention_spread, plot_attention
    from cover_fast.evaluation.scores import evaluate
    from cover_fast.frozen.freezing import freeze
    from cover_fast.model.attention import AdditiveAttention
    from cover_fast.model.conv import ConvStack
    from cover_fast.model.encoder import CoveREncoder
    from cover_fast.model.gru import GRU
    from cover_fast.model.lstm import LSTM
    from cover_fast.model.seq2seq import Seq2Seq
    from cover_fast.store import load_model, save_model
    from cover_fast.store.shortlist import Shortlist
    from cover_fast.swapping.accelerating import accelerate
    from cover_fast.swapping.restoring import restore
    from cover_fast.training.config import TrainingConfig
    from cover_fast.training.run import train
    from cover_fast.translation.translator import Translation, Translator

# Imported on first use, so that the layers need nothing but torch, and translating needs no torch.
_LAZY = {
    "AdditiveAttention": "model.attention",
    "ConvStack": "model.conv",
    "CoveREncoder": "model.encoder",
    "Engine": "decoding.engine",
    "GRU": "model.gru",
    "Hypothesis": "decoding.hypothesis",
    "LSTM": "model.lstm",
    "Seq2Seq": "model.seq2seq",
    "Shortlist": "store.shortlist",
    "TrainingConfig": "training.config",
    "Translation": "translation.translator",
    "Translator": "translation.translator",
    "accelerate": "swapping.accelerating",
    "attention_spread": "evaluation.attention",
    "evaluate": "evaluation.scores",
    "freeze": "frozen.freezing",
    "load_model": "store",
    "plot_attention": "evaluation.attention",
    "restore": "swapping.restoring",
    "save_model": "store",
    "train": "training.run",
}

__all__ = [
    "GRU",
    "LSTM",
    "AdditiveAttention",
    "ConvStack",
    "CoveREncoder",
    "Engine",
    "Hypothesis",
    "ModelConfig",
    "Seq2Seq",
    "Shortlist",
    "TrainingConfig",
    "Translation",
    "Translator",
    "__version__",
    "accelerate",
    "attention_spread",
    "evaluate",
    "freeze",
    "load_model",
    "ops",
    "plot_attention",
    "restore",
    "save_model",
    "train",
    "use_backend",
]


def __getattr__(name: str) -> Any:
    if name == "ops":
        with beyond_runtime(f"{__name__}.ops"):
            return importlib.import_module(f"{__name__}.ops")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with uninterrupted, beyond_runtime(f"{__name__}.{name}"):
        module = importlib.import_module(f"{__name__}.{_LAZY[name]}")
    value = globals()[name] = getattr(module, name)
    return value


def __dir__() -> list[str]:
    return __all__
