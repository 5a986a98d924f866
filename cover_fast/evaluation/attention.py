"""Attention as heat maps, and as two numbers for how evenly it is spread."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from cover_fast.system.files import StrPath, replacing
from cover_fast.text.tokenizer import readable
from cover_fast.translation.translator import Translation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")
MAX_TOKENS = 200
_CELL_INCHES = 0.24


class Spread(NamedTuple):
    """`entropy` is in nats, a mean over output tokens. `coverage` is a mean over source tokens
    other than the end token: the attention that each gets over all steps, counted up to 1."""

    entropy: float
    coverage: float

    def __str__(self) -> str:
        return f"entropy {self.entropy:.2f}, coverage {self.coverage:.0%}"


def attention_spread(translations: Iterable[Translation]) -> Spread:
    """Over translations from `search(..., return_attention=True)`. Blank ones are left out."""
    found = [translation for translation in translations if translation.text]
    maps = list(map(_map_of, found))
    if not maps:
        raise ValueError("there is no attention to measure: every translation is blank")
    entropy = torch.cat([torch.special.entr(weights).sum(dim=1) for weights in maps])
    # The source of a converted model has no end token.
    ends = (-1 if translation.source_pieces[-1] == "</s>" else None for translation in found)
    words = [weights[:, :end] for weights, end in zip(maps, ends, strict=True)]
    coverage = torch.cat([weights.sum(dim=0).clamp(max=1) for weights in words])
    return Spread(float(entropy.mean()), float(coverage.mean()))


def plot_attention(translations: Mapping[str, Translation]) -> "Figure":
    """A matplotlib figure with a heat map for each name, side by side: the output down, the source
    across. The translations come from `search(..., return_attention=True)`."""
    figure_type = _figure_type()
    maps = [_map_of(translation, name) for name, translation in translations.items()]
    if not maps:
        raise ValueError("there is no translation to plot")
    if (longest := max(max(weights.shape) for weights in maps)) > MAX_TOKENS:
        raise ValueError(f"a plot takes up to {MAX_TOKENS} tokens a side, got {longest}")
    widths = [max(weights.size(1), 8) * _CELL_INCHES + 1.2 for weights in maps]
    height = max(map(len, maps)) * _CELL_INCHES + 1.8
    figure = figure_type(figsize=(sum(widths) + 0.8, height), dpi=120, layout="constrained")
    row = figure.subplots(1, len(maps), squeeze=False, width_ratios=widths)[0]
    for axes, (name, translation), weights in zip(row, translations.items(), maps, strict=True):
        image = axes.imshow(weights.numpy(), cmap="Blues", vmin=0, vmax=1)
        across, down = readable(translation.source_pieces), readable(translation.target_pieces)
        axes.set_xticks(range(len(across)), across, rotation=90, parse_math=False)
        axes.set_yticks(range(len(down)), down, parse_math=False)
        axes.set_title(f"{name}\n{attention_spread([translation])}", size=10, parse_math=False)
        axes.set_anchor("N")
        axes.tick_params(length=0, labelsize=9)
    figure.colorbar(image, ax=row, shrink=0.6, aspect=30)
    return figure


def check_figure_path(path: StrPath) -> str:
    """Its format. This also fails if nothing could be drawn, before any long work."""
    _figure_type()
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in FORMATS:
        raise ValueError(f"{os.fspath(path)}: a plot's name must end in .png, .svg or .pdf")
    return suffix


def save_figure(figure: "Figure", path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path.parent}: no such folder")
    with replacing(path) as draft:
        figure.savefig(draft, format=check_figure_path(path), bbox_inches="tight")


def _figure_type() -> "type[Figure]":
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("plots need matplotlib: pip install matplotlib") from None
    return Figure


def _map_of(translation: Translation, name: str = "a translation") -> Tensor:
    if not translation.text:
        raise ValueError("a blank sentence has no attention")
    if translation.attention is None:
        raise ValueError(
            f"{name} has no attention: its model has none, or return_attention was not set"
        )
    return translation.attention.float()
