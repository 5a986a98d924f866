"""What a run of the benchmarks has measured, and the tables that it ends with."""

import platform
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import torch

from cover_fast.evaluation.tables import markdown
from cover_fast.experiments.paper import SpeedTable
from cover_fast.experiments.timing import Timing
from cover_fast.ops import status

LEGEND = (
    'A time is a median, ± half the interquartile range. "Over X" is the time of X divided by '
    'ours, so above 1 we are faster. "Stock" is the same model in plain PyTorch. A "floor" is the '
    'least time in which this machine could take the matrix products alone, and "Floors" is our '
    "time divided by it."
)


@dataclass
class Row:
    """Our time beside each rival's, and anything else worth a column."""

    table: str
    name: str
    ours: Timing | None = None
    rivals: dict[str, Timing] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    def cells(self) -> dict[str, str]:
        cells = {self.table: self.name}
        if self.ours is not None:
            cells["Ours, ms"] = milliseconds(self.ours)
            for name, timing in self.rivals.items():
                cells[f"{name}, ms"] = milliseconds(timing)
                cells[f"Over {name}"] = f"{timing.median / self.ours.median:.2f}x"
        return cells | self.notes

    def add_floor(self, seconds: float) -> None:
        if self.ours is not None:
            self.notes["Floor, ms"] = f"{seconds * 1e3:.{2 if seconds < 0.01 else 1}f}"
            self.notes["Floors"] = f"{self.ours.median / seconds:.2f}"


@dataclass
class Report:
    rows: list[Row] = field(default_factory=list)
    captions: dict[str, str] = field(default_factory=dict)  # by table: what it measures
    paper: SpeedTable | None = None

    def sections(self) -> Iterator[str]:
        if self.rows or self.paper:
            yield textwrap.fill(f"{machine()}. {LEGEND}", 100)
        tables = list(dict.fromkeys(row.table for row in self.rows))
        ordered = sorted(self.rows, key=lambda row: tables.index(row.table))
        for table, rows in groupby(ordered, key=lambda row: row.table):
            if table in self.captions:
                yield textwrap.fill(self.captions[table], 100)
            yield markdown([row.cells() for row in rows])
        if self.paper:
            yield str(self.paper)


def milliseconds(timing: Timing) -> str:
    value = timing.median * 1e3
    digits = f"{value:.0f}" if value >= 100 else f"{value:#.3g}"
    return f"{digits} ±{timing.spread / timing.median:.0%}"


def machine() -> str:
    cpuinfo, name = Path("/proc/cpuinfo"), platform.machine()
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            name = line.partition(":")[2].strip()
    isa = status.report()[0]["detail"]
    return f"{name} ({isa}), {torch.get_num_threads()} threads, torch {torch.__version__}"
