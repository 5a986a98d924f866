"""`cover-fast evaluate` and `cover-fast plot`."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import cover_fast
from cover_fast.cli.options import Device, Encoding, Json, show
from cover_fast.cli.parameters import Argument, Option
from cover_fast.corpus.lines import DEFAULT_ENCODING, name_of, read_parallel
from cover_fast.evaluation import DEFAULT_METRICS, METRICS


def evaluate(
    hypotheses: Annotated[
        list[str], Argument(metavar="HYP...", help="The others are tested against the first.")
    ],
    reference: Annotated[list[str], Option(metavar="REF", help="Give it again for several.")],
    source: Annotated[str | None, Option(metavar="SRC", help="For BLEU by source length.")] = None,
    metrics: Annotated[
        list[str] | None,
        Option(metavar="NAME...", help=f"Any of {', '.join(METRICS)}; by default the first two."),
    ] = None,
    encoding: Encoding = DEFAULT_ENCODING,
    as_json: Json = False,
) -> None:
    """Print scores such as BLEU, with output length and significance."""
    from cover_fast.evaluation.scores import MAX_LINES

    paths = list(dict.fromkeys([*reference, *hypotheses, *filter(None, [source])]))
    rows = list(islice(read_parallel(paths, encoding), MAX_LINES + 1))
    lines = {path: [row[i] for row in rows] for i, path in enumerate(paths)}
    result = cover_fast.evaluate(
        {name_of(path): lines[path] for path in hypotheses},
        [lines[path] for path in reference],
        sources=lines[source] if source else None,
        metrics=",".join(metrics or DEFAULT_METRICS).lower().split(","),
    )
    show(result.as_json() if as_json else str(result))


def plot(
    sentence: Annotated[str, Argument(help="The sentence to translate.")],
    output: Annotated[Path, Option(metavar="FILE", help="A .png, .svg or .pdf file.")],
    model: Annotated[
        list[Path] | None, Option(metavar="DIR...", help="By default the bundled en-de model.")
    ] = None,
    beam_size: Annotated[int, Option(help="At most 1,000.")] = 5,
    device: Device = "cpu",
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
