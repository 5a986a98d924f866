"""Sentence pairs: two parallel files, or one TSV or JSON Lines file."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from cover_fast.files import StrPath
from cover_fast.text.lines import DEFAULT_ENCODING, name_of, read_lines

Pair = tuple[str, str]

_COLUMN_NAME = re.compile(
    r"[a-z]{2}([-_][a-z]{2,4})?|[a-z]{3}_[a-z]{4}|source|src|target|tgt|trg|translation"
    r"|eng|deu|ger|fra|spa|ita|por|nld|rus|ces|pol|tur|ara|hin|zho|cmn|jpn|kor"
    r"|english|german|deutsch|french|spanish|italian|portuguese|dutch|russian|czech|polish"
    r"|turkish|arabic|hindi|chinese|japanese|korean",
    re.IGNORECASE,
)
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")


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
        if self.languages is not None and len(self.languages) != 2:
            raise ValueError(f"--languages must be a source and a target, got {self.languages}")

    def __str__(self) -> str:
        return " and ".join(map(name_of, self.paths))

    def __iter__(self) -> Iterator[Pair]:
        if len(self.paths) == 2:
            return ((row[0], row[1]) for row in read_parallel(self.paths, self.encoding))
        return self._table()[1]

    def named_like(self, other: "Corpus") -> Sequence[str] | None:
        """What `other` calls its source and its target, if this file has sides of those names."""
        ours, theirs = (c._table()[0] if len(c.paths) == 1 else None for c in (self, other))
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

        names = [name.strip().strip('"').lower() for name in first.split("\t")]
        sides = [name.lower() for name in self.languages or ()]
        if not sides or not set(sides) <= set(names):
            columns = names[1:3] if names[0] in ("", "id") else names[:2]
            if len(columns) < 2 or not all(map(_COLUMN_NAME.fullmatch, columns)):
                return None, (self._tsv_pair(*row, [0, 1]) for row in chain(head, rows))
            if sides:
                raise ValueError(
                    f"{self}: has the columns {names}, but --languages asks for {sides}"
                )
            sides = columns
        places = [names.index(side) for side in sides]
        return sides, (self._tsv_pair(*row, places) for row in rows)

    def _tsv_pair(self, number: int, line: str, places: list[int]) -> Pair:
        if not line.strip():
            return "", ""
        cells = line.split("\t")
        if len(cells) <= max(places):
            raise ValueError(f"{self}, line {number}: needs a source and a target, between tabs")
        return _unquote(cells[places[0]]), _unquote(cells[places[1]])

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
                return source, target
        wanted = " and ".join(map(repr, keys)) if len(keys) == 2 else "two keys"
        raise ValueError(f"{self}, line {number}: needs text under {wanted}")


def _unquote(cell: str) -> str:
    """Quotes are text, unless a spreadsheet has doubled them inside a pair of its own."""
    if '""' in cell[1:-1] and _QUOTED.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return cell
