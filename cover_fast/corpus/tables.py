"""Pairs from TSV and CSV files."""

import csv
import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from cover_fast.corpus.choice import choose
from cover_fast.corpus.columns import Pair, Reading, columns_of, reading, take_sample
from cover_fast.corpus.headers import find_header
from cover_fast.corpus.lines import (
    MAX_LINE_BYTES,
    TextFile,
    as_lines,
    name_of,
    read_lines,
    refuse_xml,
)
from cover_fast.system.files import StrPath

Row = tuple[int, list[str]]  # the number of its first line, and its cells

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_NUMBER = re.compile(r"[-+\d.,eE]*")
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas"}

log = logging.getLogger(__name__)


def read_tsv(path: StrPath, encoding: str, languages: Sequence[str] | None) -> Reading:
    lines = read_lines(path, encoding)
    sample = take_sample(lines, len)
    refuse_xml(next(filter(str.strip, sample), ""), path)
    return _read(chain(sample, lines), "\t", name_of(path), languages)


def read_csv(path: StrPath, encoding: str, languages: Sequence[str] | None) -> Reading:
    lines, separator = _open_csv(path, encoding)
    return _read(lines, separator, name_of(path), languages)


def read_csv_rows(path: StrPath, encoding: str) -> Iterator[Row]:
    lines, separator = _open_csv(path, encoding)
    return _rows(lines, separator, name_of(path), None)


def _open_csv(path: StrPath, encoding: str) -> tuple[Iterator[str], str]:
    """Its lines and its separator."""
    text = TextFile(path, encoding, newline=None)  # a CR ends a row on old Macs
    lines = as_lines(text.parts(), name_of(path))
    sample = take_sample(lines, len)
    return chain(sample, lines), _separator(sample, name_of(path))


def _rows(
    lines: Iterator[str], separator: str, file: str, languages: Sequence[str] | None
) -> Iterator[Row]:
    return _tsv_rows(lines, languages) if separator == "\t" else _csv_rows(lines, separator, file)


def _tsv_rows(lines: Iterator[str], languages: Sequence[str] | None) -> Iterator[Row]:
    """Quotes are text, unless the header or every cell has them, or inner ones are doubled."""
    sample = take_sample(lines, len)
    rows = [[cell.strip() for cell in line.split("\t")] for line in sample if "\t" in line.strip()]
    header = find_header([[cell.strip('"') for cell in row] for row in rows], languages)
    telling = rows[header.start : header.start + 1] if header else rows
    written = [cell for row in telling for cell in row if not _NUMBER.fullmatch(cell)]
    is_quoted = bool(written) and all(map(_QUOTED.fullmatch, written))
    for number, line in enumerate(chain(sample, lines), start=1):
        cells = line.split("\t")
        yield number, [_unquote(cell, is_quoted) for cell in cells] if '"' in line else cells


def _unquote(cell: str, is_quoted: bool) -> str:
    if (is_quoted or '""' in cell[1:-1]) and _QUOTED.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return cell


def _csv_rows(lines: Iterable[str], separator: str, file: str) -> Iterator[Row]:
    number, size = 1, 0  # of the row that is being read

    def limited() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if size + len(line) > MAX_LINE_BYTES:
                raise ValueError(
                    f"{file}, line {number}: starts a row that is longer than the limit of 1 MB"
                )
            size += len(line) + 1
            yield f"{line}\n"

    reader = csv.reader(limited(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield number, cells
            number, size = reader.line_num + 1, 0
    except csv.Error as error:
        raise ValueError(
            f"{file}, line {number}: not valid CSV ({error}). A cell that starts with a quote "
            "must end with one, and have those within it doubled"
        ) from None


def _separator(lines: list[str], file: str) -> str:
    """The one that finds a header, or else the most rows of one width."""
    fits = {separator: _fit(lines, separator) for separator in _SEPARATORS}
    best = [separator for separator, fit in fits.items() if fit == max(fits.values())]
    if not any(fits.values()):
        return ","
    if best == [";", ","]:  # in prose a space follows, and in a number a digit
        text = "\n".join(lines)
        best = [x for x in best if re.search(rf"(?<!\d){x}(?! )|{x}(?![ \d])", text)]
        if len(best) != 1:
            raise ValueError(
                f"{file}: either commas or semicolons may separate its cells; "
                "add a header, such as source,target or source;target"
            )
    return best[0]


def _fit(lines: list[str], separator: str) -> float:
    rows: list[list[str]] = []
    with suppress(ValueError):  # the sample may end within a cell
        for _, cells in _rows(iter(lines), separator, "", None):
            rows.append([cell.strip() for cell in cells])
    rows = [cells for cells in rows if len(cells) > 1 and any(cells)]
    return math.inf if find_header(rows, None) else max(Counter(map(len, rows)).values(), default=0)


def _read(
    lines: Iterator[str], separator: str, file: str, languages: Sequence[str] | None
) -> Reading:
    rows = _rows(lines, separator, file, languages)
    sample = take_sample(rows, lambda row: len(separator.join(row[1])))
    filled = [(n, [x.strip() for x in cells]) for n, cells in sample if any(map(str.strip, cells))]
    places = find_header([cells for _, cells in filled], languages)
    header, data = [filled[i][1] for i in places], [cells for _, cells in filled[places.stop :]]
    start = filled[places[-1]][0] if places else 0

    columns = columns_of(data, header)
    sides = choose(columns, languages, file) if len(columns) > 1 else columns_of([["", ""]])
    source, target = (column.place for column in sides)
    names = {(row[source], row[target]) for row in header if len(row) > max(source, target)}
    width = max(map(len, header), default=0) or _commonest(map(len, data))

    def pairs() -> Iterator[Pair]:
        warned = False
        for number, cells in chain((row for row in sample if row[0] > start), rows):
            if len(cells) > width and not warned and any(map(str.strip, cells[width:])):
                excess = f"{file}, line {number}: has {len(cells)} cells, in a table of {width}"
                if separator != "\t":
                    raise ValueError(
                        f"{excess}; a cell with {separator!r} must be in double quotes"
                    )
                log.warning("%s; a tab within a sentence cuts it short", excess)
                warned = True
            if len(cells) > source and len(cells) > target:
                pair = cells[source], cells[target]
                stripped = pair[0].strip(), pair[1].strip()
                if stripped[::-1] in names and stripped not in names:
                    raise ValueError(
                        f"{file}, line {number}: repeats the header with its sides exchanged; "
                        "give the files that were joined here the same order of columns"
                    )
                # Files that were joined repeat their header.
                yield ("", "") if stripped in names else pair
            elif any(map(str.strip, cells)):
                raise ValueError(f"{file}, line {number}: {_lacks(separator, len(columns))}")
            else:
                yield "", ""

    return reading(pairs(), sides)


def _commonest(widths: Iterable[int]) -> int:
    counts = Counter(width for width in widths if width > 1)
    return min(counts, key=lambda width: (-counts[width], width), default=2)


def _lacks(separator: str, columns: int) -> str:
    message = f"needs a source and a target, between {_SEPARATORS[separator]}"
    if columns < 2 and separator == "\t":
        return (
            f"{message}. In a word list such as `cat K AE1 T`, replace the spaces after each word "
            "with a tab. Other forms are known by a name that ends in .csv, .json, .jsonl or .tmx"
        )
    return message
