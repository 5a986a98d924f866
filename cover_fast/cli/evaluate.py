"""`cover-fast evaluate` and `cover-fast plot`."""

from itertools import islice
from pathlib import Path

import click

import cover_fast
from cover_fast.cli import options
from cover_fast.cli.options import PATH, show
from cover_fast.corpus.lines import name_of, read_parallel
from cover_fast.evaluation import DEFAULT_METRICS, METRICS


@click.command()
@click.argument("hypotheses", nargs=-1, required=True, metavar="HYP...")
@options.repeated("--reference", required=True, metavar="REF", help="Give it again for several.")
@click.option("--source", metavar="SRC", help="For BLEU and output length by source length.")
@options.repeated(
    "--metrics", metavar="NAME...", help=f"Any of {', '.join(METRICS)}; by default the first two."
)
@click.option(
    "--tokenize",
    metavar="NAME",
    help="One of sacreBLEU's tokenizers; by default 13a, zh or char, to suit REF.",
)
@options.encoding
@options.as_json
def evaluate(
    hypotheses: tuple[str, ...],
    reference: list[str],
    source: str | None,
    metrics: list[str] | None,
    tokenize: str | None,
    encoding: str,
    as_json: bool,
) -> None:
    """Print scores such as BLEU, with output length and significance.

    Of several files of hypotheses, the others are tested against the first.
    """
    from cover_fast.evaluation.scores import MAX_LINES

    paths = list(dict.fromkeys([*reference, *hypotheses, *filter(None, [source])]))
    rows = list(islice(read_parallel(paths, encoding), MAX_LINES + 1))
    lines = {path: [row[i] for row in rows] for i, path in enumerate(paths)}
    result = cover_fast.evaluate(
        {name_of(path): lines[path] for path in hypotheses},
        [lines[path] for path in reference],
        sources=lines[source] if source else None,
        metrics=",".join(metrics or DEFAULT_METRICS).lower().split(","),
        tokenize=tokenize,
    )
    show(result.as_json() if as_json else str(result))


@click.command()
@click.argument("sentence")
@click.option(
    "--output", type=PATH, required=True, metavar="FILE", help="A .png, .svg or .pdf file."
)
@options.repeated(
    "--model", type=PATH, metavar="DIR...", help="By default the bundled en-de model."
)
@click.option("--beam-size", type=int, help="As for translate.")
@options.device
def plot(
    sentence: str, output: Path, model: list[Path] | None, beam_size: int | None, device: str
) -> None:
    """Draw each model's attention for a sentence, and print how evenly it is spread."""
    from cover_fast.evaluation import attention
    from cover_fast.store import BUNDLED_MODEL

    attention.check_figure_path(output)
    folders = {str(folder): folder for folder in model or ()} or {"en-de": BUNDLED_MODEL}
    found = {}
    for name, folder in folders.items():
        search = cover_fast.Translator.load(folder, device=device).search
        [[found[name]]] = search([sentence], beam_size=beam_size, return_attention=True)
    attention.save_figure(attention.plot_attention(found), output)
    for name, translation in found.items():
        show(f"{name}\t{attention.attention_spread([translation])}\t{translation.text}")
