"""Tables as Markdown, which also reads well in a terminal."""

from collections.abc import Mapping, Sequence

from tabulate import tabulate


def markdown(rows: Sequence[Mapping[str, object]]) -> str:
    """The keys are the headings, and a row may lack some."""
    cells = [{_escaped(key): _escaped(value) for key, value in row.items()} for row in rows]
    return tabulate(cells, headers="keys", tablefmt="github", disable_numparse=True)


def _escaped(value: object) -> str:
    return str(value).replace("|", r"\|")
