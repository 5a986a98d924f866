"""Sentence pairs: two parallel files, or one TSV or JSON Lines file."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from cover_fast.files import StrPath
from cover_fast.text.headers import named_sides
from cover_fast.text.lines import DEFAULT_ENCODING, name_of, read_lines

Pair = tuple[str, str]

_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
_SURROGATE = re.compile("[\ud800-\udfff]")

log = logging.getLogger(__name__)


def is_table(path: StrPath) -> bool:
    """Whether its name says that the file holds both sides."""
    return _suffix(path) in (".tsv", *_JSON_SUFFIXES)


def _suffix(path: StrPath) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def read_parallel(paths: Sequence[StrPath], encoding: str) -> Iterator[tuple[str, ...]]:
    """The files' lines side by side. Files of unequal length are an error, once one has ended."""
    rows = zip_longest(*[read_lines(path, encoding) for path in paths])
    for count, row in enumerate(rows):
        if None in row:
            counts = [count] * len(paths)
            for rest in chain([row], rows):
                counts = [n + (line is not None) for n, line in zip(counts, rest, strict=True)]
            other = next(i for i, n in enumerate(counts) if n != counts[0])
            raise ValueError(
                f"{name_of(paths[0])} has {counts[0]} lines, "
                f"but {name_of(paths[other])} has {counts[other]}"
            )
        yield row


@dataclass(frozen=True)
class Corpus:
    """Iterates over pairs. `languages` picks a single file's two columns or keys, source first."""

    paths: Sequence[StrPath]
    encoding: str = DEFAULT_ENCODING
    languages: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if len(self.paths) not in (1, 2):
            raise ValueError(
                "a corpus is two parallel files, or one TSV or JSON Lines file; "
                f"got {len(self.paths)} files"
            )
        if self.languages is not None and not len(set(self.languages)) == len(self.languages) == 2:
            raise ValueError(f"--languages must be a source and a target, got {self.languages}")

    def __str__(self) -> str:
        return " and ".join(map(name_of, self.paths))

    def __iter__(self) -> Iterator[Pair]:
        if len(self.paths) == 2:
            return ((row[0], row[1]) for row in read_parallel(self.paths, self.encoding))
        return self._table()[1]

    @property
    def sides(self) -> Sequence[str] | None:
        """What the file calls its source and its target, if it names them."""
        return self._table()[0] if len(self.paths) == 1 else None

    @property
    def direction(self) -> str:
        return "{} to {}".format(*sides) if (sides := self.sides) and len(sides) == 2 else ""

    def named_like(self, other: "Corpus") -> Sequence[str] | None:
        """What `other` calls its source and its target, if this file has sides of those names."""
        ours, theirs = self.sides, other.sides
        return theirs if ours and theirs and set(ours) == set(theirs) else None

    def _table(self) -> tuple[Sequence[str] | None, Iterator[Pair]]:
        rows = enumerate(read_lines(self.paths[0], self.encoding), start=1)
        head = []
        for row in rows:
            head.append(row)
            if row[1].strip():
                break
        number, first = head[-1] if head else (0, "")
        if first.strip() and _suffix(self.paths[0]) in _JSON_SUFFIXES:
            record = self._record(number, first)
            keys = self.languages or [key for key in record if key != "id"][:2]
            return keys, (self._json_pair(*row, keys) for row in chain(head, rows))

        cells = [cell.strip() for cell in first.split("\t")]
        names = [cell.strip('"') for cell in cells]
        sides = [name.lower() for name in self.languages or named_sides(names) or ()]
        if not sides:
            if len(cells) > 2 and cells[0].isdigit():
                log.warning(
                    "%s: its first column is read as the source; a header can pick others", self
                )
            return None, (self._tsv_pair(*row, [0, 1], False) for row in chain(head, rows))
        names = [name.lower() for name in names]
        if not set(sides) <= set(names):
            raise ValueError(f"{self}: --languages asks for {sides}, but no header names them")
        places, quoted = list(map(names.index, sides)), all(map(_QUOTED.fullmatch, cells))
        return sides, (self._tsv_pair(*row, places, quoted) for row in rows)

    def _tsv_pair(self, number: int, line: str, places: list[int], quoted: bool) -> Pair:
        if not line.strip():
            return "", ""
        cells = line.split("\t")
        if len(cells) <= max(places):
            raise ValueError(f"{self}, line {number}: needs a source and a target, between tabs")
        return _unquote(cells[places[0]], quoted), _unquote(cells[places[1]], quoted)

    def _record(self, number: int, line: str) -> dict[str, object]:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise ValueError(f"{self}, line {number}: not a JSON object")
        return record["translation"] if isinstance(record.get("translation"), dict) else record

    def _json_pair(self, number: int, line: str, keys: Sequence[str]) -> Pair:
        if not line.strip():
            return "", ""
        record = self._record(number, line)
        match [record.get(key) for key in keys]:
            case [str(source), str(target)]:
                if _SURROGATE.search(source + target):
                    raise ValueError(f"{self}, line {number}: has half of a surrogate pair")
                return source, target
        wanted = " and ".join(map(repr, keys)) if len(keys) == 2 else "two keys"
        raise ValueError(f"{self}, line {number}: needs text under {wanted}")


def _unquote(cell: str, quoted: bool) -> str:
    """Quotes are text, unless the header is quoted too, or a spreadsheet has doubled inner ones."""
    if (quoted or '""' in cell[1:-1]) and _QUOTED.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return cell
