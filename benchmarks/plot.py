"""The decoding times as bars."""

from pathlib import Path

from matplotlib.figure import Figure
from report import Report, machine
from workload import sentences_in

from cover_fast.evaluation.attention import save_figure

OURS, THEIRS = "#1f6fb4", "#a8adb3"


def _label(report: Report, mode: str) -> str:
    """With its memory at the paper's size and the bundled model's BLEU, where measured."""
    notes = {row.table: row.notes for row in report.rows if row.name == mode}
    held = notes.get("Loading 183M parameters", {}).get("Held, MB")
    bleu = notes.get("The bundled model", {}).get("BLEU")
    facts = ", ".join(filter(None, [held and f"{held} MB", bleu and f"BLEU {bleu}"]))
    return f"cover_fast, {mode}" + (f" ({facts})" if facts else "")


def _bars(report: Report, batch: int) -> dict[str, tuple[float, str]]:
    """Milliseconds and a colour, by label."""
    bars = {}
    for row in report.rows:
        if row.ours is None or not row.table.lower().endswith(sentences_in(batch).lower()):
            continue
        if "stock" in row.rivals:
            bars[_label(report, row.name)] = row.ours.median * 1e3, OURS
            bars.setdefault("stock PyTorch, float32", (row.rivals["stock"].median * 1e3, THEIRS))
        elif "the peer" in row.rivals:
            bars[row.name] = row.rivals["the peer"].median * 1e3, THEIRS
    return bars


def draw(report: Report, path: str) -> None:
    figure = Figure(figsize=(11, 4.6), dpi=110, layout="constrained")
    latency, throughput = _bars(report, 1), _bars(report, 32)
    labels = sorted(latency.keys() & throughput.keys(), key=lambda label: -latency[label][0])
    panels = {"One sentence at a time": latency, "Batches of 32": throughput}
    for axes, (title, bars) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        times, colours = ([bars[label][i] for label in labels] for i in range(2))
        texts = [f"{time:.0f}" if time >= 100 else f"{time:.3g}" for time in times]
        axes.bar_label(axes.barh(labels, times, color=colours), texts, padding=3)
        axes.set(title=title, xlabel="ms a sentence")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.1)
    work = "183M parameters, 25 tokens in, 21 out, beam 5. BLEU is the bundled model's."
    figure.supxlabel(f"{work} {machine()}", size=9)
    save_figure(figure, Path(path))
